"""The routes through a square matrix: the scatter matrix of tall data, the Gram matrix of wide."""

from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.eigen.lanczos import TooSlowError, block_lanczos
from gpudr._algorithms.eigen.ties import MAY_BE_EQUAL
from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.result import EPS, PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.moments import (
    RESOLVED,
    WEAK,
    ColumnMoments,
    stand_out_from_columns,
    weak_share,
)
from gpudr._algorithms.pca.routes.select import (
    dense_width,
    squares_sooner_dense,
    steps_instead_of_eigh,
)
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose, largest_eigenpairs
from gpudr._kernels.scatter import centered_lattice, exact_scatter
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.job import threaded_blas
from gpudr._runtime.memory import block_length
from gpudr._tuning import pca as tuning

_TOLERANCE = 1e-10  # for the error of an axis: the last digits take few steps
_LARGEST_LEAK = 1e-2  # a larger angle to a strong axis shows that this axis is only rounding
_NEGLIGIBLE_LEAK = 1e-9  # an angle whose square is lost in rounding
_SURE_REMAINDER = 1e-2  # of the norm: above it, the other eigenvalues' sum needs no second look


class _Spectrum(NamedTuple):
    values: np.ndarray
    vectors: Array
    remainder: float  # the sum of the eigenvalues that are not among the values
    norm: float  # of the matrix that was solved, which sets the eigensolver's rounding

    def sum_after(self, k: int) -> float:
        return self.remainder + self.values[k:].sum()

    def is_resolved(self, k: int, rank: int) -> bool:
        """Whether the wanted eigenvalues, and the sum of the others, are strong beside the norm."""
        weak = WEAK * self.norm
        if len(self.values) < k or (self.values[: min(k, rank)] < weak).any():
            return False
        return k >= rank or self.sum_after(k) >= weak


def solve_covariance(Z: ShiftedData, k: int) -> PrincipalAxes:
    device = Z.device
    Z, (C, sums) = _scatter(Z)
    moments = ColumnMoments.of(Z, sums, device.xp.linalg.diagonal(C))
    mean = sums / Z.n
    C -= sums[:, None] * mean
    share = weak_share(Z.product_dtype)
    # A column that is constant has an axis with no variance, and needs no second look.
    rank = int(np.count_nonzero(moments.squares))
    wanted = min(k, rank)
    found = _solve(C, k, device)
    values, V = found.values, found.vectors
    n_strong = int(np.count_nonzero(values >= WEAK * values[0]))
    if n_strong <= tuning.SPARE_VECTORS and not found.is_resolved(k, rank):
        found = _solve_below(C, k, values[:n_strong], V[:, :n_strong], device)
    unexplained = found.sum_after(k) if k < rank else None
    if found.is_resolved(k, rank) and stand_out_from_columns(
        found.values[:wanted], found.vectors[:, :wanted], unexplained, moments.squares, share
    ):
        found.values[rank:] = 0
        remainder = found.remainder if len(found.values) < rank else 0.0
        return moments.axes(Solver.COVARIANCE, found.values, found.vectors, C, remainder)
    if len(values) < Z.d:
        values, V = _leading_eigenpairs(C, Z.d, device)
    values[rank:] = 0
    weak = max(WEAK * values[0], share * moments.squares.max())
    return moments.axes(Solver.COVARIANCE, *_refine_weak_axes(Z, mean, values, V, weak))


