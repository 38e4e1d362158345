"""The few smallest values of each row of a matrix that arrives in tiles. Ties fall either way."""

import numpy as np
from numpy.typing import DTypeLike

from gpudr._kernels.array_ops import smallest_first
from gpudr._kernels.jit.forms import cpu_kernel, cuda, gpu_kernel, readonly, select_form, shared
from gpudr._runtime.devices.device import Array, Device
from gpudr._tuning import neighbors as tuning

_THREADS = 64


@shared
def insert(values: Array, index: Array, row: int, value: float, column: int) -> float:
    """Put a value that beats the last of a sorted list in its place; returns the new last."""
    last = np.int64(values.shape[1]) - 1
    at = last
    while at > 0 and values[row, at - 1] > value:
        values[row, at] = values[row, at - 1]
        index[row, at] = index[row, at - 1]
        at -= 1
    values[row, at] = value
    index[row, at] = column
    return values[row, last]


class TopK:
    """Sorted lists of `count` values with their columns. Unfilled places hold infinity."""

    def __init__(
        self, rows: int, count: int, dtype: DTypeLike, device: Device, pairs: float
    ) -> None:
        self.values = device.full((rows, count), np.inf, dtype)
        self.index = device.zeros((rows, count), np.int64)
        self.device = device
        short = count <= tuning.LONGEST_INSERTION_LIST
        self.form = select_form(device, pairs) if short else "portable"

    def offer(self, tile: Array, rows: slice, columns: slice, mirrored: bool) -> None:
        """Take in a tile and, if `mirrored`, its transpose as the tile at (columns, rows)."""
        if self.form == "cpu":
            bounds = self.values[columns, -1].copy() if mirrored else self.values[:0, -1].copy()
            _offer_cpu(readonly(tile), self.values, self.index, rows.start, columns.start, bounds)
            return
        self._offer_rows(tile, rows, columns)
        if mirrored:
            self._offer_rows(tile.T, columns, rows)

    def _offer_rows(self, tile: Array, rows: slice, columns: slice) -> None:
        if self.form == "gpu":
            starts = np.int64(rows.start), np.int64(columns.start)
            _offer_gpu(
                -(-tile.shape[0] // _THREADS), _THREADS, tile, self.values, self.index, *starts
            )
            return
        xp = self.device.xp
        count = self.values.shape[1]
        values = xp.concat([self.values[rows, :], tile], axis=1)
        best = smallest_first(values, count, self.device)
        kept = xp.take_along_axis(self.index[rows, :], best % count, axis=1)
        self.index[rows, :] = xp.where(best < count, kept, best - count + columns.start)
        self.values[rows, :] = xp.take_along_axis(values, best, axis=1)


@cpu_kernel()
def _offer_cpu(
    tile: Array, values: Array, index: Array, row: int, column: int, bounds: Array
) -> None:
    """`bounds` holds the last of each column's list, side by side; it is empty if not mirrored."""
    for i in range(tile.shape[0]):
        bound = values[row + i, values.shape[1] - 1]
        for j in range(tile.shape[1]):
            if tile[i, j] < bound:
                bound = insert(values, index, row + i, tile[i, j], column + j)
        for j in range(len(bounds)):
            if tile[i, j] < bounds[j]:
                bounds[j] = insert(values, index, column + j, tile[i, j], row + i)


@gpu_kernel
def _offer_gpu(tile: Array, values: Array, index: Array, row: int, column: int) -> None:
    i = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    if i < np.int64(tile.shape[0]):
        bound = values[row + i, np.int64(values.shape[1]) - 1]
        for j in range(np.int64(tile.shape[1])):
            if tile[i, j] < bound:
                bound = insert(values, index, row + i, tile[i, j], column + j)
