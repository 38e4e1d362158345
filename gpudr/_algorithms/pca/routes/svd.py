"""The singular value decomposition of a centered copy: for small wide data, or its weak axes."""

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.result import PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.moments import ColumnMoments
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.devices.device import to_host
from gpudr._runtime.job import threaded_blas


def solve_svd(Z: ShiftedData) -> PrincipalAxes:
    xp = Z.device.xp
    X = Z.dense_rows(slice(0, Z.n), np.float64)
    moments = ColumnMoments.of(Z, xp.sum(X, axis=0), xp.sum(X * X, axis=0))
    with threaded_blas():
        V, singular, _ = decompose("svd", (X - xp.mean(X, axis=0)).T, Z.device, full_matrices=False)
    return moments.axes(Solver.SVD, to_host(singular) ** 2, V)
