"""Joining a graph's connected components by their minimum spanning tree (Borůvka)."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from gpudr._algorithms.graph.adjacency import (
    as_matrix,
    undirected,
)
from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.edges import Edges, concat_edges, to_edges

_NEAR = 16


class DisconnectedError(ValueError, RuntimeError):
    """Bad input, which scikit-learn reports as a RuntimeError."""


def connect(graph: Any, finder: NeighborSearch) -> tuple[Any, int, int]:
    """Join the graph's parts by their minimum spanning tree (Borůvka's rounds).

    Returns the graph, and the number of parts before and after: more than 1 if no edges exist.
    """
    n = graph.shape[0]
    before, part = components_of(graph)
    count, bridges = before, []
    # Among many parts, most shortest ways out are among a few more neighbours.
    near = finder.nearest(min(n, _NEAR)) if count > _NEAR else None
    while count > 1:
        edges = _outgoing_edges(finder, part, count, near)
        edges = finder.ties.in_order(finder.ties.shortest(edges, 1, groups=part))
        if not len(edges.tails):
            break
        # Ranks stand for lengths, which may be zero; equal lengths could close a cycle.
        ranks = Edges(part[edges.tails], part[edges.heads], np.arange(1, len(edges.tails) + 1))
        tree = minimum_spanning_tree(as_matrix(ranks, (count, count), np.float64))
        bridges.append(edges.where(tree.data.astype(np.int64) - 1))
        count, merged = connected_components(tree, directed=False)
        part = merged[part]
    if bridges:
        graph = undirected(concat_edges([to_edges(graph), *bridges]), n, graph.dtype)
    return graph, before, count


def _outgoing_edges(
    finder: NeighborSearch, part: np.ndarray, count: int, near: Edges | None
) -> Edges:
    """Edges that include the shortest out of each part."""
    # The largest part need not search: whatever joins it is found from the other end.
    asking = part != np.bincount(part).argmax()
    if near is None:
        return finder.nearest_in_other_component(np.flatnonzero(asking), part)
    known = near.where((part[near.tails] != part[near.heads]) & asking[near.tails])
    best, seen = np.full(count, np.inf), np.zeros(len(part))
    np.minimum.at(best, part[known.tails], known.lengths)
    np.maximum.at(seen, near.tails, near.lengths)
    limit = finder.ties.window(best)[1][part]  # of what could tie with the shortest so far
    known = known.where(known.lengths <= limit[known.tails])
    rows = np.flatnonzero(asking & (seen <= limit))
    return (
        concat_edges([known, finder.nearest_in_other_component(rows, part)]) if len(rows) else known
    )


def components_of(graph: Any) -> tuple[int, np.ndarray]:
    # The graph is symmetric, and strong components need no transpose.
    return connected_components(graph, connection="strong")
