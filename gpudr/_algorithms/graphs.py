"""Neighbour graphs, as CSR matrices on the host in which a stored zero is an edge."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from .._runtime.backend import HOST, to_host
from .._runtime.blocks import slices
from .._runtime.inputs import Input
from .._runtime.memory import block_length, require_if_large
from .._runtime.warn import warn
from .cloud import coarser
from .finder import Finder, joined
from .ties import Edges, Ties

_NEAR = 16
_BYTES_PER_EDGE = 120  # of a dense graph: its list of edges, and the copies that a search makes


class DisconnectedError(ValueError, RuntimeError):
    """Bad input, which scikit-learn reports as a RuntimeError."""


class Stored(Finder):
    """In a sparse matrix whose stored entries are the only edges."""

    def __init__(self, matrix: Any, own: bool) -> None:
        self.m, self.n = matrix.shape
        self.own = own
        self.ties = Ties(coarser(np.dtype(np.float64), matrix))
        edges = edges_of(matrix)
        self.edges = edges._replace(lengths=np.maximum(edges.lengths, 0))
        if own:  # every point is its own first neighbour, whether or not that is stored
            loops = Edges(np.arange(self.n), np.arange(self.n), np.zeros(self.n))
            self.edges = joined([loops, self.edges.where(self.edges.tails != self.edges.heads)])

    def require_neighbors(self, k: int) -> None:
        """Refuse short rows: the graph was not made for `k`, which would cut the long ones."""
        counts = np.bincount(self.edges.tails, minlength=self.m) - self.own
        row = counts.argmin()
        if counts[row] < k:
            raise ValueError(
                f"n_neighbors={k} needs so many edges in each row of the sparse graph, but row "
                f"{row} has {counts[row]}. Use n_neighbors=None to keep every stored edge, or "
                "store more neighbors."
            )

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        edges = self.edges if rows is None else self.edges.where(np.isin(self.edges.tails, rows))
        return self.ties.shortest(edges, k)

    def within(self, radius: float) -> Edges:
        return self.ties.within(self.edges, radius)

    def nearest_foreign(self, rows: np.ndarray, part: np.ndarray) -> Edges:
        return self.edges.where(part[self.edges.tails] != part[self.edges.heads])


def edges_of(matrix: Any) -> Edges:
    entries = matrix.tocoo()
    return Edges(entries.row, entries.col, entries.data.astype(np.float64))


def read_edges(data: Input, zero_is_edge: bool) -> Edges:
    """A graph as SciPy reads it. Infinity and NaN are no edge, and nor is a dense zero."""
    edges = edges_of(data.values) if data.sparse else _dense_edges(data, zero_is_edge)
    if len(negative := np.flatnonzero(edges.lengths < 0)):
        i, j, length = (part[negative[0]].item() for part in edges)
        raise ValueError(
            f"{data.name} has the negative weight {length:g} at {data.where(i, j)}. Weights must "
            "be zero or more; scipy.sparse.csgraph.johnson takes negative ones."
        )
    return edges.where(np.isfinite(edges.lengths) & (edges.tails != edges.heads))


def _dense_edges(data: Input, zero_is_edge: bool) -> Edges:
    xp, n = data.home.xp, data.shape[0]
    parts: list[Edges] = []
    count = 0
    for rows in slices(n, block_length(data.home, 8 * n)):
        block = data.home.put(data.values[rows, :], np.float64)
        stored = (block < np.inf) & ((block != 0) | zero_is_edge)
        i, j, lengths = map(to_host, (*xp.nonzero(stored), block[stored]))
        parts.append(Edges(i + rows.start, j, lengths))
        count += len(i)
        job = f"A graph of {count:,} edges or more"
        require_if_large(_BYTES_PER_EDGE * count, HOST, job, "Keep only the short edges")
    return joined(parts)


def as_matrix(edges: Edges, shape: tuple[int, int], dtype: Any) -> Any:
    """No edge may occur twice. Rounding below zero is cut off: a search would never end."""
    ends = edges.tails.astype(np.int32), edges.heads.astype(np.int32)
    return sp.csr_array((np.maximum(edges.lengths, 0, dtype=dtype), ends), shape=shape)


def undirected(edges: Edges, n: int, dtype: Any) -> Any:
    """Each edge both ways, at the lesser of its two lengths, and no loops."""
    edges = edges.where(edges.tails != edges.heads)
    # SciPy's maximum drops zeros. Non-negative floats are ordered as their bits, so reverse those.
    top = np.iinfo(np.int64).max
    codes = top - (np.maximum(edges.lengths, 0, dtype=np.float64) + 0.0).view(np.int64)
    graph = as_matrix(edges._replace(lengths=codes), (n, n), np.int64)
    graph = graph.maximum(graph.T)
    graph.data = (top - graph.data).view(np.float64).astype(dtype, copy=False)
    return graph


def others(finder: Finder, k: int) -> Edges:
    """Each point's `k` nearest points besides itself."""
    edges = finder.nearest(k + 1)
    own = edges.tails == edges.heads
    # A point that is crowded out of its own list by duplicates has one edge too many.
    ends = np.cumsum(counts := np.bincount(edges.tails, minlength=finder.m)) - 1
    crowded = counts > k
    crowded[edges.tails[own]] = False
    own[ends[crowded]] = True
    return edges.where(~own)


