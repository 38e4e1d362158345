"""Solvers for stress. Each iteration of either lowers it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.stress.transformations.base import Evaluation
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.job import progress

SolverName = Literal["lbfgs", "smacof"]
# Yields each iterate, and how much stress its step gained or could have gained.
Solver = Callable[[Objective, Array], Iterator[tuple[Evaluation, float]]]

_EXACT = 4  # Stress-1 in units of the dtype's rounding, at which a fit is perfect
_SETTLED = 50  # times eps, of the stress itself: the most that the last step of L-BFGS may gain
_LONG_REACH = 30  # times the usual distance, from which a few pairs dominate the sum of squares
_MEMORY = 10  # steps
_TRIALS = 3  # along one direction
_SHORTEST_CUT = 0.1  # of a step that overshot
_LEVEL = 1e-12  # of the stress: a slope that is only rounding


@dataclass(frozen=True)
class Descent:
    fit: Evaluation
    iterations: int
    converged: bool


def descend(
    objective: Objective, Y: Array, solver: SolverName, max_iter: int, eps: float, verbose: int
) -> Descent:
    """Until an iteration gains less than `eps` of the sum of squared distances."""
    exact = (_EXACT * float(np.finfo(objective.dissimilarities.dtype).eps)) ** 2
    # Near a perfect fit, or if a few pairs dominate the sum, that test passes while the map still
    # moves. So the gain is also weighed against the stress, except where SMACOF can do as
    # scikit-learn's does.
    dissimilarities = objective.dissimilarities
    must_settle = (
        solver == "lbfgs" or dissimilarities.extent > _LONG_REACH * dissimilarities.typical
    )
    steps = SOLVERS[solver](objective, Y)
    convergence = _Convergence()
    with progress("stress") as report:
        for iteration in range(1, max_iter + 1):
            fit, gain = next(steps)
            if verbose >= 2:
                print(f"Iteration {iteration}: stress {fit.stress:.6g}")
            converged = gain < eps * fit.norm or fit.norm == 0
            goal = eps * (min(fit.norm, _SETTLED * fit.stress) if must_settle else fit.norm)
            report(max(convergence.share(gain, goal), iteration / max_iter))
            if must_settle and (gain <= 0 or fit.stress <= exact * fit.norm):
                converged = True
                break
            if (converged and gain <= goal) or fit.norm == 0:
                break
    if verbose:
        print(f"{'Converged' if converged else 'Stopped'} after {iteration} iterations.")
    return Descent(fit, iteration, converged)


class _Convergence:
    """The gains fall about geometrically, so their logarithm tells how far a descent has come."""

    def __init__(self) -> None:
        self.largest = 0.0
        self.done = 0.0

    def share(self, gain: float, goal: float) -> float:
        if 0 < goal < gain < math.inf:
            self.largest = max(self.largest, gain)
            self.done = max(
                self.done, math.log(self.largest / gain) / math.log(self.largest / goal)
            )
        return self.done


def _smacof(objective: Objective, Y: Array) -> Iterator[tuple[Evaluation, float]]:
    """De Leeuw (1977). As in scikit-learn, an iterate is judged by the disparities it moved to."""
    stress = objective.stress
    fit = stress(Y)
    before = np.inf
    while True:
        fit = stress(fit.Y - objective.step * fit.gradient)
        yield fit, before - fit.stress
        before = fit.stress
        refitted = stress.refit(fit.Y)
        if refitted is not stress:
            stress = refitted
            fit = stress(fit.Y)


def _lbfgs(objective: Objective, Y: Array) -> Iterator[tuple[Evaluation, float]]:
    """Liu and Nocedal (1989). The safe step stands in whenever stress would rise."""
    xp = objective.device.xp
    history = _History(objective, Y.shape)
    fit = objective.stress.best(Y)

    def try_move(move: Array) -> Evaluation:
        return history.propose(fit, objective.stress.best(fit.Y - move))

    def line_search(move: Array) -> Evaluation:
        """A step that overshoots is cut back, to the least of a parabola through its ends."""
        for _ in range(_TRIALS):
            trial = try_move(move)
            if trial.stress < fit.stress:
                break
            slope = float(xp.sum(move * fit.gradient))
            if not slope > _LEVEL * fit.stress:
                break
            move = move * max(_SHORTEST_CUT, slope / (trial.stress - fit.stress + 2 * slope))
        return trial

    while True:
        new = line_search(history.direction()) if history.slots else fit
        if not new.stress < fit.stress:
            history.clear()
            new = try_move(objective.step * fit.gradient)
        if not new.stress < fit.stress:  # only rounding is left
            yield fit, 0.0
            continue
        history.accept()
        # One poor quasi-Newton step must not pass for convergence.
        yield new, max(fit.stress - new.stress, history.safe_gain())
        fit = new


class _History:
    """The last steps s of the map, and the changes y that they made in the gradient g.

    With h the safe step, every direction is a combination of the vectors s, h y and h g. So the
    two-loop recursion runs on their inner products, on the host, and a device multiplies twice.
    """

    def __init__(self, objective: Objective, shape: tuple[int, int]) -> None:
        self.device = objective.device
        self.step = objective.step
        self.slots: list[int] = []  # those in use, from the oldest
        self.spare = 0  # the slot of the proposed step
        self.size = size = _MEMORY + 1
        self.basis = self.device.zeros((2 * size + 1, *shape))  # each s, each h y, and then h g
        self.latest = self.device.empty((2, *shape))  # y and g
        self.proposed = np.zeros((2, 2 * size + 1))  # their products with the basis
        self.basis_y = np.zeros((2 * size + 1, size))
        self.basis_g = np.zeros(2 * size + 1)

    def propose(self, old: Evaluation, new: Evaluation) -> Evaluation:
        """Returns `new`, whose totals share the trip to the host: a GPU is awaited once."""
        xp = self.device.xp
        y = new.gradient - old.gradient
        self.basis[self.spare, ...] = new.Y - old.Y
        self.basis[self.size + self.spare, ...] = self.step * y
        self.basis[-1, ...] = self.step * new.gradient
        self.latest[0, ...] = y
        self.latest[1, ...] = new.gradient
        products = xp.reshape(self.latest, (2, -1)) @ self._flat_basis().T
        both = to_host(xp.concat([products, self.device.asarray(new.totals)[:, None]], axis=1))
        self.proposed = both[:, :-1]
        return replace(new, totals=both[:, -1])

    def accept(self) -> None:
        """Remember the proposed step, unless its curvature s'y would make directions go uphill."""
        new = self.spare
        basis_y, self.basis_g = self.proposed
        if basis_y[new] > 0:
            self.basis_y[:, new] = basis_y
            self.basis_y[self.size + new, :] = basis_y[self.size : -1]  # y' h y is symmetric
            self.slots = [*self.slots, new][-_MEMORY:]
            self.spare = (new + 1) % self.size

    def clear(self) -> None:
        self.slots = []

    def safe_gain(self) -> float:
        """What the safe step is sure to gain: g' h g."""
        return float(self.basis_g[-1])

    def direction(self) -> Array:
        s = np.array(self.slots)
        hy = self.size + s
        s_y = self.basis_y[s][:, s]  # only s_i' y_j with i <= j is kept up
        hy_y = self.basis_y[hy][:, s]
        gamma = s_y[-1, -1] / hy_y[-1, -1]  # times h, the first guess at the inverse Hessian
        alpha = np.zeros(len(s))
        for i in reversed(range(len(s))):
            alpha[i] = (self.basis_g[s[i]] - s_y[i] @ alpha) / s_y[i, i]
        y_r = gamma * (self.basis_g[hy] - hy_y @ alpha)  # with r = gamma h (g - Σ alpha y)
        along_s = np.zeros(len(s))
        for i in range(len(s)):
            beta = (y_r[i] + along_s @ s_y[:, i]) / s_y[i, i]
            along_s[i] = alpha[i] - beta
        coefficients = np.zeros(len(self.basis_g))
        coefficients[s] = along_s
        coefficients[hy] = -gamma * alpha
        coefficients[-1] = gamma
        direction = self.device.asarray(coefficients) @ self._flat_basis()
        return self.device.xp.reshape(direction, self.basis.shape[1:])

    def _flat_basis(self) -> Array:
        return self.device.xp.reshape(self.basis, (self.basis.shape[0], -1))


SOLVERS: dict[SolverName, Solver] = {"lbfgs": _lbfgs, "smacof": _smacof}
