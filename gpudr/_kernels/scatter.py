"""Sums of products over many rows, such as the scatter matrix, with few digits lost."""

import numpy as np

from gpudr._kernels.array_ops import longest_sum
from gpudr._kernels.lattice import EXACT, Lattice, suggest_lattice
from gpudr._runtime.devices.device import HOST, Array, Device, dtype_of
from gpudr._tuning import pca as tuning

_MOST_STEPS = 1 << 16  # from the least value to the greatest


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


def centered_lattice(X: Array, device: Device) -> Lattice | None:
    """One that a sample of the rows lies on, with its origin near their mean, if it would gain."""
    n, d = X.shape
    is_large = n >= tuning.INTEGER_ROWS and d >= tuning.INTEGER_COLUMNS
    if not (device.is_host and isinstance(X, np.ndarray) and is_large):
        return None
    sample = X[:: n // tuning.SIZE_SAMPLE_ROWS[1]]
    lattice = suggest_lattice(sample, _MOST_STEPS)
    if lattice is None:
        return None
    steps = lattice.steps(sample, HOST)
    if not steps.var(axis=0).max() < tuning.INTEGER_VARIANCE:
        return None
    return lattice.moved(np.rint(steps.mean(axis=0, dtype=np.float64)))


def exact_scatter(X: np.ndarray, lattice: Lattice) -> list[np.ndarray] | None:
    """Z'Z and the column sums of Z = X - origin, by float32; None unless that is exact.

    By Cauchy and Schwarz, no partial sum exceeds the diagonal's largest entry, so if float32 holds
    that integer, it has held them all.
    """
    Z = lattice.steps(X, HOST)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.ones(len(Z), np.float32) @ Z
        if not np.isfinite(sums).all() or (scatter := Z.T @ Z).diagonal().max() >= EXACT:
            return None
    if lattice.spacing == 1:
        return [scatter, sums]
    return [scatter * np.float64(lattice.spacing) ** 2, sums * np.float64(lattice.spacing)]
