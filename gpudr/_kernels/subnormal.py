"""Casts and scaling that keep subnormal float32 numbers, which CuPy's own kernels flush to zero.

The bits of a subnormal number, read as an integer, count multiples of the smallest one.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from gpudr._runtime.devices.device import Array, Device, device_of, dtype_of

_SMALLEST = np.float64(2.0**-149)
_FIRST_NORMAL = 1 << 23  # in multiples of the smallest
_MAGNITUDE = np.int32(2**31 - 1)  # all bits but the sign
_ROUNDER = np.float64(2.0**52)  # a sum with this has no fraction


def cast(values: Array, dtype: DTypeLike, device: Device) -> Array:
    """As ``device.asarray(values, dtype)``."""
    if device.is_gpu and device_of(values) == device:
        change = dtype_of(values).name, np.dtype(dtype).name
        if change == ("float32", "float64"):
            return _to_float64(values, 1.0)
        if change == ("float64", "float32"):
            return _to_float32(values)
    return device.asarray(values, dtype)


def divided(values: Array, power_of_two: float) -> Array:
    if device_of(values).is_gpu and values.dtype == np.float32:
        return _to_float32(_to_float64(values, 1 / power_of_two))
    # Two steps, since the divisor itself may lie outside float32's range.
    half = 2.0 ** (math.frexp(power_of_two)[1] // 2)
    return values / half / (power_of_two / half)


def _to_float64(values: Array, factor: float) -> Array:
    with device_of(values).current():
        return _vectorized(_scaled_entry)(values, values.view(np.int32), np.float64(factor))


def _to_float32(values: Array) -> Array:
    with device_of(values).current():
        flushed = values.astype(np.float32)
        return _vectorized(_restored_bits)(values, flushed.view(np.int32)).view(np.float32)


def _scaled_entry(value: Array, bits: Array, factor: float) -> Array:
    multiples = bits & _MAGNITUDE
    exact = np.float64(value)
    if multiples < _FIRST_NORMAL:
        exact = multiples * (-_SMALLEST if bits < 0 else _SMALLEST)
    return exact * factor


def _restored_bits(value: Array, flushed_bits: Array) -> Array:
    multiples = (-value if value < 0 else value) / _SMALLEST
    bits = flushed_bits
    if multiples < _FIRST_NORMAL:
        nearest = multiples + _ROUNDER - _ROUNDER
        bits = (flushed_bits & ~_MAGNITUDE) | np.int32(nearest)
    return bits


@cache
def _vectorized(function: Callable[..., Array]) -> Callable[..., Array]:
    import cupy

    return cupy.vectorize(function)
