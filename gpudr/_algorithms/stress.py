"""Metric stress: the sum over pairs of w (d - δ)², for embedded d and given δ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._kernels.stress import stress_panel
from .._runtime.backend import Array, Place, place_of, to_host
from .distances import Distances, in_units, largest, off_diagonal, unit_for
from .outliers import Subset, sampled_rows, too_small_for_float32, typical_in

# Sammon's weight 1 / δ has no finite limit. Closer pairs are duplicates, and get no weight:
# the same forces act on both, so they stay together.
DUPLICATE = 1e-7  # of the usual distance
FAR = 1e3  # times the usual distance, beyond which a pair's rounding drowns others in float32
_LONGEST = 1e140  # in a unit: its square, summed over all pairs, is finite


@dataclass
class Fit:
    """An embedding `Y`, held by coordinate as (k, n), and how well it fits."""

    Y: Array
    stress: float
    norm: float  # the sum of w d²
    gradient: Array  # half of it
    per_point: Array  # sums to twice the stress

    @classmethod
    def of(cls, Y: Array, out: Array) -> "Fit":
        k, xp = Y.shape[0], place_of(Y).xp
        twice, norm = to_host(xp.sum(out[-2:, :], axis=1)).tolist()
        return cls(Y, twice / 2, norm, out[:k, :], out[-2, :])


class Targets(Distances):
    """Distances in a unit that is safe to square. If `weighted`, a panel stacks them on their
    weights, and a missing pair has weight zero. In `rows`, a pair that has no say is NaN.

    They are in float64 if that is asked for with `wide`, or if float32 cannot hold them.
    """

    def __init__(
        self,
        source: Distances,
        weights: Distances | None,
        sammon: bool,
        wide: bool = False,
        unit: float | None = None,
    ) -> None:
        self.given = source
        typical, extent = _sizes(source, weights)
        far = extent > FAR * typical
        if (wide or far or too_small_for_float32(source)) and source.dtype != np.float64:
            source = source.in_float64()
            extent = extent if extent < np.inf else source.extent
        super().__init__(source.n, source.dtype, source.place)
        self.source = source
        self.weights = weights
        self.sammon = sammon
        self.missing = source.missing
        self.unit = unit or unit_for(max(typical, extent / _LONGEST) if far else extent)
        self.weight_unit = unit_for(weights.extent) if weights else 1.0
        self.typical = typical / self.unit
        self.extent = extent / self.unit
        self.weighted = bool(weights or sammon or self.missing)
        self.layers = (2,) if self.weighted else ()
        self.worth_keeping = not source.in_place or self.unit != 1 or self.weighted

    def in_float64(self) -> Distances:
        """Without the weights."""
        return Targets(self.given, None, False, wide=True, unit=self.unit)

    def among(self, index: np.ndarray, wide: bool) -> "Targets":
        weights = self.weights and Subset(self.weights, index)
        return Targets(Subset(self.given, index), weights, self.sammon, wide)

    def recipe(self) -> Callable[[Place], Distances] | None:
        inner = None if self.weights else self.source.recipe()
        return inner and partial(_targets_of, inner, self.sammon, self.unit)

    @cached_property
    def height(self) -> int:
        return self.source.height

    def rows(self, index: Any) -> Array:
        block = in_units(self.source.rows(index), self.unit)
        if self.weights is None:
            return block
        unheard = (self.weights.rows(index) == 0) & off_diagonal(index, self.n, self.place)
        return self.place.xp.where(unheard, np.nan, block)

    def _panel(self, rows: slice) -> Array:
        xp, targets = self.place.xp, in_units(self.source.panel(rows), self.unit)
        if not self.weighted:
            return targets
        targets = targets[:, : rows.stop]
        known = ~xp.isnan(targets) & off_diagonal(rows, rows.stop, self.place)
        weights = self.place.put(known, self.dtype)
        if self.weights:
            given = in_units(self.weights.panel(rows)[:, : rows.stop], self.weight_unit)
            weights *= self.place.put(given, self.dtype)
        targets = xp.where(weights > 0, targets, 0.0)
        if self.sammon:
            weights *= sammon_weights(targets, self.typical, self.place)
        return xp.stack([targets, weights])


def _sizes(source: Distances, weights: Distances | None) -> tuple[float, float]:
    """The usual distance and about the largest. A pair of weight zero may hold any value."""
    place, xp = source.place, source.place.xp

    def heard(index: slice | np.ndarray) -> Array:
        rows = source.rows(index)
        return xp.where((weights.rows(index) > 0) & (rows > 0), rows, 0.0) if weights else rows

    typical, extent = typical_in(heard(sampled_rows(source.n))), source.extent
    if weights and extent > FAR * typical:
        extent = max(largest(heard(rows), place) for rows in source.panels())
    return typical or extent, extent


def _targets_of(
    recipe: Callable[[Place], Distances], sammon: bool, unit: float, place: Place
) -> Targets:
    return Targets(recipe(place), None, sammon, unit=unit)


def sammon_weights(targets: Array, typical: float, place: Place) -> Array:
    return 1 / place.xp.where(targets > DUPLICATE * typical, targets, np.inf)


class MetricStress:
    """The `Objective` whose targets are the distances. Without `reuse`, none is stored."""

    def __init__(self, targets: Targets, reuse: bool = True) -> None:
        self.targets = targets
        self.reuse = reuse
        self.place = targets.place
        self.dtype = targets.dtype
        self.extent = targets.extent
        self.typical = targets.typical
        self.weighted = targets.weighted
        self.step: Any = 1 / targets.n
        if targets.weighted:
            degrees = targets.fold(_add_weights, (targets.n,), stage="weights", reuse=reuse)
            self.step = safe_step(degrees, self.place)

    def refit(self, Y: Array) -> bool:
        return False

    def best(self, Y: Array) -> Fit:
        return self(Y)

    def __call__(self, Y: Array) -> Fit:
        cast = self.place.put(Y, self.dtype)
        if Y.shape[0] == 1:
            cast = self.place.xp.concat([cast, 0 * cast])
        shape = cast.shape[0] + 2, cast.shape[1]
        return Fit.of(
            Y, self.targets.fold(_add_stress, shape, cast, stage="stress", reuse=self.reuse)
        )


def safe_step(degrees: Array, place: Place) -> Array:
    # The weights' Laplacian is at most twice its diagonal.
    return 0.5 / place.xp.where(degrees > 0, degrees, np.inf)


def _add_stress(panel: Array, rows: slice, out: Array, Y: Array) -> None:
    targets, weights = (panel[0, ...], panel[1, ...]) if panel.ndim == 3 else (panel, None)
    stress_panel(targets, weights, rows, Y, out, place_of(out))


def _add_weights(panel: Array, rows: slice, out: Array) -> None:
    xp = place_of(out).xp
    out[rows] += xp.sum(panel[1, ...], axis=1, dtype=xp.float64)
    out[: rows.start] += xp.sum(panel[1, :, : rows.start], axis=0, dtype=xp.float64)
