"""Principal axes, exact for data of every shape.

Tall data goes through its scatter matrix, wide data through its Gram matrix, and large square or
sparse data through products alone. Squaring hides axes that are far weaker than the first, so
each route looks at the data again for those, and is then as accurate as an SVD.
"""

import math
from collections.abc import Callable

import numpy as np

from .._kernels.dense import largest_eigenpairs, products_per_solve
from .._runtime.backend import Array, Place, to_host
from .._runtime.blocks import each, slices
from .._runtime.inputs import Input
from .._runtime.job import threaded_blas
from .._runtime.memory import block_length, fits, require_if_large
from .._runtime.parameters import Seed
from . import eigen, lanczos
from .axes import EPS, Axes
from .centring import Shifted, shifted
from .distances import largest

_WEAK = 1e-6  # of the largest eigenvalue: below it, float64 leaves fewer than ten digits
_DOUBLE = np.dtype(np.float64)


class _NotFiniteError(Exception):
    """A first pass met NaN, infinity or overflow."""


def work(data: Input, k: int | None = None) -> float:
    """Operations for all axes, or for the scores on `k`. BLAS does many in the time of one."""
    if data.sparse:
        return data.values.nnz * (k or 100)
    n, d = data.shape
    return n * d * (2 + (min(n, d) if k is None else k) / 16)


def principal_axes(data: Input, k: int, place: Place, seed: Seed) -> Axes:
    """At least the `k` leading axes. The sums that it takes anyway show bad values."""
    with np.errstate(all="ignore"):
        try:
            return _route(shifted(data.values, data.dtype, place), k, seed)
        except _NotFiniteError:
            data.check_finite()
        try:
            return _route(shifted(data.values, data.dtype, place, careful=True), k, seed)
        except _NotFiniteError:
            raise ValueError(f"{data.name} has values too large for {data.dtype}.") from None


def _route(Z: Shifted, k: int, seed: Seed) -> Axes:
    side, other = sorted((Z.n, Z.d))
    few = side > 6 * (k + 16)
    if Z.sparse:
        # Rough nanoseconds: to form and solve the square matrix, and for one step of Lanczos.
        at_once = 3 * Z.X.nnz**2 / other + side * side * (15 + side / 10)
        steps = int(at_once / (Z.X.nnz + 25_000 + side * k / 2))
        if (
            side > 8 * k + 50
            and steps > 10 + 3 * k
            and (axes := _by_lanczos(Z, k, seed, 4 * steps))
        ):
            return axes
        costly = steps > 50 * (k + 16)
    else:
        costly = side > 100 * (k + 16)
    if few and (costly or not fits(32 * side * side, Z.place)):
        return _by_products(Z, k, seed)
    job = f"{k:,} components of a {Z.n:,} x {Z.d:,} matrix"
    require_if_large(32 * side * side + 16 * k * Z.d, Z.place, job, "Ask for fewer components")
    if Z.d <= Z.n:
        return _by_scatter(Z, k)
    if Z.n * Z.d > 1 << 14 and (axes := _by_gram(Z, k)):
        return axes
    return _by_products(Z, k, seed) if few else _by_svd(Z)


def _moments(Z: Shifted, sums: Array, squares: Array) -> Callable[..., Axes]:
    """From Z's column sums and sums of squares, a constructor that lacks only the axes."""
    rest, squares = to_host(sums) / Z.n, to_host(squares)
    if not math.isfinite(squares.sum()):
        raise _NotFiniteError
    centred = np.maximum(squares - Z.n * rest * rest, 0)
    return lambda *axes: Axes(Z.n, Z.shift, Z.unit, rest, centred, *axes)


def _column_pass(Z: Shifted) -> tuple[Array, Callable[..., Axes]]:
    sums, squares = Z.column_moments
    return sums / Z.n, _moments(Z, sums, squares)


def _weak(top: float, diagonal: np.ndarray, Z: Shifted) -> float:
    """The level below which a matrix of products, with this diagonal, is not to be trusted."""
    single = Z.dtype == np.float32 and not Z.sparse
    return max(_WEAK * top, (2e-3 if single else _WEAK) * float(diagonal.max()))


def _top(A: Array, k: int, place: Place) -> tuple[np.ndarray, Array]:
    """At least `k` eigenpairs; all, if the last wanted one is one of several equal."""
    n, steps = A.shape[0], products_per_solve(A.shape[0], place) // 3
    if 0 < k < (steps - 10) / 3 and (found := lanczos.largest(lambda V: V @ A, n, k, steps, 0)):
        return np.maximum(found[0], 0), found[1]
    values, vectors = largest_eigenpairs(A, min(k + 1, n), place)
    values = np.maximum(to_host(values), 0)
    if 0 < k < len(values) < n and values[k] >= (1 - 1e-5) * values[k - 1]:
        return _top(A, n, place)
    return values, vectors


def _by_scatter(Z: Shifted, k: int) -> Axes:
    place, xp = Z.place, Z.place.xp
    C, sums = Z.scatter()
    diagonal, rest = to_host(xp.linalg.diagonal(C)).copy(), sums / Z.n
    axes = _moments(Z, sums, diagonal)
    C -= sums[:, None] * rest
    values, V = _top(C, k, place)
    # A column that is constant has an axis with no variance, and needs no second look.
    weak, rank = _weak(values[0], diagonal, Z), int(np.count_nonzero(diagonal))
    values[rank:] = 0
    found, wanted = axes(values, V), min(k, rank)
    left = found.total - values[:k].sum()
    if (wanted and values[wanted - 1] < weak) or (k < rank and left < weak):
        if len(values) < Z.d:
            values, V = _top(C, Z.d, place)
        return axes(*_magnified(Z, rest, values, V, weak))
    found.scatter = C if len(values) < Z.d else None
    return found


