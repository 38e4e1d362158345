"""One pass over pairs of points that gives the stress and its gradient.

`Y` holds the embedding by coordinate, (k, n) with k > 1. For each point, `out` (k + 2, n) gains
half of the gradient, then the sum over its pairs of w (d - δ)², then its share of the sum of w d².
"""

from typing import Any

import numpy as np

from gpudr._kernels.jit.forms import (
    WARP,
    cpu_kernel,
    cuda,
    gpu_kernel,
    maximum,
    prefetch,
    readonly,
    select_form,
    shared,
    sqrt,
)
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._runtime.memory import block_length

TINY = 1e-15  # stands in for the distance of coincident points, whose difference is zero anyway

_CHUNK = 2056  # columns at a time; not a power of two, at which runs would collide in the cache
_THREADS = 128
_RUN = 256  # pairs that a GPU thread sums: few enough for float32


@shared
def pair_terms(squared: Any, target: Any, weight: Any, tiny: Any) -> Any:
    """A pair's stress, and the factor of y_i - y_j in half of its gradient."""
    distance = sqrt(squared)
    gap = distance - target
    residual = weight * gap
    return residual * gap, residual / maximum(distance, tiny)


def stress_panel(
    targets: Array, weights: Array | None, rows: slice, Y: Array, out: Array, device: Device
) -> None:
    """Add the pairs (i, j) with i in `rows` and j < i."""
    kind, dtype = select_form(device, Y.shape[1] ** 2), dtype_of(Y)
    if kind == "cpu":
        weights = None if weights is None else readonly(weights)
        work = np.empty((Y.shape[0] + 2) * _CHUNK, dtype)
        constants = dtype.type(1), dtype.type(TINY)
        _stress_cpu(readonly(targets), weights, rows.start, Y, out, work, *constants)
    elif kind == "gpu":
        _stress_on_gpu(targets, weights, rows, Y, out, device)
    else:
        height = min(64, block_length(device, 8 * Y.shape[0] * rows.stop))
        for part in slices(targets.shape[0], height):
            block = slice(rows.start + part.start, rows.start + part.stop)
            weight = 1.0 if weights is None else weights[part, : block.stop]
            _stress_portable(targets[part, : block.stop], weight, block, Y, out, device)


def _stress_portable(
    targets: Array, weight: Any, rows: slice, Y: Array, out: Array, device: Device
) -> None:
    """The square on the diagonal holds its pairs both ways, so only its rows are summed."""
    xp, k = device.xp, Y.shape[0]
    differences = Y[:, rows, None] - Y[:, None, : rows.stop]
    squared = differences[0, ...] ** 2
    for axis in range(1, k):
        squared += differences[axis, ...] ** 2
    stress, pull = pair_terms.on(xp)(squared, targets, weight, TINY)
    differences *= pull
    # Sums as products, which are far quicker than NumPy's own at these sizes.
    ones = device.full(rows.stop, 1.0, dtype_of(Y))
    left = ones[: rows.stop - rows.start]
    out[:k, rows] += differences @ ones
    out[k, rows] += stress @ ones
    squared *= weight
    out[k + 1, rows] += squared @ ones - squared[:, rows] @ left / 2
    if rows.start:
        out[:k, : rows.start] -= left @ differences[..., : rows.start]
        out[k, : rows.start] += left @ stress[:, : rows.start]


