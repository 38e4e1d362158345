"""Shortcuts: the edges that cut across a sheet (Balasubramanian and Schwartz 2002).

An edge has support if its ends chose each other and have many neighbours in common (Jarvis and
Patrick 1973). The best such edges and a spanning tree make a skeleton, in which stray points hang
by one edge. Any other edge is put back, unless the skeleton shows its ends to be many hops apart.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from gpudr._algorithms.graph.adjacency import as_matrix, undirected
from gpudr._algorithms.neighbors.edges import Edges, to_edges
from gpudr._algorithms.neighbors.ties import Ties
from gpudr._kernels.csr import CsrArray, Graph
from gpudr._kernels.neighbors.shared import count_shared
from gpudr._tuning import neighbors as tuning


class Hops(NamedTuple):
    """By the triangle inequality, hops from a few pivots bound the hops between any two points."""

    from_pivots: np.ndarray  # a row for each pivot

    def far_apart(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        far = np.zeros(len(a), bool)
        for hops in self.from_pivots:
            far |= np.abs(hops.take(a) - hops.take(b)) > tuning.DETOUR_HOPS
        return far


def prune(graph: Graph, chosen: Edges) -> tuple[Graph, Hops]:
    """A connected graph without its shortcuts. `chosen` is each point's own list of neighbours."""
    n = graph.shape[0]
    edges = _each_once(graph)
    votes = as_matrix(chosen._replace(lengths=np.ones(len(chosen.tails))), (n, n), np.float32)
    mutual = (votes + votes.T)[edges.tails, edges.heads] == 2
    if not mutual.any():  # a caller's graph may list each edge once
        chosen, mutual = to_edges(graph), ~mutual
    support = _jaccard(graph, edges) + tuning.MUTUAL_BONUS * mutual
    weak = max(0, len(support) - tuning.TRUSTED_PER_POINT * n)
    trusted = min(tuning.TRUSTED_SUPPORT, np.partition(support, weak)[weak])
    lopsided = _lopsided(edges, chosen, n)
    # The tree takes the trusted edges first, and the lopsided ones last.
    costs = edges._replace(lengths=1 - np.minimum(support, trusted) + lopsided)

    def matrix(among: np.ndarray | slice) -> CsrArray:
        return as_matrix(costs.where(among), (n, n), np.float64)

    skeleton = minimum_spanning_tree(matrix(slice(None))) + matrix((support >= trusted) & ~lopsided)
    for _ in range(tuning.PRUNING_ROUNDS):
        hops = _hops_in(skeleton + skeleton.T)
        kept = ~hops.far_apart(edges.tails, edges.heads)
        if kept.all():
            return graph, hops
        # The skeleton has cracks, which each round closes further from their tips.
        skeleton = skeleton + matrix(kept & ~lopsided)
    return undirected(edges.where(kept), n, graph.dtype), hops


def prune_entries(edges: Edges, hops: Hops, ties: Ties) -> Edges:
    """A new point keeps the neighbours that lie on the same part of the sheet as its nearest."""
    nearest = ties.shortest(edges, 1)
    anchors = nearest.heads[np.searchsorted(nearest.tails, edges.tails)]
    return edges.where(~hops.far_apart(anchors, edges.heads))


def _each_once(graph: Graph) -> Edges:
    """Each edge leaves the end that has more of them, as `count_shared` likes it."""
    edges = to_edges(graph)
    degrees = np.diff(graph.indptr)
    lead = degrees[edges.tails] - degrees[edges.heads]
    return edges.where((lead > 0) | ((lead == 0) & (edges.tails < edges.heads)))


def _jaccard(graph: Graph, edges: Edges) -> np.ndarray:
    """Of the neighbourhoods of each edge's ends, which themselves belong to both."""
    shared = count_shared(graph, edges.tails, edges.heads)
    degrees = np.diff(graph.indptr)
    return (shared + 2) / (degrees[edges.tails] + degrees[edges.heads] - shared)


def _lopsided(edges: Edges, chosen: Edges, n: int) -> np.ndarray:
    """Whether each edge reaches far beyond the neighbours of one end, as a stray point's do."""
    reach = np.zeros(n, chosen.lengths.dtype)
    np.maximum.at(reach, chosen.tails, chosen.lengths)
    shorter = np.minimum(reach[edges.tails], reach[edges.heads])
    return edges.lengths / tuning.LOPSIDED_RATIO > shorter


def _hops_in(graph: CsrArray) -> Hops:
    """Each pivot is the point that is farthest from the earlier ones."""
    rows = [_hops_from(graph, 0)]
    while len(rows) < tuning.HOP_PIVOTS:
        rows.append(_hops_from(graph, int(np.min(rows, axis=0).argmax())))
    return Hops(np.array(rows))


def _hops_from(graph: CsrArray, source: int) -> np.ndarray:
    """The depths in a breadth-first tree, by pointer jumping."""
    order, ancestors = breadth_first_order(graph, source)
    ancestors[source] = source
    hops = np.ones(len(order), np.int32)
    hops[source] = 0
    while ancestors[order[-1]] != source:
        hops += hops.take(ancestors)
        ancestors = ancestors.take(ancestors)
    return hops
