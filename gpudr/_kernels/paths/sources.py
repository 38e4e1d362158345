"""Where searches start. A CSR matrix says the same, but takes long to make for every batch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gpudr._kernels.csr import Graph


@dataclass(frozen=True)
class Sources:
    """Search i starts at ``vertices[indptr[i] : indptr[i + 1]]``, with those initial distances."""

    indptr: np.ndarray
    vertices: np.ndarray
    offsets: np.ndarray  # the initial distances

    @classmethod
    def at(cls, vertices: np.ndarray, dtype: DTypeLike) -> "Sources":
        """One search from each vertex."""
        return cls(np.arange(len(vertices) + 1), vertices, np.zeros(len(vertices), dtype))

    @classmethod
    def of(cls, edges: Graph) -> "Sources":
        """One search from each new point, which has a row of edges into the graph."""
        return cls(edges.indptr, edges.indices, edges.data)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, searches: slice) -> "Sources":
        indptr = self.indptr[searches.start : searches.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Sources(indptr - indptr[0], self.vertices[entries], self.offsets[entries])

    @property
    def lanes(self) -> np.ndarray:
        """The search that each entry belongs to."""
        return np.arange(len(self)).repeat(self.indptr[1:] - self.indptr[:-1])
