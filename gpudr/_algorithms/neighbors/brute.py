"""Neighbours by a look at every pair."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpudr._algorithms.neighbors.base import NeighborSearch, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.neighbors.ties import Ties, ties_between
from gpudr._algorithms.pairwise.blocks import block_distances
from gpudr._algorithms.pairwise.pairs import out_of_range, paired_sums, scaled_distances
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._kernels.neighbors.top_k import TopK
from gpudr._runtime.blocks import accumulate, map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.memory import block_length

_FARTHEST = float(np.finfo(np.float64).max)  # stands for a distance that overflows
_BOX = 2.0**48  # coordinates are clipped to this for float32 products, which only shortens pairs


class BruteSearch(NeighborSearch):
    """A tile of pairs at a time."""

    symmetric = False
    dtype: np.dtype

    def tile(self, rows: Any, columns: slice) -> Array:
        """Values that rise with distance, and whose `distances` do not exceed the true ones."""
        raise NotImplementedError

    def distances(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(values, 0)  # a table may hold rounding below zero

    def values(self, distances: np.ndarray) -> np.ndarray:
        return distances

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.distances(values)

    @property
    def tile_shape(self) -> tuple[int, int]:
        side = math.isqrt(block_length(self.device, 4))
        if self.m >= side:  # enough tiles for threads to share evenly
            return (min(side, max(256, -(-self.m // 4))),) * 2
        return self.m, side * side // self.m

    def tiles(self, m: int) -> list[tuple[slice, slice, bool]]:
        """Rows, columns, and whether the tile also stands for its mirror image."""
        height, width = self.tile_shape
        half = self.symmetric and m == self.n and height == width
        return [
            (rows, columns, half and columns != rows)
            for rows in slices(m, height)
            for columns in slices(rows.stop if half else self.n, width)
        ]

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def offer(best: TopK, where: tuple[slice, slice, bool]) -> None:
            chosen = where[0] if len(rows) == self.m else rows[where[0]]
            best.offer(self.tile(chosen, where[1]), *where)

        def start() -> TopK:
            return TopK(len(rows), count, self.dtype, self.device, self.m * self.n)

        lists = accumulate(offer, self.tiles(len(rows)), start, self.device, "neighbours")
        values = np.hstack([to_host(best.values) for best in lists])
        kept = np.argsort(values, axis=1)[:, :count]
        index = np.take_along_axis(np.hstack([to_host(best.index) for best in lists]), kept, axis=1)
        values = np.take_along_axis(values, kept, axis=1).astype(np.float64)
        distance = self.exact(np.repeat(rows, count), index.ravel(), values.ravel())
        distance = np.where(np.isfinite(values), distance.reshape(values.shape), np.inf)
        return index, distance, self.distances(values[:, -1])

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        xp, tile = self.device.xp, self.tile(rows, slice(0, self.n))
        with np.errstate(over="ignore"):
            # With room for a tile that is computed again to be rounded another way.
            limits = np.minimum(self.values(radii) * (1 + 1e-4), np.finfo(self.dtype).max)
        inside = tile <= self.device.asarray(limits[:, None], self.dtype)
        crowded = int(xp.count_nonzero(inside)) > edges_at_once()
        for part in slices(len(rows), max(1, edges_at_once() // self.n) if crowded else len(rows)):
            i, j = map(to_host, xp.nonzero(inside[part, :]))
            values = HOST.asarray(tile[part, :][inside[part, :]], np.float64)
            yield Edges(rows[part][i], j, self.exact(rows[part][i], j, values))

    def nearest_in_other_component(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        return _Foreign(self, part).nearest(1, rows)


class _Foreign(BruteSearch):
    """As `search`, but pairs within one `part` are passed over."""

    zero_is_same = False

    def __init__(self, search: BruteSearch, part: np.ndarray) -> None:
        self.search, self.m, self.n, self.ties = search, search.m, search.n, search.ties
        self.device, self.dtype, self.symmetric = search.device, search.dtype, search.symmetric
        self.part = self.device.asarray(part)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return self.search.tile_shape

    def tile(self, rows: Any, columns: slice) -> Array:
        same = self.device.take(self.part, rows)[:, None] == self.part[columns]
        return self.device.xp.where(same, np.inf, self.search.tile(rows, columns))

    def distances(self, values: np.ndarray) -> np.ndarray:
        return self.search.distances(values)

    def values(self, distances: np.ndarray) -> np.ndarray:
        return self.search.values(distances)

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.search.exact(i, j, values)


class MatrixSearch(BruteSearch):
    """In a matrix of distances, where NaN is no edge."""

    def __init__(self, source: Any, m: int, missing: bool = False) -> None:
        self.source, self.m, self.n, self.missing = source, m, source.n, missing
        self.device, self.dtype, self.zero_is_same = source.device, source.dtype, False
        self.ties = Ties(source.precision)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return block_length(self.device, 8 * self.n), self.n

    def tile(self, rows: Any, columns: slice) -> Array:
        block, xp = self.source.rows(rows), self.device.xp
        return xp.where(xp.isnan(block), np.inf, block) if self.missing else block


class MetricSearch(BruteSearch):
    """Under any metric."""

    def __init__(self, queries: PreparedPoints, points: PreparedPoints) -> None:
        self.queries, self.points, self.m, self.n = queries, points, queries.n, points.n
        self.device, self.symmetric = points.device, queries is points
        self.dtype = points.working_dtype
        self.zero_is_same = points.metric.native
        self.ties = ties_between(queries, points, self._arithmetic_error())

    def _arithmetic_error(self) -> float:
        """Of an `exact` distance, relative. Sparse points and SciPy are summed in float64."""
        if self.points.sparse or not self.points.metric.native:
            return 0.0
        return math.sqrt(self.points.points.shape[1]) * float(np.finfo(self.dtype).eps)

    def tile(self, rows: Any, columns: slice) -> Array:
        tile = block_distances(self.queries, rows, self.points, columns, self.dtype)
        return self.device.xp.minimum(tile, _FARTHEST) if self.points.extreme else tile


class ProductSearch(MetricSearch):
    """Euclidean, by float32 matrix products less a bound on their error."""

    def __init__(self, queries: PreparedPoints, points: PreparedPoints) -> None:
        super().__init__(queries, points)
        self.dtype = np.dtype(np.float32)
        d = points.points.shape[1]
        # The rounding of a dot product of d terms, of the cast, and of the sums that follow.
        self.error = (d + 12) * 2.0**-24
        self.underflow = (d + 12) * 2.0**-120  # the same terms, if they are flushed to zero
        if "single" not in points.indexes:
            points.indexes["single"] = self._single(points)
        self.Y, self.y = points.indexes["single"]
        self.X, self.x = (self.Y, self.y) if queries is points else self._single(queries)

    def _arithmetic_error(self) -> float:
        return 0.0

    def forget(self) -> None:
        del self.points.indexes["single"], self.X, self.Y

    def _single(self, cloud: PreparedPoints) -> tuple[Array, Array]:
        """Centred rows, and half of their squared lengths less the error."""
        device, center, shape = self.device, cloud.center, cloud.points.shape

        def centered(rows: slice) -> Array:
            block = cloud.points[rows, :] - center
            return device.xp.clip(block, -_BOX, _BOX) if cloud.extreme else block

        length = block_length(device, 8 * shape[1], 1 << 19)
        X = stack_blocks(centered, shape, self.dtype, length, device, "neighbours")
        return X, device.xp.vecdot(X, X) * ((1 - 2 * self.error) / 2) - self.underflow

    def tile(self, rows: Any, columns: slice) -> Array:
        tile = self.device.take(self.X, rows) @ self.Y[columns, :].T
        tile -= self.y[columns]
        tile *= -1
        tile += self.device.take(self.x, rows)[:, None]
        return tile

    def distances(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            distances = self.points.true_distances(2 * np.maximum(values, 0))
        return np.where(np.isfinite(values), np.minimum(distances, _FARTHEST), np.inf)

    def values(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.points.raw_distances(distances) / 2

    def doubt(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the tile values that might stand for distances from `low` to `high`."""
        values = np.minimum(self.values(low), _BOX**2)
        halves = np.maximum(HOST.asarray(self.x, np.float64)[:, None], 0)
        # A point at that distance has at most this half of its squared length.
        theirs = (np.sqrt(halves) + np.sqrt(values)) ** 2
        least = values - 4 * self.error * (halves + theirs) - 4 * self.underflow
        maybe_clipped = theirs > _BOX**2 / 4
        most = np.minimum(self.values(high), np.finfo(self.dtype).max / 2) * (1 + 1e-6)
        return np.where(maybe_clipped, -np.inf, least), most

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        queries, points = self.queries, self.points

        def distances(part: slice) -> np.ndarray:
            with np.errstate(over="ignore"):
                squares = to_host(paired_sums(queries, i[part], points, j[part]))
                if not (points.extreme and points.metric.degree):
                    return points.true_distances(squares)
                lost = out_of_range(squares)
                out = points.true_distances(squares)
            out[lost] = scaled_distances(queries, i[part][lost], points, j[part][lost])
            return np.minimum(out, _FARTHEST)

        length = block_length(self.device, 64, 1 << 20)
        parts = map_blocks(distances, slices(len(i), length), self.device, "neighbours")
        return np.concatenate([np.empty(0), *parts])
