"""Distances as a fold over coordinates, for metrics and pairs that a matrix product cannot give.

Points come as columns, so that neighbouring lanes or threads read neighbouring memory.
"""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gpudr._kernels.array_ops import c_contiguous
from gpudr._kernels.jit.forms import (
    cpu_kernel,
    cuda,
    differs,
    fabs,
    gpu_kernel,
    maximum,
    readonly,
    select_form,
    shared,
)
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length

SQUARES, ABSOLUTE, LARGEST, UNEQUAL, SUMS, POWERS, WHOLE_POWERS = range(7)

_THREADS = 128
_IN_SCIPY = {SQUARES: "sqeuclidean", ABSOLUTE: "cityblock", LARGEST: "chebyshev"}
_IN_SCIPY |= {UNEQUAL: "hamming", SUMS: "cityblock"}


@shared
def add_coordinate(kind: Any, total: Any, a: Any, b: Any, p: Any) -> Any:
    if kind == SQUARES:
        return total + (a - b) * (a - b)
    if kind == ABSOLUTE:
        return total + fabs(a - b)
    if kind == LARGEST:
        return maximum(total, fabs(a - b))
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
    kind: int, A: Array, B: Array, p: float, dtype: Any, device: Device, pairs: float
) -> Array:
    """The fold for every column of `A` against every column of `B`, in a job of so many pairs."""
    (d, m), n = A.shape, B.shape[1]
    kind = WHOLE_POWERS if kind == POWERS and p in (3, 4, 5, 6) else kind
    p, kind_of_form = np.dtype(dtype).type(p), select_form(device, pairs)
    if kind_of_form == "gpu":
        out, B = device.empty((m, n), dtype), c_contiguous(B, device)
        _coordinate_sums_gpu(-(-m * n // _THREADS), _THREADS, np.int32(kind), A, B, p, out)
    elif kind_of_form == "cpu":
        out, points = np.empty((m, n), dtype), readonly(A.T)
        for columns in slices(n, max(128, 4096 // d)):
            _coordinate_sums_cpu(kind, points, readonly(B[:, columns]), p, out, columns.start)
    elif device.is_host and kind in _IN_SCIPY:
        out = cdist(A.T, -B.T if kind == SUMS else B.T, _IN_SCIPY[kind])
        out = (np.rint(out * d) if kind == UNEQUAL else out).astype(dtype, copy=False)
    else:
        out, step, B = (
            device.empty((m, n), dtype),
            add_coordinate.on(device.xp),
            c_contiguous(B, device),
        )
        for rows in slices(m, block_length(device, 8 * n, 1 << 18)):
            total = device.zeros((rows.stop - rows.start, n), dtype)
            for axis in range(d):
                total = step(kind, total, A[axis, rows, None], B[axis, None, :], float(p))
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
def _coordinate_sums_gpu(kind: Any, A: Array, B: Array, p: Any, out: Array) -> None:
    at = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    i, j = at // np.int64(B.shape[1]), at % np.int64(B.shape[1])
    if i < np.int64(A.shape[1]):
        total = p - p  # a zero of the data's own type
        for axis in range(np.int32(A.shape[0])):
            total = add_coordinate(kind, total, A[axis, i], B[axis, j], p)
        out[i, j] = total


def paired_squares(A: Array, i: Array, B: Array, j: Array, device: Device, pairs: float) -> Array:
    """Squared distances from rows `A[i]` to rows `B[j]`, by differences in float64."""
    xp, out = device.xp, device.empty(i.shape[0])
    if select_form(device, pairs) == "cpu" and A.flags.c_contiguous and B.flags.c_contiguous:
        _paired_cpu(readonly(A), readonly(i), readonly(B), readonly(j), out)
        return out
    for part in slices(i.shape[0], block_length(device, 8 * A.shape[1], 1 << 18)):
        difference = device.asarray(device.take(A, i[part]), np.float64)
        difference -= device.take(B, j[part])
        out[part] = xp.vecdot(difference, difference)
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
