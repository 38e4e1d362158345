"""Dijkstra's search, on the host: serial by nature, so threads take one source each."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from .._runtime.backend import HOST, Array
from .jit import cpu_kernel, form


def edges(graph: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A CSR graph for the CPU kernels. Unsigned indices spare Numba's test for negative ones."""
    return graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data


class Search:
    """Searches of one graph. A row of `seeds` gives the distances at which a search starts."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.edges, self.n = graph, edges(graph), graph.shape[0]
        self.fused = form(HOST, self.n**2) == "cpu"
        self._nobody = np.zeros(self.n, np.bool_)

    def distances(self, seeds: Any) -> np.ndarray:
        m, n = seeds.shape
        if self.fused:
            out = np.empty((m, n), self.graph.dtype)
            for row in range(m):
                span = slice(seeds.indptr[row], seeds.indptr[row + 1])
                self.settle(seeds.indices[span], seeds.data[span], out=out[row])
            return out
        # Each search starts from one more vertex, whose edges are its seeds.
        graph = sp.vstack([self.graph, seeds], format="csr")
        graph.resize(n + m, n + m)
        graph.indptr, graph.indices = sp.safely_cast_index_arrays(graph)[::-1]
        return dijkstra(graph, indices=np.arange(n, n + m))[:, :n].astype(self.graph.dtype)

    def settle(
        self,
        starts: np.ndarray,
        offsets: np.ndarray,
        *,
        out: np.ndarray | None = None,
        skip: np.ndarray | None = None,
        limit: int | None = None,
    ) -> np.ndarray:
        """Up to `limit` vertices outside `skip`, nearest first. Their distances go to `out`."""
        dtype = self.graph.dtype
        distance = np.empty(self.n, dtype) if out is None else out
        distance.fill(np.inf)
        order = np.empty(limit or self.n, np.uint32)
        heap = np.empty(self.n + 1, dtype), np.empty(self.n + 1, np.uint32)
        count = _settle(
            *self.edges,
            starts.astype(np.uint32),
            offsets.astype(dtype),
            self._nobody if skip is None else skip,
            distance,
            order,
            *heap,
            np.zeros(self.n, np.uint32),
        )
        return order[:count]


@cpu_kernel()
def _settle(
    first: Array,
    heads: Array,
    weights: Array,
    starts: Array,
    offsets: Array,
    skip: Array,
    distance: Array,
    order: Array,
    keys: Array,
    queued: Array,
    slot: Array,
) -> int:
    """A binary heap from position 1; `slot` is a vertex's position in it, or 0."""
    one = np.uint64(1)
    size, count = np.uint64(0), 0
    # The seeds are the edges of a vertex at distance zero.
    to, lengths, e, last, base = starts, offsets, np.uint64(0), np.uint64(len(starts)), 0.0
    while True:
        while e < last:
            v, through = to[e], distance.dtype.type(base + lengths[e])
            e += one
            if through < distance[v]:
                distance[v] = through
                at = np.uint64(slot[v])
                if at == 0:
                    size += one
                    at = size
                while at > one and keys[at >> one] > through:
                    keys[at], queued[at] = keys[at >> one], queued[at >> one]
                    slot[queued[at]] = at
                    at >>= one
                keys[at], queued[at], slot[v] = through, v, at
        if size == 0 or count == len(order):
            return count
        u, base = queued[one], keys[one]
        order[count] = u
        count += not skip[u]
        key, v = keys[size], queued[size]
        size -= one
        at = one
        while at + at <= size:
            child = at + at
            child += np.uint64(keys[child + one] < keys[child])
            if keys[child] >= key:
                break
            keys[at], queued[at] = keys[child], queued[child]
            slot[queued[at]] = at
            at = child
        keys[at], queued[at], slot[v] = key, v, at
        to, lengths, e, last = heads, weights, np.uint64(first[u]), np.uint64(first[u + one])
