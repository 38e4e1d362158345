"""Sparse matrices and graphs, as canonical CSR."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpudr._runtime.inputs.input import Input


def canonical(X: sp.sparray, name: str, graph: bool) -> sp.csr_array | np.ndarray:
    """CSR with sorted indices and no repeated entry, leaving the caller's matrix as it is."""
    if X.ndim != 2:
        return X.toarray()
    if X.format in ("csr", "csc", "bsr"):
        try:  # SciPy's constructors do not look at the indices, and kernels trust them
            copy.copy(X).check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"{name} is a malformed sparse matrix: {error}.") from None
    X = sp.csr_array(X)
    if X.has_canonical_format:
        return X
    X = X.sorted_indices()
    if graph:
        _keep_shortest(X)
    X.sum_duplicates()
    return X


def _keep_shortest(X: sp.csr_array) -> None:
    """Of parallel edges, the first becomes the shortest and the rest zero, ready to be summed."""
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    is_new = (np.diff(rows, prepend=-1) != 0) | (np.diff(X.indices, prepend=-1) != 0)
    shortest = np.fmin.reduceat(X.data, np.flatnonzero(is_new))
    X.data[:] = 0
    X.data[is_new] = shortest


def from_edges(
    i: np.ndarray, j: np.ndarray, lengths: np.ndarray, shape: tuple[int, int]
) -> sp.csr_array:
    """Of parallel edges the shortest counts, where SciPy's constructor would sum them."""
    order = np.argsort(i, kind="stable")
    indptr = np.searchsorted(i[order], np.arange(shape[0] + 1))
    return canonical(sp.csr_array((lengths[order], j[order], indptr), shape), "graph", graph=True)


def from_networkx(graph: Any, name: str) -> Input:
    """The length of an edge is its "weight", or else 1."""
    nodes = list(graph)
    number = {node: at for at, node in enumerate(nodes)}
    edges = [
        (number[a], number[b], length) for a, b, length in graph.edges(data="weight", default=1)
    ]
    i, j, lengths = np.array(edges, np.float64).reshape(-1, 3).T
    if not graph.is_directed():
        i, j, lengths = np.r_[i, j], np.r_[j, i], np.r_[lengths, lengths]
    matrix = from_edges(i.astype(np.int64), j.astype(np.int64), lengths, (len(nodes), len(nodes)))
    return Input(matrix, name, columns=nodes, index=nodes)
