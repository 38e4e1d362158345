"""Shortcuts: the edges that cut across a sheet (Balasubramanian and Schwartz 2002).

An edge has support if its ends chose each other and have many neighbours in common (Jarvis and
Patrick 1973). The best such edges and a spanning tree make a skeleton, in which stray points hang
by one edge. Any other edge is put back, unless the skeleton shows its ends to be many hops apart.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from gpudr._algorithms.graph.adjacency import as_matrix
from gpudr._algorithms.graph.connect import spanning_forest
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
    entries = to_edges(graph)
    edges = _each_once(entries, np.diff(graph.indptr))
    skeleton, lopsided = _skeleton(graph, edges, chosen)
    numbers = _with_values(edges, np.arange(1, len(skeleton) + 1), graph.shape)
    edge_of = (numbers + numbers.T).data - 1  # each entry of the graph
    unit_lengths = np.ones(graph.nnz)
    for _ in range(tuning.PRUNING_ROUNDS):
        # To turn an edge into a loop is quicker than to remove it.
        heads = np.where(skeleton.take(edge_of), entries.heads, entries.tails)
        hops = _hops_in(sp.csr_array((unit_lengths, heads, graph.indptr), graph.shape))
        kept = ~hops.far_apart(edges.tails, edges.heads)
        if kept.all():
            return graph, hops
        # The skeleton has cracks, which each round closes further from their tips.
        skeleton |= kept & ~lopsided
    return as_matrix(entries.where(kept.take(edge_of)), graph.shape, graph.dtype), hops


def prune_entries(edges: Edges, hops: Hops, ties: Ties) -> Edges:
    """A new point keeps the neighbours that lie on the same part of the sheet as its nearest."""
    nearest = ties.shortest(edges, 1)
    anchors = nearest.heads[np.searchsorted(nearest.tails, edges.tails)]
    return edges.where(~hops.far_apart(anchors, edges.heads))


def _each_once(entries: Edges, degrees: np.ndarray) -> Edges:
    """Each edge leaves the end that has more of them, as `count_shared` likes it."""
    lead = degrees.take(entries.tails) - degrees.take(entries.heads)
    return entries.where(np.flatnonzero(lead + (entries.tails < entries.heads) > 0))


def _with_values(edges: Edges, values: np.ndarray, shape: tuple[int, int]) -> CsrArray:
    return as_matrix(edges._replace(lengths=values), shape, values.dtype)


def _skeleton(graph: Graph, edges: Edges, chosen: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Whether each edge is trusted or is needed to connect those, and whether it is lopsided."""
    n = graph.shape[0]
    chose = _with_values(chosen, np.ones(len(chosen.tails), np.int8), graph.shape)
    mutual = chose[edges.tails, edges.heads] & chose[edges.heads, edges.tails]
    if not mutual.any():  # a caller's graph may list each edge once
        chosen = to_edges(graph)
        mutual = 1
    support = _jaccard(graph, edges) + tuning.MUTUAL_BONUS * mutual
    weak = max(0, len(support) - tuning.TRUSTED_PER_POINT * n)
    enough = min(tuning.TRUSTED_SUPPORT, np.partition(support, weak)[weak])
    lopsided = _lopsided(edges, chosen, n)
    skeleton = (support >= enough) & ~lopsided

    trusted = _with_values(edges, skeleton.astype(np.float64), graph.shape)
    trusted.eliminate_zeros()
    count, labels = connected_components(trusted, directed=False)
    between = np.flatnonzero(labels[edges.tails] != labels[edges.heads])
    best_first = between[np.lexsort((-support[between], lopsided[between]))]
    skeleton[best_first[spanning_forest(edges.where(best_first), labels, count)]] = True
    return skeleton, lopsided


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
