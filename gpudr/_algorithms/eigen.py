"""The largest algebraic eigenpairs of a symmetric operator, which is a function from V to AV."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._kernels.dense import by_rows, largest_eigenpairs
from .._runtime.backend import Array, Place, to_host
from .._runtime.memory import fits
from .._runtime.warn import warn

MAX_PRODUCTS = 500
_SEPARATED = 1e-3  # eigenvalues closer than this share of themselves are a cluster


@dataclass
class Eigenpairs:
    values: np.ndarray  # falling; past the wanted ones they are estimates, unless all n are there
    vectors: Array  # columns for the wanted values, and for some more
    residuals: np.ndarray
    noise: float  # eigenvalues, and their differences, below this are rounding


def wants_dense(n: int, k: int, place: Place) -> bool:
    return n <= 8 * k or (n <= max(200, 25 * k) and fits(24 * n * n, place))


def noise_of(norm: float, dtype: np.dtype) -> float:
    return norm * (2 * float(np.finfo(dtype).eps) + 2.0**-46)


def dense(A: Array, dtype: np.dtype, place: Place, k: int | None = None) -> Eigenpairs:
    """The eigenpairs of a float64 matrix whose entries are accurate to `dtype`.

    All of them, unless it is large and the first `k` are positive and end before a clear gap.
    """
    n = A.shape[0]
    if k and n > 100 and k + 2 < n:
        values, vectors = largest_eigenpairs(A, k + 2, place)
        values, norm = to_host(values), float(place.xp.linalg.matrix_norm(A))
        if values[k - 1] - max(values[k + 1], 0) > 1e-5 * norm:
            return Eigenpairs(values, vectors, np.zeros(len(values)), noise_of(values[0], dtype))
    values, vectors = largest_eigenpairs(A, n, place)
    values = to_host(values)
    return Eigenpairs(values, vectors, np.zeros(n), noise_of(np.abs(values).max(), dtype))


def largest(
    product: Callable[[Array], Array],
    start: Array,
    k: int,
    block: int,
    dtype: np.dtype,
    place: Place,
    scale: float = 0.0,
    only_positive: bool = False,
) -> Eigenpairs:
    """Block Krylov with thick restarts, from the span of `start`, until `k` residuals are small.

    Products are accurate to `dtype`, relative to the operator's norm or to `scale` if that is
    larger. With `only_positive`, it also stops once the largest eigenvalue is clearly negative.
    """
    xp, n = place.xp, start.shape[0]
    basis = orthonormal(start, None, place)
    image = product(basis)
    projected = basis.T @ image
    for products in range(1, MAX_PRODUCTS + 1):
        ritz = dense((projected + projected.T) / 2, dtype, place)
        values, leading = ritz.values, ritz.vectors[:, : min(block, basis.shape[1])]
        vectors = basis @ leading
        residual = image @ leading - vectors * place.put(values[: leading.shape[1]].copy())
        sizes = to_host(_lengths(residual, place))
        noise = noise_of(max(np.abs(values).max(), scale), dtype)
        # Eigenvalues equal to the last wanted one share its axes, so they are wanted too.
        wanted = max(k, int(np.sum(values[: len(sizes) - 1] > values[k - 1] * (1 - 1e-5) + noise)))
        done = settled(values, sizes, wanted, noise, 1e-7 if dtype == np.float64 else 5e-5)
        negative = only_positive and products > 20 and values[0] + sizes[0] < 0
        # The first product may only show that the start lies in some invariant subspace.
        if (products > 1 and done) or negative or basis.shape[1] >= n:
            break
        if products == MAX_PRODUCTS:
            warn(
                f"The eigensolver stopped after {products} products with a residual of "
                f"{sizes[:k].max() / np.abs(values).max():.1e} of the largest eigenvalue. The "
                "axes may be mixed with those of nearly equal eigenvalues.",
                ConvergenceWarning,
            )
            break
        if basis.shape[1] > max(6 * block, 96):
            kept = ritz.vectors[:, : 3 * block]
            basis, image, projected = basis @ kept, image @ kept, kept.T @ projected @ kept
        new = orthonormal(residual, basis, place)
        if not new.shape[1]:
            break
        new_image = product(new)
        coupling = basis.T @ new_image
        top, bottom = [projected, coupling], [coupling.T, new.T @ new_image]
        projected = xp.concat([xp.concat(top, axis=1), xp.concat(bottom, axis=1)])
        basis, image = xp.concat([basis, new], axis=1), xp.concat([image, new_image], axis=1)
    return Eigenpairs(values, vectors, sizes, noise)


def settled(values: np.ndarray, sizes: np.ndarray, k: int, noise: float, tolerance: float) -> bool:
    """A vector's error is the size of its residual over the gap to the unwanted eigenvalues."""
    beyond = values[k] + sizes[k] if k < len(sizes) else values[k - 1]
    gaps = np.maximum(values[:k] - beyond, _SEPARATED * np.abs(values[:k]))
    return bool((sizes[:k] <= np.maximum(tolerance * gaps, 2 * noise)).all())


