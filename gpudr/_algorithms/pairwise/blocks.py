"""The distances of a block of pairs, under any metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from gpudr._algorithms.pairwise.metrics import Metric, densified
from gpudr._algorithms.pairwise.pairs import out_of_range, paired_sums, scaled_distances
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import Index
from gpudr._kernels.array_ops import extremes
from gpudr._kernels.distances import dense, products
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, dtype_of, to_host
from gpudr._runtime.inputs.input import row_label
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning

# Below this fraction of a point's own norm, a sum has lost too many digits to cancellation.
_CANCELED = {"float32": 2.0**-5, "float64": 2.0**-11}
_ROUNDING_BELOW_ZERO = -1e-12  # that a metric may return
# SciPy's metrics that are proportional to the data and take powers of it, which can overflow.
_POWERED = ("euclidean", "minkowski", "seuclidean", "mahalanobis")
_SHRINK = 2.0**-600  # brings those back into range


def block_distances(
    A: PreparedPoints, rows: Index, B: PreparedPoints, columns: slice, dtype: np.dtype
) -> Array:
    """Distances from some of A's points to a run of B's; infinite if `dtype` cannot hold them."""
    block = Block(A, rows, B, columns)
    with np.errstate(over="ignore", invalid="ignore"):
        distances = _native(block) if A.metric.native else block.in_strips(_on_host)
        return cast(distances, dtype, A.device)


def _native(block: "Block") -> Array:
    A, B = block.A, block.B
    metric = A.metric
    raw = _squared_euclidean(block) if metric.euclidean_order else _OTHERS[str(metric.name)](block)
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
class Block:
    A: PreparedPoints
    rows: Index
    B: PreparedPoints
    columns: slice

    def in_strips(self, function: Callable[["Block"], Array]) -> Array:
        """For a `function` that makes sparse points dense, a few at a time."""
        if not self.A.sparse:
            return function(self)
        length = block_length(HOST, 8 * self.A.points.shape[1], tuning.DENSIFIED_BYTES)
        rows = np.arange(self.A.n)[self.rows]
        bands = [rows[band] for band in slices(len(rows), length)]
        strips = slices(self.columns.stop, length, self.columns.start)
        return np.block([[function(Block(self.A, i, self.B, j)) for j in strips] for i in bands])

    def dense_sums(self, kind: int) -> Array:
        """Over every coordinate."""
        A, B = self.A, self.B
        options = float(A.metric.params.get("p", 1)), dtype_of(A.points), A.device, A.n * B.n
        return self.in_strips(
            lambda strip: dense.coordinate_sums(
                kind, A.columns(strip.rows), B.columns(strip.columns), *options
            )
        )

    def sparse_sums(self) -> np.ndarray:
        """Over the coordinates that sparse points fill, in float64."""
        points = self.A.sparse_points
        sums = points.coordinate_sums(self.rows, self.B.sparse_points, self.columns)
        if not self.A.metric.counts_coordinates:
            self.recompute(sums, sums < points.norms[self.rows, None] * _CANCELED["float64"])
        return sums

    def outer_sum(self, of_a: Array, of_b: Array) -> Array:
        """For each pair, the sum of its points' values."""
        return self.A.device.take(of_a, self.rows)[:, None] + of_b[self.columns]

    def pairs(self, chosen: Array) -> tuple[np.ndarray, np.ndarray]:
        """The points of the pairs that a mask chooses."""
        xp = self.A.device.xp
        i, j = np.divmod(to_host(xp.nonzero(xp.reshape(chosen, (-1,)))[0]), chosen.shape[1])
        return np.arange(self.A.n)[self.rows][i], j + self.columns.start

    def recompute(self, sums: Array, close: Array) -> None:
        """Where most digits have cancelled, go back to differences."""
        i, j = self.pairs(close)
        exact = np.zeros(len(i))
        others = (i != j) | (self.A is not self.B)
        if others.any():
            exact[others] = to_host(paired_sums(self.A, i[others], self.B, j[others]))
        sums[close] = self.A.device.asarray(exact, dtype_of(sums))


