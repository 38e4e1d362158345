"""Non-metric stress: the targets are the monotone fit of the embedded distances to the given.

Sorting and isotonic regression are serial by nature, so this runs on the host.
"""

import math
from typing import Any, Literal, get_args

import numpy as np
import scipy.sparse as sp
from scipy.optimize import isotonic_regression

from gpudr._algorithms.neighbors.ties import Ties
from gpudr._algorithms.pairwise.outliers import Subset, evenly
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.objective import Evaluation, safe_step
from gpudr._kernels.stress.pair_list import pair_distances, pooled, sort_runs, stress_pairs
from gpudr._runtime.blocks import accumulate, map_blocks
from gpudr._runtime.devices.device import HOST, Device, to_host
from gpudr._runtime.memory import require
from gpudr._runtime.warn import warn

TieRule = Literal["primary", "secondary"]
TIES = get_args(TieRule)

_PART = 1 << 18  # pairs that a thread takes at a time
_SUMMING_ERROR = 1e-13  # relative, of a distance that was computed in float64
_WIDEST_TIE = 4  # times the rounding error
# A map is degenerate if its Stress-1 is under the first of these, and the second share of its
# pairs have shrunk to under the third of their given length.
_NEARLY_PERFECT = 0.02
_MANY_PAIRS = 0.1
_COLLAPSED = 0.1


def require_ordinal(n: int) -> None:
    job = f"Non-metric MDS of {n:,} points, which sorts every pair,"
    require(40 * n * n, HOST, job, "Use metric MDS, or fit a sample and transform the rest")


def _sorted_pairs(targets: Dissimilarities) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
    """The known pairs (i, j) with their distances, rising, and their weights or None."""

    def pairs(rows: slice) -> list[np.ndarray]:
        panel = to_host(targets.panel(rows))[..., : rows.stop]
        below = np.tri(rows.stop - rows.start, rows.stop, rows.start - 1, dtype=bool)
        if targets.weighted:
            below &= panel[1] > 0
        ends = np.arange(rows.stop, dtype=np.uint32)
        columns = *np.broadcast_arrays(ends[rows, None], ends), *panel.reshape(-1, *below.shape)
        return [column[below] for column in columns]

    found = map_blocks(pairs, targets.panels(), targets.device, "pairs")
    i, j, given, *weights = map(np.concatenate, zip(*found, strict=True))
    # Sorting is far quicker than argsort, so positions ride in the low bits. Few pairs are close
    # enough for that to misplace them, and a stable sort is quick on what is nearly sorted.
    given, low = np.abs(given, dtype=np.float64), (1 << len(given).bit_length()) - 1
    order = np.sort(given.view(np.int64) & ~low | np.arange(len(given))) & low
    given = given.take(order)
    if (given[1:] < given[:-1]).any():
        mended = np.argsort(given, kind="stable")
        given, order = given[mended], order[mended]
    i, j, *weights = map_blocks(lambda column: column.take(order), [i, j, *weights], HOST, "pairs")
    return i, j, given, weights[0].astype(np.float64) if weights else None


def _offset(source: DistanceSource) -> float:
    """How much larger coordinates are than their differences, which inherit their rounding."""
    if isinstance(source, Subset):
        return _offset(source.source)
    if not isinstance(source, PointDistances) or sp.issparse(source.X):
        return 0.0
    sample = to_host(source.X[evenly(source.n, 32), :]).astype(np.float64)
    steps = np.abs(np.diff(sample, axis=0))
    sizes = np.where(steps > 0, np.abs(sample[1:]), 0.0).sum(axis=1)
    steps = steps.sum(axis=1)
    return float(np.median(sizes[steps > 0] / steps[steps > 0])) if steps.any() else 0.0


def _tie_bounds(given: np.ndarray, targets: Dissimilarities) -> np.ndarray:
    """Where each run of rising distances that are equal to the input's rounding starts and ends."""
    eps = float(np.finfo(targets.given.dtype).eps)
    relative = 2 * Ties(targets.given.dtype).least_error
    absolute = 2 * eps * _offset(targets.given) * targets.typical
    differs = given[:-1] < given[1:] * (1 - relative) - absolute
    bounds = np.flatnonzero(np.r_[True, differs, True])
    # Where distances crowd closer than their rounding, a chain of small steps is no tie.
    sizes = np.diff(bounds)
    chains = np.flatnonzero(sizes > _WIDEST_TIE)
    first, last = given[bounds[chains]], given[bounds[chains + 1] - 1]
    too_wide = np.zeros(len(sizes), bool)
    too_wide[chains] = last - first > _WIDEST_TIE * (relative * last + absolute)
    if not too_wide.any():
        return bounds
    differs |= np.repeat(too_wide, sizes)[1:] & (given[:-1] < given[1:] * (1 - _SUMMING_ERROR))
    return np.flatnonzero(np.r_[True, differs, True])


