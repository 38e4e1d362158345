"""The choice of a neighbour search."""

import math

from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.brute import BruteSearch, MatrixSearch, MetricSearch
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._algorithms.neighbors.kdtree import TreeSearch
from gpudr._algorithms.neighbors.points import PointSearch
from gpudr._algorithms.neighbors.precomputed import SparseGraphSearch
from gpudr._algorithms.neighbors.projected import ProjectedSearch
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.points import (
    CrossDistances,
    FittedPoints,
    PointDistances,
    PrecomputedCrossDistances,
)
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.tables.precomputed import check_new_rows
from gpudr._kernels.jit.forms import select_form
from gpudr._runtime.devices.device import HOST, Device
from gpudr._tuning import neighbors as tuning

_EXPONENT_RANGE = 600  # that a tree's powers may span, either way, within float64's 1023
_MOST_PROJECTED_FEATURES = 1 << 15  # beyond which float32's error bounds are too wide


def select_search(points: PreparedPoints) -> type[TreeSearch | MetricSearch]:
    """A tree if it prunes enough, else products for Euclidean metrics, else the metric itself."""
    if _allows_tree(points) and _tree_is_quicker(points):
        return TreeSearch
    search = _select_brute_search(points)
    wide = tuning.PROJECTED_FEATURES <= points.n_features <= _MOST_PROJECTED_FEATURES
    if search is ProductSearch and wide and points.n >= tuning.PROJECTED_POINTS:
        return ProjectedSearch if select_form(points.device, points.n**2) == "cpu" else search
    return search


def _select_brute_search(points: PreparedPoints) -> type[MetricSearch]:
    return ProductSearch if points.metric.euclidean_order and not points.sparse else MetricSearch


def _tree_is_quicker(points: PreparedPoints) -> bool:
    """Pruning depends on the data's intrinsic dimension, so a few queries try it."""
    d = points.n_features
    if d <= tuning.TREE_FEATURES:
        return True
    most = min(tuning.PROBED_FEATURES + points.n / tuning.POINTS_PER_FEATURE, tuning.MOST_FEATURES)
    if d > most or select_form(points.device, points.n**2) != "cpu":
        return False
    tree = points.kdtree.typical_work * (tuning.NODE_WORK + tuning.NODE_FEATURE_WORK * d)
    return tree < points.n * points.metric.pair_cost(points.points)


def _allows_tree(points: PreparedPoints) -> bool:
    metric = points.metric
    if points.sparse or not metric.norm or select_form(HOST, points.n**2) != "cpu":
        return False
    power = metric.order if metric.order < math.inf else 1
    span = max(points.size / points.unit, points.unit) if metric.degree else 1
    return power * math.log2(max(span, 1)) < _EXPONENT_RANGE


def search_in(
    given: DistanceInput, k: int | None, device: Device, points: FittedPoints | None = None
) -> NeighborSearch:
    """Among points, or a model's own copy of them; in a table; or in a graph with rows of `k`."""
    if given.is_graph:
        return SparseGraphSearch(check_new_rows(given.data, sparse=True).values, k, own=True)
    return search_among(given.source(device, points=points))


def search_among(source: DistanceSource) -> NeighborSearch:
    if isinstance(source, PointDistances):
        return PointSearch(source.prepared, source.prepared, select_search)
    return MatrixSearch(source, source.n)


def brute_search_among(source: DistanceSource) -> BruteSearch:
    if isinstance(source, PointDistances):
        return _select_brute_search(source.prepared)(source.prepared, source.prepared)
    return MatrixSearch(source, source.n)


def search_across(distances: CrossDistances | PrecomputedCrossDistances) -> NeighborSearch:
    if isinstance(distances, CrossDistances):
        return PointSearch(distances.queries, distances.points, select_search)
    return MatrixSearch(distances, distances.m)
