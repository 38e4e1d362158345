"""Stress MDS from start to finish, and the stress of any map."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.graph.connect import DisconnectedError
from gpudr._algorithms.graph.input import GraphInput
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.outliers import sampled_rows, typical_in
from gpudr._algorithms.pairwise.passes import Passes, warn_not_spread
from gpudr._algorithms.pairwise.points import FittedPoints, PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.descents import StressOptions, random_starts
from gpudr._algorithms.stress.dissimilarities import FAR, Dissimilarities, Weighting, among
from gpudr._algorithms.stress.far_points import has_far_points, search_with_far_points
from gpudr._algorithms.stress.initialization import by_axis, principal_axes
from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.stress.out_of_sample import StressModel
from gpudr._algorithms.stress.search import search
from gpudr._algorithms.stress.transformations.base import Evaluation, Stress, Transformation
from gpudr._algorithms.tables.precomputed import read_precomputed
from gpudr._algorithms.units import in_units, unit_for
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.inputs.input import Data, Input, naming_rows_of
from gpudr._runtime.inputs.names import as_array
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import generator

_COPIES = 40  # of the map, most of them in the history of L-BFGS
_MORE = "Raise n_landmarks, or leave it out."


@dataclass(frozen=True)
class Solution:
    stress: float
    per_point: Array
    iterations: int
    converged: bool


def fit_stress(
    data: DistanceInput,
    weights: Data,
    start: np.ndarray | None,
    options: StressOptions,
    device: Device,
) -> tuple[StressModel, Solution]:
    """From `start` if there is one, and else from those that the options name."""
    options.transformation.require_memory(options.n_landmarks or data.n, device)
    require_embedding(data.n, options.k, _COPIES, device)
    points = data.own_points()
    source = data.source(device, missing=True, points=points)
    if options.n_landmarks:
        model, solution = _fit_landmarks(data, source, points, start, options)
    else:
        model, solution = _fit_all(source, data.weights(weights, device), start, options)
    Y = model.embedding
    if start is None and options.solver != "smacof":
        Y = principal_axes(Y, source.dtype)
    graph = data.graph if isinstance(data, GraphInput) else None
    return replace(model, points=points, embedding=Y, graph=graph), solution


def _fit_all(
    source: DistanceSource,
    weights: DistanceSource | None,
    start: np.ndarray | None,
    options: StressOptions,
) -> tuple[StressModel, Solution]:
    transformation = options.transformation
    weighting = options.weighting
    dissimilarities = Dissimilarities(source, weights, weighting, transformation.sorts_pairs)
    starts = random_starts(dissimilarities, options) if options.init == "random" else None
    starts = starts if start is None else [start]
    is_local = transformation.sorts_pairs or weights or source.missing or options.n_landmarks
    if is_local:
        warn_not_spread("MDS that is non-metric, weighted, has missing pairs or has landmarks")
    with Passes(dissimilarities, spread=not is_local) as passes:
        objective = Objective(dissimilarities, passes, transformation)
        if has_far_points(dissimilarities, options.solver):
            best = search_with_far_points(objective, starts, options)
        else:
            best = search(objective, starts, options)
        fit = best.fit
        fitted = objective.stress.refit(fit.Y)
        fitted.warn_if_degenerate(fit)
        stress = _reported(fitted, fit, options.normalized, fitted.unit, dissimilarities)
    curve = fitted.curve(steps=True)
    model = StressModel(
        None,
        source.dtype,
        to_host(fit.Y).T * fitted.unit,
        dissimilarities.unit,
        dissimilarities.typical,
        weighting,
        curve and (curve[0], curve[1] * fitted.unit),
    )
    per_point = fit.per_point / (2 * fit.stress or 1.0) * stress
    return model, Solution(stress, per_point, best.iterations, best.converged)


def _fit_landmarks(
    data: DistanceInput,
    source: DistanceSource,
    points: FittedPoints | None,
    start: np.ndarray | None,
    options: StressOptions,
) -> tuple[StressModel, Solution]:
    """Stress is a mean over pairs, so the landmarks are a plain random sample."""
    device = source.device
    rng = generator(options.random_state)
    index = np.sort(rng.choice(data.n, options.n_landmarks, replace=False))
    if points is None:
        job = f"The distances from {len(index):,} landmarks to {data.n:,} points"
        require_if_large(len(index) * data.n * source.dtype.itemsize, device, job, "Use fewer")
        rows = source.matrix(index)
        table = Input(device.take(rows, index, axis=1), "X", device)
        if source.missing:
            _require_a_known_distance(rows, data.data, device)
        landmarks: DistanceSource = read_precomputed(table, device, absent="nan")
        everyone = Input(rows.T, "X", device)
    else:
        landmarks = among(source, index)
        everyone = data.data
    labels = index if data.data.index is None else as_array(data.data.index)[index]
    start = None if start is None else start[index]
    try:
        with naming_rows_of(Input(index, "X", index=labels)):
            model, solution = _fit_all(landmarks, None, start, options)
    except DisconnectedError:
        raise DisconnectedError(f"The known pairs do not connect the landmarks. {_MORE}") from None
    alone = replace(model, points=points and points.take(index), landmarks=np.arange(len(index)))
    with np.errstate(over="ignore", invalid="ignore"):
        Y = to_host(alone.transform(everyone, device))
    is_placed = np.isfinite(Y).all(axis=1)
    if not is_placed.all():
        row = data.data.row(int(is_placed.argmin()))
        raise ValueError(f"In X, {row} lies too far from the landmarks. Correct or remove it.")
    Y[index] = model.embedding
    per_point = np.zeros(data.n)
    per_point[index] = to_host(solution.per_point)
    return replace(model, embedding=Y, landmarks=index), replace(solution, per_point=per_point)


def _require_a_known_distance(rows: Array, data: Input, device: Device) -> None:
    is_lost = to_host(device.xp.all(device.xp.isnan(rows), axis=0))
    if is_lost.any():
        row = data.row(int(is_lost.argmax()))
        raise DisconnectedError(f"In X, {row} has no known distance to a landmark. {_MORE}")


def stress_of_map(
    source: DistanceSource,
    weights: DistanceSource | None,
    weighting: Weighting,
    embedded: PointDistances,
    transformation: Transformation,
    normalized: bool,
) -> float:
    """Against the disparities that suit this map best."""
    transformation.require_memory(source.n, source.device)
    # Beside a far point in the map, float32 would lose the other points' pairs.
    has_far_point = embedded.extent > FAR * typical_in(embedded.rows(sampled_rows(embedded.n)))
    float64 = transformation.sorts_pairs or has_far_point
    dissimilarities = Dissimilarities(source, weights, weighting, float64)
    unit = dissimilarities.unit if transformation.keeps_units else unit_for(embedded.extent)
    Y = in_units(by_axis(embedded.X, source.device), unit)
    stress = transformation.stress(dissimilarities, Passes(dissimilarities, reuse=False))
    fitted = stress.refit(Y, normalize=False)
    return _reported(fitted, fitted(Y), normalized, unit, dissimilarities)


def _reported(
    fitted: Stress, fit: Evaluation, normalized: bool, unit: float, dissimilarities: Dissimilarities
) -> float:
    """Stress-1, Sammon's error, or raw stress for a map in this `unit`."""
    if normalized:
        return math.sqrt(fit.stress / fit.norm) if fit.norm else math.inf if fit.stress else 0.0
    if dissimilarities.weighting == "sammon":
        # It is over the sum of w δ², which is a collapsed map's stress.
        return fit.stress / (fitted(0 * fit.Y).stress or 1.0)
    if dissimilarities.weighting == "elastic":
        unit /= dissimilarities.unit
    return fit.stress * unit * unit * dissimilarities.weight_unit
