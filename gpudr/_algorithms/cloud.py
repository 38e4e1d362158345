"""Points as each metric wants them, and the way back to true distances."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._kernels.sparse import row_view
from .._runtime.backend import HOST, Array, Place, dtype_of, to_host
from .._runtime.blocks import slices
from .._runtime.memory import block_length, fits
from .distances import in_units, largest, unit_for
from .metrics import Metric, densified

_DEGREE = {"euclidean": 1, "sqeuclidean": 2, "manhattan": 1, "chebyshev": 1, "minkowski": 1}


class Cloud:
    """Points prepared for a metric. `like` is the cloud that they will be measured against."""

    def __init__(
        self, X: Array, metric: Metric, dtype: np.dtype, place: Place, like: "Cloud | None" = None
    ) -> None:
        self.metric, self.dtype, self.n = metric, dtype, X.shape[0]
        self.like = like
        self.indexes: dict[str, Any] = {}  # what a neighbour search builds once
        self.sparse: bool = like.sparse if like else _stays_sparse(X, place)
        self.place: Place = (
            like.place if like else place if metric.native and not self.sparse else HOST
        )
        if self.sparse:
            X = sp.csr_array(X if sp.issparse(X) else to_host(X), dtype=dtype)
        else:
            X = densified(X, self.place, dtype)
        self.unit = 1.0
        if metric.native and metric.name in _DEGREE:
            self.unit = like.unit if like else self._unit(X)
        self.points = self._prepared(in_units(X, self.unit)) if metric.native else X

    def _unit(self, X: Array) -> float:
        if self.sparse:
            extent = largest(X.data, HOST)
        else:
            # A few rows show that most data is not tiny, and one pass that it is not huge.
            few = X[:: max(1, self.n // 8), :]
            spread = largest(few / 2 - X[:1, :] / 2, self.place)
            if (
                spread
                and self.metric.name != "minkowski"
                and unit_for(spread) == unit_for(largest(X, self.place)) == 1
            ):
                return 1.0
            first, length = X[:1, :] / 2, block_length(self.place, 8 * X.shape[1], 1 << 19)
            extent = max(
                largest(X[rows, :] / 2 - first, self.place) for rows in slices(self.n, length)
            )
        if self.metric.name == "minkowski" and extent:  # high powers overflow at ordinary sizes
            return 2.0 ** min(math.frexp(extent)[1] + 2, 1023)
        return unit_for(extent)

    def _prepared(self, X: Array) -> Array:
        xp, name = self.place.xp, self.metric.name
        if name == "jaccard":
            return (
                (X != 0).astype(self.dtype) if self.sparse else self.place.put(X != 0, self.dtype)
            )
        if name == "haversine":
            if X.shape[1] != 2:
                raise ValueError("The haversine metric needs 2 columns: latitude and longitude.")
            X = self.place.put(X, np.float64)
            ring = xp.cos(X[:, 0])
            return xp.stack(
                [ring * xp.cos(X[:, 1]), ring * xp.sin(X[:, 1]), xp.sin(X[:, 0])], axis=1
            )
        if name not in ("cosine", "correlation"):
            return X
        if self.sparse and name == "cosine":
            X = sp.csr_array(in_units(X, unit_for(largest(X.data, HOST))), dtype=np.float64)
            length = np.sqrt((X * X).sum(axis=1))[:, None]
            return sp.hstack(
                [X / np.where(length > 0, length, 1), sp.csr_array(length == 0)], "csr", self.dtype
            )
        self.sparse = False
        X = densified(X, self.place, np.float64)
        if name == "correlation":
            X = X - X[:, :1]
            if xp.any(flat := xp.all(X == 0, axis=1)):
                raise ValueError(
                    f"Row {int(xp.nonzero(flat)[0][0])} is constant, so its correlation with "
                    "other rows is undefined. Drop it, or choose another metric."
                )
            X = X - xp.mean(X, axis=1, keepdims=True)
        with np.errstate(over="ignore"):
            squares = xp.vecdot(X, X)
        if not xp.all((squares > 1e-200) & (squares < 1e200)):
            size = xp.max(xp.abs(X), axis=1, keepdims=True)
            X = X / xp.where(size > 0, size, 1.0)
            squares = xp.vecdot(X, X)
        # A zero row gets an axis of its own, at cosine distance 1 from every other row.
        zero = xp.astype(squares == 0, X.dtype)[:, None]
        return self.place.put(
            xp.concat([X / (xp.sqrt(squares)[:, None] + zero), zero], axis=1), self.dtype
        )

    @cached_property
    def centre(self) -> Array:
        if self.like:
            return self.like.centre
        # Any point amid the data will do, and a median of some rows ignores outliers.
        sample = self.place.xp.sort(self.points[:: max(1, self.n // 16), :], axis=0)
        return sample[sample.shape[0] // 2, :]

    @cached_property
    def squares(self) -> Array:
        """The squared lengths of the prepared points."""
        if self.sparse:
            X = self.points
            return sp.csr_array((X.data * X.data, X.indices, X.indptr), X.shape) @ np.ones(
                X.shape[1], X.dtype
            )
        return self.place.xp.vecdot(self.points, self.points)

    @cached_property
    def lifted(self) -> Array:
        """Rows [x, x x, 1] of centred points x, whose product with [-2 y, 1, y y] is |x - y|²."""
        out = self.place.empty((self.n, self.points.shape[1] + 2), dtype_of(self.points))
        for rows in slices(self.n, block_length(self.place, 8 * out.shape[1], 1 << 19)):
            X = self.points[rows, :] - self.centre
            out[rows, :-2], out[rows, -2], out[rows, -1] = X, self.place.xp.vecdot(X, X), 1
        return out

    @cached_property
    def sums(self) -> Array | None:
        """Each point's sum, if no coordinate is negative."""
        if self.sparse:
            return None if (self.points.data < 0).any() else self.points.sum(axis=1)
        xp = self.place.xp
        return None if xp.min(self.points) < 0 else xp.sum(self.points, axis=1)

    def columns(self, index: Any) -> Array:
        """Some of the points as dense columns."""
        return densified(self.rows(self.points, index), self.place, None).T

    def rows(self, X: Array, index: Any) -> Array:
        if not self.sparse:
            return self.place.take(X, index)
        return row_view(X, index) if isinstance(index, slice) else X[index]

    def true_distances(self, raw: Array) -> Array:
        """From squared distances of prepared points, or from the root of another metric's fold.

        It may overwrite `raw`: fresh memory costs more than the arithmetic.
        """
        name, xp = self.metric.name, HOST.xp if isinstance(raw, np.ndarray) else self.place.xp
        if name == "euclidean" and self.metric.native:
            raw = np.sqrt(raw, out=raw) if xp is np else xp.sqrt(raw)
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


def _stays_sparse(X: Array, place: Place) -> bool:
    """Dense products are quicker unless a matrix is wide and nearly empty."""
    if not sp.issparse(X) or X.shape[1] <= 64:
        return False
    return 20 * X.nnz < math.prod(X.shape) or not fits(32 * math.prod(X.shape), place)
