"""The signs and rotations that eigenvectors leave open, fixed alike for every solver."""

from collections.abc import Iterator

import numpy as np

from gpudr._kernels.array_ops import c_contiguous
from gpudr._runtime.devices.device import Array, Device, to_host


def orient_axes(
    vectors: Array, values: np.ndarray, k: int, noise: float, dtype: np.dtype, device: Device
) -> Array:
    """The first `k` eigenvectors, with the same signs and rotation whatever solver found them.

    A vector's largest entry is positive, as in scikit-learn. Among equal eigenvalues, each axis
    in turn points at the row that reaches farthest. Near ties go to the first row.
    """
    xp, m = device.xp, vectors.shape[1]
    near, equal = (1e-6, 1e-10) if dtype == np.float64 else (1e-4, 2e-6)

    def first_largest(sizes: Array) -> Array:
        return xp.argmax(
            xp.minimum(sizes, (1 - near) * xp.max(sizes, axis=-1, keepdims=True)), axis=-1
        )

    leading = c_contiguous(vectors[:, :k].T, device)  # NumPy searches narrow columns slowly
    peaks = leading[device.arange(0, leading.shape[0]), first_largest(xp.abs(leading))]
    axes = vectors[:, :k] * xp.copysign(xp.ones_like(peaks), peaks)
    for start, stop in _equal_runs(values[:m].tolist(), k, equal, noise):
        space, end = vectors[:, start:stop], min(stop, k)
        reach = xp.vecdot(space, space)
        # Rows that lie wholly in the space, as constant columns do, are axes as they stand.
        whole = np.flatnonzero(to_host(reach) > 1 - 1e-13)[: end - start]
        if len(whole):
            axes[:, start : start + len(whole)] = found = space @ device.take(space, whole).T
            reach = reach - xp.vecdot(found, found)
        for axis in range(start + len(whole), end):
            row, done = int(first_largest(reach)), axes[:, start:axis]
            direction = space @ space[row, :] - done @ done[row, :]
            axes[:, axis] = direction / (xp.linalg.vector_norm(direction) + 1e-300)
            reach = reach - axes[:, axis] ** 2
    return axes


def _equal_runs(
    values: list[float], k: int, equal: float, noise: float
) -> Iterator[tuple[int, int]]:
    """The runs of two or more equal values that start among the first `k`."""
    start = 0
    for stop, (a, b) in enumerate(zip(values, [*values[1:], -np.inf], strict=True), 1):
        if start < k and a - b > equal * abs(a) + noise:
            if stop - start > 1:
                yield start, stop
            start = stop
