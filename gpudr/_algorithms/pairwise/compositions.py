"""Metrics for abundances: Euclidean distances between rows that have been transformed.

Hellinger's takes the roots of a row's proportions (Legendre and Gallagher 2001). Aitchison's takes
its centered log-ratios (Aitchison 1986). Neither sees a row's total.
"""

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.metrics import Metric, densified, require_dense
from gpudr._kernels.csr import CsrArray, row_of
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning

_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


def transform_compositions(X: Array, metric: Metric, dtype: np.dtype, device: Device) -> Array:
    """Rows whose Euclidean distances are the metric's. Only Hellinger's can stay sparse."""
    if metric.name == "hellinger" and sp.issparse(X):
        return _sparse_root_proportions(X).astype(dtype, copy=False)
    if sp.issparse(X):
        require_dense(X, 1, device)

    def block(rows: slice) -> Array:
        values = densified(X[rows, :], device, np.float64)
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
