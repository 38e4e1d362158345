"""Neighbours by a look at every pair."""

import copy
import math
from typing import Any

import numpy as np

from .._kernels.select import Smallest
from .._runtime.backend import HOST, Array, to_host
from .._runtime.blocks import each, fold, slices, stack
from .._runtime.memory import block_length
from .cloud import Cloud
from .distances import largest
from .finder import Edges, Finder
from .measure import measure, paired_sums


class Tiles(Finder):
    """A tile of pairs at a time."""

    symmetric = False
    part: Array = None  # if set, pairs within one part are passed over
    dtype: np.dtype

    def tile(self, rows: Any, columns: slice) -> Array:
        """Values that rise with distance, and whose `distances` do not exceed the true ones."""
        raise NotImplementedError

    def distances(self, values: np.ndarray) -> np.ndarray:
        return values

    def values(self, distances: np.ndarray) -> np.ndarray:
        return distances

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values

    @property
    def tile_shape(self) -> tuple[int, int]:
        side = math.isqrt(block_length(self.place, 4))
        if self.m >= side:  # enough tiles for threads to share evenly
            return (min(side, max(256, -(-self.m // 4))),) * 2
        return self.m, side * side // self.m

    def _foreign_tile(self, rows: Any, columns: slice) -> Array:
        tile, place = self.tile(rows, columns), self.place
        if self.part is None:
            return tile
        return place.xp.where(
            place.take(self.part, rows)[:, None] == self.part[columns], np.inf, tile
        )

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
            best.offer(self._foreign_tile(chosen, where[1]), *where)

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

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Edges:
        tile = self._foreign_tile(rows, slice(0, self.n))
        # With room for a tile that is computed again to be rounded another way.
        inside = tile <= self.place.put(self.values(radii)[:, None] * (1 + 1e-4), self.dtype)
        i, j = map(to_host, self.place.xp.nonzero(inside))
        return Edges(rows[i], j, self.exact(rows[i], j, HOST.put(tile[inside], np.float64)))

    def nearest_foreign(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        foreign = copy.copy(self)
        foreign.part, foreign.zero_is_same = self.place.put(part), False
        return foreign.nearest(1, rows)


class Rows(Tiles):
    """In a matrix of distances, where NaN is no edge."""

    def __init__(self, source: Any, m: int, missing: bool = False) -> None:
        self.source, self.m, self.n, self.missing = source, m, source.n, missing
        self.place, self.dtype, self.zero_is_same = source.place, source.dtype, False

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
        self.place, self.dtype, self.symmetric = points.place, points.dtype, queries is points
        self.zero_is_same = points.metric.native

    def tile(self, rows: Any, columns: slice) -> Array:
        return measure(self.queries, rows, self.points, columns)


class Products(Measured):
    """Euclidean, by float32 matrix products less a bound on their error."""

    def __init__(self, queries: Cloud, points: Cloud) -> None:
        super().__init__(queries, points)
        self.dtype = np.dtype(np.float32)
        d = points.points.shape[1]
        # The rounding of a dot product of d terms, of the cast, and of the sums that follow.
        self.error = (d + 12) * 2.0**-24
        if "single" not in points.indexes:
            points.indexes["single"] = self._single(points)
        self.Y, self.y = points.indexes["single"]
        self.X, self.x = (self.Y, self.y) if queries is points else self._single(queries)

    def forget(self) -> None:
        del self.points.indexes["single"], self.X, self.Y

    def _single(self, cloud: Cloud) -> tuple[Array, Array]:
        """Centred rows, and half of their squared lengths less the error."""
        place, centre, shape = self.place, cloud.centre, cloud.points.shape
        length = block_length(place, 8 * shape[1], 1 << 19)
        X = stack(
            lambda rows: cloud.points[rows, :] - centre,
            shape,
            self.dtype,
            length,
            place,
            "neighbours",
        )
        halves = place.xp.vecdot(X, X) * ((1 - 2 * self.error) / 2)
        if not math.isfinite(4 * largest(halves, place)):
            raise ValueError("The new points lie too far from the fitted ones to be measured.")
        return X, halves

    def tile(self, rows: Any, columns: slice) -> Array:
        tile = self.place.take(self.X, rows) @ self.Y[columns, :].T
        tile -= self.y[columns]
        tile *= -1
        tile += self.place.take(self.x, rows)[:, None]
        return tile

    def distances(self, values: np.ndarray) -> np.ndarray:
        return self.points.true_distances(2 * np.maximum(values, 0))

    def values(self, distances: np.ndarray) -> np.ndarray:
        return self.points.raw_distances(distances) / 2

    def doubt(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query's distances, the tile values that might stand for just that distance."""
        values, halves = self.values(distances), HOST.put(self.x, np.float64)[:, None]
        # A point at that distance has at most this half of its squared length.
        theirs = (np.sqrt(halves) + np.sqrt(values)) ** 2
        return values - 4 * self.error * (halves + theirs), values * (1 + 1e-6)

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        def squares(part: slice) -> np.ndarray:
            return to_host(paired_sums(self.queries, i[part], self.points, j[part]))

        length = block_length(self.place, 64, 1 << 20)
        parts = each(squares, slices(len(i), length), self.place, "neighbours")
        return self.points.true_distances(np.concatenate([np.empty(0), *parts]))
