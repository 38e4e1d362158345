"""The least constants that make distances Euclidean, as R's vegan and cmdscale define them."""

import math

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._runtime.warn import warn
from .distances import Distances
from .scaling import DoubleCentred, Squares, plain_squares

CORRECTIONS = (None, "lingoes", "cailliez")


def corrected(source: Distances, correction: str | None, rng: np.random.Generator) -> Squares:
    plain = plain_squares(source)
    if correction is None:
        return plain
    lowest = DoubleCentred(source, plain, -1).eigenpairs(1, rng, only_positive=True)
    if lowest.values[0] <= 4 * lowest.noise:
        return plain
    if correction == "lingoes":  # d² + 2c raises every eigenvalue by c
        return Squares(plain.unit, lift=2 * float(lowest.values[0]))

    # With d + c, v'Bv is a quadratic in c for each v, and the constant is the largest root over
    # all v. The root of the lowest eigenvector rises to it at Newton's rate.
    c, reach = 0.0, source.extent / plain.unit
    for _ in range(50):
        v = lowest.vectors[:, :1]
        at_zero, at_reach = (
            float(source.place.xp.sum(v * DoubleCentred(source, Squares(plain.unit, shift))(v)))
            for shift in (0.0, reach)
        )
        slope = (at_reach - at_zero) / reach
        before, c = c, math.sqrt(max(slope * slope - 2 * at_zero, 0.0)) - slope
        if c - before <= math.sqrt(np.finfo(source.dtype).eps) * c:
            break
        negated = DoubleCentred(source, Squares(plain.unit, c), -1)
        lowest = negated.eigenpairs(1, rng, guess=v)
    else:
        warn("Cailliez's constant did not converge, and may be too small.", ConvergenceWarning)
    return Squares(plain.unit, c, c * c)


def additive_constant(squares: Squares) -> float:
    return squares.shift * squares.unit or squares.lift / 2 * squares.unit * squares.unit
