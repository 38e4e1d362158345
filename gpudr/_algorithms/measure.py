"""The distances of a block of pairs, under any metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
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
    block = _Block(A, rows, B, columns)
    if not A.metric.native:
        return block.in_parts(_on_host)
    raw = _squares(block) if A.metric.euclidean_order else _OTHERS[str(A.metric.name)](block)
    return A.place.put(B.true_distances(raw), A.dtype)


def paired_sums(A: Cloud, i: np.ndarray, B: Cloud, j: np.ndarray) -> Array:
    """Pair by pair, by differences in float64: squared distances, or a sparse cloud's own fold."""
    if not A.sparse:
        i, j = A.place.put(i, np.int64), A.place.put(j, np.int64)
        return folds.paired_squares(A.points, i, B.points, j, A.place, A.n * B.n)
    out, mine, theirs = np.empty(len(i)), A.sparse_points, B.sparse_points
    for part in slices(len(out), block_length(HOST, 16 * B.points.nnz / B.n)):
        out[part] = SparsePoints(mine.X[i[part]] - theirs.X[j[part]], mine.kind).alone
    return out


@dataclass
class _Block:
    A: Cloud
    rows: Any
    B: Cloud
    columns: slice

    def in_parts(self, function: Callable[["_Block"], Array]) -> Array:
        """For a `function` that makes sparse points dense, a few at a time."""
        if not self.A.sparse:
            return function(self)
        length = block_length(HOST, 8 * self.A.points.shape[1], 1 << 24)
        parts = slices(self.columns.stop, length, self.columns.start)
        return np.hstack([function(replace(self, columns=part)) for part in parts])

    def fold(self, kind: int) -> Array:
        """Over every coordinate."""
        A, B = self.A, self.B
        options = float(A.metric.params.get("p", 1)), dtype_of(A.points), A.place, A.n * B.n
        return self.in_parts(
            lambda part: folds.fold_pairs(
                kind, A.columns(part.rows), B.columns(part.columns), *options
            )
        )

    def sparse_fold(self) -> np.ndarray:
        """Over the coordinates that sparse points fill, in float64."""
        mine = self.A.sparse_points
        total = mine.fold(self.rows, self.B.sparse_points, self.columns)
        if self.A.metric.name not in ("hamming", "jaccard"):  # which count, exactly
            self.mend(total, total < mine.alone[self.rows, None] * 2.0**-11)
        return total

    def added(self, mine: Array, theirs: Array) -> Array:
        """For each pair, the sum of its points' values."""
        return self.A.place.take(mine, self.rows)[:, None] + theirs[self.columns]

    def pairs(self, chosen: Array) -> tuple[np.ndarray, np.ndarray]:
        """The points of the pairs that a mask chooses."""
        xp = self.A.place.xp
        i, j = np.divmod(to_host(xp.nonzero(xp.reshape(chosen, (-1,)))[0]), chosen.shape[1])
        return np.arange(self.A.n)[self.rows][i], j + self.columns.start

    def mend(self, sums: Array, close: Array) -> None:
        """Where most digits have cancelled, go back to differences."""
        i, j = self.pairs(close)
        exact, others = np.zeros(len(i)), (i != j) | (self.A is not self.B)
        if others.any():
            exact[others] = to_host(paired_sums(self.A, i[others], self.B, j[others]))
        sums[close] = self.A.place.put(exact, dtype_of(sums))


def _squares(block: _Block) -> Array:
    A, xp = block.A, block.A.place.xp
    if A.sparse:
        return block.sparse_fold()
    if A.points.shape[1] <= _DIRECT_DIMENSIONS or A.n <= 2:
        return block.fold(folds.SQUARES)
    X, Y = A.place.take(A.lifted, block.rows), block.B.lifted[block.columns, :]
    own = X[:, -2:-1]
    squares = xp.concat([-2 * X[:, :-2], X[:, -1:], own], axis=1) @ Y.T
    # Two points that are close have about the same length.
    close = squares < own * (2.0**-5 if A.dtype == np.float32 else 2.0**-11)
    if 8 * int(xp.count_nonzero(close)) > math.prod(squares.shape) > 1024:
        return block.fold(folds.SQUARES)
    block.mend(squares, close)
    return squares


