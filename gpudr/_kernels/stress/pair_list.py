"""The loops of non-metric MDS, over a list of pairs in the order of their given distances.

They run on the host. `Y` is (k, n) and `out` is (k + 2, n), as in `stress`.
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, maximum, select_form, sqrt
from gpudr._kernels.stress.panel import TINY
from gpudr._runtime.devices.device import HOST, Array

_SHORT_RUN = 24  # up to here, insertion is the quickest sort
_POOLED = 4096  # values that are pooled at a time, in the first-level cache


def _fused(n: int) -> bool:
    return select_form(HOST, n * n) == "cpu"


def pair_distances(Y: np.ndarray, i: np.ndarray, j: np.ndarray, out: np.ndarray) -> None:
    if _fused(Y.shape[1]):
        _distances_cpu(Y, i, j, out)
    else:
        np.sqrt(sum((y.take(i) - y.take(j)) ** 2 for y in Y), out=out)


@cpu_kernel(sums=True)
def _distances_cpu(Y: Array, i: Array, j: Array, out: Array) -> None:
    last = Y.shape[0] - 1
    for e in range(len(out)):
        total = (Y[0, i[e]] - Y[0, j[e]]) ** 2
        out[e] = total + (last > 0) * (Y[last, i[e]] - Y[last, j[e]]) ** 2
    for axis in range(1, last):
        for e in range(len(out)):
            out[e] += (Y[axis, i[e]] - Y[axis, j[e]]) ** 2
    for e in range(len(out)):
        out[e] = sqrt(out[e])


def sort_runs(
    starts: np.ndarray, stops: np.ndarray, keys: np.ndarray, others: list[np.ndarray], n: int
) -> None:
    """Sort each run of `keys` in place, and `others` (i, j and any weights) with it."""
    long = stops - starts > _SHORT_RUN
    for start, stop in zip(starts[long].tolist(), stops[long].tolist(), strict=True):
        order = np.argsort(keys[start:stop])
        for values in (keys, *others):
            values[start:stop] = values[start:stop][order]
    if _fused(n):
        weights = others[2] if len(others) > 2 else None
        _sort_runs_cpu(starts, stops, keys, others[0], others[1], weights)
    elif not long.all():
        starts, sizes = starts[~long], (stops - starts)[~long]
        run = np.repeat(np.arange(len(sizes)), sizes)
        at = np.arange(len(run)) + (starts - np.cumsum(sizes) + sizes)[run]
        order = at[np.argsort(run + keys[at] / (2 * keys.max() or 1.0))]
        for values in (keys, *others):
            values[at] = values[order]


@cpu_kernel()
def _sort_runs_cpu(
    starts: Array, stops: Array, keys: Array, i: Array, j: Array, weights: Array
) -> None:
    for run in range(len(starts)):
        for e in range(starts[run] + 1, stops[run]):
            while e > starts[run] and keys[e - 1] > keys[e]:
                keys[e - 1], keys[e] = keys[e], keys[e - 1]
                i[e - 1], i[e], j[e - 1], j[e] = i[e], i[e - 1], j[e], j[e - 1]
                if weights is not None:
                    weights[e - 1], weights[e] = weights[e], weights[e - 1]
                e -= 1


def pooled(
    values: np.ndarray, weights: np.ndarray | None, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means, weights and sizes of runs on which the isotonic regression is sure to be constant."""
    if not _fused(n):
        ones = np.ones(len(values))
        return values, ones if weights is None else weights, ones
    out = np.empty((3, len(values)))
    count = _pool_cpu(values, weights, out)
    return out[0, :count] / out[1, :count], out[1, :count], out[2, :count]


@cpu_kernel()
def _pool_cpu(values: Array, weights: Array, out: Array) -> np.uint64:
    """Neighbours whose means fall always end up pooled. Pooling all of them at once halves the
    list without a branch, where the usual algorithm mispredicts at every other value.
    """
    one, total = np.uint64(1), np.uint64(0)
    for start in range(0, len(values), _POOLED):
        lo, hi = np.uint64(start), np.uint64(min(start + _POOLED, len(values)))
        at, mass, weight, size = total, 0.0, 0.0, 0.0
        for e in range(lo, hi):
            w = 1.0 if weights is None else weights[e]
            mass, weight, size = mass + w * values[e], weight + w, size + 1.0
            out[0, at], out[1, at], out[2, at] = mass, weight, size
            rises = values[e] < values[min(e + one, hi - one)]
            at += np.uint64(rises)
            mass, weight, size = mass * (not rises), weight * (not rises), size * (not rises)
        end, before = at + one, hi - lo + total
        while 4 * (end - total) < 3 * (before - total):
            at, mass, weight, size = total, 0.0, 0.0, 0.0
            for e in range(total, end):
                following = min(e + one, end - one)
                rises = out[0, e] * out[1, following] < out[0, following] * out[1, e]
                mass, weight, size = mass + out[0, e], weight + out[1, e], size + out[2, e]
                out[0, at], out[1, at], out[2, at] = mass, weight, size
                at += np.uint64(rises)
                mass, weight, size = mass * (not rises), weight * (not rises), size * (not rises)
            before, end = end, at + one
        total = end
    return total


def stress_pairs(
    Y: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    distances: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Add these pairs to `out`."""
    k, n = Y.shape
    if _fused(n):
        _stress_cpu(Y, i, j, distances, targets, weights, out)
        return
    weighted = distances if weights is None else weights * distances
    residual = distances - targets if weights is None else weighted - weights * targets
    pull, stress = residual / np.maximum(distances, TINY), residual * (distances - targets)
    for axis, y in enumerate(Y):
        force = pull * (y.take(i) - y.take(j))
        out[axis] += np.bincount(i, force, n) - np.bincount(j, force, n)
    out[k] += np.bincount(i, stress, n) + np.bincount(j, stress, n)
    out[k + 1, 0] += weighted @ distances


@cpu_kernel(sums=True)
def _stress_cpu(
    Y: Array, i: Array, j: Array, distances: Array, targets: Array, weights: Array, out: Array
) -> None:
    k, norm = Y.shape[0], 0.0
    pull, stress = np.empty(_POOLED), np.empty(_POOLED)
    for start in range(0, len(i), _POOLED):
        lo, count = np.uint64(start), np.uint64(min(_POOLED, len(i) - start))
        for e in range(count):
            weight, d = 1.0 if weights is None else weights[lo + e], distances[lo + e]
            residual = weight * (d - targets[lo + e])
            pull[e], stress[e] = residual / maximum(d, TINY), residual * (d - targets[lo + e])
            norm += weight * d * d
        for e in range(count):
            out[k, i[lo + e]] += stress[e]
            out[k, j[lo + e]] += stress[e]
        for axis in range(k):
            for e in range(count):
                a, b = i[lo + e], j[lo + e]
                force = pull[e] * (Y[axis, a] - Y[axis, b])
                out[axis, a] += force
                out[axis, b] -= force
    out[k + 1, 0] += norm
