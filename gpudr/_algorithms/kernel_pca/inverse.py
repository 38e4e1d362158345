"""Pre-images, by kernel ridge regression of the points on their map (Bakır et al. 2004)."""

from dataclasses import replace

import numpy as np

from gpudr._algorithms.kernel_pca.functions import Kernel
from gpudr._algorithms.kernel_pca.matrix import KernelMatrix, kernel_matrix
from gpudr._algorithms.pairwise.metrics import densified
from gpudr._kernels.ridge import solve_shifted
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import require_if_large

_COPIES = 2  # of the matrix, and of the points, that a solver makes


def require_inverse(n: int, n_features: int, device: Device) -> None:
    job = f"Learning the inverse transform of {n:,} points, which takes an n x n matrix,"
    instead = "Use fewer points or fit_inverse_transform=False"
    require_if_large(8 * _COPIES * n * (n + n_features), device, job, instead)


def learn_inverse(kernel: Kernel, Y: Array, X: Array, alpha: float, device: Device) -> Array:
    """The dual coefficients (K + alpha I)⁻¹ X, where K is the kernel's matrix of the map `Y`."""
    if not Y.shape[1]:
        raise ValueError("No inverse transform can be learned, since every eigenvalue is zero.")
    K = _matrix_of_map(kernel, Y, device).matrix()
    K += kernel.constant
    return solve_shifted(K, alpha, densified(X, device, np.float64), device)


def preimages(kernel: Kernel, new: Array, Y: Array, coefficients: Array, device: Device) -> Array:
    coefficients = device.asarray(coefficients, np.float64)
    varying = _matrix_of_map(kernel, Y, device).new_rows_times(new, coefficients)
    return varying + kernel.constant * device.xp.sum(coefficients, axis=0)


def _matrix_of_map(kernel: Kernel, Y: Array, device: Device) -> KernelMatrix:
    return kernel_matrix(replace(kernel, expanded=False), Y, np.float64, device)
