"""Exact nearest neighbours, with ties going to the lower index.

A search proposes candidates cheaply, with a lower bound on the distance of every other point. A
row whose k-th distance, and all that could tie with it, is below that bound is proved right. The
other rows get an exact query of that radius.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.neighbors.ties import Ties
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Device
from gpudr._runtime.memory import block_length, require_if_large
from gpudr._tuning import neighbors as tuning

_FEWER = "Lower n_neighbors or radius"
_SEARCH_BYTES_PER_EDGE = 40
_GRAPH_BYTES_PER_EDGE = 80  # at the peak, while the graph is made symmetric

# From the points' components, a lower bound on each point's distance from the other components.
# It may be infinite if the point cannot be, or tie with, the nearest of its component.
ExitBounds = Callable[[np.ndarray], np.ndarray]


def edges_at_once() -> int:
    """How many edges a search takes up together, however many duplicates there are."""
    return block_length(HOST, 128, tuning.EDGE_BLOCK_BYTES)


class Candidates(NamedTuple):
    indices: np.ndarray  # a row for each query
    distances: np.ndarray  # exact, and rising along each row
    lower_bounds: np.ndarray  # for each query, on the distance of any other point


class NeighborSearch:
    """From `m` queries to `n` points. Everything that it returns is on the host."""

    m: int
    n: int
    device: Device
    ties: Ties

    @property
    def order(self) -> np.ndarray | None:
        """All the queries, close ones together, if the search gains from meeting them so."""
        return None

    def visiting_order(self, rows: np.ndarray) -> np.ndarray:
        """The permutation that puts these rising rows in that `order`."""
        if self.order is None:
            return np.arange(len(rows))
        if len(rows) == self.m:
            return self.order
        return np.searchsorted(rows, self.order[np.isin(self.order, rows, kind="table")])

    def candidates(self, rows: np.ndarray, k: int) -> Candidates:
        """At least `k` for each row, or all the points."""
        raise NotImplementedError

    def radius_candidates(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        """For a few rows, at least every edge within their radii, in small runs of whole rows."""
        raise NotImplementedError

    def nearest_in_other_component(self, rows: np.ndarray, labels: np.ndarray) -> Edges:
        """For these rows, edges that include each one's shortest to a point of another label."""
        return self.other_components(labels).nearest(1, rows)

    def other_components(self, labels: np.ndarray) -> "NeighborSearch":
        """The same search, but for the pairs that have one label."""
        raise NotImplementedError

    def for_joining(self) -> "NeighborSearch":
        """The same search, in the form that is best between components."""
        return self

    def exit_bounds(self) -> list[ExitBounds]:
        """For one run of Borůvka's rounds, in which components only merge. The cheapest first."""
        return [lambda labels: np.zeros(self.n)]

    def forget(self) -> None:
        """Free whatever is as large as the points."""

    @property
    def radius_rows(self) -> int:
        return block_length(self.device, 4 * self.n, tuning.RADIUS_BLOCK_BYTES)

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        """The `k` shortest finite edges of each row. `rows` must rise."""
        rows = np.arange(self.m, dtype=np.int32) if rows is None else rows
        size = len(rows) * k
        require_if_large(_SEARCH_BYTES_PER_EDGE * size, HOST, f"A graph of {size:,} edges", _FEWER)
        index, lengths = self.nearest_table(rows, k)
        edges = Edges(rows.repeat(index.shape[1]), index.ravel(), lengths.ravel())
        finite = np.isfinite(edges.lengths)
        return edges if finite.all() else edges.where(finite)

    def nearest_table(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The heads and the lengths of `nearest`, a row for each query."""
        candidates, distances, lower_bounds = self.candidates(rows, k)
        count = candidates.shape[1]
        index = candidates[:, :k].copy()
        lengths = distances[:, :k].copy()
        radii = self.ties.window(lengths[:, -1])[1]
        proved = (radii < lower_bounds) | ~np.isfinite(lower_bounds)

        def replace(at: np.ndarray, edges: Edges) -> None:
            at = at[np.argsort(rows[at])]
            edges = edges.where(np.argsort(edges.tails, kind="stable"))
            index[at] = edges.heads.reshape(-1, k)
            lengths[at] = edges.lengths.reshape(-1, k)

        def break_ties(at: np.ndarray) -> None:
            near = distances[at] <= radii[at, None]
            tails = rows[at].repeat(near.sum(axis=1))
            edges = Edges(tails, candidates[at][near], distances[at][near])
            replace(at, self.ties.shortest(edges, k))

        # Where a spare candidate could tie with the k-th, the indices decide.
        proved |= count == self.n and np.isfinite(distances[:, -1])
        could_tie = (distances[:, k : k + 1] <= radii[:, None]).any(axis=1)
        tied = np.flatnonzero(proved & could_tie & np.isfinite(lengths[:, -1]))
        blocks = [tied[run] for run in slices(len(tied), max(1, edges_at_once() // count))]
        map_blocks(break_ties, blocks, self.device, "neighbours")

        at = np.flatnonzero(~proved)
        if len(at):
            replace(at, self._radius_query(rows[at], radii[at], partial(self.ties.shortest, k=k)))
        return index, lengths

    def within(self, radius: float) -> Edges:
        counts: list[int] = []  # threads may append to a list together

        def keep(edges: Edges) -> Edges:
            edges = self.ties.within(edges, radius)
            counts.append(len(edges.tails))
            what = f"A graph of at least {sum(counts):,} edges"
            require_if_large(_GRAPH_BYTES_PER_EDGE * sum(counts), HOST, what, _FEWER)
            return edges

        radii = self.ties.window(np.full(self.m, float(radius)))[1]
        return self._radius_query(np.arange(self.m), radii, keep)

    def _radius_query(
        self, rows: np.ndarray, radii: np.ndarray, keep: Callable[[Edges], Edges]
    ) -> Edges:
        def query(block: slice) -> Edges:
            return concat_edges(list(map(keep, self.radius_candidates(rows[block], radii[block]))))

        blocks = slices(len(rows), self.radius_rows)
        return concat_edges(map_blocks(query, blocks, self.device, "neighbours"))


def require_fewer(k: int, n: int) -> None:
    if k >= n:
        raise ValueError(
            f"Expected n_neighbors < n_samples, but n_neighbors = {k} and n_samples = {n}. "
            "Lower n_neighbors."
        )


def k_neighbors(search: NeighborSearch, k: int) -> Edges:
    """Each point's `k` nearest points besides itself."""
    edges = search.nearest(k + 1)
    own = edges.tails == edges.heads
    if np.count_nonzero(own) < search.m:
        # A point that duplicates have crowded out of its own list loses the last of them.
        crowded = np.bincount(edges.tails, minlength=search.m) > k
        crowded[edges.tails[own]] = False
        last = np.zeros(search.m, edges.heads.dtype)
        np.maximum.at(last, edges.tails, edges.heads)
        own |= edges.heads == np.where(crowded, last, -1)[edges.tails]
    return edges.where(~own)
