"""What every route of PCA finds, the line between a weak axis and rounding, and the variances."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from numbers import Integral
from typing import Literal

import numpy as np
from scipy.linalg import norm

from gpudr._algorithms.eigen.signs import orient_axes
from gpudr._algorithms.pca.minka import most_likely_rank
from gpudr._algorithms.pca.summaries import Resumable, Scale
from gpudr._runtime.devices.device import Array, device_of, to_host

EPS = float(np.finfo(np.float64).eps)
# Roundings, of a column's standard deviation, that the data may hold and that our arithmetic adds.
_DATA_ROUNDINGS = 8
_OWN_ROUNDINGS = 16

NComponents = int | float | Literal["mle"] | None


class Solver(Enum):
    COVARIANCE = auto()
    GRAM = auto()
    SVD = auto()
    LANCZOS = auto()  # products with the data, given up if the square matrix would be quicker
    KRYLOV = auto()  # the same, where there is no such alternative
    # These two keep huge values apart from the rest.
    JACOBI = auto()
    ELIMINATION = auto()


@dataclass(frozen=True)
class PrincipalAxes:
    """Of (X - shift) / scale, whose mean is `shifted_mean` plus the rows of `tail`.

    Those are the terms of any huge values. Only the `summary` is of X itself.
    Sizes are kept as norms, since one range of floats cannot hold the squares of such data.
    """

    solver: Solver
    n: int
    shift: np.ndarray
    shifted_mean: np.ndarray
    column_std: np.ndarray  # without a column's huge outliers
    singular: np.ndarray  # falling
    vectors: Array  # (d, len(singular)), float64
    summary: Resumable | None  # from which more rows can follow
    residual_norm: float = 0.0  # of the data outside these axes
    tail: np.ndarray | None = None
    scale: Scale = 1.0

    @property
    def total(self) -> float:
        """The norm of the centered data."""
        return math.hypot(norm(self.singular), self.residual_norm)

    def mean(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """The mean in `dtype`, and what that leaves out."""
        offset = self.shifted_mean
        if self.tail is not None:
            offset = offset + self.tail.sum(axis=0)
        offset = offset * self.scale
        mean = (self.shift + offset).astype(dtype, copy=False)
        return mean, np.subtract(self.shift, mean, dtype=np.float64) + offset

    def cleaned(self, k: int, dtype: np.dtype) -> tuple[np.ndarray, Array]:
        """All singular values, zero where they are the data's rounding, and `k` oriented axes."""
        vectors = self.vectors
        device = device_of(vectors)
        singular = self._singular_above_rounding(dtype)
        if np.count_nonzero(singular[1:] > singular[:-1]):
            order = np.argsort(-singular, kind="stable")
            singular = singular[order]
            vectors = device.take(vectors, order, axis=1)
        return singular, orient_axes(vectors, singular, k, 0.0, dtype, device)

    def _singular_above_rounding(self, dtype: np.dtype) -> np.ndarray:
        """An axis is null if the rounding of its own columns could account for it."""
        eps = float(np.finfo(dtype).eps)
        root_n = math.sqrt(self.n)
        mean = (self.shift / self.scale + self.shifted_mean) * (self.column_std > 0)
        by_column = root_n * np.hypot(_DATA_ROUNDINGS * eps * self.column_std, eps / 2 * mean)
        own = _OWN_ROUNDINGS * EPS * root_n * np.hypot(self.column_std, self.shifted_mean)
        # Our own rounding reaches every axis, unless the huge values were kept apart.
        everywhere = 0.0
        if self.tail is None:
            everywhere = norm(own)
        else:
            by_column = np.hypot(by_column, own)
        if self.singular[-1] > norm(by_column) + everywhere:
            return self.singular
        device = device_of(self.vectors)
        with np.errstate(all="ignore"):
            terms = (
                device.asarray(by_column)[:, None] * self.vectors / device.asarray(self.singular)
            )
            noise_ratio = to_host(device.xp.sum(terms * terms, axis=0))
            noise_ratio = noise_ratio + (everywhere / self.singular) ** 2
        return np.where(noise_ratio < 1, self.singular, 0.0)


@dataclass(frozen=True)
class Components:
    """The axes that PCA keeps, with their variances."""

    vectors: Array
    singular: np.ndarray
    std: np.ndarray
    variance: np.ndarray
    variance_ratio: np.ndarray
    unexplained_ratio: float
    noise_variance: float


def select_components(axes: PrincipalAxes, wanted: NComponents, dtype: np.dtype) -> Components:
    """`wanted` is a count, a share of the variance, "mle" or None."""
    most = min(axes.n, len(axes.shift))
    count = min(int(wanted), most) if isinstance(wanted, Integral) else most
    singular, vectors = axes.cleaned(count, dtype)
    total = math.hypot(norm(singular), axes.residual_norm) or 1.0
    variance_ratio = (singular / total) ** 2
    if wanted == "mle":
        count = most_likely_rank(singular, axes.n)
    elif wanted is not None and not isinstance(wanted, Integral):
        too_few = int(np.searchsorted(np.cumsum(variance_ratio), float(wanted), side="right"))
        count = max(1, min(too_few + 1, int(np.count_nonzero(singular))))
    residual_norm = math.hypot(norm(singular[count:]), axes.residual_norm)
    root_n = math.sqrt(max(axes.n - 1, 1))
    std = singular[:count] / root_n
    with np.errstate(over="ignore"):
        return Components(
            vectors[:, :count],
            singular[:count],
            std,
            std**2,
            variance_ratio[:count],
            unexplained_ratio=(residual_norm / total) ** 2,
            noise_variance=np.square(residual_norm / root_n / math.sqrt(max(most - count, 1))),
        )
