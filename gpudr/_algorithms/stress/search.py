"""The search for the lowest minimum of stress: which descents are made, and which one is kept."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.annealing import Sample, nearest_in_sample, stratified_sample
from gpudr._algorithms.stress.descents import (
    StressOptions,
    descend_from,
    from_classical_starts,
    from_given_starts,
)
from gpudr._algorithms.stress.dissimilarities import FAR
from gpudr._algorithms.stress.initialization import as_start, procrustes_rotation
from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.stress.relocation import relocate
from gpudr._algorithms.stress.solvers import Descent
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.job import progress
from gpudr._runtime.memory import fits
from gpudr._runtime.parameters import generator
from gpudr._tuning import stress as tuning

_LEAST_ITERATIONS = 30  # under which descents end too soon to be compared
# Times eps, of the stress. A later descent must win by more than the stopping rule leaves open.
_WINNING_MARGIN = 200
_SAMPLE_ERROR = 1.5  # times, by which a sample may understate the squared Stress-1
_NEARLY_EXACT = 0.02  # Stress-1, under which the classical start leaves a descent little to do


def search(objective: Objective, starts: Iterable[Array] | None, options: StressOptions) -> Descent:
    """From each of `starts`, (n, k) in the input's unit, or else as `n_init` says."""
    if starts is not None:
        return from_given_starts(objective, starts, options)
    dissimilarities = objective.dissimilarities
    is_too_wide = dissimilarities.extent > FAR * dissimilarities.typical  # to anneal in float32
    may_gain = options.max_iter >= _LEAST_ITERATIONS and options.k <= tuning.SEARCHED_AXES
    is_single = options.n_init == 1 or (options.n_init == "auto" and not may_gain)
    if is_single or options.solver == "smacof" or is_too_wide:
        return from_classical_starts(objective, options)
    if options.n_init != "auto":
        return _best_of(objective, options.n_init, options)
    if dissimilarities.n > tuning.SEARCHED_POINTS and not dissimilarities.weighted:
        return _coarse_to_fine(objective, options)
    return _race(objective, options)


def _best_of(objective: Objective, count: int, options: StressOptions) -> Descent:
    best = from_classical_starts(objective, options)
    rng = generator(options.random_state)
    sample = _sample_for(objective, best, rng)
    with progress("starts") as report:
        for done, Y in enumerate(sample.anneal(options.k, count - 1, rng), 2):
            other = descend_from(objective, as_start(sample.extend(Y), objective), options)
            best = _better(best, other, options)
            report(done / count)
    return best


def _race(objective: Objective, options: StressOptions) -> Descent:
    """The classical start against the best few annealed ones. Only the winner is finished."""
    dissimilarities = objective.dissimilarities
    n = dissimilarities.n
    rough = _rough(options)
    is_costly = n > tuning.FINISHED_POINTS and objective.transformation.keeps_units
    first = from_classical_starts(objective, rough if is_costly else options)
    best = first
    if first.fit.stress > options.eps * first.fit.norm:
        rng = generator(options.random_state)
        sample = _sample_for(objective, first, rng)
        finalists = _finalists(objective, sample, first, options.k, rng)
        with progress("starts") as report:
            for done, Y in enumerate(finalists, 1):
                other = descend_from(objective, as_start(sample.extend(Y), objective), rough)
                best = _better(best, other, options)
                report(done / len(finalists))
    return _finish(objective, best, options, is_rough=is_costly or best is not first)


def _coarse_to_fine(objective: Objective, options: StressOptions) -> Descent:
    """The whole search on a sample, whose map then spares the other points many passes."""
    dissimilarities = objective.dissimilarities
    transformation = objective.transformation
    index = stratified_sample(
        dissimilarities, tuning.COARSE_POINTS, generator(options.random_state)
    )
    some = dissimilarities.subset(index, transformation.sorts_pairs)
    with Passes(some) as passes:
        coarse = search(Objective(some, passes, transformation), None, options).fit
    if coarse.stress <= _NEARLY_EXACT**2 * coarse.norm:
        first = from_classical_starts(objective, options)
        if first.fit.stress * coarse.norm <= _SAMPLE_ERROR * coarse.stress * first.fit.norm:
            return first
    conversion = some.unit / dissimilarities.unit if transformation.keeps_units else 1.0
    nearest = nearest_in_sample(dissimilarities, index)[0]
    Y = as_start(to_host(coarse.Y).T[nearest] * conversion, objective)
    return _finish(objective, descend_from(objective, Y, _rough(options)), options, is_rough=True)


