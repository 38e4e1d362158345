"""Neighbours in a few dimensions, by a k-d tree on the host."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpudr._algorithms.neighbors.base import Candidates, ExitBounds, NeighborSearch, edges_at_once
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.neighbors.ties import ties_between
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._kernels.neighbors.kdtree import Found
from gpudr._runtime.blocks import even_length, map_blocks, slices
from gpudr._runtime.devices.device import HOST
from gpudr._tuning import neighbors as tuning

_RADIUS_ERROR = 1e-9  # relative, of a radius that is turned into a sum of powers
_NARROW = 256  # times the least error of a distance, which covers most ties


class TreeSearch(NeighborSearch):
    """With `labels`, the pairs that have one label are passed over."""

    radius_rows = tuning.TREE_QUERY_ROWS
    device = HOST

    def __init__(
        self, queries: PreparedPoints, points: PreparedPoints, labels: np.ndarray | None = None
    ) -> None:
        self.queries = queries
        self.points = points
        self.m, self.n = queries.n, points.n
        self.ties = ties_between(queries, points)
        self.X = queries.on_host
        self.tree = points.kdtree
        self.labels = None if labels is None else (labels, self.tree.labeled(labels))

    @property
    def order(self) -> np.ndarray | None:
        return self.tree.order if self.queries is self.points else None

    def _search(
        self,
        rows: np.ndarray,
        width: int,
        limits: np.ndarray,
        k: int = 0,
        margin: float = 0.0,
        by_label: bool = False,
    ) -> Found:
        """As `KDTree.search`, with a relative `margin` beyond the k-th distance."""
        labels = (self.labels[0][rows], self.labels[1]) if self.labels else None
        slack = (1 + margin) ** (1 if self.tree.p == np.inf else self.tree.p)
        queries = self.X.take(rows, axis=0)
        found = self.tree.search(
            queries, width, limits, k=k, slack=slack, labels=labels, by_label=by_label
        )
        return found._replace(values=self.points.true_distances(found.values))

    def candidates(self, rows: np.ndarray, k: int) -> Candidates:
        limits = np.full(len(rows), np.inf)
        found = self._search(rows, min(self.n, k + tuning.TREE_SPARE), limits, k, self.ties.widest)
        return Candidates(found.indices, found.values, self.points.true_distances(limits))

    def nearest_table(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        index = np.empty((len(rows), min(k, self.n)), np.int32)
        lengths = np.empty(index.shape)
        order = self.visiting_order(rows)

        def fill(block: slice) -> None:
            at = order[block]
            index[at], lengths[at] = NeighborSearch.nearest_table(self, rows[at], k)

        length = min(tuning.TREE_QUERY_ROWS, edges_at_once() // k + 1)
        map_blocks(
            fill, slices(len(rows), even_length(len(rows), length, HOST)), HOST, "neighbours"
        )
        return index, lengths

    def radius_candidates(self, rows: np.ndarray, radii: np.ndarray) -> Iterator[Edges]:
        with np.errstate(over="ignore"):
            limits = np.nextafter(self.points.raw_distances(radii) * (1 + _RADIUS_ERROR), np.inf)
        width = tuning.TREE_RADIUS_COUNT
        while len(rows):
            counts = np.empty(len(rows), np.int64)
            for block in slices(len(rows), max(1, edges_at_once() // width)):
                found = self._search(rows[block], width, limits[block])
                counts[block] = found.counts
                complete = np.where(found.counts <= width, found.counts, 0)
                kept = np.arange(width) < complete[:, None]
                yield Edges(rows[block].repeat(complete), found.indices[kept], found.values[kept])
            rows = rows[counts > width]
            limits = limits[counts > width]
            width = counts.max()

    def other_components(self, labels: np.ndarray) -> "TreeSearch":
        return TreeSearch(self.queries, self.points, labels)

    def exit_bounds(self) -> list[ExitBounds]:
        return [self._exit_distances]

    def _exit_distances(self, labels: np.ndarray) -> np.ndarray:
        """A point gives up once it is farther from other components than one of its own is."""
        search = self.other_components(labels)
        out = np.empty(self.n)

        def fill(limits: np.ndarray, margin: float, block: slice) -> None:
            rows = self.tree.order[block]
            out[rows] = search._search(rows, 1, limits, 1, margin, by_label=True).values[:, 0]

        # Between distant components a wide margin spares no point, and it is rarely needed.
        for margin in (_NARROW * self.ties.least_error, self.ties.widest):
            limits = np.full(labels.max() + 1, np.inf)
            blocks = slices(self.n, tuning.TREE_QUERY_ROWS)
            map_blocks(partial(fill, limits, margin), blocks, HOST, "joining")
            shortest = np.full(len(limits), np.inf)
            np.minimum.at(shortest, labels, out)
            if (self.ties.window(shortest)[1] <= shortest * (1 + margin / 2)).all():
                break
        return out
