"""How faithful an embedding is: its figures and its given distances."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpudr import metrics
from gpudr._algorithms.pairwise.input import DistanceInput, read_distance_input, with_order
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._plotting.arguments import read_coordinates
from gpudr._runtime.job import job


def figure_of(
    name: str, X: Any, Y: np.ndarray, model: Any, metric: Any, k: int, backend: str | None
) -> str:
    options: dict[str, Any] = {"metric": metric, "backend": backend}
    words = name.replace("_", " ")
    if name == "stress":
        ordinal = not getattr(model, "metric_mds", True)
        options |= {"normalized": True, "metric_mds": not ordinal}
        options["ties"] = getattr(model, "ties", "primary")
        words = "non-metric Stress-1" if ordinal else "Stress-1"
    elif name != "residual_variance":
        options["n_neighbors"] = k
    return f"{words} {getattr(metrics, name)(X, Y, **options):.3f}"


@contextmanager
def given_distances(
    X: Any, Y: Any, metric: Any, weights: Any, backend: str | None
) -> Iterator[tuple[DistanceSource, DistanceSource | None, np.ndarray]]:
    """The given distances, their weights, and the embedding."""
    if Y is None:
        points = read_coordinates(X).points
        n, fitted = len(points), X._input
        with job(backend or X.backend, fitted.device, n * 1e4) as device:
            given = DistanceInput(replace(fitted, index=getattr(X, "sample_names_", None)), None, n)
            yield X._distances(device), given.weights(weights, device), points
        return
    params = None
    if metric is None:
        metric, params = getattr(Y, "metric", "euclidean"), getattr(Y, "metric_params", None)
        params = with_order(metric, getattr(Y, "p", 2), params)
    given = read_distance_input(X, metric, params)
    points = read_coordinates(Y, given, order=given.data.index).points
    with job(backend, given.data.device, given.n * 1e3) as device:
        yield given.source(device, missing=True), given.weights(weights, device), points
