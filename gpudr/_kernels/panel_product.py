"""A panel of distances, mapped entry by entry, times a few vectors."""

from typing import Protocol

import numpy as np

from gpudr._kernels.jit.forms import (
    VECTORS,
    Body,
    add_product,
    cpu_kernel,
    load_vectors,
    prefetch,
    readonly,
    select_form,
    shared,
    store,
)
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, Device, dtype_of
from gpudr._runtime.memory import block_length
from gpudr._tuning import eigen as tuning

_COLUMNS = 1024  # whose rows of V and of the result stay in the second-level cache
_LONGEST_SUM = 8192  # terms that are added in the panel's own precision


class EntrywiseMap(Protocol):
    """``function(entry, parameter)`` is applied to each entry of a panel before the product."""

    @property
    def function(self) -> Body: ...

    @property
    def parameter(self) -> float: ...


@shared
def squared(distance: Array, shift: float) -> Array:
    """(distance + shift)² without its constant term."""
    return distance * distance if shift == 0 else distance * (distance + 2 * shift)


mapped = squared  # in a kernel, stands for the map that it was specialized for


def padded_width(width: int, n: int) -> int:
    """The number of vectors that the product takes, on whatever backend a worker may have."""
    return -(-width // VECTORS) * VECTORS if select_form(HOST, n * n) == "cpu" else width


def multiply_panel(
    panel: Array, rows: slice, V: Array, out: Array, entrywise: EntrywiseMap, device: Device
) -> None:
    """Add to `out` what these rows, and their mirror image, give. `V` and `out` are float64."""
    if select_form(device, V.shape[0] ** 2) == "cpu":
        _multiply_on_cpu(panel, rows, V, out, entrywise)
    else:
        _multiply_portable(panel, rows, V, out, entrywise, device)


def _multiply_portable(
    panel: Array, rows: slice, V: Array, out: Array, entrywise: EntrywiseMap, device: Device
) -> None:
    dtype = dtype_of(panel)
    function = entrywise.function.on(device.xp)
    row_vectors = device.asarray(V[rows, :], dtype)
    width = block_length(device, panel.shape[0] * dtype.itemsize, tuning.PRODUCT_TILE_BYTES)
    width = min(max(width, tuning.PRODUCT_TILE_COLUMNS), _LONGEST_SUM)
    for columns in (*slices(rows.start, width), rows):
        S = function(panel[:, columns], entrywise.parameter)
        out[rows, :] += S @ device.asarray(V[columns, :], dtype)
        if columns != rows:
            out[columns, :] += S.T @ row_vectors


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
        kernel(matrix, *spans, entrywise.parameter, weight, V.ravel(), out.ravel(), V.shape[1])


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
    S = np.empty((4, _COLUMNS))
    for start in range(left, right, _COLUMNS):
        lo = np.uint64(start)  # unsigned, which spares the test for negative indices
        count = np.uint64(min(_COLUMNS, right - start))
        for i in range(top, bottom, 4):
            # Rows past the end repeat the last, with weight zero.
            for r in range(4):
                row = min(i + r, bottom - 1)
                factor = weight * (i + r < bottom)
                for j in range(count):
                    S[r, j] = factor * mapped(np.float64(matrix[row, lo + j]), parameter)
            for group in range(0, width, VECTORS):
                a = (row_offset + i) * width + group
                b = (row_offset + min(i + 1, bottom - 1)) * width + group
                c = (row_offset + min(i + 2, bottom - 1)) * width + group
                d = (row_offset + min(i + 3, bottom - 1)) * width + group
                va, vb = load_vectors(V, a), load_vectors(V, b)
                vc, vd = load_vectors(V, c), load_vectors(V, d)
                ya = yb = yc = yd = add_product(va, va, -1.0)  # zeros
                at = (column_offset + start) * width + group
                for j in range(count):
                    # The next four rows arrive from memory while these are multiplied.
                    ahead = np.int64(j)
                    prefetch(matrix, (i + 4 + ahead % 4) * matrix.shape[1] + start + ahead)
                    v, y = load_vectors(V, at), load_vectors(out, at)
                    ya, y = add_product(ya, v, S[0, j]), add_product(y, va, S[0, j])
                    yb, y = add_product(yb, v, S[1, j]), add_product(y, vb, S[1, j])
                    yc, y = add_product(yc, v, S[2, j]), add_product(y, vc, S[2, j])
                    yd, y = add_product(yd, v, S[3, j]), add_product(y, vd, S[3, j])
                    store(out, at, y)
                    at += width
                store(out, a, add_product(load_vectors(out, a), ya, 1.0))
                store(out, b, add_product(load_vectors(out, b), yb, 1.0))
                store(out, c, add_product(load_vectors(out, c), yc, 1.0))
                store(out, d, add_product(load_vectors(out, d), yd, 1.0))
