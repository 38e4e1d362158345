"""Principal axes, exact for data of every shape.

Tall data goes through its scatter matrix, wide data through its Gram matrix, and large square or
sparse data through products alone. Squaring hides axes that are far weaker than the first, so
each route looks at the data again for those, and is then as accurate as an SVD. Even an SVD loses
them beside huge values, which are therefore kept apart: see `graded`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg import norm

from gpudr._algorithms.eigen import lanczos
from gpudr._algorithms.eigen.block_krylov import block_krylov
from gpudr._algorithms.pca import graded, incremental
from gpudr._algorithms.pca.centering import ShiftedData, shifted
from gpudr._algorithms.pca.result import EPS, PrincipalAxes
from gpudr._algorithms.pca.select import (
    SPARE_VECTORS,
    SQUARE_BYTES,
    Solver,
    lanczos_steps,
    select_solver,
)
from gpudr._algorithms.pca.summaries import FactorSummary, Resumable, ScatterSummary, Summary
from gpudr._algorithms.units import max_abs, unit_for
from gpudr._kernels.array_ops import decompose, largest_eigenpairs, products_per_solve
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.read import Input
from gpudr._runtime.job import job, threaded_blas
from gpudr._runtime.memory import block_length, fits, require_if_large
from gpudr._runtime.parameters import Seed

_WEAK = 1e-6  # of the largest eigenvalue: below it, float64 leaves fewer than ten digits
_WEAK_SINGLE = 2e-3  # the same for products in float32, and four digits
_RESOLVED = 1e-10  # of the largest singular value, above which an SVD leaves six digits
_ROUNDINGS = 100  # of the largest, in the data's dtype, above which no axis passes for rounding
_LARGEST_SQUARES = 1e30  # whose products stay finite, and are far above any in a fitting unit
_JACOBI_SIDE = 1000  # above which Jacobi's SVD takes too long for a few axes
_JACOBI_AXES = 6  # axes are few if the side is so many times their number
_KRYLOV_BYTES = 200  # for each entry of a block: the basis, its image and their temporaries
_ALWAYS_ALLOWED = 1 << 26  # bytes: a small limit is meant to shrink blocks, not to refuse
_FEWER = "Ask for fewer components"
_DOUBLE = np.dtype(np.float64)


class _OutOfRangeError(Exception):
    """A first pass met NaN, infinity, or values far larger than the sampled ones."""


def pca_work(data: Input, k: int | None = None) -> float:
    """Operations for all axes, or for the scores on `k`. BLAS does many in the time of one."""
    if data.sparse:
        return data.values.nnz * (k or 100)
    n, d = data.shape
    return n * d * (2 + (min(n, d) if k is None else k) / 16)


def principal_axes(data: Input, k: int, device: Device, seed: Seed) -> PrincipalAxes:
    """At least the `k` leading axes. The sums that it takes anyway show bad values."""
    with np.errstate(all="ignore"):
        for careful in (False, True):
            try:
                axes = _solve(shifted(data.values, data.dtype, device, careful), k, seed)
                break
            except _OutOfRangeError:
                data.check_finite()
        else:
            return incremental.axes_of(incremental.of_rows(data), device)
        weakest = axes.singular[max(k, 1) - 1]
        if k < min(data.shape):  # the variance that is left counts too
            weakest = min(weakest, math.hypot(norm(axes.singular[k:]), axes.beyond))
        if weakest > math.sqrt(_WEAK) * axes.singular[0]:
            return axes
        sizes = graded.sampled_sizes(data.values)
        if not graded.is_graded(axes.spread, sizes):
            return axes
        is_large = min(data.shape) > max(_JACOBI_SIDE, _JACOBI_AXES * k) or axes.state is None
        if is_large and (apart := _by_elimination(data, k, sizes, seed)):
            return apart
        resolved = max(_RESOLVED, _ROUNDINGS * float(np.finfo(data.dtype).eps))
        if is_large and weakest > resolved * axes.singular[0]:
            return axes
        try:
            return incremental.axes_of(incremental.of_rows(data), device)
        except MemoryError as error:
            raise MemoryError(
                f"{data.name} has huge values, as in column {axes.spread.argmax()}, and "
                "memory_limit leaves no room to keep them apart from the rest. Drop or rescale "
                "them, or raise the limit with gpudr.set_config(memory_limit=...)."
            ) from error


@public_call
def summarize(data: Input, backend: str | None) -> Summary | None:
    """A batch of rows, or a chunk of a Dask array."""
    n, d = data.shape
    if n == 0:
        return None
    with job(
        backend, data.device, pca_work(data), host_bound=data.sparse, dtype=data.dtype
    ) as device:
        # Fewer rows are as quick to use as their own factor.
        if n > 3 * d and (state := principal_axes(data, d, device, 0).state):
            return incremental.as_summary(state)
        data.check_finite()
        return incremental.of_rows(data)


def _solve(Z: ShiftedData, k: int, seed: Seed) -> PrincipalAxes:
    solvers: dict[Solver, Callable[[], PrincipalAxes | None]] = {
        Solver.COVARIANCE: partial(_by_scatter, Z, k),
        Solver.GRAM: partial(_by_gram, Z, k),
        Solver.SVD: partial(_by_svd, Z),
        Solver.KRYLOV: partial(_by_products, Z, k, seed),
        Solver.LANCZOS: partial(_by_lanczos, Z, k, seed),
    }
    failed: list[Solver] = []
    while True:
        solver = select_solver((Z.n, Z.d), k, Z.X.nnz if Z.sparse else None, Z.device, failed)
        task = f"{k:,} components of a {Z.n:,} x {Z.d:,} matrix"
        require_if_large(_bytes_needed(solver, Z.n, Z.d, k), Z.device, task, _FEWER)
        if axes := solvers[solver]():
            return axes
        failed.append(solver)


def _bytes_needed(solver: Solver, n: int, d: int, k: int) -> int:
    side = min(n, d)
    if solver is Solver.KRYLOV:
        return _KRYLOV_BYTES * (k + SPARE_VECTORS // 2) * d
    if solver is Solver.LANCZOS:
        return 8 * side * (4 * k + 50) + 32 * k * d + 24 * n
    if solver is Solver.SVD:
        return 48 * n * d
    return SQUARE_BYTES * side * side + 16 * k * d


def _moments(Z: ShiftedData, sums: Array, squares: Array) -> Callable[..., PrincipalAxes]:
    """From Z's column sums and sums of squares, a constructor that lacks only the eigenpairs."""
    rest, squares = to_host(sums) / Z.n, to_host(squares)
    if not squares.sum() < _LARGEST_SQUARES:
        raise _OutOfRangeError
    centered = np.maximum(squares - Z.n * rest * rest, 0)
    spread = np.sqrt(centered / Z.n) * Z.unit
    rest = rest * Z.unit

    def axes(values: np.ndarray, vectors: Array, scatter: Array = None) -> PrincipalAxes:
        singular = np.sqrt(values) * Z.unit
        if not np.isfinite(singular[0]):
            raise _OutOfRangeError
        state: Resumable
        if len(values) >= min(Z.n, Z.d):
            state = FactorSummary(Z.n, Z.shift, rest, (to_host(vectors) * singular).T)
            return PrincipalAxes(Z.n, Z.shift, rest, spread, singular, vectors, state)
        beyond = math.sqrt(max(centered.sum() - values.sum(), 0)) * Z.unit
        if scatter is None:
            return PrincipalAxes(Z.n, Z.shift, rest, spread, singular, vectors, None, beyond)
        state = ScatterSummary(Z.n, Z.shift, rest, to_host(scatter), Z.unit)
        return PrincipalAxes(Z.n, Z.shift, rest, spread, singular, vectors, state, beyond)

    return axes


