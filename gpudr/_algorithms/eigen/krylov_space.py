"""The space of block Krylov: its basis, and the small problem that is projected on it.

Long vectors stay on the device, as rows. Their small matrices of coefficients are on the host.
"""

import math

import numpy as np

from gpudr._algorithms.eigen.dense import dense_eigenpairs
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._tuning import eigen as tuning

# Eigenvalues of the Gram matrix of unit vectors.
_DEPENDENT = 1e-13
_LEFT_BY_ROUNDING = 1e-2  # of a vector that lay in the space, once it is projected out again


def bytes_needed(n: int, block: int) -> int:
    """The space and its images, twice while they grow, and the projected problem."""
    capacity = _restart_size(block) + block
    return 8 * capacity * (4 * n + 5 * capacity)


def _restart_size(block: int) -> int:
    return max(tuning.RESTART_BLOCKS * block, tuning.RESTART_VECTORS)


class KrylovSpace:
    """An orthonormal basis Q, its images AQ, and the projected operator Q'AQ."""

    def __init__(self, basis: Array, images: Array, block: int, device: Device) -> None:
        self.device = device
        self.block = block
        self.capacity = max(_restart_size(block) + block, basis.shape[0])
        self.size = 0
        self.is_rough = False  # whether new images are less exact than the first
        self.projected = np.empty((0, 0))
        self._basis = self._images = device.empty((0, basis.shape[1]))
        self.extend(basis, images)

    @property
    def basis(self) -> Array:
        return self._basis[: self.size, :]

    @property
    def images(self) -> Array:
        return self._images[: self.size, :]

    @property
    def is_full(self) -> bool:
        return self.size > _restart_size(self.block)

    def ritz_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Falling, with their vectors' coefficients."""
        return _eigh(self.projected, self.device)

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
        if self.is_rough:
            # By symmetry, the old images hold the same block. The new ones are made to agree.
            above = to_host(self._images[:old, :] @ directions.T)
            change = self.device.asarray((np.r_[above, corner] - coupling).T.copy())
            self._images[old : self.size, :] += change @ self.basis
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
    whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
    # Rounding decides the eigenvectors of a matrix near the identity, but not its inverse root.
    return vectors @ whitening if kept.all() else whitening


def _eigh(A: np.ndarray, device: Device) -> tuple[np.ndarray, np.ndarray]:
    """All eigenpairs, falling."""
    device = HOST if len(A) <= tuning.HOST_EIGH_ROWS else device
    pairs = dense_eigenpairs(device.asarray(A), A.dtype, device)
    return pairs.values, to_host(pairs.vectors)
