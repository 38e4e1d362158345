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
from gpudr._algorithms.pairwise.source import DistanceSource, off_diagonal
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._runtime.devices.device import Array, Device

# Sammon's weight 1 / δ has no finite limit. Closer pairs are duplicates, and get no weight:
# the same forces act on both, so they stay together.
DUPLICATE = 1e-7  # of the usual distance
FAR = 1e3  # times the usual distance, beyond which a pair's rounding drowns others in float32
_LONGEST = 1e140  # in a unit: its square, summed over all pairs, is finite


class Dissimilarities(DistanceSource):
    """Distances in a unit that is safe to square. If `weighted`, a panel stacks them on their
    weights, and a missing pair has weight zero. In `rows`, a pair that has no say is NaN.

    They are in float64 if that is asked for with `wide`, or if float32 cannot hold them.
    """

    def __init__(
        self,
        source: DistanceSource,
        weights: DistanceSource | None,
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
        self.n = source.n
        self.dtype = source.dtype
        self.device = source.device
        self.source = source
        self.weights = weights
        self.sammon = sammon
        self.missing = source.missing
        self.unit = unit or unit_for(max(typical, extent / _LONGEST) if far else extent)
        self.weight_unit = unit_for(weights.extent) if weights else 1.0
        self.typical = typical / self.unit
        self.extent = extent / self.unit
        self.weighted = bool(weights or sammon or self.missing)
        self.n_layers = 2 if self.weighted else 1
        self.worth_caching = not source.is_view or self.unit != 1 or self.weighted

    def in_float64(self) -> DistanceSource:
        """Without the weights."""
        return Dissimilarities(self.given, None, False, wide=True, unit=self.unit)

    def among(self, index: np.ndarray, wide: bool) -> "Dissimilarities":
        weights = self.weights and Subset(self.weights, index)
        return Dissimilarities(Subset(self.given, index), weights, self.sammon, wide)

    def recipe(self) -> Callable[[Device], DistanceSource] | None:
        inner = None if self.weights else self.source.recipe()
        return inner and partial(_targets_of, inner, self.sammon, self.unit)

    @cached_property
    def height(self) -> int:
        return self.source.height

    def rows(self, index: Any) -> Array:
        block = in_units(self.source.rows(index), self.unit)
        if self.weights is None:
            return block
        unheard = (self.weights.rows(index) == 0) & off_diagonal(index, self.n, self.device)
        return self.device.xp.where(unheard, np.nan, block)

    def panel(self, rows: slice) -> Array:
        xp, targets = self.device.xp, in_units(self.source.panel(rows), self.unit)
        if not self.weighted:
            return targets
        targets = targets[:, : rows.stop]
        known = ~xp.isnan(targets) & off_diagonal(rows, rows.stop, self.device)
        weights = self.device.asarray(known, self.dtype)
        if self.weights:
            given = in_units(self.weights.panel(rows)[:, : rows.stop], self.weight_unit)
            weights *= self.device.asarray(given, self.dtype)
        targets = xp.where(weights > 0, targets, 0.0)
        if self.sammon:
            weights *= sammon_weights(targets, self.typical, self.device)
        return xp.stack([targets, weights])


def _sizes(source: DistanceSource, weights: DistanceSource | None) -> tuple[float, float]:
    """The usual distance and about the largest. A pair of weight zero may hold any value."""
    device, xp = source.device, source.device.xp

    def heard(index: slice | np.ndarray) -> Array:
        rows = source.rows(index)
        return xp.where((weights.rows(index) > 0) & (rows > 0), rows, 0.0) if weights else rows

    typical, extent = typical_in(heard(sampled_rows(source.n))), source.extent
    if weights and extent > FAR * typical:
        extent = max(max_abs(heard(rows), device) for rows in source.panels())
    return typical or extent, extent


def _targets_of(
    recipe: Callable[[Device], DistanceSource], sammon: bool, unit: float, device: Device
) -> Dissimilarities:
    return Dissimilarities(recipe(device), None, sammon, unit=unit)


def sammon_weights(targets: Array, typical: float, device: Device) -> Array:
    return 1 / device.xp.where(targets > DUPLICATE * typical, targets, np.inf)
