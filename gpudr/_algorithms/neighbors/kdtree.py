"""Neighbours in a few dimensions, by SciPy's k-d tree."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from gpudr._algorithms.neighbors.base import NeighborSearch, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.neighbors.ties import ties_between
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.units import in_units
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST

_EXPONENT_RANGE = 600  # that a tree's powers may span, either way, within float64's 1023
_MANY_COPIES = 64  # of one point, from which the surplus is worth leaving out of a tree


def suits_tree(cloud: PreparedPoints) -> bool:
    metric = cloud.metric
    # A tree prunes little once there are fewer points than orthants.
    low = cloud.points.shape[1] <= max(4, 0.7 * math.log2(cloud.n))
    if cloud.sparse or not (low and metric.norm):
        return False
    power = metric.order if metric.order < math.inf else 1
    span = max(cloud.size / cloud.unit, cloud.unit) if metric.degree else 1
    return power * math.log2(max(span, 1)) < _EXPONENT_RANGE


class TreeSearch(NeighborSearch):
    """Among all the points, or only those with the rising indices `members`."""

    spare, ball_rows, device = 1, 2048, HOST

    def __init__(
        self, queries: PreparedPoints, points: PreparedPoints, members: np.ndarray | None = None
    ) -> None:
        self.queries, self.points, self.members = queries, points, members
        self.X, self.Y = _on_host(queries), _on_host(points)
        self.m = queries.n
        self.n = points.n if members is None else len(members)
        self.ties = ties_between(queries, points)

    @cached_property
    def tree(self) -> cKDTree:
        if self.members is not None:
            return _tree(self.Y[self.members])
        if "tree" not in self.points.indexes:
            self.points.indexes["tree"] = _tree(self.Y)
        return self.points.indexes["tree"]

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        # A tree cannot split duplicates, and only the first k of them can be anyone's neighbours.
        if self.members is not None:
            return super().nearest(k, rows)
        if (key := ("first copies", k)) not in self.points.indexes:
            self.points.indexes[key] = _first_copies(self.Y, k)
        if len(members := self.points.indexes[key]) < self.n:
            return TreeSearch(self.queries, self.points, members).nearest(k, rows)
        return super().nearest(k, rows)

    def _query(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        metric = self.points.metric
        norm, index = self.tree.query(self.X[rows], range(1, count + 1), p=metric.norm)
        index = index if self.members is None else self.members[index]
        if metric.euclidean_order:  # the root of a square is exact, so equal distances stay equal
            return index, self.points.true_distances(norm * norm)
        return index, in_units(norm, 1 / self.points.unit)

    def candidates(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index, distance = np.empty((len(rows), count), np.int64), np.empty((len(rows), count))
        # In the tree's own order, successive queries touch the same leaves.
        order = self.tree.indices
        if self.queries is not self.points or len(rows) != self.n:
            order = np.arange(len(rows))

        def fill(part: slice) -> None:
            index[order[part]], distance[order[part]] = self._query(rows[order[part]], count)

        map_blocks(fill, slices(len(rows), 512), HOST, "neighbours")
        return index, distance, distance[:, -1].copy()

    def ball(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        count = 24
        while len(rows):
            count = min(count, self.n)
            done = np.empty(len(rows), bool)
            for part in slices(len(rows), max(1, edges_at_once() // count)):
                index, distance = self._query(rows[part], count)
                done[part] = (distance[:, -1] > radii[part]) | (count == self.n)
                inside = (distance <= radii[part, None]) & done[part, None]
                yield Edges(rows[part].repeat(inside.sum(axis=1)), index[inside], distance[inside])
            rows, radii, count = rows[~done], radii[~done], 3 * count

    def nearest_in_other_component(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        # Two different parts differ in some bit of their numbers.
        found = []
        for bit in range(int(part.max()).bit_length()):
            for side in (0, 1):
                theirs = (part >> bit) & 1 == side
                if len(asking := rows[~theirs[rows]]):
                    members = np.flatnonzero(theirs)
                    members = members[_first_copies(self.Y[members], 1)]
                    found.append(TreeSearch(self.queries, self.points, members).nearest(1, asking))
        return concat_edges(found)


def _on_host(cloud: PreparedPoints) -> np.ndarray:
    if "host" not in cloud.indexes:
        cloud.indexes["host"] = HOST.asarray(cloud.points, np.float64)
    return cloud.indexes["host"]


def _tree(points: np.ndarray) -> cKDTree:
    return cKDTree(points, balanced_tree=False)


def _first_copies(points: np.ndarray, k: int) -> np.ndarray:
    """Rising indices that include the first `k` copies of each point, and not very many more."""
    column = np.sort(points[:, 0])
    if not (column[_MANY_COPIES:] == column[:-_MANY_COPIES]).any():
        return np.arange(len(points))
    order = np.lexsort(points.T)
    surplus = (points[order[k:]] == points[order[:-k]]).all(axis=1)
    return np.delete(np.arange(len(points)), order[k:][surplus])
