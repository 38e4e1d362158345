"""The distances of a block of pairs, under any metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gpudr._algorithms.pairwise.metrics import Metric, densified
from gpudr._algorithms.pairwise.pairs import out_of_range, paired_sums, scaled_distances
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._kernels.array_ops import extremes
from gpudr._kernels.distances import dense
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, dtype_of, to_host
from gpudr._runtime.memory import block_length

_DIRECT_DIMENSIONS = 12  # up to here, differences are as quick as a matrix product
# SciPy's metrics that are proportional to the data and take powers of it, which can overflow.
_POWERED = ("euclidean", "minkowski", "seuclidean", "mahalanobis")
_SHRINK = 2.0**-600


def block_distances(
    A: PreparedPoints, rows: Any, B: PreparedPoints, columns: slice, dtype: np.dtype
) -> Array:
    """Distances from some of A's points to a run of B's; infinite if `dtype` cannot hold them."""
    block = _Block(A, rows, B, columns)
    with np.errstate(over="ignore", invalid="ignore"):
        return cast(
            _native(block) if A.metric.native else block.in_parts(_on_host), dtype, A.device
        )


def _native(block: "_Block") -> Array:
    A, B, metric = block.A, block.B, block.A.metric
    raw = _squares(block) if metric.euclidean_order else _OTHERS[str(metric.name)](block)
    if not (metric.degree and (A.extreme or metric.name == "minkowski")):
        return B.true_distances(raw)
    lost = out_of_range(raw)
    distances = B.true_distances(raw)
    lost |= distances == math.inf  # perhaps only by the rounding of a root
    i, j = block.pairs(lost)
    if len(i):
        distances[lost] = A.device.asarray(scaled_distances(A, i, B, j), dtype_of(distances))
    return distances


@dataclass
class _Block:
    A: PreparedPoints
    rows: Any
    B: PreparedPoints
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
        options = float(A.metric.params.get("p", 1)), dtype_of(A.points), A.device, A.n * B.n
        return self.in_parts(
            lambda part: dense.coordinate_sums(
                kind, A.columns(part.rows), B.columns(part.columns), *options
            )
        )

    def sparse_fold(self) -> np.ndarray:
        """Over the coordinates that sparse points fill, in float64."""
        mine = self.A.sparse_points
        total = mine.fold(self.rows, self.B.sparse_points, self.columns)
        if not self.A.metric.counts_coordinates:
            self.mend(total, total < mine.alone[self.rows, None] * 2.0**-11)
        return total

    def added(self, mine: Array, theirs: Array) -> Array:
        """For each pair, the sum of its points' values."""
        return self.A.device.take(mine, self.rows)[:, None] + theirs[self.columns]

    def pairs(self, chosen: Array) -> tuple[np.ndarray, np.ndarray]:
        """The points of the pairs that a mask chooses."""
        xp = self.A.device.xp
        i, j = np.divmod(to_host(xp.nonzero(xp.reshape(chosen, (-1,)))[0]), chosen.shape[1])
        return np.arange(self.A.n)[self.rows][i], j + self.columns.start

    def mend(self, sums: Array, close: Array) -> None:
        """Where most digits have cancelled, go back to differences."""
        i, j = self.pairs(close)
        exact, others = np.zeros(len(i)), (i != j) | (self.A is not self.B)
        if others.any():
            exact[others] = to_host(paired_sums(self.A, i[others], self.B, j[others]))
        sums[close] = self.A.device.asarray(exact, dtype_of(sums))


def _squares(block: _Block) -> Array:
    A, xp = block.A, block.A.device.xp
    if A.sparse:
        return block.sparse_fold()
    if A.points.shape[1] <= _DIRECT_DIMENSIONS or A.n <= 2:
        return block.fold(dense.SQUARES)
    X, Y = A.device.take(A.lifted, block.rows), block.B.lifted[block.columns, :]
    own = X[:, -2:-1]
    squares = xp.concat([-2 * X[:, :-2], X[:, -1:], own], axis=1) @ Y.T
    # Two points that are close have about the same length.
    close = squares < own * (2.0**-5 if A.working_dtype == np.float32 else 2.0**-11)
    if 8 * int(xp.count_nonzero(close)) > math.prod(squares.shape) > 1024:
        return block.fold(dense.SQUARES)
    block.mend(squares, close)
    return squares


