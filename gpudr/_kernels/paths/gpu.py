"""Shortest paths on the GPU. A batch is 32 sources, and a warp relaxes one vertex of one batch.

The tile has a row for each vertex and a lane for each source. Its final values are the least sums
over paths, so they do not depend on the order in which warps run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import gpu_kernel, shared
from gpudr._kernels.jit.primitives import WARP, cuda, minimum
from gpudr._kernels.paths.contraction import Hierarchy
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import memory_limit
from gpudr._tuning import gpu as tuning

_THREADS = 128  # in a block whose warps work apart
_MAX_THREADS = 1024
_ALL_LANES = 0xFFFFFFFF
_WORDS_BESIDE_TILE = 5  # for each vertex of a batch
_CLIMBS = 2  # marks a reached vertex that is not stalled

Real = np.float32  # in a kernel, stands for the dtype that it was specialized for


@dataclass(frozen=True)
class LaunchPlan:
    n_batches: int  # in flight at once
    warps_per_batch: int  # in a round of relaxation


def resident_threads(device: Device) -> int:
    """The number of threads that fill the device."""
    attributes = device.handle.attributes
    return attributes["MultiProcessorCount"] * attributes["MaxThreadsPerMultiProcessor"]


def plan_launches(n: int, itemsize: int, limit: float, threads: int) -> LaunchPlan:
    """For `n` vertices, under a memory `limit`, on a device that so many `threads` fill."""
    may_be_stored = n * n / 2 * itemsize < limit
    memory = limit * (tuning.SHARE_BESIDE_PANELS if may_be_stored else tuning.SHARE_ALONE)
    fitting = int(memory // (n * (WARP + _WORDS_BESIDE_TILE) * itemsize))
    n_batches = max(1, min(fitting, math.ceil(n / WARP), threads // tuning.PHAST_THREADS))
    return LaunchPlan(n_batches, _warps_per_batch(n, n_batches, threads))


def _warps_per_batch(n: int, n_batches: int, threads: int) -> int:
    filling = math.ceil(threads / WARP / n_batches)
    return min(filling, math.ceil(n / tuning.VERTICES_PER_WARP))


def gpu_solver(
    graph: Graph, hierarchy: Hierarchy | None, dtype: np.dtype, device: Device
) -> tuple[Callable[..., Array], int]:
    """PHAST if there is a hierarchy and else relaxation, and how many sources it takes at once."""
    n = graph.shape[0]
    plan = plan_launches(n, dtype.itemsize, memory_limit(device), resident_threads(device))
    solve = GpuPhast(hierarchy, device) if hierarchy else GpuRelaxation(graph, device)
    return solve, WARP * plan.n_batches


def _upload(graph: Graph, device: Device) -> tuple[Array, Array, Array]:
    return (
        device.asarray(graph.indptr, np.int64),
        device.asarray(graph.indices, np.int32),
        device.asarray(graph.data),
    )


def _new_tile(sources: Sources, n_rows: int, dtype: np.dtype, device: Device) -> Array:
    tile = device.full((n_rows, WARP * math.ceil(len(sources) / WARP)), np.inf, dtype)
    vertices = device.asarray(sources.vertices, np.int64)
    tile[vertices, device.asarray(sources.lanes)] = device.asarray(sources.offsets, dtype)
    return tile


def _blocks(n_warps: int) -> int:
    return math.ceil(n_warps * WARP / _THREADS)


@shared
def _warp_number() -> Array:
    return (np.int64(cuda.blockIdx.x) * _THREADS + np.int64(cuda.threadIdx.x)) // WARP


@shared
def _pulled(
    best: Array,
    tile: Array,
    lane: Array,
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    staged_weights: Array,
) -> Array:
    """`best` relaxed over a run of edges, which the warp fetches 32 at a time to shared memory."""
    staged_indices = cuda.shared_memory(np.int32, _MAX_THREADS)
    thread = np.int32(cuda.threadIdx.x)
    member = thread % WARP
    for first in range(start, stop, np.int64(WARP)):
        count = np.int32(minimum(stop - first, np.int64(WARP)))
        if member < count:
            staged_indices[thread] = indices[first + member]
            staged_weights[thread] = weights[first + member]
        cuda.syncwarp()
        for slot in range(thread - member, thread - member + count):
            best = minimum(tile[staged_indices[slot], lane] + staged_weights[slot], best)
        cuda.syncwarp()
    return best


class GpuRelaxation:
    """Rounds of Bellman-Ford on a frontier, which waits for its rear as in Δ-stepping.

    A vertex whose distance has fallen wakes its neighbours only once that distance is within a few
    edges of the frontier's least. Sooner, their work would mostly be done again.
    """

    def __init__(self, graph: Graph, device: Device) -> None:
        self.device = device
        self.n = graph.shape[0]
        self.dtype = graph.dtype
        self.incoming = _upload(graph.T.tocsr(), device)
        self.outgoing = _upload(graph, device)[:2]
        self.threads = resident_threads(device)
        # The median, which long bridges do not move.
        positive = graph.data[graph.data > 0]
        usual_length = np.quantile(positive, 0.5, method="lower") if len(positive) else 0
        self.delta = self.dtype.type(tuning.FRONTIER_EDGES * usual_length)

    def __call__(self, sources: Sources, count: int) -> Array:
        device = self.device
        tile = _new_tile(sources, self.n, self.dtype, device)
        n_batches = tile.shape[1] // WARP

        # Each batch has a queue of its own, which starts with its sources' vertices.
        seeds = np.unique(sources.lanes // WARP * self.n + sources.vertices)
        batch, vertex = np.divmod(seeds, self.n)
        position = np.arange(len(batch)) - np.searchsorted(batch, batch)
        sizes = device.zeros((3, n_batches), np.int32)  # this round's, the next's, one to clear
        sizes[0] = device.asarray(np.bincount(batch, minlength=n_batches))
        batch, vertex, position = device.asarray(np.stack([batch, vertex, position]))
        queues = device.empty((2, n_batches, self.n), np.int32)
        queues[0][batch, position] = vertex
        pending = device.full((n_batches, self.n), np.inf, self.dtype)
        pending[batch, vertex] = 0
        queued_for = device.zeros((n_batches, self.n), np.int32)
        n_warps = _warps_per_batch(self.n, n_batches, self.threads)
        rears = device.zeros((n_batches, n_warps), self.dtype)

        kernel = _relax_gpu.specialized(Real=self.dtype.type)
        step = 0
        while step % tuning.ROUNDS_PER_SYNC or to_host(sizes[step % 3]).any():
            kernel(
                _blocks(rears.size),
                _THREADS,
                *self.incoming,
                *self.outgoing,
                tile,
                queues,
                sizes,
                queued_for,
                pending,
                rears.min(axis=1),
                rears,
                np.int32(step),
                self.delta,
                self.dtype.type(np.inf),
            )
            step += 1
        return tile[:count, : len(sources)].T


@gpu_kernel
def _relax_gpu(
    indptr: Array,
    indices: Array,
    weights: Array,
    out_indptr: Array,
    out_indices: Array,
    tile: Array,
    queues: Array,
    sizes: Array,
    queued_for: Array,
    pending: Array,
    last_rear: Array,
    rears: Array,
    step: Array,
    delta: Array,
    inf: Array,
) -> None:
    # One round. `pending` is the least distance that a vertex has gained but not passed on.
    # Only the warp that holds a vertex writes its row. A neighbour may read the row before that
    # write, but is then queued for a later round, so every interleaving has the same end.
    staged_weights = cuda.shared_memory(Real, _THREADS)
    n_warps = np.int32(rears.shape[1])
    batch = np.int32(_warp_number() // n_warps)
    warp = np.int32(_warp_number() % n_warps)
    member = np.int32(cuda.threadIdx.x) % WARP
    if batch < np.int32(rears.shape[0]):
        lane = batch * WARP + member
        next_queue = (step + 1) % 2
        next_size = (step + 1) % 3
        # Tied to the rear, the bound neither outruns a slow frontier nor crawls along a long edge.
        bound = last_rear[batch] + delta
        rear = inf
        for position in range(warp, sizes[step % 3, batch], n_warps):
            v = queues[step % 2, batch, position]
            old = tile[v, lane]
            best = _pulled(
                old, tile, lane, indptr[v], indptr[v + 1], indices, weights, staged_weights
            )
            gained = pending[batch, v] if member == 0 else inf
            if best < old:
                tile[v, lane] = best
                gained = minimum(gained, best)
            for bit in range(5):
                gained = minimum(gained, cuda.shfl_xor_sync(_ALL_LANES, gained, 1 << bit))
            rear = minimum(rear, gained)
            if gained <= bound and gained < inf:
                for e in range(out_indptr[v] + member, out_indptr[v + 1], np.int64(WARP)):
                    u = out_indices[e]
                    if cuda.atomic_exch(queued_for, (batch, u), step + 1) != step + 1:
                        queues[next_queue, batch, cuda.atomic_add(sizes, (next_size, batch), 1)] = u
                gained = inf
            if member == 0:
                pending[batch, v] = gained
                if gained < inf and cuda.atomic_exch(queued_for, (batch, v), step + 1) != step + 1:
                    queues[next_queue, batch, cuda.atomic_add(sizes, (next_size, batch), 1)] = v
        if member == 0:
            rears[batch, warp] = rear
            sizes[(step + 2) % 3, batch] = 0


class GpuPhast:
    """PHAST (Delling et al. 2013). Vertices of one level are not neighbours, so they go at once.

    One block takes a batch up the hierarchy, which reaches few vertices, and down its narrow top.
    Each wide level below is then a launch with a warp for every vertex of every batch.
    """

    def __init__(self, hierarchy: Hierarchy, device: Device) -> None:
        self.device = device
        self.dtype = hierarchy.upward.dtype
        self.upward = _upload(hierarchy.upward, device)
        by_level = np.argsort(hierarchy.level, kind="stable")
        level_sizes = np.bincount(hierarchy.level)
        level_indptr = np.r_[0, np.cumsum(level_sizes)]
        self.by_level = device.asarray(by_level, np.int32)
        self.level_indptr = device.asarray(level_indptr, np.int32)
        n_wide = 1 + np.flatnonzero(level_sizes >= tuning.WIDE_LEVEL).max(initial=-1)
        # Each with its place in `by_level`, and its vertices in rising order.
        self.wide_levels = [
            (level_indptr[level], by_level[level_indptr[level] : level_indptr[level + 1]])
            for level in range(n_wide)
        ]

    def __call__(self, sources: Sources, count: int) -> Array:
        device = self.device
        n_rows = max(count, int(sources.vertices.max(initial=0)) + 1)
        tile = _new_tile(sources, n_rows, self.dtype, device)
        n_batches = tile.shape[1] // WARP
        reached = device.zeros((n_batches, n_rows), np.int32)
        reached[
            device.asarray(sources.lanes // WARP), device.asarray(sources.vertices, np.int64)
        ] = 1
        _phast_gpu.specialized(Real=self.dtype.type)(
            n_batches,
            tuning.PHAST_THREADS,
            *self.upward,
            self.by_level,
            self.level_indptr,
            np.int32(len(self.wide_levels)),
            tile,
            reached,
            device.empty(reached.size, np.int32),
            self.dtype.type(np.inf),
        )
        sweep = _sweep_level_gpu.specialized(Real=self.dtype.type)
        for start, vertices in reversed(self.wide_levels):
            size = int(np.searchsorted(vertices, count))
            level = self.by_level[start : start + size]
            sweep(_blocks(size * n_batches), _THREADS, *self.upward, level, tile)
        return tile[:count, : len(sources)].T


@gpu_kernel
def _phast_gpu(
    indptr: Array,
    indices: Array,
    weights: Array,
    by_level: Array,
    level_indptr: Array,
    n_wide_levels: Array,
    tile: Array,
    reached: Array,
    queue: Array,
    inf: Array,
) -> None:
    staged_weights = cuda.shared_memory(Real, _MAX_THREADS)
    found = cuda.shared_memory(Real, _MAX_THREADS)
    size = cuda.shared_memory(np.int32, 1)
    batch = np.int32(cuda.blockIdx.x)
    thread = np.int32(cuda.threadIdx.x)
    n_threads = np.int32(cuda.blockDim.x)
    warp = thread // WARP
    n_warps = n_threads // WARP
    lane = batch * WARP + thread % WARP
    n_levels = np.int32(level_indptr.shape[0]) - 1
    n_rows = np.int32(tile.shape[0])
    own = np.int64(batch) * np.int64(n_rows)  # where this batch's part of the queue begins
    if thread == 0:
        size[0] = 0
    cuda.syncthreads()
    done = own
    for level in range(n_levels):
        for position in range(level_indptr[level] + thread, level_indptr[level + 1], n_threads):
            v = by_level[position]
            if v < n_rows and reached[batch, v] == 1:
                queue[own + cuda.atomic_add(size, 0, 1)] = v
        cuda.syncthreads()
        queued = own + size[0]
        cuda.syncthreads()
        # Most are stalled: every lane gets to them as soon from above, so no path climbs on.
        _pull_by_teams(
            queue, done, queued, indptr, indices, weights, tile, reached, staged_weights, found, inf
        )
        # The others share neighbours, so the warps share the edges of one at a time.
        for place in range(done, queued):
            v = queue[place]
            if reached[batch, v] == _CLIMBS:
                for e in range(indptr[v] + warp, indptr[v + 1], np.int64(n_warps)):
                    u = indices[e]
                    tile[u, lane] = minimum(tile[v, lane] + weights[e], tile[u, lane])
                    reached[batch, u] = 1
                cuda.syncthreads()
        done = queued
    for level in range(n_levels - 1, n_wide_levels - 1, -1):
        begin = np.int64(level_indptr[level])
        end = np.int64(level_indptr[level + 1])
        _pull_by_teams(
            by_level,
            begin,
            end,
            indptr,
            indices,
            weights,
            tile,
            reached,
            staged_weights,
            found,
            inf,
        )


@shared
def _pull_by_teams(
    vertices: Array,
    begin: Array,
    end: Array,
    indptr: Array,
    indices: Array,
    weights: Array,
    tile: Array,
    reached: Array,
    staged_weights: Array,
    found: Array,
    inf: Array,
) -> None:
    """Relax ``vertices[begin:end]`` from above, and mark those that some lane had reached sooner.

    A level has few of them, with many edges each, so a team of the block's warps takes one.
    """
    batch = np.int32(cuda.blockIdx.x)
    thread = np.int32(cuda.threadIdx.x)
    warp = thread // WARP
    n_warps = np.int32(cuda.blockDim.x) // WARP
    lane = batch * WARP + thread % WARP
    n_rows = np.int32(tile.shape[0])
    n_teams = minimum(np.int32(end - begin), n_warps) if begin < end else n_warps
    team_size = n_warps // n_teams
    team = warp // team_size
    for first in range(begin, end, np.int64(n_teams)):
        v = vertices[first + team] if team < n_teams and first + team < end else n_rows
        if v < n_rows:
            share = (indptr[v + 1] - indptr[v] + team_size - 1) // team_size
            start = indptr[v] + warp % team_size * share
            stop = minimum(start + share, indptr[v + 1])
            found[thread] = _pulled(inf, tile, lane, start, stop, indices, weights, staged_weights)
        cuda.syncthreads()
        if v < n_rows and warp % team_size == 0:
            best = found[thread]
            for mate in range(1, team_size):
                best = minimum(best, found[thread + mate * WARP])
            if tile[v, lane] < best:
                cuda.atomic_exch(reached, (batch, v), _CLIMBS)
            else:
                tile[v, lane] = best
        cuda.syncthreads()


@gpu_kernel
def _sweep_level_gpu(
    indptr: Array, indices: Array, weights: Array, level: Array, tile: Array
) -> None:
    staged_weights = cuda.shared_memory(Real, _THREADS)
    n_batches = np.int64(tile.shape[1]) // WARP
    position = _warp_number() // n_batches
    if position < np.int64(level.shape[0]):
        v = level[position]
        lane = np.int32(_warp_number() % n_batches) * WARP + np.int32(cuda.threadIdx.x) % WARP
        old = tile[v, lane]
        best = _pulled(old, tile, lane, indptr[v], indptr[v + 1], indices, weights, staged_weights)
        tile[v, lane] = best