class OrdinalStress:
    """An `Objective`. The targets' mean square is held at 1, or all could shrink to nothing.

    Primary ties may be fitted in any order, and secondary ties get one value.
    """

    device: Device = HOST
    dtype: np.dtype = np.dtype(np.float64)
    extent = 2.0
    typical = 1.0

    def __init__(self, targets: Dissimilarities, passes: Passes, ties: TieRule) -> None:
        self.passes = passes
        self.n, self.ties = targets.n, ties
        self.i, self.j, self.given, self.weights = _sorted_pairs(targets)
        count = len(self.given)
        self.weighted = self.weights is not None
        self.step: Any = 1 / self.n
        if self.weights is not None:
            degrees = sum(np.bincount(end, self.weights, self.n) for end in (self.i, self.j))
            self.step = safe_step(degrees, HOST)
        self.bounds = _tie_bounds(self.given, targets)
        tied = np.flatnonzero(np.diff(self.bounds) > 1)
        self.runs = self.bounds[tied], self.bounds[tied + 1]
        cuts = np.linspace(0, count, 2 * -(-count // (2 * _PART)) + 1 if count > _PART else 2)
        cuts = np.unique(self.bounds[np.searchsorted(self.bounds, cuts.astype(np.int64))]).tolist()
        self.parts = list(map(slice, cuts[:-1], cuts[1:]))
        self.distances = np.empty(count)
        self.measured: np.ndarray | None = None  # the embedding whose distances those are
        weights = np.ones(count) if self.weights is None else self.weights
        self.total_weight = float(weights.sum())
        self.targets = self.given * self._normalizer(float((self.given * weights) @ self.given))

    def _normalizer(self, squares: float) -> float:
        return math.sqrt(self.total_weight / squares) if squares else 1.0

    def _weights(self, part: slice) -> Any:
        return None if self.weights is None else self.weights[part]

    def _measure(self, Y: np.ndarray, part: slice) -> np.ndarray:
        if Y is not self.measured:
            pair_distances(Y, self.i[part], self.j[part], self.distances[part])
        return self.distances[part]

    def _pool(self, Y: np.ndarray, part: slice) -> tuple[np.ndarray, ...]:
        distances, weights = self._measure(Y, part), self._weights(part)
        weighted = distances if weights is None else weights * distances
        norm = weighted @ distances
        runs = slice(*np.searchsorted(self.runs[0], (part.start, part.stop)))
        starts, stops = self.runs[0][runs], self.runs[1][runs]
        if self.ties == "primary":
            others = [self.i, self.j, *([] if weights is None else [self.weights])]
            sort_runs(starts, stops, self.distances, others, self.n)
        elif len(starts):
            bounds = self.bounds[slice(*np.searchsorted(self.bounds, (part.start, part.stop + 1)))]
            at, sizes = bounds[:-1] - part.start, np.diff(bounds)
            totals = sizes if weights is None else np.add.reduceat(weights, at)
            distances = np.repeat(np.add.reduceat(weighted, at) / totals, sizes)
        return *pooled(distances, weights, self.n), np.array([norm])

    def _regress(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
        """The monotone fit as levels and their lengths; its sum of squares, and the distances'."""
        found = map_blocks(lambda part: self._pool(Y, part), self.parts, HOST, "stress")
        self.measured = Y
        means, weights, sizes, norms = map(np.concatenate, zip(*found, strict=True))
        fitted = isotonic_regression(means, weights=weights)
        levels = fitted.x[starts := fitted.blocks[:-1]]
        sizes = np.add.reduceat(sizes, starts).astype(np.int64)
        return levels, sizes, float((levels * fitted.weights) @ levels), float(norms.sum())

    def refit(self, Y: np.ndarray, normalize: bool = True) -> bool:
        levels, sizes, squares, _ = self._regress(Y)
        self.targets = np.repeat(levels * (self._normalizer(squares) if normalize else 1), sizes)
        return True

    def best(self, Y: np.ndarray) -> Evaluation:
        """At its best targets and size, stress over `total_weight` is Kruskal's, squared."""
        levels, sizes, squares, norm = self._regress(Y)
        size = math.sqrt(self.total_weight * squares) / norm if squares else 1.0
        # Scaling the targets down costs less than scaling the distances up.
        self.targets = np.repeat(levels * (self._normalizer(squares) / size), sizes)
        fit, area = self(Y), size * size
        return Evaluation(
            size * Y,
            area * fit.stress,
            self.total_weight,
            size * fit.gradient,
            area * fit.per_point,
        )

    def __call__(self, Y: np.ndarray) -> Evaluation:
        def add(out: np.ndarray, part: slice) -> None:
            pairs = self.i[part], self.j[part], self._measure(Y, part), self.targets[part]
            stress_pairs(Y, *pairs, self._weights(part), out)

        totals = accumulate(add, self.parts, lambda: np.zeros((len(Y) + 2, self.n)), HOST, "stress")
        self.measured = Y
        return Evaluation.of(Y, sum(totals))

    def warn_if_degenerate(self, fit: Evaluation) -> None:
        """A few clumps can keep the order perfectly, and show next to nothing."""
        if fit.stress > _NEARLY_PERFECT**2 * fit.norm:
            return
        some = evenly(len(self.given), 1 << 14)
        given = self.given[some]
        mapped = np.linalg.norm(fit.Y[:, self.i[some]] - fit.Y[:, self.j[some]], axis=0)
        collapsed = np.mean(mapped < _COLLAPSED * given / (given.mean() or 1.0) * mapped.mean())
        if collapsed > _MANY_PAIRS:
            warn(
                f"The non-metric map is degenerate: its stress is near zero because "
                f"{collapsed:.0%} of the pairs have collapsed into clumps. That happens when "
                "groups, or outliers, lie farther from each other than any two points within them, "
                "or when there are too few distinct distances. Remove outliers, fit each group by "
                "itself, or use metric_mds=True."
            )

    def curve(self, knots: int = 2048) -> tuple[np.ndarray, np.ndarray]:
        """Points on the rising function from given distance to target, for new points."""
        # Denser among the short distances, which decide where a point lies.
        ranks = np.linspace(0, 1, knots) ** 2 * (len(self.bounds) - 2)
        at = np.unique(ranks.round().astype(np.int64))
        starts, stops = self.bounds[at], self.bounds[at + 1]
        edges = np.stack([starts, stops], axis=1).ravel()[:-1]
        x, y = self.given[starts], np.add.reduceat(self.targets, edges)[::2] / (stops - starts)
        return (np.r_[0, x], np.r_[0, y]) if x[0] > 0 else (x, y)
