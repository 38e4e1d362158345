"""The choice of a neighbour search."""

import math

from .cloud import Cloud
from .distances import Distances
from .finder import Finder
from .points import Points
from .tile_search import Measured, Products, Rows, Tiles
from .tree_search import Tree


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
    # A tree prunes little once there are fewer points than orthants.
    low = points.points.shape[1] <= max(4, 0.7 * math.log2(points.n))
    if low and points.metric.norm and not points.sparse:
        return Tree(queries, points)
    return _tiles(queries, points)
