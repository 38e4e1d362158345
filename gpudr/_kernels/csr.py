"""Parts of a CSR matrix."""

from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpudr._kernels.jit.forms import readonly

CsrArray: TypeAlias = Any  # SciPy's, which has no type annotations


class Graph(Protocol):
    """A SciPy CSR array of edge lengths, on the host. A stored zero is an edge."""

    shape: tuple[int, int]
    dtype: np.dtype
    nnz: int
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    @property
    def T(self) -> Self: ...

    def tocsr(self) -> Self: ...

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self: ...

    def __getitem__(self, rows: slice | np.ndarray) -> Self: ...


def row_view(X: CsrArray, rows: slice | np.ndarray) -> CsrArray:
    """``X[rows]``; for a slice, without the copy that SciPy's indexing and constructor make."""
    if not isinstance(rows, slice):
        return X[rows]
    if rows == slice(0, X.shape[0]):
        return X
    indptr = X.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    view = sp.csr_array((rows.stop - rows.start, X.shape[1]))
    view.data = X.data[entries]
    view.indices = X.indices[entries]
    view.indptr = indptr - indptr[0]
    return view


def row_of(X: CsrArray) -> np.ndarray:
    """The row of each entry."""
    return np.arange(X.shape[0]).repeat(X.indptr[1:] - X.indptr[:-1])


def holds_every_edge(edges: CsrArray, graph: Graph) -> bool:
    """Whether each edge of a symmetric graph is among these, one way or the other, and as long."""
    edges = edges.astype(graph.dtype)
    tails, heads = row_of(graph), graph.indices
    return bool(((edges[tails, heads] == graph.data) | (edges[heads, tails] == graph.data)).all())


def unsigned(X: CsrArray) -> list[np.ndarray]:
    """Its index arrays for a kernel. Unsigned, they spare Numba's test for negative ones."""
    return [readonly(a).view(f"u{a.itemsize}") for a in (X.indptr, X.indices)]
