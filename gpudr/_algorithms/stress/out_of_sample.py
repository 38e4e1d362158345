"""New points on a fitted map: each goes where its own stress is least, by damped Newton steps."""

from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.pairwise.points import FittedPoints, cross_distances
from gpudr._algorithms.stress.dissimilarities import FAR, sammon_weights
from gpudr._algorithms.stress.far_points import directions
from gpudr._algorithms.stress.initialization import center_of
from gpudr._algorithms.units import in_units
from gpudr._kernels.array_ops import c_contiguous
from gpudr._kernels.stress.out_of_sample import pulls_and_bends
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device, dtype_of, to_host
from gpudr._runtime.inputs.read import Input
from gpudr._runtime.memory import block_length
from gpudr._runtime.parameters import generator
from gpudr._runtime.warn import warn
from gpudr._tuning import runtime as tuning

_MAX_STEPS = 200
_ASIDE = 0.1  # of its distance, by which a new point starts away from the nearest one
_BLURRED = 1e-3  # of the map's usual size, from which a distance's rounding would mislead


@dataclass(frozen=True)
class StressModel:
    points: FittedPoints | None  # None if the distances were precomputed
    dtype: np.dtype
    embedding: np.ndarray
    unit: float
    typical: float  # the usual dissimilarity, in that unit, against which duplicates are judged
    sammon: bool
    curve: tuple[np.ndarray, np.ndarray] | None  # from dissimilarity to disparity, if non-metric

    def transform_work(self, data: Input) -> float:
        return data.shape[0] * len(self.embedding) * tuning.STRESS_TRANSFORM_WORK

    def transform(self, data: Input, device: Device) -> Array:
        n, k = self.embedding.shape
        cross = cross_distances(data.values, self.points, self.dtype, device)
        Y = device.asarray(self.embedding)

        def block(rows: slice) -> Array:
            return self._embed(cross.rows(rows), Y, device)

        # The moments of the map's points, and each new point's Hessians.
        require_embedding(n, k, 3 * k, device)
        length = block_length(device, 32 * (n + 2 * k * k), 1 << 21)
        return stack_blocks(block, (cross.m, k), np.float64, length, device, "transform")

    def _embed(self, distances: Array, Y: Array, device: Device) -> Array:
        """New points on the map `Y`, from their `distances` to its points; NaN is unknown."""
        xp = device.xp
        unit = self.unit
        targets = in_units(cast(distances, np.float64, device), unit)
        weights = device.asarray(~xp.isnan(targets), np.float64)
        if not xp.all(xp.any(weights > 0, axis=1)):
            raise ValueError(
                "A new point has no known distance. Give at least one in each row of X."
            )
        if self.sammon:
            weights = sammon_weights(targets, self.typical, device)
            weights = xp.where(xp.any(weights > 0, axis=1, keepdims=True), weights, 1.0)
        if self.curve is not None:
            (x, y), given = self.curve, to_host(targets)
            # Beyond the fitted range, in proportion.
            mapped = np.interp(given, x, y) * np.maximum(given / (x[-1] or 1.0), 1)
            targets, unit = device.asarray(np.where(given == 0, 0, mapped)), 1.0
        center = center_of(Y, device)
        eps = float(np.finfo(dtype_of(distances)).eps)
        return (
            _minimize_each(targets, weights, in_units(Y - center, unit), eps, device) * unit
            + center
        )


def _minimize_each(targets: Array, weights: Array, Y: Array, eps: float, device: Device) -> Array:
    """(m, k) from targets and weights (m, n) against the centred map `Y` (n, k). All float64.

    `eps` is the targets' relative error.
    """
    xp, k = device.xp, Y.shape[1]
    radii = xp.max(xp.abs(Y), axis=1)
    farthest, usual = float(xp.max(radii)), float(np.median(to_host(radii)))
    if farthest == 0:  # any direction will do
        mean = xp.sum(xp.where(weights > 0, weights * targets, 0.0), axis=1) / xp.sum(
            weights, axis=1
        )
        return mean[:, None] * device.eye(k)[0, :]
    size = usual if farthest > FAR * usual > 0 else float(xp.sqrt(xp.mean(Y * Y)))
    nearest = xp.argmin(xp.where(xp.isnan(targets), np.inf, targets), axis=1)
    gap = xp.take_along_axis(targets, nearest[:, None], axis=1)
    if farthest * eps > _BLURRED * size:
        reach = xp.maximum(gap + xp.take(radii, nearest)[:, None], size)
        weights = xp.where(radii * eps > _BLURRED * reach, 0.0, weights)
    Y, targets, gap = Y / size, targets / size, gap / size
    # Sums over the map's points of 1, y and y y' give every moment that is needed by one product.
    outer = xp.reshape(Y[:, :, None] * Y[:, None, :], (-1, k * k))
    moments = xp.concat([device.full((Y.shape[0], 1), 1.0), Y, outer], axis=1)
    problem = _Problem(Y, moments, device)

    fitted = gap == 0
    targets = xp.where(weights > 0, targets, 0.0)
    # On top of a point, or in the plane of a flat map, no force shows the way out.
    aside = device.asarray(_ASIDE * directions(generator(None).standard_normal(k)))
    best, least = problem.solve(xp.take(Y, nearest, axis=0) + gap * aside, targets, weights)
    # Stress has local minima, chiefly mirror images of each other.
    for start in (problem.trilaterated(targets, weights), -best):
        y, stress = problem.solve(start, targets, weights)
        # A fitted point keeps the minimum that the fit chose for it.
        better = (stress < least * (1 - 1e-9))[:, None] & ~fitted
        best, least = xp.where(better, y, best), xp.where(better[:, 0], stress, least)
    return best * size


