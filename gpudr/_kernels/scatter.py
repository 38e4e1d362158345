"""Sums of products over many rows, such as the scatter matrix, with few digits lost."""

import numpy as np

from gpudr._kernels.array_ops import longest_sum
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._tuning import pca as tuning

_EXACT = 2**24  # float32 holds every integer up to this


def inner_products(A: Array, B: Array, device: Device) -> Array:
    """A'B. Many rows are cut into runs, which one batched product takes, and float64 adds up."""
    xp = device.xp
    length = longest_sum(dtype_of(A), device)
    n = A.shape[0]
    if n <= length:
        return A.T @ B
    runs = (n - 1) // length
    last = runs * length
    left = xp.reshape(A[:last, :], (runs, length, A.shape[1]))
    right = xp.reshape(B[:last, :], (runs, length, B.shape[1]))
    return xp.sum(left.mT @ right, axis=0, dtype=xp.float64) + A[last:, :].T @ B[last:, :]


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
    """Z'Z and the column sums of Z = X - shift, in float32; None unless that is exact.

    It is twice as quick for pixels, counts and ratings. By Cauchy and Schwarz, no partial sum
    exceeds the diagonal's largest entry, so if float32 holds that integer, it has held them all.
    """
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
