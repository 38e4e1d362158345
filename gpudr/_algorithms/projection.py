"""A linear map of centred rows: PCA's scores, and Euclidean classical scaling."""

import math
from typing import Any

import numpy as np

from .._runtime.backend import Array, Place, to_host
from .._runtime.inputs import Input
from .centring import Shifted, skippable
from .principal import principal_axes
from .scaling import from_scores


def project(
    data: Input, mean: np.ndarray, error: np.ndarray, W: Array, spread: np.ndarray, place: Place
) -> Array:
    """(X - mean - error) W. `mean` is in the data's dtype, and `spread` is about its deviations.

    NaN and infinity show in the result, which spares a pass over the data.
    """
    W, shift = place.put(W), mean.astype(data.dtype)
    # Nothing is squared here, so a larger mean is harmless.
    shift[skippable(data.values, shift, 16 * spread)] = 0
    rest = place.put((mean.astype(np.float64) - shift) + error)
    with np.errstate(all="ignore"):
        scores = Shifted(data.values, shift, 1.0, data.dtype, place).project(W, rest)
        # BLAS may pass over a column whose weights are all zero.
        blind = not W.shape[1] or not place.xp.all(place.xp.any(W != 0, axis=1))
        if blind or not math.isfinite(place.xp.sum(scores)):
            data.check_finite()
    return scores


def euclidean_scaling(
    data: Input, k: int, place: Place, rng: np.random.Generator
) -> tuple[Array, np.ndarray, np.ndarray, dict[str, Any]]:
    """The embedding, its eigenvalues, their shares, and the arguments of `project`."""
    found = min(k, *data.shape)
    axes = principal_axes(data, found, place, rng)
    # Further axes, in case their eigenvalues equal the last wanted one.
    found = int(np.sum(axes.squares[: found + 4] >= axes.squares[found - 1] * (1 - 1e-5)))
    squares, V = axes.cleaned(found, data.dtype, place)
    squares, (mean, error) = squares[:found], axes.mean(data.dtype)
    scores = project(data, mean, error, V, axes.spread, place)
    Y, turn = from_scores(scores, np.sqrt(squares) * axes.unit, k, data.dtype, place)
    values = np.pad(squares[:k], (0, max(0, k - found)))
    linear = {"mean": mean, "error": error, "W": to_host(V @ turn), "spread": axes.spread}
    return Y, values * axes.unit * axes.unit, values / (axes.column_squares.sum() or 1.0), linear
