"""Joining a graph's connected components by their minimum spanning tree (Borůvka 1926)."""

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from gpudr._algorithms.graph.adjacency import as_matrix, undirected
from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.edges import Edges, concat_edges, to_edges
from gpudr._kernels.csr import Graph
from gpudr._tuning import neighbors as tuning


class DisconnectedError(ValueError, RuntimeError):
    """Bad input, which scikit-learn reports as a RuntimeError."""


def connect(graph: Graph, search: NeighborSearch) -> tuple[Graph, int, int]:
    """In each round, every component joins another by its shortest edge out.

    Returns the graph, and the number of components before and after: more than 1 if no edges exist.
    """
    n = graph.shape[0]
    before, labels = components_of(graph)
    count = before
    bridges = []
    many = count > tuning.JOINING_NEIGHBORS
    near = search.nearest(tuning.JOINING_NEIGHBORS) if many else None
    while count > 1:
        edges = _outgoing_edges(search, labels, count, near)
        edges = search.ties.in_order(search.ties.shortest(edges, 1, groups=labels))
        if not len(edges.tails):
            break
        # Ranks stand for lengths, which may be zero; equal lengths could close a cycle.
        ranks = Edges(labels[edges.tails], labels[edges.heads], np.arange(1, len(edges.tails) + 1))
        tree = minimum_spanning_tree(as_matrix(ranks, (count, count), np.float64))
        bridges.append(edges.where(tree.data.astype(np.int64) - 1))
        count, merged = connected_components(tree, directed=False)
        labels = merged[labels]
    if bridges:
        graph = undirected(concat_edges([to_edges(graph), *bridges]), n, graph.dtype)
    return graph, before, count


def _outgoing_edges(
    search: NeighborSearch, labels: np.ndarray, count: int, near: Edges | None
) -> Edges:
    """Edges that include the shortest out of each component."""
    # The largest component need not search: whatever joins it is found from the other end.
    asking = labels != np.bincount(labels).argmax()
    if near is None:
        return search.nearest_in_other_component(np.flatnonzero(asking), labels)
    known = near.where((labels[near.tails] != labels[near.heads]) & asking[near.tails])
    best = np.full(count, np.inf)
    seen = np.zeros(len(labels))  # how far each point's neighbours reach
    np.minimum.at(best, labels[known.tails], known.lengths)
    np.maximum.at(seen, near.tails, near.lengths)
    limit = search.ties.window(best)[1][labels]  # of what could tie with the shortest so far
    known = known.where(known.lengths <= limit[known.tails])
    rows = np.flatnonzero(asking & (seen <= limit))
    if not len(rows):
        return known
    return concat_edges([known, search.nearest_in_other_component(rows, labels)])


def components_of(graph: Graph) -> tuple[int, np.ndarray]:
    # The graph is symmetric, and strong components need no transpose.
    return connected_components(graph, connection="strong")
