"""The route that only multiplies by the data: for a few axes of large or sparse data."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpudr._algorithms.eigen.block_krylov import MAX_PRODUCTS, block_krylov
from gpudr._algorithms.eigen.lanczos import TooSlowError, block_lanczos
from gpudr._algorithms.pca.centering import FLOAT64, ShiftedData
from gpudr._algorithms.pca.result import EPS, PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.moments import RESOLVED, WEAK, ColumnMoments, share_outside
from gpudr._algorithms.pca.routes.select import Problem, steps_instead_of_square
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.blocks import even_length
from gpudr._runtime.devices.device import HOST, Array, Device
from gpudr._runtime.parameters import Seed
from gpudr._tuning import pca as tuning

# Products in float32 are rounded at the geometric mean of the largest eigenvalue and the largest
# column's sum of squares. Below this share of that, an eigenvalue has fewer than four digits.
_WEAK_FLOAT32 = 1e-3
_NULL = 1e3 * EPS**2  # of the largest eigenvalue: below it, an eigenvalue is only rounding
_TOLERANCE = {"float32": 5e-5, "float64": 1e-7}  # for the error of an axis
_SPARSE_TOLERANCE = 1e-10  # the last digits take few steps, and scikit-learn's ARPACK gives them

Product = Callable[[Array, np.dtype], Array]  # with vectors as columns, computed in this dtype


def solve_by_products(
    Z: ShiftedData, problem: Problem, solver: Solver, seed: Seed
) -> PrincipalAxes | None:
    """With LANCZOS, None as soon as the square matrix promises to be quicker."""
    moments = ColumnMoments.of(Z, *Z.column_moments)
    solve = partial(
        deflated_eigenpairs,
        k=max(problem.k, 1),
        width=problem.width,
        seed=seed,
        max_steps=steps_instead_of_square(problem) if solver is Solver.LANCZOS else None,
    )
    if Z.sparse:
        found = _solve_sparse(Z, partial(solve, tolerance=_SPARSE_TOLERANCE))
    else:
        product = partial(_dense_product, Z, Z.device.asarray(moments.mean))
        found = solve(product, Z.d, Z.device, dtype=Z.dtype, squares=moments.squares)
    return found and moments.axes(solver, found[0], Z.device.asarray(found[1]))


def _dense_product(Z: ShiftedData, mean: Array, V: Array, dtype: np.dtype) -> Array:
    device = Z.device
    offset = device.asarray(mean @ V, dtype)
    V = device.asarray(V, dtype)

    def terms(block: Array) -> list[Array]:
        scores = block @ V - offset
        return [Z.inner(scores, block), Z.column_sums(scores)]

    height = even_length(Z.n, Z.height(tuning.PRODUCT_ROWS), device)
    W, sums = Z.sum_over_rows(terms, height, dtype)
    return (W - sums[:, None] * mean).T


def _solve_sparse(
    Z: ShiftedData, solve: Callable[[Product, int, Device], tuple[np.ndarray, Array] | None]
) -> tuple[np.ndarray, Array] | None:
    """On the host, and on the shorter side, since the basis costs as much as the products."""
    X = Z.X
    transposed = X.T

    def center(u: np.ndarray) -> np.ndarray:
        u = u - u.mean(axis=0)
        return u - u.mean(axis=0)  # the mean's own rounding would pass for a weak axis

    def product(V: np.ndarray, _: np.dtype) -> np.ndarray:
        # SciPy multiplies a few vectors sooner one by one than together.
        pieces = V.T if V.shape[1] <= tuning.SPARSE_WIDTH else [V]
        if Z.n < Z.d:
            return np.vstack([center(X @ (transposed @ center(v))).T for v in pieces]).T
        return np.vstack([(transposed @ center(X @ v)).T for v in pieces]).T

    found = solve(product, min(Z.n, Z.d), HOST)
    if found is None or Z.n >= Z.d:
        return found
    values, U = found
    V = transposed @ center(U)
    if values[-1] > WEAK * values[0]:
        return values, V / np.sqrt(values)
    return values, np.linalg.qr(V)[0]  # takes the strong axes' rounding out of the weak ones


def deflated_eigenpairs(
    product: Product,
    d: int,
    device: Device,
    *,
    k: int,
    width: int,
    seed: Seed,
    max_steps: int | None = None,
    dtype: np.dtype = FLOAT64,
    tolerance: float | None = None,
    squares: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, Array] | None:
    """At least `k` eigenpairs. It takes out the strong ones, and starts again for any weak ones.

    None only if Lanczos needs more than `max_steps`. `squares` are the columns' sums of them.
    """
    values = np.empty(0)
    axes = device.zeros((d, 0))
    rng = np.random.default_rng(seed)
    largest_column = float(np.max(squares))

    def deflate(V: Array) -> Array:
        return V - axes @ (axes.T @ V) if len(values) else V

    def deflated_product(V: Array) -> Array:
        return deflate(product(deflate(V), dtype))

    def random_start(count: int) -> Array:
        return deflate(deflate(device.asarray(rng.standard_normal((d, count)))))

    def weak_level(largest: float) -> float:
        in_float32 = _WEAK_FLOAT32 * math.sqrt(abs(largest) * largest_column)
        return max(WEAK * largest, in_float32 if dtype == np.float32 else 0.0)

    while len(values) < k:
        wanted = k - len(values)
        start = random_start(width)
        scale = 0.0
        is_null = False
        if len(values) and dtype == FLOAT64:  # strong axes leave their rounding in a product
            remaining = max_abs(deflated_product(start), device)
            is_null = remaining <= _NULL * values[0]
            scale = values[0] if is_null else math.sqrt(values[0] * remaining) / 16
        found = None
        if not is_null:
            try:
                found = block_lanczos(
                    lambda V: deflated_product(V.T).T,
                    start.T,
                    wanted,
                    max_steps or MAX_PRODUCTS * (wanted + tuning.SPARE_VECTORS),
                    tolerance or _TOLERANCE[dtype.name],
                    weak_level,
                    device,
                    scale,
                )
            except TooSlowError:
                if max_steps:
                    return None
        if found is None:  # only a block as wide as all wanted axes is sure to find every copy
            block = wanted + tuning.SPARE_VECTORS // 2
            start = random_start(block)
            pairs = block_krylov(deflated_product, start, wanted, block, dtype, device, scale)
            new_values = np.maximum(pairs.values[:block], 0)
            weak = (WEAK if dtype == np.float64 else _WEAK_FLOAT32) * new_values[0]
            count = int(np.sum(new_values >= weak))
            if len(values) and new_values[0] < _NULL * values[0]:
                count = block
            found = new_values[:count], pairs.vectors[:, :count]
        axes = device.xp.concat([axes, found[1]], axis=1)
        if len(values):  # null vectors may have strayed into the axes found before
            axes = decompose("qr", axes, device)[0]
        values = np.concatenate([values, found[0]])
        if dtype == np.float32:
            before = largest_column
            largest_column = float(np.max(squares * share_outside(axes)))
            are_large_columns = largest_column < _WEAK_FLOAT32 * before
            # The rounding of such columns goes with them. Any other weak axes need float64.
            if not (are_large_columns and largest_column > RESOLVED * before):
                dtype = FLOAT64
            if are_large_columns or len(values) < k:
                # A power step takes out the strong axes' tilt toward the weak ones.
                axes = decompose("qr", product(axes, dtype), device)[0]
    return values, axes
