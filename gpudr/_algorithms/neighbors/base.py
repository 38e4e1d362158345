"""Exact nearest neighbours, with ties going to the lower index.

A finder proposes candidates cheaply, with a floor under the distance of every other point. A row
whose k-th distance, and all that could tie with it, is below its floor is proved right; the rest
get an exact search of that radius.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.neighbors.ties import Ties
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Device
from gpudr._runtime.memory import block_length, require_if_large

_FEWER = "Lower n_neighbors or radius"
_GRAPH_BYTES_PER_EDGE = 80  # at the peak, while the graph is made symmetric


def edges_at_once() -> int:
    """How many doubtful pairs a search takes up together, however many duplicates there are."""
    return block_length(HOST, 128, 1 << 23)


class NeighborSearch:
    """From `m` queries to `n` points. Everything that it returns is on the host."""

    m: int
    n: int
    device: Device
    ties: Ties
    spare = 6  # candidates beyond those wanted
    zero_is_same = True  # whether points at distance zero have the same neighbours

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Indices and exact distances, (len(rows), count), and each row's floor."""
        raise NotImplementedError

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        """For a few rows, at least every edge within their radii, in small runs of whole rows."""
        raise NotImplementedError

    def nearest_in_other_component(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        """For these rows, edges that include each one's shortest into another `part`."""
        raise NotImplementedError

    def forget(self) -> None:
        """Free whatever is as large as the points. A later search builds it again."""

    @property
    def ball_rows(self) -> int:
        return block_length(self.device, 4 * self.n, 1 << 24)

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        """The `k` shortest finite edges of each row."""
        rows = np.arange(self.m) if rows is None else rows
        require_if_large(40 * len(rows) * k, HOST, f"A graph of {len(rows) * k:,} edges", _FEWER)
        count = min(self.n, k + self.spare)
        index, distance, floor = self.candidates(rows, count)
        mixed = np.flatnonzero((distance[:, 1:] <= distance[:, :-1]).any(axis=1))
        order = np.lexsort((index[mixed], distance[mixed]))
        for table in (index, distance):
            table[mixed] = np.take_along_axis(table[mixed], order, axis=1)
        radii = self.ties.window(distance[:, :k][:, -1])[1]
        proved = (radii < floor) | ~np.isfinite(floor) | (count == self.n)
        # Where a spare candidate could tie with the k-th, the indices decide.
        tied = np.flatnonzero(proved & (distance[:, k : k + 1] <= radii[:, None]).any(axis=1))
        if len(tied):
            tied = tied[np.argsort(rows[tied])]
            edges = Edges(np.repeat(rows[tied], count), index[tied].ravel(), distance[tied].ravel())
            found = self.ties.shortest(edges, k)
            index[tied, :k], distance[tied, :k] = (part.reshape(-1, k) for part in found[1:])
        index, distance = index[:, :k].copy(), distance[:, :k].copy()
        open_ = np.flatnonzero(~proved)
        # Search once for each set of duplicates, or their cost would be quadratic.
        same = np.where(self.zero_is_same & (radii[open_] == 0), -1 - index[open_, 0], open_)
        _, first, copy = np.unique(same, return_index=True, return_inverse=True)
        if len(first):
            searched = open_[first]
            found = self._balls(rows[searched], radii[searched], partial(self.ties.shortest, k=k))
            at = np.searchsorted(np.sort(rows[searched]), rows[searched])[copy]
            found = found.where(np.argsort(found.tails, kind="stable"))
            index[open_], distance[open_] = (part.reshape(-1, k)[at] for part in found[1:])
        edges = Edges(np.repeat(rows, k), index.ravel(), distance.ravel())
        return edges if np.isfinite(distance).all() else edges.where(np.isfinite(edges.lengths))

    def within(self, radius: float) -> Edges:
        counts: list[int] = []  # threads may append to a list together

        def counted(edges: Edges) -> Edges:
            edges = self.ties.within(edges, radius)
            counts.append(len(edges.tails))
            what = f"A graph of at least {sum(counts):,} edges"
            require_if_large(_GRAPH_BYTES_PER_EDGE * sum(counts), HOST, what, _FEWER)
            return edges

        radii = self.ties.window(np.full(self.m, float(radius)))[1]
        return self._balls(np.arange(self.m), radii, counted)

    def _balls(self, rows: np.ndarray, radii: np.ndarray, keep: Callable[[Edges], Edges]) -> Edges:
        def search(part: slice) -> Edges:
            return concat_edges([keep(edges) for edges in self.ball(rows[part], radii[part])])

        return concat_edges(
            map_blocks(search, slices(len(rows), self.ball_rows), self.device, "neighbours")
        )


def k_neighbors(finder: NeighborSearch, k: int) -> Edges:
    """Each point's `k` nearest points besides itself."""
    edges = finder.nearest(k + 1)
    own = edges.tails == edges.heads
    # A point that is crowded out of its own list by duplicates has one edge too many.
    ends = np.cumsum(counts := np.bincount(edges.tails, minlength=finder.m)) - 1
    crowded = counts > k
    crowded[edges.tails[own]] = False
    own[ends[crowded]] = True
    return edges.where(~own)
