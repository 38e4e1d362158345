"""The metrics: how each prepares points, and how it measures a block of pairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from .._kernels import folds
from .._runtime.backend import HOST, Array, Place, dtype_of, to_host
from .._runtime.blocks import slices
from .._runtime.memory import block_length, fits, require_if_large
from .._runtime.parameters import check_real
from .distances import in_units, largest, unit_for

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_ALIASES |= {"p": "minkowski", "matching": "hamming"}
_BY_ORDER = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
# Each of these is a rising function of the Euclidean distance between prepared points.
_EUCLIDEAN = ("euclidean", "sqeuclidean", "cosine", "correlation", "haversine")
_FOLDS = {
    "manhattan": folds.ABSOLUTE,
    "chebyshev": folds.LARGEST,
    "minkowski": folds.POWERS,
    "braycurtis": folds.ABSOLUTE,
    "hamming": folds.UNEQUAL,
}
_SCIPY = (
    *("canberra", "dice", "jensenshannon", "mahalanobis", "rogerstanimoto", "russellrao"),
    *("seuclidean", "sokalsneath", "yule"),
)
_NATIVE = (*_EUCLIDEAN, *_FOLDS, "jaccard")
_DEGREE = {"euclidean": 1, "sqeuclidean": 2, "manhattan": 1, "chebyshev": 1, "minkowski": 1}
_DIRECT_DIMENSIONS = 12  # up to here, differences are as quick as a matrix product


@dataclass(frozen=True)
class Metric:
    name: str | Callable[..., float]
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def native(self) -> bool:
        """Whether it runs on every backend. The rest go to SciPy, on the host."""
        return self.name in _NATIVE and not self.params.keys() - {"p"}

    @property
    def euclidean_order(self) -> bool:
        return self.native and self.name in _EUCLIDEAN

    @property
    def norm(self) -> float | None:
        """The p-norm of prepared points that ranks pairs as the metric does, if one does."""
        if self.euclidean_order or not self.native:
            return 2.0 if self.native else None
        p = self.params.get("p", math.inf)  # a tree's higher powers could underflow
        return {"manhattan": 1.0, "chebyshev": math.inf}.get(str(self.name), p if p <= 16 else None)


def read_metric(name: Any, params: dict[str, Any] | None) -> Metric:
    if not isinstance(params, dict | None):
        raise ValueError(f"metric_params must be a dictionary or None; got {params!r}.")
    params = {key: value for key, value in (params or {}).items() if value is not None}
    if callable(name):
        return Metric(name, params)
    if not isinstance(name, str) or (name := _ALIASES.get(name, name)) not in (*_NATIVE, *_SCIPY):
        known = ", ".join(sorted((*_NATIVE, *_SCIPY, *_ALIASES)))
        raise ValueError(
            f"metric must be a callable, 'precomputed' or one of {known}; got {name!r}."
        )
    if name == "euclidean" and params.pop("squared", False):
        name = "sqeuclidean"
    if name == "minkowski":
        check_real("p", params.setdefault("p", 2), 1)
        if params.keys() == {"p"} and params["p"] in _BY_ORDER:
            name = _BY_ORDER[params.pop("p")]
    allowed = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"VI"}}.get(name, {"w"})
    if unknown := params.keys() - allowed:
        raise ValueError(f"The {name} metric has no parameter {unknown.pop()!r}.")
    return Metric(name, params)


def fitted_metric(metric: Metric, X: Array) -> Metric:
    """With the parameters that SciPy would estimate afresh for every block fixed from `X`."""
    if metric.name not in ("seuclidean", "mahalanobis") or metric.params:
        return metric
    X = _dense(X, HOST, np.float64)
    if len(constant := np.flatnonzero(np.ptp(X, axis=0) == 0)):
        raise ValueError(
            f"Column {constant[0]} is constant, so the {metric.name} metric would divide by zero."
        )
    if metric.name == "seuclidean":
        return Metric(metric.name, {"V": X.var(axis=0, ddof=1)})
    if np.linalg.matrix_rank((X - X.mean(axis=0)) / X.std(axis=0)) < X.shape[1]:
        raise ValueError("The mahalanobis metric needs linearly independent columns, or VI.")
    return Metric(metric.name, {"VI": np.linalg.inv(np.atleast_2d(np.cov(X.T)))})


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
            X = _dense(X, self.place, dtype)
        self.unit = 1.0
        if metric.native and metric.name in _DEGREE:
            self.unit = like.unit if like else self._unit(X)
        self.points = self._prepared(in_units(X, self.unit)) if metric.native else X

    def _unit(self, X: Array) -> float:
        if self.sparse:
            extent = largest(X.data, HOST)
        else:
            xp = self.place.xp
            extent = largest(xp.max(X, axis=0) / 2 - xp.min(X, axis=0) / 2, self.place)
        if self.metric.name == "minkowski" and extent:  # high powers overflow at ordinary sizes
            return 2.0 ** math.frexp(extent)[1]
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
        X = _dense(X, self.place, np.float64)
        if name == "correlation":
            X = X - X[:, :1]
            if xp.any(flat := xp.all(X == 0, axis=1)):
                raise ValueError(
                    f"Row {int(xp.nonzero(flat)[0][0])} is constant, so its correlation with "
                    "other rows is undefined. Drop it, or choose another metric."
                )
            X = X - xp.mean(X, axis=1, keepdims=True)
        size = xp.max(xp.abs(X), axis=1, keepdims=True)
        # A zero row gets an axis of its own, at cosine distance 1 from every other row.
        X = xp.concat([X / xp.where(size > 0, size, 1.0), xp.astype(size == 0, X.dtype)], axis=1)
        return self.place.put(X / xp.linalg.vector_norm(X, axis=1, keepdims=True), self.dtype)

    @cached_property
    def centre(self) -> Array:
        if self.like:
            return self.like.centre
        # Any point amid the data will do, and a median of some rows ignores outliers.
        sample = self.place.xp.sort(self.points[:: max(1, self.n // 64), :], axis=0)
        return sample[sample.shape[0] // 2, :]

    @cached_property
    def centred(self) -> tuple[Array, Array]:
        """Rows for a matrix product, and their squared lengths."""
        if self.sparse:
            return self.points, self.place.put((self.points * self.points).sum(axis=1))
        X = self.points if self.metric.name == "jaccard" else self.points - self.centre
        return X, self.place.xp.vecdot(X, X)

    def columns(self, index: Any) -> Array:
        """Some of the points as dense columns."""
        return _dense(self.rows(self.points, index), self.place, None).T

    def rows(self, X: Array, index: Any) -> Array:
        return X[index] if self.sparse else self.place.take(X, index)

    def true_distances(self, raw: Array) -> Array:
        """From squared distances of prepared points, or from the root of another metric's fold."""
        name, xp = self.metric.name, HOST.xp if isinstance(raw, np.ndarray) else self.place.xp
        if name == "euclidean" and self.metric.native:
            raw = xp.sqrt(raw)
        elif name in ("cosine", "correlation") and self.metric.native:
            raw = raw / 2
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