def connect(graph: Any, finder: Finder) -> tuple[Any, int, int]:
    """Join the graph's parts by their minimum spanning tree (Borůvka's rounds).

    Returns the graph, and the number of parts before and after: more than 1 if no edges exist.
    """
    n = graph.shape[0]
    before, part = parts_of(graph)
    count, bridges = before, []
    # Among many parts, most shortest ways out are among a few more neighbours.
    near = finder.nearest(min(n, _NEAR)) if count > _NEAR else None
    while count > 1:
        edges = _ways_out(finder, part, count, near)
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
        graph = undirected(joined([edges_of(graph), *bridges]), n, graph.dtype)
    return graph, before, count


def _ways_out(finder: Finder, part: np.ndarray, count: int, near: Edges | None) -> Edges:
    """Edges that include the shortest out of each part."""
    # The largest part need not search: whatever joins it is found from the other end.
    asking = part != np.bincount(part).argmax()
    if near is None:
        return finder.nearest_foreign(np.flatnonzero(asking), part)
    known = near.where((part[near.tails] != part[near.heads]) & asking[near.tails])
    best, seen = np.full(count, np.inf), np.zeros(len(part))
    np.minimum.at(best, part[known.tails], known.lengths)
    np.maximum.at(seen, near.tails, near.lengths)
    limit = finder.ties.window(best)[1][part]  # of what could tie with the shortest so far
    known = known.where(known.lengths <= limit[known.tails])
    rows = np.flatnonzero(asking & (seen <= limit))
    return joined([known, finder.nearest_foreign(rows, part)]) if len(rows) else known


def parts_of(graph: Any) -> tuple[int, np.ndarray]:
    # The graph is symmetric, and strong components need no transpose.
    return connected_components(graph, connection="strong")


def neighbor_graph(
    finder: Finder, k: Any, radius: float | None, dtype: Any, disconnected: str
) -> Any:
    """The undirected, connected graph of each point's neighbours."""
    edges = others(finder, k) if radius is None else finder.within(radius)
    graph = undirected(edges, finder.n, dtype)
    split = "The number of connected components of the neighbors graph is {} > 1."
    remedy = f"Increase {'n_neighbors' if radius is None else 'radius'}"
    if disconnected == "raise" and (count := parts_of(graph)[0]) > 1:
        raise DisconnectedError(f"{split.format(count)} {remedy}, or use disconnected='connect'.")
    graph, before, after = connect(graph, finder)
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
    return graph


def entry_edges(finder: Finder, k: Any, radius: float | None, dtype: Any, disconnected: str) -> Any:
    """A row for each new point, with its edges into the fitted graph."""
    edges = finder.nearest(k) if radius is None else finder.within(radius)
    if len(lost := np.flatnonzero(np.bincount(edges.tails, minlength=finder.m) == 0)):
        problem = f"{len(lost)} new point(s), first row {lost[0]}, have no neighbor"
        reach = finder.nearest(1, lost)
        if len(reach.tails) < len(lost):
            raise DisconnectedError(f"{problem}: store at least one distance in each row.")
        if disconnected == "raise":
            raise DisconnectedError(
                f"{problem} within radius={radius}. Increase it, or use disconnected='connect'."
            )
        warn(f"{problem} within radius={radius}. Each was joined to its nearest fitted point.")
        edges = joined([edges, reach])
    return as_matrix(edges, (finder.m, finder.n), dtype)