def _manhattan(block: _Block) -> Array:
    return block.sparse_fold() if block.A.sparse else block.fold(folds.ABSOLUTE)


def _hamming(block: _Block) -> Array:
    unequal = block.sparse_fold() if block.A.sparse else block.fold(folds.UNEQUAL)
    unequal /= block.A.points.shape[1]
    return unequal


def _jaccard(block: _Block) -> Array:
    """The points are zeros and ones, so their products are exact."""
    A, B, xp = block.A, block.B, block.A.place.xp
    if A.sparse:
        sizes = block.added(A.sparse_points.alone, B.sparse_points.alone)
        differing = block.sparse_fold()
    else:
        X, Y = A.place.take(A.points, block.rows), B.points[block.columns, :]
        sizes = xp.sum(X, axis=1)[:, None] + xp.sum(Y, axis=1)
        differing = sizes - (2 * X) @ Y.T
    return 2 * differing / xp.maximum(differing + sizes, 1.0)


def _bray_curtis(block: _Block) -> Array:
    """Rows with nothing in common are exactly 1 apart, since such ties are many."""
    A, B, xp = block.A, block.B, block.A.place.xp
    if A.sparse and min(cloud.points.data.min(initial=0) for cloud in (A, B)) == 0:
        total, sums = block.sparse_fold(), block.added(A.sparse_points.alone, B.sparse_points.alone)
    else:
        total = block.fold(folds.ABSOLUTE)
        if not A.sparse and A.counts is not None and B.counts is not None:
            sums = block.added(A.counts, B.counts)
        elif xp.any(((sums := block.fold(folds.SUMS)) == 0) & (total > 0)):
            raise ValueError("The Bray-Curtis distance of a row and its negative is infinite.")
    return total / xp.where(sums > 0, sums, 1.0)


def _minkowski(block: _Block) -> Array:
    """Pairs whose powers underflow or overflow are scaled by their own largest difference."""
    A, xp = block.A, block.A.place.xp
    p, limits = float(A.metric.params["p"]), np.finfo(A.dtype)
    with np.errstate(over="ignore"):
        total = block.fold(folds.POWERS)
    lost = (total < float(limits.tiny / limits.eps)) | (total == math.inf)
    (i, j), total, mended = block.pairs(lost), total ** (1 / p), []
    for part in slices(len(i), block_length(A.place, 8 * A.points.shape[1])):
        gaps = xp.abs(A.columns(i[part]) - block.B.columns(j[part]))
        size = xp.max(gaps, axis=0)
        mended.append(size * xp.sum((gaps / xp.where(size > 0, size, 1.0)) ** p, axis=0) ** (1 / p))
    if mended:
        total[lost] = xp.concat(mended)
    return total


_OTHERS: dict[str, Callable[[_Block], Array]] = {
    "braycurtis": _bray_curtis,
    "chebyshev": lambda block: block.fold(folds.LARGEST),
    "hamming": _hamming,
    "jaccard": _jaccard,
    "manhattan": _manhattan,
    "minkowski": _minkowski,
}


def _on_host(block: _Block) -> np.ndarray:
    A, rows, B, columns = block.A, block.rows, block.B, block.columns
    X, Y = (densified(c.points[index], HOST, np.float64) for c, index in ((A, rows), (B, columns)))
    name = "cityblock" if A.metric.name == "manhattan" else A.metric.name
    if name in ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"):
        X, Y = X != 0, Y != 0
    D = cdist(X, Y, name, **A.metric.params)
    if A is B:
        D[np.arange(A.n)[rows][:, None] == np.arange(A.n)[columns]] = 0
    low, top = extremes(D, HOST)
    if not (low > -1e-12 and top < np.inf):
        wrong = ~np.isfinite(D) | (D <= -1e-12)
        i, j = block.pairs(wrong)
        raise ValueError(
            f"The metric {name!r} gave {D[wrong][0]} for rows {i[0]} and {j[0]}, but distances "
            "must be finite and zero or more."
        )
    return (np.maximum(D, 0) if low < 0 else D).astype(A.dtype, copy=False)
