"""Probabilistic PCA (Tipping and Bishop): a Gaussian with one variance off the principal axes."""

import math
from dataclasses import dataclass

import numpy as np

from .._runtime.backend import Array, Place
from .._runtime.blocks import stack
from .._runtime.memory import block_length
from .centring import Shifted


@dataclass
class Gaussian:
    """A variance of zero confines it to a subspace, on which precision and density are taken."""

    axes: Array  # (d, k), float64
    variances: np.ndarray
    noise: float
    place: Place

    def _matrix(self, along: np.ndarray, elsewhere: float) -> Array:
        (d, k), place = self.axes.shape, self.place
        elsewhere = elsewhere if k < d else 0.0
        return (self.axes * place.put(along - elsewhere)) @ self.axes.T + elsewhere * place.eye(d)

    def covariance(self) -> Array:
        return self._matrix(self.variances, self.noise)

    def precision(self) -> Array:
        return self._matrix(_inverse(self.variances), float(_inverse(np.array(self.noise))))

    def log_density(self, Z: Shifted, rest: Array) -> Array:
        place, xp, (d, k) = self.place, self.place.xp, self.axes.shape
        variances = np.r_[self.variances, np.full(d - k, self.noise)]
        constant = float(np.log(2 * math.pi * variances[variances > 0]).sum())
        inverse, null = (
            place.put(_inverse(self.variances)),
            place.put(self.variances == 0, np.float64),
        )
        # What rounding may leave of a point's distance from the subspace.
        slack = (64 * np.finfo(Z.dtype).eps) ** 2 * (
            variances.sum() + (Z.shift.astype(float) ** 2).sum()
        )

        def block(rows: slice) -> Array:
            X = Z.block(rows, dtype=np.float64)
            X = (place.put(X.toarray()) if Z.sparse else X) - rest
            scores = X @ self.axes
            off = X - scores @ self.axes.T
            off, squares = xp.vecdot(off, off), scores * scores
            density = -(constant + squares @ inverse + (off / self.noise if self.noise else 0)) / 2
            outside = squares @ null + (0 if self.noise else off)
            return xp.where(
                outside > 1e3 * float(slack) + 1e-12 * xp.vecdot(X, X), -math.inf, density
            )

        return stack(block, (Z.n,), Z.dtype, block_length(place, 8 * d, 1 << 20), place, "score")


def _inverse(variances: np.ndarray) -> np.ndarray:
    return 1 / np.where(variances > 0, variances, np.inf)
