"""Solvers for stress. Each iteration of either lowers it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.objective import Evaluation
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.job import progress


class Objective(Protocol):
    """What a solver sees: a function from an embedding to its `Evaluation`, and a safe `step`.

    ``Y - step * gradient`` never raises the stress. With equal weights it is the Guttman
    transform; otherwise it minimises a looser majoriser, which needs no pseudo-inverse.
    """

    passes: Passes  # over the dissimilarities, shared with the classical start
    device: Device
    dtype: np.dtype
    extent: float  # about the largest target
    typical: float  # the usual one
    weighted: bool
    step: Array | float

    def __call__(self, Y: Array) -> Evaluation: ...

    def refit(self, Y: Array) -> bool:
        """Adapt the targets to `Y`, and say whether that can change them."""

    def best(self, Y: Array) -> Evaluation:
        """The fit, with everything but the shape of `Y` at its best."""


SolverName = Literal["lbfgs", "smacof"]
# Yields each iterate, and how much stress its step gained or could have gained.
Solver = Callable[[Objective, Array], Iterator[tuple[Evaluation, float]]]


@dataclass
class Descent:
    fit: Evaluation
    iterations: int
    converged: bool


def descend(
    objective: Objective, Y: Array, solver: str, max_iter: int, eps: float, verbose: int
) -> Descent:
    """Until an iteration gains less than `eps` of the sum of squared distances."""
    exact = (4 * float(np.finfo(objective.dtype).eps)) ** 2
    steps = SOLVERS[solver](objective, Y)
    with progress("stress") as report:
        for iteration in range(1, max_iter + 1):
            fit, gain = next(steps)
            if verbose >= 2:
                print(f"Iteration {iteration}: stress {fit.stress:.6g}")
            report(iteration / max_iter)
            converged = gain < eps * fit.norm or fit.norm == 0
            # Near a perfect fit, or if a few pairs dominate the sum, that test passes while
            # the map still moves. So L-BFGS also weighs the gain against the stress itself.
            settled = solver == "smacof" or gain <= 50 * eps * fit.stress
            if solver == "lbfgs" and (gain <= 0 or fit.stress <= exact * fit.norm):
                converged = settled = True
            if converged and settled:
                break
    if verbose:
        print(f"{'Converged' if converged else 'Stopped'} after {iteration} iterations.")
    return Descent(fit, iteration, converged)


def _smacof(objective: Objective, Y: Array) -> Iterator[tuple[Evaluation, float]]:
    """As in scikit-learn, an iterate is judged against the targets that it was moved towards."""
    fit, before = objective(Y), np.inf
    while True:
        fit = objective(fit.Y - objective.step * fit.gradient)
        yield fit, before - fit.stress
        before = fit.stress
        if objective.refit(fit.Y):
            fit = objective(fit.Y)


def _lbfgs(objective: Objective, Y: Array) -> Iterator[tuple[Evaluation, float]]:
    """Quasi-Newton steps on top of the safe step, which stands in whenever stress would rise."""
    xp, step, evaluate = objective.device.xp, objective.step, objective.best
    history: deque[tuple[Array, Array, float]] = deque(maxlen=10)

    def flat(a: Array) -> Array:
        return xp.reshape(a, (-1,))

    def direction(gradient: Array) -> Array:
        q, shares = flat(gradient), []
        for moved, turned, curvature in reversed(history):
            shares.append(moved @ q / curvature)
            q = q - shares[-1] * turned
        _, turned, curvature = history[-1]
        q = scale * q * (curvature / (turned @ (scale * turned)))
        for (moved, turned, curvature), share in zip(history, reversed(shares), strict=True):
            q = q + (share - turned @ q / curvature) * moved
        return xp.reshape(q, Y.shape)

    def searched(fit: Evaluation, move: Array) -> Evaluation:
        """A step that overshoots is cut back, to the least of a parabola through its ends."""
        for _ in range(3):
            if (new := evaluate(fit.Y - move)).stress < fit.stress:
                break
            slope = float(flat(move) @ flat(fit.gradient))
            if not slope > 1e-12 * fit.stress:
                break
            move = move * max(0.1, slope / (new.stress - fit.stress + 2 * slope))
        return new

    scale = flat(step * xp.ones_like(Y))
    fit = evaluate(Y)
    while True:
        new = searched(fit, direction(fit.gradient)) if history else None
        if new is None or not new.stress < fit.stress:
            history.clear()
            new = evaluate(fit.Y - step * fit.gradient)
        if not new.stress < fit.stress:  # only rounding is left
            yield fit, 0.0
            continue
        moved, turned = flat(new.Y - fit.Y), flat(new.gradient - fit.gradient)
        if (curvature := float(moved @ turned)) > 0:
            history.append((moved, turned, curvature))
        # One poor quasi-Newton step must not pass for convergence.
        promised = float(flat(new.gradient) ** 2 @ scale)
        yield new, max(fit.stress - new.stress, promised)
        fit = new


SOLVERS: dict[str, Solver] = {"lbfgs": _lbfgs, "smacof": _smacof}
