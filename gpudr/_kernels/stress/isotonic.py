"""The bulk of an isotonic regression.

Neighbors whose means do not rise end up in one pool, in whatever order they are pooled. So any part
of the list can be pooled by itself, and the usual algorithm finishes on a far shorter list.
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, gpu_kernel, select_form
from gpudr._kernels.jit.primitives import cuda, minimum
from gpudr._runtime.devices.device import Array, Device, dtype_of, to_host
from gpudr._tuning import stress as tuning

Pools = np.ndarray  # (3, count): each pool's weighted sum, its weight, and its number of values

_CHUNK = 4096  # values that are pooled at a time, in the first-level cache
_THREADS = 128


def pool_violators(values: Array, weights: Array | None, n: int, device: Device) -> Pools:
    """Runs on which the regression of `values` is sure to be constant, among `n` points."""
    form = select_form(device, n * n)
    if form == "cpu":
        pools = np.empty((3, len(values)))
        return pools[:, : _pool_cpu(values, weights, pools)].copy()
    xp = device.xp
    pools = device.full((3, values.shape[0]), 1.0, dtype_of(values))
    pools[0, :] = values if weights is None else weights * values
    if weights is not None:
        pools[1, :] = weights
    while form == "gpu" and pools.shape[1] > tuning.HOST_POOLS:
        count = pools.shape[1]
        blocks = -(-count // (tuning.POOLED_PER_THREAD * _THREADS))
        _pool_gpu(blocks, _THREADS, pools, np.int64(tuning.POOLED_PER_THREAD))
        pools = xp.take(pools, xp.nonzero(pools[2, :])[0], axis=1)
        if pools.shape[1] > tuning.POOLING_SHRINKAGE * count:
            break
    return to_host(pools)


@cpu_kernel()
def _pool_cpu(values: Array, weights: Array, pools: Array) -> np.uint64:
    """Pooling all falling neighbors at once halves the list without a branch, where the usual
    algorithm mispredicts at every other value. Returns the number of pools.
    """
    one = np.uint64(1)
    count = np.uint64(0)
    for start in range(0, len(values), _CHUNK):
        first = np.uint64(start)
        stop = np.uint64(min(start + _CHUNK, len(values)))
        at = count
        total = weight = size = 0.0
        for e in range(first, stop):
            w = 1.0 if weights is None else weights[e]
            total, weight, size = total + w * values[e], weight + w, size + 1.0
            pools[0, at], pools[1, at], pools[2, at] = total, weight, size
            rises = values[e] < values[min(e + one, stop - one)]
            at += np.uint64(rises)
            total, weight, size = total * (not rises), weight * (not rises), size * (not rises)
        end = at + one
        end_before = count + stop - first
        while 4 * (end - count) < 3 * (end_before - count):  # while a round gains a quarter
            at = count
            total = weight = size = 0.0
            for e in range(count, end):
                following = min(e + one, end - one)
                rises = pools[0, e] * pools[1, following] < pools[0, following] * pools[1, e]
                total, weight, size = total + pools[0, e], weight + pools[1, e], size + pools[2, e]
                pools[0, at], pools[1, at], pools[2, at] = total, weight, size
                at += np.uint64(rises)
                total, weight, size = total * (not rises), weight * (not rises), size * (not rises)
            end_before = end
            end = at + one
        count = end
    return count


@gpu_kernel
def _pool_gpu(pools: Array, length: int) -> None:
    # A thread pools adjacent violators among `length` entries, with its stack at their start.
    # The entries that this frees get size zero.
    thread = np.int64(cuda.blockIdx.x) * np.int64(cuda.blockDim.x) + np.int64(cuda.threadIdx.x)
    first = thread * length
    stop = minimum(first + length, np.int64(pools.shape[1]))
    top = first
    for e in range(first, stop):
        total, weight, size = pools[0, e], pools[1, e], pools[2, e]
        while top > first and pools[0, top - 1] * weight >= total * pools[1, top - 1]:
            top -= 1
            total, weight, size = (
                total + pools[0, top],
                weight + pools[1, top],
                size + pools[2, top],
            )
        pools[0, top], pools[1, top], pools[2, top] = total, weight, size
        top += 1
    for e in range(top, stop):
        pools[2, e] = 0
