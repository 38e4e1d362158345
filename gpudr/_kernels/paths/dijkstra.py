"""Dijkstra's (1959) search, on the host: serial by nature, so threads take one source each."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel, select_form, shared
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import HOST, Array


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

    def distances(self, sources: Sources, count: int) -> np.ndarray:
        """To the first `count` vertices."""
        if self.fused:
            return self._search(sources, np.arange(self.n) >= count, count)[0][:, :count]
        return self._by_scipy(sources)[:, :count].astype(self.graph.dtype, copy=False)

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
        return self._search(sources, skip, limit or self.n)[1]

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

    def _search(
        self, sources: Sources, skip: np.ndarray, limit: int
    ) -> tuple[np.ndarray, np.ndarray]:
        dtype = self.graph.dtype
        out = np.empty((len(sources), self.n), dtype)
        settled = np.empty(limit, np.uint32)
        count = _dijkstra_cpu(
            *self.edges,
            sources.indptr.astype(np.uint32),
            sources.vertices.astype(np.uint32),
            sources.offsets.astype(dtype),
            skip,
            out,
            settled,
            np.empty(self.n + 1, dtype),
            *np.empty((2, self.n + 1), np.uint32),
        )
        return out, settled[:count]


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
