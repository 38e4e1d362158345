"""Neighbour graphs, as CSR matrices on the host in which a stored zero is an edge."""

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.graph.adjacency import as_matrix, undirected
from gpudr._algorithms.graph.connect import (
    DisconnectedError,
    components_of,
    connect,
    require_finite_paths,
)
from gpudr._algorithms.graph.shortcuts import Hops, prune, prune_entries
from gpudr._algorithms.neighbors.base import NeighborSearch, edges_at_once, k_neighbors
from gpudr._algorithms.neighbors.edges import concat_edges
from gpudr._kernels.csr import CsrArray, Graph
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.inputs.input import row_label
from gpudr._runtime.warn import warn

Disconnected = Literal["connect", "raise"]


class NeighborRule(NamedTuple):
    """Each point is joined to its `k` nearest, or else to all within `radius`."""

    k: int | None
    radius: float | None
    disconnected: Disconnected


def directed_graph(search: NeighborSearch, k: int, dtype: np.dtype) -> CsrArray:
    """Each row holds its point's `k` nearest, so that the first few are those of any smaller k."""
    edges = k_neighbors(search, k)
    indptr = np.searchsorted(edges.tails, np.arange(search.n + 1, dtype=edges.tails.dtype))

    def rank(rows: slice) -> None:
        search.ties.rank_in_place(edges.where(slice(indptr[rows.start], indptr[rows.stop])))

    map_blocks(rank, slices(search.n, edges_at_once() // k + 1), search.device, "neighbours")
    lengths = edges.lengths.astype(dtype, copy=False)
    graph = sp.csr_array((lengths, edges.heads, indptr), (search.n, search.n))
    graph.indices, graph.indptr = sp.safely_cast_index_arrays(graph)  # 32 bits, as solvers want
    return graph


def neighbor_graph(
    search: NeighborSearch, rule: NeighborRule, prune_shortcuts: bool, dtype: np.dtype
) -> tuple[Graph, Hops | None]:
    """The undirected, connected graph of each point's neighbours, and the hops that pruned it."""
    k, radius, disconnected = rule
    edges = k_neighbors(search, k) if k else search.within(radius or 0.0)
    graph = undirected(edges, search.n, dtype)
    split = "The number of connected components of the neighbors graph is {} > 1."
    remedy = f"Increase {'n_neighbors' if radius is None else 'radius'}"
    count = components_of(graph)[0] if disconnected == "raise" else 1
    if count > 1:
        raise DisconnectedError(f"{split.format(count)} {remedy}, or use disconnected='connect'.")
    graph, before, after = connect(graph, search)
    if after > 1:
        raise DisconnectedError(
            f"{split.format(before)} The sparse graph has no edge to join them: store more "
            "neighbors in it, or pass the points or a dense matrix."
        )
    if before > 1:
        warn(
            f"{split.format(before)} They were joined by a minimum spanning tree. "
            f"{remedy} to avoid this."
        )
    graph, hops = prune(graph, edges) if prune_shortcuts else (graph, None)
    require_finite_paths(graph)
    return graph, hops


def entry_edges(
    search: NeighborSearch, rule: NeighborRule, hops: Hops | None, dtype: np.dtype
) -> Graph:
    """A row for each new point, with its edges into the fitted graph."""
    k, radius, disconnected = rule
    edges = search.nearest(k) if k else search.within(radius or 0.0)
    isolated = np.flatnonzero(np.bincount(edges.tails, minlength=search.m) == 0)
    if len(isolated):
        first = row_label(isolated[0], search.m)
        problem = f"{len(isolated)} new point(s), first row {first}, have no neighbor"
        bridges = search.nearest(1, isolated)
        if len(bridges.tails) < len(isolated):
            raise DisconnectedError(f"{problem}: store at least one distance in each row.")
        if disconnected == "raise":
            raise DisconnectedError(
                f"{problem} within radius={radius}. Increase it, or use disconnected='connect'."
            )
        warn(f"{problem} within radius={radius}. Each was joined to its nearest fitted point.")
        edges = concat_edges([edges, bridges])
    if hops:
        edges = prune_entries(edges, hops, search.ties)
    return as_matrix(edges, (search.m, search.n), dtype)
