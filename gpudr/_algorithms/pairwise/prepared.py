"""Points as each metric wants them, and the way back to true distances."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.compositions import transform_compositions
from gpudr._algorithms.pairwise.metrics import Metric, densified
from gpudr._algorithms.pairwise.source import Index
from gpudr._algorithms.units import in_units, max_abs
from gpudr._kernels.array_ops import sqrt_in_place
from gpudr._kernels.csr import CsrArray, row_of, row_view
from gpudr._kernels.distances import dense, products
from gpudr._kernels.distances.lattice import LatticePoints, find_lattice, on_lattice
from gpudr._kernels.distances.sparse import SparsePoints
from gpudr._kernels.neighbors.copies import Copies, find_copies
from gpudr._kernels.neighbors.kdtree import KDTree
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.memory import block_length, fits
from gpudr._tuning import pairwise as tuning
from gpudr._tuning.neighbors import SURPLUS_COPIES

# Between these, float32 holds the squares of coordinates and of their typical differences.
_SMALLEST_RADIUS = 2.0**-30
_LARGEST_SIZE = 2.0**40
_LARGEST_IN_UNITS = 2.0**980  # leaves float64 room for sums and differences
_SAMPLE_ROWS = 16  # from which a center and a typical radius are estimated
_UNIT_EXPONENT = 1000  # the largest, either way
_ANGLE_ROUNDING = 1e-6
FLOAT32_BOX = 2.0**48  # coordinates are clipped to this for float32, which only shortens distances


class Scale(NamedTuple):
    size: float  # the largest coordinate
    unit: float  # a power of two
    extreme: bool


class PreparedPoints:
    """Points prepared for a metric.

    They take the scale, layout and center of a `reference`, against which they will be measured.
    `room` is the largest coordinate of the points that will be measured against these.

    Points are `extreme` if they have huge or tiny numbers. They are then held in float64, in a
    `unit` that suits the typical point, and pairs that still leave the range are measured again.
    """

    def __init__(
        self,
        X: Array,
        metric: Metric,
        dtype: np.dtype,
        device: Device,
        reference: "PreparedPoints | None" = None,
        room: float = 0.0,
        own_center: bool = False,
    ) -> None:
        self.original = X
        self.metric = metric
        self.dtype = dtype
        self.n: int = X.shape[0]
        self._centered_on = None if own_center else reference
        self.precision = coarser(dtype, X)
        self.sparse: bool = reference.sparse if reference else _stays_sparse(X, metric, device)
        self.device = device if metric.native and not self.sparse else HOST
        X = self._convert(X, reference.working_dtype if reference else dtype)
        self.scale: Scale = (
            reference.scale if reference else _scale_of(X, metric, room, self.device)
        )
        self.size, self.unit, self.extreme = self.scale
        self.working_dtype: np.dtype = np.dtype(np.float64) if self.extreme else dtype
        X = self._convert(X, self.working_dtype)
        # `offsets` is what preparing took from each row's coordinates, but not from their errors.
        self.points, self.offsets = self._prepare(X)
        self.n_features: int = self.points.shape[1]
        self.unscaled = X if metric.degree else self.points

    def with_room_for(self, X: Array) -> "PreparedPoints":
        """These points, on a scale that suits those of `X` too."""
        input_device = device_of(X)
        values = X.data if sp.issparse(X) else X
        with input_device.current():
            if dtype_of(values).kind != "f":
                values = input_device.asarray(values, np.float64)
            room = max_abs(values, input_device)
        if room <= max(self.size, 0 if self.extreme else _LARGEST_SIZE):
            return self
        return PreparedPoints(self.original, self.metric, self.dtype, self.device, room=room)

    def take(self, index: np.ndarray) -> "PreparedPoints":
        """Some of the points, on the same scale but with a center of their own."""
        X = device_of(self.original).take(self.original, index)
        return PreparedPoints(X, self.metric, self.dtype, self.device, self, own_center=True)

    def _convert(self, X: Array, dtype: np.dtype) -> Array:
        if self.sparse:
            return sp.csr_array(X if sp.issparse(X) else to_host(X), dtype=dtype)
        # Rows are gathered again and again, which is slow from a frame's layout by columns.
        xp = self.device.xp
        return xp.reshape(xp.reshape(densified(X, self.device, dtype), (-1,)), X.shape)

    def _prepare(self, X: Array) -> tuple[Array, np.ndarray]:
        device = self.device
        dtype = self.working_dtype
        name = self.metric.name
        offsets = np.broadcast_to(0.0, self.n)
        if name == "haversine":
            _check_radians(X, device)
        if not self.metric.native:
            return X, offsets
        if self.metric.compositional:
            X = transform_compositions(X, self.metric, dtype, device)
            if name == "aitchison":  # a logarithm turns a relative error into an absolute one
                offsets = np.broadcast_to(1 + max_abs(X, device), self.n)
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
            X, means = _center_rows(X, device)
        directions = _directions(X, device)
        if name == "correlation":
            lengths = device.xp.vecdot(X, directions[:, :-1])  # with no square that could overflow
            offsets = np.abs(to_host(means / lengths))
        return device.asarray(directions, dtype), offsets

    @cached_property
    def center(self) -> Array:
        if self._centered_on:
            return self._centered_on.center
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
    def augmented(self) -> Array:
        """The centered points, as a factor of their squared distances."""
        return self._stack(products.augmented, self.working_dtype)

    @cached_property
    def lattice(self) -> LatticePoints | None:
        if self._centered_on:
            theirs = self._centered_on.lattice
            return on_lattice(self.points, theirs.lattice, self.device) if theirs else None
        is_large = self.n_features >= tuning.LATTICE_FEATURES and self.n >= tuning.LATTICE_POINTS
        may_gain = is_large and self.dtype == np.float64 and not self.extreme
        return find_lattice(self.points, self.device) if may_gain else None

    def product_error(self, dtype: np.dtype) -> tuple[float, float]:
        """Bounds on the error of a squared distance by a product in this dtype.

        The first is relative to the sum of the two squared norms, and covers the cast, the norms
        and the product. The second is absolute, for terms that are flushed to zero.
        """
        terms = 3 * self.n_features + 16
        limits = np.finfo(dtype)
        return terms * float(limits.eps) / 2, terms * float(limits.tiny) * 64

    def bounding_factor(self, dtype: np.dtype) -> Array:
        """As `augmented`, but with norms so short that products never exceed squared distances."""
        xp = self.device.xp
        relative, absolute = self.product_error(dtype)

        def augment(X: Array) -> Array:
            X = xp.clip(X, -FLOAT32_BOX, FLOAT32_BOX) if self.extreme else X
            X = self.device.asarray(X, dtype)
            return products.augmented(X, xp.vecdot(X, X) * (1 - relative) - absolute)

        return self._stack(augment, dtype)

    @cached_property
    def float32_factor(self) -> Array:
        return self.bounding_factor(np.dtype(np.float32))

    def _stack(self, augment: Callable[[Array], Array], dtype: np.dtype) -> Array:
        center = self.device.asarray(self.center, np.promote_types(dtype, dtype_of(self.center)))
        shape = self.n, self.n_features + 2
        length = block_length(self.device, 8 * shape[1], tuning.FACTOR_BYTES)

        def block(rows: slice) -> Array:
            return augment(self.points[rows, :] - center)

        return stack_blocks(block, shape, dtype, length, self.device, "distances")

    @cached_property
    def on_host(self) -> np.ndarray:
        return HOST.asarray(self.points, np.float64)

    @cached_property
    def kdtree(self) -> KDTree:
        return KDTree(self.on_host, self.metric.order)

    @cached_property
    def copies(self) -> Copies | None:
        """Other metrics need not put equal points at distance zero."""
        return find_copies(self.points, SURPLUS_COPIES, self.device) if self.metric.native else None

    @cached_property
    def counts(self) -> Array | None:
        """Each point's sum, if its coordinates are counts: those add exactly in any order."""
        xp = self.device.xp
        X = self.points
        if xp.min(X) < 0 or xp.any(xp.round(X) != X):
            return None
        sums = xp.sum(X, axis=1)
        return sums if xp.max(sums) < 0.5 / float(np.finfo(self.working_dtype).eps) else None

    def columns(self, index: Index) -> Array:
        """Some of the points as dense columns."""
        take = row_view if self.sparse else self.device.take
        return densified(take(self.points, index), self.device, None).T

    def true_distances(self, raw: Array) -> Array:
        """From squared distances of prepared points, or from another metric's coordinate sums.

        It may overwrite `raw`: fresh memory costs more than the arithmetic.
        """
        name = self.metric.name
        xp = device_of(raw).xp
        if self.metric.is_euclidean:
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
        """The inverse of `true_distances`."""
        for _ in range(self.metric.degree):
            true = in_units(true, self.unit)
        if self.metric.name == "haversine":
            return (2 * np.sin(np.minimum(true, np.pi) / 2)) ** 2
        if self.metric.name in ("cosine", "correlation"):
            return 2 * true
        is_norm = self.metric.name in ("euclidean", "minkowski") or self.metric.compositional
        return true**self.metric.order if is_norm else true