def _column_pass(Z: ShiftedData) -> tuple[Array, Callable[..., PrincipalAxes]]:
    sums, squares = Z.column_moments
    return sums / Z.n, _moments(Z, sums, squares)


def _weak(top: float, diagonal: np.ndarray, Z: ShiftedData) -> float:
    """The level below which a matrix of products, with this diagonal, is not to be trusted."""
    single = Z.dtype == np.float32 and not Z.sparse
    return max(_WEAK * top, (_WEAK_SINGLE if single else _WEAK) * float(diagonal.max()))


def _top(A: Array, k: int, device: Device) -> tuple[np.ndarray, Array]:
    """At least `k` eigenpairs; all, if the last wanted one is one of several equal."""
    n, steps = A.shape[0], products_per_solve(A.shape[0], device) // 3
    if 0 < k < (steps - 10) / 3 and (
        found := lanczos.band_lanczos(lambda V: V @ A, n, k, steps, 0)
    ):
        return np.maximum(found[0], 0), found[1]
    values, vectors = largest_eigenpairs(A, min(k + 1, n), device)
    values = np.maximum(to_host(values), 0)
    if 0 < k < len(values) < n and values[k] >= (1 - 1e-5) * values[k - 1]:
        return _top(A, n, device)
    return values, vectors


