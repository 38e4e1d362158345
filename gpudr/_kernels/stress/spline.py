"""A quadratic spline of a block of dissimilarities, and the sums that fit one.

Between two knots, a ramp u rises from 0 to 1. The spline's terms are 1, and each ramp's u and u².
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form, shared
from gpudr._kernels.jit.primitives import maximum, minimum
from gpudr._runtime.devices.device import Array, Device, dtype_of


@shared
def _ramp(x: Array, start: float, slope: float) -> Array:
    return minimum(maximum((x - start) * slope, 0.0), 1.0)


def _ramps(knots: np.ndarray) -> np.ndarray:
    return np.stack([knots[:-1], 1 / np.diff(knots)], axis=1)


def spline_values(
    x: Array, knots: np.ndarray, coefficients: np.ndarray, n: int, device: Device
) -> Array:
    """The sum of the terms times their coefficients, for a block of the pairs of `n` points."""
    out = device.full(x.shape, float(coefficients[0]), dtype_of(x))
    if select_form(device, n * n) == "cpu":
        _values_cpu(readonly(x), _ramps(knots), coefficients, out)
        return out
    for ramp, (linear, square) in zip(
        _ramps(knots).tolist(), coefficients[1:].reshape(-1, 2).tolist(), strict=True
    ):
        u = _ramp.on(device.xp)(x, *ramp)
        out += u * (linear + square * u)
    return out


def term_sums(x: Array, factors: Array, knots: np.ndarray, n: int, device: Device) -> Array:
    """For each term, its sum over the block, times these factors. In float64."""
    if select_form(device, n * n) == "cpu":
        sums = np.zeros(2 * len(knots) - 1)
        _sums_cpu(readonly(x), readonly(factors), _ramps(knots), sums)
        return sums
    xp = device.xp
    by_row = [xp.sum(factors, axis=1, dtype=xp.float64)]
    for ramp in _ramps(knots).tolist():
        u = _ramp.on(xp)(x, *ramp)
        products = factors * u
        by_row.append(xp.sum(products, axis=1, dtype=xp.float64))
        products *= u
        by_row.append(xp.sum(products, axis=1, dtype=xp.float64))
    return xp.sum(xp.stack(by_row), axis=1)


@cpu_kernel(sums=True)
def _values_cpu(x: Array, ramps: Array, coefficients: Array, out: Array) -> None:
    for i in range(x.shape[0]):
        for r in range(len(ramps)):
            start, slope = ramps[r, 0], ramps[r, 1]
            linear, square = coefficients[2 * r + 1], coefficients[2 * r + 2]
            for j in range(x.shape[1]):
                u = _ramp(x[i, j], start, slope)
                out[i, j] += u * (linear + square * u)


@cpu_kernel(sums=True)
def _sums_cpu(x: Array, factors: Array, ramps: Array, sums: Array) -> None:
    for i in range(x.shape[0]):
        constant = 0.0
        for j in range(x.shape[1]):
            constant += factors[i, j]
        sums[0] += constant
        for r in range(len(ramps)):
            start, slope = ramps[r, 0], ramps[r, 1]
            linear = square = 0.0
            for j in range(x.shape[1]):
                u = _ramp(x[i, j], start, slope)
                linear += factors[i, j] * u
                square += factors[i, j] * u * u
            sums[2 * r + 1] += linear
            sums[2 * r + 2] += square
