"""Squared distances for the few entries of a tile of lower bounds that could enter a list."""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly
from gpudr._kernels.neighbors.top_k import MARKS, list_marks, mark_below
from gpudr._runtime.devices.device import Array


def refine(
    tile: np.ndarray,
    X: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    row_limits: np.ndarray,
    column_limits: np.ndarray,
) -> None:
    """Replace each entry below either limit by the product of its two augmented points of `X`."""
    _refine_cpu(tile, *map(readonly, (X, rows, columns, row_limits, column_limits)))


@cpu_kernel(sums=True)
def _refine_cpu(
    tile: Array, X: Array, rows: Array, columns: Array, row_limits: Array, column_limits: Array
) -> None:
    d = X.shape[1] - 2
    words = np.zeros(tile.shape[1] // MARKS + 1, np.uint64)
    marks = words.view(np.uint8)
    marked = np.empty(MARKS * len(words), np.uint64)
    for i in range(tile.shape[0]):
        mark_below(tile, i, row_limits[i], column_limits, marks)
        a = np.uint64(rows[i])
        for j in marked[: list_marks(words, marks, marked)]:
            b = np.uint64(columns[j])
            product = np.float32(0)
            for axis in range(d):
                product += X[a, axis] * X[b, axis]
            tile[i, j] = X[a, d] + X[b, d] - np.float32(2) * product
