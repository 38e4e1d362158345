"""Dijkstra's search, on the host: serial by nature, so threads take one source each."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from gpudr._kernels.jit.forms import cpu_kernel, select_form
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import HOST, Array


def csr_arrays(graph: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A CSR graph for the CPU kernels. Unsigned indices spare Numba's test for negative ones."""
    return graph.indptr.astype(np.uint32), graph.indices.astype(np.uint32), graph.data


class Dijkstra:
    """Searches of one graph."""

    def __init__(self, graph: Any) -> None:
        self.graph, self.edges, self.n = graph, csr_arrays(graph), graph.shape[0]
        self.fused = select_form(HOST, self.n**2) == "cpu"

    def distances(self, seeds: Sources, count: int) -> np.ndarray:
        """To the first `count` vertices."""
        m, n = len(seeds), self.n
        if self.fused:
            return self._run(seeds, np.arange(n) >= count, count)[0][:, :count]
        graph, starts = self.graph, seeds.vertices
        if len(starts) > m or seeds.offsets.any():  # each starts from one more vertex
            more = sp.csr_array((seeds.offsets, starts, seeds.first), (m, n))
            graph, starts = sp.vstack([graph, more], format="csr"), np.arange(n, n + m)
            graph.resize(n + m, n + m)
        graph.indices, graph.indptr = sp.safely_cast_index_arrays(graph)
        return dijkstra(graph, indices=starts)[:, :count].astype(self.graph.dtype, copy=False)

    def settle(
        self, starts: np.ndarray, offsets: np.ndarray, skip: Any = None, limit: int | None = None
    ) -> np.ndarray:
        """One search's first `limit` vertices outside `skip`, nearest first."""
        return self._run(Sources(np.array([0, len(starts)]), starts, offsets), skip, limit)[1]

    def _run(
        self, seeds: Sources, skip: Any = None, limit: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        n, dtype = self.n, self.graph.dtype
        out, order = np.empty((len(seeds), n), dtype), np.empty(limit or n, np.uint32)
        count = _search(
            *self.edges,
            seeds.first.astype(np.uint32),
            seeds.vertices.astype(np.uint32),
            seeds.offsets.astype(dtype),
            np.zeros(n, np.bool_) if skip is None else skip,
            out,
            order,
            np.empty(n + 1, dtype),
            *np.empty((2, n + 1), np.uint32),
        )
        return out, order[:count]


@cpu_kernel()
def _search(
    first: Array,
    heads: Array,
    weights: Array,
    seed_first: Array,
    starts: Array,
    offsets: Array,
    skip: Array,
    out: Array,
    order: Array,
    keys: Array,
    queued: Array,
    slot: Array,
) -> int:
    """Each search ends when `order` is full. The heap starts at 1; `slot` holds places in it."""
    one, count = np.uint64(1), 0
    for row in range(len(out)):
        distance, size, count = out[row], np.uint64(0), 0
        for v in range(len(distance)):
            distance[v] = np.inf
        # The seeds are the edges of a vertex at distance zero.
        to, lengths, base = starts, offsets, out.dtype.type(0)
        e, last = np.uint64(seed_first[row]), np.uint64(seed_first[row + 1])
        while True:
            for f in range(e, last):
                head, through = to[f], base + lengths[f]
                if through < distance[head]:
                    new = distance[head] == np.inf
                    size += np.uint64(new)
                    distance[head], at = through, size if new else np.uint64(slot[head])
                    while at > one and keys[at >> one] > through:
                        keys[at], queued[at] = keys[at >> one], queued[at >> one]
                        slot[queued[at]] = at
                        at >>= one
                    keys[at], queued[at], slot[head] = through, head, at
            if size == 0 or count == len(order):
                break
            u, base = queued[one], keys[one]
            order[count] = u
            count += not skip[u]
            # The hole sinks to a leaf with no branch to mispredict, and the last entry rises.
            key, moved = keys[size], queued[size]
            keys[size] = np.inf
            size -= one
            at = one
            while at + at <= size:
                child = at + at
                child += np.uint64(keys[child + one] < keys[child])
                keys[at], queued[at] = keys[child], queued[child]
                slot[queued[at]] = at
                at = child
            while at > one and keys[at >> one] > key:
                keys[at], queued[at] = keys[at >> one], queued[at >> one]
                slot[queued[at]] = at
                at >>= one
            keys[at], queued[at], slot[moved] = key, moved, at
            to, lengths, e, last = heads, weights, np.uint64(first[u]), np.uint64(first[u + one])
    return count
