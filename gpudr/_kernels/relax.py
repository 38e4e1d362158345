"""Shortest paths from many sources at once, by relaxation.

A tile has a row for each vertex and a lane for each source. Relaxing a vertex pulls
``min(tile[u] + w)`` over its edges into all its lanes at once. `Relaxation` repeats that until
nothing changes, on any graph; `Sweeps` needs a contraction hierarchy and visits a vertex once.

`seeds` is a CSR matrix with a row for each lane, holding the distances at which it starts.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._runtime.backend import Array, Place
from .contraction import Hierarchy
from .jit import (
    ROW_BYTES,
    WARP,
    any_less,
    cpu_kernel,
    cuda,
    gpu_kernel,
    load,
    minimum,
    prefetch,
    shared,
    store,
)
from .search import Search, edges

GPU_THREADS = 512
_FRONTIER_EDGES = 3  # a deeper frontier repeats visits, and a shallower one takes more rounds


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


def _lane_of(seeds: Any) -> np.ndarray:
    return np.repeat(np.arange(seeds.shape[0]), np.diff(seeds.indptr))


# ---- portable


class PortableRelaxation:
    """Whole-tile steps. Vertices come by falling in-degree, so those with an s-th edge lead."""

    def __init__(self, graph: Any, place: Place) -> None:
        incoming = graph.T.tocsr()
        degree = np.diff(incoming.indptr)
        self.place, self.dtype, self.steps = place, graph.dtype, []
        for s in range(degree.max(initial=0)):
            e = incoming.indptr[:-1][degree > s] + s
            self.steps.append((place.put(incoming.indices[e]), place.put(incoming.data[e, None])))

    def __call__(self, seeds: Any, count: int) -> Array:
        start = np.full(seeds.shape[::-1], np.inf, self.dtype)
        start[seeds.indices, _lane_of(seeds)] = seeds.data
        xp, tile = self.place.xp, self.place.put(start)
        while True:
            before = xp.asarray(tile, copy=True)
            for tails, weights in self.steps:
                rows = slice(0, tails.shape[0])
                tile[rows, :] = xp.minimum(xp.take(tile, tails, axis=0) + weights, tile[rows, :])
            if xp.all(tile == before):
                return tile[:count, :].T


# ---- CPU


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
        self.search, self.incoming = Search(graph), edges(graph.T.tocsr())
        self.scratch = _Scratch(graph.shape[0])

    def __call__(self, seeds: Any, count: int, known: Sequence[Array] = ()) -> Array:
        """`known` holds, in blocks, the final rows of the last vertices."""
        tile = self.scratch.tile(self.search.graph.dtype)[:-1]
        unknown = len(tile) - sum(map(len, known))
        tile[:unknown] = np.inf
        if known:
            np.concatenate(known, out=tile[unknown:])
        tile[seeds.indices, _lane_of(seeds)] = seeds.data
        graph, active = (*self.incoming, *self.search.edges[:2]), np.ones(len(tile), np.bool_)
        if known:  # one sweep away from those rows orders the rest well enough, with no search
            _relax_cpu(
                *graph, np.arange(unknown, dtype=np.uint32)[::-1].copy(), tile.ravel(), active
            )
            order = np.argsort(tile[:unknown, 0]).astype(np.uint32)
        else:
            order = self.search.settle(seeds.indices, seeds.data)
        while _relax_cpu(*graph, order, tile.ravel(), active):
            pass  # back in Python, where Ctrl-C is seen
        return tile[:count, : seeds.shape[0]].T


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


class Sweeps:
    """The first `count` vertices need no later one, so a triangle costs half of the matrix."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.upward, self.scratch = edges(hierarchy.upward), _Scratch(len(hierarchy.order))

    def __call__(self, seeds: Any, count: int) -> Array:
        tile = self.scratch.tile(self.upward[2].dtype)
        reached = np.zeros(len(tile), np.bool_)
        tile[-1] = tile[seeds.indices] = np.inf
        tile[seeds.indices, _lane_of(seeds)] = seeds.data
        reached[seeds.indices] = True
        _sweep_cpu(*self.upward, tile.ravel(), reached, count)
        return tile[:count, : seeds.shape[0]].T


