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


def edges_at_once() -> int:
    """How many edges a search takes up together, however many duplicates there are."""
    return block_length(HOST, 128, tuning.EDGE_BLOCK_BYTES)


class Candidates(NamedTuple):
    indices: np.ndarray  # a row for each query
    distances: np.ndarray  # exact, in the same shape
    lower_bounds: np.ndarray  # for each query, on the distance of any other point


class NeighborSearch:
    """From `m` queries to `n` points. Everything that it returns is on the host."""

    m: int
    n: int
    device: Device
    ties: Ties
    spare = tuning.BRUTE_SPARE  # candidates beyond those wanted
    zero_is_same = True  # whether points at distance zero have the same neighbours

    def candidates(self, rows: np.ndarray, count: int) -> Candidates:
        raise NotImplementedError

    def radius_candidates(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        """For a few rows, at least every edge within their radii, in small runs of whole rows."""
        raise NotImplementedError

    def nearest_in_other_component(self, rows: np.ndarray, labels: np.ndarray) -> Edges:
        """For these rows, edges that include each one's shortest to a point of another label."""
        raise NotImplementedError

    def forget(self) -> None:
        """Free whatever is as large as the points."""

    @property
    def radius_rows(self) -> int:
        return block_length(self.device, 4 * self.n, tuning.RADIUS_BLOCK_BYTES)

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        """The `k` shortest finite edges of each row. `rows` must rise."""
        rows = np.arange(self.m) if rows is None else rows
        size = len(rows) * k
        require_if_large(_SEARCH_BYTES_PER_EDGE * size, HOST, f"A graph of {size:,} edges", _FEWER)
        count = min(self.n, k + self.spare)
        index, distances, lower_bounds = self.candidates(rows, count)
        _sort_rows(index, distances)
        radii = self.ties.window(distances[:, :k][:, -1])[1]
        proved = (radii < lower_bounds) | ~np.isfinite(lower_bounds) | (count == self.n)

        def replace(at: np.ndarray, edges: Edges, source: np.ndarray | slice) -> None:
            index[at, :k] = edges.heads.reshape(-1, k)[source]
            distances[at, :k] = edges.lengths.reshape(-1, k)[source]

        # Where a spare candidate could tie with the k-th, the indices decide.
        tied = np.flatnonzero(proved & (distances[:, k : k + 1] <= radii[:, None]).any(axis=1))
        if len(tied):
            edges = Edges(rows[tied].repeat(count), index[tied].ravel(), distances[tied].ravel())
            replace(tied, self.ties.shortest(edges, k), slice(None))

        unproved = np.flatnonzero(~proved)
        if len(unproved):
            # Search once for each set of duplicates, or their cost would be quadratic.
            duplicate = self.zero_is_same & (radii[unproved] == 0)
            keys = np.where(duplicate, -1 - index[unproved, 0], unproved)
            _, representatives, inverse = np.unique(keys, return_index=True, return_inverse=True)
            at = unproved[representatives]
            edges = self._radius_query(rows[at], radii[at], partial(self.ties.shortest, k=k))
            edges = edges.where(np.argsort(edges.tails, kind="stable"))
            replace(unproved, edges, np.searchsorted(np.sort(at), at)[inverse])

        edges = Edges(rows.repeat(k), index[:, :k].ravel(), distances[:, :k].ravel())
        finite = np.isfinite(edges.lengths)
        return edges if finite.all() else edges.where(finite)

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


def _sort_rows(index: np.ndarray, distances: np.ndarray) -> None:
    """In place, by distance and then by index. Most rows are in order already."""
    rows = np.flatnonzero((distances[:, 1:] <= distances[:, :-1]).any(axis=1))
    order = np.lexsort((index[rows], distances[rows]))
    for table in (index, distances):
        table[rows] = np.take_along_axis(table[rows], order, axis=1)


def k_neighbors(search: NeighborSearch, k: int) -> Edges:
    """Each point's `k` nearest points besides itself."""
    edges = search.nearest(k + 1)
    own = edges.tails == edges.heads
    # A point that is crowded out of its own list by duplicates has one edge too many.
    counts = np.bincount(edges.tails, minlength=search.m)
    ends = np.cumsum(counts) - 1
    crowded = counts > k
    crowded[edges.tails[own]] = False
    own[ends[crowded]] = True
    return edges.where(~own)
