"""Scaling by a power of two, which is exact, so that squares neither overflow nor underflow."""

import math

from gpudr._kernels.array_ops import extremes
from gpudr._kernels.subnormal import divided
from gpudr._runtime.devices.device import Array, Device


def unit_for(extent: float) -> float:
    """A power of two, so exact, to divide by before squaring. It is 1 for ordinary sizes."""
    if extent == 0 or 2.0**-12 < extent < 2.0**24:
        return 1.0
    return 2.0 ** min(max(math.frexp(extent)[1], -1000), 1000)


def in_units(values: Array, unit: float) -> Array:
    """`values` over a power of two."""
    return values if unit == 1 else divided(values, unit)


def max_abs(values: Array, device: Device) -> float:
    """The largest magnitude, without a temporary of the same size."""
    if 0 in values.shape:
        return 0.0
    low, top = extremes(values, device)
    return max(top, -low)
