"""Non-metric stress: the targets are the monotone fit of the embedded distances to the given.

Sorting and isotonic regression are serial by nature, so this runs on the host.
"""

from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from .._kernels.pairs import pair_distances, stress_pairs
from .._runtime.backend import HOST, to_host
from .._runtime.blocks import each
from .._runtime.memory import require
from .stress import Fit, Targets, safe_step

TIES = ("primary", "secondary")


def require_ordinal(n: int) -> None:
    job = f"Non-metric MDS of {n:,} points, which sorts every pair,"
    require(40 * n * n, HOST, job, "Use metric MDS, or fit a sample and transform the rest")


class Monotone:
    """Monotone regression on pairs that are sorted by their `given` distance.

    Primary ties may be fitted in any order; secondary ties get one value.
    """

    def __init__(self, given: np.ndarray, weights: np.ndarray | None, ties: str) -> None:
        self.weights = weights
        opens = np.r_[True, given[1:] != given[:-1]]
        self.ties = None if opens.all() else ties
        if self.ties == "secondary":
            self.starts = np.flatnonzero(opens)
            self.sizes = np.diff(self.starts, append=len(given))
            self.totals = self.sizes if weights is None else np.add.reduceat(weights, self.starts)
        elif self.ties == "primary":
            self.tied = np.flatnonzero(~(opens & np.r_[opens[1:], True]))
            self.group = np.cumsum(opens[self.tied]).astype(np.float64)

    def __call__(self, distances: np.ndarray) -> np.ndarray:
        weights = self.weights
        if self.ties is None:
            return isotonic_regression(distances, weights=weights).x
        if self.ties == "secondary":
            sums = np.add.reduceat(
                distances if weights is None else weights * distances, self.starts
            )
            return np.repeat(
                isotonic_regression(sums / self.totals, weights=self.totals).x, self.sizes
            )
        within = distances[self.tied]
        order = np.arange(len(distances))
        order[self.tied] = self.tied[np.argsort(self.group + within / (2 * within.max() or 1))]
        fitted = np.empty_like(distances)
        fitted[order] = isotonic_regression(
            distances[order], weights=None if weights is None else weights[order]
        ).x
        return fitted


class OrdinalStress:
    """As `MetricStress`. The targets' mean square is held at 1, or all could shrink to nothing."""

    place, dtype, extent = HOST, np.dtype(np.float64), 2.0

    def __init__(self, targets: Targets, ties: str) -> None:
        def pairs(rows: slice) -> tuple[np.ndarray, ...]:
            panel = to_host(targets.panel(rows))[..., : rows.stop]
            below = np.tri(rows.stop - rows.start, rows.stop, rows.start - 1, dtype=bool)
            if targets.weighted:
                below &= panel[1] > 0
            i, j = np.nonzero(below)
            values = (panel[0][below], panel[1][below]) if targets.weighted else (panel[below],)
            return (i + rows.start).astype(np.uint32), j.astype(np.uint32), *values

        found = each(pairs, targets.panels(), targets.place, "pairs")
        parts = list(map(np.concatenate, zip(*found, strict=True)))
        order = np.argsort(parts[2])
        self.i, self.j, self.given, *weights = (part[order] for part in parts)
        self.weights = weights[0].astype(np.float64) if weights else None
        self.step: Any = 1 / targets.n
        if self.weights is not None:
            degrees = sum(np.bincount(end, self.weights, targets.n) for end in (self.i, self.j))
            self.step = safe_step(degrees, HOST)
        self.monotone = Monotone(self.given, self.weights, ties)
        self.distances, self.measured = np.empty(len(order)), None
        self.total_weight = len(order) if self.weights is None else self.weights.sum()
        self.targets = self._normalised(self.given.astype(np.float64))

    def _normalised(self, targets: np.ndarray) -> np.ndarray:
        squares = targets @ (targets if self.weights is None else self.weights * targets)
        targets *= np.sqrt(self.total_weight / squares) if squares else 1.0
        return targets

    def _measure(self, Y: Any) -> np.ndarray:
        if Y is not self.measured:
            pair_distances(Y, self.i, self.j, self.distances)
            self.measured = Y
        return self.distances

    def refit(self, Y: np.ndarray, normalise: bool = True) -> bool:
        fitted = self.monotone(self._measure(Y))
        self.targets = self._normalised(fitted) if normalise else fitted
        return True

    def __call__(self, Y: np.ndarray) -> Fit:
        out = np.zeros((Y.shape[0] + 2, Y.shape[1]))
        stress_pairs(Y, self.i, self.j, self._measure(Y), self.targets, self.weights, out)
        return Fit.of(Y, out)

    def curve(self, knots: int = 2048) -> tuple[np.ndarray, np.ndarray]:
        """Points on the rising function from given distance to target, for new points."""
        starts = np.flatnonzero(np.r_[True, self.given[1:] != self.given[:-1]])
        sizes = np.diff(starts, append=len(self.given))
        # Denser among the short distances, which decide where a point lies.
        at = np.unique((np.linspace(0, 1, knots) ** 2 * (len(starts) - 1)).round().astype(np.int64))
        x, y = self.given[starts[at]], (np.add.reduceat(self.targets, starts) / sizes)[at]
        return (np.r_[0, x], np.r_[0, y]) if x[0] > 0 else (x.astype(np.float64), y)