def _sample_for(objective: Objective, first: Descent, rng: np.random.Generator) -> Sample:
    """With the disparities that suit the first map."""
    dissimilarities = objective.dissimilarities
    is_ordinal = objective.transformation.sorts_pairs
    size = tuning.ANNEALED_ORDINAL_POINTS if is_ordinal else tuning.ANNEALED_POINTS
    if dissimilarities.weighting == "elastic":  # near pairs decide, and a small sample has few
        largest = min(dissimilarities.n, tuning.ANNEALED_VERTICES)
        size = largest if fits(8 * largest**2, HOST) else size
        objective.passes.release()  # so that only one table is stored at a time
    index = stratified_sample(dissimilarities, size, rng)
    return Sample(dissimilarities, index, objective.stress.refit(first.fit.Y).curve())


def _finalists(
    objective: Objective, sample: Sample, first: Descent, k: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The annealed maps of least stress that differ from each other, as many as are cheap."""
    n = objective.dissimilarities.n
    if objective.transformation.keeps_units:
        wanted = tuning.FINALISTS - (n > tuning.FINISHED_POINTS)
        gaps = [tuning.GAP]
    else:  # the sample's disparities favor the first map, so its ranking says less
        wanted = int(np.clip(tuning.FINALIST_POINTS // n, 1, tuning.FITTED_FINALISTS))
        gaps = [tuning.FITTED_GAP]
    if len(sample.index) == n:
        gaps.append(tuning.SMALL_GAP)
    most = max(tuning.ANNEALED_MAPS, tuning.MAPS_PER_FINALIST * wanted)
    count = int(np.clip(tuning.ANNEALED_PAIRS // len(sample.index) ** 2, 2, most))
    maps = sample.anneal(k, count, rng)
    stresses = np.array([sample.stress(Y) for Y in maps])
    chosen = [to_host(first.fit.Y)[:, sample.index]]
    leaders = np.argsort(stresses, kind="stable")[: tuning.MAPS_PER_FINALIST * wanted]
    for gap, at in product(gaps, leaders):
        if len(chosen) <= wanted and all(_procrustes_disparity(maps[at], Y) > gap for Y in chosen):
            chosen.append(maps[at])
    return chosen[1:]


def _procrustes_disparity(first: np.ndarray, second: np.ndarray) -> float:
    A, B = (Y - Y.mean(axis=1, keepdims=True) for Y in (first, second))
    A, B = (Y / (np.linalg.norm(Y) or 1.0) for Y in (A, B))
    return float(np.sum((procrustes_rotation(B @ A.T) @ A - B) ** 2))


def _finish(objective: Objective, best: Descent, options: StressOptions, is_rough: bool) -> Descent:
    """Move the points that lie badly, and descend to the full tolerance."""
    dissimilarities = objective.dissimilarities
    is_plain = objective.transformation.keeps_units and not dissimilarities.weighted
    moved = relocate(objective.passes, best.fit) if is_plain else None
    last = best
    if moved is not None:
        last = _better(best, descend_from(objective, moved, options), options, margin=0)
    if last is best and is_rough:
        last = descend_from(objective, best.fit.Y, options)
    if last is best:
        return best
    return replace(last, iterations=min(best.iterations + last.iterations, options.max_iter))


def _rough(options: StressOptions) -> StressOptions:
    return replace(options, eps=max(options.eps, tuning.ROUGH_EPS))


def _better(
    best: Descent, other: Descent, options: StressOptions, margin: float = _WINNING_MARGIN
) -> Descent:
    is_lower = other.fit.stress < best.fit.stress * (1 - margin * options.eps)
    return other if is_lower else best
