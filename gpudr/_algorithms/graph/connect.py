"""Joining a graph's connected components by their minimum spanning tree (Borůvka 1926)."""

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree

from gpudr._algorithms.graph.adjacency import as_matrix, undirected
from gpudr._algorithms.neighbors.base import ExitBounds, NeighborSearch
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
    exit_bounds = search.exit_bounds() if count > 1 else []
    while exit_bounds and count > 1:
        edges = _outgoing_edges(search, labels, count, exit_bounds)
        edges = search.ties.in_order(search.ties.shortest(edges, 1, groups=labels))
        if not len(edges.tails):
            break
        edges = edges.where(spanning_forest(edges, labels, count))
        bridges.append(edges)
        forest = Edges(labels[edges.tails], labels[edges.heads], edges.lengths)
        count, merged = components_of(undirected(forest, count, np.float64))
        labels = merged[labels]
    if bridges:
        graph = undirected(concat_edges([to_edges(graph), *bridges]), n, graph.dtype)
    return graph, before, count


def spanning_forest(edges: Edges, labels: np.ndarray, count: int) -> np.ndarray:
    """The positions of the edges that join two components, if they are taken in their order."""
    tails, heads = labels[edges.tails], labels[edges.heads]
    # SciPy would add up parallel edges.
    first = np.unique(tails.astype(np.int64) * count + heads, return_index=True)[1]
    ranks = Edges(tails[first], heads[first], first + 1)
    tree = minimum_spanning_tree(as_matrix(ranks, (count, count), np.float64))
    return tree.data.astype(np.int64) - 1


def _outgoing_edges(
    search: NeighborSearch, labels: np.ndarray, count: int, exit_bounds: list[ExitBounds]
) -> Edges:
    """Edges that include the shortest out of each component. Bounds that fail leave the list."""
    bounds = exit_bounds[0](labels)
    while len(exit_bounds) > 1 and not bounds.any():
        del exit_bounds[0]
        bounds = exit_bounds[0](labels)
    # The largest component need not search: whatever joins it is found from the other end.
    rows = np.flatnonzero((bounds < np.inf) & (labels != np.bincount(labels).argmax()))
    # Each component's most promising point rules out those whose bounds exceed its distance.
    by_bound = rows[np.argsort(bounds[rows], kind="stable")]
    scouts = np.sort(by_bound[np.unique(labels[by_bound], return_index=True)[1]])
    edges = search.nearest_in_other_component(scouts, labels)
    shortest = np.full(count, np.inf)
    np.minimum.at(shortest, labels[edges.tails], edges.lengths)
    limits = search.ties.window(shortest)[1]
    rows = np.setdiff1d(rows[bounds[rows] <= limits[labels[rows]]], scouts, assume_unique=True)
    if len(exit_bounds) > 1 and len(rows) > tuning.SEARCHED_FRACTION * search.n:
        del exit_bounds[0]
        return _outgoing_edges(search, labels, count, exit_bounds)
    if not len(rows):
        return edges
    return concat_edges([edges, search.nearest_in_other_component(rows, labels)])


def components_of(graph: Graph) -> tuple[int, np.ndarray]:
    # The graph is symmetric, and strong components need no transpose.
    return connected_components(graph, connection="strong")


def require_finite_paths(graph: Graph) -> None:
    """Of a connected graph. Its longest path is sought from the vertex farthest from the first."""
    largest = float(np.finfo(graph.dtype).max)
    if float(graph.data.max()) * graph.shape[0] < largest:
        return
    far_end = dijkstra(graph, indices=0).argmax()
    if dijkstra(graph, indices=far_end).max() > largest:
        raise ValueError(
            f"The graph has paths that are too long for {graph.dtype}. Rescale X or, if it holds "
            "fill values, drop or impute those."
        )
