"""Damped Newton steps for many new points at once, each on its own stress against a fixed map."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._kernels.stress.out_of_sample import derivatives
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import block_length
from gpudr._runtime.warn import warn

_MAX_STEPS = 200
_ARRAYS = 8  # of the distances' size, while those are compared with their slack
_COINCIDENT = 1e-9  # of the map's size
# Of a point's total weight, which is the curvature of its majorizer.
_LEAST_CURVATURE = 1e-6
_FIRST_DAMPING = 0.25
_DAMPING_FACTOR = 4
# A flat map leaves trilateration singular.
_RIDGE = 1e-9  # of the map's size, squared
_ROUNDING = 1e-14  # of the second moment


@dataclass(frozen=True)
class NewPoints:
    """A row of disparities for each new point, and of weights unless they are all 1. In float64."""

    Y: Array  # the centered map by axis, or a sample of it
    disparities: Array
    slack: Array | None  # by which a distance may differ from its disparity, within a primary tie
    weights: Array | None
    size: float  # the map's usual radius
    n: int  # points in the whole map
    device: Device

    def unweighted_sample(self, index: np.ndarray) -> "NewPoints":
        take = partial(self.device.take, index=index, axis=1)
        slack = None if self.slack is None else take(self.slack)
        disparities = take(self.disparities)
        return replace(self, Y=take(self.Y), disparities=disparities, slack=slack, weights=None)

    def trilaterate(self, rows: np.ndarray) -> Array:
        """The least-squares solution of the equations for squared distances."""
        device = self.device
        xp = device.xp
        k, count = self.Y.shape
        ones = device.full((1, count), 1.0)
        weights = ones if self.weights is None else device.take(self.weights, rows)
        outer = xp.reshape(self.Y[:, None, :] * self.Y, (k * k, count))
        total = xp.sum(weights, axis=1)[:, None]
        mean = weights @ self.Y.T / total
        second_moment = xp.reshape(weights @ outer.T, (-1, k, k))
        scatter = second_moment - (total * mean)[:, :, None] * mean[:, None, :]
        trace = xp.linalg.trace(second_moment)[:, None]
        ridge = (_RIDGE * self.size**2 * total + _ROUNDING * trace)[:, :, None] * device.eye(k)
        excess = weights * (xp.sum(self.Y**2, axis=0) - device.take(self.disparities, rows) ** 2)
        right = (excess @ self.Y.T - xp.sum(excess, axis=1)[:, None] * mean) / 2
        matrices = xp.broadcast_to(scatter + ridge, (len(rows), k, k))
        return xp.linalg.solve(matrices, right[:, :, None])[:, :, 0]

    def minimize(self, y: Array, rows: np.ndarray, tolerance: float) -> tuple[Array, np.ndarray]:
        """The minima reached from `y`, where `rows` names each start's point, and their stress.

        A start that has arrived leaves the batch, so no other affects its result.
        """
        device = self.device
        xp = device.xp
        if self.weights is None:
            total = device.full(len(rows), float(self.Y.shape[1]))
        else:
            total = device.take(xp.sum(self.weights, axis=1), rows)
        damping = xp.zeros_like(total)
        stress, gradient, hessian = self._derivatives(y, rows)
        moving = np.arange(len(rows))
        ends = []
        for steps_left in reversed(range(_MAX_STEPS)):
            # Fully damped, this is no longer than the majorizing step, which cannot fail.
            move = _newton_step(gradient, hessian, (damping + _LEAST_CURVATURE) * total, device)
            limit = tolerance * (self.size + xp.linalg.vector_norm(y, axis=1))
            arrived = to_host(xp.linalg.vector_norm(move, axis=1) <= limit)
            if not steps_left and not arrived.all():
                message = "Some new points were still moving when their steps ran out."
                warn(message, ConvergenceWarning)
                arrived = np.ones_like(arrived)
            trial = y - move
            if arrived.any():
                at = np.flatnonzero(arrived)
                ends.append((moving[at], device.take(trial, at), device.take(stress, at)))
                others = np.flatnonzero(~arrived)
                if not len(others):
                    break
                moving = moving[others]
                state = y, trial, total, damping, stress, gradient, hessian
                y, trial, total, damping, stress, gradient, hessian = (
                    device.take(array, others) for array in state
                )
            trial_stress, trial_gradient, trial_hessian = self._derivatives(trial, rows[moving])
            fell = trial_stress <= stress
            y = xp.where(fell[:, None], trial, y)
            stress = xp.where(fell, trial_stress, stress)
            gradient = xp.where(fell[:, None], trial_gradient, gradient)
            hessian = xp.where(fell[:, None, None], trial_hessian, hessian)
            raised = xp.maximum(_DAMPING_FACTOR * damping, _FIRST_DAMPING)
            damping = xp.where(fell, damping / _DAMPING_FACTOR, raised)
        starts, minima, stresses = zip(*ends, strict=True)
        order = np.argsort(np.concatenate(starts))
        return device.take(xp.concat(minima), order), to_host(xp.concat(stresses))[order]

    def _derivatives(self, y: Array, rows: np.ndarray) -> tuple[Array, Array, Array]:
        device = self.device
        xp = device.xp
        tiny = _COINCIDENT * self.size
        if self.slack is None:
            return derivatives(
                y, rows, self.Y, self.disparities, self.weights, tiny, self.n, device
            )
        parts = []
        for block in slices(len(rows), block_length(device, 8 * _ARRAYS * self.Y.shape[1])):
            tables = self._beyond_slack(y[block, :], rows[block])
            own_rows = np.arange(block.stop - block.start)
            parts.append(derivatives(y[block, :], own_rows, self.Y, *tables, tiny, self.n, device))
        stress, gradient, hessian = map(xp.concat, zip(*parts, strict=True))
        return stress, gradient, hessian

    def _beyond_slack(self, y: Array, rows: np.ndarray) -> tuple[Array, Array]:
        """The allowed disparities nearest to the distances, and no weight where those are equal."""
        device = self.device
        xp = device.xp
        distances = xp.sqrt(sum((y[:, a, None] - self.Y[a, :]) ** 2 for a in range(y.shape[1])))
        middle, slack = device.take(self.disparities, rows), device.take(self.slack, rows)
        excess = distances - middle
        weights = device.asarray(xp.abs(excess) >= slack, np.float64)
        if self.weights is not None:
            weights *= device.take(self.weights, rows)
        return middle + xp.copysign(slack, excess), weights


def _newton_step(gradient: Array, hessian: Array, least_curvature: Array, device: Device) -> Array:
    """Downhill even where the Hessian is indefinite, since its eigenvalues lose their signs."""
    xp = device.xp
    # A point that has overflowed is refused by name afterwards, but cuSOLVER would fail on it here.
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(hessian), hessian, 0.0))
    values = xp.maximum(xp.abs(values), least_curvature[:, None])
    return (vectors @ ((vectors.mT @ gradient[:, :, None]) / values[:, :, None]))[:, :, 0]
