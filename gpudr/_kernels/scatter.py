"""The scatter matrix of small integers, such as pixels, counts and ratings, on the host.

In float32 it is twice as quick, and exact. By Cauchy and Schwarz, no partial sum exceeds the
largest entry on the diagonal, so if float32 holds that integer, it has held them all.
"""

import numpy as np

from gpudr._runtime.devices.device import Array, Device
from gpudr._tuning import pca as tuning

_EXACT = 2**24  # float32 holds every integer up to this


def integer_shift(X: Array, device: Device) -> np.ndarray | None:
    """Integers near the mean, if a sample suggests that `integer_scatter` will apply."""
    n, d = X.shape
    is_large = n >= tuning.INTEGER_ROWS and d >= tuning.INTEGER_COLUMNS
    if not (device.is_host and isinstance(X, np.ndarray) and is_large):
        return None
    sample = _as_float32_integers(X[:: n // tuning.SIZE_SAMPLE_ROWS[1]])
    if sample is None or not sample.var(axis=0).max() < tuning.INTEGER_VARIANCE:
        return None
    return np.rint(sample.mean(axis=0, dtype=np.float64)).astype(np.float32).astype(np.float64)


def integer_scatter(X: np.ndarray, shift: np.ndarray) -> list[np.ndarray] | None:
    """Z'Z and the column sums of Z = X - shift; None unless they are exact."""
    Z = _as_float32_integers(X)
    if Z is None:
        return None
    Z -= shift.astype(np.float32)
    scatter = Z.T @ Z
    return [scatter, np.ones(len(Z), np.float32) @ Z] if scatter.diagonal().max() < _EXACT else None


def _as_float32_integers(X: np.ndarray) -> np.ndarray | None:
    rounded = X.astype(np.float32)
    np.rint(rounded, out=rounded)
    return rounded if (rounded == X).all() else None
