"""What every route of PCA finds, the line between a weak axis and rounding, and the variances."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy.linalg import norm

from gpudr._algorithms.eigen.signs import orient_axes
from gpudr._algorithms.pca.minka import most_likely_rank
from gpudr._algorithms.pca.summaries import Resumable
from gpudr._runtime.devices.device import Array, device_of, to_host

EPS = float(np.finfo(np.float64).eps)


@dataclass
class PrincipalAxes:
    """The mean is ``shift + rest``, plus the rows of `tail`: the parts of any huge values.

    Sizes are kept as norms, since one range of floats cannot hold the squares of such data.
    """

    n: int
    shift: np.ndarray
    rest: np.ndarray
    spread: np.ndarray  # each column's standard deviation, without its huge outliers
    singular: np.ndarray  # falling
    vectors: Array  # (d, len(singular)), float64
    state: Resumable | None  # from which more rows can follow
    beyond: float = 0.0  # the norm of the data outside these axes
    tail: np.ndarray | None = None

    @property
    def total(self) -> float:
        """The norm of the centered data."""
        return math.hypot(norm(self.singular), self.beyond)

    def mean(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """The mean in `dtype`, and what that leaves out."""
        rest = self.rest if self.tail is None else self.rest + self.tail.sum(axis=0)
        mean = (self.shift + rest).astype(dtype, copy=False)
        return mean, np.subtract(self.shift, mean, dtype=np.float64) + rest

    def cleaned(self, k: int, dtype: np.dtype) -> tuple[np.ndarray, Array]:
        """All singular values, zero where they are the data's rounding, and `k` oriented axes."""
        singular, vectors = self.singular, self.vectors
        device, eps = device_of(vectors), float(np.finfo(dtype).eps)
        origin = (self.shift + self.rest) * (self.spread > 0)
        rounding = math.sqrt(self.n) * np.hypot(8 * eps * self.spread, eps / 2 * origin)
        # Our own rounding reaches every axis, unless the huge values were kept apart.
        arithmetic = 16 * EPS * math.sqrt(self.n) * np.hypot(self.spread, self.rest)
        floor = norm(arithmetic) if self.tail is None else 0.0
        rounding = rounding if self.tail is None else np.hypot(rounding, arithmetic)
        if singular[-1] <= norm(rounding) + floor:
            with np.errstate(all="ignore"):
                shares = device.asarray(rounding)[:, None] * vectors / device.asarray(singular)
                noise = to_host(device.xp.sum(shares * shares, axis=0)) + (floor / singular) ** 2
            singular = np.where(noise < 1, singular, 0.0)
        if np.count_nonzero(singular[1:] > singular[:-1]):
            order = np.argsort(-singular, kind="stable")
            singular, vectors = singular[order], device.take(vectors, order, axis=1)
        return singular, orient_axes(vectors, singular, k, 0.0, dtype, device)


@dataclass
class Components:
    """The axes that PCA keeps, with their variances."""

    vectors: Array
    singular: np.ndarray
    deviations: np.ndarray
    shares: np.ndarray
    unexplained_share: float
    noise_deviation: float


def kept_components(
    axes: PrincipalAxes, wanted: int | float | str | None, dtype: np.dtype
) -> Components:
    """`wanted` is a count, a share of the variance, "mle" or None."""
    most = min(axes.n, len(axes.rest))
    count = min(int(wanted), most) if isinstance(wanted, Integral) else most
    singular, vectors = axes.cleaned(count, dtype)
    total = math.hypot(norm(singular), axes.beyond) or 1.0
    shares = (singular / total) ** 2
    if wanted == "mle":
        count = most_likely_rank(singular, axes.n)
    elif wanted is not None and not isinstance(wanted, Integral):
        short = int(np.searchsorted(np.cumsum(shares), float(wanted), side="right"))
        count = max(1, min(short + 1, int(np.count_nonzero(singular))))
    left = math.hypot(norm(singular[count:]), axes.beyond)
    root = math.sqrt(max(axes.n - 1, 1))
    return Components(
        vectors[:, :count],
        singular[:count],
        singular[:count] / root,
        shares[:count],
        unexplained_share=(left / total) ** 2,
        noise_deviation=left / root / math.sqrt(max(most - count, 1)),
    )
