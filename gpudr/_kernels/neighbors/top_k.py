"""The few smallest values of each row of a matrix that arrives in tiles. Ties fall either way."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from gpudr._kernels.array_ops import smallest_first
from gpudr._kernels.jit.forms import cpu_kernel, gpu_kernel, readonly, select_form, shared
from gpudr._kernels.jit.primitives import WARP, cuda, minimum
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._tuning import neighbors as tuning

_MARKS = 8  # of a byte each, in a word that the CPU tests at once
_THREADS = 64
_ALL_LANES = 0xFFFFFFFF


@shared
def insert(values: Array, index: Array, row: int, last: int, value: float, column: int) -> float:
    """Put a value that beats a sorted list's `last` entry in its place; returns the new last."""
    at = last
    while at > 0 and values[row, at - 1] > value:
        values[row, at] = values[row, at - 1]
        index[row, at] = index[row, at - 1]
        at -= 1
    values[row, at] = value
    index[row, at] = column
    return values[row, last]


class TopK:
    """Sorted lists of `count` values with their columns. Unfilled places hold infinity.

    Threads may offer tiles together, if those touch different lists.
    """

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
            limits = np.full(tile.shape[1], -np.inf, self.values.dtype)  # to enter a column's list
            if mirrored:
                limits[:] = self.values[columns, -1]
            _offer_cpu(readonly(tile), self.values, self.index, rows.start, columns.start, limits)
        elif self.form == "gpu":
            of_rows, of_columns = _warp_minima(tile, self.device)
            self._offer_groups(tile, of_rows, rows, columns)
            if mirrored:
                self._offer_groups(tile.T, of_columns, columns, rows)
        else:
            self._merge(tile, rows, columns)
            if mirrored:
                self._merge(tile.T, columns, rows)

    def _offer_groups(self, tile: Array, minima: Array, rows: slice, columns: slice) -> None:
        shape = tile.shape[0], self.values.shape[1]
        groups = self.device.empty(shape, dtype_of(tile)), self.device.empty(shape, np.int32)
        starts = np.int64(rows.start), np.int64(columns.start)
        blocks = math.ceil(shape[0] / _THREADS)
        _offer_gpu(blocks, _THREADS, tile, minima, *groups, self.values, self.index, *starts)

    def _merge(self, tile: Array, rows: slice, columns: slice) -> None:
        xp = self.device.xp
        count = self.values.shape[1]
        values = xp.concat([self.values[rows, :], tile], axis=1)
        best = smallest_first(values, count, self.device)
        kept = xp.take_along_axis(self.index[rows, :], best % count, axis=1)
        self.index[rows, :] = xp.where(best < count, kept, best - count + columns.start)
        self.values[rows, :] = xp.take_along_axis(values, best, axis=1)


def segment_minima(tile: Array, starts: np.ndarray, device: Device) -> Array:
    """Of each row, over the runs of columns that begin at `starts`."""
    if device.is_host and tile.flags.c_contiguous:
        return np.minimum.reduceat(tile, starts, axis=1)
    runs = pairwise([*starts.tolist(), tile.shape[1]])
    return device.xp.stack([device.xp.min(tile[:, a:b], axis=1) for a, b in runs], axis=1)


@shared
def _mark_below(tile: Array, i: int, row_limit: float, column_limits: Array, marks: Array) -> None:
    """With no branch, so that it takes a few vector instructions."""
    for j in range(tile.shape[1]):
        marks[j] = (tile[i, j] < row_limit) | (tile[i, j] < column_limits[j])


@cpu_kernel()
def _offer_cpu(
    tile: Array, values: Array, index: Array, row: int, column: int, column_limits: Array
) -> None:
    words = np.zeros(tile.shape[1] // _MARKS + 1, np.uint64)
    marks = words.view(np.uint8)
    marked = np.empty(_MARKS * len(words), np.int64)
    last = values.shape[1] - 1
    for i in range(tile.shape[0]):
        limit = values[row + i, last]
        _mark_below(tile, i, limit, column_limits, marks)
        for j in marked[: _list_marks(words, marks, marked)]:
            if tile[i, j] < limit:
                limit = insert(values, index, row + i, last, tile[i, j], column + j)
            if tile[i, j] < column_limits[j]:
                column_limits[j] = insert(values, index, column + j, last, tile[i, j], row + i)


@shared
def _list_marks(words: Array, marks: Array, marked: Array) -> int:
    """Write the positions of the marks, which `words` holds too, and return their number."""
    count = 0
    for word in range(len(words)):
        if words[word]:
            for j in range(_MARKS * word, _MARKS * word + _MARKS):
                marked[count] = j
                count += marks[j]
    return count


def _warp_minima(tile: Array, device: Device) -> tuple[Array, Array]:
    """The least of every `WARP` entries of each row, as a column; and so for the transpose."""
    height, width = tile.shape
    down, across = math.ceil(height / WARP), math.ceil(width / WARP)
    of_rows = device.empty((across, height), dtype_of(tile))
    of_columns = device.empty((down, width), dtype_of(tile))
    infinity = dtype_of(tile).type(np.inf)
    _minima_gpu(
        math.ceil(down * across * WARP / _THREADS), _THREADS, tile, infinity, of_rows, of_columns
    )
    return of_rows, of_columns


@gpu_kernel
def _minima_gpu(tile: Array, infinity: Array, of_rows: Array, of_columns: Array) -> None:
    """A warp for each square of the tile, which it reads once, a row at a time."""
    warp = np.int64(cuda.blockIdx.x) * (_THREADS // WARP) + np.int64(cuda.threadIdx.x) // WARP
    lane = np.int64(cuda.threadIdx.x) % WARP
    down = warp // np.int64(of_rows.shape[0])
    across = warp % np.int64(of_rows.shape[0])
    j = across * WARP + lane
    of_column = infinity
    of_row = infinity
    for i in range(down * WARP, minimum(down * WARP + WARP, np.int64(tile.shape[0]))):
        value = tile[i, j] if j < np.int64(tile.shape[1]) else infinity
        of_column = minimum(of_column, value)
        reach = WARP // 2
        while reach > 0:
            value = minimum(value, cuda.shfl_xor_sync(_ALL_LANES, value, reach))
            reach //= 2
        if i % WARP == lane:
            of_row = value
    if down * WARP + lane < np.int64(tile.shape[0]):
        of_rows[across, down * WARP + lane] = of_row
    if down < np.int64(of_columns.shape[0]) and j < np.int64(tile.shape[1]):
        of_columns[down, j] = of_column


@gpu_kernel
def _offer_gpu(
    tile: Array,
    minima: Array,
    least: Array,
    groups: Array,
    values: Array,
    index: Array,
    row: int,
    column: int,
) -> None:
    """A list's new entries all lie in the groups with the least minima, so only those are read."""
    i = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    if i < np.int64(tile.shape[0]):
        count = np.int64(values.shape[1])
        limit = values[row + i, count - 1]
        for slot in range(count):
            least[i, slot] = limit
            groups[i, slot] = 0
        group_limit = limit
        for group in range(np.int32(minima.shape[0])):
            if minima[group, i] < group_limit:
                group_limit = insert(least, groups, i, count - 1, minima[group, i], group)
        for slot in range(count):
            if least[i, slot] < limit:
                start = np.int64(groups[i, slot]) * WARP
                for j in range(start, minimum(start + WARP, np.int64(tile.shape[1]))):
                    if tile[i, j] < limit:
                        limit = insert(values, index, row + i, count - 1, tile[i, j], column + j)
