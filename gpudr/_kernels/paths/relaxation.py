"""Shortest paths from many sources at once, by Bellman and Ford's relaxation.

A tile has a row for each vertex and a lane for each source. Relaxing a vertex takes
``min(tile[u] + w)`` over its edges into all its lanes at once. `Relaxation` repeats that until
nothing changes, on any graph; `Phast` needs a contraction hierarchy and visits a vertex once.
"""

import threading
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel, shared
from gpudr._kernels.jit.primitives import ROW_BYTES, any_less, load, minimum, prefetch, store
from gpudr._kernels.paths.dijkstra import Dijkstra, csr_arrays
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import map_blocks
from gpudr._runtime.devices.device import HOST, Array, Device
from gpudr._runtime.job import progress
from gpudr._runtime.memory import aligned_zeros
from gpudr._runtime.panels import LastPanels
from gpudr._tuning import paths as tuning

_SQUARE = 16  # lanes that are transposed at a time: whole cache lines
_LOOKAHEAD = 4  # vertices, whose edges are fetched from memory before their turn


@shared
def relaxed(best: Array, tile: Array, at: int, weight: float) -> Array:
    """`best` relaxed over one edge, from the row that starts at `at`."""
    return minimum(load(tile, at) + weight, best)


def lane_count(dtype: DTypeLike) -> int:
    return ROW_BYTES // np.dtype(dtype).itemsize


def compact_batches(graph: Graph, hubs_last: bool) -> np.ndarray:
    """An order in which the vertices of each batch of lanes lie close together in the graph."""
    n = graph.shape[0]
    search = Dijkstra(graph)
    size = lane_count(graph.dtype)
    by_degree = np.argsort(np.diff(graph.indptr), kind="stable")
    ends = [int(share * n) // size * size for share in tuning.DEGREE_QUANTILES if hubs_last]

    def in_batches(members: np.ndarray) -> list[np.ndarray]:
        skip = np.ones(n, np.bool_)
        skip[members] = False
        batches = []
        count = 0
        with progress("batches") as report:
            for v in np.sort(members).tolist():
                if not skip[v]:
                    room = size - count % size
                    batch = search.nearest_vertices(np.array([v]), np.zeros(1), skip, room)
                    skip[batch] = True
                    batches.append(batch)
                    count += len(batch)
                    report(count / len(members))
        return batches

    classes = map_blocks(in_batches, np.split(by_degree, ends), HOST, "batches")
    return np.concatenate([batch for batches in classes for batch in batches]).astype(np.int64)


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

    def __init__(self, n: int, lanes: int, dtype: np.dtype) -> None:
        self.tile = aligned_zeros((n + 1, lanes), HOST, dtype)


class Relaxation:
    """Visits vertices by their distance from the batch, so that a few sweeps settle all lanes."""

    def __init__(self, graph: Graph) -> None:
        self.search = Dijkstra(graph)
        self.incoming = csr_arrays(graph.T.tocsr())
        self.lanes = lane_count(graph.dtype)
        self.scratch = ThreadTile(graph.shape[0], self.lanes, graph.dtype)

    def __call__(self, sources: Sources, count: int, known: LastPanels | None = None) -> Array:
        """With `known`, the sources are a run of vertices before those of the known panels."""
        tile = self.scratch.tile
        n = len(tile) - 1
        tile[n] = tile[sources.vertices] = np.inf
        tile[sources.vertices, sources.lanes] = sources.offsets
        unknown = known.start if known else n
        changed_at = np.zeros(n, np.int64)
        changed_at[sources.vertices] = changed_at[unknown:] = 1
        state = tile.ravel(), np.ones(n, np.bool_), changed_at, np.zeros(n, np.int64)
        sweep = partial(_relax_cpu, *self.incoming, *self.search.edges[:2], *state)
        clock = 0
        if known and unknown < n:
            _copy_known(known.buffer, known.offsets, unknown, int(sources.vertices[0]), tile)
            # Paths to those rows are short, so sweeps back and forth through memory often settle
            # all. If not, they order the rest well enough, with no search.
            rising = np.arange(unknown, dtype=np.uint32)
            for order in (rising[::-1].copy(), rising) * tuning.SWEEPS_BACK_AND_FORTH:
                if not sweep(order, clock := clock + n):
                    break
            else:
                first_lane = np.where(changed_at[:unknown], tile[:unknown, 0], np.inf)
                order = np.argsort(first_lane).astype(np.uint32)
        else:
            order = self.search.nearest_vertices(sources.vertices, sources.offsets)
        # Back in Python after each sweep, where Ctrl-C is seen.
        while sweep(order, clock := clock + n):
            pass
        tile[np.flatnonzero(changed_at[:count] == 0)] = np.inf
        return tile[:count, : len(sources)].T


@cpu_kernel()
def _copy_known(buffer: Array, offsets: Array, start: int, first_source: int, tile: Array) -> None:
    """By symmetry, a block of each known panel is a transposed block of the tile."""
    n = len(tile) - 1
    lanes = tile.shape[1]
    for panel in range(len(offsets)):
        top = start + panel * lanes
        height = min(lanes, n - top)
        block = buffer[offsets[panel] + first_source * height :]
        for lane in range(0, lanes, _SQUARE):
            for row in range(height):
                for s in range(_SQUARE):
                    tile[np.uint64(top + row), np.uint64(lane + s)] = block[
                        np.uint64((lane + s) * height + row)
                    ]


@cpu_kernel()
def _relax_cpu(
    indptr: Array,
    indices: Array,
    weights: Array,
    out_indptr: Array,
    out_indices: Array,
    tile: Array,
    active: Array,
    changed_at: Array,
    visited_at: Array,
    order: Array,
    clock: int,
) -> bool:
    """One sweep over the active vertices; whether it changed any.

    A row that has not changed since the last visit has nothing to give, and one that has never
    changed is not even filled: the last row, all infinite, stands for it.
    """
    blank = len(active)
    width = len(tile) // (blank + 1)
    changed = False
    for position in range(len(order)):
        v = order[position]
        soon = order[min(position + _LOOKAHEAD, len(order) - 1)]
        prefetch(indices, indptr[soon])
        prefetch(weights, indptr[soon])
        if active[v]:
            active[v] = False
            own = (np.int64(v) if changed_at[v] else blank) * width
            best = load(tile, own)
            for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                if changed_at[indices[e]] > visited_at[v]:
                    best = relaxed(best, tile, indices[e] * width, weights[e])
            visited_at[v] = clock + position + 1
            if any_less(best, load(tile, own)):
                store(tile, v * width, best)
                changed_at[v] = visited_at[v]
                changed = True
                for e in range(out_indptr[v], out_indptr[v + 1]):
                    active[out_indices[e]] = True
    return changed
