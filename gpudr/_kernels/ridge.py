"""The linear system of ridge regression."""

import scipy.linalg

from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.job import threaded_blas

_DIAGONAL_ROWS = 512  # at a time, so that no second large matrix is made


def solve_shifted(A: Array, shift: float, B: Array, device: Device) -> Array:
    """(A + shift I)⁻¹ B, for a symmetric A that need not be definite. It overwrites A."""
    for rows in slices(A.shape[0], _DIAGONAL_ROWS):
        A[rows, rows] += shift * device.eye(rows.stop - rows.start)
    if not device.is_host:
        return device.xp.linalg.solve(A, B)
    with threaded_blas():
        return scipy.linalg.solve(A.T, B, overwrite_a=True, check_finite=False, assume_a="gen")