def _by_scatter(Z: ShiftedData, k: int) -> PrincipalAxes:
    device, xp = Z.device, Z.device.xp
    C, sums = Z.scatter()
    diagonal, rest = to_host(xp.linalg.diagonal(C)).copy(), sums / Z.n
    axes = _moments(Z, sums, diagonal)
    C -= sums[:, None] * rest
    values, V = _top(C, k, device)
    # A column that is constant has an axis with no variance, and needs no second look.
    weak, rank = _weak(values[0], diagonal, Z), int(np.count_nonzero(diagonal))
    values[rank:] = 0
    wanted = min(k, rank)
    left = float(xp.linalg.trace(C)) - values[:k].sum()
    if (wanted and values[wanted - 1] < weak) or (k < rank and left < weak):
        if len(values) < Z.d:
            values, V = _top(C, Z.d, device)
        return axes(*_magnified(Z, rest, values, V, weak))
    return axes(values, V, C)


def _magnified(
    Z: ShiftedData, rest: Array, values: np.ndarray, V: Array, weak: float
) -> tuple[np.ndarray, Array]:
    """Measure the data again along its weak axes alone, until each has been among the strong."""
    device, xp = Z.device, Z.device.xp
    while (
        strong := int(np.count_nonzero(values >= weak))
    ) < Z.d and weak > _WEAK * EPS**2 * values[0]:
        S, W = V[:, :strong], V[:, strong:]

        def moments(block: Array, W: Array = W) -> list[Array]:
            scores = Z.times(block, W) - rest @ W
            return [scores.T @ scores, Z.times(block.T, scores), xp.sum(scores, axis=0)]

        gram, cross, sums = Z.sums(moments, Z.height(min(4 * W.shape[1], 1024)), np.float64)
        # Take out what leaked in from the strong axes.
        cross = S.T @ (cross - rest[:, None] * sums)
        leak = cross / device.asarray(values[:strong, None].copy())
        leak = xp.where(xp.abs(leak) < 1e-2, leak, 0.0)  # from axes that are only rounding
        gram = gram - sums[:, None] * sums / Z.n - cross.T @ leak
        more, turn = _top(gram, Z.d, device)
        V = xp.concat([S + W @ leak.T, (W - S @ leak) @ turn], axis=1)
        if max_abs(leak, device) > 1e-9:  # that turn is a rotation only to first order
            V = decompose("qr", V, device)[0]
        values, weak = np.concatenate([values[:strong], more]), _WEAK * more[0]
    return values, V


