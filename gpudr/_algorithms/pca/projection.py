"""A linear map of centred rows: PCA's scores, and Euclidean classical scaling."""

import math
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData, device_for, needed, require_result
from gpudr._algorithms.pca.graded import finest, without_rounding
from gpudr._algorithms.pca.result import PrincipalAxes
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.inputs.read import Input


class Origin(NamedTuple):
    """Where the axes meet: at ``mean + mean_error + sum(tail)``. Only huge values have a `tail`."""

    mean: np.ndarray
    mean_error: np.ndarray
    column_std: np.ndarray  # about that of the ordinary values
    tail: np.ndarray | None = None


def project(
    data: Input, origin: Origin, W: np.ndarray, device: Device, checked: bool = False
) -> Array:
    """(X - origin) W.

    Unless the data is `checked`, NaN and infinity are sought in the result, which is smaller.
    """
    mean, error, spread, tail = origin
    X, dtype = data.values, data.dtype if tail is None else np.dtype(np.float64)
    device = device_for(finest(spread), data.dtype, device)
    shift = mean.astype(dtype)
    # Nothing is squared here, so a larger mean is harmless.
    shift = needed(shift, 16 * spread, data.sparse)
    if data.sparse and shift.any():  # a shift would fill a column, and zeros have no digits to lose
        shift *= np.bincount(X.indices, minlength=len(shift)) > X.shape[0] / 2
    offset = (np.subtract(shift, mean, dtype=np.float64) - error) @ W
    with np.errstate(all="ignore"):
        Z = ShiftedData(X, shift, 1.0, dtype, device)
        scores = Z.affine(W, offset) if tail is None else _graded_scores(Z, W, offset, tail)
        if checked:
            return scores
        # BLAS may pass over a column whose weights are all zero.
        quicker = data.shape[0] > 8 * W.shape[1] and not data.sparse and W.any(axis=1).all()
        quicker = quicker and tail is None
        if not (quicker and math.isfinite(device.xp.sum(scores))):
            data.check_finite()
        return device.asarray(scores, data.dtype)  # in float32, a huge row's score may be infinite


def _graded_scores(Z: ShiftedData, W: np.ndarray, offset: np.ndarray, tail: np.ndarray) -> Array:
    """Huge values cancel along the ordinary axes, where their rounding must not be the score."""
    device, xp = Z.device, Z.device.xp
    moved = device.asarray(without_rounding(tail @ W, np.abs(tail) @ np.abs(W)).sum(axis=0))
    weights, added = device.asarray(W), device.asarray(offset)

    def block(rows: slice) -> Array:
        X = Z.block(rows)
        scores = Z.times(X, weights) + added - moved
        return without_rounding(scores, Z.times(abs(X), xp.abs(weights)))

    shape = Z.n, W.shape[1]
    require_result(shape, Z.dtype, device)
    return stack_blocks(block, shape, Z.dtype, Z.height(), device, "projection")


def origin_of(axes: PrincipalAxes, dtype: np.dtype) -> Origin:
    if axes.tail is not None:
        return Origin(axes.shift, axes.rest, axes.spread, axes.tail)
    return Origin(*axes.mean(dtype), axes.spread)
