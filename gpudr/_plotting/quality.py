"""The figures above each panel of `plot.compare`, and the distances that they refer to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpudr import metrics
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.graph.input import GraphInput, is_shortest_path, read_distances_or_graph
from gpudr._algorithms.pairwise.input import DistanceInput, is_precomputed, read_distance_input
from gpudr._algorithms.pairwise.metrics import Metric, MetricName, MetricParams
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._estimators.isomap import Isomap
from gpudr._estimators.mds import MDS
from gpudr._estimators.proximity import ProximityEstimator
from gpudr._plotting.arguments import Coordinates, distances_seen_by, read_coordinates
from gpudr._plotting.models import (
    Model,
    last_step,
    own_metric,
    stress_1_name,
    stress_caption,
    stress_name,
)
from gpudr._plotting.sampling import between, sample
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import HOST, device_of
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.inputs.names import match
from gpudr._runtime.inputs.read import is_instance, read, read_points
from gpudr._runtime.job import job
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import generator
from gpudr._tuning import plots as tuning

MEASURES = "trustworthiness", "continuity", "stress", "residual_variance"
_BY_RANK = MEASURES[:2]
_KEEP_DISTANCES = "PCA", "ClassicalMDS", "MDS"  # stress says nothing of t-SNE or kernel PCA
_METRIC_NAMES = {"Braycurtis": "Bray-Curtis", "Sqeuclidean": "squared Euclidean"}
_SAME_STRESS = 1e-3  # relative


class Reference(NamedTuple):
    """The distances among some points, as the functions of `gpudr.metrics` take them."""

    name: str
    values: Data
    metric: MetricName
    params: MetricParams | None
    missing: bool

    def measure(self, name: str, Y: np.ndarray, **options: object) -> float:
        function = getattr(metrics, name)
        return function(self.values, Y, metric=self.metric, metric_params=self.params, **options)


def read_data(X: Data, metric: MetricName | None, models: list[Model]) -> DistanceInput:
    """With no `metric`, `X` is a table or a graph if some estimator took one and `X` can be one."""
    if metric is not None:
        return read_distances_or_graph(X, metric, None)
    steps = [last_step(model) for model in models if hasattr(model, "fit")]
    on_graphs = [step for step in steps if is_shortest_path(own_metric(step)[0])]
    on_pairs = on_graphs + [step for step in steps if is_precomputed(own_metric(step)[0])]
    if not on_pairs or _are_features(X, on_pairs[0], [s for s in steps if s not in on_pairs]):
        data = read_points(X, min_rows=2)  # it may have gaps that a pipeline fills
        return DistanceInput(data, Metric("euclidean"), data.shape[0], X)
    if on_graphs:
        return read_distances_or_graph(X, "shortest_path", None)
    is_graph = sp.issparse(X) or is_instance(X, "networkx", "Graph")
    return read_distance_input(X, "precomputed", None, graph=is_graph)


def _are_features(X: Data, on_table: Model, on_features: list[Model]) -> bool:
    try:
        shape = read(X, lazy=True).shape
    except ValueError:  # names among the numbers, or a graph
        return False
    n = on_table.n_features_in_
    if len(shape) != 2 or shape[0] != n:
        return False
    return shape[1] != n or any(step.n_features_in_ == n for step in on_features)


def read_maps(named: list[tuple[object, Model | Data]], given: DistanceInput) -> list[Coordinates]:
    """All in one order: that of the data's names, or else of the first map that has any."""
    names, maps = given.data.names, []
    for key, item in named:
        transforms = hasattr(item, "fit") and not hasattr(item, "embedding_")
        owner = f"embeddings[{key!r}]"
        found = read_coordinates(item, given.argument if transforms else None, owner, names)
        if len(found.points) != given.n:
            raise ValueError(f"X has {given.n} samples, but {owner} has {len(found.points)}.")
        names = found.sample_names if names is None else names
        maps.append(found)
    return [each._replace(sample_names=names) for each in maps]


