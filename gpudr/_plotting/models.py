"""What a picture says of a fitted estimator, which may be another library's."""

from typing import Any, TypeAlias

from sklearn.pipeline import Pipeline

from gpudr._algorithms.pairwise.input import with_order
from gpudr._algorithms.pairwise.metrics import MetricName, MetricParams
from gpudr._estimators.mds import MDS
from gpudr._runtime.devices.device import to_host

Model: TypeAlias = Any  # a fitted estimator, or None

_AXIS_NAMES = {"PCA": "PC", "ClassicalMDS": "PCoA", "KernelPCA": "Kernel PC", "TSNE": "t-SNE"}
_WEIGHTED_STRESS = {"sammon": "Sammon's error", "elastic": "elastic stress"}


def last_step(model: Model) -> Model:
    return model[-1] if isinstance(model, Pipeline) else model


def own_metric(model: Model) -> tuple[MetricName, MetricParams | None]:
    """With its parameters. It is Euclidean for whatever names none."""
    if not hasattr(model, "fit") or not hasattr(model, "metric"):
        return "euclidean", None
    params = getattr(model, "metric_params", None)
    return model.metric, with_order(model.metric, getattr(model, "p", 2), params)


def axis_names(model: Model, count: int) -> list[str]:
    """As in "PCoA 1 (39.9%)"."""
    method = type(model).__name__
    method = _AXIS_NAMES.get(method, method) if getattr(model, "metric_mds", True) else "NMDS"
    names = [f"{method} {k + 1}" for k in range(count)]
    if not hasattr(model, "explained_variance_ratio_"):
        return names
    shares = to_host(model.explained_variance_ratio_)
    return [f"{name} ({share:.1%})" for name, share in zip(names, shares, strict=False)]


def stress_1_name(metric_mds: bool, transformation: str = "ratio") -> str:
    if not metric_mds:
        return "non-metric Stress-1"
    return "Stress-1" if transformation == "ratio" else f"{transformation} Stress-1"


def stress_name(model: MDS) -> str:
    """What its `stress_` is."""
    transformation = model.transformation
    normalized = model.normalized_stress
    if normalized == "auto":
        normalized = not model.metric_mds or transformation != "ratio"
    if normalized:
        return "weighted " * bool(model.weighting) + stress_1_name(model.metric_mds, transformation)
    return _WEIGHTED_STRESS.get(model.weighting or "", "raw stress")


def stress_caption(model: MDS, width: int) -> str:
    """For a picture of `width` of its components."""
    name, k = stress_name(model), model.embedding_.shape[1]
    digits = ".3f" if "Stress-1" in name else ".4g"
    words = f"{name} {model.stress_:{digits}}" + f" in {k} dimensions" * (width < k)
    landmarks = model._model.landmarks
    return words if landmarks is None else f"{words} among {len(landmarks):,} landmarks"


def map_caption(model: Model, width: int) -> list[str]:
    return [stress_caption(model, width)] if isinstance(model, MDS) else []
