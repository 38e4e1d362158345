"""The least constants that make distances Euclidean, as R's vegan and cmdscale define them."""

import math
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.classical.double_centering import DoubleCentered, Squares, plain_squares
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._runtime.warn import warn

Correction = Literal["lingoes", "cailliez"]

_FINE = 1e-5  # the error of an eigenvector; that of its eigenvalue is about the square
_FEW_DIGITS = 1e3  # times its noise, under which an eigenvalue is found again in float64


def corrected_squares(
    passes: Passes,
    correction: Correction | None,
    rng: np.random.Generator,
    rounded_to: np.dtype | None = None,
) -> Squares:
    """`rounded_to` is as in `classical`."""
    source = passes.source
    plain = plain_squares(source)
    if correction is None:
        return plain
    negated = DoubleCentered(passes, plain, -1)
    lowest = negated.eigenpairs(1, rng, only_positive=True, tolerance=_FINE)
    if source.dtype == np.float32 and abs(lowest.values[0]) < _FEW_DIGITS * lowest.noise:
        with passes.in_float64() as wide:
            return corrected_squares(wide, correction, rng, source.dtype)
    noise = 4 * lowest.noise
    if rounded_to is not None:
        noise += negated.rounding(lowest.vectors[:, :1], rounded_to)[0]
    if lowest.values[0] <= noise:
        return plain
    if correction == "lingoes":  # d² + 2c raises every eigenvalue by c
        return Squares(plain.unit, lift=2 * float(lowest.values[0]))

    # With d + c, v'Bv is a quadratic in c for each v, and the constant is the largest root over
    # all v. The root of the lowest eigenvector rises to it at Newton's rate.
    c, reach, tolerance = 0.0, source.extent / plain.unit, _FINE
    for _ in range(50):
        v = lowest.vectors[:, :1]
        at_c = -float(lowest.values[0])  # without the constant term, as is every value here
        at_reach = source.device.xp.sum(
            v * DoubleCentered(passes, Squares(plain.unit, c + reach))(v)
        )
        slope = (float(at_reach) - at_c) / reach
        before, c = c, math.sqrt(max(slope * slope - 2 * (at_c - slope * c), 0.0)) - slope
        step = (c - before) / c
        if step <= math.sqrt(np.finfo(source.dtype).eps) and tolerance == _FINE:
            break
        tolerance = max(_FINE, step / 30)
        negated = DoubleCentered(passes, Squares(plain.unit, c), -1)
        lowest = negated.eigenpairs(1, rng, guess=lowest.vectors, tolerance=tolerance)
    else:
        warn("Cailliez's constant did not converge, and may be too small.", ConvergenceWarning)
    return Squares(plain.unit, c, c * c)


def additive_constant(squares: Squares) -> float:
    return squares.shift * squares.unit or squares.lift / 2 * squares.unit * squares.unit
