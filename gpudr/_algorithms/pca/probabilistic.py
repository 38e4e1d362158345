"""Probabilistic PCA (Tipping and Bishop 1999): a Gaussian with one variance off the axes."""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.graded import without_rounding
from gpudr._algorithms.pca.projection import Origin
from gpudr._algorithms.pca.summaries import Scale
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import block_length, require
from gpudr._tuning import pca as tuning

# A point lies on a subspace if its distance is within so many roundings of the model's size, or
# its squared distance within this share of its own squared norm.
_ROUNDINGS_OFF_SUBSPACE = 2000
_SHARE_OFF_SUBSPACE = 1e-12


@dataclass(frozen=True)
class ProbabilisticPCA:
    """A variance of zero confines it to a subspace, on which precision and density are taken.

    The axes and variances are those of the scaled columns; all results are in the data's units.
    """

    origin: Origin
    axes: Array  # (d, k), float64
    std: np.ndarray
    noise_variance: float
    device: Device

    def covariance(self) -> Array:
        return self._matrix(self.std**2, self.noise_variance, self.origin.scale)

    def precision(self) -> Array:
        elsewhere = float(_inverse(np.array(self.noise_variance)))
        return self._matrix(_inverse(self.std) ** 2, elsewhere, 1 / self.origin.scale)

    def log_density(self, data: Input) -> Array:
        device = self.device
        xp = device.xp
        d, k = self.axes.shape
        origin = self.origin
        noise = self.noise_variance
        shift = np.zeros_like(origin.mean) if data.sparse else origin.mean
        shifted_mean = device.asarray(((origin.mean - shift) + origin.mean_error) / origin.scale)
        Z = ShiftedData(data.values, shift, 1.0, data.dtype, device, origin.scale)
        all_std = np.r_[self.std, np.full(d - k, math.sqrt(noise))]
        constant = 2 * float(np.log(math.sqrt(2 * math.pi) * all_std[all_std > 0]).sum())
        constant += 2 * float(np.log(origin.scale).sum())
        inverse_std = device.asarray(_inverse(self.std))
        is_null = device.asarray(self.std == 0, np.float64)
        slack = _ROUNDINGS_OFF_SUBSPACE * float(np.finfo(Z.dtype).eps)
        slack *= math.hypot(*all_std, *(shift / origin.scale))

        def block(rows: slice) -> Array:
            X = Z.dense_rows(rows, np.float64) - shifted_mean
            scores, residuals = self._scores_and_residuals(X)
            if origin.tail is not None:
                tail = self._scores_and_residuals(device.asarray(origin.tail))
                scores = scores - xp.sum(tail[0], axis=0)
                residuals = residuals - xp.sum(tail[1], axis=0)
            off_axes = xp.vecdot(residuals, residuals)
            mahalanobis = xp.sum((scores * inverse_std) ** 2, axis=1)
            density = -(constant + mahalanobis + (off_axes / noise if noise else 0)) / 2
            off_subspace = xp.sum((scores * is_null) ** 2, axis=1) + (0 if noise else off_axes)
            allowed = slack * slack + _SHARE_OFF_SUBSPACE * xp.vecdot(X, X)
            return xp.where(off_subspace > allowed, -math.inf, density)

        height = block_length(device, 8 * d, tuning.DENSE_BLOCK_BYTES)
        with np.errstate(over="ignore"):
            return stack_blocks(block, (Z.n,), Z.dtype, height, device, "score")

    def _scores_and_residuals(self, X: Array) -> tuple[Array, Array]:
        scores = X @ self.axes
        if self.origin.tail is None:
            return scores, X - scores @ self.axes.T
        xp = self.device.xp
        scores = without_rounding(scores, xp.abs(X) @ xp.abs(self.axes))
        return scores, without_rounding(X - scores @ self.axes.T, xp.abs(X))

    def _matrix(self, along_axes: np.ndarray, elsewhere: float, factors: Scale) -> Array:
        """The symmetric matrix with these eigenvalues, its rows and columns times `factors`."""
        d, k = self.axes.shape
        require(24 * d * d, self.device, f"A matrix of {d:,} features", "Use score_samples")
        elsewhere = elsewhere if k < d else 0.0
        scaled_axes = self.axes * self.device.asarray(along_axes - elsewhere)
        matrix = scaled_axes @ self.axes.T + elsewhere * self.device.eye(d)
        factors = self.device.asarray(np.full(d, factors))
        return matrix * factors * factors[:, None]


def _inverse(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(values > 0, values, np.inf)
