"""Procrustes analysis (Schönemann 1966): the rigid motion that best lays one map on another."""

from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from gpudr._algorithms.units import max_abs
from gpudr._runtime.devices.device import Array, Device, to_host


class Alignment(NamedTuple):
    embedding: Array
    rotation: np.ndarray
    scale: float
    translation: Array
    residuals: Array
    disparity: float


def align(target: Array, moved: Array, scale: bool, device: Device) -> Alignment:
    """Both are in float64. The narrower is taken to have further axes of zeros."""
    xp = device.xp
    width = max(target.shape[1], moved.shape[1])
    A, target_mean, target_size = _standardized(_padded(target, width), "target", device)
    B, moved_mean, moved_size = _standardized(_padded(moved, width), "moved", device)
    U, singular_values, Vt = np.linalg.svd(to_host(B.T @ A))
    rotation = device.asarray(U @ Vt)
    correlation = float(singular_values.sum())
    factor = correlation * target_size / moved_size if scale else 1.0
    turned = B @ rotation
    fitted = turned * (factor * moved_size / target_size)  # in the units of A
    return Alignment(
        embedding=fitted * target_size + target_mean,
        rotation=(U @ Vt)[: moved.shape[1]],
        scale=factor,
        translation=target_mean - factor * (moved_mean @ rotation),
        residuals=xp.linalg.vector_norm(A - fitted, axis=1) * target_size,
        # This is 1 - correlation², which would lose the digits of a close fit.
        disparity=float(xp.sum((A - correlation * turned) ** 2)),
    )


def _padded(Y: Array, width: int) -> Array:
    return xpx.pad(Y, ((0, 0), (0, width - Y.shape[1])))


def _standardized(Y: Array, name: str, device: Device) -> tuple[Array, Array, float]:
    """Centred and with a sum of squares of 1; and the mean and the size that were taken out."""
    xp = device.xp
    centered = Y - Y[0, :]  # exactly zero where all are equal
    shift = xp.mean(centered, axis=0)
    centered -= shift
    extent = max_abs(centered, device)
    if extent == 0:
        raise ValueError(f"All points of {name} are in one place, so there is nothing to align.")
    centered /= extent
    norm = float(xp.linalg.vector_norm(centered))
    return centered / norm, Y[0, :] + shift, extent * norm
