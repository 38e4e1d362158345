"""Stress MDS beside a huge distance, whose rounding alone outweighs all the ordinary pairs.

The ordinary points are fitted by themselves. Then the far ones join them, and only those move.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gpudr._algorithms.graph.connect import DisconnectedError
from gpudr._algorithms.pairwise.outliers import evenly, far_points
from gpudr._algorithms.pairwise.passes import Passes, warn_not_spread
from gpudr._algorithms.stress.descents import StressOptions, classical_start, descend_from
from gpudr._algorithms.stress.dissimilarities import FAR, Dissimilarities
from gpudr._algorithms.stress.initialization import (
    START_ERROR,
    first_within,
    procrustes_rotation,
    separate_coincident,
    unit_columns,
)
from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.stress.search import search
from gpudr._algorithms.stress.solvers import Descent, SolverName
from gpudr._algorithms.stress.transformations.base import Evaluation, Transformation
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.inputs.input import row_label
from gpudr._runtime.warn import warn

# Times the usual distance, from which the ordinary points are fitted first. SMACOF keeps
# scikit-learn's iterates for as long as those mean anything.
_FITTED_APART = {"lbfgs": FAR, "smacof": 1e6}
_FITTED_TOGETHER = 1e11  # and up to which float64 lets all the points then move at once
_BEYOND_FLOAT64 = 1e100  # and from which Sammon's weights times squares overflow
_BEYOND_REGRESSION = 1e6  # or from which a fitted line or spline loses the ordinary pairs

_OUTSIDE = 3  # times the ordinary points' radius: beyond all their distances, so in the right order
_MAX_STEPS = 300
# Weighted steps go half way, and would stall one rounding error short of a huge distance.
_WEIGHTED_OVERSHOOT = 1.5
_NARROW = 1e-4  # a group's size over its distance, under which a rough map may not show its layout
_SAMPLED = 64  # far points
_ARRIVED = 1e-4  # of the usual distance
_ROUNDING = 1e-15  # of the largest distance
_BLURRED = 0.01  # of the usual distance


def has_far_points(dissimilarities: Dissimilarities, solver: SolverName) -> bool:
    return dissimilarities.extent > _FITTED_APART[solver] * dissimilarities.typical


def search_with_far_points(
    objective: Objective, starts: Iterable[Array] | None, options: StressOptions
) -> Descent:
    dissimilarities = objective.dissimilarities
    transformation = objective.transformation
    starts = None if starts is None else list(starts)
    far = _find_far_points(objective)
    if _is_regression(transformation) or not 2 <= np.sum(~far) < dissimilarities.n:
        return search(objective, starts, options)
    warn_not_spread("MDS with a point far beyond the others")
    ordinary = dissimilarities.subset(np.flatnonzero(~far), transformation.sorts_pairs)
    with Passes(ordinary) as passes:
        try:
            ordinary_starts = starts and [Y[~far] for Y in starts]
            inner = search(Objective(ordinary, passes, transformation), ordinary_starts, options)
        except DisconnectedError:  # only the far points join them
            return search(objective, starts, options)
    conversion = ordinary.unit / dissimilarities.unit if transformation.keeps_units else 1.0
    Y = _join_far_points(objective, to_host(inner.fit.Y) * conversion, far, options)
    fit = _move_far_points(objective, Y, far)
    if not transformation.keeps_units:  # moving too, the ordinary points would shrink to nothing
        return replace(inner, fit=fit)
    _warn_if_blurred(dissimilarities, far)
    # Then a descent could not tell a better layout of the ordinary points from a worse.
    is_too_coarse = options.eps * fit.stress > inner.fit.norm * conversion**2
    if is_too_coarse or dissimilarities.extent > _FITTED_TOGETHER * dissimilarities.typical:
        return replace(inner, fit=fit)
    last = descend_from(objective, fit.Y, options)
    return replace(last, iterations=max(inner.iterations, last.iterations))


def _is_regression(transformation: Transformation) -> bool:
    """Then the far pairs bend the curve for all the others, which cannot be fitted apart."""
    return not (transformation.keeps_units or transformation.sorts_pairs)


def _find_far_points(objective: Objective) -> np.ndarray:
    """A mask. Refuses distances that are too far even so."""
    dissimilarities = objective.dissimilarities
    limit = FAR * dissimilarities.typical
    far = far_points(dissimilarities, limit)
    if far.all():  # two equal groups, say: the first point's will do
        far = to_host(dissimilarities.rows(slice(0, 1)))[0] > limit
    transformation = objective.transformation
    most = _BEYOND_REGRESSION if _is_regression(transformation) else _BEYOND_FLOAT64
    if dissimilarities.extent > most * dissimilarities.typical and not transformation.sorts_pairs:
        raise ValueError(
            f"In X, row {row_label(int(far.argmax()), len(far))} has distances of up to "
            f"{dissimilarities.extent * dissimilarities.unit:.3g}, and stress cannot hold both "
            "those and the others. Correct or remove it."
        )
    return far


def _join_far_points(
    objective: Objective, ordinary: np.ndarray, far: np.ndarray, options: StressOptions
) -> Array:
    """A rough map of all the points, with the `ordinary` points' own map set into it."""
    ordinary = ordinary - ordinary.mean(axis=1, keepdims=True)
    keeps_units = objective.transformation.keeps_units
    rough = classical_start(objective, options)
    if keeps_units:
        rough = descend_from(objective, rough, options).fit.Y
    Y = to_host(rough)
    Y = Y - np.median(Y[:, ~far], axis=1, keepdims=True)
    if not keeps_units:
        Y = unit_columns(Y) * _OUTSIDE * np.linalg.norm(ordinary, axis=0).max()
    else:
        _lay_out_groups(Y, far, objective, options)
    Y[:, ~far] = _rotate_toward(ordinary, Y[:, far], far, objective.dissimilarities)
    return separate_coincident(objective.device.asarray(Y), objective, START_ERROR["float64"])


