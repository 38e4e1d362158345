"""When eigenvalues count as equal, so that their eigenvectors are fixed only up to a rotation."""

import numpy as np

# Relative differences.
_EQUAL_IN_FLOAT64 = 1e-10
_EQUAL_IN_FLOAT32 = 2e-6
MAY_BE_EQUAL = 1e-5  # wider than both, for a solver that must not cut a group in two


def equal_groups(values: np.ndarray, dtype: np.dtype, noise: float = 0.0) -> np.ndarray:
    """For falling eigenvalues, the number of the group of equal ones that each belongs to."""
    tolerance = _EQUAL_IN_FLOAT64 if dtype == np.float64 else _EQUAL_IN_FLOAT32
    is_gap = values[:-1] - values[1:] > tolerance * np.abs(values[:-1]) + noise
    return np.concatenate([[0], np.cumsum(is_gap)])


def count_with_ties(values: np.ndarray, k: int, noise: float = 0.0) -> int:
    """`k`, plus the later of these falling eigenvalues that may equal a positive k-th."""
    return k + int(np.sum(values[k:] > values[k - 1] * (1 - MAY_BE_EQUAL) + noise))
