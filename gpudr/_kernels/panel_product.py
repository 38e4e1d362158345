"""A panel of distances, mapped entry by entry, times a few vectors."""

import math
from typing import Protocol

import numpy as np

from gpudr._kernels.array_ops import lies_by_column
from gpudr._kernels.jit.forms import (
    Body,
    cpu_kernel,
    gpu_kernel,
    readonly,
    select_form,
    shared,
)
from gpudr._kernels.jit.primitives import (
    VECTOR_BYTES,
    VECTORS,
    add_into,
    add_product,
    cuda,
    load_vectors,
    minimum,
    prefetch,
    store,
)
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, Device, dtype_of
from gpudr._runtime.memory import block_length
from gpudr._tuning import eigen as tuning

_COLUMNS = 1024  # whose rows of V and of the result stay in the second-level cache
_FEW_COLUMNS = 64  # or in the first, for a processor with narrow registers
_ROWS = 128  # whose terms are added in the vectors' own precision
_LONGEST_SUM = 8192  # the same, in the portable form

# On the GPU. A tile and two sets of its vectors fill the 48 KiB of shared memory in float64.
_TILE = 64
_THREADS = 2 * _TILE * VECTORS // 4  # each sums four vectors for one row or one column of a tile
_STRIP = 8 * _TILE  # rows that one block goes down

Real = np.float32  # in a kernel, stands for the dtype that it was specialized for


class EntrywiseMap(Protocol):
    """``function(entry, parameter)`` is applied to each entry of a panel before the product."""

    @property
    def function(self) -> Body: ...

    @property
    def parameter(self) -> float: ...


@shared
def squared(distance: Array, shift: float) -> Array:
    """(distance + shift)² without its constant term."""
    return distance * distance if shift == 0 else distance * (distance + (shift + shift))


@shared
def minus_twice(inner_product: Array, unused: float) -> Array:
    """The squared distance, but for two squared norms, which double centring would remove."""
    return -(inner_product + inner_product)  # a literal 2 would widen float32


mapped = squared  # in a kernel, stands for the map that it was specialized for