def _by_gram(Z: ShiftedData, k: int) -> PrincipalAxes | None:
    """None if a wanted axis is weak."""
    device, xp, everything = Z.device, Z.device.xp, slice(0, Z.n)
    axes = _column_pass(Z)[1]
    width = block_length(device, 8 * Z.n, max(1 << 19, 8 * Z.n * min(4 * Z.n, 2560)))
    blocks = slices(Z.d, Z.d if Z.sparse else width)

    def gram(columns: slice) -> list[Array]:
        block = Z.block(everything, columns)
        return [Z.times(block, block.T)]

    G = Z.total(gram, blocks)[0]
    weak_diagonal = to_host(xp.linalg.diagonal(G)).copy()
    G -= xp.mean(G, axis=0)
    G -= xp.mean(G, axis=1, keepdims=True)
    values, U = _top(G, k, device)
    count = min(k + 16, int(np.sum(values > _weak(values[0], weak_diagonal, Z))))
    if count < max(k, 1):
        return None
    U = device.asarray(U[:, :count] - xp.mean(U[:, :count], axis=0), Z.dtype)
    parts = map_blocks(
        lambda columns: Z.times(Z.block(everything, columns).T, U), blocks, device, "axes"
    )
    V = device.asarray(xp.concat(parts), np.float64)
    return axes(values[:count], V / xp.linalg.vector_norm(V, axis=0))


def _by_svd(Z: ShiftedData) -> PrincipalAxes:
    xp, X = Z.device.xp, Z.block(slice(0, Z.n), dtype=np.float64)
    X = Z.device.asarray(X.toarray() if Z.sparse else X)
    axes = _moments(Z, xp.sum(X, axis=0), xp.sum(X * X, axis=0))
    with threaded_blas():
        V, singular, _ = decompose("svd", (X - xp.mean(X, axis=0)).T, Z.device, full_matrices=False)
    return axes(to_host(singular) ** 2, V)


def _by_lanczos(Z: ShiftedData, k: int, seed: Seed) -> PrincipalAxes | None:
    """For sparse data, on its shorter side. None if wanted axes are weak, equal or slow to part."""
    axes = _column_pass(Z)[1]
    X = Z.X
    transposed = X.T
    wide = Z.n < Z.d

    def centered(u: np.ndarray) -> np.ndarray:
        return u - u.mean(axis=0)

    def product(V: np.ndarray) -> np.ndarray:
        # SciPy multiplies two vectors sooner one by one than together.
        if wide:
            return np.array([centered(X @ (transposed @ centered(v))) for v in V])
        return np.array([transposed @ centered(X @ v) for v in V])

    steps = 4 * lanczos_steps((Z.n, Z.d), k, X.nnz)
    found = lanczos.band_lanczos(product, min(Z.n, Z.d), max(k, 1), steps, seed)
    if found is None or found[0][-1] < _WEAK * found[0][0]:
        return None
    values, V = found
    if wide:
        V = transposed @ centered(V) / np.sqrt(values)
    return axes(values, Z.device.asarray(V))


def _by_products(Z: ShiftedData, k: int, seed: Seed) -> PrincipalAxes:
    device, xp = Z.device, Z.device.xp
    rest, axes = _column_pass(Z)

    def product(V: Array, dtype: np.dtype) -> Array:
        offset, V = device.asarray(rest @ V, dtype), device.asarray(V, dtype)

        def step(block: Array) -> list[Array]:
            scores = Z.times(block, V) - offset
            return [Z.times(block.T, scores), xp.sum(scores, axis=0)]

        W, sums = Z.sums(step, Z.height(256), dtype)
        return W - rest[:, None] * sums

    return axes(*_deflating(product, Z.d, k, _DOUBLE if Z.sparse else Z.dtype, device, seed))


