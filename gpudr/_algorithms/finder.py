"""Exact nearest neighbours, with ties going to the lower index.

A finder proposes candidates cheaply, with a floor under the distance of every other point. A row
whose k-th distance is below its floor is proved right; the rest get an exact search of that radius.
"""

from typing import NamedTuple

import numpy as np

from .._runtime.backend import HOST, Place
from .._runtime.blocks import each, slices
from .._runtime.memory import block_length, require_if_large

_FEWER = "Lower n_neighbors or radius"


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
