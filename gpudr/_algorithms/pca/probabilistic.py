"""Probabilistic PCA (Tipping and Bishop): a Gaussian with one variance off the principal axes."""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.graded import without_rounding
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length


@dataclass
class ProbabilisticPCA:
    """A variance of zero confines it to a subspace, on which precision and density are taken."""

    axes: Array  # (d, k), float64
    deviations: np.ndarray
    noise: float
    device: Device

    def _matrix(self, along: np.ndarray, elsewhere: float) -> Array:
        (d, k), device = self.axes.shape, self.device
        elsewhere = elsewhere if k < d else 0.0
        return (
            self.axes * device.asarray(along - elsewhere)
        ) @ self.axes.T + elsewhere * device.eye(d)

    def covariance(self) -> Array:
        return self._matrix(self.deviations**2, self.noise)

    def precision(self) -> Array:
        return self._matrix(_inverse(self.deviations) ** 2, float(_inverse(np.array(self.noise))))

    def log_density(self, Z: ShiftedData, rest: Array, tail: np.ndarray | None) -> Array:
        """The mean is ``Z.shift + rest + sum(tail)``, as in `Axes`."""
        device, xp, (d, k) = self.device, self.device.xp, self.axes.shape
        deviations = np.r_[self.deviations, np.full(d - k, math.sqrt(self.noise))]
        constant = 2 * float(np.log(math.sqrt(2 * math.pi) * deviations[deviations > 0]).sum())
        inverse = device.asarray(_inverse(self.deviations))
        null = device.asarray(self.deviations == 0, np.float64)
        # What rounding may leave of a point's distance from the subspace.
        slack = 2000 * float(np.finfo(Z.dtype).eps) * math.hypot(*deviations, *Z.shift)

        def split(X: Array) -> tuple[Array, Array]:
            """Scores, and the part off the axes."""
            scores = X @ self.axes
            if tail is None:
                return scores, X - scores @ self.axes.T
            scores = without_rounding(scores, xp.abs(X) @ xp.abs(self.axes))
            return scores, without_rounding(X - scores @ self.axes.T, xp.abs(X))

        def block(rows: slice) -> Array:
            X = Z.block(rows, dtype=np.float64)
            X = (device.asarray(X.toarray()) if Z.sparse else X) - rest
            scores, off = split(X)
            if tail is not None:
                tail_scores, tail_off = split(device.asarray(tail))
                scores = scores - xp.sum(tail_scores, axis=0)
                off = off - xp.sum(tail_off, axis=0)
            off = xp.vecdot(off, off)
            squares = xp.sum((scores * inverse) ** 2, axis=1)
            density = -(constant + squares + (off / self.noise if self.noise else 0)) / 2
            outside = xp.sum((scores * null) ** 2, axis=1) + (0 if self.noise else off)
            return xp.where(outside > slack * slack + 1e-12 * xp.vecdot(X, X), -math.inf, density)

        with np.errstate(over="ignore"):
            return stack_blocks(
                block, (Z.n,), Z.dtype, block_length(device, 8 * d, 1 << 20), device, "score"
            )


def _inverse(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(values > 0, values, np.inf)
