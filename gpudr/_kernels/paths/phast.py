"""PHAST (Delling et al. 2013): distances from many sources, by two sweeps of a hierarchy."""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, shared
from gpudr._kernels.jit.primitives import any_less, load_half, minimum, store
from gpudr._kernels.paths.contraction import Hierarchy
from gpudr._kernels.paths.dijkstra import csr_arrays
from gpudr._kernels.paths.relaxation import ThreadTile, lane_count
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import Array

_STALL_EDGES = 4  # between tests of whether a vertex is stalled


class Phast:
    """The first `count` vertices need no later one, so a triangle costs half of the matrix."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.upward = csr_arrays(hierarchy.upward)
        dtype = hierarchy.upward.dtype
        # Half as many as in relaxation, so that the dozens of rows above a vertex stay in cache.
        self.lanes = lane_count(dtype) // 2
        self.scratch = ThreadTile(len(hierarchy.order), self.lanes, dtype)

    def __call__(self, sources: Sources, count: int) -> Array:
        tile = self.scratch.tile
        reached = np.zeros(len(tile), np.bool_)
        tile[-1] = tile[sources.vertices] = np.inf
        tile[sources.vertices, sources.lanes] = sources.offsets
        reached[sources.vertices] = True
        _phast_cpu(*self.upward, tile.ravel(), reached, count)
        return tile[:count, : len(sources)].T


@shared
def _is_stalled(
    v: int, indptr: Array, indices: Array, weights: Array, tile: Array, reached: Array
) -> bool:
    """Whether every lane gets to `v` as soon from above, so that no path need climb through it."""
    width = len(tile) // len(reached)
    blank = len(reached) - 1
    from_below = load_half(tile, v * width)
    from_above = load_half(tile, blank * width)
    for e in range(indptr[v], indptr[v + 1]):
        u = np.int64(indices[e])
        above = load_half(tile, (u if reached[u] else blank) * width)
        from_above = minimum(above + weights[e], from_above)
        if e % _STALL_EDGES == 0 and not any_less(from_below, from_above):
            return True
    return False


@cpu_kernel()
def _phast_cpu(
    indptr: Array, indices: Array, weights: Array, tile: Array, reached: Array, count: int
) -> None:
    """Only rows that are `reached` hold values; the last row, all infinite, stands for the rest."""
    width = len(tile) // len(reached)
    blank = len(reached) - 1
    for v in range(blank - 1, -1, -1):
        if reached[v] and not _is_stalled(v, indptr, indices, weights, tile, reached):
            row = load_half(tile, v * width)
            for e in range(indptr[v], indptr[v + 1]):
                u = np.int64(indices[e])
                known = load_half(tile, (u if reached[u] else blank) * width)
                store(tile, u * width, minimum(row + weights[e], known))
                reached[u] = True
    for v in range(count):
        best = load_half(tile, (v if reached[v] else blank) * width)
        for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
            best = minimum(load_half(tile, indices[e] * width) + weights[e], best)
        store(tile, v * width, best)
