"""Shortest paths from many sources at once, by relaxation.

A tile has a row for each vertex and a lane for each source. Relaxing a vertex pulls
``min(tile[u] + w)`` over its edges into all its lanes at once. `Relaxation` repeats that until
nothing changes, on any graph; `Phast` needs a contraction hierarchy and visits a vertex once.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpudr._kernels.jit.forms import (
    ROW_BYTES,
    any_less,
    cpu_kernel,
    load,
    minimum,
    prefetch,
    shared,
    store,
)
from gpudr._kernels.paths.dijkstra import Dijkstra, csr_arrays
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import Array, Device


@shared
def relaxed(best: Any, tile: Array, at: Any, weight: Any) -> Any:
    return minimum(load(tile, at) + weight, best)


@shared
def pulled(
    best: Any,
    tile: Array,
    width: Any,
    lane: Any,
    v: Any,
    first: Array,
    tails: Array,
    weights: Array,
) -> Any:
    """Vertex `v` relaxed over all its edges. The tile is flat, and `width` is 64 bits wide."""
    for e in range(first[v], first[v + 1]):
        best = relaxed(best, tile, tails[e] * width + lane, weights[e])
    return best


def lane_count(dtype: Any) -> int:
    return ROW_BYTES // np.dtype(dtype).itemsize


class PortableRelaxation:
    """Whole-tile steps. Vertices come by falling in-degree, so those with an s-th edge lead."""

    def __init__(self, graph: Any, device: Device) -> None:
        incoming = graph.T.tocsr()
        degree = np.diff(incoming.indptr)
        self.device, self.n, self.dtype, self.steps = device, graph.shape[0], graph.dtype, []
        for s in range(degree.max(initial=0)):
            e = incoming.indptr[:-1][degree > s] + s
            self.steps.append(
                (device.asarray(incoming.indices[e]), device.asarray(incoming.data[e, None]))
            )

    def __call__(self, seeds: Sources, count: int) -> Array:
        start = np.full((self.n, len(seeds)), np.inf, self.dtype)
        start[seeds.vertices, seeds.lanes] = seeds.offsets
        xp, tile = self.device.xp, self.device.asarray(start)
        while True:
            before = xp.asarray(tile, copy=True)
            for tails, weights in self.steps:
                rows = slice(0, tails.shape[0])
                tile[rows, :] = xp.minimum(xp.take(tile, tails, axis=0) + weights, tile[rows, :])
            if xp.all(tile == before):
                return tile[:count, :].T


class _Scratch(threading.local):
    """Each thread's tile, reused because fresh memory is slow: a result lasts until its next."""

    def __init__(self, n: int) -> None:
        self.n, self.raw = n, np.empty(0, np.uint8)

    def tile(self, dtype: Any) -> np.ndarray:
        if not len(self.raw):
            self.raw = np.empty((self.n + 2) * ROW_BYTES, np.uint8)
        # Aligned, since a vector that straddles two cache lines loads at half the speed.
        aligned = self.raw[-self.raw.ctypes.data % 64 :][: (self.n + 1) * ROW_BYTES]
        return aligned.view(dtype).reshape(self.n + 1, -1)


class Relaxation:
    """Visits vertices by their distance from the batch, so that a few sweeps settle all lanes."""

    def __init__(self, graph: Any) -> None:
        self.search, self.incoming = Dijkstra(graph), csr_arrays(graph.T.tocsr())
        self.scratch = _Scratch(graph.shape[0])

    def __call__(self, seeds: Sources, count: int, known: Sequence[Array] = ()) -> Array:
        """`known` holds, in blocks, the final rows of the last vertices."""
        tile = self.scratch.tile(self.search.graph.dtype)[:-1]
        unknown = len(tile) - sum(map(len, known))
        tile[:unknown] = np.inf
        if known:
            np.concatenate(known, out=tile[unknown:])
        tile[seeds.vertices, seeds.lanes] = seeds.offsets
        graph, active = (*self.incoming, *self.search.edges[:2]), np.ones(len(tile), np.bool_)
        if known:  # one sweep away from those rows orders the rest well enough, with no search
            _relax_cpu(
                *graph, np.arange(unknown, dtype=np.uint32)[::-1].copy(), tile.ravel(), active
            )
            order = np.argsort(tile[:unknown, 0]).astype(np.uint32)
        else:
            order = self.search.settle(seeds.vertices, seeds.offsets)
        while _relax_cpu(*graph, order, tile.ravel(), active):
            pass  # back in Python, where Ctrl-C is seen
        return tile[:count, : len(seeds)].T


@cpu_kernel()
def _relax_cpu(
    first: Array,
    tails: Array,
    weights: Array,
    out_first: Array,
    heads: Array,
    order: Array,
    tile: Array,
    active: Array,
) -> bool:
    """One sweep over the active vertices; whether it changed any."""
    width, changed = len(tile) // len(active), False
    for position in range(len(order)):
        v, soon = order[position], order[min(position + 4, len(order) - 1)]
        prefetch(tails, first[soon])
        prefetch(weights, first[soon])
        if active[v]:
            active[v] = False
            old = load(tile, v * width)
            best = pulled(old, tile, width, 0, v, first, tails, weights)
            if any_less(best, old):
                store(tile, v * width, best)
                changed = True
                for e in range(out_first[v], out_first[v + 1]):
                    active[heads[e]] = True
    return changed
