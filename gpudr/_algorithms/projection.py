"""A linear map of centred rows: PCA's scores, and Euclidean classical scaling."""

import math
from typing import Any

import numpy as np

from .._runtime.backend import Array, Place, to_host
from .._runtime.inputs import Input
from .._runtime.parameters import Seed
from .centring import Shifted, needed
from .principal import principal_axes
from .scaling import from_scores


def project(
    data: Input,
    mean: np.ndarray,
    error: np.ndarray,
    W: np.ndarray,
    spread: np.ndarray,
    place: Place,
    checked: bool = False,
) -> Array:
    """(X - mean - error) W. `mean` is in the data's dtype, and `spread` is about its deviations.

    Unless the data is `checked`, NaN and infinity are sought in the result, which is smaller.
    """
    X, shift = data.values, mean.astype(data.dtype)
    # Nothing is squared here, so a larger mean is harmless.
    shift = needed(shift, 16 * spread, data.sparse)
    if data.sparse and shift.any():  # a shift would fill a column, and zeros have no digits to lose
        shift *= np.bincount(X.indices, minlength=len(shift)) > X.shape[0] / 2
    offset = (np.subtract(shift, mean, dtype=np.float64) - error) @ W
    with np.errstate(all="ignore"):
        scores = Shifted(X, shift, 1.0, data.dtype, place).affine(W, offset)
        if checked:
            return scores
        # BLAS may pass over a column whose weights are all zero.
        quicker = data.shape[0] > 8 * W.shape[1] and not data.sparse and W.any(axis=1).all()
        if not (quicker and math.isfinite(place.xp.sum(scores))):
            data.check_finite()
    return scores


def euclidean_scaling(
    data: Input, k: int, place: Place, seed: Seed
) -> tuple[Array, np.ndarray, np.ndarray, dict[str, Any]]:
    """The embedding, its eigenvalues, their shares, and the arguments of `project`."""
    found = min(k, *data.shape)
    axes = principal_axes(data, found, place, seed)
    # Further axes, in case their eigenvalues equal the last wanted one.
    found = int(np.sum(axes.squares[: found + 4] >= axes.squares[found - 1] * (1 - 1e-5)))
    squares, V = axes.cleaned(found, data.dtype, place)
    squares, (mean, error) = squares[:found], axes.mean(data.dtype)
    scores = project(data, mean, error, to_host(V), axes.spread, place, checked=True)
    Y, turn = from_scores(scores, np.sqrt(squares) * axes.unit, k, data.dtype, place)
    values = np.pad(squares[:k], (0, max(0, k - found)))
    linear = {"mean": mean, "error": error, "W": to_host(V @ turn), "spread": axes.spread}
    return Y, values * axes.unit * axes.unit, values / (axes.total or 1.0), linear