def _deflating(
    product: Callable[[Array, np.dtype], Array],
    d: int,
    k: int,
    dtype: np.dtype,
    device: Device,
    seed: Seed,
) -> tuple[np.ndarray, Array]:
    """Block Krylov, which takes out the strong axes and starts again for any weak ones."""
    values, found = np.empty(0), device.zeros((d, 0))
    rng = np.random.default_rng(seed)
    nothing = 1e3 * EPS**2

    def outside(V: Array) -> Array:
        return V - found @ (found.T @ V) if len(values) else V

    def deflated(V: Array) -> Array:
        return outside(product(outside(V), dtype))

    while len(values) < max(k, 1):
        wanted = max(k, 1) - len(values)
        block = wanted + SPARE_VECTORS // 2
        start = outside(outside(device.asarray(rng.standard_normal((d, block)))))
        scale = 0.0
        if len(values):  # the axes that were taken out leave their rounding in every product
            left = max_abs(deflated(start), device)
            scale = math.sqrt(values[0] * left) / 16 if left > nothing * values[0] else values[0]
        pairs = block_krylov(deflated, start, wanted, block, dtype, device, scale)
        more = np.maximum(pairs.values[:block], 0)
        count = int(np.sum(more >= (_WEAK if dtype == np.float64 else 1e-3) * more[0]))
        if len(values) and more[0] < nothing * values[0]:
            count = block
        found = device.xp.concat([found, pairs.vectors[:, :count]], axis=1)
        if len(values):  # null vectors may have strayed into the axes found before
            found = decompose("qr", found, device)[0]
        values, dtype = np.concatenate([values, more[:count]]), _DOUBLE
    return values, found


def _by_elimination(data: Input, k: int, sizes: np.ndarray, seed: Seed) -> PrincipalAxes | None:
    """A few axes of large data with huge values; None without a gap below those, or room.

    With Z = L U + R, and Q a basis of L's columns and the ones, a summary has the few rows Q'Z,
    and the leading axes of what is left of R.
    """
    n, d = data.shape
    entries = data.values.nnz if data.sparse else n * d
    size = 64 * entries + _bytes_needed(Solver.KRYLOV, n, max(n, d), k)
    if size > _ALWAYS_ALLOWED and not fits(size, HOST):
        return None
    Z = sp.csr_array(data.values if data.sparse else to_host(data.values), dtype=np.float64)
    incremental.check_range(data, Z)
    shift = graded.nearest_to_zero(Z)
    Z = ShiftedData(Z, shift, 1.0, _DOUBLE, HOST).X
    split = graded.split_by_elimination(Z, k + SPARE_VECTORS, graded.ordinary_norm(sizes, n))
    if split is None or 3 * (len(split[1]) + k + SPARE_VECTORS) > min(n, d):
        return None
    L, U, R = split
    unit = unit_for(max_abs(R.data, HOST))
    R = (R if data.sparse else R.toarray()) / unit
    Q, triangle = np.linalg.qr(np.c_[L, np.ones(n)])
    along = Q.T @ R
    strong = triangle[:, :-1] @ U + unit * along
    directions = np.linalg.qr(strong[:-1].T)[0]

    def remainder(V: np.ndarray) -> np.ndarray:
        return R @ V - Q @ (along @ V)

    def product(V: np.ndarray, _: np.dtype) -> np.ndarray:
        W = R.T @ remainder(V - directions @ (directions.T @ V))
        return W - directions @ (directions.T @ W)

    weak = _deflating(product, d, k, _DOUBLE, HOST, seed)[1]
    basis = np.linalg.qr(np.c_[strong.T, weak])[0]
    factor = np.asarray(np.linalg.qr(remainder(basis), mode="r"))
    ones = np.r_[triangle[:, -1], np.zeros(len(factor))]
    rows = np.c_[ones, np.vstack([strong, unit * factor @ basis.T])]
    axes = incremental.axes_of(Summary(n, shift, rows, sizes), HOST, k)
    left = float((R * R).sum() - (along * along).sum() - (factor * factor).sum())
    return replace(axes, state=None, beyond=unit * math.sqrt(max(left, 0)))
