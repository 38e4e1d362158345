"""The Shepard plot: the distance in the map of each pair of points, against the given one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpudr._algorithms.graph.input import read_distances_or_graph
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.metrics import MetricName
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.transformations.monotone import TieRule, monotone_fit
from gpudr._estimators.mds import MDS
from gpudr._plotting.arguments import distances_seen_by, read_coordinates
from gpudr._plotting.canvas import Style, add_legend, add_note, count_of, marker_look
from gpudr._plotting.models import Model, stress_1_name, stress_caption, stress_name
from gpudr._plotting.sampling import sample_pairs
from gpudr._runtime.config import Backend
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.job import job
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_STEPS = 200
_FEW_PAIRS = 500  # which are drawn nearly opaque


class Pairs(NamedTuple):
    given: np.ndarray
    embedded: np.ndarray
    weights: np.ndarray
    total: int  # of which these are some


class Fit(NamedTuple):
    """The line that the pairs should lie on."""

    name: str
    curve: tuple[np.ndarray, np.ndarray]
    stress_name: str
    stress: float


def read_pairs(
    X: Model | Data,
    Y: Model | Data,
    metric: MetricName | None,
    weights: Data,
    most: int,
    rng: np.random.Generator,
    backend: Backend | None,
) -> Pairs:
    with _distances(X, Y, metric, weights, backend) as (source, weighing, points):
        i, j, given, w = sample_pairs(source, weighing, most, rng)
    embedded = np.hypot.reduce(np.abs(points[i] - points[j]), axis=1)
    return Pairs(given, embedded, w, math.comb(len(points), 2))


@contextmanager
def _distances(
    X: Model | Data, Y: Model | Data, metric: MetricName | None, weights: Data, backend: str | None
) -> Iterator[tuple[DistanceSource, DistanceSource | None, np.ndarray]]:
    """The given distances, their weights, and the embedding."""
    if Y is None:
        points, _, names, model, _ = read_coordinates(X)
        n = len(points)
        with job(backend or model.backend, model._input.device, n * tuning.ROW_WORK) as device:
            given = DistanceInput(replace(model._input, index=names), None, n)
            yield model._distances(device), given.weights(weights, device), points
        return
    given = distances_seen_by(Y, X) if metric is None else read_distances_or_graph(X, metric, None)
    transforms = hasattr(Y, "fit") and not hasattr(Y, "embedding_")
    points = read_coordinates(Y, X if transforms else None, order=given.data.index).points
    if len(points) != given.n:
        raise ValueError(f"X has {given.n} samples, but Y has {len(points)}.")
    with job(backend, given.data.device, given.n * tuning.SHEPARD_POINTS) as device:
        yield given.source(device, missing=True), given.weights(weights, device), points


def fit_pairs(pairs: Pairs, metric_mds: bool, ties: TieRule, model: Model) -> Fit:
    """An interval or a spline is the `model`'s own. A monotone fit is that of these pairs."""
    given, embedded, weights, _ = pairs
    if metric_mds and isinstance(model, MDS) and model.transformation != "ratio":
        steps = np.linspace(given.min(), given.max(), _CURVE_STEPS)
        disparities, heights = map(model._model.disparities, (given, steps))
        # A model holds its disparities' mean square fixed, where Kruskal takes least squares.
        shape = weights * disparities / (disparities.max() or 1.0)
        factor = (shape @ embedded) / (shape @ disparities or 1.0)
        stress = _stress_1(embedded, factor * disparities, weights)
        name = stress_1_name(metric_mds, model.transformation)
        return Fit(f"{model.transformation} fit", (steps, factor * heights), name, stress)
    name = stress_1_name(metric_mds)
    if metric_mds:
        ends = np.array([0, max(given.max(), embedded.max())])
        return Fit("equal distance", (ends, ends), name, _stress_1(embedded, given, weights))
    order = np.lexsort((embedded, given))
    curve = monotone_fit(given, embedded, weights, ties)
    return Fit("monotone fit", curve, name, _stress_1(embedded[order], curve[1], weights[order]))


def _stress_1(distances: np.ndarray, disparities: np.ndarray, weights: np.ndarray) -> float:
    unit = max(distances.max(), disparities.max()) or 1.0
    misfit = weights @ ((distances - disparities) / unit) ** 2
    norm = weights @ (distances / unit) ** 2
    return math.sqrt(misfit / norm) if norm else math.inf if misfit else 0.0


def draw_shepard(ax: Axes, pairs: Pairs, fit: Fit, model: MDS | None, style: Style) -> None:
    """With the stress of these pairs; or that of the `model`, whose own fit is drawn."""
    count = len(pairs.given)
    style.setdefault("alpha", 0.8 if count < _FEW_PAIRS else 0.3)
    ax.scatter(pairs.given, pairs.embedded, **marker_look(count, style) | style)
    steps = "steps-post" if fit.name == "monotone fit" else "default"
    lines = ax.plot(*fit.curve, color="C3", linewidth=1, drawstyle=steps)
    scope = " in these pairs" * (count < pairs.total)
    figures = {fit.stress_name: f"{fit.stress_name} {fit.stress:.3f}{scope}"}
    if model is not None:
        figures[stress_name(model)] = stress_caption(model, model.embedding_.shape[1])
    font = {"title_fontsize": "small", "fontsize": "small", "alignment": "left"}
    add_legend(ax, lines, [fit.name], title="\n".join(figures.values()), loc="upper left", **font)
    add_note(ax, count_of(count, pairs.total, "pairs"))
