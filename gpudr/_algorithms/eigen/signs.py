"""The signs and rotations that eigenvectors leave open, fixed alike for every solver."""

import numpy as np

from gpudr._algorithms.eigen.ties import equal_groups
from gpudr._kernels.array_ops import c_contiguous
from gpudr._runtime.devices.device import Array, Device, dtype_of, to_host

# Entries that are within this share of the largest tie with it.
_TIE_IN_FLOAT64 = 1e-6
_TIE_IN_FLOAT32 = 1e-4
_FULL_LEVERAGE = 1 - 1e-13
_TINY = 1e-300


def orient_axes(
    vectors: Array, values: np.ndarray, k: int, noise: float, dtype: np.dtype, device: Device
) -> Array:
    """The first `k` eigenvectors, with the same signs and rotation whatever solver found them.

    A vector's largest entry is positive, as in scikit-learn. Among equal eigenvalues, each axis
    in turn points at the row that reaches farthest. Near ties go to the first row.
    """
    xp = device.xp
    leading = c_contiguous(vectors[:, :k].T, device)  # NumPy searches narrow columns slowly
    peak_rows = _first_largest(xp.abs(leading), dtype, device)
    peaks = leading[device.arange(0, leading.shape[0]), peak_rows]
    axes = vectors[:, :k] * xp.copysign(xp.ones_like(peaks), peaks)
    for run in _equal_runs(values[: vectors.shape[1]], k, dtype, noise):
        wanted = slice(run.start, min(run.stop, k))
        axes[:, wanted] = _pivoted_basis(vectors[:, run], wanted.stop - run.start, dtype, device)
    return axes


def _equal_runs(values: np.ndarray, k: int, dtype: np.dtype, noise: float) -> list[slice]:
    """The runs of two or more equal values that start among the first `k`."""
    sizes = np.bincount(equal_groups(values, dtype, noise))
    stops = np.cumsum(sizes)
    runs = map(slice, (stops - sizes)[sizes > 1].tolist(), stops[sizes > 1].tolist())
    return [run for run in runs if run.start < k]


def _pivoted_basis(basis: Array, count: int, dtype: np.dtype, device: Device) -> Array:
    """`count` orthonormal axes in the span of `basis`, by pivoted Cholesky of its projector."""
    xp = device.xp
    axes = device.empty((basis.shape[0], count), dtype_of(basis))
    leverage = xp.vecdot(basis, basis)
    # Rows that lie wholly in the span, as constant columns do, are axes as they stand.
    inside = np.flatnonzero(to_host(leverage) > _FULL_LEVERAGE)[:count]
    if len(inside):
        unit_vectors = basis @ device.take(basis, inside).T
        axes[:, : len(inside)] = unit_vectors
        leverage = leverage - xp.vecdot(unit_vectors, unit_vectors)
    for axis in range(len(inside), count):
        pivot = int(_first_largest(leverage, dtype, device))
        earlier = axes[:, :axis]
        direction = basis @ basis[pivot, :] - earlier @ earlier[pivot, :]
        axes[:, axis] = direction / (xp.linalg.vector_norm(direction) + _TINY)
        leverage = leverage - axes[:, axis] ** 2
    return axes


def _first_largest(sizes: Array, dtype: np.dtype, device: Device) -> Array:
    xp = device.xp
    tie = _TIE_IN_FLOAT64 if dtype == np.float64 else _TIE_IN_FLOAT32
    ceiling = (1 - tie) * xp.max(sizes, axis=-1, keepdims=True)
    return xp.argmax(xp.minimum(sizes, ceiling), axis=-1)
