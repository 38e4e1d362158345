"""Stress MDS from start to finish: the best of some descents, and what a model keeps of it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

import numpy as np
from sklearn.utils import check_random_state

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.graph.connect import DisconnectedError
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.outliers import far_points, sampled_rows, typical_in
from gpudr._algorithms.pairwise.passes import Passes, warn_not_spread
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.dissimilarities import FAR, Dissimilarities
from gpudr._algorithms.stress.far_points import directions, faced, settle, warn_if_blurred
from gpudr._algorithms.stress.initialization import (
    Guide,
    by_coordinate,
    classical_starts,
    known_neighbors,
    lifted,
    parted,
    prepared,
)
from gpudr._algorithms.stress.objective import Evaluation, MetricStress
from gpudr._algorithms.stress.ordinal import OrdinalStress, TieRule, require_ordinal
from gpudr._algorithms.stress.out_of_sample import StressModel
from gpudr._algorithms.stress.solvers import Descent, Objective, SolverName, descend
from gpudr._algorithms.units import in_units
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.inputs.read import Data
from gpudr._runtime.parameters import RandomState

# Times the usual distance, from which the ordinary points are fitted first. SMACOF keeps
# scikit-learn's iterates for as long as those mean anything.
_FITTED_APART = {"lbfgs": FAR, "smacof": 1e6}
_FITTED_TOGETHER = 1e11  # and up to which float64 lets all the points then move at once
_BEYOND_FLOAT64 = 1e100  # and from which Sammon's weights times squares overflow
_START_ERROR = {"float32": 1e-5, "float64": 1e-9}
_COPIES = 40  # of the map, most of them in the history of L-BFGS


Init = Literal["classical_mds", "random"]


@dataclass(frozen=True)
class Solution:
    embedding: Array
    stress: float
    per_point: Array
    iterations: int
    converged: bool


@dataclass(frozen=True)
class StressOptions:
    """How maps in `k` dimensions are sought. With `ties`, they are non-metric."""

    k: int
    ties: TieRule | None
    sammon: bool
    normalized: bool
    init: Init
    n_init: int
    random_state: RandomState
    solver: SolverName
    max_iter: int
    eps: float
    verbose: int

    def objective(self, targets: Dissimilarities, passes: Passes) -> Objective:
        if self.ties:
            return OrdinalStress(targets, passes, self.ties)
        return MetricStress(targets, passes)

    def random_starts(self, targets: Dissimilarities) -> Iterable[Array] | None:
        rng = check_random_state(self.random_state)
        size = targets.extent * targets.unit
        starts = (size * rng.uniform(size=(targets.n, self.k)) for _ in range(self.n_init))
        return starts if self.init == "random" else None

    def descend(self, objective: Objective, Y: Array) -> Descent:
        return descend(objective, Y, self.solver, self.max_iter, self.eps, self.verbose)

    def classical_starts(self, targets: Dissimilarities, objective: Objective) -> list[Array]:
        brief = replace(self, max_iter=2, verbose=0)

        def early_stress(Y: Array) -> float:
            return brief.descend(objective, prepared(Y, objective)).fit.stress

        return classical_starts(
            targets, objective.passes, known_neighbors(targets), self.k, early_stress
        )

    def best_of(self, runs: Iterable[Callable[[], Descent | None]], best: Descent) -> Descent:
        for run in runs:
            # It must win by more than the stopping rule leaves open, or rounding would choose
            # between two views of one map.
            to_beat = best.fit.stress - 100 * self.eps * best.fit.norm
            if to_beat > 0 and (other := run()) and other.fit.stress < to_beat:
                best = other
        return best

    def from_start(
        self,
        targets: Dissimilarities,
        objective: Objective,
        Y: Array,
        error: float,
        guide: Guide = None,
    ) -> Descent:
        Y = parted(prepared(Y, objective), targets, objective, error, guide)

        def in_all_axes() -> Descent | None:
            start = lifted(Y, targets, objective, guide)
            return None if start is None else self.descend(objective, start)

        run = self.descend(objective, Y)
        return run if self.solver == "smacof" else self.best_of([in_all_axes], run)

    def run(
        self, targets: Dissimilarities, objective: Objective, starts: Iterable[Array] | None
    ) -> Descent:
        start_at = partial(self.from_start, targets, objective)
        if starts is not None:
            known_neighbors(targets)  # refuses unconnected groups
            guide = cache(lambda: prepared(self.classical_starts(targets, objective)[0], objective))
            error = _START_ERROR["float64"]
            runs = (start_at(in_units(Y, targets.unit), error, guide) for Y in starts)
            return min(runs, key=lambda run: run.fit.stress)
        error = _START_ERROR[targets.given.dtype.name]
        first, *others = self.classical_starts(targets, objective)
        return self.best_of([partial(start_at, Y, error) for Y in others], start_at(first, error))

    def run_with_far_points(
        self, targets: Dissimilarities, objective: Objective, starts: Iterable[Array] | None
    ) -> Descent:
        far = far_points(targets, FAR * targets.typical)
        if far.all():  # two equal groups, say: the first point's will do
            far = to_host(targets.rows(slice(0, 1)))[0] > FAR * targets.typical
        if not self.ties and targets.extent > _BEYOND_FLOAT64 * targets.typical:
            raise ValueError(
                f"In X, row {far.argmax()} has distances of up to "
                f"{targets.extent * targets.unit:.3g}, and stress cannot hold both those and the "
                "others. Correct or remove it."
            )
        if not 2 <= np.sum(~far) < targets.n:
            return self.run(targets, objective, starts)
        warn_not_spread("MDS with a point far beyond the others")
        ordinary = targets.among(np.flatnonzero(~far), wide=bool(self.ties))
        with Passes(ordinary) as passes:
            try:
                theirs = None if starts is None else (Y[~far] for Y in starts)
                inner = self.run(ordinary, self.objective(ordinary, passes), theirs)
            except DisconnectedError:  # only the far points join them
                return self.run(targets, objective, starts)
        near = to_host(inner.fit.Y) * (1.0 if self.ties else ordinary.unit / targets.unit)
        near -= near.mean(axis=1, keepdims=True)

        Y = prepared(self.classical_starts(targets, objective)[0], objective)
        Y = np.array(to_host(Y if self.ties else self.descend(objective, Y).fit.Y))
        Y -= np.median(Y[:, ~far], axis=1, keepdims=True)
        if self.ties:  # any distance beyond the others' keeps the order
            Y = directions(Y) * 3 * np.linalg.norm(near, axis=0).max()
        Y[:, ~far] = faced(near, Y[:, far], far, targets)
        Y = to_host(
            parted(objective.device.asarray(Y), targets, objective, _START_ERROR["float64"])
        )
        fit = settle(objective, Y, far)
        if self.ties:  # all moving at once, the ordinary points would shrink to nothing
            return replace(inner, fit=fit)
        warn_if_blurred(targets, far)
        # The last descent could not tell a better layout of the ordinary points from a worse.
        blind = self.eps * fit.stress > inner.fit.norm * (ordinary.unit / targets.unit) ** 2
        if blind or targets.extent > _FITTED_TOGETHER * targets.typical:
            return replace(inner, fit=fit)
        last = self.descend(objective, fit.Y)
        return replace(last, iterations=max(inner.iterations, last.iterations))


def fit_stress(
    given: DistanceInput,
    weights: Data,
    start: np.ndarray | None,
    options: StressOptions,
    device: Device,
) -> tuple[StressModel, Solution]:
    """From `start` if there is one, and else from those that the options name."""
    require_embedding(given.n, options.k, _COPIES, device)
    points = given.own_points()
    targets = Dissimilarities(
        given.source(device, missing=True, points=points),
        given.weights(weights, device),
        sammon=options.sammon,
        wide=bool(options.ties),  # or the rounding of sums would break ties
    )
    starts = options.random_starts(targets) if start is None else [start]
    local = bool(options.ties or targets.weights or targets.missing)
    if local:
        warn_not_spread("MDS that is non-metric, weighted or has missing pairs")
    with Passes(targets, spread=not local) as passes:
        objective = options.objective(targets, passes)
        if targets.extent > _FITTED_APART[options.solver] * targets.typical:
            best = options.run_with_far_points(targets, objective, starts and list(starts))
        else:
            best = options.run(targets, objective, starts)
        fit, unit, curve = best.fit, targets.unit, None
        if isinstance(objective, OrdinalStress):
            objective.refit(fit.Y)
            objective.warn_if_degenerate(fit)
            curve, unit = objective.curve(), 1.0
        stress = reported_stress(fit, options.normalized, unit, targets.weight_unit)
        if targets.sammon and not options.normalized:
            # Over the sum of w δ², which is a collapsed map's stress.
            stress = fit.stress / (objective(0 * fit.Y).stress or 1.0)
    per_point = fit.per_point / (2 * fit.stress or 1.0) * stress
    Y = fit.Y.T * unit
    model = StressModel(
        points,
        given.data.dtype,
        np.array(to_host(Y), np.float64),
        targets.unit,
        targets.typical,
        targets.sammon,
        curve,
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
    if ties:
        require_ordinal(source.n)
    # Beside a far point in the map, float32 would lose the other points' pairs.
    has_far_point = embedded.extent > FAR * typical_in(embedded.rows(sampled_rows(embedded.n)))
    targets = Dissimilarities(source, weights, sammon=False, wide=bool(ties) or has_far_point)
    passes = Passes(targets, reuse=False)
    if ties:
        ordinal = OrdinalStress(targets, passes, ties)
        Y = by_coordinate(embedded.X, ordinal.device)
        ordinal.refit(Y, normalize=False)
        return reported_stress(ordinal(Y), normalized, 1.0, targets.weight_unit)
    Y = in_units(by_coordinate(embedded.X, targets.device), targets.unit)
    fit = MetricStress(targets, passes)(Y)
    return reported_stress(fit, normalized, targets.unit, targets.weight_unit)


def reported_stress(fit: Evaluation, normalized: bool, unit: float, weight_unit: float) -> float:
    if not normalized:
        return fit.stress * unit * unit * weight_unit
    return math.sqrt(fit.stress / fit.norm) if fit.norm else math.inf if fit.stress else 0.0
