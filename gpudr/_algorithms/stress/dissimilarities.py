"""The dissimilarities δ that a map is fitted to, with their weights."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.outliers import (
    Subset,
    sampled_rows,
    too_small_for_float32,
    typical_in,
)
from gpudr._algorithms.pairwise.source import Distances, off_diagonal
from gpudr._algorithms.units import in_units, largest, unit_for
from gpudr._runtime.devices.device import Array, Place

# Sammon's weight 1 / δ has no finite limit. Closer pairs are duplicates, and get no weight:
# the same forces act on both, so they stay together.
DUPLICATE = 1e-7  # of the usual distance
FAR = 1e3  # times the usual distance, beyond which a pair's rounding drowns others in float32
_LONGEST = 1e140  # in a unit: its square, summed over all pairs, is finite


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
