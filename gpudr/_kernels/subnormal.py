"""Casts and scaling that keep subnormal float32 numbers, which CuPy's own kernels flush to zero."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from gpudr._runtime.devices.device import Array, Device, device_of, dtype_of

# CuPy compiles with -ftz=true, which leaves instructions that are written out as they are.
_WIDEN = 'asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));'
_NARROW = 'float narrow; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(wide)); y = narrow;'


def cast(values: Array, dtype: DTypeLike, device: Device) -> Array:
    """As ``place.asarray(values, dtype)``."""
    if device.is_gpu and device_of(values) == device:
        given, wanted = dtype_of(values).name, np.dtype(dtype).name
        if {given, wanted} == {"float32", "float64"}:
            return _scaled_on_gpu(values, 1.0, wanted)
    return device.asarray(values, dtype)


def divided(values: Array, power_of_two: float) -> Array:
    if device_of(values).is_gpu and values.dtype == np.float32:
        return _scaled_on_gpu(values, 1 / power_of_two, "float32")
    # Two steps, since the divisor itself may lie outside float32's range.
    half = 2.0 ** (math.frexp(power_of_two)[1] // 2)
    return values / half / (power_of_two / half)


def _scaled_on_gpu(values: Array, factor: float, dtype: str) -> Array:
    """``values * factor``, computed in float64."""
    with device_of(values).current():
        return _kernel(dtype_of(values).name, dtype)(values, np.float64(factor))


@cache
def _kernel(given: str, wanted: str) -> Callable[..., Array]:
    import cupy

    read = _WIDEN if given == "float32" else "wide = x;"
    write = _NARROW if wanted == "float32" else "y = wide;"
    code = f"double wide; {read} wide *= factor; {write}"
    return cupy.ElementwiseKernel(f"{given} x, float64 factor", f"{wanted} y", code, "gpudr_scaled")
