"""Columns in units of their standard deviations, for PCA of the correlation matrix."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pca import incremental
from gpudr._algorithms.pca.centering import (
    FLOAT64,
    ShiftedData,
    device_for,
    drop_small_shift,
    sampled_moments,
)
from gpudr._algorithms.pca.graded import smallest_positive
from gpudr._algorithms.pca.result import PrincipalAxes
from gpudr._algorithms.pca.routes.moments import ColumnMoments
from gpudr._algorithms.pca.summaries import Summary
from gpudr._runtime.devices.device import Array, Device, to_host


def standardize_data(X: Array, dtype: np.dtype, device: Device) -> ShiftedData:
    """Two passes find the scale. Nothing is squared in the first, so no column is too large."""
    n, d = X.shape
    is_sparse = sp.issparse(X)
    # A sparse column that is at most half filled has a mean below its standard deviation.
    filled = np.bincount(X.indices, minlength=d) > n / 2 if is_sparse else slice(None)
    shift = np.zeros(d, dtype)
    deviation = np.zeros(d)
    shift[filled], deviation[filled] = sampled_moments(X, filled)
    shift = drop_small_shift(shift, deviation, is_sparse)
    device = device_for(smallest_positive(deviation), dtype, device)

    Z = ShiftedData(X, shift, 1.0, FLOAT64, device)

    def mean_magnitudes(block: Array) -> list[Array]:
        return [Z.inner(abs(block), device.full((block.shape[0], 1), 1 / n))[:, 0]]

    rough = to_host(Z.sum_over_rows(mean_magnitudes, Z.height())[0])
    rough = np.where(rough > 0, rough, 1.0)
    Z = ShiftedData(X, shift, 1.0, FLOAT64, device, rough)
    moments = ColumnMoments.of(Z, *Z.column_moments)
    std = rough * np.sqrt(moments.centered_squares / max(n - 1, 1))
    scale = _divisors(std, shift + rough * moments.mean, dtype)
    return ShiftedData(X, shift, 1.0, dtype, device, scale)


def standardized_axes(summary: Summary, dtype: np.dtype, device: Device) -> PrincipalAxes:
    """As `incremental.axes_of`. The summary stays in the data's units, since the scale moves on."""
    ones = summary.rows[:, :1]
    values = summary.rows[:, 1:]
    mean = (ones[:, 0] / summary.n) @ values
    norms = np.hypot.reduce(values - ones * mean, axis=0, initial=0.0)
    scale = _divisors(norms / math.sqrt(max(summary.n - 1, 1)), summary.shift + mean, dtype)
    scaled = replace(summary, rows=np.c_[ones, values / scale], sizes=summary.sizes / scale)
    return replace(incremental.axes_of(scaled, device), summary=summary, scale=scale)


def _divisors(std: np.ndarray, mean: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The standard deviations, as `dtype` holds them, and 1 for a constant column.

    A column that varies only by its rounding is divided by its size, and so stays rounding.
    """
    limits = np.finfo(dtype)
    is_rounding = std <= float(limits.eps) * np.abs(mean)
    scale = np.minimum(np.where(is_rounding, np.abs(mean), std), limits.max).astype(dtype)
    return np.where((std > 0) & (scale > 0), scale, 1.0).astype(np.float64)