def padded_width(width: int, n: int) -> int:
    """The number of vectors that the product takes, on whatever backend a worker may have."""
    return -(-width // VECTORS) * VECTORS if select_form(HOST, n * n) == "cpu" else width


def multiply_panel(
    panel: Array, rows: slice, V: Array, out: Array, entrywise: EntrywiseMap, device: Device
) -> None:
    """Add to `out` what these rows, and their mirror image, give.

    The arithmetic is in the dtype of `V`, and long sums in that of `out`, which is float64.
    """
    form = select_form(device, V.shape[0] ** 2)
    if form == "cpu":
        _multiply_on_cpu(panel, rows, V, out, entrywise)
    elif form == "gpu":
        _multiply_on_gpu(panel, rows, V, out, entrywise, device)
    else:
        _multiply_portable(panel, rows, V, out, entrywise, device)


def _multiply_portable(
    panel: Array, rows: slice, V: Array, out: Array, entrywise: EntrywiseMap, device: Device
) -> None:
    dtype = dtype_of(V)
    function = entrywise.function.on(device.xp)
    width = block_length(device, panel.shape[0] * dtype.itemsize, tuning.PRODUCT_TILE_BYTES)
    width = min(max(width, tuning.PRODUCT_TILE_COLUMNS), _LONGEST_SUM)
    for columns in (*slices(rows.start, width), rows):
        S = function(device.asarray(panel[:, columns], dtype), entrywise.parameter)
        out[rows, :] += S @ V[columns, :]
        if columns != rows:
            out[columns, :] += S.T @ V[rows, :]


def _multiply_on_cpu(
    panel: Array, rows: slice, V: Array, out: Array, entrywise: EntrywiseMap
) -> None:
    kernel = _multiply_cpu.specialized(mapped=entrywise.function)
    # A tile and its mirror image are summed alike, so the kernel takes whichever lies along memory.
    by_column = panel.flags.f_contiguous and not panel.flags.c_contiguous
    matrix = readonly(panel.T if by_column else panel)
    # A span is a start and a stop in the matrix, and the point that its position 0 stands for.
    row_span = 0, rows.stop - rows.start, rows.start
    # The square on the diagonal holds each of its pairs twice.
    for columns, weight in ((slice(0, rows.start), 1.0), (rows, 0.5)):
        column_span = columns.start, columns.stop, 0
        spans = column_span + row_span if by_column else row_span + column_span
        scalars = V.dtype.type(entrywise.parameter), V.dtype.type(weight)
        kernel(matrix, *spans, *scalars, V.ravel(), out.ravel(), V.shape[1])


@cpu_kernel()
def _multiply_cpu(
    matrix: Array,
    top: int,
    bottom: int,
    row_offset: int,
    left: int,
    right: int,
    column_offset: int,
    parameter: float,
    weight: float,
    V: Array,
    out: Array,
    width: int,
) -> None:
    """Four rows at a time, whose vectors and sums stay in registers."""
    real = V.dtype.type
    at_once = min(VECTORS, VECTOR_BYTES // V.itemsize)
    n_columns = _COLUMNS if VECTOR_BYTES >= 8 * VECTORS else _FEW_COLUMNS
    S = np.empty((4, n_columns), V.dtype)
    spare = np.zeros(n_columns * width + VECTORS, V.dtype)
    column_sums = spare[-np.int64(spare.ctypes.data) % 64 // V.itemsize :]  # on a cache line
    zeros = load_vectors(column_sums, 0)
    for start in range(left, right, n_columns):
        lo = np.uint64(start)  # unsigned, which spares the test for negative indices
        count = np.uint64(min(n_columns, right - start))
        first = (column_offset + start) * width
        for i in range(top, bottom, 4):
            # Rows past the end repeat the last, with weight zero.
            for r in range(4):
                row = min(i + r, bottom - 1)
                factor = weight if i + r < bottom else real(0)
                for j in range(count):
                    S[r, j] = factor * mapped(real(matrix[row, lo + j]), parameter)
            for group in range(0, width, at_once):
                a = (row_offset + i) * width + group
                b = (row_offset + min(i + 1, bottom - 1)) * width + group
                c = (row_offset + min(i + 2, bottom - 1)) * width + group
                d = (row_offset + min(i + 3, bottom - 1)) * width + group
                va, vb = load_vectors(V, a), load_vectors(V, b)
                vc, vd = load_vectors(V, c), load_vectors(V, d)
                ya = yb = yc = yd = zeros
                at = group
                for j in range(count):
                    # The next four rows arrive from memory while these are multiplied.
                    ahead = np.int64(j)
                    prefetch(matrix, (i + 4 + ahead % 4) * matrix.shape[1] + start + ahead)
                    v, y = load_vectors(V, first + at), load_vectors(column_sums, at)
                    ya, y = add_product(ya, v, S[0, j]), add_product(y, va, S[0, j])
                    yb, y = add_product(yb, v, S[1, j]), add_product(y, vb, S[1, j])
                    yc, y = add_product(yc, v, S[2, j]), add_product(y, vc, S[2, j])
                    yd, y = add_product(yd, v, S[3, j]), add_product(y, vd, S[3, j])
                    store(column_sums, at, y)
                    at += width
                add_into(out, a, ya)
                add_into(out, b, yb)
                add_into(out, c, yc)
                add_into(out, d, yd)
            if (i + 4 - top) % _ROWS == 0 or i + 4 >= bottom:
                for at in range(0, np.int64(count) * width, at_once):
                    add_into(out, first + at, load_vectors(column_sums, at))
                    store(column_sums, at, zeros)


def _multiply_on_gpu(
    panel: Array, rows: slice, V: Array, out: Array, entrywise: EntrywiseMap, device: Device
) -> None:
    """Blocks write partial sums, which are added in float64 in a fixed order, with no atomics."""
    xp = device.xp
    dtype = dtype_of(V)
    kernel = _multiply_gpu.specialized(mapped=entrywise.function, Real=dtype.type)
    height = rows.stop - rows.start
    width = V.shape[1]
    n_strips = math.ceil(height / _STRIP)
    tiles_at_once = block_length(device, (height + n_strips * _TILE) * width * dtype.itemsize)
    for columns in slices(rows.stop, tiles_at_once * _TILE):
        n_columns = columns.stop - columns.start
        n_tiles = math.ceil(n_columns / _TILE)
        row_sums = device.zeros((n_tiles, height, width), dtype)
        column_sums = device.empty((n_strips, n_columns, width), dtype)
        kernel(
            n_strips * n_tiles * math.ceil(width / VECTORS),
            _THREADS,
            panel,
            np.bool_(lies_by_column(panel, device)),
            np.int32(rows.start),
            np.int32(columns.start),
            dtype.type(entrywise.parameter),
            V,
            row_sums,
            column_sums,
        )
        out[rows, :] += xp.sum(row_sums, axis=0, dtype=xp.float64)
        out[columns, :] += xp.sum(column_sums, axis=0, dtype=xp.float64)


@shared
def _in_tile(row: Array, column: Array) -> Array:
    """Each row is rotated, so that a column too is spread over the banks of shared memory."""
    return row * _TILE + (row + column) % _TILE


@shared
def _store_four(
    sums: Array, layer: Array, point: Array, first: Array, a: Array, b: Array, c: Array, d: Array
) -> None:
    if point < np.int32(sums.shape[1]):
        for v in range(minimum(4, np.int32(sums.shape[2]) - first)):
            sums[layer, point, first + v] = a if v == 0 else b if v == 1 else c if v == 2 else d


@gpu_kernel
def _multiply_gpu(
    panel: Array,
    by_column: Array,
    first_row: Array,
    first_column: Array,
    parameter: Array,
    V: Array,
    row_sums: Array,
    column_sums: Array,
) -> None:
    # A block goes down a strip of tiles, and maps each entry of the lower triangle once. Half of
    # its threads multiply the tile by the columns' vectors, and half its transpose by the rows'.
    tile = cuda.shared_memory(Real, _TILE * _TILE)
    vectors = cuda.shared_memory(Real, 2 * _TILE * VECTORS, 16)
    n_tiles = np.int32(row_sums.shape[0])
    height = np.int32(row_sums.shape[1])
    width = np.int32(row_sums.shape[2])
    n_columns = np.int32(column_sums.shape[1])
    n_groups = (width + VECTORS - 1) // VECTORS
    block = np.int32(cuda.blockIdx.x)
    first_vector = block % n_groups * VECTORS
    tile_number = block // n_groups % n_tiles
    strip = block // n_groups // n_tiles
    left = tile_number * _TILE
    thread = np.int32(cuda.threadIdx.x)
    sums_a_row = thread < _THREADS // 2
    line = thread % _TILE
    quad = thread % (_THREADS // 2) // _TILE * 4
    zero = Real(0)

    for slot in range(thread, _TILE * VECTORS, _THREADS):
        j = left + slot // VECTORS
        v = first_vector + slot % VECTORS
        vectors[slot] = V[first_column + j, v] if j < n_columns and v < width else zero
    a, b, c, d = zero, zero, zero, zero
    for top in range(strip * _STRIP, minimum(height, (strip + 1) * _STRIP), _TILE):
        if first_column + left < first_row + top + _TILE:
            for slot in range(thread, _TILE * _TILE, _THREADS):
                row = slot % _TILE if by_column else slot // _TILE
                column = slot // _TILE if by_column else slot % _TILE
                i = top + row
                j = first_column + left + column
                entry = zero
                if i < height and left + column < n_columns and j <= first_row + i:
                    entry = mapped(Real(panel[i, j]), parameter)
                # The diagonal is its own mirror image.
                tile[_in_tile(row, column)] = entry / 2 if j == first_row + i else entry
            for slot in range(thread, _TILE * VECTORS, _THREADS):
                i = top + slot // VECTORS
                v = first_vector + slot % VECTORS
                is_inside = i < height and v < width
                vectors[_TILE * VECTORS + slot] = V[first_row + i, v] if is_inside else zero
            cuda.syncthreads()
            for other in range(_TILE):
                entry = tile[_in_tile(line, other) if sums_a_row else _in_tile(other, line)]
                at = (other if sums_a_row else _TILE + other) * VECTORS + quad
                a += entry * vectors[at]
                b += entry * vectors[at + 1]
                c += entry * vectors[at + 2]
                d += entry * vectors[at + 3]
            if sums_a_row:
                _store_four(row_sums, tile_number, top + line, first_vector + quad, a, b, c, d)
                a, b, c, d = zero, zero, zero, zero
            cuda.syncthreads()
    if not sums_a_row:
        _store_four(column_sums, strip, left + line, first_vector + quad, a, b, c, d)
