"""The choice of a neighbour search."""

from .cloud import Cloud
from .distances import Distances
from .finder import Finder
from .points import Points
from .tile_search import Measured, Products, Rows, Tiles
from .tree_search import Tree, suits_tree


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
