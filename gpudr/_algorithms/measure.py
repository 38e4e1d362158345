"""The distances of a block of pairs, under any metric."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from .._kernels import folds
from .._kernels.dense import extremes
from .._kernels.sparse_folds import SparsePoints
from .._runtime.backend import HOST, Array, dtype_of, to_host
from .._runtime.blocks import slices
from .._runtime.memory import block_length
from .cloud import Cloud
from .metrics import densified

_DIRECT_DIMENSIONS = 12  # up to here, differences are as quick as a matrix product


def measure(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """Distances from some of A's points to a run of B's."""
    name, block = A.metric.name, (A, rows, B, columns)
    if not A.metric.native:
        return _in_parts(_on_host, *block)
    if A.metric.euclidean_order:
        raw = _squares(*block)
    elif name in ("manhattan", "hamming"):
        kind = folds.UNEQUAL if name == "hamming" else folds.ABSOLUTE
        raw = _sparse_fold(*block) if A.sparse else _fold(kind, *block)
        raw = raw / A.points.shape[1] if name == "hamming" else raw
    elif name == "chebyshev":
        raw = _fold(folds.LARGEST, *block)
    else:
        raw = {"jaccard": _jaccard, "braycurtis": _bray_curtis, "minkowski": _minkowski}[str(name)](
            *block
        )
    return A.place.put(B.true_distances(raw), A.dtype)


def _in_parts(block: Callable[..., Array], A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """For a `block` that makes sparse points dense, a few at a time."""
    length = block_length(HOST, 8 * A.points.shape[1], 1 << 24)
    if not A.sparse or columns.stop - columns.start <= length:
        return block(A, rows, B, columns)
    return np.hstack(
        [block(A, rows, B, part) for part in slices(columns.stop, length, columns.start)]
    )


def _fold(kind: int, A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    def block(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
        operands = A.columns(rows), B.columns(columns), float(A.metric.params.get("p", 1))
        return folds.fold_pairs(kind, *operands, dtype_of(A.points), A.place, A.n * B.n)

    return _in_parts(block, A, rows, B, columns)


def _sparse_fold(A: Cloud, rows: Any, B: Cloud, columns: slice) -> np.ndarray:
    """In float64, with the digits of near pairs mended."""
    mine, theirs = A.sparse_points, B.sparse_points
    total = mine.fold(rows, theirs, columns)
    if A.metric.name not in ("hamming", "jaccard"):  # which count, exactly
        _mend(total, total < mine.alone[rows, None] * 2.0**-11, A, rows, B, columns)
    return total


def _bray_curtis(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """Rows with nothing in common are exactly 1 apart, since such ties are many."""
    xp = A.place.xp
    if A.sparse and min(cloud.points.data.min(initial=0) for cloud in (A, B)) == 0:
        total, sums = _sparse_fold(A, rows, B, columns), _apart(A, rows, B, columns)
    else:
        total = _fold(folds.ABSOLUTE, A, rows, B, columns)
        if not A.sparse and A.counts is not None and B.counts is not None:
            sums = A.place.take(A.counts, rows)[:, None] + B.counts[columns]
        elif xp.any(((sums := _fold(folds.SUMS, A, rows, B, columns)) == 0) & (total > 0)):
            raise ValueError("The Bray-Curtis distance of a row and its negative is infinite.")
    return total / xp.where(sums > 0, sums, 1.0)


def _minkowski(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """Pairs whose powers underflow or overflow are scaled by their own largest difference."""
    xp, p, limits = A.place.xp, float(A.metric.params["p"]), np.finfo(A.dtype)
    with np.errstate(over="ignore"):
        total = _fold(folds.POWERS, A, rows, B, columns)
    lost = (total < float(limits.tiny / limits.eps)) | (total == math.inf)
    i, j = map(to_host, xp.nonzero(lost))
    total, mended = total ** (1 / p), []
    for part in slices(len(i), block_length(A.place, 8 * A.points.shape[1])):
        gaps = xp.abs(A.columns(np.arange(A.n)[rows][i[part]]) - B.columns(j[part] + columns.start))
        size = xp.max(gaps, axis=0)
        mended.append(size * xp.sum((gaps / xp.where(size > 0, size, 1.0)) ** p, axis=0) ** (1 / p))
    if mended:
        total[lost] = xp.concat(mended)
    return total


def _mend(block: Array, close: Array, A: Cloud, rows: Any, B: Cloud, columns: slice) -> None:
    """Where most digits have cancelled, go back to differences."""
    i, j = np.divmod(
        to_host(A.place.xp.nonzero(A.place.xp.reshape(close, (-1,)))[0]), block.shape[1]
    )
    i, j = np.arange(A.n)[rows][i], j + columns.start
    exact, others = np.zeros(len(i)), (i != j) | (A is not B)
    if others.any():
        exact[others] = to_host(paired_sums(A, i[others], B, j[others]))
    block[close] = A.place.put(exact, dtype_of(block))


def paired_sums(A: Cloud, i: np.ndarray, B: Cloud, j: np.ndarray) -> Array:
    """Pair by pair, by differences in float64: squared distances, or a sparse cloud's own fold."""
    if not A.sparse:
        i, j = A.place.put(i, np.int64), A.place.put(j, np.int64)
        return folds.paired_squares(A.points, i, B.points, j, A.place, A.n * B.n)
    out, mine, theirs = np.empty(len(i)), A.sparse_points, B.sparse_points
    for part in slices(len(out), block_length(HOST, 16 * B.points.nnz / B.n)):
        out[part] = SparsePoints(mine.X[i[part]] - theirs.X[j[part]], mine.kind).alone
    return out


def _jaccard(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """The points are zeros and ones, so their products are exact."""
    xp = A.place.xp
    if A.sparse:
        differing, sizes = _sparse_fold(A, rows, B, columns), _apart(A, rows, B, columns)
    else:
        X, Y = A.place.take(A.points, rows), B.points[columns, :]
        sizes = xp.sum(X, axis=1)[:, None] + xp.sum(Y, axis=1)
        differing = sizes - (2 * X) @ Y.T
    return 2 * differing / xp.maximum(differing + sizes, 1.0)


def _apart(A: Cloud, rows: Any, B: Cloud, columns: slice) -> np.ndarray:
    return A.sparse_points.alone[rows, None] + B.sparse_points.alone[columns]


def _squares(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    xp = A.place.xp
    if A.sparse:
        return _sparse_fold(A, rows, B, columns)
    if A.points.shape[1] <= _DIRECT_DIMENSIONS or A.n <= 2:
        return _fold(folds.SQUARES, A, rows, B, columns)
    X = A.place.take(A.lifted, rows)
    own = X[:, -2:-1]
    squares = xp.concat([-2 * X[:, :-2], X[:, -1:], own], axis=1) @ B.lifted[columns, :].T
    # Two points that are close have about the same length.
    close = squares < own * (2.0**-5 if A.dtype == np.float32 else 2.0**-11)
    if 8 * int(xp.count_nonzero(close)) > math.prod(squares.shape) > 1024:
        return _fold(folds.SQUARES, A, rows, B, columns)
    _mend(squares, close, A, rows, B, columns)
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
