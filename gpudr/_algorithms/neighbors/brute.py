"""Neighbours by a look at every pair."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.neighbors.base import Candidates, NeighborSearch, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.neighbors.ties import Ties, ties_between
from gpudr._algorithms.pairwise.blocks import block_distances
from gpudr._algorithms.pairwise.points import PrecomputedCrossDistances
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import DistanceSource, Index
from gpudr._kernels.neighbors.top_k import TopK
from gpudr._runtime.blocks import accumulate, slices
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import neighbors as tuning

FARTHEST = float(np.finfo(np.float64).max)  # stands for a distance that overflows
_RECOMPUTING_ERROR = 1e-4  # relative: a tile that is computed again may be rounded another way


class Tile(NamedTuple):
    rows: slice
    columns: slice
    mirrored: bool  # whether it also stands for its transpose


class BruteSearch(NeighborSearch):
    """A tile of pairs at a time."""

    symmetric = False
    dtype: np.dtype

    def tile(self, rows: Index, columns: slice) -> Array:
        """Values that rise with distance, and whose `distances` do not exceed the true ones."""
        raise NotImplementedError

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
        side = math.isqrt(block_length(self.device, 4))
        if self.m < side:
            return self.m, side * side // self.m
        side = min(side, max(tuning.SMALLEST_TILE_SIDE, math.ceil(self.m / tuning.TILES_PER_SIDE)))
        return side, side

    def tiles(self, m: int) -> list[Tile]:
        height, width = self.tile_shape
        half = self.symmetric and m == self.n and height == width
        return [
            Tile(rows, columns, half and columns != rows)
            for rows in slices(m, height)
            for columns in slices(rows.stop if half else self.n, width)
        ]

    def candidates(self, rows: np.ndarray, count: int) -> Candidates:
        def offer(best: TopK, tile: Tile) -> None:
            queries = tile.rows if len(rows) == self.m else rows[tile.rows]
            best.offer(self.tile(queries, tile.columns), *tile)

        def start() -> TopK:
            return TopK(len(rows), count, self.dtype, self.device, self.m * self.n)

        lists = accumulate(offer, self.tiles(len(rows)), start, self.device, "neighbours")
        values = np.hstack([to_host(best.values) for best in lists])
        kept = np.argsort(values, axis=1)[:, :count]
        index = np.take_along_axis(np.hstack([to_host(best.index) for best in lists]), kept, axis=1)
        values = np.take_along_axis(values, kept, axis=1).astype(np.float64)
        distances = self.exact(np.repeat(rows, count), index.ravel(), values.ravel())
        distances = np.where(np.isfinite(values), distances.reshape(values.shape), np.inf)
        return Candidates(index, distances, self.distances(values[:, -1]))

    def radius_candidates(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        xp = self.device.xp
        tile = self.tile(rows, slice(0, self.n))
        with np.errstate(over="ignore"):
            limits = self.values(radii) * (1 + _RECOMPUTING_ERROR)
        limits = np.minimum(limits, np.finfo(self.dtype).max)
        inside = tile <= self.device.asarray(limits[:, None], self.dtype)
        crowded = int(xp.count_nonzero(inside)) > edges_at_once()
        for block in slices(len(rows), max(1, edges_at_once() // self.n) if crowded else len(rows)):
            i, j = map(to_host, xp.nonzero(inside[block, :]))
            values = HOST.asarray(tile[block, :][inside[block, :]], np.float64)
            yield Edges(rows[block][i], j, self.exact(rows[block][i], j, values))

    def nearest_in_other_component(self, rows: np.ndarray, labels: np.ndarray) -> Edges:
        return _OtherComponentSearch(self, labels).nearest(1, rows)


class _OtherComponentSearch(BruteSearch):
    """As `search`, but pairs with one label are passed over."""

    zero_is_same = False

    def __init__(self, search: BruteSearch, labels: np.ndarray) -> None:
        self.search = search
        self.m, self.n = search.m, search.n
        self.ties = search.ties
        self.device = search.device
        self.dtype = search.dtype
        self.symmetric = search.symmetric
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


class MatrixSearch(BruteSearch):
    """In a matrix of distances, where NaN is no edge."""

    zero_is_same = False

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
        self.zero_is_same = points.metric.native
        self.ties = ties_between(queries, points, self._arithmetic_error())

    def _arithmetic_error(self) -> float:
        """Of an `exact` distance, relative. Sparse points and SciPy are summed in float64."""
        if self.points.sparse or not self.points.metric.native:
            return 0.0
        return math.sqrt(self.points.n_features) * float(np.finfo(self.dtype).eps)

    def tile(self, rows: Index, columns: slice) -> Array:
        tile = block_distances(self.queries, rows, self.points, columns, self.dtype)
        return self.device.xp.minimum(tile, FARTHEST) if self.points.extreme else tile
