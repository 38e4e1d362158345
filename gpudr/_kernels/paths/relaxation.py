"""Shortest paths from many sources at once, by Bellman and Ford's relaxation.

A tile has a row for each vertex and a lane for each source. Relaxing a vertex takes
``min(tile[u] + w)`` over its edges into all its lanes at once. `Relaxation` repeats that until
nothing changes, on any graph; `Phast` needs a contraction hierarchy and visits a vertex once.
"""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel, shared
from gpudr._kernels.jit.primitives import ROW_BYTES, any_less, load, minimum, prefetch, store
from gpudr._kernels.paths.dijkstra import Dijkstra, csr_arrays
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.job import progress

_CACHE_LINE = 64  # bytes
_LOOKAHEAD = 4  # vertices, whose edges are fetched from memory before their turn


@shared
def relaxed(best: Array, tile: Array, at: int, weight: float) -> Array:
    """`best` relaxed over one edge, from the row that starts at `at`."""
    return minimum(load(tile, at) + weight, best)


@shared
def pulled(
    best: Array,
    tile: Array,
    width: int,
    lane: int,
    v: int,
    indptr: Array,
    indices: Array,
    weights: Array,
) -> Array:
    """`best` relaxed over all edges of `v`. The tile is flat, and `width` is 64 bits wide."""
    for e in range(indptr[v], indptr[v + 1]):
        best = relaxed(best, tile, indices[e] * width + lane, weights[e])
    return best


def lane_count(dtype: DTypeLike) -> int:
    return ROW_BYTES // np.dtype(dtype).itemsize


def compact_batches(graph: Graph, order: np.ndarray) -> np.ndarray:
    """Like `order`, but the vertices of each batch of lanes lie close together in the graph."""
    search = Dijkstra(graph)
    size = lane_count(graph.dtype)
    taken = np.zeros(len(order), np.bool_)
    batches = []
    count = 0
    with progress("batches") as report:
        for v in order:
            if not taken[v]:
                room = size - count % size
                batch = search.nearest_vertices(np.array([v]), np.zeros(1), taken, room)
                taken[batch] = True
                batches.append(batch)
                count += len(batch)
                report(count / len(order))
    return np.concatenate(batches).astype(np.int64)


class PortableRelaxation:
    """Whole-tile steps. Vertices come by falling in-degree, so those with an s-th edge lead."""

    def __init__(self, graph: Graph, device: Device) -> None:
        incoming = graph.T.tocsr()
        degree = np.diff(incoming.indptr)
        self.device = device
        self.n = graph.shape[0]
        self.dtype = graph.dtype
        self.steps = []
        for s in range(degree.max(initial=0)):
            e = incoming.indptr[:-1][degree > s] + s
            self.steps.append(
                (device.asarray(incoming.indices[e]), device.asarray(incoming.data[e, None]))
            )

    def __call__(self, sources: Sources, count: int) -> Array:
        start = np.full((self.n, len(sources)), np.inf, self.dtype)
        start[sources.vertices, sources.lanes] = sources.offsets
        xp = self.device.xp
        tile = self.device.asarray(start)
        while True:
            before = xp.asarray(tile, copy=True)
            for neighbors, weights in self.steps:
                rows = slice(0, neighbors.shape[0])
                through = xp.take(tile, neighbors, axis=0) + weights
                tile[rows, :] = xp.minimum(through, tile[rows, :])
            if xp.all(tile == before):
                return tile[:count, :].T


class ThreadTile(threading.local):
    """Each thread's tile, reused because fresh memory is slow: a result lasts until its next.

    It has a spare row at the end.
    """

    def __init__(self, n: int, dtype: np.dtype) -> None:
        size = (n + 1) * ROW_BYTES
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        # Aligned, since a vector that straddles two cache lines loads at half the speed.
        aligned = raw[-raw.ctypes.data % _CACHE_LINE :][:size]
        self.tile = aligned.view(dtype).reshape(n + 1, -1)


class Relaxation:
    """Visits vertices by their distance from the batch, so that a few sweeps settle all lanes."""

    def __init__(self, graph: Graph) -> None:
        self.search = Dijkstra(graph)
        self.incoming = csr_arrays(graph.T.tocsr())
        self.scratch = ThreadTile(graph.shape[0], graph.dtype)

    def __call__(self, sources: Sources, count: int, known: Sequence[Array] = ()) -> Array:
        """`known` holds, in blocks, the final rows of the last vertices."""
        tile = self.scratch.tile[:-1]
        unknown = len(tile) - sum(map(len, known))
        tile[:unknown] = np.inf
        if known:
            np.concatenate(known, out=tile[unknown:])
        tile[sources.vertices, sources.lanes] = sources.offsets
        graph = *self.incoming, *self.search.edges[:2]
        active = np.ones(len(tile), np.bool_)
        if known:  # one sweep away from those rows orders the rest well enough, with no search
            _relax_cpu(
                *graph, np.arange(unknown, dtype=np.uint32)[::-1].copy(), tile.ravel(), active
            )
            order = np.argsort(tile[:unknown, 0]).astype(np.uint32)
        else:
            order = self.search.nearest_vertices(sources.vertices, sources.offsets)
        while _relax_cpu(*graph, order, tile.ravel(), active):
            pass  # back in Python, where Ctrl-C is seen
        return tile[:count, : len(sources)].T


@cpu_kernel()
def _relax_cpu(
    indptr: Array,
    indices: Array,
    weights: Array,
    out_indptr: Array,
    out_indices: Array,
    order: Array,
    tile: Array,
    active: Array,
) -> bool:
    """One sweep over the active vertices; whether it changed any."""
    width = len(tile) // len(active)
    changed = False
    for position in range(len(order)):
        v = order[position]
        soon = order[min(position + _LOOKAHEAD, len(order) - 1)]
        prefetch(indices, indptr[soon])
        prefetch(weights, indptr[soon])
        if active[v]:
            active[v] = False
            old = load(tile, v * width)
            best = pulled(old, tile, width, 0, v, indptr, indices, weights)
            if any_less(best, old):
                store(tile, v * width, best)
                changed = True
                for e in range(out_indptr[v], out_indptr[v + 1]):
                    active[out_indices[e]] = True
    return changed
