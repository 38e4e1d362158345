"""A list of pairs by rising dissimilarity: its sort, its distances, and its stress."""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form
from gpudr._kernels.jit.primitives import sqrt
from gpudr._kernels.stress.panel import TINY, pair_terms
from gpudr._runtime.devices.device import Array, Device

_CHUNK = 264  # pairs at a time, in the first-level cache


def stable_sort(values: Array, device: Device) -> tuple[Array, Array]:
    """Float64 `values` with no sign bits, in rising order, and that order."""
    xp = device.xp
    if not device.is_host:
        order = xp.argsort(values, stable=True)
        return xp.take(values, order), order
    # NumPy's sort is far quicker than its argsort, so positions ride in the low bits. Few values
    # are close enough for that to misplace them, and a stable sort is quick on what is left.
    low_bits = (1 << len(values).bit_length()) - 1
    order = values.view(np.int64) & ~low_bits
    order |= np.arange(len(values))
    order.sort()
    order &= low_bits
    rising = values.take(order)
    falls = rising[1:] < rising[:-1]
    if falls.any():
        high_bits = rising.view(np.int64) & ~low_bits
        groups = high_bits[1:][falls]
        groups = groups[np.r_[True, groups[1:] != groups[:-1]]]
        starts = np.searchsorted(high_bits, groups)
        sizes = np.searchsorted(high_bits, groups, side="right") - starts
        at = np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
        source = at[np.argsort(rising[at], kind="stable")]
        rising[at], order[at] = rising[source], order[source]
    return rising, order


def inverse_permutation(order: Array, device: Device) -> Array:
    if not device.is_host:
        return device.xp.argsort(order)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def pair_distances(Y: Array, i: Array, j: Array, out: Array, device: Device) -> None:
    """In the map `Y`, which is (k, n)."""
    if select_form(device, Y.shape[1] ** 2) == "cpu":
        _distances_cpu(readonly(Y), readonly(i), readonly(j), out)
        return
    xp = device.xp
    axes = (Y[axis, :] for axis in range(Y.shape[0]))
    out[...] = xp.sqrt(sum((xp.take(y, i) - xp.take(y, j)) ** 2 for y in axes))


@cpu_kernel(sums=True)
def _distances_cpu(Y: Array, i: Array, j: Array, out: Array) -> None:
    # The first and the last axis share a loop, since most maps have no other.
    last = Y.shape[0] - 1
    for e in range(len(out)):
        total = (Y[0, i[e]] - Y[0, j[e]]) ** 2
        out[e] = total + (last > 0) * (Y[last, i[e]] - Y[last, j[e]]) ** 2
    for axis in range(1, last):
        for e in range(len(out)):
            out[e] += (Y[axis, i[e]] - Y[axis, j[e]]) ** 2
    for e in range(len(out)):
        out[e] = sqrt(out[e])


def sums_in_list_order(n: int, device: Device) -> bool:
    """Whether `stress_of_pairs` applies. Array code cannot add at scattered places, and a GPU
    would do so in no fixed order. They put the disparities back into panels instead.
    """
    return select_form(device, n * n) == "cpu"


def stress_of_pairs(
    Y: Array, i: Array, j: Array, values: Array, scale: float, weights: Array | None, out: Array
) -> None:
    """As `stress_panel`, for the pairs (i, j) with the disparities ``scale * values``."""
    _stress_cpu(*map(readonly, (Y, i, j, values)), scale, weights, out)


@cpu_kernel(sums=True)
def _stress_cpu(
    Y: Array, i: Array, j: Array, values: Array, scale: float, weights: Array, out: Array
) -> None:
    # The arithmetic has a loop of its own, which can be vectorized.
    k = Y.shape[0]
    norm = 0.0
    differences = np.empty((k, _CHUNK))
    squared, terms, factors = np.empty(_CHUNK), np.empty(_CHUNK), np.empty(_CHUNK)
    for start in range(0, len(i), _CHUNK):
        first = np.uint64(start)
        count = np.uint64(min(_CHUNK, len(i) - start))
        for e in range(count):
            a, b = i[first + e], j[first + e]
            differences[0, e], differences[1, e] = Y[0, a] - Y[0, b], Y[1, a] - Y[1, b]
            squared[e] = 0.0  # of the other axes
        for axis in range(2, k):
            for e in range(count):
                differences[axis, e] = Y[axis, i[first + e]] - Y[axis, j[first + e]]
                squared[e] += differences[axis, e] ** 2
        for e in range(count):
            weight = 1.0 if weights is None else weights[first + e]
            total = squared[e] + differences[0, e] ** 2 + differences[1, e] ** 2
            terms[e], factors[e] = pair_terms(total, scale * values[first + e], weight, TINY)
            norm += weight * total
        for e in range(count):
            a, b = i[first + e], j[first + e]
            term, gx, gy = terms[e], factors[e] * differences[0, e], factors[e] * differences[1, e]
            out[0, a], out[1, a], out[k, a] = out[0, a] + gx, out[1, a] + gy, out[k, a] + term
            out[0, b], out[1, b], out[k, b] = out[0, b] - gx, out[1, b] - gy, out[k, b] + term
        for axis in range(2, k):
            for e in range(count):
                out[axis, i[first + e]] += factors[e] * differences[axis, e]
                out[axis, j[first + e]] -= factors[e] * differences[axis, e]
    out[k + 1, 0] += norm
