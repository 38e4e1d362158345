"""Single points that a descent has left on the wrong side of the map, moved to a better place.

With the others fixed, a point's stress at the place c is Σ d² - 2 Σ δ d + Σ δ², where d runs over
the distances from c. So one product of the table tries some places for all points at once.
"""

import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.transformations.base import Evaluation
from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._tuning import stress as tuning

_LEAST_GAIN = 1e-3  # of a point's stress
_ROUNDING = 1e-5  # of its Σ δ²
_SAMPLED_POINTS = 128


def relocate(passes: Passes, fit: Evaluation) -> Array | None:
    """The map with those points moved, or None if there are none. All weights must be 1."""
    device = passes.source.device
    xp = device.xp
    Y = fit.Y
    k, n = Y.shape
    places = device.asarray(_spread_out(to_host(Y[:, evenly(n, _SAMPLED_POINTS)])))
    offsets = places[:, :, None] - Y[:, None, :]  # (k, places, n)
    distances = xp.linalg.vector_norm(offsets, axis=0)
    directions = offsets / xp.where(distances > 0, distances, 1.0)
    vectors = xp.reshape(xp.concat([distances[None, ...], directions]), (-1, n))
    shape = vectors.shape[0] + 1, n
    vectors = device.asarray(vectors, passes.source.dtype)
    sums = passes.reduce(_add_products, vectors, shape, stage="relocation", axis=1)
    squares = sums[-1, :]
    products = xp.reshape(sums[:-1, :], (k + 1, -1, n))
    stress = xp.sum(distances**2, axis=1, keepdims=True) - 2 * products[0, ...] + squares
    # A majorizing step from each place is sure to gain this much more.
    steps = (xp.sum(offsets, axis=2, keepdims=True) - products[1:, ...]) / n
    stress -= n * xp.sum(steps**2, axis=0)
    best = xp.argmin(stress, axis=0)
    gain = fit.per_point - xp.min(stress, axis=0)
    moves = gain > _LEAST_GAIN * fit.per_point + _ROUNDING * squares
    if not xp.any(moves):
        return None
    step = xp.take_along_axis(steps, xp.broadcast_to(best, (k, 1, n)), axis=1)[:, 0, :]
    return xp.where(moves, xp.take(places, best, axis=1) - step, Y)


def _spread_out(Y: np.ndarray) -> np.ndarray:
    """Places among these points, each the farthest from those before it."""
    gaps = np.linalg.norm(Y[:, :, None] - Y[:, None, :], axis=0)
    chosen = [0]
    for _ in range(tuning.RELOCATION_PLACES):
        chosen.append(int(gaps[chosen].min(axis=0).argmax()))
    return Y[:, chosen[1:]]


def _add_products(panel: Array, rows: slice, out: Array, vectors: Array) -> None:
    """Each point's sum of δ times each of the vectors, and then of δ²."""
    xp = device_of(out).xp
    panel = panel[:, : rows.stop]
    left = panel[:, : rows.start]
    out[:-1, rows] += vectors[:, : rows.stop] @ panel.T
    out[-1, rows] += xp.vecdot(panel, panel)
    if rows.start:
        out[:-1, : rows.start] += vectors[:, rows] @ left
        out[-1, : rows.start] += xp.sum(left * left, axis=0)
