"""The eigenpairs of a matrix that is small enough to form."""

from dataclasses import dataclass

import numpy as np

from gpudr._kernels.array_ops import largest_eigenpairs
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import fits


@dataclass
class Eigenpairs:
    values: np.ndarray  # falling; past the wanted ones they are estimates, unless all n are there
    vectors: Array  # columns for the wanted values, and for some more
    residuals: np.ndarray
    noise: float  # eigenvalues, and their differences, below this are rounding


def prefers_dense(n: int, k: int, device: Device) -> bool:
    return n <= 8 * k or (n <= max(200, 25 * k) and fits(24 * n * n, device))


def eigenvalue_noise(norm: float, dtype: np.dtype) -> float:
    return norm * (2 * float(np.finfo(dtype).eps) + 2.0**-46)


def dense_eigenpairs(A: Array, dtype: np.dtype, device: Device, k: int | None = None) -> Eigenpairs:
    """The eigenpairs of a float64 matrix whose entries are accurate to `dtype`.

    All of them, unless it is large and the first `k` are positive and end before a clear gap.
    """
    n = A.shape[0]
    if k and n > 100 and k + 2 < n:
        values, vectors = largest_eigenpairs(A, k + 2, device)
        values, norm = to_host(values), float(device.xp.linalg.matrix_norm(A))
        if values[k - 1] - max(values[k + 1], 0) > 1e-5 * norm:
            return Eigenpairs(
                values, vectors, np.zeros(len(values)), eigenvalue_noise(values[0], dtype)
            )
    values, vectors = largest_eigenpairs(A, n, device)
    values = to_host(values)
    return Eigenpairs(values, vectors, np.zeros(n), eigenvalue_noise(np.abs(values).max(), dtype))
