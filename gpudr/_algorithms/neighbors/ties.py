"""Which distances are equal, to within the rounding of the input that they came from.

Without this, a change of units or origin would break ties by the last bits of the numbers.
"""

import math

import numpy as np

from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.pairwise.pairs import condition_numbers
from gpudr._algorithms.pairwise.prepared import PreparedPoints

# Relative errors, by the input's precision. Any distance may be off by the least: in float64
# that is generous, since data has often been through a few steps and chance ties stay rare.
_LEAST_ERROR = {"float32": 2.0**-22, "float64": 2.0**-41}
# Coordinates too coarse to give a distance even these digits, such as ids, are taken as exact.
_MOST_ERROR = {"float32": 2.0**-8, "float64": 2.0**-14}


class Ties:
    """Among distances that are given as such, in this `precision`."""

    def __init__(self, precision: np.dtype, arithmetic_error: float = 0.0) -> None:
        self.least_error = _LEAST_ERROR[precision.name] + arithmetic_error
        # Relative, and well beyond any `window`.
        self.widest = 3 * (self.least_error + _MOST_ERROR[precision.name])

    def _error(self, edges: Edges) -> np.ndarray | float:
        """The relative error that each length inherits from its two points."""
        return 0.0

    def _error_bound(self, lengths: np.ndarray) -> np.ndarray | float:
        """At least the `_error` of any edge of about such a length."""
        return 0.0

    def window(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest length that could tie with each of these."""
        margin = 2 * (self.least_error + self._error_bound(lengths))
        with np.errstate(over="ignore"):
            return lengths * (1 - margin), lengths * (1 + margin)

    def tied(self, edges: Edges, anchors: Edges) -> np.ndarray:
        """Whether each edge is as long as its anchor."""
        low, high = self.window(anchors.lengths)
        tied = (low <= edges.lengths) & (edges.lengths <= high)
        at = np.flatnonzero(tied & (edges.lengths != anchors.lengths))
        gap = np.abs(edges.lengths[at] / anchors.lengths[at] - 1) - 2 * self.least_error
        at = at[gap > 0]
        gap = gap[gap > 0]
        if len(at):
            tied[at] = gap <= self._error(edges.where(at)) + self._error(anchors.where(at))
        return tied

    def within(self, edges: Edges, radius: float) -> Edges:
        """The edges that are no longer than `radius`, or tie with it."""
        beyond = np.flatnonzero(edges.lengths > radius)
        longer = edges.where(beyond)
        keep = np.ones(len(edges.lengths), bool)
        keep[beyond] = self.tied(longer, longer._replace(lengths=np.full(len(beyond), radius)))
        return edges.where(keep)

    def shortest(self, edges: Edges, k: int, groups: np.ndarray | None = None) -> Edges:
        """The `k` shortest edges of each tail, or of each of the tails' `groups`.

        Among those that tie with the k-th, the edges between the lowest indices win.
        """
        group = edges.tails if groups is None else groups[edges.tails]
        order = _sort_within(group, edges.lengths)
        edges = edges.where(order)
        group = group[order]
        starts = np.flatnonzero(np.diff(group, prepend=-1))
        sizes = np.diff(starts, append=len(group))
        anchors = edges.where((starts + np.minimum(sizes, k) - 1).repeat(sizes))
        tied = self.tied(edges, anchors)
        # Shorter edges keep their places, and the tied ones are put in the order of their ends.
        kept = np.flatnonzero(tied | (edges.lengths < anchors.lengths))
        keys = np.where(tied[kept], _pair_order(edges.where(kept)), kept - len(group))
        kept = kept[_sort_within(group[kept], keys)]
        rank = np.arange(len(kept)) - np.searchsorted(group[kept], group[kept])
        return edges.where(kept[rank < k])

    def rank_in_place(self, edges: Edges) -> None:
        """Give the tied edges of a tail one length, and the order of their heads.

        The ties can then be told without the points. All but those must be in order already.
        """
        tails, heads, lengths = edges
        close = (tails[1:] == tails[:-1]) & (lengths[1:] <= self.window(lengths[:-1])[1])
        places = np.flatnonzero(np.isin(tails, tails[1:][close], kind="table"))
        edges = edges.where(places[_sort_within(tails[places], lengths[places])])
        is_first = np.diff(edges.tails, prepend=-1, append=-1) != 0
        # An edge joins a run if it ties with the run's first, so that near ties cannot add up.
        runs = np.arange(len(places))
        at = np.flatnonzero(is_first[:-1])
        while len(at := at[~is_first[at + 1]] + 1):
            tied = at[self.tied(edges.where(at), edges.where(runs[at - 1]))]
            runs[tied] = runs[tied - 1]
        heads[places] = edges.heads[_sort_within(runs, edges.heads)]
        lengths[places] = edges.lengths[runs]

    def in_order(self, edges: Edges) -> Edges:
        """By rising length, and within a run of ties by their indices."""
        edges = edges.where(np.argsort(edges.lengths))
        at = np.arange(len(edges.lengths))
        runs = np.cumsum(~self.tied(edges, edges.where(np.maximum(at - 1, 0))))
        return edges.where(np.lexsort((_pair_order(edges), runs)))


class PointTies(Ties):
    """Among distances from `queries` to `points`, whose coordinates are rounded."""

    def __init__(self, queries: PreparedPoints, points: PreparedPoints) -> None:
        precision = min(queries.precision, points.precision, key=lambda dtype: dtype.itemsize)
        super().__init__(precision, _arithmetic_error(points))
        self.queries = queries
        self.points = points
        self.most_error = _MOST_ERROR[precision.name]
        self.squared = points.metric.name in ("sqeuclidean", "cosine", "correlation")
        self.rounding = float(np.finfo(precision).eps) * (2 if self.squared else 1)
        self.longest = self._longest_point()

    def _longest_point(self) -> float:
        """A bound on a point's norm, in the terms of the metric. It only spares closer looks."""
        metric = self.points.metric
        d = self.points.n_features
        if metric.degree:
            return self.points.size * d ** (1 / metric.order)
        if metric.euclidean_order:  # on the unit sphere
            offset = max(float(each.offsets.max()) for each in (self.queries, self.points))
            return 2 * (1 + offset * math.sqrt(d))
        if metric.name == "seuclidean":
            return self.points.size * math.sqrt(np.sum(1 / metric.params["V"]))
        return {"braycurtis": 1.0, "canberra": d}.get(str(metric.name), math.inf)

    def _error(self, edges: Edges) -> np.ndarray:
        condition = condition_numbers(self.queries, edges.tails, self.points, edges.heads)
        return np.minimum(self.rounding * condition, self.most_error)

    def _error_bound(self, lengths: np.ndarray) -> np.ndarray:
        norms = np.sqrt(lengths) if self.squared else lengths
        with np.errstate(all="ignore"):
            return np.fmin(self.rounding * (2 * self.longest / norms + 1), self.most_error)


def ties_between(queries: PreparedPoints, points: PreparedPoints) -> Ties:
    return Ties(points.dtype) if points.metric.counts_coordinates else PointTies(queries, points)


def _arithmetic_error(points: PreparedPoints) -> float:
    """Of a distance, relative. Euclidean, sparse and SciPy's distances are summed in float64."""
    if points.sparse or points.metric.euclidean_order or not points.metric.native:
        return 0.0
    return math.sqrt(points.n_features) * float(np.finfo(points.working_dtype).eps)


def _sort_within(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """As ``np.lexsort((keys, groups))``, but quicker, and equal keys fall either way."""
    order = np.argsort(keys)
    return order[np.sort(groups[order].astype(np.int64) << 32 | np.arange(len(order))) & 0xFFFFFFFF]


def _pair_order(edges: Edges) -> np.ndarray:
    """A key that sorts edges by their lower end, and then by their higher."""
    lower = np.minimum(edges.tails, edges.heads).astype(np.int64)
    return (lower << 32) + np.maximum(edges.tails, edges.heads)