def _manhattan(block: _Block) -> Array:
    return block.sparse_fold() if block.A.sparse else block.fold(dense.ABSOLUTE)


def _hamming(block: _Block) -> Array:
    unequal = block.sparse_fold() if block.A.sparse else block.fold(dense.UNEQUAL)
    unequal /= block.A.points.shape[1]
    return unequal


def _jaccard(block: _Block) -> Array:
    """The points are zeros and ones, so their products are exact."""
    A, B, xp = block.A, block.B, block.A.device.xp
    if A.sparse:
        sizes = block.added(A.sparse_points.alone, B.sparse_points.alone)
        differing = block.sparse_fold()
    else:
        X, Y = A.device.take(A.points, block.rows), B.points[block.columns, :]
        sizes = xp.sum(X, axis=1)[:, None] + xp.sum(Y, axis=1)
        differing = sizes - (2 * X) @ Y.T
    return 2 * differing / xp.maximum(differing + sizes, 1.0)


def _bray_curtis(block: _Block) -> Array:
    """Rows with nothing in common are exactly 1 apart, since such ties are many."""
    A, B, xp = block.A, block.B, block.A.device.xp
    if A.sparse and min(cloud.points.data.min(initial=0) for cloud in (A, B)) == 0:
        total, sums = block.sparse_fold(), block.added(A.sparse_points.alone, B.sparse_points.alone)
    else:
        total = block.fold(dense.ABSOLUTE)
        if not A.sparse and A.counts is not None and B.counts is not None:
            sums = block.added(A.counts, B.counts)
        elif xp.any(((sums := block.fold(dense.SUMS)) == 0) & (total > 0)):
            raise ValueError("The Bray-Curtis distance of a row and its negative is infinite.")
    return total / xp.where(sums > 0, sums, 1.0)


_OTHERS: dict[str, Callable[[_Block], Array]] = {
    "braycurtis": _bray_curtis,
    "chebyshev": lambda block: block.fold(dense.LARGEST),
    "hamming": _hamming,
    "jaccard": _jaccard,
    "manhattan": _manhattan,
    "minkowski": lambda block: block.fold(dense.POWERS),
}


def _on_host(block: _Block) -> np.ndarray:
    A, rows, B, columns = block.A, block.rows, block.B, block.columns
    X, Y = (densified(c.points[index], HOST, np.float64) for c, index in ((A, rows), (B, columns)))
    D = _by_scipy(X, Y, A.metric)
    if A is B:
        D[np.arange(A.n)[rows][:, None] == np.arange(A.n)[columns]] = 0
    low, top = extremes(D, HOST)
    if not (low > -1e-12 and top < np.inf):
        wrong = ~np.isfinite(D) | (D <= -1e-12)
        i, j = block.pairs(wrong)
        raise ValueError(
            f"The metric {A.metric.name!r} gave {D[wrong][0]} for rows {i[0]} and {j[0]}, but "
            "distances must be finite and zero or more."
        )
    return np.maximum(D, 0) if low < 0 else D


def _by_scipy(X: np.ndarray, Y: np.ndarray, metric: Metric) -> np.ndarray:
    if callable(metric.name):  # a partial has no name, which SciPy could take for one of its own
        return cdist(X, Y, partial(metric.name, **metric.params))
    if metric.boolean:
        X, Y = X != 0, Y != 0
    if metric.name in ("cosine", "correlation"):  # whose squared lengths could overflow
        X, Y = (np.ldexp(Z, -np.frexp(np.abs(Z).max(axis=1, keepdims=True))[1]) for Z in (X, Y))
    name = "cityblock" if metric.name == "manhattan" else metric.name
    D = cdist(X, Y, name, **metric.params)
    if name in _POWERED and not np.isfinite(D.max()):
        shrunk = cdist(X * _SHRINK, Y * _SHRINK, name, **metric.params)
        D = np.where(np.isfinite(D) | (shrunk == 0), D, shrunk / _SHRINK)
    return D
