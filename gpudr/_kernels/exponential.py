"""The exponential of a block of distances, for the Gaussian and Laplacian kernels."""

import math

from gpudr._kernels.jit.forms import cpu_kernel, select_form
from gpudr._runtime.devices.device import Array, Device

_LEAST_EXPONENT = -40.0  # below which the exponential is lost beside 1
_HALVINGS = 6
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, 0, -1))


def decay_minus_one(distances: Array, rate: float, device: Device, pairs: float) -> Array:
    """exp(-rate d) - 1, which keeps the digits of small d. It may overwrite the distances."""
    if select_form(device, pairs) != "cpu" or not distances.flags.c_contiguous:
        distances *= -rate
        return device.xp.expm1(distances)
    _decay_cpu(distances.ravel(), rate)
    return distances


@cpu_kernel(sums=True)
def _decay_cpu(values: Array, rate: float) -> None:
    """By scaling and squaring, which vectorises where the C library's function does not."""
    for i in range(len(values)):
        x = max(-rate * values[i], _LEAST_EXPONENT) / 2**_HALVINGS
        y = 0.0
        for coefficient in _TAYLOR:
            y = (y + coefficient) * x
        for _ in range(_HALVINGS):
            y *= y + 2  # (1 + y)² - 1
        values[i] = y
