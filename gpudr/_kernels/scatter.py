"""Sums of products over many rows, such as the scatter matrix, with few digits lost."""

from typing import NamedTuple

import numpy as np

from gpudr._kernels.array_ops import longest_sum
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._tuning import pca as tuning

_EXACT = 2**24  # float32 holds every integer up to this
_LARGEST_DIVISOR = 1024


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


class Integers(NamedTuple):
    """Data that is integers over a divisor: counts, ratings, or pixels scaled by 1 / 255."""

    divisor: int
    center: np.ndarray  # integers near the numerators' mean, in float32

    @property
    def shift(self) -> np.ndarray:
        return self.center.astype(np.float64) / self.divisor

    def scatter(self, X: np.ndarray) -> list[np.ndarray] | None:
        """Z'Z and the column sums of Z = X - shift, by float32; None unless that is exact.

        It takes half the time. By Cauchy and Schwarz, no partial sum exceeds the diagonal's
        largest entry, so if float32 holds that integer, it has held them all.
        """
        Z = _numerators(X, self.divisor)
        if Z is None:
            return None
        Z -= self.center
        scatter = Z.T @ Z
        if scatter.diagonal().max() >= _EXACT:
            return None
        sums = np.ones(len(Z), np.float32) @ Z
        if self.divisor == 1:
            return [scatter, sums]
        return [scatter * np.float64(self.divisor) ** -2, sums / np.float64(self.divisor)]


def find_integers(X: Array, device: Device) -> Integers | None:
    """By a sample of the rows."""
    n, d = X.shape
    is_large = n >= tuning.INTEGER_ROWS and d >= tuning.INTEGER_COLUMNS
    if not (device.is_host and isinstance(X, np.ndarray) and is_large):
        return None
    rows = X[:: n // tuning.SIZE_SAMPLE_ROWS[1]]
    least_gap = np.diff(np.unique(rows).astype(np.float64)).min(initial=1.0)
    divisor = round(1 / least_gap) if least_gap * _LARGEST_DIVISOR > 1 else 1
    sample = _numerators(rows, divisor)
    if sample is None or not sample.var(axis=0).max() < tuning.INTEGER_VARIANCE:
        return None
    return Integers(divisor, np.rint(sample.mean(axis=0, dtype=np.float64)).astype(np.float32))


def _numerators(X: np.ndarray, divisor: int) -> np.ndarray | None:
    """In float32, if `X` is exactly integers over the divisor."""
    rounded = X.astype(np.float32)
    if divisor > 1:
        rounded *= divisor
    np.rint(rounded, out=rounded)
    again = rounded if divisor == 1 else np.divide(rounded, divisor, dtype=np.float64)
    return rounded if (again == X).all() else None
