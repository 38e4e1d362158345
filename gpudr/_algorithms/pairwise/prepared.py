"""Points as each metric wants them, and the way back to true distances."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.metrics import Metric, densified
from gpudr._algorithms.units import in_units, max_abs
from gpudr._kernels.array_ops import sqrt_in_place
from gpudr._kernels.csr import row_of, row_view
from gpudr._kernels.distances import dense
from gpudr._kernels.distances.sparse import SparsePoints
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.memory import block_length, fits

# Between these, float32 holds the squares of coordinates and of their typical differences.
_SMALLEST_SPREAD = 2.0**-30
_LARGEST_SIZE = 2.0**40
_LARGEST_IN_UNITS = 2.0**980  # leaves float64 room for sums and differences
_SAMPLE_ROWS = 16
_ANGLE_ROUNDING = 1e-6


class Scale(NamedTuple):
    size: float  # the largest coordinate
    unit: float  # a power of two
    extreme: bool


class PreparedPoints:
    """Points prepared for a metric.

    `like` is the cloud that they will be measured against. `reach` is the largest coordinate of
    the points that will be measured against these, if that is known.

    A cloud is `extreme` if it has huge or tiny numbers. It is then held in float64, in a `unit`
    that suits its typical points, and pairs that still leave the range are measured again.
    """

    def __init__(
        self,
        X: Array,
        metric: Metric,
        dtype: np.dtype,
        device: Device,
        like: "PreparedPoints | None" = None,
        reach: float = 0.0,
    ) -> None:
        self.given, self.metric, self.dtype, self.n, self.like = X, metric, dtype, X.shape[0], like
        self.precision = coarser(dtype, X)
        self.indexes: dict[Hashable, Any] = {}  # what a neighbour search builds once
        self.sparse: bool = like.sparse if like else _stays_sparse(X, metric, device)
        self.device = device if metric.native and not self.sparse else HOST
        X = self._held(X, like.working_dtype if like else dtype)
        self.scale: Scale = like.scale if like else _scale_of(X, metric, reach, self.device)
        self.size, self.unit, self.extreme = self.scale
        self.working_dtype: np.dtype = np.dtype(np.float64) if self.extreme else dtype
        X = self._held(X, self.working_dtype)
        # `offsets` is what preparing took from each row's coordinates, but not from their errors.
        self.points, self.offsets = self._prepared(X)
        self.unscaled = X if metric.degree else self.points

    def reaching(self, X: Array) -> "PreparedPoints":
        """This cloud, or the same points on a scale that has room for those of `X` too."""
        input_device, values = device_of(X), X.data if sp.issparse(X) else X
        with input_device.current():
            floats = (
                values if dtype_of(values).kind == "f" else input_device.asarray(values, np.float64)
            )
            reach = max_abs(floats, input_device)
        if reach <= max(self.size, 0 if self.extreme else _LARGEST_SIZE):
            return self
        return PreparedPoints(self.given, self.metric, self.dtype, self.device, reach=reach)

    def _held(self, X: Array, dtype: np.dtype) -> Array:
        if self.sparse:
            return sp.csr_array(X if sp.issparse(X) else to_host(X), dtype=dtype)
        return densified(X, self.device, dtype)

    def _prepared(self, X: Array) -> tuple[Array, np.ndarray]:
        device, dtype, name = self.device, self.working_dtype, self.metric.name
        offsets = np.broadcast_to(0.0, self.n)
        if name == "haversine":
            _check_radians(X, device)
        if not self.metric.native:
            return X, offsets
        X = in_units(X, self.unit)
        if name == "jaccard":
            return (X != 0).astype(dtype) if self.sparse else device.asarray(X != 0, dtype), offsets
        if name not in ("cosine", "correlation", "haversine"):
            return X, offsets
        if self.sparse:
            return _sparse_directions(X), offsets
        X = cast(X, np.float64, device)
        if name == "haversine":
            return _on_globe(X, device), np.abs(to_host(X)).max(axis=1)
        if name == "correlation":
            X, means = _less_own_means(X, device)
        directions = _directions(X, device)
        if name == "correlation":
            lengths = device.xp.vecdot(X, directions[:, :-1])  # with no square that could overflow
            offsets = np.abs(to_host(means / lengths))
        return device.asarray(directions, dtype), offsets

    @cached_property
    def center(self) -> Array:
        if self.like:
            return self.like.center
        # Any point amid the data will do, and a median of some rows ignores outliers.
        sample = self.device.xp.sort(self.points[:: max(1, self.n // _SAMPLE_ROWS), :], axis=0)
        return sample[sample.shape[0] // 2, :]

    @cached_property
    def sparse_points(self) -> SparsePoints:
        kinds = {
            "manhattan": dense.ABSOLUTE,
            "braycurtis": dense.ABSOLUTE,
            "hamming": dense.UNEQUAL,
        }
        return SparsePoints(self.points, kinds.get(str(self.metric.name), dense.SQUARES))

    @cached_property
    def lifted(self) -> Array:
        """Rows [x, x x, 1] of centred points x, whose product with [-2 y, 1, y y] is |x - y|²."""
        out = self.device.empty((self.n, self.points.shape[1] + 2), dtype_of(self.points))
        for rows in slices(self.n, block_length(self.device, 8 * out.shape[1], 1 << 19)):
            X = self.points[rows, :] - self.center
            out[rows, :-2], out[rows, -2], out[rows, -1] = X, self.device.xp.vecdot(X, X), 1
        return out

    @cached_property
    def counts(self) -> Array | None:
        """Each point's sum, if its coordinates are counts: those add exactly in any order."""
        xp, X = self.device.xp, self.points
        if xp.min(X) < 0 or xp.any(xp.round(X) != X):
            return None
        sums = xp.sum(X, axis=1)
        return sums if xp.max(sums) < 0.5 / float(np.finfo(self.working_dtype).eps) else None

    def columns(self, index: Any) -> Array:
        """Some of the points as dense columns."""
        take = row_view if self.sparse else self.device.take
        return densified(take(self.points, index), self.device, None).T

    def true_distances(self, raw: Array) -> Array:
        """From squared distances of prepared points, or from another metric's fold.

        It may overwrite `raw`: fresh memory costs more than the arithmetic.
        """
        name, xp = self.metric.name, device_of(raw).xp
        if name == "euclidean" and self.metric.native:
            raw = sqrt_in_place(raw)
        elif name in ("cosine", "correlation") and self.metric.native:
            raw /= 2
        elif name == "haversine":
            raw = 2 * xp.asin(xp.minimum(xp.sqrt(raw) / 2, 1.0))
        elif name == "minkowski":
            raw = raw ** (1 / self.metric.order)
        for _ in range(self.metric.degree):
            raw = in_units(raw, 1 / self.unit)
        return raw

    def raw_distances(self, true: np.ndarray) -> np.ndarray:
        """The inverse of `true_distances`, for a metric of Euclidean order."""
        for _ in range(self.metric.degree):
            true = in_units(true, self.unit)
        if self.metric.name == "haversine":
            return (2 * np.sin(np.minimum(true, np.pi) / 2)) ** 2
        if self.metric.name in ("cosine", "correlation"):
            return 2 * true
        return true**2 if self.metric.name == "euclidean" else true


