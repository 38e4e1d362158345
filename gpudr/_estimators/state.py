"""The pickle format: the only code that knows the stored keys.

A model is stored as plain values and NumPy arrays, so that the classes inside gpudr are free to
change. A change to the keys needs a new FORMAT_VERSION, a migration, and new files in
tests/data/pickles.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.classical.double_centering import Squares
from gpudr._algorithms.classical.euclidean import EuclideanModel
from gpudr._algorithms.classical.fit import ClassicalModel
from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.graph.build import NeighborRule
from gpudr._algorithms.graph.shortcuts import Hops
from gpudr._algorithms.isomap import IsomapModel
from gpudr._algorithms.kernel_pca.fit import KernelModel, LinearProjection, Projection
from gpudr._algorithms.kernel_pca.functions import Kernel
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pca.model import GradedAxes, PCAModel
from gpudr._algorithms.pca.projection import Origin
from gpudr._algorithms.pca.summaries import FactorSummary, Resumable, ScatterSummary, Summary
from gpudr._algorithms.stress.out_of_sample import StressModel
from gpudr._runtime.devices.device import Array, to_host_deeply
from gpudr._runtime.inputs.input import Input

FORMAT_VERSION = 2

Stored = dict[str, Any]
Model = PCAModel | EuclideanModel | ClassicalModel | StressModel | IsomapModel | KernelModel


def to_pickle(attributes: Stored) -> Stored:
    """From an estimator's attributes. The caller's table and the n x n matrices are left out."""
    state = {name: value for name, value in attributes.items() if name not in _NOT_STORED}
    if "_model" in attributes:
        fitted: Input = attributes["_input"]
        labels = None if fitted.columns is None else list(map(str, fitted.columns))
        state["_model"] = {"labels": labels, "dtype": fitted.dtype.name}
        if "_embedding" in attributes:
            state["_model"]["embedding"] = attributes["_embedding"]
        state["_model"] |= _store_model(attributes["_model"])
    return to_host_deeply(state) | {"_format_version": FORMAT_VERSION}


def from_pickle(state: Stored) -> Stored:
    """To an estimator's attributes."""
    attributes = dict(state)
    version = attributes.pop("_format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this gpudr reads up to "
            f"{FORMAT_VERSION}. Upgrade gpudr."
        )
    if "_model" not in attributes:
        return attributes
    stored = attributes["_model"]
    for older in range(version, FORMAT_VERSION):
        stored = _MIGRATIONS[older](stored)
    attributes["_model"] = _load_model(stored)
    attributes["_input"] = Input(np.empty(0, stored["dtype"]), "X", columns=stored["labels"])
    if "embedding" in stored:
        attributes["_embedding"] = stored["embedding"]
    return attributes


def _from_format_1(stored: Stored) -> Stored:
    """It had nothing special for huge values, no pruning, and no graphs or landmarks in MDS."""
    if "placing" in stored:
        newer = {"elastic": False, "landmarks": None, "graph": None}
        return stored | {"placing": stored["placing"] | newer}
    if "rule" in stored:
        stored = stored | {"hops": None}
    if "gower" in stored:
        return stored | {"gower": stored["gower"] | {"in_float64": False}}
    if "linear" in stored:
        return stored | {"linear": stored["linear"] | {"tail": None}}
    return stored | {"graded": None} if "summary" in stored else stored


_NOT_STORED = ("_input", "_embedding", "_table", "_matrix")
_MIGRATIONS: dict[int, Callable[[Stored], Stored]] = {1: _from_format_1}


def _store_model(model: Model) -> Stored:
    if isinstance(model, PCAModel):
        graded = model.graded
        return {
            "error": model.mean_error,
            "spread": model.column_std,
            "summary": _store_summary(model.summary),
            "graded": graded
            and _store_linear(graded.origin, graded.W) | {"deviations": graded.std},
        }
    stored = _store_points(model.points)
    if isinstance(model, KernelModel):
        return stored | _store_kernel(model.kernel, model.projection)
    if isinstance(model, EuclideanModel):
        return stored | {
            "linear": _store_linear(model.origin, model.W),
            "fit": model.goodness_of_fit,
        }
    if isinstance(model, StressModel):
        return stored | {
            "placing": {
                "unit": model.unit,
                "extent": model.typical,
                "sammon": model.weighting == "sammon",
                "elastic": model.weighting == "elastic",
                "curve": model.curve,
                "landmarks": model.landmarks,
                "graph": _store_matrix(model.graph),
            }
        }
    stored |= {"gower": _store_gower(model.gower), "landmarks": model.landmarks}
    if isinstance(model, ClassicalModel):
        return stored | {"shares": model.explained_variance_ratio, "fit": model.goodness_of_fit}
    rule = model.rule
    return stored | {
        "graph": _store_matrix(model.graph),
        "rule": {"k": rule.k, "radius": rule.radius, "disconnected": rule.disconnected},
        "hops": model.hops.from_pivots if model.hops else None,
    }


