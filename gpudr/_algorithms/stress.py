"""Metric stress: the sum over pairs of w (d - δ)², for embedded d and given δ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._kernels.stress import stress_panel
from .._runtime.backend import Array, Place, place_of, to_host
from .distances import Distances, in_units, largest, off_diagonal, unit_for

# Sammon's weight 1 / δ has no finite limit. Closer pairs are duplicates, and get no weight:
# the same forces act on both, so they stay together.
DUPLICATE = 1e-7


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
    """

    def __init__(self, source: Distances, weights: Distances | None, sammon: bool) -> None:
        super().__init__(source.n, source.dtype, source.place)
        self.source, self.weights, self.sammon = source, weights, sammon
        self.missing = source.missing
        extent = source.extent
        if weights:  # a pair of weight zero may hold any value
            first = slice(0, min(self.n, 8))
            heard = (weights.rows(first) > 0) & (source.rows(first) > 0)
            extent = (
                largest(self.place.xp.where(heard, source.rows(first), 0.0), self.place) or extent
            )
        self.unit = unit_for(extent)
        self.weight_unit = unit_for(weights.extent) if weights else 1.0
        self.extent = extent / self.unit
        self.weighted = bool(weights or sammon or self.missing)
        self.layers = (2,) if self.weighted else ()
        self.worth_keeping = not source.in_place or self.unit != 1 or self.weighted

    def in_float64(self) -> Distances:
        """Without the weights."""
        wide = Targets(self.source.in_float64(), None, False)
        wide.unit, wide.extent = self.unit, self.extent
        return wide

    def recipe(self) -> Callable[[Place], Distances] | None:
        inner = None if self.weights else self.source.recipe()
        return inner and partial(_targets_of, inner, self.sammon)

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
            weights *= sammon_weights(targets, self.extent, self.place)
        return xp.stack([targets, weights])


def _targets_of(recipe: Callable[[Place], Distances], sammon: bool, place: Place) -> Targets:
    return Targets(recipe(place), None, sammon)


def sammon_weights(targets: Array, extent: float, place: Place) -> Array:
    return 1 / place.xp.where(targets > DUPLICATE * extent, targets, np.inf)


class MetricStress:
    """What a solver sees: a function from an embedding to its `Fit`, and a safe `step`.

    ``Y - step * gradient`` never raises the stress. With equal weights it is the Guttman
    transform; otherwise it minimises a looser majoriser, which needs no pseudo-inverse.
    """

    def __init__(self, targets: Targets) -> None:
        self.targets, self.place, self.dtype = targets, targets.place, targets.dtype
        self.extent = targets.extent
        self.step: Any = 1 / targets.n
        if targets.weighted:
            degrees = targets.fold(_add_weights, (targets.n,), stage="weights", reuse=True)
            self.step = safe_step(degrees, self.place)

    def refit(self, Y: Array) -> bool:
        """Adapt the targets to `Y`, and say whether that can change them."""
        return False

    def best(self, Y: Array) -> Fit:
        """The fit, with everything but the shape of `Y` at its best."""
        return self(Y)

    def __call__(self, Y: Array) -> Fit:
        cast = self.place.put(Y, self.dtype)
        if Y.shape[0] == 1:
            cast = self.place.xp.concat([cast, 0 * cast])
        shape = cast.shape[0] + 2, cast.shape[1]
        return Fit.of(Y, self.targets.fold(_add_stress, shape, cast, stage="stress", reuse=True))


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