def coarser(dtype: np.dtype, X: Array) -> np.dtype:
    """The precision of the numbers of `X`, once they have been cast to `dtype`."""
    return np.dtype(np.float32) if dtype_of(X) == np.float32 else dtype


def _scale_of(X: Array, metric: Metric, reach: float, device: Device) -> Scale:
    size = max(max_abs(X.data if sp.issparse(X) else X, device), reach)
    spread = _typical_spread(X) or size
    extreme = spread < _SMALLEST_SPREAD or size > _LARGEST_SIZE
    unit = size / _LARGEST_IN_UNITS
    # High powers would overflow at ordinary sizes.
    if metric.degree and spread and (extreme or metric.name == "minkowski"):
        unit = max(unit, spread)
    elif unit < 1:
        return Scale(size, 1.0, extreme)
    return Scale(size, 2.0 ** min(max(math.frexp(unit)[1], -1000), 1000), extreme)


def _typical_spread(X: Array) -> float:
    """How far a typical point lies from the middle, along its farthest axis; 0 if none is seen."""
    sample = X[:: max(1, X.shape[0] // _SAMPLE_ROWS), :]
    if sp.issparse(X):
        spreads = abs(sample).max(axis=1).toarray().ravel()
    else:
        halves = HOST.asarray(sample, np.float64) / 2  # whose differences cannot overflow
        middle = np.sort(halves, axis=0)[len(halves) // 2]
        spreads = np.abs(halves - middle).max(axis=1)
    spreads = np.sort(spreads[spreads > 0])
    return 2 * min(float(spreads[len(spreads) // 2]), _LARGEST_IN_UNITS) if len(spreads) else 0.0


def _stays_sparse(X: Array, metric: Metric, device: Device) -> bool:
    """Dense products are quicker unless a matrix is wide and nearly empty."""
    if not sp.issparse(X) or X.shape[1] <= 64 or (metric.native and metric.name == "correlation"):
        return False
    return 20 * X.nnz < math.prod(X.shape) or not fits(32 * math.prod(X.shape), device)


def _check_radians(X: Array, device: Device) -> None:
    if X.shape[1] != 2:
        raise ValueError("The haversine metric needs 2 columns: latitude and longitude.")
    for column, (angle, limit) in enumerate([("latitude", math.pi / 2), ("longitude", math.tau)]):
        if (size := max_abs(X[:, column], device)) > limit * (1 + _ANGLE_ROUNDING):
            raise ValueError(
                f"The haversine metric takes latitude and longitude in radians, but a {angle} has "
                f"the magnitude {size:g}. Convert degrees with numpy.radians, and put the "
                "latitude first."
            )


def _on_globe(X: Array, device: Device) -> Array:
    xp = device.xp
    ring = xp.cos(X[:, 0])
    return xp.stack([ring * xp.cos(X[:, 1]), ring * xp.sin(X[:, 1]), xp.sin(X[:, 0])], axis=1)


def _less_own_means(X: Array, device: Device) -> tuple[Array, Array]:
    """Centred rows, and their means."""
    xp, first = device.xp, X[:, :1]
    X = X - first
    if xp.any(flat := xp.all(X == 0, axis=1)):
        raise ValueError(
            f"Row {int(xp.nonzero(flat)[0][0])} is constant, so its correlation with other rows "
            "is undefined. Drop it, or choose another metric."
        )
    means = xp.mean(X, axis=1, keepdims=True)
    return X - means, (first + means)[:, 0]


def _directions(X: Array, device: Device) -> Array:
    """Rows of length 1. Each is first divided by its largest entry, so multiples come out equal.

    A zero row gets an axis of its own, at cosine distance 1 from every other row.
    """
    xp = device.xp
    size = xp.max(xp.abs(X), axis=1, keepdims=True)
    zero = xp.astype(size == 0, X.dtype)
    X = xp.concat([X / (size + zero), zero], axis=1)
    X /= xp.sqrt(xp.vecdot(X, X))[:, None]
    return X


def _sparse_directions(X: Any) -> Any:
    """As `_directions`."""
    (n, d), size = X.shape, np.zeros(X.shape[0])
    rows, values = row_of(X), X.data.astype(np.float64)
    np.maximum.at(size, rows, np.abs(values))
    zero = size == 0
    values /= (size + zero)[rows]
    values /= np.sqrt(np.bincount(rows, values * values, n) + zero)[rows]
    X = sp.csr_array((values.astype(X.dtype), X.indices, X.indptr), (n, d + 1))
    if zero.any():
        X = X + sp.csr_array((zero[zero], (np.flatnonzero(zero), np.full(zero.sum(), d))), X.shape)
    return X
