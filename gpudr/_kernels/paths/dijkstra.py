"""Searches from one source, on the host: serial by nature, so threads take one source each.

Dijkstra's (1959) settles the nearest vertex in each step. Where the edges are of similar length,
it is quicker to scan all those near the rear of the frontier, and to correct the few mistakes.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel, select_form, shared
from gpudr._kernels.jit.primitives import prefetch
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import paths as tuning

_LOOKAHEAD = 8  # vertices, whose edges are fetched from memory before their turn
_FETCHED_EDGES = 0, 7, 14  # of each: one in every cache line of a usual row


def csr_arrays(graph: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A CSR graph for the CPU kernels. Unsigned indices spare Numba's test for negative ones."""
    return graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data


class Dijkstra:
    """Searches of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.edges = csr_arrays(graph)
        self.n = graph.shape[0]
        self.fused = select_form(HOST, self.n**2) == "cpu"
        sample = graph.data[:: 1 + graph.nnz // tuning.SAMPLED_EDGES]
        sample = np.sort(sample[sample > 0])  # copies of a point may hold most of the edges
        median = sample[len(sample) // 2] if len(sample) else 0
        self.depth = tuning.FRONTIER_DEPTH * float(median)

    def distances(self, sources: Sources, count: int) -> np.ndarray:
        """To the first `count` vertices."""
        dtype = self.graph.dtype
        if not self.fused:
            return self._by_scipy(sources)[:, :count].astype(dtype, copy=False)
        out = np.empty((len(sources), self.n), dtype)
        budget = tuning.FRONTIER_WORK * (self.n + self.graph.nnz)
        done = _frontier_cpu(*self.edges, *self._arrays(sources), out, self.depth, budget)
        if done < len(sources):
            others = sources[done : len(sources)]
            self._by_heap(others, np.arange(self.n) >= count, count, out[done:])
        return out[:, :count]

    def nearest_vertices(
        self,
        vertices: np.ndarray,
        offsets: np.ndarray,
        skip: np.ndarray | None = None,
        limit: int | None = None,
    ) -> np.ndarray:
        """The first `limit` vertices outside `skip` that one search from `vertices` settles."""
        sources = Sources(np.array([0, len(vertices)]), vertices, offsets)
        skip = np.zeros(self.n, np.bool_) if skip is None else skip
        return self._by_heap(
            sources, skip, limit or self.n, np.empty((1, self.n), self.graph.dtype)
        )

    def _by_scipy(self, sources: Sources) -> np.ndarray:
        graph = self.graph
        starts = sources.vertices
        if len(starts) > len(sources) or sources.offsets.any():
            # SciPy takes no initial distances, so each search starts from a vertex of its own.
            size = self.n + len(sources)
            rows = sp.csr_array((sources.offsets, starts, sources.indptr), (len(sources), self.n))
            extended = sp.vstack([graph, rows], format="csr")
            extended.resize(size, size)
            graph = extended
            starts = np.arange(self.n, size)
        graph.indices, graph.indptr = sp.safely_cast_index_arrays(graph)
        return dijkstra(graph, indices=starts)

    def _arrays(self, sources: Sources) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets = sources.offsets.astype(self.graph.dtype)
        return sources.indptr.astype(np.uint32), sources.vertices.astype(np.uint32), offsets

    def _by_heap(
        self, sources: Sources, skip: np.ndarray, limit: int, out: np.ndarray
    ) -> np.ndarray:
        """The distances go to `out`. Returns the vertices that the last search settled."""
        settled = np.empty(limit, np.uint32)
        heap = np.empty(self.n + 1, out.dtype), *np.empty((2, self.n + 1), np.uint32)
        count = _dijkstra_cpu(*self.edges, *self._arrays(sources), skip, out, settled, *heap)
        return settled[:count]


@cpu_kernel()
def _frontier_cpu(
    indptr: Array,
    indices: Array,
    weights: Array,
    source_indptr: Array,
    source_vertices: Array,
    offsets: Array,
    out: Array,
    depth: float,
    budget: int,
) -> int:
    """The number of searches that ended before one exceeded `budget`."""
    n = out.shape[1]
    frontier = np.empty(n + 1, np.uint32)
    near = np.empty(n + 1, np.uint32)
    queued = np.zeros(n, np.bool_)
    for row in range(len(out)):
        distance = out[row]
        for v in range(n):
            distance[v] = np.inf
        size = np.uint64(0)
        for e in range(source_indptr[row], source_indptr[row + 1]):
            v = frontier[size] = source_vertices[e]
            distance[v] = min(distance[v], offsets[e])
            size += np.uint64(not queued[v])
            queued[v] = True
        work = np.int64(0)
        while size:
            rear = np.inf
            for i in range(size):
                rear = min(rear, distance[frontier[i]])
            n_near = n_far = np.uint64(0)
            for i in range(size):
                u = near[n_near] = frontier[n_far] = frontier[i]
                is_near = distance[u] <= rear + depth
                n_near += np.uint64(is_near)
                n_far += np.uint64(not is_near)
            work += np.int64(size)
            size = n_far
            scanned = near[:n_near]
            for at in range(len(scanned)):
                prefetch(indptr, scanned[min(at + 2 * _LOOKAHEAD, len(scanned) - 1)])
                soon = np.int64(indptr[scanned[min(at + _LOOKAHEAD, len(scanned) - 1)]])
                for ahead in _FETCHED_EDGES:
                    prefetch(indices, soon + ahead)
                    prefetch(weights, soon + ahead)
                u = scanned[at]
                queued[u] = False
                base = distance[u]
                for f in range(np.uint64(indptr[u]), np.uint64(indptr[u + 1])):
                    v = indices[f]
                    if base + weights[f] < distance[v]:
                        distance[v] = base + weights[f]
                        frontier[size] = v
                        size += np.uint64(not queued[v])
                        queued[v] = True
                work += np.int64(indptr[u + 1] - indptr[u])
            if work > budget:
                return row
    return len(out)


@shared
def _sift_up(keys: Array, heap: Array, slot: Array, at: int, key: float, vertex: int) -> None:
    """Put `vertex` in the hole `at` of the binary heap, or as far above it as its key belongs."""
    one = np.uint64(1)
    hole = np.uint64(at)
    while hole > one and keys[hole >> one] > key:
        keys[hole] = keys[hole >> one]
        heap[hole] = heap[hole >> one]
        slot[heap[hole]] = hole
        hole >>= one
    keys[hole] = key
    heap[hole] = vertex
    slot[vertex] = hole


@cpu_kernel()
def _dijkstra_cpu(
    indptr: Array,
    indices: Array,
    weights: Array,
    source_indptr: Array,
    source_vertices: Array,
    offsets: Array,
    skip: Array,
    out: Array,
    settled: Array,
    keys: Array,
    heap: Array,
    slot: Array,
) -> int:
    """A search ends when `settled` is full. The heap starts at 1; `slot` holds places in it."""
    one = np.uint64(1)
    count = 0
    for row in range(len(out)):
        distance = out[row]
        for v in range(len(distance)):
            distance[v] = np.inf
        size = np.uint64(0)
        count = 0
        # The sources are the edges of a vertex at distance zero.
        neighbors = source_vertices
        lengths = offsets
        base = out.dtype.type(0)
        edges = range(np.uint64(source_indptr[row]), np.uint64(source_indptr[row + 1]))
        while True:
            for e in edges:
                v = neighbors[e]
                through = base + lengths[e]
                if through < distance[v]:
                    is_new = distance[v] == np.inf
                    size += np.uint64(is_new)
                    distance[v] = through
                    _sift_up(keys, heap, slot, size if is_new else np.uint64(slot[v]), through, v)
            if size == 0 or count == len(settled):
                break
            u = heap[one]
            base = keys[one]
            settled[count] = u
            count += not skip[u]
            # The hole sinks to a leaf with no branch to mispredict, and the last entry rises.
            last_key = keys[size]
            last_vertex = heap[size]
            keys[size] = np.inf
            size -= one
            hole = one
            while hole + hole <= size:
                child = hole + hole
                child += np.uint64(keys[child + one] < keys[child])
                keys[hole] = keys[child]
                heap[hole] = heap[child]
                slot[heap[hole]] = hole
                hole = child
            _sift_up(keys, heap, slot, hole, last_key, last_vertex)
            neighbors = indices
            lengths = weights
            edges = range(np.uint64(indptr[u]), np.uint64(indptr[u + one]))
    return count
