"""One round of contraction: remove some vertices, and join their neighbors by shortcuts.

A shortcut is added without a search for a shorter path, a witness. Each edge is tested only
once, when the first of its ends is removed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel
from gpudr._runtime.blocks import map_blocks, slices, threads_at
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import paths as tuning

_NONE = -1  # ends a linked list


@dataclass(frozen=True)
class Round:
    """The vertices that a round removed, and their upward edges, the shortest of each first."""

    removed: np.ndarray
    counts: np.ndarray  # of each one's edges
    neighbors: np.ndarray
    weights: np.ndarray
    n_vertices: int  # before the round
    n_edges: int
    work: int  # edges read in search of witnesses

    @property
    def degree(self) -> float:
        return self.n_edges / self.n_vertices


class RemainingGraph:
    """Vertex v has the edges ``start[v]:stop[v]``, with room to grow to ``capacity[v]`` edges.

    Edges to removed vertices stay in a row until it is next written.
    """

    def __init__(self, graph: Graph) -> None:
        n = graph.shape[0]
        self.vertices = np.arange(n)
        self.degree = np.diff(graph.indptr).astype(np.int64)
        self.is_removed = np.zeros(n, np.bool_)
        self.start = graph.indptr[:-1].astype(np.int64)
        self.stop = graph.indptr[1:].astype(np.int64)
        self.capacity = self.degree.copy()
        self.indices = graph.indices.astype(np.uint32)
        self.weights = graph.data.copy()
        self.used = graph.nnz  # entries of `indices` and `weights`
        # Scratch, with an entry for each vertex.
        self._targets = self.start.copy()  # where each row is written next
        self._last_edge = np.full(n, _NONE)
        self._n_shortcuts = np.zeros(n, np.int64)
        self._witnesses = np.zeros((threads_at(HOST), n), graph.dtype)
        self._places = np.zeros((threads_at(HOST), n), np.uint32)

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.weights.nbytes

    def remove_some(self) -> Round:
        """Vertices of low degree, of which no two are neighbors."""
        before = self.vertices
        degree = self.degree[before]
        # NumPy sorts 16-bit keys in linear time.
        by_degree = np.argsort(np.minimum(degree, 2**16 - 1).astype(np.uint16), kind="stable")
        candidates = before[by_degree[: 1 + int(tuning.CANDIDATE_SHARE * len(before))]]
        rows = self.start, self.stop, self.indices
        _remove_independent_set(*rows, candidates, self.is_removed, self.degree)
        is_removed = self.is_removed[before]
        removed = before[is_removed]
        self.vertices = before[~is_removed]

        def prune(thread: int, block: slice) -> None:
            _prune(*rows, self.weights, removed[block], self.is_removed, self._witnesses[thread])

        _on_threads(prune, len(removed), int(np.square(degree[is_removed]).sum()))
        counts = self.stop[removed] - self.start[removed]
        upward = _upward_edges(
            *rows, self.weights, removed, int(counts.sum()), self._last_edge, self._n_shortcuts
        )
        neighbors, weights = upward[:2]
        work = int(self.degree[neighbors].sum())
        self._add_shortcuts(upward, work)
        return Round(removed, counts, neighbors, weights, len(before), int(degree.sum()), work)

    def _add_shortcuts(self, upward: tuple[np.ndarray, ...], work: int) -> None:
        """A row is rewritten where it lies, or else at the end. With no room there, all move."""
        old = self.start, self.stop, self.indices, self.weights
        rows = self.vertices[self._n_shortcuts[self.vertices] > 0]
        moving = rows[self._room(rows, 1) > self.capacity[rows]]
        capacity = self._room(moving, tuning.ROW_SLACK)
        if self.used + capacity.sum() > len(self.indices):
            rows = moving = self.vertices
            capacity = self._room(moving, tuning.ROW_SLACK)
            self.used = 0
            self.indices = np.empty(tuning.POOL_SLACK * capacity.sum(), np.uint32)
            self.weights = np.empty(len(self.indices), self.weights.dtype)
        self._targets[moving] = self.used + np.cumsum(capacity) - capacity
        self.capacity[moving] = capacity
        self.used += int(capacity.sum())
        new = self._targets, self.indices, self.weights
        lists = self._last_edge, self._n_shortcuts

        def merge(thread: int, block: slice) -> None:
            place = self._places[thread]
            _merge(*old, *new, rows[block], self.is_removed, self.degree, *upward, *lists, place)

        _on_threads(merge, len(rows), work)

    def _room(self, rows: np.ndarray, slack: float) -> np.ndarray:
        """For the rows with all their shortcuts."""
        return (slack * (self.degree[rows] + self._n_shortcuts[rows])).astype(np.int64)


def _on_threads(function: Callable[[int, slice], None], count: int, work: int) -> None:
    threads = min(threads_at(HOST), 1 + work // tuning.THREAD_EDGES)
    blocks = list(enumerate(slices(count, count // threads + 1)))
    map_blocks(lambda numbered: function(*numbered), blocks, HOST, "hierarchy")


@cpu_kernel()
def _remove_independent_set(
    start: Array, stop: Array, indices: Array, candidates: Array, is_removed: Array, degree: Array
) -> None:
    """Greedily. A vertex whose degree has fallen in this round has lost a neighbor, and stays."""
    degree_before = np.empty(len(candidates), np.int64)
    for c in range(len(candidates)):
        degree_before[c] = degree[candidates[c]]
    for c in range(len(candidates)):
        v = candidates[c]
        if degree[v] == degree_before[c]:
            is_removed[v] = True
            for e in range(np.uint64(start[v]), np.uint64(stop[v])):
                degree[indices[e]] -= 1


@cpu_kernel()
def _prune(
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    vertices: Array,
    is_removed: Array,
    witness: Array,
) -> None:
    """Keep, shortest first, the edges that no path of two edges by an earlier one can replace."""
    for v in vertices:
        kept = np.uint64(start[v])
        end = np.uint64(stop[v])
        for e in range(kept, end):
            witness[indices[e]] = 0 if is_removed[indices[e]] else np.inf
        while True:
            undecided = kept
            shortest = kept
            least = np.inf
            for e in range(kept, end):
                u = indices[e]
                weight = weights[e]
                if weight < witness[u]:
                    indices[undecided] = u
                    weights[undecided] = weight
                    if weight < least:
                        shortest = undecided
                        least = weight
                    undecided += np.uint64(1)
            end = undecided
            if kept == end:
                break
            indices[kept], indices[shortest] = indices[shortest], indices[kept]
            weights[kept], weights[shortest] = weights[shortest], weights[kept]
            u = indices[kept]
            weight = weights[kept]
            kept += np.uint64(1)
            for e in range(np.uint64(start[u]), np.uint64(stop[u])):
                through = weight + weights[e]
                known = witness[indices[e]]
                witness[indices[e]] = through if through < known else known
        stop[v] = kept


@cpu_kernel()
def _upward_edges(
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    removed: Array,
    count: int,
    last_edge: Array,
    n_shortcuts: Array,
) -> tuple[Array, Array, Array, Array]:
    """The edges of `removed`, and for each the range of its row and the previous to its end."""
    neighbors = np.empty(count, np.uint32)
    lengths = np.empty(count, weights.dtype)
    siblings = np.empty((count, 2), np.uint32)
    previous = np.empty(count, np.int64)
    edge = 0
    for v in removed:
        first = edge
        for e in range(start[v], stop[v]):
            u = indices[e]
            neighbors[edge] = u
            lengths[edge] = weights[e]
            siblings[edge, 0] = first
            siblings[edge, 1] = first + stop[v] - start[v]
            previous[edge] = last_edge[u]
            last_edge[u] = edge
            n_shortcuts[u] += stop[v] - start[v]
            edge += 1
    return neighbors, lengths, siblings, previous


@cpu_kernel()
def _merge(
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    new_start: Array,
    new_indices: Array,
    new_weights: Array,
    rows: Array,
    is_removed: Array,
    degree: Array,
    neighbors: Array,
    lengths: Array,
    siblings: Array,
    previous: Array,
    last_edge: Array,
    n_shortcuts: Array,
    place: Array,
) -> None:
    """Write each row without its removed neighbors, and with the shortcuts through them."""
    for u in rows:
        first = np.uint64(new_start[u])
        end = first
        for e in range(np.uint64(start[u]), np.uint64(stop[u])):
            v = indices[e]
            if not is_removed[v]:
                new_indices[end] = v
                new_weights[end] = weights[e]
                place[v] = end - first
                end += np.uint64(1)
        edge = last_edge[u]
        while edge != _NONE:
            length = lengths[edge]
            for e in range(np.uint64(siblings[edge, 0]), np.uint64(siblings[edge, 1])):
                v = neighbors[e]
                if v == u:
                    continue
                through = length + lengths[e]
                at = first + place[v]
                if at < end and new_indices[at] == v:  # else `place` is that of another row
                    known = new_weights[at]
                    new_weights[at] = through if through < known else known
                else:
                    new_indices[end] = v
                    new_weights[end] = through
                    place[v] = end - first
                    end += np.uint64(1)
            edge = previous[edge]
        start[u] = first
        stop[u] = end
        degree[u] = end - first
        last_edge[u] = _NONE
        n_shortcuts[u] = 0
