"""One pass over pairs of points that gives the stress and its gradient.

`Y` holds the embedding by coordinate, (k, n) with k > 1. For each point, `out` (k + 2, n) gains
half of the gradient, then the sum over its pairs of w (d - d̂)², then its share of the sum of w d².
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, gpu_kernel, readonly, select_form, shared
from gpudr._kernels.jit.primitives import WARP, cuda, maximum, minimum, prefetch, sqrt
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._runtime.memory import block_length
from gpudr._tuning import stress as tuning

TINY = 1e-15  # stands in for the distance of coincident points, whose difference is zero anyway

_CHUNK = 2056  # columns at a time; not a power of two, at which runs would collide in the cache
_THREADS = 128
_TILE_HEIGHT = 256  # pairs that a GPU thread sums: few enough for float32
_PREFETCHED = 512  # entries of the next row


@shared
def pair_terms(squared: Array, disparity: Array, weight: Array, tiny: float) -> tuple[Array, Array]:
    """A pair's stress, and the factor of y_i - y_j in half of its gradient."""
    distance = sqrt(squared)
    residual = distance - disparity
    weighted = weight * residual
    return weighted * residual, weighted / maximum(distance, tiny)


def stress_panel(
    disparities: Array, weights: Array | None, rows: slice, Y: Array, out: Array, device: Device
) -> None:
    """Add the pairs (i, j) with i in `rows` and j < i."""
    form = select_form(device, Y.shape[1] ** 2)
    dtype = dtype_of(Y)
    if form == "cpu":
        weights = None if weights is None else readonly(weights)
        work = np.empty((Y.shape[0] + 2) * _CHUNK, dtype)
        constants = dtype.type(1), dtype.type(TINY)
        _stress_cpu(readonly(disparities), weights, rows.start, Y, out, work, *constants)
    elif form == "gpu":
        _stress_on_gpu(disparities, weights, rows, Y, out, device)
    else:
        height = min(tuning.PORTABLE_ROWS, block_length(device, 8 * Y.shape[0] * rows.stop))
        for strip in slices(disparities.shape[0], height):
            block = slice(rows.start + strip.start, rows.start + strip.stop)
            weight = 1.0 if weights is None else weights[strip, : block.stop]
            _stress_portable(disparities[strip, : block.stop], weight, block, Y, out, device)


