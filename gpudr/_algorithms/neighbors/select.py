"""The choice of a neighbour search."""

from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.brute import BruteSearch, MatrixSearch, MetricSearch, ProductSearch
from gpudr._algorithms.neighbors.kdtree import TreeSearch, suits_tree
from gpudr._algorithms.pairwise.points import CrossDistances, PointDistances
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import DistanceSource


def search_among(source: DistanceSource) -> NeighborSearch:
    return (
        select_search(source.cloud, source.cloud)
        if isinstance(source, PointDistances)
        else MatrixSearch(source, source.n)
    )


def brute_search_among(source: DistanceSource) -> BruteSearch:
    return (
        _tiles(source.cloud, source.cloud)
        if isinstance(source, PointDistances)
        else MatrixSearch(source, source.n)
    )


def _tiles(queries: PreparedPoints, points: PreparedPoints) -> BruteSearch:
    by_product = points.metric.euclidean_order and not points.sparse
    return (ProductSearch if by_product else MetricSearch)(queries, points)


def select_search(queries: PreparedPoints, points: PreparedPoints) -> NeighborSearch:
    return TreeSearch(queries, points) if suits_tree(points) else _tiles(queries, points)


def search_across(distances: CrossDistances) -> NeighborSearch:
    if distances.cloud is None:
        return MatrixSearch(distances, distances.m)
    return select_search(distances.new, distances.cloud)
