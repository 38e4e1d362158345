"""The dissimilarities δ that a map is fitted to, with their weights."""

from functools import cached_property, partial
from typing import Literal

import numpy as np

from gpudr._algorithms.pairwise.outliers import (
    Subset,
    sampled_rows,
    too_small_for_float32,
    typical_in,
)
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource, Index, Recipe, off_diagonal
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._runtime.devices.device import Array, Device, device_of

Weighting = Literal["sammon", "elastic"] | None
POWERS: dict[Weighting, int] = {None: 0, "sammon": 1, "elastic": 2}  # of 1 / δ, in the weights

# A power of 1 / δ has no finite limit. Closer pairs are duplicates, and get no weight:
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
        weighting: Weighting,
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
        self.weighting = weighting
        self.missing = source.missing
        self.unit = unit or unit_for(max(typical, extent / _LONGEST) if has_far_pair else extent)
        self.weight_unit = unit_for(weights.extent) if weights else 1.0
        self.typical = typical / self.unit
        self.extent = extent / self.unit
        self.weighted = bool(weights or weighting or self.missing)
        self.n_layers = 2 if self.weighted else 1
        self.worth_caching = not source.is_view or self.unit != 1 or self.weighted

    def in_float64(self) -> DistanceSource:
        """For classical scaling, so without the weights."""
        return Dissimilarities(self.original, None, None, float64=True, unit=self.unit)

    def subset(self, index: np.ndarray, float64: bool) -> "Dissimilarities":
        weights = self.weights and Subset(self.weights, index)
        return Dissimilarities(among(self.original, index), weights, self.weighting, float64)

    def recipe(self) -> Recipe | None:
        inner = None if self.weights else self.source.recipe()
        return inner and partial(_from_recipe, inner, self.weighting, self.unit)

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
        device = self.device
        xp = device.xp
        block = block[:, : rows.stop]
        if self.weights is None and not self.missing:
            return xp.stack([block, power_weights(block, self.weighting, self.typical, device)])
        known = ~xp.isnan(block) & off_diagonal(rows, rows.stop, device)
        weights = device.asarray(known, self.dtype)
        if self.weights:
            supplied = in_units(self.weights.panel(rows)[:, : rows.stop], self.weight_unit)
            weights *= device.asarray(supplied, self.dtype)
        block = xp.where(weights > 0, block, 0.0)
        if self.weighting:
            weights *= power_weights(block, self.weighting, self.typical, device)
        return xp.stack([block, weights])


def layers_of(panel: Array) -> tuple[Array, Array | None]:
    """A panel's dissimilarities, and its weights unless they are all 1."""
    return (panel[0, ...], panel[1, ...]) if panel.ndim == 3 else (panel, None)


def power_weights(values: Array, weighting: Weighting, typical: float, device: Device) -> Array:
    weights = 1 / device.xp.where(values > DUPLICATE * typical, values, np.inf)
    return weights * weights if weighting == "elastic" else weights


def among(source: DistanceSource, index: np.ndarray) -> DistanceSource:
    """The distances of some points, without those to the others where that can be done."""
    if not isinstance(source, PointDistances):
        return Subset(source, index)
    X = device_of(source.X).take(source.X, index)
    return PointDistances(X, source.metric, source.dtype, source.device)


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


def _from_recipe(
    recipe: Recipe, weighting: Weighting, unit: float, device: Device
) -> Dissimilarities:
    return Dissimilarities(recipe(device), None, weighting, unit=unit)
