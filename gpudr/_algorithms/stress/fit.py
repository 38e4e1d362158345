"""Stress MDS from start to finish: the best of some descents, and what a model keeps of it."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.graph.connect import DisconnectedError
from gpudr._algorithms.pairwise.outliers import far_points
from gpudr._algorithms.stress.dissimilarities import FAR, Dissimilarities
from gpudr._algorithms.stress.far_points import directions, faced, settle, warn_if_blurred
from gpudr._algorithms.stress.initialization import (
    Guide,
    classical_starts,
    known_neighbors,
    lifted,
    parted,
    prepared,
)
from gpudr._algorithms.stress.objective import Evaluation, MetricStress
from gpudr._algorithms.stress.ordinal import OrdinalStress
from gpudr._algorithms.stress.solvers import Descent, Objective, descend
from gpudr._algorithms.units import in_units
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.panels import stays_local

# Times the usual distance, from which the ordinary points are fitted first. SMACOF keeps
# scikit-learn's iterates for as long as those mean anything.
_FITTED_APART = {"lbfgs": FAR, "smacof": 1e6}
_FITTED_TOGETHER = 1e11  # and up to which float64 lets all the points then move at once
_BEYOND_FLOAT64 = 1e100  # and from which Sammon's weights times squares overflow
_START_ERROR = {"float32": 1e-5, "float64": 1e-9}
_COPIES = 40  # of the map, most of them in the history of L-BFGS


@dataclass
class Solution:
    embedding: Array
    stress: float
    per_point: Array
    iterations: int
    converged: bool
    placing: dict[str, Any]  # the arguments of `placed`


@dataclass(frozen=True)
class _Search:
    """How maps in `k` dimensions are sought. With `ties`, they are non-metric."""

    k: int
    ties: str | None
    solver: str
    max_iter: int
    eps: float
    verbose: int

    def objective(self, targets: Dissimilarities) -> Objective:
        return OrdinalStress(targets, self.ties) if self.ties else MetricStress(targets)

    def descend(self, objective: Objective, Y: Array) -> Descent:
        return descend(objective, Y, self.solver, self.max_iter, self.eps, self.verbose)

    def classical_starts(self, targets: Dissimilarities, objective: Objective) -> list[Array]:
        brief = replace(self, max_iter=2, verbose=0)

        def early_stress(Y: Array) -> float:
            return brief.descend(objective, prepared(Y, objective)).fit.stress

        return classical_starts(targets, known_neighbors(targets), self.k, early_stress)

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
        with (
            stays_local("MDS with a point far beyond the others"),
            targets.among(np.flatnonzero(~far), wide=bool(self.ties)) as ordinary,
        ):
            try:
                theirs = None if starts is None else (Y[~far] for Y in starts)
                inner = self.run(ordinary, self.objective(ordinary), theirs)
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


def minimize_stress(
    targets: Dissimilarities,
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
    require_embedding(targets.n, k, _COPIES, targets.device)
    search = _Search(k, ties, solver, max_iter, eps, verbose)
    with ExitStack() as stack:
        stack.enter_context(targets)
        if ties or targets.weights or targets.missing:
            stack.enter_context(
                stays_local("MDS that is non-metric, weighted or has missing pairs")
            )
        objective, unit = search.objective(targets), targets.unit
        if targets.extent > _FITTED_APART[solver] * targets.typical:
            best = search.run_with_far_points(targets, objective, starts and list(starts))
        else:
            best = search.run(targets, objective, starts)
        fit = best.fit
        placing: dict[str, Any] = {
            "unit": unit,
            "extent": targets.typical,
            "sammon": targets.sammon,
            "curve": None,
        }
        if isinstance(objective, OrdinalStress):
            objective.refit(fit.Y)
            objective.warn_if_degenerate(fit)
            placing["curve"], unit = objective.curve(), 1.0
        stress = reported_stress(fit, normalized, unit, targets.weight_unit)
        if targets.sammon and not normalized:  # over the sum of w δ², a collapsed map's stress
            stress = fit.stress / (objective(0 * fit.Y).stress or 1.0)
    per_point = fit.per_point / (2 * fit.stress or 1.0) * stress
    return Solution(fit.Y.T * unit, stress, per_point, best.iterations, best.converged, placing)


def reported_stress(fit: Evaluation, normalized: bool, unit: float, weight_unit: float) -> float:
    if not normalized:
        return fit.stress * unit * unit * weight_unit
    return math.sqrt(fit.stress / fit.norm) if fit.norm else math.inf if fit.stress else 0.0
