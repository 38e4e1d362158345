"""The stress pass over a list of pairs, in the order that non-metric MDS sorts them. Host only."""

import numpy as np

from .._runtime.backend import HOST, Array
from .jit import cpu_kernel, form, maximum, sqrt
from .stress import TINY


def pair_distances(Y: np.ndarray, i: np.ndarray, j: np.ndarray, out: np.ndarray) -> None:
    """`Y` is (k, n), as in `stress`."""
    if form(HOST, Y.shape[1] ** 2) == "cpu":
        _distances_cpu(Y, i, j, out)
    else:
        np.sqrt(sum((y.take(i) - y.take(j)) ** 2 for y in Y), out=out)


def stress_pairs(
    Y: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
    distances: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Add the pairs to `out`, (k + 2, n), as in `stress`."""
    k, n = Y.shape
    if form(HOST, n * n) == "cpu":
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
def _distances_cpu(Y: Array, i: Array, j: Array, out: Array) -> None:
    for e in range(len(out)):
        out[e] = (Y[0, i[e]] - Y[0, j[e]]) ** 2
    for axis in range(1, Y.shape[0]):
        for e in range(len(out)):
            out[e] += (Y[axis, i[e]] - Y[axis, j[e]]) ** 2
    for e in range(len(out)):
        out[e] = sqrt(out[e])


@cpu_kernel(sums=True)
def _stress_cpu(
    Y: Array, i: Array, j: Array, distances: Array, targets: Array, weights: Array, out: Array
) -> None:
    k, norm, pull = Y.shape[0], 0.0, np.empty(len(i))
    for e in range(len(i)):
        weight = 1.0 if weights is None else weights[e]
        pull[e] = weight * (distances[e] - targets[e]) / maximum(distances[e], TINY)
        norm += weight * distances[e] ** 2
    out[k + 1, 0] += norm
    for e in range(len(i)):
        stress = pull[e] * maximum(distances[e], TINY) * (distances[e] - targets[e])
        out[k, i[e]] += stress
        out[k, j[e]] += stress
    for axis in range(k):
        for e in range(len(i)):
            force = pull[e] * (Y[axis, i[e]] - Y[axis, j[e]])
            out[axis, i[e]] += force
            out[axis, j[e]] -= force
