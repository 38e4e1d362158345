"""Neighbours among the edges of a sparse graph."""

import numpy as np

from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.edges import Edges, concat_edges, to_edges
from gpudr._algorithms.neighbors.ties import Ties
from gpudr._algorithms.pairwise.prepared import coarser
from gpudr._kernels.csr import Graph
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.inputs.input import row_label


class SparseGraphSearch(NeighborSearch):
    """In a sparse matrix whose stored entries are the only edges."""

    device = HOST

    def __init__(self, matrix: Graph, k: int | None, own: bool) -> None:
        """Each row must have `k` edges. It is the points' `own` graph, or that of new points."""
        self.m, self.n = matrix.shape
        self.own = own
        self.ties = Ties(coarser(np.dtype(np.float64), matrix))
        edges = to_edges(matrix)
        self.edges = edges._replace(lengths=np.maximum(edges.lengths, 0))
        if own:  # every point is its own first neighbour, whether or not that is stored
            loops = Edges(np.arange(self.n), np.arange(self.n), np.zeros(self.n))
            self.edges = concat_edges(
                [loops, self.edges.where(self.edges.tails != self.edges.heads)]
            )
        if k is not None:
            self._require_neighbors(k)

    def _require_neighbors(self, k: int) -> None:
        """Refuse short rows: the graph was not made for `k`, which would cut the long ones."""
        counts = np.bincount(self.edges.tails, minlength=self.m) - self.own
        row = int(counts.argmin())
        if counts[row] < k:
            raise ValueError(
                f"n_neighbors={k} needs so many edges in each row of the sparse graph, but row "
                f"{row_label(row, self.m)} has {counts[row]}. Use n_neighbors=None to keep every "
                "stored edge, or store more neighbors."
            )

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        edges = self.edges if rows is None else self.edges.where(np.isin(self.edges.tails, rows))
        return self.ties.shortest(edges, k)

    def within(self, radius: float) -> Edges:
        return self.ties.within(self.edges, radius)

    def nearest_in_other_component(self, rows: np.ndarray, labels: np.ndarray) -> Edges:
        return self.edges.where(labels[self.edges.tails] != labels[self.edges.heads])