class _Problem:
    def __init__(self, Y: Array, moments: Array, device: Device) -> None:
        self.Y, self.moments, self.device, self.k = Y, moments, device, Y.shape[1]
        self.by_axis = c_contiguous(Y.T, device)

    def _sums(self, factors: Array) -> tuple[Array, Array, Array]:
        sums, k = factors @ self.moments, self.k
        return sums[:, :1], sums[:, 1 : k + 1], self.device.xp.reshape(sums[:, k + 1 :], (-1, k, k))

    def trilaterated(self, targets: Array, weights: Array) -> Array:
        """The least-squares solution of the equations for squared distances."""
        xp = self.device.xp
        total, first, second = self._sums(weights)
        covariance = second - first[:, :, None] * (first / total)[:, None, :]
        right_total, right, _ = self._sums(
            weights * (xp.sum(self.Y * self.Y, axis=1) - targets * targets)
        )
        spread = xp.linalg.trace(second)[:, None, None]
        ridge = (1e-9 * total[:, :, None] + 1e-14 * spread) * self.device.eye(self.k)
        right = (right - right_total * first / total) / 2
        return xp.linalg.solve(covariance + ridge, right[:, :, None])[:, :, 0]

    def _look(self, y: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Stress, and half of its gradient and Hessian."""
        stress, pull, bend = pulls_and_bends(y, self.by_axis, targets, weights, self.device)
        total, first, _ = self._sums(pull)
        bend, mean, second = self._sums(bend)
        cross = y[:, :, None] * (bend / 2 * y - mean)[:, None, :]
        hessian = total[:, :, None] * self.device.eye(self.k) + second + cross + cross.mT
        return stress, total * y - first, hessian

    def solve(self, y: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """A point that has arrived leaves the batch, so no other point affects its result."""
        device, xp = self.device, self.device.xp
        rows, done = np.arange(y.shape[0]), []
        total = xp.sum(weights, axis=1)
        stress, gradient, hessian = self._look(y, targets, weights)
        damping = xp.zeros_like(total)
        for count in range(_MAX_STEPS):
            values, vectors = xp.linalg.eigh(hessian)
            # Fully damped, this is no longer than the majorising step, which cannot fail.
            values = xp.maximum(xp.abs(values), ((damping + 1e-6) * total)[:, None])
            move = (vectors @ ((vectors.mT @ gradient[:, :, None]) / values[:, :, None]))[:, :, 0]
            length = xp.linalg.vector_norm(move, axis=1)
            arrived = to_host(length <= 1e-6 * (1 + xp.linalg.vector_norm(y, axis=1)))
            if count == _MAX_STEPS - 1 and not arrived.all():
                warn(
                    "Some new points were still moving when their steps ran out.",
                    ConvergenceWarning,
                )
                arrived = np.ones_like(arrived)
            trial = y - move
            if arrived.any():
                at, rest = np.flatnonzero(arrived), np.flatnonzero(~arrived)
                done.append((rows[at], device.take(trial, at), device.take(stress, at)))
                if not len(rest):
                    break
                rows = rows[rest]
                state = y, trial, targets, weights, total, stress, gradient, hessian, damping
                y, trial, targets, weights, total, stress, gradient, hessian, damping = (
                    device.take(part, rest) for part in state
                )
            new = self._look(trial, targets, weights)
            fell = new[0] <= stress
            y, stress = xp.where(fell[:, None], trial, y), xp.where(fell, new[0], stress)
            gradient = xp.where(fell[:, None], new[1], gradient)
            hessian = xp.where(fell[:, None, None], new[2], hessian)
            damping = xp.where(fell, damping / 4, xp.maximum(4 * damping, 0.25))
        order = np.argsort(np.concatenate([part[0] for part in done]))
        y, stress = (device.take(xp.concat([part[i] for part in done]), order) for i in (1, 2))
        return y, stress
