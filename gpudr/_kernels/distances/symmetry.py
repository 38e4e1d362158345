"""One look at a strip of a square table and at its mirror image."""

import math

import numpy as np

from gpudr._kernels.array_ops import lies_by_column
from gpudr._kernels.jit.forms import cpu_kernel, gpu_kernel, readonly, select_form
from gpudr._kernels.jit.primitives import WARP, cuda, fabs, maximum, minimum, prefetch
from gpudr._runtime.devices.device import Array, Device, to_host

_TILE = 1024  # columns at a time, whose mirror image stays in the second-level cache

# On the GPU, a block takes a warp's number of rows.
_THREADS = 256
_BLOCK_COLUMNS = 32 * WARP

Real = np.float32  # in a kernel, stands for the dtype that it was specialized for


def quick_strip(table: Array, rows: slice, device: Device) -> tuple[float, float] | None:
    """The largest entry left of the diagonal and the largest asymmetry, or None for a closer
    look: if an entry is negative or not finite, or if the table has no fused form.

    As unsigned integers, finite floats of zero or more keep their order and lie below the rest,
    and integer maxima vectorise where those of floats, with NaN to mind, do not.
    """
    form = select_form(device, table.shape[0] ** 2)
    if form == "portable" or table.dtype not in (np.float32, np.float64):
        return None
    if lies_by_column(table, device):  # a column of tiles instead, which covers the same pairs
        table = table.T
    if not table.flags.c_contiguous:
        return None
    out = _strip_on_cpu(table, rows) if form == "cpu" else _strip_on_gpu(table, rows, device)
    return None if np.signbit(out).any() or not np.isfinite(out).all() else tuple(out.tolist())


def _strip_on_cpu(table: np.ndarray, rows: slice) -> np.ndarray:
    unsigned = f"u{table.itemsize}"
    out = np.zeros(2, table.dtype)
    mirror = np.empty((rows.stop - rows.start, _TILE + 8), table.dtype)
    _strip_cpu(
        readonly(table),
        rows.start,
        mirror,
        readonly(table).view(unsigned),
        mirror.view(unsigned),
        out.view(unsigned),
    )
    return out


@cpu_kernel()
def _strip_cpu(
    table: Array, start: int, mirror: Array, bits: Array, gaps: Array, out: Array
) -> None:
    top, gap, height = out[0], out[1], mirror.shape[0]
    for left in range(0, start + height, _TILE):
        lo, width = np.uint64(left), np.uint64(min(_TILE, start + height - left))
        for first in range(0, width, 8):
            for i in range(height):
                prefetch(table, (left + np.int64(first) + 8 + i % 8) * table.shape[1] + start + i)
                for j in range(np.uint64(first), min(width, np.uint64(first + 8))):
                    mirror[i, j] = table[lo + j, np.uint64(start + i)]
        for i in range(height):
            count = np.uint64(max(0, min(_TILE, start + i - left)))
            for j in range(count):
                # The gap takes the mirror entry's sign, so that a negative one shows.
                mirror[i, j] = np.copysign(mirror[i, j] - table[start + i, lo + j], mirror[i, j])
            for j in range(count):
                top, gap = max(top, bits[start + i, lo + j]), max(gap, gaps[i, j])
    out[0], out[1] = top, gap


def _strip_on_gpu(table: Array, rows: slice, device: Device) -> np.ndarray:
    unsigned = f"u{table.itemsize}"
    n_blocks = math.ceil((rows.stop - rows.start) / WARP) * math.ceil(rows.stop / _BLOCK_COLUMNS)
    found = device.zeros((3, n_blocks, _THREADS), table.dtype)
    _strip_gpu.specialized(Real=table.dtype.type)(
        n_blocks,
        _THREADS,
        table,
        table.view(unsigned),
        np.int32(rows.start),
        np.int32(rows.stop),
        found[0].view(unsigned),
        found[1],
        found[2].view(unsigned),
    )
    top, gap, sign = to_host(found.view(unsigned).max(axis=1)).max(axis=1).view(table.dtype)
    return np.array([np.copysign(top, sign), gap])


@gpu_kernel
def _strip_gpu(
    table: Array, bits: Array, start: Array, stop: Array, tops: Array, gaps: Array, signs: Array
) -> None:
    # The mirror image of a tile turns in shared memory, so that both are read along rows.
    mirror = cuda.shared_memory(Real, WARP * (WARP + 1))
    block = np.int32(cuda.blockIdx.x)
    thread = np.int32(cuda.threadIdx.x)
    member = thread % WARP
    n_bands = (stop - start + WARP - 1) // WARP
    first_row = start + block % n_bands * WARP
    first_column = block // n_bands * _BLOCK_COLUMNS
    top = tops[block, thread]
    # cupyx.jit compares 64-bit unsigned integers as signed ones, so a maximum misses the sign bit.
    sign = signs[block, thread]
    gap = Real(0)
    for left in range(first_column, minimum(first_column + _BLOCK_COLUMNS, first_row + WARP), WARP):
        for line in range(thread // WARP, WARP, _THREADS // WARP):
            i = first_row + member
            j = np.int32(left + line)
            if j < i and i < stop:
                mirror[member * (WARP + 1) + line] = table[j, i]
                top = maximum(top, bits[j, i])
                sign = sign | bits[j, i]
        cuda.syncthreads()
        for line in range(thread // WARP, WARP, _THREADS // WARP):
            i = first_row + line
            j = left + member
            if j < i and i < stop:
                gap = maximum(gap, fabs(table[i, j] - mirror[line * (WARP + 1) + member]))
                top = maximum(top, bits[i, j])
                sign = sign | bits[i, j]
        cuda.syncthreads()
    tops[block, thread] = top
    gaps[block, thread] = gap
    signs[block, thread] = sign