def solve_gram(Z: ShiftedData, k: int) -> PrincipalAxes | None:
    """None if a wanted axis is weak, for another reason than a few large columns."""
    device = Z.device
    xp = device.xp
    moments = ColumnMoments.of(Z, *Z.column_moments)
    large = _large_columns(moments)
    rest = Z.without_columns(large) if large else Z
    stays_sparse = _stays_sparse(Z)
    depth = min(tuning.DEPTH_PER_COLUMN * Z.n, tuning.GRAM_COLUMNS)
    width = block_length(device, 8 * Z.n, max(tuning.GRAM_BLOCK_BYTES, 8 * Z.n * depth))
    blocks = slices(Z.d, Z.d if stays_sparse else width)
    by_columns = Z.X.tocsc() if Z.sparse and not stays_sparse else None

    def block_of(columns: slice) -> Array:
        if by_columns is not None:
            return device.asarray(by_columns[:, columns].toarray())
        return rest.block(slice(0, Z.n), columns)

    def gram(columns: slice) -> list[Array]:
        block = block_of(columns)
        return [Z.inner(block.T, block.T)]

    G = Z.sum_over(blocks, gram)[0]
    rounding = weak_share(Z.product_dtype) * float(xp.max(xp.linalg.diagonal(G)))
    G -= xp.mean(G, axis=0)
    G -= xp.mean(G, axis=1, keepdims=True)
    if large:
        H = xp.concat([Z.block(slice(0, Z.n), slice(j, j + 1), np.float64) for j in large], axis=1)
        H = H - xp.mean(H, axis=0)
        found = _solve_beside_columns(G, H, k, device)
    else:
        found = _solve(G, k, device)
    values, U = found.values, found.vectors
    weak = max(WEAK * found.norm, rounding)
    rank = Z.n - 1  # of centered rows
    count = min(k + tuning.SPARE_VECTORS, rank, int(np.sum(values > weak)))
    if count < max(min(k, rank), 1):
        return None
    U = U[:, :count] - xp.mean(U[:, :count], axis=0)
    factor = device.asarray(U, Z.product_dtype)
    pieces = map_blocks(lambda at: Z.times(block_of(at).T, factor), blocks, device, "axes")
    V = device.asarray(xp.concat(pieces), np.float64)
    for position, column in enumerate(large):
        V[column, :] = H[:, position] @ U
    if large or Z.product_dtype == np.float32:
        # Cholesky QR takes the strong axes' rounding out of the weak ones, and measures them anew.
        R = np.linalg.cholesky(to_host(V.T @ V), upper=True)
        V = V @ device.asarray(np.linalg.inv(R))
        values = np.diagonal(R) ** 2
    else:
        V = V / xp.linalg.vector_norm(V, axis=0)
    if k > rank:
        return moments.axes(Solver.GRAM, np.r_[values[:rank], 0], _with_null_axis(V, device))
    is_sure = large and found.sum_after(count) > _SURE_REMAINDER * found.norm
    unexplained = found.sum_after(count) if is_sure else None
    return moments.axes(Solver.GRAM, values[:count], V, unexplained=unexplained)


def _large_columns(moments: ColumnMoments) -> list[int]:
    """The few columns of dense data that each outweigh all the others together."""
    squares = moments.centered_squares
    if moments.Z.sparse or squares.max() < squares.sum() / (tuning.SPARE_VECTORS + 1):
        return []
    order = np.argsort(squares)
    outweighs = np.flatnonzero(squares[order[1:]] > np.cumsum(squares[order[:-1]])) + 1
    first = outweighs[outweighs >= len(order) - tuning.SPARE_VECTORS].min(initial=len(order))
    return order[first:].tolist()


def _solve_beside_columns(G: Array, H: Array, k: int, device: Device) -> _Spectrum:
    """Of G + HH'. That sum loses G's digits, so the strong axes are taken out of H first."""
    found = _solve(G + H @ H.T, k, device)
    weak = WEAK * found.norm
    n_strong = int(np.count_nonzero(found.values >= max(weak, float(device.xp.linalg.trace(G)))))
    if not n_strong or np.count_nonzero(found.values > weak) >= k:
        return found
    S = found.vectors[:, :n_strong]
    H = H - S @ (S.T @ H)
    below = _solve_below(G + H @ H.T, k, found.values[:n_strong], S, device)
    return below._replace(norm=max(below.norm, RESOLVED / WEAK * found.norm))


