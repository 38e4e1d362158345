"""Squared Euclidean distances by one matrix product: |x - y|² = [-2x, 1, x·x] · [y, y·y, 1]."""

import threading

import numpy as np

from gpudr._runtime.devices.device import Array, device_of

NORMS = -2  # the column of an augmented point that holds its squared norm


def augmented(points: Array, squared_norms: Array | None = None) -> Array:
    """The rows [y, y·y, 1]."""
    xp = device_of(points).xp
    norms = (xp.vecdot(points, points) if squared_norms is None else squared_norms)[:, None]
    return xp.concat([points, norms, xp.ones_like(norms)], axis=1)


def left_factor(X: Array) -> Array:
    """The rows [-2x, 1, x·x] of augmented points."""
    left = -2 * X
    left[:, NORMS] = 1
    left[:, -1] = X[:, NORMS]
    return left


def squared_distances(X: Array, Y: Array) -> Array:
    """Between augmented points. The rounding is relative to the norms, so close pairs cancel."""
    return left_factor(X) @ Y.T


class TileBuffer(threading.local):
    """Memory that each thread uses again on the host.

    Dask's workers hand freed memory back at once, and fresh pages cost more than the product.
    """

    cells = np.empty(0)

    def squared_distances(self, X: Array, Y: Array) -> Array:
        """The result lasts until this thread's next call."""
        if not isinstance(X, np.ndarray):
            return squared_distances(X, Y)
        size = len(X) * len(Y)
        if len(self.cells) < size:
            self.cells = np.empty(size, X.dtype)
        return np.matmul(left_factor(X), Y.T, out=self.cells[:size].reshape(len(X), len(Y)))
