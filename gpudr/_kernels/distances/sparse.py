"""Sums over the coordinates of two sparse points, visiting only those that both fill.

A sum is what it would be for points with no coordinate in common, less an overlap for each that
they share. So near pairs lose their digits, and the caller must compute those again.
"""

from functools import cached_property

import numpy as np

from gpudr._kernels.csr import CsrArray, row_of, row_view, unsigned
from gpudr._kernels.distances.dense import SQUARES, add_coordinate
from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form, shared
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import pairwise as tuning


@shared
def overlap(kind: int, a: Array, b: Array) -> Array:
    if kind == SQUARES:
        return 2 * a * b
    apart = add_coordinate(kind, add_coordinate(kind, 0.0, a, 0.0, 1.0), b, 0.0, 1.0)
    return apart - add_coordinate(kind, 0.0, a, b, 1.0)


class SparsePoints:
    """The rows of a CSR matrix, in float64. `norms` holds each one's sum against zero."""

    def __init__(self, X: CsrArray, kind: int) -> None:
        self.X = X.astype(np.float64, copy=False)
        self.kind = kind
        terms = add_coordinate.on(np)(kind, 0.0, self.X.data, 0.0, 1.0)
        self.norms = np.bincount(row_of(X), terms, X.shape[0]).astype(np.float64)

    @cached_property
    def by_column(self) -> CsrArray:
        return self.X.tocsc()

    def coordinate_sums(
        self, rows: slice | np.ndarray, other: "SparsePoints", columns: slice
    ) -> np.ndarray:
        """From some of these points to a run of the others."""
        A = row_view(self.X, rows)
        out = self.norms[rows, None] + other.norms[columns]
        if select_form(HOST, len(self.norms) * len(other.norms)) == "cpu":
            B = other.by_column
            operands = *unsigned(A), readonly(A.data), *unsigned(B), readonly(B.data)
            _subtract_overlaps_cpu(self.kind, *operands, columns.start, out)
            return out
        whole = columns == slice(0, len(other.norms))
        B = other.by_column if whole else row_view(other.X, columns).tocsc()
        if self.kind == SQUARES:
            out -= ((2 * A) @ B.T).toarray()
        else:
            _subtract_overlaps(self.kind, A, B, out)
        return out


def _subtract_overlaps(kind: int, A: CsrArray, B: CsrArray, out: np.ndarray) -> None:
    """Lists the shared coordinates of a few rows at a time. `B` is CSC."""
    m, n = out.shape
    rows = row_of(A)
    counts = np.diff(B.indptr)[A.indices]  # of the overlaps of each entry of A
    starts = np.r_[0, np.cumsum(counts, dtype=np.int64)]
    for block in slices(m, max(1, tuning.OVERLAPS_AT_ONCE * m // (starts[-1] + 1))):
        in_a = slice(A.indptr[block.start], A.indptr[block.stop])
        in_b = (B.indptr[A.indices[in_a]] - starts[in_a]).repeat(counts[in_a])
        in_b += np.arange(starts[in_a.start], starts[in_a.stop])
        overlaps = overlap.on(np)(kind, A.data[in_a].repeat(counts[in_a]), B.data.take(in_b))
        cells = ((rows[in_a] - block.start) * n).repeat(counts[in_a]) + B.indices.take(in_b)
        out[block] -= np.bincount(cells, overlaps, out[block].size).reshape(-1, n)


@cpu_kernel()
def _subtract_overlaps_cpu(
    kind: int,
    a_indptr: Array,
    a_indices: Array,
    a_data: Array,
    b_indptr: Array,
    b_indices: Array,
    b_data: Array,
    start: int,
    out: Array,
) -> None:
    """A is CSR and B is CSC. The columns of `out` are B's points from `start` on."""
    for i in range(len(out)):
        for in_a in range(a_indptr[i], a_indptr[i + 1]):
            a = a_data[in_a]
            axis = np.int64(a_indices[in_a])
            low = np.int64(b_indptr[axis])
            stop = np.int64(b_indptr[axis + 1])
            high = stop
            while start > 0 and low < high:  # by bisection, the first point of the run
                middle = (low + high) // 2
                low, high = (middle + 1, high) if b_indices[middle] < start else (low, middle)
            for in_b in range(np.uint64(low), np.uint64(stop)):
                j = np.uint64(np.int64(b_indices[in_b]) - start)
                if j >= np.uint64(out.shape[1]):
                    break
                out[i, j] -= overlap(kind, a, b_data[in_b])
