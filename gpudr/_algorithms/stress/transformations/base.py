"""What the search needs of a transformation from dissimilarities δ to disparities d̂.

Stress is the sum over pairs of w (d - d̂)², where d is the distance in the map. A transformation
says which disparities are allowed (Borg and Groenen 1997). A map `Y` is held by axis, as (k, n).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._runtime.devices.device import Array, Device, device_of, to_host

Curve = tuple[np.ndarray, np.ndarray]  # rising dissimilarities, and their disparities


@dataclass(frozen=True)
class Evaluation:
    """A map and how well it fits. The host waits for the device only when it reads a number."""

    Y: Array
    gradient: Array  # half of it
    per_point: Array  # the stress of each point's pairs
    totals: Array  # the sums of `per_point` and of w d²

    @classmethod
    def from_sums(cls, Y: Array, sums: Array) -> "Evaluation":
        """From what `stress_panel` has summed."""
        totals = device_of(Y).xp.sum(sums[-2:, :], axis=1)
        return cls(Y, sums[: Y.shape[0], :], sums[-2, :], totals)

    @cached_property
    def _host_totals(self) -> list[float]:
        return to_host(self.totals).tolist()

    @property
    def stress(self) -> float:
        return self._host_totals[0] / 2  # a pair counts at both of its points

    @property
    def norm(self) -> float:
        """The sum of w d², which normalizes Stress-1."""
        return self._host_totals[1]


class Stress(Protocol):
    """Stress against one set of disparities, which never change."""

    @property
    def unit(self) -> float:
        """The length in the result of a disparity of 1."""
        return 1.0

    def __call__(self, Y: Array) -> Evaluation: ...

    def refit(self, Y: Array, normalize: bool = True) -> "Stress":
        """Against the allowed disparities that suit `Y` best; itself, if there are no others."""

    def best(self, Y: Array) -> Evaluation:
        """The fit with everything but the shape of `Y` at its best."""

    def curve(self, steps: bool = False) -> Curve | None:
        """None if the disparities are the dissimilarities.

        With `steps`, a large primary tie stands twice: at its least disparity and at its greatest.
        """
        return None

    def warn_if_degenerate(self, fit: Evaluation) -> None:
        return None


class Transformation(Protocol):
    """A family of functions from dissimilarity to disparity, such as `Ratio` or `Ordinal`."""

    # If not, the disparities' mean square is held at 1, or they and the map could shrink to zero.
    keeps_units: bool
    # Then it needs all pairs in one process, and float64, since rounding would break their ties.
    sorts_pairs: bool

    def require_memory(self, n: int, device: Device) -> None:
        return None

    def stress(self, dissimilarities: Dissimilarities, passes: Passes) -> Stress:
        """Against disparities that are proportional to the dissimilarities."""


@dataclass(frozen=True)
class Regression:
    """The least-squares disparities for a map, under a transformation that keeps no units."""

    Y: Array
    scaled: Callable[[float], Stress]  # against so many times these disparities
    disparity_norm: float  # the sum of w d̂²
    map_norm: float  # the sum of w d²
    total_weight: float

    def stress(self, normalize: bool) -> Stress:
        return self.scaled(normalizer(self.disparity_norm, self.total_weight) if normalize else 1.0)

    def at_best_size(self) -> Evaluation:
        """There, stress over the total weight is the square of Kruskal's Stress-1."""
        size = 1.0
        if self.disparity_norm:
            size = math.sqrt(self.total_weight * self.disparity_norm) / self.map_norm
        # Scaling the disparities down costs less than scaling the distances up.
        fit = self.scaled(normalizer(self.disparity_norm, self.total_weight) / size)(self.Y)
        area = size * size
        totals = np.array([2 * area * fit.stress, self.total_weight])
        return Evaluation(size * fit.Y, size * fit.gradient, area * fit.per_point, totals)


def normalizer(disparity_norm: float, total_weight: float) -> float:
    """The factor that gives the disparities a weighted mean square of 1."""
    return math.sqrt(total_weight / disparity_norm) if disparity_norm else 1.0
