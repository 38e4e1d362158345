"""The pairs of new points and a fitted map: their stress, and the factors of its derivatives."""

from typing import Any

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form, shared, sqrt
from gpudr._runtime.devices.device import Array, Device


@shared
def pair_terms(squared: Any, target: Any, weight: Any) -> Any:
    """A pair's stress, and the factors of y - Y and of its outer square in half the derivatives."""
    distance = sqrt(squared + 1e-30)
    residual = weight * (distance - target)
    pull = residual / (distance + 1e-9)
    # The caller's expansion of the square loses its digits for a very near point, so damp that.
    return residual * (distance - target), pull, (weight - pull) / (squared + 1e-10)


def pulls_and_bends(
    y: Array, Y: Array, targets: Array, weights: Array, device: Device
) -> tuple[Array, Array, Array]:
    """Each point's stress and the two factors of its pairs, for `y` (m, k) against `Y` (k, n)."""
    if select_form(device, Y.shape[1] ** 2) == "cpu":
        stress, (pull, bend) = np.empty(len(y)), np.empty((2, *targets.shape))
        _terms_cpu(*map(readonly, (y, Y, targets, weights)), stress, pull, bend)
        return stress, pull, bend
    squared = (y[:, :1] - Y[0, :]) ** 2
    for axis in range(1, Y.shape[0]):
        squared += (y[:, axis : axis + 1] - Y[axis, :]) ** 2
    stress, pull, bend = pair_terms.on(device.xp)(squared, targets, weights)
    return device.xp.sum(stress, axis=1), pull, bend


@cpu_kernel(sums=True)
def _terms_cpu(
    y: Array, Y: Array, targets: Array, weights: Array, stress: Array, pull: Array, bend: Array
) -> None:
    squared = np.empty(Y.shape[1])
    for i in range(len(y)):
        for axis in range(len(Y)):
            mine = y[i, axis]
            for j in range(len(squared)):
                squared[j] = (squared[j] if axis else 0.0) + (mine - Y[axis, j]) ** 2
        total = 0.0
        for j in range(len(squared)):
            term, pull[i, j], bend[i, j] = pair_terms(squared[j], targets[i, j], weights[i, j])
            total += term
        stress[i] = total
