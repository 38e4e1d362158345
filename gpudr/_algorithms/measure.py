"""The distances of a block of pairs, under any metric."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from .._kernels import folds
from .._kernels.dense import extremes
from .._runtime.backend import HOST, Array, dtype_of, to_host
from .._runtime.blocks import slices
from .._runtime.memory import block_length
from .cloud import Cloud
from .metrics import densified

_FOLDS = {
    "manhattan": folds.ABSOLUTE,
    "chebyshev": folds.LARGEST,
    "minkowski": folds.POWERS,
    "braycurtis": folds.ABSOLUTE,
    "hamming": folds.UNEQUAL,
}
_DIRECT_DIMENSIONS = 12  # up to here, differences are as quick as a matrix product


def measure(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """Distances from some of A's points to a run of B's."""
    place, xp = A.place, A.place.xp
    if A.sparse and not _stays_sparse(A, B):
        length = block_length(place, 8 * A.points.shape[1], 1 << 24)
        if columns.stop - columns.start > length:  # sparse rows become dense a few at a time
            parts = slices(columns.stop, length, columns.start)
            return xp.concat([measure(A, rows, B, part) for part in parts], axis=1)
    if not A.metric.native:
        return _on_host(A, rows, B, columns)
    if A.metric.euclidean_order:
        return place.put(B.true_distances(_squares(A, rows, B, columns)), A.dtype)
    name = str(A.metric.name)
    if name == "jaccard":
        shared, total = _products(A, rows, B, columns)
        return (total - 2 * shared) / xp.maximum(total - shared, 1.0)
    p = float(A.metric.params.get("p", 1))

    def dense(kind: int) -> Array:
        operands = A.columns(rows), B.columns(columns), p, A.dtype, place, A.n * B.n
        return folds.fold_pairs(kind, *operands)

    total = (
        _sparse_fold(A, rows, B, columns)
        if A.sparse and _stays_sparse(A, B)
        else dense(_FOLDS[name])
    )
    if name == "braycurtis":
        if A.sums is not None and B.sums is not None:  # as counts are
            sums = place.take(A.sums, rows)[:, None] + B.sums[columns]
        elif xp.any(((sums := dense(folds.SUMS)) == 0) & (total > 0)):
            raise ValueError("The Bray-Curtis distance of a row and its negative is infinite.")
        return total / xp.where(sums > 0, sums, 1.0)
    if name == "hamming":
        return total / A.points.shape[1]
    if name != "minkowski":
        return B.true_distances(total)
    # High powers of small differences underflow, so such pairs are scaled by their own largest.
    faint = total < float(np.finfo(A.dtype).tiny / np.finfo(A.dtype).eps)
    i, j = map(to_host, xp.nonzero(faint))
    total, mended = total ** (1 / p), []
    for part in slices(len(i), block_length(place, 8 * A.points.shape[1])):
        gaps = xp.abs(A.columns(np.arange(A.n)[rows][i[part]]) - B.columns(j[part] + columns.start))
        size = xp.max(gaps, axis=0)
        mended.append(size * xp.sum((gaps / xp.where(size > 0, size, 1.0)) ** p, axis=0) ** (1 / p))
    if mended:
        total[faint] = xp.concat(mended)
    return B.true_distances(total)


def _stays_sparse(A: Cloud, B: Cloud) -> bool:
    if A.metric.native and A.metric.name == "braycurtis":
        return A.sums is not None and B.sums is not None
    return A.metric.native and A.metric.name not in ("chebyshev", "minkowski")


def _sparse_fold(A: Cloud, rows: Any, B: Cloud, columns: slice) -> np.ndarray:
    kind = _FOLDS[str(A.metric.name)]
    total, apart = folds.fold_shared(kind, A.rows(A.points, rows), B.rows(B.points, columns))
    if kind == folds.ABSOLUTE:
        _mend(total, total < apart * 2.0**-12, A, rows, B, columns, partial(_paired_sparse, abs))
    return total.astype(A.dtype, copy=False)


def _mend(
    block: Array, close: Array, A: Cloud, rows: Any, B: Cloud, columns: slice, paired: Any
) -> None:
    """Where most digits have cancelled, go back to differences."""
    i, j = np.divmod(
        to_host(A.place.xp.nonzero(A.place.xp.reshape(close, (-1,)))[0]), block.shape[1]
    )
    i, j = np.arange(A.n)[rows][i], j + columns.start
    exact, others = np.zeros(len(i)), (i != j) | (A is not B)
    if others.any():
        exact[others] = to_host(paired(A, i[others], B, j[others]))
    block[close] = A.place.put(exact, dtype_of(block))


def _paired_sparse(term: Any, A: Cloud, i: np.ndarray, B: Cloud, j: np.ndarray) -> np.ndarray:
    out = np.empty(len(i))
    for part in slices(len(out), block_length(HOST, 16 * B.points.nnz / B.n)):
        difference = A.points[i[part]].astype(np.float64, copy=False) - B.points[j[part]]
        difference.data = term(difference.data)
        out[part] = difference.sum(axis=1)
    return out


def paired_squares(A: Cloud, i: Array, B: Cloud, j: Array) -> Array:
    """Squared distances of prepared points, pair by pair, by differences in float64."""
    if A.sparse:
        return _paired_sparse(np.square, A, i, B, j)
    i, j = A.place.put(i, np.int64), A.place.put(j, np.int64)
    return folds.paired_squares(A.points, i, B.points, j, A.place, A.n * B.n)


def _products(A: Cloud, rows: Any, B: Cloud, columns: slice) -> tuple[Array, Array]:
    """Dot products, and sums of the two squared lengths."""
    dots = A.rows(A.points, rows) @ B.rows(B.points, columns).T
    lengths = A.place.take(A.squares, rows)[:, None] + B.squares[columns]
    return dots.toarray() if A.sparse else dots, lengths


def _squares(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    place, xp = A.place, A.place.xp

    def by_differences() -> Array:
        operands = A.columns(rows), B.columns(columns), 2, dtype_of(A.points)
        return folds.fold_pairs(folds.SQUARES, *operands, place, A.n * B.n)

    if A.points.shape[1] <= _DIRECT_DIMENSIONS or (A.n <= 2 and not A.sparse):
        return by_differences()
    if A.sparse:
        dots, squares = _products(A, rows, B, columns)
        dots *= 2
        squares -= dots
        own = A.squares[rows, None]
    else:
        X = place.take(A.lifted, rows)
        own = X[:, -2:-1]
        squares = xp.concat([-2 * X[:, :-2], X[:, -1:], own], axis=1) @ B.lifted[columns, :].T
    # Two points that are close have about the same length.
    close = squares < own * (2.0**-5 if A.dtype == np.float32 else 2.0**-11)
    if not A.sparse and 8 * int(xp.count_nonzero(close)) > math.prod(squares.shape) > 1024:
        return by_differences()
    _mend(squares, close, A, rows, B, columns, paired_squares)
    return squares


def _on_host(A: Cloud, rows: Any, B: Cloud, columns: slice) -> np.ndarray:
    X, Y = (densified(c.points[index], HOST, np.float64) for c, index in ((A, rows), (B, columns)))
    name = "cityblock" if A.metric.name == "manhattan" else A.metric.name
    if name in ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"):
        X, Y = X != 0, Y != 0
    block = cdist(X, Y, name, **A.metric.params)
    if A is B:
        block[np.arange(A.n)[rows][:, None] == np.arange(A.n)[columns]] = 0
    low, top = extremes(block, HOST)
    if not (low > -1e-12 and top < np.inf):
        i, j = np.argwhere(~np.isfinite(block) | (block <= -1e-12))[0]
        raise ValueError(
            f"The metric {name!r} gave {block[i, j]} for rows {np.arange(A.n)[rows][i]} and "
            f"{columns.start + j}, but distances must be finite and zero or more."
        )
    return (np.maximum(block, 0) if low < 0 else block).astype(A.dtype, copy=False)
