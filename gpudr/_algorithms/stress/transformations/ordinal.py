"""Non-metric stress (Kruskal 1964a): the disparities keep only the dissimilarities' order."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.transformations.base import (
    Curve,
    Evaluation,
    Regression,
    Stress,
    Transformation,
    normalizer,
)
from gpudr._algorithms.stress.transformations.monotone import MonotoneRegression, Segment, TieRule
from gpudr._algorithms.stress.transformations.ratio import kernel_axes
from gpudr._algorithms.stress.transformations.sorted_pairs import RankPanel, SortedPairs, sort_pairs
from gpudr._kernels.stress.pair_list import pair_distances, stress_of_pairs
from gpudr._kernels.stress.panel import stress_panel
from gpudr._kernels.stress.tied_runs import run_sums
from gpudr._runtime.blocks import accumulate
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import require
from gpudr._runtime.warn import warn

_BYTES_PER_ENTRY = 40  # of the n x n table
_KNOTS = 2048  # of the curve that a model keeps
_LARGE_TIE = 0.01  # of all pairs

# A degenerate map has a nearly perfect fit, and many pairs that have collapsed.
_NEARLY_PERFECT = 0.02  # Stress-1
_MANY_PAIRS = 0.1  # of all
_COLLAPSED = 0.1  # of a pair's dissimilarity, on the map's scale
_SAMPLED_PAIRS = 1 << 14


class Ordinal(Transformation):
    """Any function that never falls."""

    keeps_units = False
    sorts_pairs = True

    def __init__(self, ties: TieRule) -> None:
        self.ties = ties

    def require_memory(self, n: int, device: Device) -> None:
        job = f"Non-metric MDS of {n:,} points, which sorts every pair,"
        remedy = "Use metric MDS or n_landmarks"
        require(_BYTES_PER_ENTRY * n * n, device, job, remedy)

    def stress(self, dissimilarities: Dissimilarities, passes: Passes) -> Stress:
        pairs = sort_pairs(dissimilarities)
        device = pairs.device
        regression = MonotoneRegression(pairs.bounds, pairs.weights, self.ties, pairs.n, device)
        rising = pairs.dissimilarities
        norm = float(rising @ (rising if pairs.weights is None else pairs.weights * rising))
        return OrdinalStress(pairs, regression, pairs.by_rank, normalizer(norm, pairs.total_weight))


@dataclass(frozen=True)
class OrdinalStress(Stress):
    """The disparity of the pair of rank r is ``scale * by_rank[r]``."""

    pairs: SortedPairs
    regression: MonotoneRegression
    by_rank: Array
    scale: float

    def __call__(self, Y: Array) -> Evaluation:
        pairs = self.pairs
        device = pairs.device
        axes = kernel_axes(Y, np.dtype(np.float64))

        def add_panel(out: Array, panel: RankPanel) -> None:
            values = device.xp.take(self.by_rank, device.xp.reshape(panel.ranks, (-1,)))
            values *= self.scale
            disparities = device.xp.reshape(values, panel.ranks.shape)
            stress_panel(disparities, panel.weights, panel.rows, axes, out, device)

        def add_segment(out: Array, segment: Segment) -> None:
            at = segment.pairs
            weights = None if pairs.weights is None else pairs.weights[at]
            values = self.by_rank[1:][at]
            stress_of_pairs(axes, pairs.i[at], pairs.j[at], values, self.scale, weights, out)

        zeros = partial(device.zeros, (axes.shape[0] + 2, axes.shape[1]))
        if pairs.panels:
            sums = accumulate(add_panel, pairs.panels, zeros, device, "stress")
        else:
            sums = accumulate(add_segment, self.regression.segments, zeros, device, "stress")
        return Evaluation.from_sums(Y, sum(sums[1:], sums[0]))

    def refit(self, Y: Array, normalize: bool = True) -> Stress:
        return self._regress(Y).stress(normalize)

    def best(self, Y: Array) -> Evaluation:
        return self._regress(Y).at_best_size()

    def _regress(self, Y: Array) -> Regression:
        fit = self.regression.fit(partial(self._measure, Y))
        scaled = partial(OrdinalStress, self.pairs, self.regression, fit.by_rank)
        return Regression(Y, scaled, fit.disparity_norm, fit.distance_norm, self.pairs.total_weight)

    def _measure(self, Y: Array, which: slice, out: Array) -> None:
        pair_distances(Y, self.pairs.i[which], self.pairs.j[which], out, self.pairs.device)

    def curve(self, steps: bool = False) -> Curve:
        device = self.pairs.device
        bounds = self.pairs.bounds
        # Denser among the short distances, which decide where a point lies.
        positions = np.linspace(0, 1, _KNOTS) ** 2 * (bounds.shape[0] - 2)
        runs = np.unique(positions.round().astype(np.int64))
        starts = device.take(bounds, runs)
        stops = device.take(bounds, runs + 1)
        sums = run_sums(self.by_rank[1:], starts, stops, device)
        x = to_host(device.take(self.pairs.dissimilarities, starts))
        y = self.scale * to_host(sums / device.asarray(stops - starts, np.float64))
        if steps and self.regression.ties == "primary":
            x, y = self._with_steps(x, y)
        return (np.r_[0, x], np.r_[0, y]) if x[0] > 0 else (x, y)

    def _with_steps(self, x: np.ndarray, y: np.ndarray) -> Curve:
        device = self.pairs.device
        xp = device.xp
        bounds = self.pairs.bounds
        is_large = xp.diff(bounds) > max(1, int(_LARGE_TIE * self.regression.count))
        if not xp.any(is_large):
            return x, y
        ends = xp.concat([bounds[:-1][is_large], bounds[1:][is_large] - 1])
        tied = to_host(xp.take(self.pairs.dissimilarities, bounds[:-1][is_large]))
        heights = self.scale * to_host(xp.take(xp.sort(self.by_rank[1:], stable=False), ends))
        others = ~np.isin(x, tied)
        return np.sort(np.r_[x[others], tied, tied]), np.sort(np.r_[y[others], heights])

    def warn_if_degenerate(self, fit: Evaluation) -> None:
        """A few clumps can keep the order perfectly, and show next to nothing."""
        if fit.stress > _NEARLY_PERFECT**2 * fit.norm:
            return
        some = evenly(self.pairs.i.shape[0], _SAMPLED_PAIRS)
        dissimilarities = to_host(self.pairs.dissimilarities[some])
        distances = self.pairs.device.empty(len(dissimilarities))
        self._measure(fit.Y, some, distances)
        distances = to_host(distances)
        expected = dissimilarities / (dissimilarities.mean() or 1.0) * distances.mean()
        collapsed = np.mean(distances < _COLLAPSED * expected)
        if collapsed > _MANY_PAIRS:
            warn(
                f"The non-metric map is degenerate: its stress is near zero because "
                f"{collapsed:.0%} of the pairs have collapsed into clumps. That happens when "
                "groups, or outliers, lie farther from each other than any two points within them, "
                "or when there are too few distinct distances. Remove outliers, fit each group by "
                "itself, or use metric_mds=True."
            )
