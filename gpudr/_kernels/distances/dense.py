"""Distances as sums over coordinates, for metrics and pairs that a matrix product cannot give.

Points come as columns, so that neighbouring lanes or threads read neighbouring memory.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial.distance import cdist

from gpudr._kernels.array_ops import c_contiguous
from gpudr._kernels.jit.forms import cpu_kernel, gpu_kernel, readonly, select_form, shared
from gpudr._kernels.jit.primitives import cuda, differs, fabs, maximum
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning

# The kinds of term: see `add_coordinate`.
SQUARES, ABSOLUTE, LARGEST, UNEQUAL, SUMS, POWERS, WHOLE_POWERS = range(7)

_THREADS = 128
_IN_SCIPY = {SQUARES: "sqeuclidean", ABSOLUTE: "cityblock", LARGEST: "chebyshev"}
_IN_SCIPY |= {UNEQUAL: "hamming", SUMS: "cityblock"}


@shared
def add_coordinate(kind: int, total: Array, a: Array, b: Array, p: float) -> Array:
    if kind == SQUARES:
        return total + (a - b) * (a - b)
    if kind == ABSOLUTE:
        return total + fabs(a - b)
    if kind == LARGEST:
        # Without the outer `fabs`, LLVM makes a masked store, which is slow on AMD's processors.
        return fabs(maximum(total, fabs(a - b)))
    if kind == UNEQUAL:
        return total + differs(a, b)
    if kind == SUMS:
        return total + fabs(a + b)
    gap = fabs(a - b)
    if kind == POWERS:
        return total + gap**p
    # Up to the sixth, by products, which are many times quicker than a general power.
    power = gap * gap * gap
    if p > 3:
        power = power * gap
    if p > 4:
        power = power * gap
    if p > 5:
        power = power * gap
    return total + power


def coordinate_sums(
    kind: int, A: Array, B: Array, p: float, dtype: DTypeLike, device: Device, pairs: float
) -> Array:
    """For every column of `A` against every column of `B`, in a job of so many pairs."""
    d, m = A.shape
    n = B.shape[1]
    if kind == POWERS and p in (3, 4, 5, 6):
        kind = WHOLE_POWERS
    typed_p = np.array(p, dtype)[()]
    form = select_form(device, pairs)
    if form == "portable" and device.is_host and kind in _IN_SCIPY:
        out = cdist(A.T, -B.T if kind == SUMS else B.T, _IN_SCIPY[kind])
        return (np.rint(out * d) if kind == UNEQUAL else out).astype(dtype, copy=False)
    out = device.empty((m, n), dtype)
    if form == "cpu":
        points = readonly(A.T)
        for columns in slices(n, max(tuning.STRIP_POINTS, tuning.STRIP_COORDINATES // d)):
            _coordinate_sums_cpu(kind, points, readonly(B[:, columns]), typed_p, out, columns.start)
        return out
    B = c_contiguous(B, device)
    if form == "gpu":
        _coordinate_sums_gpu(-(-m * n // _THREADS), _THREADS, np.int32(kind), A, B, typed_p, out)
        return out
    add = add_coordinate.on(device.xp)
    for rows in slices(m, block_length(device, 8 * n, tuning.CACHED_BYTES)):
        total = device.zeros((rows.stop - rows.start, n), dtype)
        for axis in range(d):
            total = add(kind, total, A[axis, rows, None], B[axis, None, :], float(typed_p))
        out[rows, :] = total
    return out


@cpu_kernel()
def _coordinate_sums_cpu(
    kind: int, rows: Array, strip: Array, p: float, out: Array, start: int
) -> None:
    width = strip.shape[1]
    for i in range(rows.shape[0]):
        total = out[i, start : start + width]
        for j in range(width):
            total[j] = 0
        for axis in range(rows.shape[1]):
            a = rows[i, axis]
            # One loop for each kind, since a test inside the loop would keep it scalar.
            if kind == SQUARES:
                _add_row(SQUARES, total, a, strip, axis, p)
            elif kind == ABSOLUTE:
                _add_row(ABSOLUTE, total, a, strip, axis, p)
            elif kind == LARGEST:
                _add_row(LARGEST, total, a, strip, axis, p)
            elif kind == UNEQUAL:
                _add_row(UNEQUAL, total, a, strip, axis, p)
            elif kind == SUMS:
                _add_row(SUMS, total, a, strip, axis, p)
            elif kind == WHOLE_POWERS:
                _add_row(WHOLE_POWERS, total, a, strip, axis, p)
            else:
                _add_row(POWERS, total, a, strip, axis, p)


@shared
def _add_row(kind: int, total: Array, a: float, strip: Array, axis: int, p: float) -> None:
    for j in range(len(total)):
        total[j] = add_coordinate(kind, total[j], a, strip[axis, j], p)


@gpu_kernel
def _coordinate_sums_gpu(kind: int, A: Array, B: Array, p: float, out: Array) -> None:
    at = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    i = at // np.int64(B.shape[1])
    j = at % np.int64(B.shape[1])
    if i < np.int64(A.shape[1]):
        total = p - p  # a zero of the data's own type
        for axis in range(np.int32(A.shape[0])):
            total = add_coordinate(kind, total, A[axis, i], B[axis, j], p)
        out[i, j] = total


def paired_squares(A: Array, i: Array, B: Array, j: Array, device: Device, pairs: float) -> Array:
    """Squared distances from rows `A[i]` to rows `B[j]`, by differences in float64."""
    out = device.empty(i.shape[0])
    if select_form(device, pairs) == "cpu" and A.flags.c_contiguous and B.flags.c_contiguous:
        _paired_cpu(readonly(A), readonly(i), readonly(B), readonly(j), out)
        return out
    for part in slices(i.shape[0], block_length(device, 8 * A.shape[1], tuning.CACHED_BYTES)):
        difference = device.asarray(device.take(A, i[part]), np.float64)
        difference -= device.take(B, j[part])
        out[part] = device.xp.vecdot(difference, difference)
    return out


@cpu_kernel(sums=True)
def _paired_cpu(A: Array, i: Array, B: Array, j: Array, out: Array) -> None:
    for k in range(len(out)):
        total = 0.0
        for axis in range(A.shape[1]):
            total = add_coordinate(
                SQUARES, total, np.float64(A[i[k], axis]), np.float64(B[j[k], axis]), 2.0
            )
        out[k] = total
