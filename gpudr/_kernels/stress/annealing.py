"""Stochastic steps on stress, on the host and in float32.

In a step, every point moves against a batch of pivots. A pair pulls with the share
μ = min(η w, 1) of its residual, and a point whose shares add up to more than 1 takes their mean.

The steps are chaotic, so both forms do the same operations in the same order, and agree to the bit.
"""

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form
from gpudr._kernels.jit.primitives import maximum
from gpudr._kernels.stress.panel import TINY, pair_terms
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import stress as tuning

_ONE = np.float32(1)
_TINY = np.float32(TINY)


def stochastic_steps(
    Y: np.ndarray,
    table: np.ndarray,
    weights: np.ndarray | None,
    pivots: np.ndarray,
    bounds: np.ndarray,
    etas: np.ndarray,
    pairs: float,
) -> None:
    """Move the maps `Y` (count, k, m) in a job of so many `pairs`, each by its row of pivots.

    Step s takes the pivots between ``bounds[s]`` and ``bounds[s + 1]``. Without weights, μ is 1.
    """
    if select_form(HOST, pairs) == "cpu":
        weights = None if weights is None else readonly(weights)
        for one, its_pivots in zip(Y, pivots, strict=True):
            _steps_cpu(one, readonly(table), weights, its_pivots, bounds, etas)
        return
    maps = np.arange(len(Y))
    longest = max(1, tuning.ANNEALING_ENTRIES // Y.size)
    for eta, first, last in zip(etas, bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
        force = np.zeros_like(Y)
        total = np.float32(last - first if weights is None else 0)
        for run in slices(last, longest, first):
            batch = pivots[:, run].T
            differences = Y - Y[maps, :, batch][..., None]
            squared = np.add.reduce(differences * differences, axis=2)
            shares: Array = _ONE if weights is None else np.minimum(eta * weights[batch], _ONE)
            differences *= pair_terms.on(np)(squared, table[batch], shares, _TINY)[1][:, :, None]
            differences[0] += force
            force = np.add.reduce(differences)
            if weights is not None:
                shares = shares[:, :, None]
                shares[0] += total
                total = np.add.reduce(shares)
        Y -= force / np.maximum(total, _ONE)


@cpu_kernel()
def _steps_cpu(
    Y: Array, table: Array, weights: Array, pivots: Array, bounds: Array, etas: Array
) -> None:
    k, m = Y.shape
    zero = _ONE - _ONE
    force = np.zeros((k, m), np.float32)
    total = np.zeros(m, np.float32)
    work = np.zeros(m, np.float32)  # the squared distances, and then the pairs' factors
    last = k - 1
    for step in range(len(etas)):
        eta = etas[step]
        for at in range(bounds[step], bounds[step + 1]):
            pivot = pivots[at]
            for axis in range(last):
                origin = Y[axis, pivot]
                for j in range(m):
                    difference = Y[axis, j] - origin
                    work[j] = (work[j] if axis else zero) + difference * difference
            # The last axis shares the loop with the root and the division, which hide its cost.
            origin = Y[last, pivot]
            for j in range(m):
                difference = Y[last, j] - origin
                squared = (work[j] if last else zero) + difference * difference
                share = _ONE if weights is None else min(eta * weights[pivot, j], _ONE)
                factor = pair_terms(squared, table[pivot, j], share, _TINY)[1]
                force[last, j] += difference * factor
                total[j] += share
                work[j] = factor
            for axis in range(last):
                origin = Y[axis, pivot]
                for j in range(m):
                    force[axis, j] += (Y[axis, j] - origin) * work[j]
        for axis in range(k):
            for j in range(m):
                Y[axis, j] -= force[axis, j] / maximum(total[j], _ONE)
                force[axis, j] = zero
        for j in range(m):
            total[j] = zero
