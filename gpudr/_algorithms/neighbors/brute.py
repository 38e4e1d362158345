"""Neighbours by a look at every pair."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpudr._algorithms.neighbors.base import Finder, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.neighbors.ties import Ties, ties_between
from gpudr._algorithms.pairwise.blocks import measure
from gpudr._algorithms.pairwise.pairs import out_of_range, paired_sums, scaled_distances
from gpudr._algorithms.pairwise.prepared import Cloud
from gpudr._kernels.neighbors.top_k import Smallest
from gpudr._runtime.blocks import each, fold, slices, stack
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.memory import block_length

_FARTHEST = float(np.finfo(np.float64).max)  # stands for a distance that overflows
_BOX = 2.0**48  # coordinates are clipped to this for float32 products, which only shortens pairs


class Tiles(Finder):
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
        side = math.isqrt(block_length(self.place, 4))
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
        def offer(best: Smallest, where: tuple[slice, slice, bool]) -> None:
            chosen = where[0] if len(rows) == self.m else rows[where[0]]
            best.offer(self.tile(chosen, where[1]), *where)

        def start() -> Smallest:
            return Smallest(len(rows), count, self.dtype, self.place, self.m * self.n)

        lists = fold(offer, self.tiles(len(rows)), start, self.place, "neighbours")
        values = np.hstack([to_host(best.values) for best in lists])
        kept = np.argsort(values, axis=1)[:, :count]
        index = np.take_along_axis(np.hstack([to_host(best.index) for best in lists]), kept, axis=1)
        values = np.take_along_axis(values, kept, axis=1).astype(np.float64)
        distance = self.exact(np.repeat(rows, count), index.ravel(), values.ravel())
        distance = np.where(np.isfinite(values), distance.reshape(values.shape), np.inf)
        return index, distance, self.distances(values[:, -1])

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        xp, tile = self.place.xp, self.tile(rows, slice(0, self.n))
        with np.errstate(over="ignore"):
            # With room for a tile that is computed again to be rounded another way.
            limits = np.minimum(self.values(radii) * (1 + 1e-4), np.finfo(self.dtype).max)
        inside = tile <= self.place.put(limits[:, None], self.dtype)
        crowded = int(xp.count_nonzero(inside)) > edges_at_once()
        for part in slices(len(rows), max(1, edges_at_once() // self.n) if crowded else len(rows)):
            i, j = map(to_host, xp.nonzero(inside[part, :]))
            values = HOST.put(tile[part, :][inside[part, :]], np.float64)
            yield Edges(rows[part][i], j, self.exact(rows[part][i], j, values))

    def nearest_foreign(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        return _Foreign(self, part).nearest(1, rows)


class _Foreign(Tiles):
    """As `search`, but pairs within one `part` are passed over."""

    zero_is_same = False

    def __init__(self, search: Tiles, part: np.ndarray) -> None:
        self.search, self.m, self.n, self.ties = search, search.m, search.n, search.ties
        self.place, self.dtype, self.symmetric = search.place, search.dtype, search.symmetric
        self.part = self.place.put(part)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return self.search.tile_shape

    def tile(self, rows: Any, columns: slice) -> Array:
        same = self.place.take(self.part, rows)[:, None] == self.part[columns]
        return self.place.xp.where(same, np.inf, self.search.tile(rows, columns))

    def distances(self, values: np.ndarray) -> np.ndarray:
        return self.search.distances(values)

    def values(self, distances: np.ndarray) -> np.ndarray:
        return self.search.values(distances)

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.search.exact(i, j, values)


class Rows(Tiles):
    """In a matrix of distances, where NaN is no edge."""

    def __init__(self, source: Any, m: int, missing: bool = False) -> None:
        self.source, self.m, self.n, self.missing = source, m, source.n, missing
        self.place, self.dtype, self.zero_is_same = source.place, source.dtype, False
        self.ties = Ties(source.precision)

    @property
    def tile_shape(self) -> tuple[int, int]:
        return block_length(self.place, 8 * self.n), self.n

    def tile(self, rows: Any, columns: slice) -> Array:
        block, xp = self.source.rows(rows), self.place.xp
        return xp.where(xp.isnan(block), np.inf, block) if self.missing else block


class Measured(Tiles):
    """Under any metric."""

    def __init__(self, queries: Cloud, points: Cloud) -> None:
        self.queries, self.points, self.m, self.n = queries, points, queries.n, points.n
        self.place, self.symmetric = points.place, queries is points
        self.dtype = points.working_dtype
        self.zero_is_same = points.metric.native
        self.ties = ties_between(queries, points, self._arithmetic_error())

    def _arithmetic_error(self) -> float:
        """Of an `exact` distance, relative. Sparse points and SciPy are summed in float64."""
        if self.points.sparse or not self.points.metric.native:
            return 0.0
        return math.sqrt(self.points.points.shape[1]) * float(np.finfo(self.dtype).eps)

    def tile(self, rows: Any, columns: slice) -> Array:
        tile = measure(self.queries, rows, self.points, columns, self.dtype)
        return self.place.xp.minimum(tile, _FARTHEST) if self.points.extreme else tile


class Products(Measured):
    """Euclidean, by float32 matrix products less a bound on their error."""

    def __init__(self, queries: Cloud, points: Cloud) -> None:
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

    def _single(self, cloud: Cloud) -> tuple[Array, Array]:
        """Centred rows, and half of their squared lengths less the error."""
        place, centre, shape = self.place, cloud.centre, cloud.points.shape

        def centred(rows: slice) -> Array:
            block = cloud.points[rows, :] - centre
            return place.xp.clip(block, -_BOX, _BOX) if cloud.extreme else block

        length = block_length(place, 8 * shape[1], 1 << 19)
        X = stack(centred, shape, self.dtype, length, place, "neighbours")
        return X, place.xp.vecdot(X, X) * ((1 - 2 * self.error) / 2) - self.underflow

    def tile(self, rows: Any, columns: slice) -> Array:
        tile = self.place.take(self.X, rows) @ self.Y[columns, :].T
        tile -= self.y[columns]
        tile *= -1
        tile += self.place.take(self.x, rows)[:, None]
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
        halves = np.maximum(HOST.put(self.x, np.float64)[:, None], 0)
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

        length = block_length(self.place, 64, 1 << 20)
        parts = each(distances, slices(len(i), length), self.place, "neighbours")
        return np.concatenate([np.empty(0), *parts])
