"""The least constants that make distances Euclidean, by Lingoes (1971) and Cailliez (1983)."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.classical.double_centering import DoubleCentered, Squares, plain_squares
from gpudr._algorithms.eigen.dense import Eigenpairs
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._runtime.warn import warn

Correction = Literal["lingoes", "cailliez"]

_TOLERANCE = 1e-5  # the error of an eigenvector; that of its eigenvalue is about the square
_ERROR_PER_STEP = 1 / 30  # that an eigenvector may have, while the constant still moves
_CLEARLY_NEGATIVE = 4  # times its noise
_MAX_STEPS = 50


def corrected_squares(
    passes: Passes,
    correction: Correction | None,
    rng: np.random.Generator,
    rounded_to: np.dtype | None = None,
) -> Squares:
    """`rounded_to` is as in `classical_scaling`."""
    plain = plain_squares(passes.source)
    if correction is None:
        return plain
    # The largest eigenvalue of -B is minus the lowest of B.
    operator = DoubleCentered(passes, plain, -1, rounded_to)
    solving = operator.solved_to_enough_digits(1, rng, only_positive=True, tolerance=_TOLERANCE)
    with solving as (negated, solution):
        lowest = solution.pairs
        noise = _CLEARLY_NEGATIVE * lowest.noise + negated.rounding(lowest.vectors[:, :1])[0]
        if lowest.values[0] <= noise:
            return plain
        if correction == "lingoes":  # d² + 2c raises every eigenvalue by c
            return Squares(plain.unit, lift=2 * float(lowest.values[0]))
        c = _cailliez_constant(negated, lowest, rng)
    return Squares(plain.unit, c, c * c)


def _cailliez_constant(
    negated: DoubleCentered, lowest: Eigenpairs, rng: np.random.Generator
) -> float:
    """With distances d + c, a unit vector v has v'Bv = c²/2 + slope c + intercept.

    The constant is the largest root over all v. Each step takes the root for B's lowest
    eigenvector at the present c, which converges from below as Newton's method does.
    """
    source = negated.source
    unit = negated.squares.unit
    extent = source.extent / unit
    smallest_step = math.sqrt(np.finfo(source.dtype).eps)
    tolerance = _TOLERANCE
    c = 0.0
    for _ in range(_MAX_STEPS):
        # Without the constant term of the squares, v'Bv is linear in c, so two values fix it.
        v = lowest.vectors[:, :1]
        at_c = -float(lowest.values[0])
        farther = DoubleCentered(negated.passes, Squares(unit, c + extent))
        slope = (float(source.device.xp.sum(v * farther(v))) - at_c) / extent
        intercept = at_c - slope * c
        root = math.sqrt(max(slope * slope - 2 * intercept, 0.0)) - slope
        step = (root - c) / root
        c = root
        if step <= smallest_step and tolerance == _TOLERANCE:
            return c
        tolerance = max(_TOLERANCE, _ERROR_PER_STEP * step)
        negated = replace(negated, squares=Squares(unit, c))
        lowest = negated.solve(1, rng, lowest.vectors, tolerance=tolerance).pairs
    warn("Cailliez's constant did not converge, and may be too small.", ConvergenceWarning)
    return c


def additive_constant(squares: Squares) -> float:
    return squares.shift * squares.unit or squares.lift / 2 * squares.unit * squares.unit