def _stress_portable(
    disparities: Array, weight: Array | float, rows: slice, Y: Array, out: Array, device: Device
) -> None:
    """The square on the diagonal holds its pairs both ways, so only its rows are summed."""
    xp = device.xp
    k = Y.shape[0]
    differences = Y[:, rows, None] - Y[:, None, : rows.stop]
    squared = differences[0, ...] ** 2
    for axis in range(1, k):
        squared += differences[axis, ...] ** 2
    stress, factor = pair_terms.on(xp)(squared, disparities, weight, TINY)
    differences *= factor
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
    disparities: Array,
    weights: Array,
    start: int,
    Y: Array,
    out: Array,
    work: Array,
    one: float,
    tiny: float,
) -> None:
    """`work` has a run of _CHUNK for the squares of the axes after two, and then for the columns'
    stress and gradient. In one array at fixed offsets, LLVM sees that they do not overlap.
    """
    k = Y.shape[0]
    zero = one - one  # in the data's dtype
    run = np.uint64(_CHUNK)
    stop = start + disparities.shape[0]
    for left in range(0, stop, _CHUNK):
        lo = np.uint64(left)
        for j in range(len(work)):
            work[j] = zero
        for i in range(max(start, left + 1), stop):
            width = min(run, np.uint64(i - left))
            for line in range(left, min(i, left + _PREFETCHED), 8):
                prefetch(disparities, (i + 1 - start) * disparities.shape[1] + line)
            for axis in range(2, k):
                mine = Y[axis, i]
                for j in range(width):
                    earlier = work[j] if axis > 2 else zero
                    work[j] = earlier + (mine - Y[axis, lo + j]) * (mine - Y[axis, lo + j])
            # Two axes share the loop with the root and the division, which hide their cost.
            x, y = Y[0, i], Y[1, i]
            gx = gy = stress = norm = zero
            for j in range(width):
                weight = one if weights is None else weights[i - start, lo + j]
                dx, dy = x - Y[0, lo + j], y - Y[1, lo + j]
                squared = dx * dx + dy * dy + (work[j] if k > 2 else zero)
                term, factor = pair_terms(squared, disparities[i - start, lo + j], weight, tiny)
                gx += factor * dx
                gy += factor * dy
                stress += term
                norm += weight * squared
                work[j] = factor
                work[run + j] += term
                work[run + run + j] -= factor * dx
                work[run + run + run + j] -= factor * dy
            out[0, i] += gx
            out[1, i] += gy
            out[k, i] += stress
            out[k + 1, i] += norm
            for axis in range(2, k):
                mine = Y[axis, i]
                total = zero
                at = np.uint64((axis + 2) * _CHUNK)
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
    disparities: Array, weights: Array | None, rows: slice, Y: Array, out: Array, device: Device
) -> None:
    """Each warp leaves its sums in places of its own. There are no atomics, so results repeat."""
    xp = device.xp
    k = Y.shape[0]
    dtype = dtype_of(Y)
    height = rows.stop - rows.start
    tiles_across = -(-rows.stop // WARP)
    tiles_down = -(-height // _TILE_HEIGHT)
    row_sums = device.zeros((tiles_across, height, 4), dtype)
    column_sums = device.zeros((tiles_down, 3, rows.stop), dtype)
    for axis in range(0, k, 2):  # there are no local arrays, so two axes at a time
        _stress_gpu(
            -(-tiles_across * tiles_down * WARP // _THREADS),
            _THREADS,
            disparities,
            disparities if weights is None else weights,
            np.bool_(weights is not None),
            *map(np.int32, (rows.start, rows.stop, _TILE_HEIGHT, axis)),
            Y,
            dtype.type(TINY),
            row_sums,
            column_sums,
        )
        by_row = xp.sum(row_sums, axis=0, dtype=xp.float64).T
        by_column = xp.sum(column_sums, axis=0, dtype=xp.float64)
        count = min(2, k - axis)
        out[axis : axis + count, rows] += by_row[:count]
        out[axis : axis + count, : rows.stop] += by_column[:count]
    out[k:, rows] += by_row[2:]
    out[k, : rows.stop] += by_column[2]


@shared
def _add_across(first: Array, second: Array, lane: int, bit: int) -> Array:
    """Of two lanes that differ in `bit`, one gets their sum of `first`, the other of `second`."""
    is_upper = (lane & bit) != 0
    received = cuda.shfl_xor_sync(0xFFFFFFFF, first if is_upper else second, bit)
    return (second if is_upper else first) + received


@gpu_kernel
def _stress_gpu(
    disparities: Array,
    weights: Array,
    weighted: bool,
    start: int,
    stop: int,
    tile_height: int,
    axis: int,
    Y: Array,
    tiny: float,
    row_sums: Array,
    column_sums: Array,
) -> None:
    # A warp walks down a tile, and reads each pair once. A lane sums its own column, and the lanes
    # add up each row together. The sums are the gradient on two axes, the stress and the norm.
    thread = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    lane = np.int32(thread % WARP)
    across = np.int32(thread // WARP % np.int64(row_sums.shape[0]))
    down = np.int32(thread // WARP // np.int64(row_sums.shape[0]))
    top = start + down * tile_height
    j = across * WARP + lane
    if top < stop:
        k = np.int32(Y.shape[0])
        second = minimum(axis + 1, k - 1)
        x, y = Y[axis, minimum(j, stop - 1)], Y[second, minimum(j, stop - 1)]
        zero = tiny - tiny
        column_x, column_y, column_stress = zero, zero, zero
        for i in range(maximum(top, across * WARP + 1), minimum(top + tile_height, stop)):
            dx, dy = Y[axis, i] - x, Y[second, i] - y
            term, factor, norm = zero, zero, zero
            if j < i:
                squared = dx * dx + dy * dy
                if k != 2:
                    squared = zero
                    for a in range(k):
                        squared += (Y[a, i] - Y[a, j]) * (Y[a, i] - Y[a, j])
                weight = weights[i - start, j] if weighted else zero + 1
                term, factor = pair_terms(squared, disparities[i - start, j], weight, tiny)
                norm = weight * squared
            column_x -= factor * dx
            column_y -= factor * dy
            column_stress += term
            # Four sums in six shuffles: lane l ends with the sum number l % 4.
            gradient = _add_across(factor * dx, factor * dy, lane, 1)
            total = _add_across(gradient, _add_across(term, norm, lane, 1), lane, 2)
            for level in range(2, 5):
                total += cuda.shfl_xor_sync(0xFFFFFFFF, total, 1 << level)
            if lane < 4:
                row_sums[across, i - start, lane] = total
        if j < stop:
            column_sums[down, 0, j] = column_x
            column_sums[down, 1, j] = column_y
            column_sums[down, 2, j] = column_stress
