"""The routes that only multiply by the data: for a few axes of large or sparse data."""

import math
from collections.abc import Callable

import numpy as np

from gpudr._algorithms.eigen.block_krylov import block_krylov
from gpudr._algorithms.eigen.lanczos import band_lanczos
from gpudr._algorithms.pca.centering import FLOAT64, ShiftedData
from gpudr._algorithms.pca.result import EPS, PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.moments import WEAK, ColumnMoments
from gpudr._algorithms.pca.routes.select import lanczos_steps
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.parameters import Seed
from gpudr._tuning import pca as tuning

_WEAK_FLOAT32 = 1e-3  # of the largest eigenvalue: below it, float32 leaves fewer than four digits
_NULL = 1e3 * EPS**2  # of the largest eigenvalue: below it, an eigenvalue is only rounding


def solve_lanczos(Z: ShiftedData, k: int, seed: Seed) -> PrincipalAxes | None:
    """For sparse data, on its shorter side. None if wanted axes are weak, equal or too close."""
    moments = ColumnMoments.of(Z, *Z.column_moments)
    X = Z.X
    transposed = X.T

    def centered(u: np.ndarray) -> np.ndarray:
        return u - u.mean(axis=0)

    def product(V: np.ndarray) -> np.ndarray:
        # SciPy multiplies two vectors sooner one by one than together.
        if Z.n < Z.d:
            return np.array([centered(X @ (transposed @ centered(v))) for v in V])
        return np.array([transposed @ centered(X @ v) for v in V])

    steps = 4 * lanczos_steps((Z.n, Z.d), k, X.nnz)
    found = band_lanczos(product, min(Z.n, Z.d), max(k, 1), steps, seed)
    if found is None or found[0][-1] < WEAK * found[0][0]:
        return None
    values, V = found
    if Z.n < Z.d:
        V = transposed @ centered(V) / np.sqrt(values)
    return moments.axes(Solver.LANCZOS, values, Z.device.asarray(V))


def solve_krylov(Z: ShiftedData, k: int, seed: Seed) -> PrincipalAxes:
    device = Z.device
    moments = ColumnMoments.of(Z, *Z.column_moments)
    mean = device.asarray(moments.mean)

    def product(V: Array, dtype: np.dtype) -> Array:
        offset = device.asarray(mean @ V, dtype)
        V = device.asarray(V, dtype)

        def terms(block: Array) -> list[Array]:
            scores = Z.times(block, V) - offset
            return [Z.times(block.T, scores), device.xp.sum(scores, axis=0)]

        W, sums = Z.sum_over_rows(terms, Z.height(tuning.PRODUCT_ROWS), dtype)
        return W - mean[:, None] * sums

    values, V = deflated_krylov(product, Z.d, k, Z.product_dtype, device, seed)
    return moments.axes(Solver.KRYLOV, values, V)


def deflated_krylov(
    product: Callable[[Array, np.dtype], Array],
    d: int,
    k: int,
    dtype: np.dtype,
    device: Device,
    seed: Seed,
) -> tuple[np.ndarray, Array]:
    """Block Krylov, which takes out the strong axes and starts again for any weak ones."""
    values = np.empty(0)
    axes = device.zeros((d, 0))
    rng = np.random.default_rng(seed)

    def deflate(V: Array) -> Array:
        return V - axes @ (axes.T @ V) if len(values) else V

    def deflated_product(V: Array) -> Array:
        return deflate(product(deflate(V), dtype))

    while len(values) < max(k, 1):
        wanted = max(k, 1) - len(values)
        block = wanted + tuning.SPARE_VECTORS // 2
        start = deflate(deflate(device.asarray(rng.standard_normal((d, block)))))
        scale = 0.0
        if len(values):  # the axes that were taken out leave their rounding in every product
            remaining = max_abs(deflated_product(start), device)
            is_null = remaining <= _NULL * values[0]
            scale = values[0] if is_null else math.sqrt(values[0] * remaining) / 16
        pairs = block_krylov(deflated_product, start, wanted, block, dtype, device, scale)
        new_values = np.maximum(pairs.values[:block], 0)
        weak = (WEAK if dtype == np.float64 else _WEAK_FLOAT32) * new_values[0]
        count = int(np.sum(new_values >= weak))
        if len(values) and new_values[0] < _NULL * values[0]:
            count = block
        axes = device.xp.concat([axes, pairs.vectors[:, :count]], axis=1)
        if len(values):  # null vectors may have strayed into the axes found before
            axes = decompose("qr", axes, device)[0]
        values = np.concatenate([values, new_values[:count]])
        dtype = FLOAT64
    return values, axes
