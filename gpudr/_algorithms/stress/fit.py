"""Stress MDS from start to finish, and the stress of any map."""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.outliers import sampled_rows, typical_in
from gpudr._algorithms.pairwise.passes import Passes, warn_not_spread
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.dissimilarities import FAR, Dissimilarities
from gpudr._algorithms.stress.far_points import has_far_points, search_with_far_points
from gpudr._algorithms.stress.initialization import by_axis
from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.stress.out_of_sample import StressModel
from gpudr._algorithms.stress.search import Init, StressOptions, random_starts, search
from gpudr._algorithms.stress.transformations.base import Evaluation, Transformation
from gpudr._algorithms.stress.transformations.monotone import TieRule
from gpudr._algorithms.stress.transformations.ordinal import Ordinal
from gpudr._algorithms.stress.transformations.ratio import Ratio
from gpudr._algorithms.units import in_units
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.inputs.read import Data

__all__ = ["Init", "StressOptions", "fit_stress", "stress_of_map"]

_COPIES = 40  # of the map, most of them in the history of L-BFGS


@dataclass(frozen=True)
class Solution:
    embedding: Array
    stress: float
    per_point: Array
    iterations: int
    converged: bool


def select_transformation(ties: TieRule | None) -> Transformation:
    return Ordinal(ties) if ties else Ratio()


def fit_stress(
    data: DistanceInput,
    weights: Data,
    start: np.ndarray | None,
    options: StressOptions,
    device: Device,
) -> tuple[StressModel, Solution]:
    """From `start` if there is one, and else from those that the options name."""
    transformation = select_transformation(options.ties)
    transformation.require_memory(data.n, device)
    require_embedding(data.n, options.k, _COPIES, device)
    points = data.own_points()
    dissimilarities = Dissimilarities(
        data.source(device, missing=True, points=points),
        data.weights(weights, device),
        sammon=options.sammon,
        float64=transformation.sorts_pairs,
    )
    starts = random_starts(dissimilarities, options) if options.init == "random" else None
    starts = starts if start is None else [start]
    is_local = transformation.sorts_pairs or dissimilarities.weights or dissimilarities.missing
    if is_local:
        warn_not_spread("MDS that is non-metric, weighted or has missing pairs")
    with Passes(dissimilarities, spread=not is_local) as passes:
        objective = Objective(dissimilarities, passes, transformation)
        if has_far_points(dissimilarities, options.solver):
            best = search_with_far_points(objective, starts, options)
        else:
            best = search(objective, starts, options)
        fit = best.fit
        fitted = objective.stress.refit(fit.Y)
        fitted.warn_if_degenerate(fit)
        stress = _reported(fit, options.normalized, objective.unit, dissimilarities.weight_unit)
        if options.sammon and not options.normalized:
            # Sammon's error is over the sum of w δ², which is a collapsed map's stress.
            stress = fit.stress / (fitted(0 * fit.Y).stress or 1.0)
    per_point = fit.per_point / (2 * fit.stress or 1.0) * stress
    Y = fit.Y.T * objective.unit
    model = StressModel(
        points,
        data.data.dtype,
        np.array(to_host(Y), np.float64),
        dissimilarities.unit,
        dissimilarities.typical,
        options.sammon,
        fitted.curve(),
    )
    return model, Solution(Y, stress, per_point, best.iterations, best.converged)


def stress_of_map(
    source: DistanceSource,
    weights: DistanceSource | None,
    embedded: PointDistances,
    ties: TieRule | None,
    normalized: bool,
) -> float:
    """With `ties`, it is non-metric."""
    transformation = select_transformation(ties)
    transformation.require_memory(source.n, source.device)
    # Beside a far point in the map, float32 would lose the other points' pairs.
    has_far_point = embedded.extent > FAR * typical_in(embedded.rows(sampled_rows(embedded.n)))
    float64 = transformation.sorts_pairs or has_far_point
    dissimilarities = Dissimilarities(source, weights, sammon=False, float64=float64)
    unit = dissimilarities.unit if transformation.keeps_units else 1.0
    Y = in_units(by_axis(embedded.X, source.device), unit)
    stress = transformation.stress(dissimilarities, Passes(dissimilarities, reuse=False))
    fit = stress.refit(Y, normalize=False)(Y)
    return _reported(fit, normalized, unit, dissimilarities.weight_unit)


def _reported(fit: Evaluation, normalized: bool, unit: float, weight_unit: float) -> float:
    """Stress-1, or raw stress in the input's units."""
    if not normalized:
        return fit.stress * unit * unit * weight_unit
    if not fit.norm:
        return math.inf if fit.stress else 0.0
    return math.sqrt(fit.stress / fit.norm)
