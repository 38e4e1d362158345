"""Neighbours in a few dimensions, by SciPy's k-d tree (Bentley 1975)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from gpudr._algorithms.neighbors.base import Candidates, NeighborSearch, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.neighbors.ties import ties_between
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.units import in_units
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST
from gpudr._tuning import neighbors as tuning


class TreeSearch(NeighborSearch):
    """Among all the points, or only those with the rising indices `members`."""

    spare = tuning.TREE_SPARE
    radius_rows = tuning.TREE_RADIUS_ROWS
    device = HOST

    def __init__(
        self, queries: PreparedPoints, points: PreparedPoints, members: np.ndarray | None = None
    ) -> None:
        self.queries = queries
        self.points = points
        self.members = members
        self.m = queries.n
        self.n = points.n if members is None else len(members)
        self.ties = ties_between(queries, points)

    @cached_property
    def tree(self) -> cKDTree:
        if self.members is None:
            return self.points.kdtree
        return cKDTree(self.points.on_host[self.members], balanced_tree=False)

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        # A tree cannot split duplicates, and only the first k of them can be anyone's neighbours.
        if self.members is None and self.points.has_many_copies:
            members = _first_copies(self.points.on_host, k)
            return TreeSearch(self.queries, self.points, members).nearest(k, rows)
        return super().nearest(k, rows)

    def _query(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        metric = self.points.metric
        norm, index = self.tree.query(
            self.queries.on_host[rows], range(1, count + 1), p=metric.norm
        )
        index = index if self.members is None else self.members[index]
        if metric.euclidean_order:  # the root of a square is exact, so equal distances stay equal
            return index, self.points.true_distances(norm * norm)
        return index, in_units(norm, 1 / self.points.unit)

    def candidates(self, rows: np.ndarray, count: int) -> Candidates:
        index = np.empty((len(rows), count), np.int64)
        distance = np.empty((len(rows), count))
        # In the tree's own order, successive queries touch the same leaves.
        order = self.tree.indices
        if self.queries is not self.points or len(rows) != self.n:
            order = np.arange(len(rows))

        def fill(block: slice) -> None:
            index[order[block]], distance[order[block]] = self._query(rows[order[block]], count)

        map_blocks(fill, slices(len(rows), tuning.TREE_QUERY_ROWS), HOST, "neighbours")
        return Candidates(index, distance, distance[:, -1].copy())

    def radius_candidates(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        count = tuning.TREE_RADIUS_COUNT
        while len(rows):
            count = min(count, self.n)
            done = np.empty(len(rows), bool)
            for block in slices(len(rows), max(1, edges_at_once() // count)):
                index, distance = self._query(rows[block], count)
                done[block] = (distance[:, -1] > radii[block]) | (count == self.n)
                inside = (distance <= radii[block, None]) & done[block, None]
                yield Edges(rows[block].repeat(inside.sum(axis=1)), index[inside], distance[inside])
            rows = rows[~done]
            radii = radii[~done]
            count *= tuning.TREE_RADIUS_GROWTH

    def nearest_in_other_component(self, rows: np.ndarray, labels: np.ndarray) -> Edges:
        # Two different labels differ in some bit.
        found = []
        for bit in range(int(labels.max()).bit_length()):
            for side in (0, 1):
                in_tree = (labels >> bit) & 1 == side
                asking = rows[~in_tree[rows]]
                if len(asking):
                    members = np.flatnonzero(in_tree)
                    if self.points.has_many_copies:
                        members = members[_first_copies(self.points.on_host[members], 1)]
                    found.append(TreeSearch(self.queries, self.points, members).nearest(1, asking))
        return concat_edges(found)


def _first_copies(points: np.ndarray, k: int) -> np.ndarray:
    """The rising indices of the first `k` copies of each point."""
    order = np.lexsort(points.T)
    surplus = (points[order[k:]] == points[order[:-k]]).all(axis=1)
    return np.delete(np.arange(len(points)), order[k:][surplus])
