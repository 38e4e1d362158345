"""A linear map of centered rows: PCA's scores, and Euclidean classical scaling."""

import math
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.pca.centering import FAR, FLOAT64, ShiftedData, device_for, drop_small_shift
from gpudr._algorithms.pca.graded import smallest_positive, without_rounding
from gpudr._algorithms.pca.result import PrincipalAxes
from gpudr._algorithms.pca.summaries import Scale
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.inputs.input import Input

_FLOAT32_CANCELS = 300  # terms over their sum, from which it has under four digits
_SAMPLED_ROWS = 64


class Origin(NamedTuple):
    """Where the axes meet: at ``mean + mean_error + scale * sum(tail)``.

    Only huge values have a `tail`. The axes are those of the columns divided by `scale`.
    """

    mean: np.ndarray
    mean_error: np.ndarray
    column_std: np.ndarray  # about that of the ordinary values
    tail: np.ndarray | None = None
    scale: Scale = 1.0


def origin_of(axes: PrincipalAxes, dtype: np.dtype) -> Origin:
    if axes.tail is None:
        mean, mean_error = axes.mean(dtype)
    else:
        mean, mean_error = axes.shift, axes.shifted_mean * axes.scale
    return Origin(mean, mean_error, axes.column_std * axes.scale, axes.tail, axes.scale)


def project(
    data: Input, origin: Origin, W: np.ndarray, device: Device, checked: bool = False
) -> Array:
    """((X - origin) / scale) W.

    Unless the data is `checked`, NaN and infinity are sought in the result, which is smaller.
    """
    X = data.values
    dtype = data.dtype if origin.tail is None else FLOAT64
    device = device_for(smallest_positive(origin.column_std), data.dtype, device)
    # Nothing is squared here, so a larger mean is harmless.
    shift = drop_small_shift(origin.mean.astype(dtype), FAR * origin.column_std, data.sparse)
    if data.sparse and shift.any():  # a shift would fill a column, and zeros have no digits to lose
        shift *= np.bincount(X.indices, minlength=len(shift)) > X.shape[0] / 2
    offset = (
        (np.subtract(shift, origin.mean, dtype=np.float64) - origin.mean_error) / origin.scale @ W
    )
    with np.errstate(all="ignore"):
        Z = ShiftedData(X, shift, 1.0, dtype, device, origin.scale)
        if origin.tail is None:
            scores = Z.affine(W, offset)
            if dtype == np.float32 and _terms_cancel(scores, origin, W):
                scores = ShiftedData(X, shift, 1.0, FLOAT64, device, origin.scale).affine(W, offset)
        else:
            scores = _graded_scores(Z, W, offset, origin.tail)
        if checked:
            return scores
        # BLAS may pass over a column whose weights are all zero.
        shows_bad_values = origin.tail is None and not data.sparse and W.any(axis=1).all()
        if not (shows_bad_values and math.isfinite(device.xp.sum(scores))):
            data.check_finite()
        return device.asarray(scores, data.dtype)  # in float32, a huge row's score may be infinite


def _terms_cancel(scores: Array, origin: Origin, W: np.ndarray) -> bool:
    """Whether some axis's scores are far smaller than their terms, as beside a far row."""
    terms = np.sqrt((origin.column_std / origin.scale) ** 2 @ W**2)
    sizes = np.abs(to_host(scores[: min(_SAMPLED_ROWS, scores.shape[0]), :])).max(axis=0, initial=0)
    return bool((terms > _FLOAT32_CANCELS * sizes).any())


def _graded_scores(Z: ShiftedData, W: np.ndarray, offset: np.ndarray, tail: np.ndarray) -> Array:
    """Huge values cancel along the ordinary axes, where their rounding must not be the score."""
    device = Z.device
    tail_scores = device.asarray(without_rounding(tail @ W, np.abs(tail) @ np.abs(W)).sum(axis=0))
    W = device.asarray(W)
    offset = device.asarray(offset)

    def block(rows: slice) -> Array:
        X = Z.block(rows)
        scores = Z.times(X, W) + offset - tail_scores
        return without_rounding(scores, Z.times(abs(X), device.xp.abs(W)))

    return stack_blocks(block, (Z.n, W.shape[1]), Z.dtype, Z.height(), device, "projection")
