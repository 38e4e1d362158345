"""Points as each metric wants them, and the way back to true distances."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._kernels import folds
from .._kernels.dense import sqrt_in_place
from .._kernels.sparse import row_of, row_view
from .._kernels.sparse_folds import SparsePoints
from .._runtime.backend import HOST, Array, Place, dtype_of, place_of, to_host
from .._runtime.blocks import slices
from .._runtime.memory import block_length, fits
from .distances import in_units, largest, unit_for
from .metrics import Metric, densified

_DEGREE = {"euclidean": 1, "sqeuclidean": 2, "manhattan": 1, "chebyshev": 1, "minkowski": 1}


class Cloud:
    """Points prepared for a metric.

    `like` is the cloud that they will be measured against. `reach` is the largest coordinate of
    the points that will be measured against these, if that is known.
    """

    def __init__(
        self,
        X: Array,
        metric: Metric,
        dtype: np.dtype,
        place: Place,
        like: "Cloud | None" = None,
        reach: float = 0.0,
    ) -> None:
        self.metric, self.dtype, self.n, self.like = metric, dtype, X.shape[0], like
        self.indexes: dict[str, Any] = {}  # what a neighbour search builds once
        self.sparse: bool = like.sparse if like else _stays_sparse(X, metric, place)
        self.place = place if metric.native and not self.sparse else HOST
        if self.sparse:
            X = sp.csr_array(X if sp.issparse(X) else to_host(X), dtype=dtype)
        else:
            X = densified(X, self.place, dtype)
        self.unit = 1.0
        if metric.native and metric.name in _DEGREE:
            self.unit = like.unit if like else self._unit(X, reach)
        self.points = self._prepared(in_units(X, self.unit)) if metric.native else X

    def _unit(self, X: Array, reach: float) -> float:
        place, powers = self.place, self.metric.name == "minkowski"
        size = extent = largest(X.data if self.sparse else X, place)
        if not self.sparse:
            # A few rows show that most data is not tiny, which spares a pass over all.
            first = X[:1, :] / 2
            extent = largest(X[:: max(1, self.n // 8), :] / 2 - first, place)
            if powers or not extent or not unit_for(extent) == unit_for(size) == 1:
                blocks = slices(self.n, block_length(place, 8 * X.shape[1], 1 << 19))
                extent = max(largest(X[rows, :] / 2 - first, place) for rows in blocks)
        extent = reach if reach / 2 > size else extent
        # High powers would overflow at ordinary sizes.
        return 2.0 ** min(math.frexp(extent)[1], 1023) if powers and extent else unit_for(extent)

    def _prepared(self, X: Array) -> Array:
        place, name = self.place, self.metric.name
        if name == "jaccard":
            return (X != 0).astype(self.dtype) if self.sparse else place.put(X != 0, self.dtype)
        if name == "haversine":
            return _on_globe(place.put(X, np.float64), place)
        if name not in ("cosine", "correlation"):
            return X
        if self.sparse:
            return _sparse_directions(X)
        X = place.put(X, np.float64)
        X = _less_own_means(X, place) if name == "correlation" else X
        return place.put(_directions(X, place), self.dtype)

    @cached_property
    def centre(self) -> Array:
        if self.like:
            return self.like.centre
        # Any point amid the data will do, and a median of some rows ignores outliers.
        sample = self.place.xp.sort(self.points[:: max(1, self.n // 16), :], axis=0)
        return sample[sample.shape[0] // 2, :]

    @cached_property
    def sparse_points(self) -> SparsePoints:
        kinds = {
            "manhattan": folds.ABSOLUTE,
            "braycurtis": folds.ABSOLUTE,
            "hamming": folds.UNEQUAL,
        }
        return SparsePoints(self.points, kinds.get(str(self.metric.name), folds.SQUARES))

    @cached_property
    def lifted(self) -> Array:
        """Rows [x, x x, 1] of centred points x, whose product with [-2 y, 1, y y] is |x - y|²."""
        out = self.place.empty((self.n, self.points.shape[1] + 2), dtype_of(self.points))
        for rows in slices(self.n, block_length(self.place, 8 * out.shape[1], 1 << 19)):
            X = self.points[rows, :] - self.centre
            out[rows, :-2], out[rows, -2], out[rows, -1] = X, self.place.xp.vecdot(X, X), 1
        return out

    @cached_property
    def counts(self) -> Array | None:
        """Each point's sum, if its coordinates are counts: those add exactly in any order."""
        xp, X = self.place.xp, self.points
        if xp.min(X) < 0 or xp.any(xp.round(X) != X):
            return None
        sums = xp.sum(X, axis=1)
        return sums if xp.max(sums) < 0.5 / float(np.finfo(self.dtype).eps) else None

    def columns(self, index: Any) -> Array:
        """Some of the points as dense columns."""
        take = row_view if self.sparse else self.place.take
        return densified(take(self.points, index), self.place, None).T

    def true_distances(self, raw: Array) -> Array:
        """From squared distances of prepared points, or from the root of another metric's fold.

        It may overwrite `raw`: fresh memory costs more than the arithmetic.
        """
        name, xp = self.metric.name, place_of(raw).xp
        if name == "euclidean" and self.metric.native:
            raw = sqrt_in_place(raw)
        elif name in ("cosine", "correlation") and self.metric.native:
            raw /= 2
        elif name == "haversine":
            raw = 2 * xp.asin(xp.minimum(xp.sqrt(raw) / 2, 1.0))
        for _ in range(_DEGREE.get(str(name), 0)):
            raw = in_units(raw, 1 / self.unit)
        return raw

    def raw_distances(self, true: np.ndarray) -> np.ndarray:
        """The inverse of `true_distances`."""
        for _ in range(_DEGREE.get(str(self.metric.name), 0)):
            true = in_units(true, self.unit)
        if self.metric.name == "haversine":
            return (2 * np.sin(np.minimum(true, np.pi) / 2)) ** 2
        if self.metric.name in ("cosine", "correlation"):
            return 2 * true
        return true**2 if self.metric.name == "euclidean" else true


def _stays_sparse(X: Array, metric: Metric, place: Place) -> bool:
    """Dense products are quicker unless a matrix is wide and nearly empty."""
    if not sp.issparse(X) or X.shape[1] <= 64 or (metric.native and metric.name == "correlation"):
        return False
    return 20 * X.nnz < math.prod(X.shape) or not fits(32 * math.prod(X.shape), place)


def _on_globe(X: Array, place: Place) -> Array:
    if X.shape[1] != 2:
        raise ValueError("The haversine metric needs 2 columns: latitude and longitude.")
    xp = place.xp
    ring = xp.cos(X[:, 0])
    return xp.stack([ring * xp.cos(X[:, 1]), ring * xp.sin(X[:, 1]), xp.sin(X[:, 0])], axis=1)


def _less_own_means(X: Array, place: Place) -> Array:
    xp, X = place.xp, X - X[:, :1]
    if xp.any(flat := xp.all(X == 0, axis=1)):
        raise ValueError(
            f"Row {int(xp.nonzero(flat)[0][0])} is constant, so its correlation with other rows "
            "is undefined. Drop it, or choose another metric."
        )
    return X - xp.mean(X, axis=1, keepdims=True)


def _directions(X: Array, place: Place) -> Array:
    """Rows of length 1. Each is first divided by its largest entry, so multiples come out equal.

    A zero row gets an axis of its own, at cosine distance 1 from every other row.
    """
    xp = place.xp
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
