"""The largest algebraic eigenpairs of a symmetric operator, which is a function from V to AV."""

from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpudr._algorithms.eigen.dense import Eigenpairs, dense_eigenpairs, eigenvalue_noise
from gpudr._kernels.array_ops import c_contiguous
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.warn import warn

MAX_PRODUCTS = 500
_SEPARATED = 1e-3  # eigenvalues closer than this share of themselves are a cluster


def bytes_needed(n: int, block: int) -> int:
    """The space and its images, twice while they grow, and the projected problem."""
    room = _longest(block) + block
    return 8 * room * (4 * n + 5 * room)


def _longest(block: int) -> int:
    """The size at which the space is restarted."""
    return max(6 * block, 96)


def block_krylov(
    product: Callable[[Array], Array],
    start: Array,
    k: int,
    block: int,
    dtype: np.dtype,
    device: Device,
    scale: float = 0.0,
    only_positive: bool = False,
    tolerance: float = 0.0,
) -> Eigenpairs:
    """Block Krylov with thick restarts, from the span of `start`, until `k` residuals are small.

    Products are accurate to `dtype`, relative to the operator's norm or to `scale` if that is
    larger. With `only_positive`, it also stops once the largest eigenvalue is clearly negative.
    A `tolerance` allows the vectors more error than usual.
    """
    tolerance = max(tolerance, 1e-7 if dtype == np.float64 else 5e-5)
    longest = _longest(block)
    space = _KrylovSpace(product, start, longest + block, device)
    for products in range(1, MAX_PRODUCTS + 1):
        ritz = dense_eigenpairs(space.projected, dtype, device)
        values, count = ritz.values, min(block, space.size)
        vectors, residuals = space.combined(ritz.vectors[:, :count])
        residuals -= device.asarray(values[:count, None].copy()) * vectors
        sizes = to_host(device.xp.sqrt(device.xp.vecdot(residuals, residuals)))
        noise = eigenvalue_noise(max(np.abs(values).max(), scale), dtype)
        # Eigenvalues equal to the last wanted one share its axes, so they are wanted too.
        wanted = max(k, int(np.sum(values[: count - 1] > values[k - 1] * (1 - 1e-5) + noise)))
        # The first product may only show that the start lies in some invariant subspace.
        done = products > 1 and settled(values, sizes, wanted, noise, tolerance)
        negative = only_positive and products > 20 and values[0] + sizes[0] < 0
        if done or negative or space.size >= start.shape[0]:
            break
        if products == MAX_PRODUCTS:
            warn(
                f"The eigensolver stopped after {products} products with a residual of "
                f"{sizes[:k].max() / np.abs(values).max():.1e} of the largest eigenvalue. The "
                "axes may be mixed with those of nearly equal eigenvalues.",
                ConvergenceWarning,
            )
            break
        if space.size > longest:
            space.shrink(ritz.vectors[:, : 2 * block])
        if not space.extend(residuals):
            break
    return Eigenpairs(values, vectors.T, sizes, noise)


class _KrylovSpace:
    """Orthonormal vectors and their images, as rows, with the operator projected on them."""

    def __init__(
        self, product: Callable[[Array], Array], start: Array, room: int, device: Device
    ) -> None:
        self.product, self.device, self.size = product, device, 0
        self.room = max(room, start.shape[1])
        self._rows = [device.empty((0, start.shape[0]))] * 2
        self._projected = device.zeros((self.room, self.room))
        self.extend(start.T)

    @property
    def projected(self) -> Array:
        return self._projected[: self.size, : self.size]

    def combined(self, columns: Array) -> list[Array]:
        """Those combinations of the vectors, and of their images."""
        weights = c_contiguous(columns.T, self.device)
        return [weights @ rows[: self.size, :] for rows in self._rows]

    def shrink(self, columns: Array) -> None:
        size = columns.shape[1]
        self._projected[:size, :size] = columns.T @ self.projected @ columns
        for rows, kept in zip(self._rows, self.combined(columns), strict=True):
            rows[:size, :] = kept
        self.size = size

    def extend(self, V: Array) -> bool:
        """By what the rows of `V` add, which must be nearly orthogonal to the space; if any."""
        old = self.size
        V = _orthonormal(V, self._rows[0][:old, :] if old else None, self.device)
        if not V.shape[0]:
            return False
        new = slice(old, size := old + V.shape[0])
        image = self.product(V.T).T
        for which, added in enumerate((V, image)):
            if size > (rows := self._rows[which]).shape[0]:  # most solves need little of the room
                self._rows[which] = self.device.empty((min(3 * size // 2, self.room), V.shape[1]))
                if old:
                    self._rows[which][:old, :] = rows[:old, :]
            self._rows[which][new, :] = added
        coupling = self._rows[0][:size, :] @ image.T
        self._projected[:size, new], self._projected[new, :size] = coupling, coupling.T
        self._projected[new, new], self.size = (coupling[new, :] + coupling[new, :].T) / 2, size
        return True


def settled(values: np.ndarray, sizes: np.ndarray, k: int, noise: float, tolerance: float) -> bool:
    """A vector's error is the size of its residual over the gap to the unwanted eigenvalues."""
    beyond = values[k] + sizes[k] if k < len(sizes) else values[k - 1]
    gaps = np.maximum(values[:k] - beyond, _SEPARATED * np.abs(values[:k]))
    return bool((sizes[:k] <= np.maximum(tolerance * gaps, 2 * noise)).all())


def _orthonormal(V: Array, against: Array, device: Device) -> Array:
    """Orthonormal rows for what those of `V` add to `against`, without dependent directions.

    Two rounds on the Gram matrix: matrix products are far quicker than a tall QR.
    """
    xp = device.xp
    for first, cutoff in ((True, 1e-13), (False, 1e-2)):
        if against is not None and not first:
            V -= (V @ against.T) @ against
        gram = V @ V.T
        lengths = xp.sqrt(xp.linalg.diagonal(gram))
        scale = 1 / xp.where(lengths > 0, lengths, np.inf) if first else xp.ones_like(lengths)
        values, vectors = xp.linalg.eigh(gram * scale * scale[:, None])
        dropped = int(xp.count_nonzero(values <= cutoff))
        if dropped == V.shape[0]:
            return V[:0, :]
        V = (scale[:, None] * vectors[:, dropped:] / xp.sqrt(values[dropped:])).T @ V
    return V
