"""Neighbours by a look at every pair."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.neighbors.base import Candidates, ExitBounds, NeighborSearch, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.neighbors.ties import Ties, ties_between
from gpudr._algorithms.pairwise.blocks import block_distances
from gpudr._algorithms.pairwise.points import PrecomputedCrossDistances
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import DistanceSource, Index
from gpudr._kernels.array_ops import smallest_first
from gpudr._kernels.neighbors.top_k import TopK, segment_minima
from gpudr._runtime.blocks import map_blocks, slices, stack_blocks, threads_at
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.job import progress
from gpudr._runtime.memory import block_length
from gpudr._tuning import neighbors as tuning

FARTHEST = float(np.finfo(np.float64).max)  # stands for a distance that overflows


class Tile(NamedTuple):
    rows: slice
    columns: slice
    mirrored: bool  # whether it also stands for its transpose


class BruteSearch(NeighborSearch):
    """A tile of pairs at a time."""

    symmetric = False
    recomputing_error = 1e-4  # relative: a tile that is computed again may be rounded another way
    dtype: np.dtype

    def tile(self, rows: Index, columns: slice) -> Array:
        """Values that rise with distance, and whose `distances` do not exceed the true ones."""
        raise NotImplementedError

    def passing_tile(self, rows: Index, columns: slice) -> Array:
        """A tile that this thread's next one may overwrite."""
        return self.tile(rows, columns)

    def distances(self, values: np.ndarray) -> np.ndarray:
        """The distances that tile values stand for. `values` is its inverse."""
        return np.maximum(values, 0)  # a table may hold rounding below zero

    def values(self, distances: np.ndarray) -> np.ndarray:
        return distances

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The true distances of pairs that have these tile values."""
        return self.distances(values)

    @property
    def tile_shape(self) -> tuple[int, int]:
        """The largest."""
        side = math.isqrt(block_length(self.device, 4))
        shared = max(tuning.SMALLEST_TILE_SIDE, math.ceil(self.n / (2 * threads_at(self.device))))
        return (side, side) if threads_at(self.device) == 1 else (min(side, shared),) * 2

    def runs(self, longest: int) -> list[slice]:
        """Of the points: nearly equal, and as many as a power of two."""
        n = self.n
        count = min(1 << ((n - 1) // longest).bit_length(), 1 << (n.bit_length() - 1))
        return [slice(at * n // count, (at + 1) * n // count) for at in range(count)]

    def rounds(self, positions: np.ndarray) -> list[list[Tile]]:
        """Tiles for the rows at these positions. Those of one round have no row in common.

        In round r, block i meets block i ^ r: first its own, and then ever more distant ones.
        """
        m = len(positions)
        height, width = self.tile_shape
        whole = self.symmetric and m == self.n
        if whole:
            rows = columns = self.runs(width)
        else:
            threads = threads_at(self.device)
            rows = slices(m, math.ceil(m / (threads * math.ceil(m / (height * threads)))))
            columns = self.runs(max(width, height * width // rows[0].stop))
        starts = [run.start for run in columns]
        homes = [bisect(starts, positions[run.start]) - 1 for run in rows]
        return [
            [
                Tile(run, columns[home ^ r], whole and r > 0)
                for run, home in zip(rows, homes, strict=True)
                if home ^ r < (home + 1 if whole else len(columns))
            ]
            for r in range(1 << (len(columns) - 1).bit_length())
        ]

    def visit(self, step: Callable[[Tile], None], positions: np.ndarray, stage: str) -> None:
        rounds = self.rounds(positions)
        with progress(stage) as report:
            for done, tiles in enumerate(rounds, 1):
                map_blocks(step, tiles, self.device, stage)
                report(done / len(rounds))

    def rank(self, rows: np.ndarray, index: Array, values: Array) -> tuple[np.ndarray, np.ndarray]:
        """The candidates and their exact distances, in the order of those."""
        return to_host(index), self.distances(HOST.asarray(values, np.float64))

    def deficits(self, rows: np.ndarray, values: Array) -> Array:
        """About how far a column of these rows' tile values lies below the true ones."""
        return 0.0

    def list_length(self, rows: np.ndarray, k: int) -> int:
        """Long enough for the ties and near ties of a sample, since unproved rows cost a pass."""
        sample = rows[:: math.ceil(len(rows) / min(tuning.PROBES, self.radius_rows))]
        if len(rows) < tuning.PROBED_ROWS or k >= self.n or self.radius_rows < 2:
            return k + tuning.BRUTE_SPARE
        xp = self.device.xp
        runs = slices(self.n, self.tile_shape[1])
        tile = xp.concat(
            map_blocks(partial(self.tile, sample), runs, self.device, "neighbours"), axis=1
        )
        kth = xp.take_along_axis(tile, smallest_first(tile, k, self.device)[:, -1:], axis=1)
        with np.errstate(over="ignore"):
            limits = kth + self.recomputing_error * xp.abs(kth) + self.deficits(sample, kth)
        rivals = tile <= limits
        usual = int(np.sort(to_host(xp.count_nonzero(rivals, axis=1)))[-2]) + tuning.PROBED_SPARE
        return usual if k < usual <= k + tuning.MOST_SPARE else k + tuning.BRUTE_SPARE

    def candidates(self, rows: np.ndarray, k: int) -> Candidates:
        count = min(self.n, self.list_length(rows, k))
        best = TopK(len(rows), count, self.dtype, self.device, self.m * self.n)

        def offer(where: Tile) -> None:
            queries = where.rows if len(rows) == self.m else rows[where.rows]
            best.offer(self.passing_tile(queries, where.columns), *where)

        self.visit(offer, rows, "neighbours")
        lower_bounds = self.distances(HOST.asarray(best.values[:, -1], np.float64))
        return Candidates(*self.rank(rows, best.index, best.values), lower_bounds)

    def radius_candidates(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        xp = self.device.xp
        tile = self.tile(rows, slice(0, self.n))
        with np.errstate(over="ignore"):
            limits = self.values(radii) * (1 + self.recomputing_error)
        limits = np.minimum(limits, np.finfo(self.dtype).max)
        inside = tile <= self.device.asarray(limits[:, None], self.dtype)
        crowded = int(xp.count_nonzero(inside)) > edges_at_once()
        for block in slices(len(rows), max(1, edges_at_once() // self.n) if crowded else len(rows)):
            cells = xp.nonzero(xp.reshape(inside[block, :], (-1,)))[0]
            values = HOST.asarray(xp.take(xp.reshape(tile[block, :], (-1,)), cells), np.float64)
            i, j = np.divmod(to_host(cells), self.n)
            yield Edges(rows[block][i], j, self.exact(rows[block][i], j, values))

    def other_components(self, labels: np.ndarray) -> NeighborSearch:
        return _OtherComponentSearch(self, labels)


class _OtherComponentSearch(BruteSearch):
    """As `search`, but pairs with one label are passed over."""

    def __init__(self, search: BruteSearch, labels: np.ndarray) -> None:
        self.search = search
        self.m, self.n = search.m, search.n
        self.ties = search.ties
        self.device = search.device
        self.dtype = search.dtype
        self.symmetric = search.symmetric
        self.recomputing_error = search.recomputing_error
        self.labels = self.device.asarray(labels)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return self.search.tile_shape

    def tile(self, rows: Index, columns: slice) -> Array:
        same = self.device.take(self.labels, rows)[:, None] == self.labels[columns]
        return self.device.xp.where(same, np.inf, self.search.tile(rows, columns))

    def distances(self, values: np.ndarray) -> np.ndarray:
        return self.search.distances(values)

    def values(self, distances: np.ndarray) -> np.ndarray:
        return self.search.values(distances)

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.search.exact(i, j, values)

    def rank(self, rows: np.ndarray, index: Array, values: Array) -> tuple[np.ndarray, np.ndarray]:
        return self.search.rank(rows, index, values)


class MatrixSearch(BruteSearch):
    """In a matrix of distances, where NaN is no edge."""

    def __init__(
        self, source: DistanceSource | PrecomputedCrossDistances, m: int, missing: bool = False
    ) -> None:
        self.source = source
        self.m, self.n = m, source.n
        self.missing = missing
        self.device = source.device
        self.dtype = source.dtype
        self.ties = Ties(source.precision)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return block_length(self.device, 8 * self.n), self.n

    def tile(self, rows: Index, columns: slice) -> Array:
        xp = self.device.xp
        block = self.source.rows(rows)
        return xp.where(xp.isnan(block), np.inf, block) if self.missing else block


class MetricSearch(BruteSearch):
    """Under any metric."""

    def __init__(self, queries: PreparedPoints, points: PreparedPoints) -> None:
        self.queries = queries
        self.points = points
        self.m, self.n = queries.n, points.n
        self.device = points.device
        self.symmetric = queries is points
        self.dtype = points.working_dtype
        self.ties = ties_between(queries, points)

    def tile(self, rows: Index, columns: slice) -> Array:
        tile = block_distances(self.queries, rows, self.points, columns, self.dtype)
        return self.device.xp.minimum(tile, FARTHEST) if self.points.extreme else tile

    def among(self, points: PreparedPoints) -> "MetricSearch":
        """A search of this kind among other points, which are on the same scale."""
        return MetricSearch(points, points)

    def exit_bounds(self) -> list[ExitBounds]:
        return [ComponentTable(self)]


class ComponentTable:
    """Each point's least tile value in each component. One pass serves all later rounds."""

    fewest_points = tuning.TABLE_COMPONENT_POINTS  # in the mean component

    def __init__(self, search: MetricSearch) -> None:
        self.search = search
        self.table: Array = None

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        search = self.search
        device = search.device
        row_bytes = search.dtype.itemsize * (int(labels.max()) + 1)
        if self.table is None:
            too_many = self.fewest_points * labels.max() > search.n
            if too_many or block_length(device, row_bytes, tuning.TABLE_BYTES) < search.n:
                return np.zeros(search.n)
            self.order = np.argsort(labels, kind="stable")
            self.representatives = np.unique(labels, return_index=True)[1]
            self.table = self.build(labels[self.order])
        of_rows = device.asarray(labels[self.order])
        of_columns = device.asarray(labels[self.representatives])

        def least(rows: slice) -> Array:
            same = of_rows[rows][:, None] == of_columns
            return device.xp.min(device.xp.where(same, np.inf, self.table[rows, :]), axis=1)

        length = block_length(device, 8 * self.table.shape[1])
        values = stack_blocks(least, (search.n,), search.dtype, length, device, "joining")
        bounds = search.distances(HOST.asarray(values, np.float64))
        return bounds[np.argsort(self.order)] * (1 - search.recomputing_error)

    def build(self, labels: np.ndarray) -> Array:
        """For the points in `order`, which have these rising labels."""
        device = self.search.device
        points = self.search.points.take(self.order)
        search = self.search.among(points)
        table = device.full((search.n, int(labels[-1]) + 1), np.inf, search.dtype)

        def add_rows(tile: Array, rows: slice, columns: slice) -> None:
            starts = np.flatnonzero(np.diff(labels[columns], prepend=-1))
            cells = rows, slice(int(labels[columns.start]), int(labels[columns.stop - 1]) + 1)
            table[cells] = device.xp.minimum(table[cells], segment_minima(tile, starts, device))

        def add(where: Tile) -> None:
            rows, columns, mirrored = where
            if labels[columns.start] < labels[rows.stop - 1]:  # else all are in one component
                tile = search.tile(rows, columns)
                add_rows(tile, rows, columns)
                if mirrored:
                    add_rows(tile.T, columns, rows)

        search.visit(add, np.arange(search.n), "joining")
        return table
