"""The largest algebraic eigenpairs of a symmetric operator, which is a function from V to AV.

Block Krylov (Golub and Underwood 1977) with thick restarts (Wu and Simon 2000).

A Ritz pair (θ, u) with residual r comes with a free step of the power method: Au / θ = u + r / θ,
whose residual is Ar / θ. Its norm needs no further product: for a Gaussian vector g that the space
never sees, (Ag)'r is a Gaussian number with deviation |Ar|. A few such probes ride in one pass.

Later products may be less exact than the first (Simoncini and Szyld 2003): the error of one enters
the result only times the small coefficient that its vector has there.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.eigen.dense import Eigenpairs, eigenvalue_noise
from gpudr._algorithms.eigen.krylov_space import KrylovSpace, orthonormal_rows
from gpudr._algorithms.eigen.ties import count_with_ties
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.warn import warn
from gpudr._tuning import eigen as tuning

MAX_PRODUCTS = 500
_FLOAT64_TOLERANCE = 1e-7  # the error of a unit eigenvector
_FLOAT32_TOLERANCE = 5e-5
_VALUE_TOLERANCE = 1e-9  # what rough products may change of an eigenvalue
_MOVE_MARGIN = 2  # by which a vector may move further than its residual foretold
_SEPARATED = 1e-3  # eigenvalues closer than this share of themselves are a cluster
_PRODUCTS_TO_RULE_OUT = 20  # after which a positive eigenvalue would have shown itself
# With eight, the chance that a residual is ten times what it seems is 1e-7.
_PROBES = 8


def block_krylov(
    product: Callable[[Array], Array],
    start: Array,
    k: int,
    block: int,
    dtype: np.dtype,
    device: Device,
    scale: float = 0.0,
) -> Eigenpairs:
    """`grow_until_settled`, from the span of the columns of `start`."""
    basis = orthonormal_rows(start.T, device)
    space = KrylovSpace(basis, product(basis.T).T, block, device)
    del basis  # the space has its own copy
    return grow_until_settled(space, product, k, dtype, scale)


def grow_until_settled(
    space: KrylovSpace,
    product: Callable[[Array], Array],
    k: int,
    dtype: np.dtype,
    scale: float,
    *,
    only_positive: bool = False,
    tolerance: float = 0.0,
    rng: np.random.Generator | None = None,
    rough: Callable[[Array], Array] | None = None,
) -> Eigenpairs:
    """Extends the space by the residuals of its leading Ritz pairs, until `k` of those are small.

    Products are accurate to `dtype`, relative to the operator's norm or to `scale` if that is
    larger. With `only_positive`, it also stops once the largest eigenvalue is clearly negative.
    A `tolerance` allows the vectors more error than usual. With `rng`, which draws the probes,
    a power step often takes the place of the last product. `rough` is the product to float32's
    precision, which serves once the vectors have little further to move.
    """
    device = space.device
    block = space.block
    tolerance = max(tolerance, _FLOAT64_TOLERANCE if dtype == np.float64 else _FLOAT32_TOLERANCE)
    sketch = None  # the probes' images
    anchors = None  # the Ritz vectors when the products became rough
    multiply = product
    for n_products in range(1, MAX_PRODUCTS + 1):
        values, coefficients = space.ritz_values()
        vectors, residuals = space.ritz_vectors(values[:block], coefficients[:, :block])
        norms = np.sqrt(to_host(device.xp.vecdot(residuals, residuals)))
        norm = max(np.abs(values).max(), scale)
        noise = eigenvalue_noise(norm, dtype)
        n_wanted = count_with_ties(values[: max(k, len(norms) - 1)], k, noise)
        gaps = _gaps(values, norms, n_wanted)
        bears = partial(_bears_rough_products, values[:n_wanted], gaps, norm, tolerance)
        is_negative = n_products > _PRODUCTS_TO_RULE_OUT and values[0] + norms[0] < 0
        if (only_positive and is_negative) or space.size >= vectors.shape[1]:
            break
        # A space may settle in an invariant subspace that lacks a wanted vector. That shows in the
        # probes, or else in the first whole block of residuals.
        may_stop = n_products > (2 if rng else 1)
        if sketch is not None and not may_stop:
            may_stop = space.norm_outside(sketch) < values[n_wanted - 1]
        is_settled = partial(settled, values, k=n_wanted, noise=noise)
        if may_stop and is_settled(norms, tolerance=tolerance):
            break
        # The power step divides by θ, and is right to second order in the residual.
        may_step = may_stop and values[n_wanted - 1] > noise / tolerance
        if sketch is not None and may_step and is_settled(norms, tolerance=math.sqrt(tolerance)):
            steps = residuals[:n_wanted, :] / device.asarray(values[:n_wanted, None].copy())
            stepped_norms = np.sqrt(np.mean(to_host(steps @ sketch.T) ** 2, axis=1))
            if is_settled(np.r_[stepped_norms, norms[n_wanted:]], tolerance=tolerance):
                _take_power_step(values, vectors, steps, device)
                break
        if n_products == MAX_PRODUCTS:
            warn(
                f"The eigensolver stopped after {n_products} products with a residual of "
                f"{norms[:k].max() / np.abs(values).max():.1e} of the largest eigenvalue. The "
                "axes may be mixed with those of nearly equal eigenvalues.",
                ConvergenceWarning,
            )
            break
        if rough and anchors is None and gaps.all() and bears(norms[:n_wanted] / gaps):
            anchors = vectors
            multiply = rough
            space.is_rough = True
        if space.is_full:
            space.restart(coefficients[:, : tuning.KEPT_BLOCKS * block])
        probe_rng = rng if n_products == 1 else None
        n_residuals = min(len(norms), block - _PROBES if probe_rng else block)
        directions = orthonormal_rows(residuals[:n_residuals, :], device, space.basis)
        del residuals  # which makes room for the pass
        if probe_rng:
            sketch = _extend_with_probes(space, multiply, directions, probe_rng)
        elif directions.shape[0]:
            space.extend(directions, multiply(directions.T).T)
        else:
            break
    if anchors is None or bears(_distances_from(anchors, vectors[:n_wanted, :]) / _MOVE_MARGIN):
        return Eigenpairs(values, vectors.T, noise)
    # A wanted vector came to light only in the rough products.
    basis = orthonormal_rows(vectors, device)
    space = KrylovSpace(basis, product(basis.T).T, block, device)
    return grow_until_settled(
        space, product, k, dtype, scale, only_positive=only_positive, tolerance=tolerance
    )


def _distances_from(basis: Array, unit_vectors: Array) -> np.ndarray:
    return np.sqrt(np.abs(1 - np.sum(to_host(unit_vectors @ basis.T) ** 2, axis=1)))


def _bears_rough_products(
    values: np.ndarray, gaps: np.ndarray, norm: float, tolerance: float, moves: np.ndarray
) -> bool:
    """Whether eigenpairs stay exact if their vectors move so far along roughly multiplied ones."""
    errors = eigenvalue_noise(norm, np.dtype(np.float32)) * moves
    keeps_vectors = errors <= tolerance * gaps
    keeps_values = errors * moves <= _VALUE_TOLERANCE * np.abs(values)
    return bool((keeps_vectors & keeps_values).all())


def _extend_with_probes(
    space: KrylovSpace,
    product: Callable[[Array], Array],
    directions: Array,
    rng: np.random.Generator,
) -> Array:
    """Extends the space, and returns the images of Gaussian probes from the same product."""
    device = space.device
    probes = device.asarray(rng.standard_normal((_PROBES, directions.shape[1])))
    images = product(device.xp.concat([probes, directions]).T).T
    if directions.shape[0]:
        space.extend(directions, images[_PROBES:, :])
    return device.copy(images[:_PROBES, :], np.float64)


def _take_power_step(values: np.ndarray, vectors: Array, steps: Array, device: Device) -> None:
    """Adds r / θ to the leading Ritz vectors, and makes their values the new Rayleigh quotients."""
    k = steps.shape[0]
    overlap = to_host(steps @ steps.T)
    # The Gram matrix of the new vectors is I + overlap. This is its inverse root.
    whitening = device.asarray(np.eye(k) - overlap / 2)
    vectors[:k, :] = whitening @ (vectors[:k, :] + steps)
    values[:k] *= 1 + np.diag(overlap)


def settled(values: np.ndarray, norms: np.ndarray, k: int, noise: float, tolerance: float) -> bool:
    """A vector's error is the norm of its residual over the gap to the unwanted eigenvalues."""
    return bool((norms[:k] <= np.maximum(tolerance * _gaps(values, norms, k), 2 * noise)).all())


def _gaps(values: np.ndarray, norms: np.ndarray, k: int) -> np.ndarray:
    unwanted = values[k] + norms[k] if k < len(norms) else values[k - 1]
    return np.maximum(values[:k] - unwanted, _SEPARATED * np.abs(values[:k]))
