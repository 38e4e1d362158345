"""The GPU forms of `relax`: a thread block owns 32 lanes, and its warps share the vertices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpudr._kernels.jit.forms import WARP, cuda, gpu_kernel, minimum
from gpudr._kernels.paths.contraction import Hierarchy
from gpudr._kernels.paths.relaxation import pulled, relaxed
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import memory_limit

GPU_THREADS = 512
_FRONTIER_EDGES = 3  # a deeper frontier repeats visits, and a shallower one takes more rounds
_GPU_BATCHES = 528  # four blocks for each multiprocessor of an H100


def gpu_solver(
    graph: Any, hierarchy: Hierarchy | None, dtype: np.dtype, device: Device
) -> tuple[Callable[..., Array], int]:
    """PHAST if there is a hierarchy and else relaxation, and how many sources it takes at once."""
    n = len(hierarchy.order) if hierarchy else graph.shape[0]
    # Besides the tile, a batch has up to five words a vertex. Stored panels need room too.
    share = 2 if hierarchy else 5
    batches = memory_limit(device) // share // (n * (WARP + 5) * dtype.itemsize)
    solve = GpuPhast(hierarchy, device) if hierarchy else GpuRelaxation(graph, device)
    return solve, WARP * max(1, min(batches, _GPU_BATCHES))


def _gpu_edges(graph: Any, device: Device) -> tuple[Array, Array, Array]:
    return (
        device.asarray(graph.indptr, np.int64),
        device.asarray(graph.indices, np.int32),
        device.asarray(graph.data),
    )


def _gpu_tile(seeds: Sources, rows: int, dtype: Any, device: Device) -> tuple[Array, Array]:
    """The tile, and for each batch a flag on the vertices that are its seeds."""
    batches = -(-len(seeds) // WARP)
    vertex, lane = device.asarray(seeds.vertices, np.int64), device.asarray(seeds.lanes)
    tile = device.full((rows, batches * WARP), np.inf, dtype)
    tile[vertex, lane] = device.asarray(seeds.offsets, dtype)
    seeded = device.zeros((batches, rows), np.int32)
    seeded[lane // WARP, vertex] = 1
    return tile, seeded


def _usual_length(weights: np.ndarray) -> float:
    """The median of the positive weights, which long bridges do not move."""
    positive = weights[weights > 0]
    return float(np.quantile(positive, 0.5, method="lower")) if len(positive) else 0.0


class GpuRelaxation:
    """A frontier of active vertices, of which those within a few edges of its rear move on."""

    def __init__(self, graph: Any, device: Device) -> None:
        self.device, self.n, self.dtype = device, graph.shape[0], graph.dtype
        self.graph = (*_gpu_edges(graph.T.tocsr(), device), *_gpu_edges(graph, device)[:2])
        self.depth = graph.dtype.type(_FRONTIER_EDGES * _usual_length(graph.data))

    def __call__(self, seeds: Sources, count: int) -> Array:
        device = self.device
        tile, stamp = _gpu_tile(seeds, self.n, self.dtype, device)
        batches = stamp.shape[0]
        _relax_gpu(
            batches,
            GPU_THREADS,
            *self.graph,
            tile.ravel(),
            np.int64(tile.shape[1]),
            stamp,
            device.empty((batches, 2, self.n), np.int32),
            device.full((batches, self.n), np.inf, self.dtype),
            device.full((batches, GPU_THREADS // WARP), np.inf, self.dtype),
            self.depth,
            self.dtype.type(np.inf),
        )
        return tile[:count, : len(seeds)].T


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


class GpuPhast:
    """Vertices of one level are not neighbours, so warps can take them at the same time."""

    def __init__(self, hierarchy: Hierarchy, device: Device) -> None:
        level = hierarchy.level
        self.device, self.dtype = device, hierarchy.upward.dtype
        self.upward = _gpu_edges(hierarchy.upward, device)
        self.by_level = device.asarray(np.argsort(level, kind="stable"), np.int32)
        self.level_first = device.asarray(np.r_[0, np.cumsum(np.bincount(level))], np.int32)

    def __call__(self, seeds: Sources, count: int) -> Array:
        rows = max(count, int(seeds.vertices.max(initial=0)) + 1)
        tile, reached = _gpu_tile(seeds, rows, self.dtype, self.device)
        _phast_gpu(
            reached.shape[0],
            GPU_THREADS,
            *self.upward,
            self.by_level,
            self.level_first,
            tile.ravel(),
            np.int64(tile.shape[1]),
            reached,
            self.device.empty(reached.shape, np.int32),
        )
        return tile[:count, : len(seeds)].T


@gpu_kernel
def _phast_gpu(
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