def _with_null_axis(V: Array, device: Device) -> Array:
    """With one more orthonormal column: what they leave of the feature that they cover least."""
    xp = device.xp
    axis = device.zeros((V.shape[0], 1))
    axis[int(xp.argmin(xp.vecdot(V, V))), 0] = 1.0
    for _ in range(2):  # the second round removes the rounding of the first
        axis = axis - V @ (V.T @ axis)
    return xp.concat([V, axis / xp.linalg.vector_norm(axis)], axis=1)


def _stays_sparse(Z: ShiftedData) -> bool:
    return Z.sparse and not squares_sooner_dense(Z.n, Z.d, Z.X.nnz)


def _scatter(Z: ShiftedData) -> tuple[ShiftedData, list[Array]]:
    """Z, perhaps with another shift; and Z'Z with Z's column sums."""
    is_plain = Z.dtype == np.float64 and Z.unit == 1 and not np.ndim(Z.scale)
    lattice = centered_lattice(Z.X, Z.device) if is_plain else None
    if lattice:
        Z = ShiftedData(Z.X, lattice.origin, Z.unit, Z.dtype, Z.device)
    stays_sparse = _stays_sparse(Z)

    def terms(rows: slice) -> list[Array]:
        if lattice and (exact := exact_scatter(Z.X[rows, :], lattice)):
            return exact
        B = Z.block(rows) if stays_sparse else Z.dense_rows(rows, Z.product_dtype)
        return [Z.inner(B, B), Z.column_sums(B)]

    least_rows = min(tuning.DEPTH_PER_COLUMN * Z.d, tuning.SCATTER_ROWS)
    height = Z.height(least_rows, as_dense=not stays_sparse)
    return Z, Z.sum_over(slices(Z.n, height), terms)


def _leading_eigenpairs(A: Array, k: int, device: Device) -> tuple[np.ndarray, Array]:
    """`k` eigenpairs or more, with all that equal the last. Weak ones may be missing."""
    n = A.shape[0]
    steps = steps_instead_of_eigh(n, k, device)
    if k and steps:
        start = device.asarray(np.random.default_rng(0).standard_normal((dense_width(k), n)))
        with (
            threaded_blas() if n >= tuning.THREADED_SIDE else nullcontext(),
            suppress(TooSlowError),
        ):
            found = block_lanczos(
                lambda V: V @ A, start, k, steps, _TOLERANCE, lambda top: WEAK * top, device
            )
            if found:
                return found
    values, vectors = largest_eigenpairs(A, min(k + 1, n), device)
    values = np.maximum(to_host(values), 0)
    if 0 < k < len(values) < n and values[k] >= max(
        (1 - MAY_BE_EQUAL) * values[k - 1], WEAK * values[0]
    ):
        return _leading_eigenpairs(A, n, device)
    return values, vectors


def _solve(A: Array, k: int, device: Device) -> _Spectrum:
    values, V = _leading_eigenpairs(A, k, device)
    return _Spectrum(values, V, float(device.xp.linalg.trace(A)) - values.sum(), values[0])


def _solve_below(
    C: Array, k: int, strong_values: np.ndarray, S: Array, device: Device
) -> _Spectrum:
    """Solve again, with the strong axes `S` brought down to the size of the rest."""
    xp = device.xp
    for _ in range(2):  # the second round removes the rounding of the first
        C = C - S @ (S.T @ C)
        C -= (C @ S) @ S.T
    trace = float(xp.linalg.trace(C))
    norm = 2 * float(xp.linalg.matrix_norm(C))
    count = len(strong_values)
    values, V = _leading_eigenpairs(C + norm * S @ S.T, max(k, count), device)
    W = V[:, count:]
    V = xp.concat([S, W - S @ (S.T @ W)], axis=1)
    return _Spectrum(np.r_[strong_values, values[count:]], V, trace - values[count:].sum(), norm)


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
