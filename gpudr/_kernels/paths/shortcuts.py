"""One round of contraction: remove the least important vertices, and join their neighbors.

A shortcut is needless if another path, a witness, is as short. Only a few are tried when it is
added. Each edge is tested in full once, when the first of its ends is removed.
"""

from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, shared
from gpudr._kernels.paths.importance import importance
from gpudr._kernels.paths.remaining import RemainingGraph, greatest_degree
from gpudr._runtime.blocks import accumulate
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import paths as tuning

_WITNESSES = 4  # of a vertex's neighbors, through which its shortcuts are tested; compiled in


@dataclass(frozen=True)
class Round:
    """The vertices that a round removed, in turn, and their upward edges, the shortest first."""

    removed: np.ndarray
    counts: np.ndarray  # of each one's edges
    neighbors: np.ndarray
    weights: np.ndarray
    n_vertices: int  # before the round
    n_edges: int
    work: int  # edges read

    @property
    def degree(self) -> float:
        return self.n_edges / self.n_vertices


def remove_some(graph: RemainingGraph) -> Round:
    """Of a graph that has just been compacted. At least one vertex goes."""
    n = len(graph.vertices)
    n_edges = int(graph.degree.sum())
    n_paths, work = importance(graph)
    # A vertex that gains edges during the round is taken to gain paths in proportion.
    per_edge = n_paths / (graph.degree + 1)
    per_edge[graph.degree > greatest_degree(graph.degree)] = np.inf
    priority = per_edge * (graph.degree + 1)
    limits = np.sort(priority[priority < np.inf])[: 1 + int(tuning.CANDIDATE_SHARE * n)]
    passes = _cells(graph, np.flatnonzero(priority <= limits[-1]))
    edges_per_cell = np.square(graph.degree).sum() / len(passes[0])
    n_steps = max(tuning.LEAST_STEPS, int(edges_per_cell / tuning.STEP_EDGES))
    in_turn = []
    for step in range(1, n_steps + 1):
        limit = limits[(len(limits) - 1) * step // n_steps]
        for cells in passes:
            vertices, edges_read = _remove_up_to(graph, per_edge, limit, cells)
            in_turn += vertices
            work += edges_read
    removed = np.concatenate(in_turn)
    return Round(graph.vertices[removed], *graph.edges_of(removed), n, n_edges, work)


def _cells(graph: RemainingGraph, candidates: np.ndarray) -> list[list[slice]]:
    """Runs of vertices for threads to take, and then runs across the borders of those.

    A candidate goes only if one run holds all its neighbors, so the vertices should be numbered
    along the graph. The runs do not depend on the threads, and so neither does the hierarchy.
    """
    n = len(graph.vertices)
    if n < 2 * tuning.LEAST_CELL:
        return [[slice(0, n)]]
    sample = candidates[:: 1 + len(candidates) // tuning.SAMPLED_SPANS]
    least = max(tuning.CELL_SPANS * _mean_span(*graph.rows[:3], sample), tuning.LEAST_CELL)
    n_cells = 2 ** int(np.log2(max(n / least, 2)))  # which threads share evenly
    marks = (np.arange(2 * n_cells + 1) * n // (2 * n_cells)).tolist()
    borders = marks[::2], [0, *marks[3:-3:2], n]
    return [list(starmap(slice, pairwise(each))) for each in borders]


def _remove_up_to(
    graph: RemainingGraph, per_edge: np.ndarray, limit: float, cells: list[slice]
) -> tuple[list[np.ndarray], int]:
    """Returns the vertices that went from each cell, in turn, and the work."""
    n = len(graph.vertices)
    dtype = graph.weights.dtype
    state = *graph.rows, graph.degree, graph.is_removed
    removed = {}
    work = []

    def new_scratch() -> tuple[np.ndarray, ...]:
        return np.empty(n, dtype), np.empty(n, np.uint32), np.empty((n, _WITNESSES), dtype)

    def remove(scratch: tuple[np.ndarray, ...], cell: slice) -> None:
        priority = per_edge[cell] * (graph.degree[cell] + 1)
        candidates = np.flatnonzero((priority <= limit) & ~graph.is_removed[cell])
        candidates = cell.start + candidates[np.argsort(priority[candidates])]
        work.append(_remove(*state, candidates, per_edge, limit, cell.start, cell.stop, *scratch))
        removed[cell.start] = candidates[graph.is_removed[candidates]]

    accumulate(remove, cells, new_scratch, HOST, "hierarchy")
    return [removed[cell.start] for cell in cells], sum(work)


@cpu_kernel()
def _mean_span(start: Array, stop: Array, indices: Array, sample: Array) -> float:
    """Of the shortest run that holds a vertex and its neighbors."""
    total = 0
    for v in sample:
        low = high = v
        for e in range(start[v], stop[v]):
            low = min(low, np.int64(indices[e]))
            high = max(high, np.int64(indices[e]))
        total += high + 1 - low
    return total / len(sample)


@cpu_kernel()
def _remove(
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    degree: Array,
    is_removed: Array,
    candidates: Array,
    per_edge: Array,
    limit: float,
    first: int,
    last: int,
    detour: Array,
    place: Array,
    from_witness: Array,
) -> int:
    """In turn, each candidate whose neighbors all lie in ``first:last`` and have room.

    No other row is read or written, so threads can take different ranges at once.
    Returns about how many edges were read.
    """
    work = 0
    for v in candidates:
        if per_edge[v] * (degree[v] + 1) > limit:
            continue
        _drop_removed(v, start, stop, indices, weights, is_removed)
        is_free = True
        for e in range(start[v], stop[v]):
            u = indices[e]
            detour[u] = np.inf
            room = np.int64(start[u + 1] - start[u]) - degree[u]
            is_free &= (first <= u) & (u < last) & (degree[v] <= room)
        if is_free:
            is_removed[v] = True
            _prune(v, start, stop, indices, weights, degree, detour)
            for i in range(stop[v] - start[v]):
                for a in range(_WITNESSES):
                    from_witness[i, a] = np.inf
            for i in range(stop[v] - start[v]):
                u = indices[start[v] + i]
                if stop[u] + stop[v] - start[v] > start[u + 1]:
                    _drop_removed(u, start, stop, indices, weights, is_removed)
                degree[u] += _join(v, i, start, stop, indices, weights, place, from_witness)
                work += 2 * degree[u]
    return work


@shared
def _prune(
    v: int, start: Array, stop: Array, indices: Array, weights: Array, degree: Array, detour: Array
) -> None:
    """Keep the edges that no path of two can replace, and put the shortest first.

    An edge that is replaced replaces no other, so two of equal length cannot both be lost.
    """
    for e in range(start[v], stop[v]):
        u = indices[e]
        weight = weights[e]
        if weight < detour[u]:
            for onward in range(start[u], stop[u]):
                through = weight + weights[onward]
                known = detour[indices[onward]]
                detour[indices[onward]] = through if through < known else known
    end = nearest = start[v]
    for e in range(start[v], stop[v]):
        u = indices[e]
        weight = weights[e]
        degree[u] -= 1
        indices[end] = u
        weights[end] = weight
        nearest = end if (weight < weights[nearest]) & (weight < detour[u]) else nearest
        end += np.uint64(weight < detour[u])
    stop[v] = end
    head = start[v]
    indices[head], indices[nearest] = indices[nearest], indices[head]
    weights[head], weights[nearest] = weights[nearest], weights[head]


@shared
def _join(
    v: int,
    i: int,
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    place: Array,
    from_witness: Array,
) -> Array:
    """Give the `i`th neighbor of v its shortcuts through v. Returns how many are new edges.

    The first few neighbors each serve as a witness for the pairs of later ones, so that both ends
    of a shortcut decide alike.
    """
    first = start[v]
    count = stop[v] - first
    u = indices[first + i]
    weight = weights[first + i]
    head = start[u]
    end = old_end = stop[u]
    absent = start[u + 1] - np.uint64(1)  # a spare entry, which stands for every missing edge
    weights[absent] = np.inf
    for j in range(count):
        place[indices[first + j]] = absent - head
    for e in range(head, end):
        place[indices[e]] = e - head
    for j in range(count):
        w = indices[first + j]
        at = head + place[w]
        known = weights[at]
        for a in range(_WITNESSES):
            other = from_witness[i, a] + from_witness[j, a]
            known = other if other < known else known
        through = weight + weights[first + j]
        if through < known and j != i:
            if at == absent:
                at = end
                end += np.uint64(1)
                indices[at] = w
            weights[at] = through
    stop[u] = end
    if i < _WITNESSES:
        for j in range(i + np.uint64(1), count):
            from_witness[j, i] = weights[head + place[indices[first + j]]]
    return np.int64(end - old_end)


@shared
def _drop_removed(
    v: int, start: Array, stop: Array, indices: Array, weights: Array, is_removed: Array
) -> None:
    end = start[v]
    for e in range(start[v], stop[v]):
        u = indices[e]
        indices[end] = u
        weights[end] = weights[e]
        end += np.uint64(not is_removed[u])
    stop[v] = end
