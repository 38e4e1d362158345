"""Stress MDS beside a huge distance, whose rounding alone outweighs all the ordinary pairs.

The ordinary points are fitted by themselves. Here the far ones join them, and only those move.
"""

import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.stress.dissimilarities import FAR, Dissimilarities
from gpudr._algorithms.stress.initialization import rotation
from gpudr._algorithms.stress.objective import Evaluation
from gpudr._algorithms.stress.solvers import Objective
from gpudr._runtime.devices.device import to_host
from gpudr._runtime.warn import warn

_MAX_STEPS = 300
_SAMPLED = 64  # far points
_ARRIVED = 1e-4  # of the usual distance


def faced(
    ordinary: np.ndarray, outer: np.ndarray, far: np.ndarray, targets: Dissimilarities
) -> np.ndarray:
    """The centred map of the ordinary points, turned to face the far points at `outer`.

    From afar, distances fall as a point's coordinate along the line of sight rises. That gives
    each far point a direction in the map, and Procrustes' rotation matches the directions.
    """
    some = evenly(outer.shape[1], _SAMPLED)
    rows = to_host(targets.matrix(np.flatnonzero(far)[some]))[:, ~far]
    nearer = np.nan_to_num(np.ma.median(np.ma.masked_invalid(rows), axis=1).data[:, None] - rows)
    return rotation(directions(outer[:, some]) @ (nearer @ ordinary.T)) @ ordinary


def directions(Y: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(Y, axis=0)
    return Y / np.where(lengths > 0, lengths, 1.0)


def settle(objective: Objective, Y: np.ndarray, far: np.ndarray) -> Evaluation:
    """Majorising steps of the far points alone. Stress is too coarse to judge them by."""
    device, xp = objective.device, objective.device.xp
    # Weighted steps go half way, and would stall one rounding error short of a huge distance.
    step = objective.step * device.asarray(far, np.float64) * (1.5 if objective.weighted else 1.0)
    fit, before = objective.best(device.asarray(Y)), np.inf
    for _ in range(_MAX_STEPS):
        move = step * fit.gradient
        length = float(xp.max(xp.abs(move)))
        if length < _ARRIVED * objective.typical or before <= length < 1e-15 * objective.extent:
            break
        fit, before = objective.best(fit.Y - move), length
    return fit


def warn_if_blurred(targets: Dissimilarities, far: np.ndarray) -> None:
    """Coordinates far from the origin cannot hold ordinary distances among themselves."""
    if targets.extent * np.finfo(targets.given.dtype).eps < 0.01 * targets.typical:
        return
    index = np.flatnonzero(far)
    among = to_host(targets.matrix(index[:_SAMPLED]))[:, index]
    close = np.argwhere((among > 0) & (among < FAR * targets.typical))
    if len(close):
        first, second = index[close[0]]
        warn(
            f"In X, row {first} and row {second} lie close together, but up to "
            f"{targets.extent * targets.unit:.3g} from other rows. The map cannot hold both "
            "scales, so the layout among such rows is lost. Correct or remove them."
        )
