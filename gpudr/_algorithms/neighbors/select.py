"""The choice of a neighbour search."""

from gpudr._algorithms.neighbors.base import Finder
from gpudr._algorithms.neighbors.brute import Measured, Products, Rows, Tiles
from gpudr._algorithms.neighbors.kdtree import Tree, suits_tree
from gpudr._algorithms.pairwise.points import Points
from gpudr._algorithms.pairwise.prepared import Cloud
from gpudr._algorithms.pairwise.source import Distances


def finder_among(source: Distances) -> Finder:
    return (
        finder(source.cloud, source.cloud) if isinstance(source, Points) else Rows(source, source.n)
    )


def tiles_among(source: Distances) -> Tiles:
    return (
        _tiles(source.cloud, source.cloud) if isinstance(source, Points) else Rows(source, source.n)
    )


def _tiles(queries: Cloud, points: Cloud) -> Tiles:
    by_product = points.metric.euclidean_order and not points.sparse
    return (Products if by_product else Measured)(queries, points)


def finder(queries: Cloud, points: Cloud) -> Finder:
    return Tree(queries, points) if suits_tree(points) else _tiles(queries, points)
