"""The choice of a neighbour search."""

import math

from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.brute import BruteSearch, MatrixSearch, MetricSearch
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._algorithms.neighbors.kdtree import TreeSearch
from gpudr._algorithms.pairwise.points import (
    CrossDistances,
    PointDistances,
    PrecomputedCrossDistances,
)
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._tuning import neighbors as tuning

_EXPONENT_RANGE = 600  # that a tree's powers may span, either way, within float64's 1023


def select_search(points: PreparedPoints) -> type[TreeSearch | MetricSearch]:
    """A tree in a few dimensions, else products for Euclidean metrics, else the metric itself."""
    return TreeSearch if _suits_tree(points) else _select_brute_search(points)


def _select_brute_search(points: PreparedPoints) -> type[MetricSearch]:
    return ProductSearch if points.metric.euclidean_order and not points.sparse else MetricSearch


def _suits_tree(points: PreparedPoints) -> bool:
    metric = points.metric
    most = max(tuning.TREE_FEATURES, tuning.TREE_FEATURES_PER_DOUBLING * math.log2(points.n))
    if points.sparse or points.n_features > most or not metric.norm:
        return False
    power = metric.order if metric.order < math.inf else 1
    span = max(points.size / points.unit, points.unit) if metric.degree else 1
    return power * math.log2(max(span, 1)) < _EXPONENT_RANGE


def search_among(source: DistanceSource) -> NeighborSearch:
    if isinstance(source, PointDistances):
        return select_search(source.prepared)(source.prepared, source.prepared)
    return MatrixSearch(source, source.n)


def brute_search_among(source: DistanceSource) -> BruteSearch:
    if isinstance(source, PointDistances):
        return _select_brute_search(source.prepared)(source.prepared, source.prepared)
    return MatrixSearch(source, source.n)


def search_across(distances: CrossDistances | PrecomputedCrossDistances) -> NeighborSearch:
    if isinstance(distances, CrossDistances):
        return select_search(distances.points)(distances.queries, distances.points)
    return MatrixSearch(distances, distances.m)