def _squared_euclidean(block: Block) -> Array:
    A = block.A
    if A.sparse:
        return block.sparse_sums()
    if A.n_features <= tuning.DIRECT_FEATURES or A.n <= tuning.DIRECT_QUERIES:
        return block.dense_sums(dense.SQUARES)
    if A.lattice and block.B.lattice:
        return A.lattice.squared_distances(block.rows, block.B.lattice, block.columns)
    X = A.device.take(A.augmented, block.rows)
    squares = products.squared_distances(X, block.B.augmented[block.columns, :])
    # Two points that are close have about the same norm.
    close = squares < X[:, products.NORMS, None] * _CANCELED[A.working_dtype.name]
    many = max(tuning.CANCELED_FRACTION * math.prod(squares.shape), tuning.CANCELED_PAIRS)
    if int(A.device.xp.count_nonzero(close)) > many:
        return block.dense_sums(dense.SQUARES)
    block.recompute(squares, close)
    return squares


def _manhattan(block: Block) -> Array:
    return block.sparse_sums() if block.A.sparse else block.dense_sums(dense.ABSOLUTE)


def _hamming(block: Block) -> Array:
    unequal = block.sparse_sums() if block.A.sparse else block.dense_sums(dense.UNEQUAL)
    unequal /= block.A.points.shape[1]
    return unequal


def _jaccard(block: Block) -> Array:
    """The points are zeros and ones, so their products are exact."""
    A, B = block.A, block.B
    xp = A.device.xp
    if A.sparse:
        sizes = block.outer_sum(A.sparse_points.norms, B.sparse_points.norms)
        differing = block.sparse_sums()
    else:
        X, Y = A.device.take(A.points, block.rows), B.points[block.columns, :]
        sizes = xp.sum(X, axis=1)[:, None] + xp.sum(Y, axis=1)
        differing = sizes - (2 * X) @ Y.T
    return 2 * differing / xp.maximum(differing + sizes, 1.0)


def _bray_curtis(block: Block) -> Array:
    """Rows with nothing in common are exactly 1 apart, since such ties are many."""
    A, B = block.A, block.B
    xp = A.device.xp
    if A.sparse and min(each.points.data.min(initial=0) for each in (A, B)) == 0:
        total = block.sparse_sums()
        sums = block.outer_sum(A.sparse_points.norms, B.sparse_points.norms)
    elif not A.sparse and A.counts is not None and B.counts is not None:
        total = block.dense_sums(dense.ABSOLUTE)
        sums = block.outer_sum(A.counts, B.counts)
    else:
        total = block.dense_sums(dense.ABSOLUTE)
        sums = block.dense_sums(dense.SUMS)
        if xp.any((sums == 0) & (total > 0)):
            raise ValueError("The Bray-Curtis distance of a row and its negative is infinite.")
    return total / xp.where(sums > 0, sums, 1.0)


_OTHERS: dict[str, Callable[[Block], Array]] = {
    "braycurtis": _bray_curtis,
    "chebyshev": lambda block: block.dense_sums(dense.LARGEST),
    "hamming": _hamming,
    "jaccard": _jaccard,
    "manhattan": _manhattan,
    "minkowski": lambda block: block.dense_sums(dense.POWERS),
}


def _on_host(block: Block) -> np.ndarray:
    A, B = block.A, block.B
    X = densified(A.points[block.rows], HOST, np.float64)
    Y = densified(B.points[block.columns], HOST, np.float64)
    D = _by_scipy(X, Y, A.metric)
    if A is B:
        D[np.arange(A.n)[block.rows][:, None] == np.arange(A.n)[block.columns]] = 0
    low, top = extremes(D, HOST)
    if not (low > _ROUNDING_BELOW_ZERO and top < np.inf):
        wrong = ~np.isfinite(D) | (D <= _ROUNDING_BELOW_ZERO)
        i, j = (row_label(at[0], A.n) if A is B else at[0] for at in block.pairs(wrong))
        raise ValueError(
            f"The metric {A.metric.name!r} gave {D[wrong][0]} for rows {i} and {j}, but "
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
