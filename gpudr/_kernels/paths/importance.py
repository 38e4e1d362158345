"""The order of contraction: a vertex matters as much as the short paths that pass through it.

Few shortcuts replace one that few paths use. So on a sheet, the hierarchy has a third fewer edges
than if the vertices went by their degree.
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, shared
from gpudr._kernels.paths.remaining import RemainingGraph, blocks_for
from gpudr._runtime.blocks import accumulate
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import paths as tuning

# A path is one integer: the high half of its length's bits, and then its middle vertex.
# The sign bit is set, so that 0 is no path.
_MIDDLE = 2**32 - 1  # the low half, and its value for a path of one edge
_SIGN = -(2**63)


def importance(graph: RemainingGraph) -> tuple[np.ndarray, int]:
    """About how many pairs have their best path of two edges through each vertex, and the work."""
    n = len(graph.vertices)
    degree = graph.degree.mean()
    share = max(degree / tuning.SAMPLED_DEGREE, 1) ** -tuning.SAMPLING_POWER
    sources = np.flatnonzero((np.arange(n) * share) % 1 < share)
    work = []

    def new_scratch() -> tuple[np.ndarray, ...]:
        return np.zeros(n, np.int64), np.zeros(n, np.int64), np.empty(n + 1, np.uint32)

    def count(scratch: tuple[np.ndarray, ...], block: slice) -> None:
        work.append(_count_paths(*graph.rows, sources[block], *scratch))

    blocks = blocks_for(len(sources), int(share * np.square(graph.degree).sum()))
    n_paths = sum(
        counts for counts, *_ in accumulate(count, blocks, new_scratch, HOST, "hierarchy")
    )
    # Ties go by chance: taken from end to end, a chain would have as many levels as vertices.
    chance = np.random.default_rng(n).random(n)
    return n_paths / share + tuning.PRIOR_PATHS * degree + chance, sum(work)


@shared
def _path(length: float, middle: int) -> Array:
    return np.float64(length).view(np.int64) & ~_MIDDLE | (middle | _SIGN)


@cpu_kernel()
def _count_paths(
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    sources: Array,
    n_paths: Array,
    best: Array,
    reached: Array,
) -> int:
    """Add the paths from `sources` to `n_paths`. Returns the number of edges read."""
    work = np.uint64(0)
    for v in sources:
        best[v] = _SIGN
        n_reached = np.uint64(0)
        for e in range(start[v], stop[v]):
            best[indices[e]] = _path(weights[e], _MIDDLE)
            reached[n_reached] = indices[e]
            n_reached += np.uint64(1)
        for e in range(start[v], stop[v]):
            u = indices[e]
            if best[u] & _MIDDLE != _MIDDLE:
                continue
            weight = weights[e]
            work += stop[u] - start[u]
            for onward in range(start[u], stop[u]):
                w = indices[onward]
                known = best[w]
                best[w] = min(known, _path(weight + weights[onward], np.int64(u)))
                reached[n_reached] = w
                n_reached += np.uint64(known == 0)
        for at in range(n_reached):
            w = reached[at]
            middle = best[w] & _MIDDLE
            if middle != _MIDDLE:
                n_paths[np.uint64(middle)] += 1
            best[w] = 0
        best[v] = 0
    return int(work)
