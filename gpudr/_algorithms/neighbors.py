"""Exact nearest neighbours, with ties going to the lower index.

A finder proposes candidates cheaply, with a floor under the distance of every other point. A row
whose k-th distance is below its floor is proved right; the rest get an exact search of that radius.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from .._kernels.select import Smallest
from .._runtime.backend import HOST, Array, Place, to_host
from .._runtime.blocks import each, fold, slices, stack
from .._runtime.memory import block_length, require_if_large
from .distances import Distances, largest
from .metrics import Cloud, measure, paired_squares
from .points import Points


class Edges(NamedTuple):
    tails: np.ndarray
    heads: np.ndarray
    lengths: np.ndarray

    def where(self, chosen: np.ndarray) -> "Edges":
        return Edges(*(part[chosen] for part in self))

    def shortest(self, k: int) -> "Edges":
        """The `k` shortest edges of each tail, in order."""
        edges = self.where(np.lexsort((self.heads, self.lengths, self.tails)))
        rank = np.arange(len(edges.tails)) - np.searchsorted(edges.tails, edges.tails)
        return edges.where(rank < k)


def joined(parts: list[Edges]) -> Edges:
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


class Finder:
    """From `m` queries to `n` points. Everything that it returns is on the host."""

    m: int
    n: int
    place: Place
    spare = 6  # candidates beyond those wanted
    zero_is_same = True  # whether points at distance zero have the same neighbours

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Indices and exact distances, (len(rows), count), and each row's floor."""
        raise NotImplementedError

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Edges:
        """For a few rows, at least every edge within their radii."""
        raise NotImplementedError

    def nearest_foreign(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        """For these rows, edges that include each one's shortest into another `part`."""
        raise NotImplementedError

    def forget(self) -> None:
        """Free whatever is as large as the points. A later search builds it again."""

    @property
    def ball_rows(self) -> int:
        return block_length(self.place, 4 * self.n, 1 << 24)

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        """The `k` shortest finite edges of each row, in order."""
        rows = np.arange(self.m) if rows is None else rows
        require_if_large(40 * len(rows) * k, HOST, f"A graph of {len(rows) * k:,} edges", _FEWER)
        count = min(self.n, k + self.spare)
        index, distance, floor = self.candidates(rows, count)
        mixed = np.flatnonzero((distance[:, 1:] <= distance[:, :-1]).any(axis=1))
        order = np.lexsort((index[mixed], distance[mixed]))
        for table in (index, distance):
            table[mixed] = np.take_along_axis(table[mixed], order, axis=1)
        index, distance = index[:, :k].copy(), distance[:, :k].copy()
        radii = distance[:, -1]
        open_ = np.flatnonzero((radii >= floor) & np.isfinite(floor) & (count < self.n))
        # Search once for each set of duplicates, or their cost would be quadratic.
        same = np.where(self.zero_is_same & (radii[open_] == 0), -1 - index[open_, 0], open_)
        _, first, copy = np.unique(same, return_index=True, return_inverse=True)
        if len(first):
            searched = open_[first]
            found = self._balls(rows[searched], radii[searched], k)
            at = np.searchsorted(np.sort(rows[searched]), rows[searched])[copy]
            found = found.where(np.argsort(found.tails, kind="stable"))
            index[open_], distance[open_] = (part.reshape(-1, k)[at] for part in found[1:])
        edges = Edges(np.repeat(rows, k), index.ravel(), distance.ravel())
        return edges if np.isfinite(radii).all() else edges.where(np.isfinite(edges.lengths))

    def within(self, radius: float) -> Edges:
        rows, radii = np.arange(self.m), np.full(self.m, float(radius))
        sample = rows[:: max(1, self.m // 16)] if self.m * self.n > 1 << 22 else rows[:0]
        if len(sample):
            count = len(self._balls(sample, radii[sample]).tails) * self.m // len(sample)
            require_if_large(80 * count, HOST, f"A graph of about {count:,} edges", _FEWER)
        edges = self._balls(rows, radii)
        return edges.where(edges.lengths <= radius)

    def _balls(self, rows: np.ndarray, radii: np.ndarray, k: int | None = None) -> Edges:
        def search(part: slice) -> Edges:
            edges = self.ball(rows[part], radii[part])
            return edges if k is None else edges.shortest(k)

        return joined(each(search, slices(len(rows), self.ball_rows), self.place, "neighbours"))


_FEWER = "Lower n_neighbors or radius"


class Tree(Finder):
    """SciPy's k-d tree, for a few dimensions."""

    spare, ball_rows, place = 1, 2048, HOST

    def __init__(self, queries: Cloud, points: Cloud) -> None:
        self.cloud, self.m, self.n = points, queries.n, points.n
        if "tree" not in points.indexes:
            points.indexes["tree"] = _tree(HOST.put(points.points, np.float64))
        self.tree = points.indexes["tree"]
        self.own = queries is points
        self.queries = self.tree.data if self.own else HOST.put(queries.points, np.float64)

    def _query(self, tree: Any, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        metric = self.cloud.metric
        norm, index = tree.query(self.queries[rows], range(1, count + 1), p=metric.norm)
        if metric.euclidean_order:  # the root of a square is exact, so equal distances stay equal
            norm = norm * norm
        return index, self.cloud.true_distances(norm)

    def _query_all(self, tree: Any, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        index, distance = np.empty((len(rows), count), np.int64), np.empty((len(rows), count))
        # In the tree's own order, successive queries touch the same leaves.
        order = self.tree.indices if self.own and len(rows) == self.n else np.arange(len(rows))

        def fill(part: slice) -> None:
            index[order[part]], distance[order[part]] = self._query(tree, rows[order[part]], count)

        each(fill, slices(len(rows), 512), HOST, "neighbours")
        return index, distance

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index, distance = self._query_all(self.tree, rows, count)
        return index, distance, distance[:, -1].copy()

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Edges:
        found, count = [], 24
        while len(rows):
            count = min(count, self.n)
            index, distance = self._query(self.tree, rows, count)
            done = (distance[:, -1] > radii) | (count == self.n)
            inside = (distance <= radii[:, None]) & done[:, None]
            found.append(
                Edges(np.repeat(rows, inside.sum(axis=1)), index[inside], distance[inside])
            )
            rows, radii, count = rows[~done], radii[~done], 3 * count
        return joined(found)

    def nearest_foreign(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        # Two different parts differ in some bit of their numbers.
        found = []
        for bit in range(int(part.max()).bit_length()):
            for side in (0, 1):
                theirs = (part >> bit) & 1 == side
                if len(asking := rows[~theirs[rows]]):
                    index, distance = self._query_all(_tree(self.tree.data[theirs]), asking, 1)
                    found.append(Edges(asking, np.flatnonzero(theirs)[index[:, 0]], distance[:, 0]))
        return joined(found)


def _tree(points: np.ndarray) -> Any:
    return cKDTree(points, balanced_tree=False)


class Tiles(Finder):
    """Looks at every pair, a tile at a time."""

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
        if self.m >= side:
            return side, side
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
        self.part, self.zero_is_same = self.place.put(part), False
        try:
            return self.nearest(1, rows)
        finally:
            del self.part, self.zero_is_same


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
            return to_host(paired_squares(self.queries, i[part], self.points, j[part]))

        length = block_length(self.place, 64, 1 << 20)
        parts = each(squares, slices(len(i), length), self.place, "neighbours")
        return self.points.true_distances(np.concatenate([np.empty(0), *parts]))


def finder_among(source: Distances) -> Finder:
    return (
        finder(source.cloud, source.cloud) if isinstance(source, Points) else Rows(source, source.n)
    )


def tiles_among(source: Distances) -> Tiles:
    return (
        _tiles(source.cloud, source.cloud) if isinstance(source, Points) else Rows(source, source.n)
    )


def _tiles(queries: Cloud, points: Cloud) -> Tiles:
    by_product = points.metric.euclidean_order and not points.sparse
    return (Products if by_product else Measured)(queries, points)


def finder(queries: Cloud, points: Cloud) -> Finder:
    # A tree prunes little once there are fewer points than orthants.
    low = points.points.shape[1] <= max(4, 0.7 * math.log2(points.n))
    if low and points.metric.norm and not points.sparse:
        return Tree(queries, points)
    return _tiles(queries, points)
