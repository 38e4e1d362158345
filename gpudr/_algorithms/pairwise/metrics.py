"""The metrics, by name and parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpudr._kernels.subnormal import cast
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import check_real
from gpudr._tuning import pairwise as tuning

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_ALIASES |= {"p": "minkowski", "matching": "hamming"}
_BY_ORDER = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
_COMPOSITIONAL = ("hellinger", "aitchison")
# Each of these is a rising function of the Euclidean distance between prepared points.
_EUCLIDEAN = ("euclidean", "sqeuclidean", "cosine", "correlation", "haversine", *_COMPOSITIONAL)
_SCIPY = (
    *("canberra", "dice", "jensenshannon", "mahalanobis", "rogerstanimoto", "russellrao"),
    *("seuclidean", "sokalsneath", "yule"),
)
_NATIVE = (*_EUCLIDEAN, "manhattan", "chebyshev", "minkowski", "braycurtis", "hamming", "jaccard")
_DEGREE = {"euclidean": 1, "sqeuclidean": 2, "manhattan": 1, "chebyshev": 1, "minkowski": 1}
_BOOLEAN = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
# Any other metric may have weights, "w".
_PARAMETERS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"VI"}}
_PARAMETERS |= {"hellinger": set(), "aitchison": {"pseudocount"}}
_NUMBERS = {"p", "pseudocount"}  # the parameters that are no arrays
_DENSE_COPIES = 4  # of sparse points, while a metric prepares them
_HIGHEST_TREE_ORDER = 16  # higher powers could underflow in a tree


MetricName = str | Callable[..., float]
MetricParams = dict[str, Any]


@dataclass(frozen=True)
class Metric:
    name: MetricName
    params: MetricParams = field(default_factory=dict)

    @property
    def native(self) -> bool:
        """Whether it runs on every backend. The rest go to SciPy, on the host."""
        return self.name in _NATIVE and not self.params.keys() - _NUMBERS

    @property
    def euclidean_order(self) -> bool:
        """Whether it ranks pairs as the Euclidean distance of prepared points does."""
        return self.native and self.name in _EUCLIDEAN

    @property
    def compositional(self) -> bool:
        """Whether it is the Euclidean distance of abundances, once each row is transformed."""
        return self.name in _COMPOSITIONAL

    @property
    def is_euclidean(self) -> bool:
        """Whether it is the Euclidean distance, of the rows as they are or transformed."""
        return (self.name == "euclidean" and self.native) or self.compositional

    @property
    def degree(self) -> int:
        """The power of the norm of a difference that it is; 0 if it is none, or not native."""
        return _DEGREE.get(str(self.name), 0) if self.native else 0

    @property
    def order(self) -> float:
        """The p of the norm that it rests on; 1 if it rests on none."""
        if self.name == "minkowski":
            return float(self.params["p"])
        if self.name in (*_EUCLIDEAN, "seuclidean", "mahalanobis"):
            return 2.0
        return math.inf if self.name == "chebyshev" else 1.0

    @property
    def boolean(self) -> bool:
        """Whether it is one of SciPy's that need true and false."""
        return self.name in _BOOLEAN

    @property
    def counts_coordinates(self) -> bool:
        """Whether it only asks which coordinates are equal, so that rounding cannot move it."""
        return self.boolean or self.name in ("hamming", "jaccard")

    def host_bound(self, X: Array) -> bool:
        """Whether distances among rows like these are mostly the host's work, on any backend."""
        return sp.issparse(X) or not self.native

    def pair_cost(self, X: Array) -> float:
        """Operations for one distance among rows like these. BLAS does many in the time of one."""
        d = X.nnz / X.shape[0] if sp.issparse(X) and self.native else X.shape[1]
        if self.euclidean_order:
            return tuning.PAIR_WORK + d / tuning.PRODUCT_FEATURES_PER_OPERATION
        return tuning.PAIR_WORK + d / tuning.DIRECT_FEATURES_PER_OPERATION

    @property
    def norm(self) -> float | None:
        """The p-norm of prepared points that ranks pairs as the metric does, if one does."""
        too_high = _HIGHEST_TREE_ORDER < self.order < math.inf
        return self.order if (self.euclidean_order or self.degree) and not too_high else None


