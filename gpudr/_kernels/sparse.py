"""Parts of a CSR matrix, and its products with a few vectors. Fused, two cost as much as one."""

from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._runtime.backend import HOST, Array
from .._runtime.blocks import each, slices
from .jit import cpu_kernel, form, readonly

_PART = 400_000  # entries that repay a thread's hand-over


def row_view(X: Any, rows: slice | np.ndarray) -> Any:
    """``X[rows]``; for a slice, without the copy that SciPy's indexing and constructor make."""
    if not isinstance(rows, slice):
        return X[rows]
    if rows == slice(0, X.shape[0]):
        return X
    view, ends = sp.csr_array((rows.stop - rows.start, X.shape[1])), X.indptr[rows.start :]
    entries = slice(ends[0], X.indptr[rows.stop])
    view.data, view.indices = X.data[entries], X.indices[entries]
    view.indptr = ends[: view.shape[0] + 1] - ends[0]
    return view


def row_of(X: Any) -> np.ndarray:
    """The row of each entry."""
    return np.arange(X.shape[0]).repeat(X.indptr[1:] - X.indptr[:-1])


def unsigned(X: Any) -> list[np.ndarray]:
    """Its index arrays for a kernel. Unsigned, they spare Numba's test for negative ones."""
    return [readonly(a).view(f"u{a.itemsize}") for a in (X.indptr, X.indices)]


def times(X: Any, V: np.ndarray) -> np.ndarray:
    """X V. SciPy takes as long for one to four vectors together as for three one by one."""
    if V.ndim == 2 and 0 < V.shape[1] <= 3:
        return np.array([X @ v for v in V.T]).T
    return X @ V


class Products:
    """Vectors are rows. The parts do not depend on the threads, so nor does the rounding."""

    def __init__(self, X: Any) -> None:
        (self.n, self.d), self.X, self.T = X.shape, X, X.T
        count = 1 << max(0, min(4, (X.nnz // max(_PART, 8 * self.d)).bit_length() - 1))
        self.parts, self.fused = slices(self.n, -(-self.n // count)), form(HOST, 2 * X.nnz) == "cpu"
        self.arrays = *unsigned(X), readonly(X.data)

    def rows(self, V: np.ndarray) -> np.ndarray:
        """X v for each v."""
        if not self.fused or len(V) != 2:
            return np.array([self.X @ v for v in V])
        out, V = np.empty((2, self.n)), readonly(V.T)
        each(
            lambda rows: _rows_cpu(*self.arrays, rows.start, rows.stop, V, out),
            self.parts,
            HOST,
            "axes",
        )
        return out

    def columns(self, U: np.ndarray) -> np.ndarray:
        """X' u for each u."""
        if not self.fused or len(U) != 2:
            return np.array([self.T @ u for u in U])

        def part(rows: slice) -> np.ndarray:
            out = np.zeros((self.d, 2))
            _columns_cpu(*self.arrays, rows.start, rows.stop, readonly(U), out.ravel())
            return out

        return np.ascontiguousarray(reduce(np.add, each(part, self.parts, HOST, "axes")).T)


@cpu_kernel()
def _rows_cpu(
    first: Array, columns: Array, values: Array, start: int, stop: int, V: Array, out: Array
) -> None:
    for i in range(start, stop):
        a = b = 0.0
        for e in range(first[i], first[i + 1]):
            a, b = a + values[e] * V[columns[e], 0], b + values[e] * V[columns[e], 1]
        out[0, i], out[1, i] = a, b


@cpu_kernel()
def _columns_cpu(
    first: Array, columns: Array, values: Array, start: int, stop: int, U: Array, out: Array
) -> None:
    for i in range(start, stop):
        a, b, one = U[0, i], U[1, i], np.uint64(1)
        for e in range(first[i], first[i + 1]):
            at, value = np.uint64(columns[e]) << one, values[e]
            out[at], out[at + one] = out[at] + value * a, out[at + one] + value * b
