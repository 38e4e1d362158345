"""PHAST (Delling et al. 2013): distances from many sources, by two sweeps of a hierarchy."""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, load, store
from gpudr._kernels.paths.contraction import Hierarchy
from gpudr._kernels.paths.dijkstra import csr_arrays
from gpudr._kernels.paths.relaxation import _Scratch, pulled, relaxed
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import Array


class Phast:
    """The first `count` vertices need no later one, so a triangle costs half of the matrix."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.upward, self.scratch = csr_arrays(hierarchy.upward), _Scratch(len(hierarchy.order))

    def __call__(self, seeds: Sources, count: int) -> Array:
        tile = self.scratch.tile(self.upward[2].dtype)
        reached = np.zeros(len(tile), np.bool_)
        tile[-1] = tile[seeds.vertices] = np.inf
        tile[seeds.vertices, seeds.lanes] = seeds.offsets
        reached[seeds.vertices] = True
        _phast_cpu(*self.upward, tile.ravel(), reached, count)
        return tile[:count, : len(seeds)].T


@cpu_kernel()
def _phast_cpu(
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
