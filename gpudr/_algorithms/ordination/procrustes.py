"""Procrustes analysis (Schönemann 1966): the rigid motion that best lays one map on another."""

from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._kernels.array_ops import c_contiguous
from gpudr._runtime.devices.device import Array, Device, to_host


class Alignment(NamedTuple):
    embedding: Array
    rotation: np.ndarray
    scale: float
    translation: Array
    residuals: Array
    disparity: float


class _Standardized(NamedTuple):
    """A map is ``(shape * size + mean) * unit``."""

    shape: Array  # centred, and with a sum of squares of 1
    size: float
    mean: Array
    unit: float


def align(target: Array, moved: Array, scale: bool, device: Device) -> Alignment:
    """Both are in float64. The narrower is taken to have further axes of zeros."""
    xp = device.xp
    width = max(target.shape[1], moved.shape[1])
    A = _standardized(_padded(target, width, device), "target", device)
    B = _standardized(_padded(moved, width, device), "moved", device)
    U, singular_values, Vt = np.linalg.svd(to_host(B.shape.T @ A.shape))
    rotation = device.asarray(U @ Vt)
    correlation = float(singular_values.sum())
    turned = (rotation.T @ B.shape.T).T
    # The two maps' own units may be further apart than float64 can say.
    unit = A.unit if scale else max(A.unit, B.unit)
    target_size = A.size * (A.unit / unit)
    target_mean = A.mean * (A.unit / unit)
    size = correlation * target_size if scale else B.size * (B.unit / unit)
    larger = max(size, target_size)
    misfit = A.shape * (target_size / larger) - turned * (size / larger)
    with np.errstate(over="ignore"):
        return Alignment(
            embedding=(turned * size + target_mean) * unit,
            rotation=(U @ Vt)[: moved.shape[1]],
            scale=size / B.size * (unit / B.unit) if scale else 1.0,
            translation=(target_mean - B.mean @ rotation * (size / B.size)) * unit,
            residuals=xp.linalg.vector_norm(misfit, axis=1) * larger * unit,
            # This is 1 - correlation², which would lose the digits of a close fit.
            disparity=float(xp.sum((A.shape - correlation * turned) ** 2)),
        )


def _padded(Y: Array, width: int, device: Device) -> Array:
    """Stored axis by axis, since NumPy is slow along rows of two or three entries."""
    return c_contiguous(xpx.pad(Y.T, ((0, width - Y.shape[1]), (0, 0))), device).T


def _standardized(Y: Array, name: str, device: Device) -> _Standardized:
    xp = device.xp
    unit = unit_for(max_abs(Y, device))
    Y = in_units(Y, unit)
    centered = Y - Y[0, :]  # exactly zero where all are equal
    shift = xp.mean(centered, axis=0)
    centered -= shift
    extent = max_abs(centered, device)
    if extent == 0:
        raise ValueError(f"All points of {name} are in one place, so there is nothing to align.")
    centered /= extent
    norm = float(xp.linalg.vector_norm(centered))
    return _Standardized(centered / norm, extent * norm, Y[0, :] + shift, unit)