def _magnified(
    Z: Shifted, rest: Array, values: np.ndarray, V: Array, weak: float
) -> tuple[np.ndarray, Array]:
    """Measure the data again along its weak axes alone, until each has been among the strong."""
    place, xp = Z.place, Z.place.xp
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
        leak = cross / place.put(values[:strong, None].copy())
        leak = xp.where(xp.abs(leak) < 1e-2, leak, 0.0)  # from axes that are only rounding
        gram = gram - sums[:, None] * sums / Z.n - cross.T @ leak
        more, turn = _top(gram, Z.d, place)
        V = xp.concat([S + W @ leak.T, (W - S @ leak) @ turn], axis=1)
        if largest(leak, place) > 1e-9:  # that turn is a rotation only to first order
            V = xp.linalg.qr(V)[0]
        values, weak = np.concatenate([values[:strong], more]), _WEAK * more[0]
    return values, V


def _by_gram(Z: Shifted, k: int) -> Axes | None:
    """None if a wanted axis is weak."""
    place, xp, everything = Z.place, Z.place.xp, slice(0, Z.n)
    if k >= Z.n:
        return None
    axes = _column_pass(Z)[1]
    width = block_length(place, 8 * Z.n, max(1 << 19, 8 * Z.n * min(4 * Z.n, 2560)))
    blocks = slices(Z.d, Z.d if Z.sparse else width)

    def gram(columns: slice) -> list[Array]:
        block = Z.block(everything, columns)
        return [Z.times(block, block.T)]

    G = Z.total(gram, blocks)[0]
    weak_diagonal = to_host(xp.linalg.diagonal(G)).copy()
    G -= xp.mean(G, axis=0)
    G -= xp.mean(G, axis=1, keepdims=True)
    values, U = _top(G, k, place)
    count = min(k + 16, int(np.sum(values > _weak(values[0], weak_diagonal, Z))))
    if count < max(k, 1):
        return None
    U = place.put(U[:, :count] - xp.mean(U[:, :count], axis=0), Z.dtype)
    parts = each(lambda columns: Z.times(Z.block(everything, columns).T, U), blocks, place, "axes")
    V = place.put(xp.concat(parts), np.float64)
    return axes(values[:count], V / xp.linalg.vector_norm(V, axis=0))


def _by_svd(Z: Shifted) -> Axes:
    require_if_large(
        32 * Z.n * Z.d, Z.place, f"An SVD of {Z.n:,} x {Z.d:,}", "Ask for fewer components"
    )
    xp, X = Z.place.xp, Z.block(slice(0, Z.n), dtype=np.float64)
    X = Z.place.put(X.toarray() if Z.sparse else X)
    axes = _moments(Z, xp.sum(X, axis=0), xp.sum(X * X, axis=0))
    with threaded_blas():
        V, singular, _ = xp.linalg.svd((X - xp.mean(X, axis=0)).T, full_matrices=False)
    return axes(to_host(singular) ** 2, V)


def _by_lanczos(Z: Shifted, k: int, seed: Seed, steps: int) -> Axes | None:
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

    found = lanczos.largest(product, min(Z.n, Z.d), max(k, 1), steps, seed)
    if found is None or found[0][-1] < _WEAK * found[0][0]:
        return None
    values, V = found
    if wide:
        V = transposed @ centered(V) / np.sqrt(values)
    return axes(values, Z.place.put(V))


def _by_products(Z: Shifted, k: int, seed: Seed) -> Axes:
    place, xp = Z.place, Z.place.xp
    rest, axes = _column_pass(Z)
    values, found, rng = np.empty(0), place.zeros((Z.d, 0)), np.random.default_rng(seed)
    dtype, nothing = _DOUBLE if Z.sparse else Z.dtype, 1e3 * EPS**2

    def outside(V: Array) -> Array:
        return V - found @ (found.T @ V) if len(values) else V

    def product(V: Array) -> Array:
        V = outside(V)
        offset, V = place.put(rest @ V, dtype), place.put(V, dtype)

        def step(block: Array) -> list[Array]:
            scores = Z.times(block, V) - offset
            return [Z.times(block.T, scores), xp.sum(scores, axis=0)]

        W, sums = Z.sums(step, Z.height(256), dtype)
        return outside(W - rest[:, None] * sums)

    while len(values) < max(k, 1):
        wanted = max(k, 1) - len(values)
        block = wanted + 8
        start = outside(outside(place.put(rng.standard_normal((Z.d, block)))))
        scale = 0.0
        if len(values):  # the axes that were taken out leave their rounding in every product
            left = largest(product(start), place)
            scale = math.sqrt(values[0] * left) / 16 if left > nothing * values[0] else values[0]
        pairs = eigen.largest(product, start, wanted, block, dtype, place, scale)
        more = np.maximum(pairs.values[:block], 0)
        count = int(np.sum(more >= (_WEAK if dtype == np.float64 else 1e-3) * more[0]))
        if len(values) and more[0] < nothing * values[0]:
            count = block
        found = xp.concat([found, pairs.vectors[:, :count]], axis=1)
        if len(values):  # null vectors may have strayed into the axes found before
            found = xp.linalg.qr(found)[0]
        values, dtype = np.concatenate([values, more[:count]]), _DOUBLE
    return axes(values, found)
