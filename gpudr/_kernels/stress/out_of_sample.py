"""The stress of new points against a fitted map, with half of its gradient and of its Hessian.

With v = y - Y_j and the factor c of `pair_terms`, a pair adds c v to the first, and
c I + (w - c) v v' / d² to the second.
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form, shared
from gpudr._kernels.jit.primitives import maximum
from gpudr._kernels.stress.panel import pair_terms
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length

_CHUNK = 520  # of the map's points at a time, in the first-level cache


@shared
def _outer_factor(squared: Array, factor: Array, weight: Array, tiny: float) -> Array:
    return (weight - factor) / maximum(squared, tiny * tiny)


def derivatives(
    y: Array,
    rows: np.ndarray,
    Y: Array,
    disparities: Array,
    weights: Array | None,
    tiny: float,
    n: int,
    device: Device,
) -> tuple[Array, Array, Array]:
    """For places `y` (m, k) of the new points that have these `rows` of disparities and weights.

    `Y` holds some of the map's `n` points, by axis. Distances under `tiny` count as coincident.
    """
    m, k = y.shape
    stress = device.zeros(m)
    gradient = device.zeros((m, k))
    hessian = device.zeros((m, k, k))
    if select_form(device, n * n) == "cpu":
        inputs = map(readonly, (y, rows, Y, disparities))
        weights = None if weights is None else readonly(weights)
        _derivatives_cpu(*inputs, weights, tiny, stress, gradient, hessian)
        return stress, gradient, hessian
    xp = device.xp
    for block in slices(m, block_length(device, 8 * (2 * k + 6) * Y.shape[1])):
        v = y[block, :, None] - Y
        squared = v[:, 0, :] ** 2
        for axis in range(1, k):
            squared += v[:, axis, :] ** 2
        weight = 1.0 if weights is None else device.take(weights, rows[block])
        terms, factor = pair_terms.on(xp)(
            squared, device.take(disparities, rows[block]), weight, tiny
        )
        outer = _outer_factor.on(xp)(squared, factor, weight, tiny)
        stress[block] = xp.sum(terms, axis=1)
        gradient[block, :] = (v @ factor[:, :, None])[:, :, 0]
        diagonal = xp.sum(factor, axis=1)[:, None, None] * device.eye(k)
        hessian[block, ...] = (v * outer[:, None, :]) @ v.mT + diagonal
    return stress, gradient, hessian


@cpu_kernel(sums=True)
def _derivatives_cpu(
    y: Array,
    rows: Array,
    Y: Array,
    disparities: Array,
    weights: Array,
    tiny: float,
    stress: Array,
    gradient: Array,
    hessian: Array,
) -> None:
    k, n = Y.shape
    v = np.empty((k, _CHUNK))
    squared, factors, outer = np.empty(_CHUNK), np.empty(_CHUNK), np.empty(_CHUNK)
    for i in range(len(y)):
        row = rows[i]
        for start in range(0, n, _CHUNK):
            left = np.uint64(start)
            width = np.uint64(min(_CHUNK, n - start))
            for a in range(k):
                mine = y[i, a]
                for j in range(width):
                    difference = mine - Y[a, left + j]
                    v[a, j] = difference
                    squared[j] = (squared[j] if a else 0.0) + difference * difference
            terms = diagonal = 0.0
            for j in range(width):
                weight = 1.0 if weights is None else weights[row, left + j]
                term, factor = pair_terms(squared[j], disparities[row, left + j], weight, tiny)
                outer[j] = _outer_factor(squared[j], factor, weight, tiny)
                factors[j] = factor
                terms += term
                diagonal += factor
            stress[i] += terms
            for a in range(k):
                slope = curvature = 0.0
                for j in range(width):
                    slope += factors[j] * v[a, j]
                    curvature += outer[j] * v[a, j] * v[a, j]
                gradient[i, a] += slope
                hessian[i, a, a] += diagonal + curvature
                for b in range(a):
                    curvature = 0.0
                    for j in range(width):
                        curvature += outer[j] * v[a, j] * v[b, j]
                    hessian[i, a, b] += curvature
                    hessian[i, b, a] += curvature
