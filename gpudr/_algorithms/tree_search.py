"""Neighbours in a few dimensions, by SciPy's k-d tree."""

from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from .._runtime.backend import HOST
from .._runtime.blocks import each, slices
from .cloud import Cloud
from .finder import Edges, Finder, joined


class Tree(Finder):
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