@cpu_kernel()
def _sweep_cpu(
    first: Array, heads: Array, weights: Array, tile: Array, reached: Array, count: int
) -> None:
    """Only rows that are `reached` hold values; the last row, all infinite, stands for the rest."""
    width, blank = len(tile) // len(reached), len(reached) - 1
    for v in range(blank - 1, -1, -1):
        if reached[v]:
            for e in range(first[v], first[v + 1]):
                u = np.int64(heads[e])
                old = load(tile, (u if reached[u] else blank) * width)
                store(tile, u * width, relaxed(old, tile, v * width, weights[e]))
                reached[u] = True
    for v in range(count):
        old = load(tile, (v if reached[v] else blank) * width)
        store(tile, v * width, pulled(old, tile, width, 0, v, first, heads, weights))


# ---- GPU: a thread block owns a batch of 32 lanes, and its warps share the vertices


def _gpu_edges(graph: Any, place: Place) -> tuple[Array, Array, Array]:
    return (
        place.put(graph.indptr, np.int64),
        place.put(graph.indices, np.int32),
        place.put(graph.data),
    )


def _gpu_tile(seeds: Any, rows: int, dtype: Any, place: Place) -> tuple[Array, Array]:
    """The tile, and for each batch a flag on the vertices that are its seeds."""
    batches = -(-seeds.shape[0] // WARP)
    vertex, lane = place.put(seeds.indices, np.int64), place.put(_lane_of(seeds))
    tile = place.full((rows, batches * WARP), np.inf, dtype)
    tile[vertex, lane] = place.put(seeds.data, dtype)
    seeded = place.zeros((batches, rows), np.int32)
    seeded[lane // WARP, vertex] = 1
    return tile, seeded


def _usual_length(weights: np.ndarray) -> float:
    """The mean of the positive weights, unmoved by a few long bridges."""
    if not len(weights := weights[weights > 0]):
        return 0.0
    return np.minimum(weights, np.quantile(weights, 0.9)).mean(dtype=np.float64)


class GpuRelaxation:
    """A frontier of active vertices, of which those within a few edges of its rear move on."""

    def __init__(self, graph: Any, place: Place) -> None:
        self.place, self.n, self.dtype = place, graph.shape[0], graph.dtype
        self.graph = (*_gpu_edges(graph.T.tocsr(), place), *_gpu_edges(graph, place)[:2])
        self.depth = graph.dtype.type(_FRONTIER_EDGES * _usual_length(graph.data))

    def __call__(self, seeds: Any, count: int) -> Array:
        place = self.place
        tile, stamp = _gpu_tile(seeds, self.n, self.dtype, place)
        batches = stamp.shape[0]
        _relax_gpu(
            batches,
            GPU_THREADS,
            *self.graph,
            tile.ravel(),
            np.int64(tile.shape[1]),
            stamp,
            place.empty((batches, 2, self.n), np.int32),
            place.full((batches, self.n), np.inf, self.dtype),
            place.full((batches, GPU_THREADS // WARP), np.inf, self.dtype),
            self.depth,
            self.dtype.type(np.inf),
        )
        return tile[:count, : seeds.shape[0]].T


@gpu_kernel
def _relax_gpu(
    first: Array,
    tails: Array,
    weights: Array,
    out_first: Array,
    heads: Array,
    tile: Array,
    width: Any,
    stamp: Array,
    queue: Array,
    held: Array,
    rears: Array,
    depth: Any,
    inf: Any,
) -> None:
    # `stamp` is the round for which a vertex was last queued. `held` is the least distance that
    # it has gained but not yet told its neighbours: telling far news early wastes their work.
    # Only the warp that holds a vertex writes its row. A neighbour may read the row before that
    # write, but is then queued for the next round, so every interleaving has the same end.
    size = cuda.shared_memory(np.int32, 2)
    batch, thread = np.int64(cuda.blockIdx.x), np.int32(cuda.threadIdx.x)
    threads = np.int32(cuda.blockDim.x)
    warp, member, warps = thread // 32, thread % 32, threads // 32
    lane = batch * 32 + member
    if thread < 2:
        size[thread] = 0
    cuda.syncthreads()
    for seed in range(thread, np.int32(stamp.shape[1]), threads):
        if stamp[batch, seed] == 1:
            queue[batch, 1, cuda.atomic_add(size, 1, 1)] = seed
            held[batch, seed] = 0
    cuda.syncthreads()
    turn, bound, active = 1, depth, size[1]
    while active > 0:
        now, following, rear = turn % 2, 1 - turn % 2, inf
        for position in range(warp, active, warps):
            v = queue[batch, now, position]
            best = pulled(tile[v * width + lane], tile, width, lane, v, first, tails, weights)
            news = held[batch, v]
            if best < tile[v * width + lane]:
                tile[v * width + lane] = best
                news = minimum(news, best)
            for step in range(5):
                news = minimum(news, cuda.shfl_xor_sync(0xFFFFFFFF, news, 1 << step))
            rear = minimum(rear, news)
            if news <= bound and news < inf:
                for e in range(out_first[v] + member, out_first[v + 1], np.int64(32)):
                    if cuda.atomic_exch(stamp, (batch, heads[e]), turn + 1) != turn + 1:
                        queue[batch, following, cuda.atomic_add(size, following, 1)] = heads[e]
                news = inf
            cuda.syncwarp()
            if member == 0:
                held[batch, v] = news
                if news < inf and cuda.atomic_exch(stamp, (batch, v), turn + 1) != turn + 1:
                    queue[batch, following, cuda.atomic_add(size, following, 1)] = v
        if member == 0:
            rears[batch, warp] = rear
        cuda.syncthreads()
        active = size[following]
        for other in range(warps):
            rear = minimum(rear, rears[batch, other])
        # Tied to the rear, the bound neither outruns a slow frontier nor crawls along a long edge.
        bound = rear + depth
        if thread == 0:
            size[now] = 0
        turn += 1
        cuda.syncthreads()


class GpuSweeps:
    """Vertices of one level are not neighbours, so warps can take them at the same time."""

    def __init__(self, hierarchy: Hierarchy, place: Place) -> None:
        level = hierarchy.level
        self.place, self.dtype = place, hierarchy.upward.dtype
        self.upward = _gpu_edges(hierarchy.upward, place)
        self.by_level = place.put(np.argsort(level, kind="stable"), np.int32)
        self.level_first = place.put(np.r_[0, np.cumsum(np.bincount(level))], np.int32)

    def __call__(self, seeds: Any, count: int) -> Array:
        rows = max(count, int(seeds.indices.max(initial=0)) + 1)
        tile, reached = _gpu_tile(seeds, rows, self.dtype, self.place)
        _sweep_gpu(
            reached.shape[0],
            GPU_THREADS,
            *self.upward,
            self.by_level,
            self.level_first,
            tile.ravel(),
            np.int64(tile.shape[1]),
            reached,
            self.place.empty(reached.shape, np.int32),
        )
        return tile[:count, : seeds.shape[0]].T


@gpu_kernel
def _sweep_gpu(
    first: Array,
    heads: Array,
    weights: Array,
    by_level: Array,
    level_first: Array,
    tile: Array,
    width: Any,
    reached: Array,
    queue: Array,
) -> None:
    size = cuda.shared_memory(np.int32, 1)
    batch, thread = np.int64(cuda.blockIdx.x), np.int32(cuda.threadIdx.x)
    threads = np.int32(cuda.blockDim.x)
    warp, warps, lane = thread // 32, threads // 32, batch * 32 + thread % 32
    levels, rows = np.int32(level_first.shape[0]) - 1, np.int32(reached.shape[1])
    if thread == 0:
        size[0] = 0
    cuda.syncthreads()
    done = 0
    for level in range(levels):
        for position in range(level_first[level] + thread, level_first[level + 1], threads):
            v = by_level[position]
            if v < rows and reached[batch, v] == 1:
                queue[batch, cuda.atomic_add(size, 0, 1)] = v
        cuda.syncthreads()
        found = size[0]
        cuda.syncthreads()
        # Few vertices are reached, and they share heads: one at a time, its edges spread out.
        for position in range(done, found):
            v = queue[batch, position]
            for e in range(first[v] + warp, first[v + 1], np.int64(warps)):
                at = heads[e] * width + lane
                tile[at] = relaxed(tile[at], tile, v * width + lane, weights[e])
                reached[batch, heads[e]] = 1
            cuda.syncthreads()
        done = found
    for level in range(levels - 1, -1, -1):
        for position in range(level_first[level] + warp, level_first[level + 1], warps):
            v = by_level[position]
            if v < rows:
                at = v * width + lane
                tile[at] = pulled(tile[at], tile, width, lane, v, first, heads, weights)
        cuda.syncthreads()