@dataclass(frozen=True)
class Judge:
    """Measures maps of the `given` data, in the `chosen` points."""

    given: DistanceInput
    own_distances: bool  # whether an estimator is measured against those that it was fitted to
    measures: Sequence[str] | None
    n_neighbors: int
    chosen: np.ndarray
    backend: Backend | None

    def lines(self, item: Model | Data, shown: Coordinates) -> list[str]:
        if self.measures is not None and not self.measures:
            return []
        is_own = self.own_distances and isinstance(shown.model, ProximityEstimator)
        reference = self._fitted(shown) if is_own else self._of_data(item)
        has_geodesics = is_own and isinstance(shown.model, Isomap)
        measures = self.measures
        if measures is None:
            kind = type(last_step(item)).__name__
            keeps_distances = has_geodesics or kind in _KEEP_DISTANCES or not hasattr(item, "fit")
            can_rank = not reference.missing and self.given.n > 2
            measures = [*_BY_RANK] * can_rank + ["stress"] * (keeps_distances or not can_rank)
        lines = [f"{reference.name} distances"]
        for measure in measures:
            if has_geodesics and measure not in _BY_RANK:
                lines.append(self._along_geodesics(measure, shown))
            elif measure == "stress" and is_own and isinstance(shown.model, MDS):
                lines.append(self._stress_of_mds(reference, shown))
            else:
                Y = shown.points[self.chosen]
                lines.append(self._figure(measure, reference, Y, last_step(item)))
        if len(self.chosen) < self.given.n:
            lines.append(f"measured on {len(self.chosen):,} points")
        return lines

    def _figure(self, measure: str, reference: Reference, Y: np.ndarray, model: Model) -> str:
        options: dict[str, object] = {"backend": self.backend}
        words = measure.replace("_", " ")
        if measure == "stress":
            metric_mds = getattr(model, "metric_mds", True)
            ties = getattr(model, "ties", "primary")
            transformation = getattr(model, "transformation", "ratio")
            options |= {"metric_mds": metric_mds, "ties": ties, "transformation": transformation}
            options["normalized"] = True
            words = stress_1_name(metric_mds, transformation)
        elif measure in _BY_RANK:
            options["n_neighbors"] = min(self.n_neighbors, (len(Y) - 1) // 2)
        return f"{words} {reference.measure(measure, Y, **options):.3f}"

    def _stress_of_mds(self, reference: Reference, shown: Coordinates) -> str:
        """Its own `stress_`, unless that is of another map, or is raw and can be made Stress-1."""
        model, Y = shown.model, shown.points[self.chosen]
        is_own = Y.shape[1] == model.embedding_.shape[1] and model._model.landmarks is None
        if is_own and stress_name(model) == "raw stress":
            # A model does not keep the weights of its fit, but they show in its stress.
            raw = reference.measure("stress", Y, backend=self.backend)
            rounding = _SAME_STRESS**2 * len(Y) ** 2 * Y.var(axis=0).sum()
            is_unweighted = math.isclose(raw, model.stress_, rel_tol=_SAME_STRESS, abs_tol=rounding)
            is_own = len(Y) == self.given.n and not is_unweighted
        if is_own:
            return stress_caption(model, Y.shape[1])
        return self._figure("stress", reference, Y, model)

    def _along_geodesics(self, measure: str, shown: Coordinates) -> str:
        count = max(tuning.MEASURED_GEODESICS // self.given.n, tuning.FEWEST_MEASURED)
        chosen = self.chosen[sample(len(self.chosen), count, generator(None))]
        reference = self._among(shown, chosen, along_graph=True)
        fewer = f" ({len(chosen):,} points)" * (len(chosen) < len(self.chosen))
        return f"geodesic {self._figure(measure, reference, shown.points[chosen], None)}{fewer}"

    def _fitted(self, shown: Coordinates) -> Reference:
        model = shown.model
        if is_shortest_path(model.metric):
            return self._among(shown, self.chosen, along_graph=True)
        lacks_table = model._model.points is None and model._table is None
        if lacks_table and self.given.metric is None and not self.given.is_graph:
            return self._of_given
        if lacks_table and not isinstance(model, Isomap):
            raise ValueError(
                f"This {type(model).__name__} was pickled without its table of distances. Pass "
                "that table as X, or name a metric."
            )
        return self._among(shown, self.chosen, along_graph=lacks_table)

    def _among(self, shown: Coordinates, chosen: np.ndarray, along_graph: bool) -> Reference:
        """A model's own distances, whose rows may be in another order than the map's."""
        model = shown.model
        rows = match(getattr(model, "sample_names_", None), shown.sample_names, "The estimator")
        rows = chosen if rows is None else rows[chosen]
        with job(self.backend, model._input.device, self.given.n * len(rows)) as device:
            if along_graph:
                return _restricted(model._distances(device), rows)
            return _restricted(ProximityEstimator._distances(model, device), rows)

    def _of_data(self, item: Model | Data) -> Reference:
        if not (self.own_distances and self.given.metric and hasattr(item, "fit")):
            return self._of_given
        reference = self._of(distances_seen_by(item, self.given.argument))
        is_scaled = hasattr(last_step(item), "scale_")
        return reference._replace(name="standardised " * is_scaled + reference.name)

    @cached_property
    def _of_given(self) -> Reference:
        if self.given.is_graph and not isinstance(self.given, GraphInput):
            raise ValueError(
                "X is a graph, so only estimators that were fitted to it can be measured."
            )
        if self.given.metric:
            self.given.data.check_finite()
        return self._of(self.given)

    def _of(self, given: DistanceInput) -> Reference:
        with job(self.backend, given.data.device, given.n * len(self.chosen)) as device:
            return _restricted(given.source(device, missing=True), self.chosen)


def _restricted(source: DistanceSource, rows: np.ndarray) -> Reference:
    if isinstance(source, PointDistances):
        metric, X = source.metric, device_of(source.X).take(source.X, rows)
        name = "custom" if callable(metric.name) else metric.name.capitalize()
        return Reference(
            _METRIC_NAMES.get(name, name), X, metric.name, metric.params or None, False
        )
    what = f"A table of the distances among {len(rows):,} points"
    require_if_large(source.dtype.itemsize * len(rows) ** 2, HOST, what, "Lower max_measured")
    name = "shortest-path" if isinstance(source, Geodesics) else "given"
    return Reference(name, between(source, rows, rows), "precomputed", None, source.missing)