def measure(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    """Distances from some of A's points to a run of B's."""
    place, xp = A.place, A.place.xp
    width = columns.stop - columns.start
    if A.sparse and not (A.metric.euclidean_order or A.metric.name == "jaccard"):
        length = block_length(place, 8 * A.points.shape[1], 1 << 24)
        if width > length:  # sparse rows become dense a few at a time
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
    operands = A.columns(rows), B.columns(columns), p, A.dtype, place, A.n * B.n
    total = folds.fold_pairs(_FOLDS[name], *operands)
    if name == "braycurtis":
        sums = folds.fold_pairs(folds.SUMS, *operands)
        if xp.any((sums == 0) & (total > 0)):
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


def paired_squares(A: Cloud, i: Array, B: Cloud, j: Array) -> Array:
    """Squared distances of prepared points, pair by pair, by differences in float64."""
    if not A.sparse:
        i, j = A.place.put(i, np.int64), A.place.put(j, np.int64)
        return folds.paired_squares(A.points, i, B.points, j, A.place, A.n * B.n)
    i, j, out = to_host(i), to_host(j), np.empty(i.shape[0])
    for part in slices(len(out), block_length(HOST, 16 * B.points.nnz / B.n)):
        difference = A.points[i[part]].astype(np.float64) - B.points[j[part]]
        out[part] = (difference * difference).sum(axis=1)
    return A.place.put(out)


def _products(A: Cloud, rows: Any, B: Cloud, columns: slice) -> tuple[Array, Array]:
    """Dot products, and sums of the two squared lengths."""
    (X, x), (Y, y) = A.centred, B.centred
    if A.sparse:
        dots = A.place.put((X[rows] @ Y[columns].T).toarray())
    else:
        dots = A.rows(X, rows) @ Y[columns, :].T
    return dots, A.place.take(x, rows)[:, None] + y[columns]


def _squares(A: Cloud, rows: Any, B: Cloud, columns: slice) -> Array:
    place, xp = A.place, A.place.xp

    def by_differences() -> Array:
        operands = A.columns(rows), B.columns(columns), 2, dtype_of(A.points)
        return folds.fold_pairs(folds.SQUARES, *operands, place, A.n * B.n)

    if A.points.shape[1] <= _DIRECT_DIMENSIONS:
        return by_differences()
    squares, lengths = _products(A, rows, B, columns)
    squares *= -2
    squares += lengths
    # Where most digits have cancelled, go back to differences.
    lengths *= 2.0**-6 if A.dtype == np.float32 else 2.0**-12
    close = squares < lengths
    flat = xp.nonzero(xp.reshape(close, (-1,)))[0]
    if 8 * flat.shape[0] > math.prod(squares.shape) > 1024 and not A.sparse:
        return by_differences()
    i = place.take(place.put(np.arange(A.n)[rows]), flat // squares.shape[1])
    exact = paired_squares(A, i, B, flat % squares.shape[1] + columns.start)
    squares[close] = place.put(exact, A.dtype)
    return squares


def _on_host(A: Cloud, rows: Any, B: Cloud, columns: slice) -> np.ndarray:
    X, Y = (_dense(c.points[index], HOST, np.float64) for c, index in ((A, rows), (B, columns)))
    name = "cityblock" if A.metric.name == "manhattan" else A.metric.name
    if name in ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"):
        X, Y = X != 0, Y != 0
    block = cdist(X, Y, name, **A.metric.params)
    if A is B:
        block[np.arange(A.n)[rows][:, None] == np.arange(A.n)[columns]] = 0
    if not (valid := np.isfinite(block) & (block > -1e-12)).all():
        i, j = np.argwhere(~valid)[0]
        raise ValueError(
            f"The metric {name!r} gave {block[i, j]} for rows {np.arange(A.n)[rows][i]} and "
            f"{columns.start + j}, but distances must be finite and zero or more."
        )
    return np.maximum(block, 0).astype(A.dtype)


def _stays_sparse(X: Array, place: Place) -> bool:
    """Dense products are quicker unless a matrix is wide and nearly empty."""
    if not sp.issparse(X) or X.shape[1] <= 64:
        return False
    return 20 * X.nnz < math.prod(X.shape) or not fits(32 * math.prod(X.shape), place)


def _dense(X: Array, place: Place, dtype: Any) -> Array:
    if sp.issparse(X):
        job = f"This metric, which makes a sparse {X.shape[0]:,} x {X.shape[1]:,} matrix dense,"
        require_if_large(8 * math.prod(X.shape), place, job, "Use the cosine or Euclidean metric")
        X = X.toarray()
    return place.put(X, dtype)
