"""A few axes of large data with huge values, which Gaussian elimination takes out first."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pca import graded, incremental
from gpudr._algorithms.pca.centering import FLOAT64, ShiftedData
from gpudr._algorithms.pca.result import PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.products import deflated_eigenpairs
from gpudr._algorithms.pca.routes.select import Problem, bytes_needed, dense_width
from gpudr._algorithms.pca.summaries import Scale, Summary
from gpudr._algorithms.units import max_abs, unit_for
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import fits
from gpudr._runtime.parameters import Seed
from gpudr._tuning import pca as tuning

_ALWAYS_ALLOWED = 1 << 26  # bytes: a small limit is meant to shrink blocks, not to refuse


def solve_by_elimination(
    data: Input, k: int, scale: Scale, sizes: np.ndarray, seed: Seed
) -> PrincipalAxes | None:
    """None without a gap below the huge values, or without room. `sizes` are the ordinary ones.

    With Z = L U + R, and Q a basis of L's columns and the ones, a summary has the few rows Q'Z,
    and the leading axes of what is left of R.
    """
    n, d = data.shape
    entries = data.values.nnz if data.sparse else n * d
    size = graded.ELIMINATION_BYTES * entries
    size += bytes_needed(Solver.KRYLOV, Problem(n, max(n, d), k, HOST))
    if size > _ALWAYS_ALLOWED and not fits(size, HOST):
        return None
    X = sp.csr_array(data.values if data.sparse else to_host(data.values), dtype=np.float64)
    incremental.check_range(data, X)
    shift = graded.nearest_to_zero(X)
    X = ShiftedData(X, shift, 1.0, FLOAT64, HOST, scale).X
    vectors = k + tuning.SPARE_VECTORS
    split = graded.split_by_elimination(X, vectors, graded.ordinary_norm(sizes, n))
    if split is None:
        return None
    L, U, R = split
    if 3 * (len(U) + vectors) > min(n, d):  # no room for a Krylov space beside the pivots
        return None
    unit = unit_for(max_abs(R.data, HOST))
    R = (R if data.sparse else R.toarray()) / unit
    Q, triangle = np.linalg.qr(np.c_[L, np.ones(n)])
    QtR = Q.T @ R
    QtZ = triangle[:, :-1] @ U + unit * QtR
    huge_axes = np.linalg.qr(QtZ[:-1].T)[0]

    def remainder_times(V: np.ndarray) -> np.ndarray:
        return R @ V - Q @ (QtR @ V)

    def deflate(V: np.ndarray) -> np.ndarray:
        return V - huge_axes @ (huge_axes.T @ V)

    def product(V: np.ndarray, _: np.dtype) -> np.ndarray:
        return deflate(R.T @ remainder_times(deflate(V)))

    found = deflated_eigenpairs(product, d, HOST, k=max(k, 1), width=dense_width(k), seed=seed)
    if found is None:
        return None
    ordinary_axes = found[1]
    basis = np.linalg.qr(np.c_[QtZ.T, ordinary_axes])[0]
    factor = np.asarray(np.linalg.qr(remainder_times(basis), mode="r"))
    ones = np.r_[triangle[:, -1], np.zeros(len(factor))]
    rows = np.c_[ones, np.vstack([QtZ, unit * factor @ basis.T])]
    axes = incremental.axes_of(Summary(n, shift, rows, sizes), HOST, k)
    unexplained = float((R * R).sum() - (QtR * QtR).sum() - (factor * factor).sum())
    residual_norm = unit * math.sqrt(max(unexplained, 0))
    return replace(
        axes, solver=Solver.ELIMINATION, summary=None, residual_norm=residual_norm, scale=scale
    )