@cpu_kernel(sums=True)
def _stress_cpu(
    targets: Array,
    weights: Array,
    start: int,
    Y: Array,
    out: Array,
    work: Array,
    one: float,
    tiny: float,
) -> None:
    """`work` has a run of _CHUNK for the squares of the axes after two, and then for the columns'
    stress and forces. In one array at fixed offsets, LLVM sees that they do not overlap.
    """
    k, zero, run = Y.shape[0], one - one, np.uint64(_CHUNK)
    stop = start + targets.shape[0]
    for left in range(0, stop, _CHUNK):
        lo = np.uint64(left)
        for j in range(len(work)):
            work[j] = zero
        for i in range(max(start, left + 1), stop):
            width = min(run, np.uint64(i - left))
            for line in range(left, min(i, left + 512), 8):
                prefetch(targets, (i + 1 - start) * targets.shape[1] + line)
            for axis in range(2, k):
                mine = Y[axis, i]
                for j in range(width):
                    earlier = work[j] if axis > 2 else zero
                    work[j] = earlier + (mine - Y[axis, lo + j]) * (mine - Y[axis, lo + j])
            # Two axes share the loop with the root and the division, which hide their cost.
            x, y, fx, fy, stress, norm = Y[0, i], Y[1, i], zero, zero, zero, zero
            for j in range(width):
                weight = one if weights is None else weights[i - start, lo + j]
                dx, dy = x - Y[0, lo + j], y - Y[1, lo + j]
                squared = dx * dx + dy * dy + (work[j] if k > 2 else zero)
                term, pull = pair_terms(squared, targets[i - start, lo + j], weight, tiny)
                fx, fy, work[j] = fx + pull * dx, fy + pull * dy, pull
                stress, norm = stress + term, norm + weight * squared
                work[run + j] += term
                work[run + run + j] -= pull * dx
                work[run + run + run + j] -= pull * dy
            out[0, i] += fx
            out[1, i] += fy
            out[k, i] += stress
            out[k + 1, i] += norm
            for axis in range(2, k):
                mine, total, at = Y[axis, i], zero, np.uint64((axis + 2) * _CHUNK)
                for j in range(width):
                    force = work[j] * (mine - Y[axis, lo + j])
                    total += force
                    work[at + j] -= force
                out[axis, i] += total
        for row in range(k + 1):
            at = np.uint64((row + 2 if row < k else 1) * _CHUNK)
            for j in range(min(run, np.uint64(stop - left))):
                out[row, lo + j] += work[at + j]


def _stress_on_gpu(
    targets: Array, weights: Array | None, rows: slice, Y: Array, out: Array, device: Device
) -> None:
    """Once for the rows' ends of the pairs and once for the columns': no atomics, so it repeats."""
    xp, k, dtype = device.xp, Y.shape[0], dtype_of(Y)
    height = rows.stop - rows.start
    for by_row, points, others in ((True, rows, rows.stop), (False, slice(0, rows.stop), height)):
        count = points.stop - points.start
        parts = WARP * -(-others // (WARP * _RUN)) if by_row else -(-others // _RUN)
        partial = device.empty((k + 2, count * parts), dtype)
        for axis in range(0, k, 2):  # there are no local arrays, so two coordinates at a time
            _stress_gpu(
                -(-count * parts // _THREADS),
                _THREADS,
                targets,
                targets if weights is None else weights,
                np.bool_(weights is not None),
                np.bool_(by_row),
                *map(np.int32, (rows.start, rows.stop, parts, axis)),
                Y,
                dtype.type(TINY),
                partial,
            )
        shape = (k + 2, count, parts) if by_row else (k + 2, parts, count)
        out[:, points] += xp.sum(
            xp.reshape(partial, shape), axis=2 if by_row else 1, dtype=xp.float64
        )


@gpu_kernel
def _stress_gpu(
    targets: Array,
    weights: Array,
    weighted: Any,
    by_row: Any,
    start: Any,
    stop: Any,
    parts: Any,
    axis: Any,
    Y: Array,
    tiny: Any,
    partial: Array,
) -> None:
    # A thread sums every `parts`-th pair of one point. Neighbouring threads read neighbouring
    # columns: they share a row if `by_row`, and otherwise each owns a column.
    at = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    if at < np.int64(partial.shape[1]):
        k = np.int32(Y.shape[0])
        second = axis + 1 if axis + 1 < k else axis
        me = start + np.int32(at // parts) if by_row else np.int32(at % stop)
        first = np.int32(at % parts) if by_row else maximum(start, me + 1) + np.int32(at // stop)
        zero = tiny - tiny
        force, second_force, stress, norm = zero, zero, zero, zero
        for other in range(first, me if by_row else stop, parts):
            i, j = (me if by_row else other) - start, other if by_row else me
            dx, dy = Y[axis, me] - Y[axis, other], Y[second, me] - Y[second, other]
            squared = dx * dx + dy * dy
            if k != 2:
                squared = zero
                for a in range(k):
                    squared += (Y[a, me] - Y[a, other]) * (Y[a, me] - Y[a, other])
            weight = weights[i, j] if weighted else zero + 1
            term, pull = pair_terms(squared, targets[i, j], weight, tiny)
            force += pull * dx
            second_force += pull * dy
            stress += term
            norm += weight * squared
        partial[axis, at] = force
        partial[second, at] = second_force
        partial[k, at] = stress
        partial[k + 1, at] = norm if by_row else zero
