"""Metrics for abundances: Euclidean distances between rows that have been transformed.

Hellinger's takes the roots of a row's proportions (Legendre and Gallagher 2001). Aitchison's takes
its centered log-ratios (Aitchison 1986). Neither sees a row's total.
"""

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.metrics import Metric, densified
from gpudr._kernels.csr import CsrArray, row_of
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices, stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning

_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


def check_points(data: Input, metric: Metric) -> None:
    """Name the first value, or row, for which the metric is undefined."""
    data.check_finite()
    if metric.name == "correlation":
        _check_rows_vary(data)
    elif metric.compositional:
        _check_abundances(data, metric)


def _check_rows_vary(data: Input) -> None:
    least, greatest = _row_extremes(data)
    constant = np.flatnonzero(least == greatest)
    if len(constant):
        raise ValueError(
            f"Row {data.row_label(constant[0])} is constant in {data.name}, so its correlation "
            "with other rows is undefined. Drop it, or choose another metric."
        )


def _check_abundances(data: Input, metric: Metric) -> None:
    least, greatest = _row_extremes(data)

    def least_entry(wrong_rows: np.ndarray) -> str:
        row = int(wrong_rows.argmax())
        values = densified(data.values[row : row + 1, :], HOST, np.float64)
        return f"{data.name} has {values.min():g} at {data.where(row, int(values.argmin()))}"

    if (least < 0).any():
        raise ValueError(
            f"The {metric.name} metric is for abundances, which cannot be negative, but "
            f"{least_entry(least < 0)}."
        )
    if metric.name == "hellinger" and not greatest.all():
        raise ValueError(
            f"The hellinger metric divides by each row's total, but in {data.name}, "
            f"{data.row(int(greatest.argmin()))} is empty. Drop the rows that hold only zeros."
        )
    if metric.name == "aitchison" and not metric.params.get("pseudocount") and not least.all():
        raise ValueError(
            f"The aitchison metric takes logarithms, but {least_entry(least == 0)}. Replace the "
            "zeros, or give the metric the parameter pseudocount, which is added to every value."
        )


def transform_compositions(X: Array, metric: Metric, dtype: np.dtype, device: Device) -> Array:
    """Rows whose Euclidean distances are the metric's. Only Hellinger's can stay sparse."""
    if metric.name == "hellinger" and sp.issparse(X):
        return _sparse_root_proportions(X).astype(dtype, copy=False)
    X = densified(X, device, None) if sp.issparse(X) else X

    def block(rows: slice) -> Array:
        values = cast(X[rows, :], np.float64, device)
        if metric.name == "hellinger":
            return _root_proportions(values, device)
        return _centered_log_ratios(values + metric.params.get("pseudocount", 0.0), device)

    length = block_length(device, 8 * X.shape[1], tuning.CACHED_BYTES)
    return stack_blocks(block, X.shape, dtype, length, device, "distances")


def _root_proportions(X: Array, device: Device) -> Array:
    """Each row is first divided by its largest entry, so multiples come out equal."""
    xp = device.xp
    X = X / xp.max(X, axis=1, keepdims=True)
    return xp.sqrt(X / xp.sum(X, axis=1, keepdims=True))


def _sparse_root_proportions(X: CsrArray) -> CsrArray:
    rows = row_of(X)
    values = X.data.astype(np.float64)
    values /= np.maximum.reduceat(values, X.indptr[:-1])[rows]  # no row is empty
    values /= np.bincount(rows, values)[rows]
    return sp.csr_array((np.sqrt(values), X.indices, X.indptr), X.shape)


def _centered_log_ratios(X: Array, device: Device) -> Array:
    """From the ratios to a row's largest entry, unless those underflow: multiples then agree."""
    xp = device.xp
    ratios = X / xp.max(X, axis=1, keepdims=True)
    in_range = xp.min(ratios, axis=1, keepdims=True) >= _SMALLEST_NORMAL
    logarithms = xp.log(xp.where(in_range, ratios, X))
    return logarithms - xp.mean(logarithms, axis=1, keepdims=True)


def _row_extremes(data: Input) -> np.ndarray:
    """Each row's least entry, and its greatest."""
    X = data.values
    if data.sparse:
        return np.array([X.min(axis=1).toarray().ravel(), X.max(axis=1).toarray().ravel()])
    device = data.device
    xp = device.xp
    pieces = []
    with device.current():
        for rows in slices(X.shape[0], block_length(device, 8 * X.shape[1])):
            values = cast(X[rows, :], np.float64, device)
            pieces.append(to_host(xp.stack([xp.min(values, axis=1), xp.max(values, axis=1)])))
    return np.hstack(pieces)
