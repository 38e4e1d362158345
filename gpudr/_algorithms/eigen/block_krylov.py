"""The largest algebraic eigenpairs of a symmetric operator, which is a function from V to AV.

Block Krylov (Golub and Underwood 1977) with thick restarts (Wu and Simon 2000). Long vectors stay
on the device, as rows. Their small matrices of coefficients are on the host.

A Ritz pair (θ, u) with residual r comes with a free step of the power method: Au / θ = u + r / θ,
whose residual is Ar / θ. Its norm needs no further product: for a Gaussian vector g that the space
never sees, (Ag)'r is a Gaussian number with deviation |Ar|. A few such probes ride in one pass.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.eigen.dense import Eigenpairs, dense_eigenpairs, eigenvalue_noise
from gpudr._algorithms.eigen.ties import count_with_ties
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.warn import warn
from gpudr._tuning import eigen as tuning

MAX_PRODUCTS = 500
_FLOAT64_TOLERANCE = 1e-7  # the error of a unit eigenvector
_FLOAT32_TOLERANCE = 5e-5
_SEPARATED = 1e-3  # eigenvalues closer than this share of themselves are a cluster
_PRODUCTS_TO_RULE_OUT = 20  # after which a positive eigenvalue would have shown itself
# With eight, the chance that a residual is ten times what it seems is 1e-7.
_PROBES = 8

# Eigenvalues of the Gram matrix of unit vectors.
_DEPENDENT = 1e-13
_LEFT_BY_ROUNDING = 1e-2  # of a vector that lay in the space, once it is projected out again


def bytes_needed(n: int, block: int) -> int:
    """The space and its images, twice while they grow, and the projected problem."""
    capacity = _restart_size(block) + block
    return 8 * capacity * (4 * n + 5 * capacity)


def _restart_size(block: int) -> int:
    return max(tuning.RESTART_BLOCKS * block, tuning.RESTART_VECTORS)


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
    space: "KrylovSpace",
    product: Callable[[Array], Array],
    k: int,
    dtype: np.dtype,
    scale: float,
    *,
    only_positive: bool = False,
    tolerance: float = 0.0,
    rng: np.random.Generator | None = None,
) -> Eigenpairs:
    """Extends the space by the residuals of its leading Ritz pairs, until `k` of those are small.

    Products are accurate to `dtype`, relative to the operator's norm or to `scale` if that is
    larger. With `only_positive`, it also stops once the largest eigenvalue is clearly negative.
    A `tolerance` allows the vectors more error than usual. With `rng`, which draws the probes,
    a power step often takes the place of the last product.
    """
    device = space.device
    block = space.block
    tolerance = max(tolerance, _FLOAT64_TOLERANCE if dtype == np.float64 else _FLOAT32_TOLERANCE)
    sketch = None  # the probes' images
    for n_products in range(1, MAX_PRODUCTS + 1):
        values, coefficients = _eigh(space.projected, device)
        vectors, residuals = space.ritz_vectors(values[:block], coefficients[:, :block])
        norms = np.sqrt(to_host(device.xp.vecdot(residuals, residuals)))
        noise = eigenvalue_noise(max(np.abs(values).max(), scale), dtype)
        n_wanted = count_with_ties(values[: max(k, len(norms) - 1)], k, noise)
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
        if space.size > _restart_size(block):
            space.restart(coefficients[:, : tuning.KEPT_BLOCKS * block])
        probe_rng = rng if n_products == 1 else None
        n_residuals = min(len(norms), block - _PROBES if probe_rng else block)
        directions = orthonormal_rows(residuals[:n_residuals, :], device, space.basis)
        del residuals  # which makes room for the pass
        if probe_rng:
            sketch = _extend_with_probes(space, product, directions, probe_rng)
        elif directions.shape[0]:
            space.extend(directions, product(directions.T).T)
        else:
            break
    return Eigenpairs(values, vectors.T, noise)


def _extend_with_probes(
    space: "KrylovSpace",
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
    unwanted = values[k] + norms[k] if k < len(norms) else values[k - 1]
    gaps = np.maximum(values[:k] - unwanted, _SEPARATED * np.abs(values[:k]))
    return bool((norms[:k] <= np.maximum(tolerance * gaps, 2 * noise)).all())


class KrylovSpace:
    """An orthonormal basis Q, its images AQ, and the projected operator Q'AQ."""

    def __init__(self, basis: Array, images: Array, block: int, device: Device) -> None:
        self.device = device
        self.block = block
        self.capacity = max(_restart_size(block) + block, basis.shape[0])
        self.size = 0
        self.projected = np.empty((0, 0))
        self._basis = self._images = device.empty((0, basis.shape[1]))
        self.extend(basis, images)

    @property
    def basis(self) -> Array:
        return self._basis[: self.size, :]

    @property
    def images(self) -> Array:
        return self._images[: self.size, :]

    def ritz_vectors(self, values: np.ndarray, coefficients: np.ndarray) -> tuple[Array, Array]:
        """With their residuals."""
        weights = self.device.asarray(np.ascontiguousarray(coefficients.T))
        vectors = weights @ self.basis
        residuals = weights @ self.images
        residuals -= self.device.asarray(values[:, None].copy()) * vectors
        return vectors, residuals

    def norm_outside(self, sketch: Array) -> float:
        """About the Frobenius norm of (I - QQ')A, which bounds any eigenvalue outside the space."""
        outside = sketch - (sketch @ self.basis.T) @ self.basis
        return math.sqrt(float(self.device.xp.sum(outside * outside)) / sketch.shape[0])

    def restart(self, coefficients: np.ndarray) -> None:
        """Keep only these combinations of the basis."""
        weights = self.device.asarray(np.ascontiguousarray(coefficients.T))
        size = weights.shape[0]
        self._basis[:size, :] = weights @ self.basis
        self._images[:size, :] = weights @ self.images
        self.projected = coefficients.T @ self.projected @ coefficients
        self.size = size

    def extend(self, directions: Array, images: Array) -> None:
        old = self.size
        self._basis = self._appended(self._basis, directions)
        self._images = self._appended(self._images, images)
        self.size += directions.shape[0]
        coupling = to_host(self.basis @ images.T)
        above = coupling[:old]
        corner = (coupling[old:] + coupling[old:].T) / 2
        self.projected = np.block([[self.projected, above], [above.T, corner]])

    def _appended(self, buffer: Array, rows: Array) -> Array:
        size = self.size + rows.shape[0]
        if size > buffer.shape[0]:  # most solves need little of the capacity
            larger = self.device.empty((min(3 * size // 2, self.capacity), rows.shape[1]))
            if self.size:
                larger[: self.size, :] = buffer[: self.size, :]
            buffer = larger
        buffer[self.size : size, :] = rows
        return buffer


def orthonormal_rows(V: Array, device: Device, basis: Array | None = None) -> Array:
    """Orthonormal rows for the span of those of `V`, which must be nearly orthogonal to `basis`.

    Two rounds on the Gram matrix: matrix products are far quicker than a tall QR.
    """
    gram = to_host(V @ V.T)
    norms = np.sqrt(np.diag(gram))
    scale = 1 / np.where(norms > 0, norms, np.inf)
    V = device.asarray(_whitening(gram * scale * scale[:, None], _DEPENDENT, device) * scale) @ V
    if not V.shape[0]:
        return V
    if basis is not None:
        V -= (V @ basis.T) @ basis
    return device.asarray(_whitening(to_host(V @ V.T), _LEFT_BY_ROUNDING, device)) @ V


def _whitening(gram: np.ndarray, cutoff: float, device: Device) -> np.ndarray:
    values, vectors = _eigh(gram, device)
    kept = values > cutoff
    return (vectors[:, kept] / np.sqrt(values[kept])).T


def _eigh(A: np.ndarray, device: Device) -> tuple[np.ndarray, np.ndarray]:
    """All eigenpairs, falling."""
    device = HOST if len(A) <= tuning.HOST_EIGH_ROWS else device
    pairs = dense_eigenpairs(device.asarray(A), A.dtype, device)
    return pairs.values, to_host(pairs.vectors)
