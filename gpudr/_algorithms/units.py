"""Scaling by a power of two, which is exact, so that squares neither overflow nor underflow."""

import math

from gpudr._kernels.array_ops import extremes
from gpudr._kernels.subnormal import divided
from gpudr._runtime.devices.device import Array, Device

# Between these, squares and their sums are safe even in float32.
_SMALLEST_ORDINARY = 2.0**-12
_LARGEST_ORDINARY = 2.0**24
_MAX_EXPONENT = 1000  # so that a unit and its inverse are both normal numbers


def unit_for(extent: float) -> float:
    """A power of two, so exact, to divide by before squaring. It is 1 for ordinary sizes."""
    if extent == 0 or _SMALLEST_ORDINARY < extent < _LARGEST_ORDINARY:
        return 1.0
    return 2.0 ** min(max(math.frexp(extent)[1], -_MAX_EXPONENT), _MAX_EXPONENT)


def in_units(values: Array, unit: float) -> Array:
    """`values` over a power of two."""
    return values if unit == 1 else divided(values, unit)


def max_abs(values: Array, device: Device) -> float:
    """The largest magnitude, without a temporary of the same size."""
    if 0 in values.shape:
        return 0.0
    least, greatest = extremes(values, device)
    return max(greatest, -least)
