"""Sums over the coordinates of two sparse points, visiting only those that both fill.

A sum is what it would be for points with no coordinate in common, less an overlap for each that
they share. So near pairs lose their digits, which the caller must mend.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gpudr._kernels.csr import row_of, row_view, unsigned
from gpudr._kernels.distances.dense import SQUARES, add_coordinate
from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form, shared
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array


@shared
def overlap(kind: Any, a: Any, b: Any) -> Any:
    if kind == SQUARES:
        return 2 * a * b
    apart = add_coordinate(kind, add_coordinate(kind, 0.0, a, 0.0, 1.0), b, 0.0, 1.0)
    return apart - add_coordinate(kind, 0.0, a, b, 1.0)


class SparsePoints:
    """The rows of a CSR matrix, in float64, with each one's sum against zero."""

    def __init__(self, X: Any, kind: int) -> None:
        self.X, self.kind = X.astype(np.float64, copy=False), kind
        terms = add_coordinate.on(np)(kind, 0.0, self.X.data, 0.0, 1.0)
        self.alone = np.bincount(row_of(X), terms, X.shape[0]).astype(np.float64)

    @cached_property
    def by_column(self) -> Any:
        return self.X.tocsc()

    def fold(self, rows: Any, other: "SparsePoints", columns: slice) -> np.ndarray:
        """From some of these points to a run of the others."""
        A = row_view(self.X, rows)
        out, whole = self.alone[rows, None] + other.alone[columns], slice(0, len(other.alone))
        if select_form(HOST, len(self.alone) * len(other.alone)) == "cpu":
            operands = *unsigned(A), readonly(A.data), *unsigned(B := other.by_column)
            _subtract_cpu(self.kind, *operands, readonly(B.data), columns.start, out)
            return out
        B = other.by_column if columns == whole else row_view(other.X, columns).tocsc()
        if self.kind == SQUARES:
            out -= ((2 * A) @ B.T).toarray()
        else:
            _subtract(self.kind, A, B, out)
        return out


def _subtract(kind: int, A: Any, B: Any, out: np.ndarray) -> None:
    """Lists the shared coordinates of a few rows at a time. `B` is CSC."""
    (m, n), rows, counts = out.shape, row_of(A), np.diff(B.indptr)[A.indices]
    ends = np.r_[0, np.cumsum(counts, dtype=np.int64)]
    for part in slices(m, max(1, (1 << 15) * m // (ends[-1] + 1))):
        mine = slice(A.indptr[part.start], A.indptr[part.stop])
        at = (B.indptr[A.indices[mine]] - ends[mine]).repeat(counts[mine])
        at += np.arange(ends[mine.start], ends[mine.stop])
        overlaps = overlap.on(np)(kind, A.data[mine].repeat(counts[mine]), B.data.take(at))
        cells = ((rows[mine] - part.start) * n).repeat(counts[mine]) + B.indices.take(at)
        out[part] -= np.bincount(cells, overlaps, out[part].size).reshape(-1, n)


@cpu_kernel()
def _subtract_cpu(
    kind: int,
    first: Array,
    axes: Array,
    values: Array,
    their_first: Array,
    points: Array,
    theirs: Array,
    start: int,
    out: Array,
) -> None:
    for i in range(len(out)):
        for e in range(first[i], first[i + 1]):
            a, axis = values[e], np.int64(axes[e])
            lo, hi = np.int64(their_first[axis]), np.int64(their_first[axis + 1])
            top = hi
            while start > 0 and lo < top:  # by bisection, the first point of the run
                middle = (lo + top) // 2
                lo, top = (middle + 1, top) if points[middle] < start else (lo, middle)
            for f in range(np.uint64(lo), np.uint64(hi)):
                j = np.uint64(np.int64(points[f]) - start)
                if j >= np.uint64(out.shape[1]):
                    break
                out[i, j] -= overlap(kind, a, theirs[f])