def read_metric(name: MetricName, params: MetricParams | None) -> Metric:
    if not isinstance(params, dict | None):
        raise ValueError(f"metric_params must be a dictionary or None; got {params!r}.")
    params = {key: _host_copy(value) for key, value in (params or {}).items() if value is not None}
    if callable(name):
        return Metric(name, params)
    names = (*_NATIVE, *_SCIPY, *_ALIASES)
    if not isinstance(name, str) or name not in names:
        known = ", ".join(sorted(names))
        raise ValueError(
            f"metric must be a callable, 'precomputed' or one of {known}; got {name!r}."
        )
    name = _ALIASES.get(name, name)
    if name == "euclidean" and params.pop("squared", False):
        name = "sqeuclidean"
    if name == "minkowski":
        check_real("p", params.setdefault("p", 2), 1)
        if params.keys() == {"p"} and params["p"] in _BY_ORDER:
            name = _BY_ORDER[params.pop("p")]
    unknown = params.keys() - _PARAMETERS.get(name, {"w"})
    if unknown:
        raise ValueError(f"The {name} metric has no parameter {unknown.pop()!r}.")
    if "pseudocount" in params:
        check_real("pseudocount", params["pseudocount"])
        params["pseudocount"] = float(params["pseudocount"])
        if params["pseudocount"] == math.inf:
            raise ValueError("pseudocount must be finite.")
    arrays = {key: np.array(params[key], np.float64) for key in params.keys() - _NUMBERS}
    return Metric(name, params | arrays)


def _host_copy(value: object) -> object:
    """An array as a model keeps it: on the host, and safe from what the caller does to theirs."""
    return np.array(to_host(value))[()] if compat.is_array_api_obj(value) else value


def fitted_metric(metric: Metric, data: Input) -> Metric:
    """With the parameters that SciPy would estimate afresh for every block fixed from `data`."""
    if metric.name not in ("seuclidean", "mahalanobis") or metric.params:
        return metric
    X = densified(data.values, HOST, np.float64)
    constant = np.flatnonzero(X.min(axis=0) == X.max(axis=0))
    if len(constant):
        raise ValueError(
            f"Column {data.column_label(constant[0])} is constant, so the {metric.name} metric "
            "would divide by zero."
        )
    with np.errstate(all="ignore"):
        variances = X.var(axis=0, ddof=1)
        beyond = np.flatnonzero(~np.isfinite(variances + 1 / variances))
    if len(beyond):
        raise ValueError(
            f"The variance of column {data.column_label(beyond[0])}, which the {metric.name} "
            "metric needs, is beyond the range of float64. Rescale that column, or replace its "
            "fill values."
        )
    if metric.name == "seuclidean":
        return Metric(metric.name, {"V": variances})
    # Through the correlations, so that one huge column costs the others no digits.
    deviations = np.sqrt(variances)
    standard = (X - X.mean(axis=0)) / deviations
    if np.linalg.matrix_rank(standard) < X.shape[1]:
        raise ValueError("The mahalanobis metric needs linearly independent columns, or VI.")
    inverse = np.linalg.inv(np.atleast_2d(np.cov(standard.T)))
    return Metric(metric.name, {"VI": inverse / deviations / deviations[:, None]})


def require_dense(X: Array, copies: int, device: Device) -> None:
    job = f"This metric, which makes a sparse {X.shape[0]:,} x {X.shape[1]:,} matrix dense,"
    size = 8 * copies * math.prod(X.shape)
    require_if_large(size, device, job, "Use the cosine or Euclidean metric")


def densified(X: Array, device: Device, dtype: DTypeLike | None) -> Array:
    """`X` as a dense array on the device."""
    if sp.issparse(X):
        require_dense(X, _DENSE_COPIES, device)
        X = X.toarray()
    return device.asarray(X) if dtype is None else cast(X, dtype, device)
