"""Stress MDS from start to finish: the best of some descents, and what a model keeps of it."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.backend import Array, Place, to_host
from .._runtime.cluster import stays_local
from .descent import Descent, descend
from .distances import in_units
from .ordinal import OrdinalStress
from .placement import place_points
from .starts import classical_starts, known_neighbors, prepared
from .stress import Fit, MetricStress, Targets, sammon_weights


@dataclass
class Solution:
    embedding: Array
    stress: float
    per_point: Array
    iterations: int
    converged: bool
    placing: dict[str, Any]  # the arguments of `placed`


def minimise(
    targets: Targets,
    k: int,
    starts: Iterable[Array] | None,
    *,
    ties: str | None,
    normalized: bool,
    solver: str,
    max_iter: int,
    eps: float,
    verbose: int,
) -> Solution:
    """From each of `starts`, or else from classical scaling. With `ties`, it is non-metric."""
    with ExitStack() as stack:
        stack.enter_context(targets)
        if ties or targets.weights or targets.missing:
            stack.enter_context(
                stays_local("MDS that is non-metric, weighted or has missing pairs")
            )
        known, unit = known_neighbors(targets), targets.unit
        objective: Any = OrdinalStress(targets, ties) if ties else MetricStress(targets)

        def descent(Y: Array, steps: int = max_iter, verbose: int = verbose) -> Descent:
            return descend(objective, prepared(Y, objective), solver, steps, eps, verbose)

        if starts is not None:
            runs = (descent(in_units(Y, unit)) for Y in starts)
            best = min(runs, key=lambda run: run.fit.stress)
        else:
            first, *others = classical_starts(
                targets, known, k, lambda Y: descent(Y, 2, 0).fit.stress
            )
            best = descent(first)
            for Y in others:
                # It must win by more than the stopping rule leaves open, or rounding would
                # choose between two views of one map.
                to_beat = best.fit.stress - 100 * eps * best.fit.norm
                if to_beat > 0 and (run := descent(Y)).fit.stress < to_beat:
                    best = run
        fit = best.fit
        placing = {"unit": unit, "extent": targets.extent, "sammon": targets.sammon, "curve": None}
        if ties:
            objective.refit(fit.Y)
            placing["curve"], unit = objective.curve(), 1.0
        stress = reported_stress(fit, normalized, unit, targets.weight_unit)
        if targets.sammon and not normalized:  # over the sum of w δ², a collapsed map's stress
            stress = fit.stress / (objective(0 * fit.Y).stress or 1.0)
    per_point = fit.per_point / (2 * fit.stress or 1.0) * stress
    return Solution(fit.Y.T * unit, stress, per_point, best.iterations, best.converged, placing)


def reported_stress(fit: Fit, normalized: bool, unit: float, weight_unit: float) -> float:
    if not normalized:
        return fit.stress * unit * unit * weight_unit
    return math.sqrt(fit.stress / fit.norm) if fit.norm else math.inf if fit.stress else 0.0


def placed(
    distances: Array, Y: Array, place: Place, unit: float, extent: float, sammon: bool, curve: Any
) -> Array:
    """New points on the map `Y`, from their `distances` to its points; NaN is unknown."""
    xp = place.xp
    targets = in_units(place.put(distances, np.float64), unit)
    weights = place.put(~xp.isnan(targets), np.float64)
    if not xp.all(xp.any(weights > 0, axis=1)):
        raise ValueError("A new point has no known distance. Give at least one in each row of X.")
    if sammon:
        weights = sammon_weights(targets, extent, place)
        weights = xp.where(xp.any(weights > 0, axis=1, keepdims=True), weights, 1.0)
    if curve is not None:
        (x, y), given = curve, to_host(targets)
        # Beyond the fitted range, in proportion.
        mapped = np.interp(given, x, y) * np.maximum(given / (x[-1] or 1.0), 1)
        targets, unit = place.put(np.where(given == 0, 0, mapped)), 1.0
    centre = xp.mean(Y, axis=0)
    return place_points(targets, weights, in_units(Y - centre, unit), place) * unit + centre