def coarser(dtype: np.dtype, X: Array) -> np.dtype:
    """The precision of the numbers of `X`, once they have been cast to `dtype`."""
    return np.dtype(np.float32) if dtype_of(X) == np.float32 else dtype


def _scale_of(X: Array, metric: Metric, room: float, device: Device) -> Scale:
    size = max(max_abs(X.data if sp.issparse(X) else X, device), room)
    radius = _typical_radius(X) or size
    extreme = radius < _SMALLEST_RADIUS or size > _LARGEST_SIZE
    unit = size / _LARGEST_IN_UNITS
    # High powers would overflow at ordinary sizes.
    if metric.degree and radius and (extreme or metric.name == "minkowski"):
        unit = max(unit, radius)
    elif unit < 1:
        return Scale(size, 1.0, extreme)
    return Scale(
        size, 2.0 ** min(max(math.frexp(unit)[1], -_UNIT_EXPONENT), _UNIT_EXPONENT), extreme
    )


def _typical_radius(X: Array) -> float:
    """How far a typical point lies from the middle, along its farthest axis; 0 if none is seen."""
    sample = X[:: max(1, X.shape[0] // _SAMPLE_ROWS), :]
    if sp.issparse(X):
        radii = abs(sample).max(axis=1).toarray().ravel()
    else:
        halves = HOST.asarray(sample, np.float64) / 2  # whose differences cannot overflow
        middle = np.sort(halves, axis=0)[len(halves) // 2]
        radii = np.abs(halves - middle).max(axis=1)
    radii = np.sort(radii[radii > 0])
    return 2 * min(float(radii[len(radii) // 2]), _LARGEST_IN_UNITS) if len(radii) else 0.0


def _stays_sparse(X: Array, metric: Metric, device: Device) -> bool:
    """Dense products are quicker unless a matrix is wide and nearly empty."""
    if not sp.issparse(X) or X.shape[1] <= tuning.SPARSE_FEATURES:
        return False
    if metric.native and metric.name in ("correlation", "aitchison"):  # centering fills the rows
        return False
    entries = math.prod(X.shape)
    return X.nnz < tuning.SPARSE_DENSITY * entries or not fits(32 * entries, device)


def _check_radians(X: Array, device: Device) -> None:
    if X.shape[1] != 2:
        raise ValueError("The haversine metric needs 2 columns: latitude and longitude.")
    for column, (angle, limit) in enumerate([("latitude", math.pi / 2), ("longitude", math.tau)]):
        size = max_abs(X[:, column], device)
        if size > limit * (1 + _ANGLE_ROUNDING):
            raise ValueError(
                f"The haversine metric takes latitude and longitude in radians, but a {angle} has "
                f"the magnitude {size:g}. Convert degrees with numpy.radians, and put the "
                "latitude first."
            )


def _on_globe(X: Array, device: Device) -> Array:
    xp = device.xp
    ring = xp.cos(X[:, 0])
    return xp.stack([ring * xp.cos(X[:, 1]), ring * xp.sin(X[:, 1]), xp.sin(X[:, 0])], axis=1)


def _center_rows(X: Array, device: Device) -> tuple[Array, Array]:
    """Centred rows, and their means."""
    xp = device.xp
    first = X[:, :1]
    X = X - first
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


def _sparse_directions(X: CsrArray) -> CsrArray:
    """As `_directions`."""
    n, d = X.shape
    rows = row_of(X)
    values = X.data.astype(np.float64)
    size = np.zeros(n)
    np.maximum.at(size, rows, np.abs(values))
    zero = size == 0
    values /= (size + zero)[rows]
    values /= np.sqrt(np.bincount(rows, values * values, n) + zero)[rows]
    X = sp.csr_array((values.astype(X.dtype), X.indices, X.indptr), (n, d + 1))
    if zero.any():
        X = X + sp.csr_array((zero[zero], (np.flatnonzero(zero), np.full(zero.sum(), d))), X.shape)
    return X
