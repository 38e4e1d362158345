"""New points on a fitted map: each goes where its own stress is least, by damped Newton steps."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._kernels.dense import by_rows
from .._kernels.placing import pulls_and_bends
from .._runtime.backend import Array, Place, to_host
from .._runtime.warn import warn

_MAX_STEPS = 200


def place_points(targets: Array, weights: Array, Y: Array, place: Place) -> Array:
    """(m, k) from targets and weights (m, n) against the centred map `Y` (n, k). All float64."""
    xp, k = place.xp, Y.shape[1]
    size = float(xp.sqrt(xp.mean(Y * Y)))
    if size == 0:
        return place.zeros((targets.shape[0], k))
    Y, targets = Y / size, targets / size
    # Sums over the map's points of 1, y and y y' give every moment that is needed by one product.
    outer = xp.reshape(Y[:, :, None] * Y[:, None, :], (-1, k * k))
    moments = xp.concat([place.full((Y.shape[0], 1), 1.0), Y, outer], axis=1)
    problem = _Problem(Y, moments, place)

    nearest = xp.argmin(xp.where(xp.isnan(targets), np.inf, targets), axis=1)
    fitted = xp.take_along_axis(targets, nearest[:, None], axis=1) == 0
    targets = xp.where(xp.isnan(targets), 0.0, targets)
    best, least = problem.solve(xp.take(Y, nearest, axis=0), targets, weights)
    # Stress has local minima, chiefly mirror images of each other.
    for start in (problem.trilaterated(targets, weights), -best):
        y, stress = problem.solve(start, targets, weights)
        # A fitted point keeps the minimum that the fit chose for it.
        better = (stress < least * (1 - 1e-9))[:, None] & ~fitted
        best, least = xp.where(better, y, best), xp.where(better[:, 0], stress, least)
    return best * size


class _Problem:
    def __init__(self, Y: Array, moments: Array, place: Place) -> None:
        self.Y, self.moments, self.place, self.k = Y, moments, place, Y.shape[1]
        self.by_axis = by_rows(Y.T, place)

    def _sums(self, factors: Array) -> tuple[Array, Array, Array]:
        sums, k = factors @ self.moments, self.k
        return sums[:, :1], sums[:, 1 : k + 1], self.place.xp.reshape(sums[:, k + 1 :], (-1, k, k))

    def trilaterated(self, targets: Array, weights: Array) -> Array:
        """The least-squares solution of the equations for squared distances."""
        xp = self.place.xp
        total, first, second = self._sums(weights)
        covariance = second - first[:, :, None] * (first / total)[:, None, :]
        right_total, right, _ = self._sums(
            weights * (xp.sum(self.Y * self.Y, axis=1) - targets * targets)
        )
        ridge = 1e-9 * total[:, :, None] * self.place.eye(self.k)
        right = (right - right_total * first / total) / 2
        return xp.linalg.solve(covariance + ridge, right[:, :, None])[:, :, 0]

    def _look(self, y: Array, targets: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Stress, and half of its gradient and Hessian."""
        stress, pull, bend = pulls_and_bends(y, self.by_axis, targets, weights, self.place)
        total, first, _ = self._sums(pull)
        bend, mean, second = self._sums(bend)
        cross = y[:, :, None] * (bend / 2 * y - mean)[:, None, :]
        hessian = total[:, :, None] * self.place.eye(self.k) + second + cross + cross.mT
        return stress, total * y - first, hessian

    def solve(self, y: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """A point that has arrived leaves the batch, so no other point affects its result."""
        place, xp = self.place, self.place.xp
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
                done.append((rows[at], place.take(trial, at), place.take(stress, at)))
                if not len(rest):
                    break
                rows = rows[rest]
                state = y, trial, targets, weights, total, stress, gradient, hessian, damping
                y, trial, targets, weights, total, stress, gradient, hessian, damping = (
                    place.take(part, rest) for part in state
                )
            new = self._look(trial, targets, weights)
            fell = new[0] <= stress
            y, stress = xp.where(fell[:, None], trial, y), xp.where(fell, new[0], stress)
            gradient = xp.where(fell[:, None], new[1], gradient)
            hessian = xp.where(fell[:, None, None], new[2], hessian)
            damping = xp.where(fell, damping / 4, xp.maximum(4 * damping, 0.25))
        order = np.argsort(np.concatenate([part[0] for part in done]))
        y, stress = (place.take(xp.concat([part[i] for part in done]), order) for i in (1, 2))
        return y, stress