def _load_model(stored: Stored) -> Model:
    if "summary" in stored:
        graded = stored["graded"]
        graded = graded and GradedAxes(*_load_linear(graded), graded["deviations"])
        return PCAModel(stored["error"], stored["spread"], _load_summary(stored["summary"]), graded)
    points = _load_points(stored)
    dtype = np.dtype(stored["dtype"])
    if "kernel" in stored:
        return _load_kernel(stored, points)
    if "linear" in stored:
        return EuclideanModel(points, *_load_linear(stored["linear"]), stored["fit"])
    if "placing" in stored:
        placing = stored["placing"]
        return StressModel(
            points,
            dtype,
            stored["embedding"],
            placing["unit"],
            placing["extent"],
            "sammon" if placing["sammon"] else "elastic" if placing["elastic"] else None,
            placing["curve"],
            placing["landmarks"],
            _load_matrix(placing["graph"]),
        )
    gower = _load_gower(stored["gower"])
    if "shares" in stored:
        return ClassicalModel(
            points, dtype, gower, stored["landmarks"], stored["shares"], stored["fit"]
        )
    rule = stored["rule"]
    rule = NeighborRule(rule["k"], rule["radius"], rule["disconnected"])
    hops = None if stored["hops"] is None else Hops(stored["hops"])
    graph = _load_matrix(stored["graph"])
    return IsomapModel(points, graph, rule, gower, stored["landmarks"], hops)


def _store_points(points: FittedPoints | None) -> Stored:
    if points is None:
        return {"metric": None, "points": None}
    metric = {"name": points.metric.name, "params": points.metric.params}
    return {"metric": metric, "points": _store_matrix(points.X)}


def _load_points(stored: Stored) -> FittedPoints | None:
    metric = stored["metric"]
    if metric is None:
        return None
    return FittedPoints(_load_matrix(stored["points"]), Metric(metric["name"], metric["params"]))


def _store_matrix(X: Array) -> Array | Stored:
    """A sparse matrix as plain arrays, since SciPy's own pickles may change."""
    if not sp.issparse(X):
        return X
    return {"data": X.data, "indices": X.indices, "indptr": X.indptr, "shape": X.shape}


def _load_matrix(stored: np.ndarray | Stored) -> Array:
    if not isinstance(stored, dict):
        return stored
    return sp.csr_array((stored["data"], stored["indices"], stored["indptr"]), stored["shape"])


def _store_gower(gower: Gower) -> Stored:
    return {
        "weights": gower.weights,
        "offset": gower.offset,
        "unit": gower.squares.unit,
        "shift": gower.squares.shift,
        "lift": gower.squares.lift,
        "in_float64": gower.in_float64,
    }


def _load_gower(stored: Stored) -> Gower:
    squares = Squares(stored["unit"], stored["shift"], stored["lift"])
    return Gower(stored["weights"], stored["offset"], squares, stored["in_float64"])


def _store_kernel(kernel: Kernel, projection: Projection | LinearProjection) -> Stored:
    stored = {
        "kernel": kernel.name,
        "gamma": kernel.gamma,
        "degree": kernel.degree,
        "coef0": kernel.coef0,
        "params": kernel.params,
        "expanded": kernel.expanded,
    }
    if isinstance(projection, LinearProjection):
        return stored | {"linear": _store_linear(projection.origin, projection.W)}
    return stored | {
        "weights": projection.weights,
        "offset": projection.offset,
        "computed_in": projection.dtype.name,
    }


def _load_kernel(stored: Stored, points: FittedPoints | None) -> KernelModel:
    numbers = stored["gamma"], stored["degree"], stored["coef0"]
    kernel = Kernel(stored["kernel"], *numbers, stored["params"], stored["expanded"])
    if "linear" in stored:
        return KernelModel(kernel, points, LinearProjection(*_load_linear(stored["linear"])))
    dtype = np.dtype(stored["computed_in"])
    return KernelModel(kernel, points, Projection(stored["weights"], stored["offset"], dtype))


def _store_linear(origin: Origin, W: np.ndarray) -> Stored:
    return {
        "mean": origin.mean,
        "error": origin.mean_error,
        "spread": origin.column_std,
        "tail": origin.tail,
        "W": W,
    }


def _load_linear(stored: Stored) -> tuple[Origin, np.ndarray]:
    return Origin(stored["mean"], stored["error"], stored["spread"], stored["tail"]), stored["W"]


def _store_summary(summary: Resumable | None) -> Stored | None:
    if isinstance(summary, Summary):
        return {
            "n": summary.n,
            "shift": summary.shift,
            "rows": summary.rows,
            "sizes": summary.sizes,
        }
    if not isinstance(summary, FactorSummary | ScatterSummary):
        return None
    stored = {"n": summary.n, "shift": summary.shift, "rest": summary.rest}
    if isinstance(summary, FactorSummary):
        return stored | {"factor": summary.factor}
    return stored | {"scatter": summary.scatter, "unit": summary.unit}


def _load_summary(stored: Stored | None) -> Resumable | None:
    if stored is None:
        return None
    if "rows" in stored:
        return Summary(stored["n"], stored["shift"], stored["rows"], stored["sizes"])
    mean = stored["n"], stored["shift"], stored["rest"]
    if "factor" in stored:
        return FactorSummary(*mean, stored["factor"])
    return ScatterSummary(*mean, stored["scatter"], stored["unit"])
