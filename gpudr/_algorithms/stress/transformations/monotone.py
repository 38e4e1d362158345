"""Monotone regression of distances on dissimilarities, with Kruskal's (1964b) rules for ties.

Primary ties may be fitted in any order, and secondary ties get one value.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.optimize import isotonic_regression

from gpudr._algorithms.stress.transformations.sorted_pairs import run_bounds
from gpudr._kernels.stress.isotonic import Pools, pool_violators
from gpudr._kernels.stress.tied_runs import TiedRuns, repeat
from gpudr._runtime.blocks import even_length, map_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import stress as tuning

TieRule = Literal["primary", "secondary"]
TIES = get_args(TieRule)


class Segment(NamedTuple):
    pairs: slice
    runs: TiedRuns


class MonotoneFit(NamedTuple):
    by_rank: Array  # a zero, and then the disparities in the pairs' order
    disparity_norm: float  # the sum of w d̂²
    distance_norm: float  # the sum of w d²


class MonotoneRegression:
    """For pairs of `n` points, in rising order, that are tied between successive `bounds`.

    Threads pool what they can within segments, which cut no tie. SciPy pools what is left.
    """

    def __init__(
        self, bounds: Array, weights: Array | None, ties: TieRule, n: int, device: Device
    ) -> None:
        self.weights = weights
        self.ties = ties
        self.n = n
        self.device = device
        xp = device.xp
        self.count = count = int(bounds[-1])
        longest = block_length(device, 8, tuning.SEGMENT_BYTES)
        length = count if count <= longest else even_length(count, longest, device)
        wanted = device.asarray(np.r_[0:count:length, count])
        cuts = np.unique(to_host(xp.searchsorted(bounds, wanted))).tolist()
        self.segments: list[Segment] = []
        for first, last in pairwise(cuts):
            pairs = slice(int(bounds[first]), int(bounds[last]))
            runs = TiedRuns.between(bounds[first : last + 1] - pairs.start, n, device)
            self.segments.append(Segment(pairs, runs))

    def fit(self, measure: Callable[[slice, Array], None]) -> MonotoneFit:
        """``measure(pairs, out)`` writes those pairs' distances, on the thread that needs them."""
        device = self.device
        by_rank = device.empty(1 + self.count)
        by_rank[0] = 0.0
        listed = by_rank[1:]  # holds the distances first

        def pool(segment: Segment) -> tuple[Pools, float]:
            distances = listed[segment.pairs]
            measure(segment.pairs, distances)
            weights = None if self.weights is None else self.weights[segment.pairs]
            norm = float(distances @ (distances if weights is None else weights * distances))
            if self.ties == "primary":
                values, weights = segment.runs.sorted(distances, weights)
            else:
                values = segment.runs.averaged(distances, weights)
            return pool_violators(values, weights, self.n, device), norm

        pools, norms = zip(*map_blocks(pool, self.segments, device, "stress"), strict=True)
        sums, weights, _ = np.concatenate(pools, axis=1)
        levels = isotonic_regression(sums / weights, weights=weights).x
        starts = np.cumsum([0, *(found.shape[1] for found in pools)])

        def expand(at: int) -> None:
            pairs, runs = self.segments[at]
            values = device.asarray(levels[starts[at] : starts[at + 1]])
            fit = repeat(values, device.asarray(pools[at][2], np.int64), runs.length, device)
            if self.ties == "primary" and runs.count:
                runs.unsort_fit(fit, listed[pairs])
            listed[pairs] = fit

        map_blocks(expand, range(len(pools)), device, "stress")
        return MonotoneFit(by_rank, float((levels * weights) @ levels), sum(norms))


def monotone_fit(
    dissimilarities: np.ndarray, distances: np.ndarray, weights: np.ndarray, ties: TieRule
) -> tuple[np.ndarray, np.ndarray]:
    """The rising dissimilarities of any pairs, and their disparities, which rise too."""
    order = np.lexsort((distances, dissimilarities))
    rising = dissimilarities[order]
    bounds = run_bounds(rising[:-1] < rising[1:], HOST)
    regression = MonotoneRegression(bounds, weights[order].astype(np.float64), ties, 0, HOST)
    fit = regression.fit(lambda pairs, out: np.copyto(out, distances[order[pairs]]))
    return rising, fit.by_rank[1:]
