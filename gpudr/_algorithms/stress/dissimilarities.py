"""The dissimilarities δ that a map is fitted to, with their weights."""

from functools import cached_property, partial

import numpy as np

from gpudr._algorithms.pairwise.outliers import (
    Subset,
    sampled_rows,
    too_small_for_float32,
    typical_in,
)
from gpudr._algorithms.pairwise.source import DistanceSource, Index, Recipe, off_diagonal
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._runtime.devices.device import Array, Device

# Sammon's weight 1 / δ has no finite limit. Closer pairs are duplicates, and get no weight:
# the same forces act on both, so they stay together.
DUPLICATE = 1e-7  # of the usual distance
FAR = 1e3  # times the usual distance, beyond which a pair's rounding drowns others in float32
_LONGEST = 1e140  # in a unit: its square, summed over all pairs, is finite


class Dissimilarities(DistanceSource):
    """Distances in a unit that is safe to square. If `weighted`, a panel stacks them on their
    weights, and a missing pair has weight zero. In `rows`, a pair of weight zero is NaN.

    They are in float64 if that is asked for, or if float32 cannot hold them.
    """

    def __init__(
        self,
        source: DistanceSource,
        weights: DistanceSource | None,
        sammon: bool,
        float64: bool = False,
        unit: float | None = None,
    ) -> None:
        self.original = source  # in the input's dtype
        typical, extent = _typical_and_extent(source, weights)
        has_far_pair = extent > FAR * typical
        needs_float64 = float64 or has_far_pair or too_small_for_float32(source)
        if needs_float64 and source.dtype != np.float64:
            source = source.in_float64()
            extent = extent if extent < np.inf else source.extent
        self.n = source.n
        self.dtype = source.dtype
        self.device = source.device
        self.source = source
        self.weights = weights
        self.sammon = sammon
        self.missing = source.missing
        self.unit = unit or unit_for(max(typical, extent / _LONGEST) if has_far_pair else extent)
        self.weight_unit = unit_for(weights.extent) if weights else 1.0
        self.typical = typical / self.unit
        self.extent = extent / self.unit
        self.weighted = bool(weights or sammon or self.missing)
        self.n_layers = 2 if self.weighted else 1
        self.worth_caching = not source.is_view or self.unit != 1 or self.weighted

    def in_float64(self) -> DistanceSource:
        """For classical scaling, so without the weights."""
        return Dissimilarities(self.original, None, False, float64=True, unit=self.unit)

    def subset(self, index: np.ndarray, float64: bool) -> "Dissimilarities":
        weights = self.weights and Subset(self.weights, index)
        return Dissimilarities(Subset(self.original, index), weights, self.sammon, float64)

    def recipe(self) -> Recipe | None:
        inner = None if self.weights else self.source.recipe()
        return inner and partial(_from_recipe, inner, self.sammon, self.unit)

    @cached_property
    def height(self) -> int:
        return self.source.height

    def rows(self, index: Index) -> Array:
        block = in_units(self.source.rows(index), self.unit)
        if self.weights is None:
            return block
        is_missing = (self.weights.rows(index) == 0) & off_diagonal(index, self.n, self.device)
        return self.device.xp.where(is_missing, np.nan, block)

    def panel(self, rows: slice) -> Array:
        block = in_units(self.source.panel(rows), self.unit)
        if not self.weighted:
            return block
        xp = self.device.xp
        block = block[:, : rows.stop]
        known = ~xp.isnan(block) & off_diagonal(rows, rows.stop, self.device)
        weights = self.device.asarray(known, self.dtype)
        if self.weights:
            supplied = in_units(self.weights.panel(rows)[:, : rows.stop], self.weight_unit)
            weights *= self.device.asarray(supplied, self.dtype)
        block = xp.where(weights > 0, block, 0.0)
        if self.sammon:
            weights *= sammon_weights(block, self.typical, self.device)
        return xp.stack([block, weights])


def sammon_weights(dissimilarities: Array, typical: float, device: Device) -> Array:
    return 1 / device.xp.where(dissimilarities > DUPLICATE * typical, dissimilarities, np.inf)


def _typical_and_extent(
    source: DistanceSource, weights: DistanceSource | None
) -> tuple[float, float]:
    """The usual distance and about the largest. A pair of weight zero may hold any value."""
    xp = source.device.xp

    def weighted_rows(index: Index) -> Array:
        rows = source.rows(index)
        return xp.where((weights.rows(index) > 0) & (rows > 0), rows, 0.0) if weights else rows

    typical = typical_in(weighted_rows(sampled_rows(source.n)))
    extent = source.extent
    if weights and extent > FAR * typical:
        extent = max(max_abs(weighted_rows(rows), source.device) for rows in source.panels())
    return typical or extent, extent


def _from_recipe(recipe: Recipe, sammon: bool, unit: float, device: Device) -> Dissimilarities:
    return Dissimilarities(recipe(device), None, sammon, unit=unit)
