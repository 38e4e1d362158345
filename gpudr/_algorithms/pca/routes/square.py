"""The routes through a square matrix: the scatter matrix of tall data, the Gram matrix of wide."""

import numpy as np

from gpudr._algorithms.eigen.lanczos import band_lanczos
from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.result import EPS, PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.moments import WEAK, ColumnMoments, weak_level
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose, largest_eigenpairs, products_per_solve
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import pca as tuning

_EQUAL = 1e-5  # the relative gap below which eigenvalues share their axes
_LARGEST_LEAK = 1e-2  # a larger angle to a strong axis shows that this axis is only rounding
_NEGLIGIBLE_LEAK = 1e-9  # an angle whose square is lost in rounding


def solve_covariance(Z: ShiftedData, k: int) -> PrincipalAxes:
    device = Z.device
    xp = device.xp
    C, sums = Z.scatter()
    diagonal = to_host(xp.linalg.diagonal(C)).copy()
    moments = ColumnMoments.of(Z, sums, diagonal)
    mean = sums / Z.n
    C -= sums[:, None] * mean
    values, V = _leading_eigenpairs(C, k, device)
    weak = weak_level(values[0], diagonal, Z)
    # A column that is constant has an axis with no variance, and needs no second look.
    rank = int(np.count_nonzero(diagonal))
    values[rank:] = 0
    wanted = min(k, rank)
    unexplained = float(xp.linalg.trace(C)) - values[:k].sum()
    if (wanted and values[wanted - 1] < weak) or (k < rank and unexplained < weak):
        if len(values) < Z.d:
            values, V = _leading_eigenpairs(C, Z.d, device)
        return moments.axes(Solver.COVARIANCE, *_refine_weak_axes(Z, mean, values, V, weak))
    return moments.axes(Solver.COVARIANCE, values, V, C)


def solve_gram(Z: ShiftedData, k: int) -> PrincipalAxes | None:
    """None if a wanted axis is weak."""
    device = Z.device
    xp = device.xp
    moments = ColumnMoments.of(Z, *Z.column_moments)
    depth = min(tuning.DEPTH_PER_COLUMN * Z.n, tuning.GRAM_COLUMNS)
    width = block_length(device, 8 * Z.n, max(tuning.GRAM_BLOCK_BYTES, 8 * Z.n * depth))
    blocks = slices(Z.d, Z.d if Z.sparse else width)
    all_rows = slice(0, Z.n)

    def gram(columns: slice) -> list[Array]:
        block = Z.block(all_rows, columns)
        return [Z.times(block, block.T)]

    G = Z.sum_over(blocks, gram)[0]
    diagonal = to_host(xp.linalg.diagonal(G)).copy()
    G -= xp.mean(G, axis=0)
    G -= xp.mean(G, axis=1, keepdims=True)
    values, U = _leading_eigenpairs(G, k, device)
    n_strong = int(np.sum(values > weak_level(values[0], diagonal, Z)))
    count = min(k + tuning.SPARE_VECTORS, n_strong)
    if count < max(k, 1):
        return None
    U = device.asarray(U[:, :count] - xp.mean(U[:, :count], axis=0), Z.dtype)
    pieces = map_blocks(
        lambda columns: Z.times(Z.block(all_rows, columns).T, U), blocks, device, "axes"
    )
    V = device.asarray(xp.concat(pieces), np.float64)
    return moments.axes(Solver.GRAM, values[:count], V / xp.linalg.vector_norm(V, axis=0))


def _leading_eigenpairs(A: Array, k: int, device: Device) -> tuple[np.ndarray, Array]:
    """At least `k` eigenpairs; all, if the last wanted one is one of several equal."""
    n = A.shape[0]
    steps = products_per_solve(n, device) // 3
    if k and steps > tuning.LANCZOS_STEPS[0] + tuning.LANCZOS_STEPS[1] * k:
        found = band_lanczos(lambda V: V @ A, n, k, steps, 0)
        if found:
            return np.maximum(found[0], 0), found[1]
    values, vectors = largest_eigenpairs(A, min(k + 1, n), device)
    values = np.maximum(to_host(values), 0)
    if 0 < k < len(values) < n and values[k] >= (1 - _EQUAL) * values[k - 1]:
        return _leading_eigenpairs(A, n, device)
    return values, vectors


def _refine_weak_axes(
    Z: ShiftedData, mean: Array, values: np.ndarray, V: Array, weak: float
) -> tuple[np.ndarray, Array]:
    """Measure the data again along its weak axes alone, until each has been among the strong."""
    device = Z.device
    xp = device.xp
    while weak > WEAK * EPS**2 * values[0]:
        n_strong = int(np.count_nonzero(values >= weak))
        if n_strong == Z.d:
            break
        S = V[:, :n_strong]
        W = V[:, n_strong:]

        def moments(block: Array, W: Array = W) -> list[Array]:
            scores = Z.times(block, W) - mean @ W
            return [scores.T @ scores, Z.times(block.T, scores), xp.sum(scores, axis=0)]

        height = Z.height(min(tuning.DEPTH_PER_COLUMN * W.shape[1], tuning.SCATTER_ROWS))
        scatter, cross, sums = Z.sum_over_rows(moments, height, np.float64)
        # Regress the weak scores on the strong ones, to take out what leaked in from those.
        cross = S.T @ (cross - mean[:, None] * sums)
        leak = cross / device.asarray(values[:n_strong, None].copy())
        leak = xp.where(xp.abs(leak) < _LARGEST_LEAK, leak, 0.0)
        scatter = scatter - sums[:, None] * sums / Z.n - cross.T @ leak
        weak_values, rotation = _leading_eigenpairs(scatter, Z.d, device)
        V = xp.concat([S + W @ leak.T, (W - S @ leak) @ rotation], axis=1)
        if max_abs(leak, device) > _NEGLIGIBLE_LEAK:  # V is orthogonal only to first order
            V = decompose("qr", V, device)[0]
        values = np.concatenate([values[:n_strong], weak_values])
        weak = WEAK * weak_values[0]
    return values, V