def orthonormal(V: Array, against: Array, place: Place) -> Array:
    """An orthonormal basis of what `V` adds to `against`, without its dependent directions.

    Two rounds on the Gram matrix: matrix products are far quicker than a tall QR.
    """
    xp = place.xp
    lengths = _lengths(V, place)
    scale = 1 / xp.where(lengths > 0, lengths, np.inf)
    for cutoff in (1e-13, 1e-2):
        if against is not None:
            V = V - against @ (against.T @ V)
        values, vectors = xp.linalg.eigh(V.T @ V * scale * scale[:, None])
        dropped = int(xp.count_nonzero(values <= cutoff))
        if dropped == V.shape[1]:
            return V[:, :0]
        V = V @ (scale[:, None] * vectors[:, dropped:] / xp.sqrt(values[dropped:]))
        scale = xp.ones_like(values[dropped:])
    return V


def _lengths(V: Array, place: Place) -> Array:
    # A small product is quicker than NumPy's sum down narrow columns.
    return place.xp.sqrt(place.xp.linalg.diagonal(V.T @ V))


def oriented(
    vectors: Array, values: np.ndarray, k: int, noise: float, dtype: np.dtype, place: Place
) -> Array:
    """The first `k` eigenvectors, with the same signs and rotation whatever solver found them.

    A vector's largest entry is positive, as in scikit-learn. Among equal eigenvalues, each axis
    in turn points at the row that reaches farthest. Near ties go to the first row.
    """
    xp, m = place.xp, vectors.shape[1]
    near, equal = (1e-6, 1e-10) if dtype == np.float64 else (1e-4, 2e-6)

    def first_largest(sizes: Array) -> Array:
        return xp.argmax(
            xp.minimum(sizes, (1 - near) * xp.max(sizes, axis=-1, keepdims=True)), axis=-1
        )

    leading = by_rows(vectors[:, :k].T, place)  # NumPy searches narrow columns slowly
    peaks = leading[place.arange(0, leading.shape[0]), first_largest(xp.abs(leading))]
    axes = vectors[:, :k] * xp.copysign(xp.ones_like(peaks), peaks)
    for start, stop in _equal_runs(values[:m].tolist(), k, equal, noise):
        space, end = vectors[:, start:stop], min(stop, k)
        reach = xp.vecdot(space, space)
        # Rows that lie wholly in the space, as constant columns do, are axes as they stand.
        whole = np.flatnonzero(to_host(reach) > 1 - 1e-13)[: end - start]
        if len(whole):
            axes[:, start : start + len(whole)] = found = space @ place.take(space, whole).T
            reach = reach - xp.vecdot(found, found)
        for axis in range(start + len(whole), end):
            row, done = int(first_largest(reach)), axes[:, start:axis]
            direction = space @ space[row, :] - done @ done[row, :]
            axes[:, axis] = direction / (xp.linalg.vector_norm(direction) + 1e-300)
            reach = reach - axes[:, axis] ** 2
    return axes


def _equal_runs(
    values: list[float], k: int, equal: float, noise: float
) -> Iterator[tuple[int, int]]:
    """The runs of two or more equal values that start among the first `k`."""
    start = 0
    for stop, (a, b) in enumerate(zip(values, [*values[1:], -np.inf], strict=True), 1):
        if start < k and a - b > equal * abs(a) + noise:
            if stop - start > 1:
                yield start, stop
            start = stop