def _lay_out_groups(
    Y: np.ndarray, far: np.ndarray, objective: Objective, options: StressOptions
) -> None:
    """In place. Rows that share a fill value get their own classical map.

    Its last axis lies along the line of sight, where equal distances to the others flatten it.
    """
    dissimilarities = objective.dissimilarities
    points = np.flatnonzero(far)
    leaders = first_within(dissimilarities, points, FAR)
    for leader in np.intersect1d(leaders[leaders != points], points[leaders == points]):
        group = points[leaders == leader]
        own = dissimilarities.subset(group, float64=True)
        conversion = own.unit / dissimilarities.unit
        if not 0 < own.extent * conversion < _NARROW * np.abs(Y[:, leader]).max():
            continue
        with Passes(own) as passes:
            layout = classical_start(Objective(own, passes, objective.transformation), options)
        sight_first = np.linalg.qr(Y[:, [leader]], mode="complete")[0]
        Y[:, group] = Y[:, [leader]] + sight_first @ to_host(layout)[::-1] * conversion


def _rotate_toward(
    ordinary: np.ndarray, outer: np.ndarray, far: np.ndarray, dissimilarities: Dissimilarities
) -> np.ndarray:
    """The centered map of the ordinary points, rotated to face the far points at `outer`.

    From afar, distances fall as a point's coordinate along the line of sight rises. That gives
    each far point a direction in the map, and Procrustes' rotation matches the directions.
    """
    some = evenly(outer.shape[1], _SAMPLED)
    rows = to_host(dissimilarities.matrix(np.flatnonzero(far)[some]))[:, ~far]
    medians = np.ma.median(np.ma.masked_invalid(rows), axis=1).data
    directions = np.nan_to_num(medians[:, None] - rows) @ ordinary.T
    return procrustes_rotation(unit_columns(outer[:, some]) @ directions) @ ordinary


def _move_far_points(objective: Objective, Y: Array, far: np.ndarray) -> Evaluation:
    """Majorizing steps of the far points alone. Stress is too coarse to judge them by."""
    xp = objective.device.xp
    step = objective.step * objective.device.asarray(far, np.float64)
    if objective.dissimilarities.weighted:
        step *= _WEIGHTED_OVERSHOOT
    fit = objective.stress.best(Y)
    last_length = np.inf
    for _ in range(_MAX_STEPS):
        move = step * fit.gradient
        length = float(xp.max(xp.abs(move)))
        has_stalled = last_length <= length < _ROUNDING * objective.extent
        if length < _ARRIVED * objective.typical or has_stalled:
            break
        fit = objective.stress.best(fit.Y - move)
        last_length = length
    return fit


def _warn_if_blurred(dissimilarities: Dissimilarities, far: np.ndarray) -> None:
    """Coordinates far from the origin cannot hold ordinary distances among themselves."""
    rounding = dissimilarities.extent * np.finfo(dissimilarities.original.dtype).eps
    if rounding < _BLURRED * dissimilarities.typical:
        return
    index = np.flatnonzero(far)
    among = to_host(dissimilarities.matrix(index[:_SAMPLED]))[:, index]
    close = np.argwhere((among > 0) & (among < FAR * dissimilarities.typical))
    if len(close):
        first, second = (row_label(at, len(far)) for at in index[close[0]])
        warn(
            f"In X, row {first} and row {second} lie close together, but up to "
            f"{dissimilarities.extent * dissimilarities.unit:.3g} from other rows. The map cannot "
            "hold both scales, so the layout among such rows may be lost. Correct or remove them."
        )
