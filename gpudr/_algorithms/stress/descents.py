"""Descents from given starts or from the classical ones, of which the best is kept."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from sklearn.utils import check_random_state

from gpudr._algorithms.stress.dissimilarities import Dissimilarities, Weighting
from gpudr._algorithms.stress.initialization import (
    START_ERROR,
    Guide,
    as_start,
    classical_starts,
    expand_flat_axes,
    known_neighbors,
    separate_coincident,
)
from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.stress.solvers import Descent, SolverName, descend
from gpudr._algorithms.stress.transformations.base import Transformation
from gpudr._algorithms.units import in_units
from gpudr._runtime.devices.device import Array
from gpudr._runtime.parameters import RandomState
from gpudr._tuning import stress as tuning

Init = Literal["classical_mds", "random"]

_EARLY_ITERATIONS = 2  # by which starts are compared
# Times eps. A later descent must win by more than the stopping rule leaves open, or rounding would
# choose between two views of one map.
_WINNING_MARGIN = 100


@dataclass(frozen=True)
class StressOptions:
    """How maps in `k` dimensions are sought."""

    k: int
    transformation: Transformation
    weighting: Weighting
    normalized: bool
    init: Init
    n_init: int | Literal["auto"]
    n_landmarks: int | None
    random_state: RandomState
    solver: SolverName
    max_iter: int
    eps: float
    verbose: int


def random_starts(dissimilarities: Dissimilarities, options: StressOptions) -> Iterable[Array]:
    rng = check_random_state(options.random_state)
    size = dissimilarities.extent * dissimilarities.unit
    count = 1 if options.n_init == "auto" else options.n_init
    return (size * rng.uniform(size=(dissimilarities.n, options.k)) for _ in range(count))


def from_given_starts(
    objective: Objective, starts: Iterable[Array], options: StressOptions
) -> Descent:
    """Each is (n, k), in the input's unit."""
    dissimilarities = objective.dissimilarities
    known_neighbors(dissimilarities)  # refuses unconnected groups
    guide = cache(lambda: classical_start(objective, options))
    error = START_ERROR["float64"]
    starts = (in_units(Y, dissimilarities.unit) for Y in starts)
    descents = (_open_and_descend(objective, Y, options, error, guide) for Y in starts)
    return min(descents, key=lambda descent: descent.fit.stress)


def from_classical_starts(objective: Objective, options: StressOptions) -> Descent:
    error = START_ERROR[objective.dissimilarities.original.dtype.name]
    first, *others = _classical_starts(objective, options)
    best = _open_and_descend(objective, first, options, error)
    for Y in others:
        if _stress_to_beat(best, options) > 0:
            best = _better(best, _open_and_descend(objective, Y, options, error), options)
    return best


def descend_from(objective: Objective, Y: Array, options: StressOptions) -> Descent:
    return descend(objective, Y, options.solver, options.max_iter, options.eps, options.verbose)


def classical_start(objective: Objective, options: StressOptions) -> Array:
    return as_start(_classical_starts(objective, options)[0], objective)


def _classical_starts(objective: Objective, options: StressOptions) -> list[Array]:
    brief = replace(options, max_iter=_EARLY_ITERATIONS, verbose=0)

    def early_stress(Y: Array) -> float:
        return descend_from(objective, as_start(Y, objective), brief).fit.stress

    # SMACOF keeps scikit-learn's iterates.
    is_rough = options.solver == "lbfgs" and objective.dissimilarities.n > tuning.FINISHED_POINTS
    tolerance = tuning.START_TOLERANCE if is_rough else 0.0
    return classical_starts(objective, options.k, tolerance, early_stress)


def _open_and_descend(
    objective: Objective, Y: Array, options: StressOptions, error: float, guide: Guide = None
) -> Descent:
    """A descent never leaves a pile of points or a flat start, so those are opened first."""
    Y = separate_coincident(as_start(Y, objective), objective, error, guide)
    best = descend_from(objective, Y, options)
    # SMACOF keeps scikit-learn's iterates.
    if options.solver == "smacof" or not _stress_to_beat(best, options) > 0:
        return best
    expanded = expand_flat_axes(Y, objective, guide)
    if expanded is None:
        return best
    return _better(best, descend_from(objective, expanded, options), options)


def _stress_to_beat(best: Descent, options: StressOptions) -> float:
    return best.fit.stress - _WINNING_MARGIN * options.eps * best.fit.norm


def _better(best: Descent, other: Descent, options: StressOptions) -> Descent:
    return other if other.fit.stress < _stress_to_beat(best, options) else best
