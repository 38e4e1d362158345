"""The eigenpairs of a matrix that is small enough to form."""

from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.eigen.ties import MAY_BE_EQUAL
from gpudr._kernels.array_ops import largest_eigenpairs
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import fits
from gpudr._tuning import eigen as tuning

DENSE_BYTES = 24  # for each entry: the matrix, LAPACK's copy and the eigenvectors
_SOLVER_ROUNDING = 2.0**-46  # of float64 arithmetic, as a share of the norm


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray  # falling; past the wanted ones they are estimates, unless all n are there
    vectors: Array  # columns for the wanted values, and for some more
    noise: float  # eigenvalues, and their differences, below this are rounding


def prefers_dense(n: int, k: int, device: Device) -> bool:
    """Whether `k` eigenpairs should come from the whole matrix, and not from block Krylov."""
    if n <= tuning.FORCED_DENSE_POINTS_PER_AXIS * k:
        return True
    is_quicker = n <= max(tuning.DENSE_POINTS, tuning.DENSE_POINTS_PER_AXIS * k)
    return is_quicker and fits(DENSE_BYTES * n * n, device)


def eigenvalue_noise(norm: float, dtype: np.dtype) -> float:
    return norm * (2 * float(np.finfo(dtype).eps) + _SOLVER_ROUNDING)


def dense_eigenpairs(A: Array, dtype: np.dtype, device: Device, k: int | None = None) -> Eigenpairs:
    """The eigenpairs of a float64 matrix whose entries are accurate to `dtype`.

    All of them, unless it is large and the first `k` are positive and end before a clear gap.
    """
    n = A.shape[0]
    if k and n > tuning.SUBSET_ROWS and k + 2 < n:
        values, vectors = largest_eigenpairs(A, k + 2, device)
        values = to_host(values)
        gap = values[k - 1] - max(values[k + 1], 0)
        if gap > MAY_BE_EQUAL * float(device.xp.linalg.matrix_norm(A)):
            return Eigenpairs(values, vectors, eigenvalue_noise(values[0], dtype))
    values, vectors = largest_eigenpairs(A, n, device)
    values = to_host(values)
    return Eigenpairs(values, vectors, eigenvalue_noise(np.abs(values).max(), dtype))
