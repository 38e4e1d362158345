"""Where a stress solver starts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpudr._algorithms.classical.landmarks import landmark_scaling
from gpudr._algorithms.classical.scaling import classical_scaling
from gpudr._algorithms.graph.adjacency import undirected
from gpudr._algorithms.graph.connect import DisconnectedError, connect
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.neighbors.base import k_neighbors
from gpudr._algorithms.neighbors.brute import MatrixSearch
from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource, off_diagonal
from gpudr._algorithms.stress.dissimilarities import DUPLICATE, FAR, Dissimilarities
from gpudr._algorithms.stress.solvers import Objective
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import c_contiguous
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.parameters import generator

_KNOWN_NEIGHBORS = 24
_LANDMARKS = 128
_NUDGE = 0.1  # of the usual distance
_FLAT = 1e-6  # of the longest axis, under which a start has no extent along another

# Gives a good layout, along which a poor start opens into a better minimum than at random.
Guide = Callable[[], Array] | None


class Completed(DistanceSource):
    """A table whose unknown entries are taken from `guess`, a function of rows' indices."""

    def __init__(self, targets: Dissimilarities, guess: Callable[[Any], Array | float]) -> None:
        self.n = targets.n
        self.dtype = np.dtype(np.float64)
        self.device = targets.device
        self.targets, self.guess = targets, guess

    def rows(self, index: Any) -> Array:
        return self.matrix(np.arange(self.n)[index])

    def in_float64(self) -> DistanceSource:
        return self

    def matrix(self, index: np.ndarray | None = None) -> Array:
        given, xp = self.device.asarray(self.targets.matrix(index), self.dtype), self.device.xp
        return xp.where(xp.isnan(given), self.guess(index), given)


def known_neighbors(targets: Dissimilarities) -> Any:
    """A connected graph of short known pairs; None if every pair is known."""
    if not (targets.missing or (targets.weights and _has_zeros(targets.weights))):
        return None
    finder = MatrixSearch(targets, targets.n, missing=True)
    near = k_neighbors(finder, min(_KNOWN_NEIGHBORS, targets.n - 1))
    graph, _, groups = connect(undirected(near, targets.n, np.float64), finder)
    if groups > 1:
        raise DisconnectedError(
            f"The missing pairs and zero weights split the points into {groups} unconnected "
            "groups, so nothing says where one lies from another. Give a distance between "
            "the groups, or fit each by itself."
        )
    return graph


def _has_zeros(weights: DistanceSource) -> bool:
    xp = weights.device.xp
    return any(
        bool(xp.any(xp.tril(weights.panel(rows)[:, : rows.stop] == 0, k=rows.start - 1)))
        for rows in weights.panels()
    )


def classical_starts(
    targets: Dissimilarities,
    passes: Passes,
    known: Any,
    k: int,
    early_stress: Callable[[Array], float],
) -> list[Array]:
    """Each is (n, k), in the targets' unit. Missing pairs may be the far ones, the near, or any."""
    rng, device, n = generator(None), targets.device, targets.n
    if known is None:
        return [classical_scaling(passes, k, rng).embedding]
    sample = to_host(targets.matrix(np.arange(0, n, max(1, n // 32))))
    near, usual = float(known.data.mean()) / 2, float(np.nanmean(sample, dtype=np.float64))
    guesses = Geodesics(known, "D", _LANDMARKS, device).matrix, lambda _: near, lambda _: usual
    count = min(n, max(_LANDMARKS, 4 * k))
    far, *rest = (
        landmark_scaling(Completed(targets, g), k, count, None, rng)[0].embedding for g in guesses
    )
    # Where most pairs are known, a few steps tell the two constant guesses apart.
    return [far, *rest] if np.isnan(sample).mean() > 0.4 else [far, min(rest, key=early_stress)]


def by_coordinate(Y: Array, device: Device) -> Array:
    """An embedding as the stress pass takes it: (k, n), float64 and centred."""
    Y = device.asarray(Y, np.float64)
    return c_contiguous((Y - center_of(Y, device)).T, device)


def center_of(Y: Array, device: Device) -> Array:
    """The mean, unless far points drag it so far away that the others would lose their digits."""
    sample = to_host(Y[evenly(Y.shape[0], 64), :])
    median = np.median(sample, axis=0)
    spread = np.median(np.abs(sample - median).max(axis=1))
    mean = device.xp.mean(Y, axis=0)
    return (
        device.asarray(median) if np.abs(to_host(mean) - median).max() > FAR * spread > 0 else mean
    )


def prepared(Y: Array, objective: Objective) -> Array:
    """A start whose size is far from the targets' would cost digits, so it is rescaled."""
    Y = by_coordinate(Y, objective.device)
    size = 2 * max_abs(Y, objective.device)
    if size == 0 or 1 / 64 < objective.extent / size < 64:
        return Y
    return Y / size * objective.extent


def rotation(cross: np.ndarray) -> np.ndarray:
    """Procrustes' rotation of A onto B, from B A'. A trace of the identity settles what is open."""
    U, _, Vt = np.linalg.svd(cross / (np.abs(cross).max() or 1.0) + 1e-6 * np.eye(len(cross)))
    return U @ Vt


def parted(
    Y: Array, targets: Dissimilarities, objective: Objective, error: float, guide: Guide = None
) -> Array:
    """With distinct points moved apart, if they coincide to that `error`: no force would do it."""
    start = to_host(Y)
    # Coincident points follow each other along any direction, and others rarely come between.
    order = np.argsort(generator(None).standard_normal(len(start)) @ start)
    joined = np.abs(np.diff(start[:, order])).max(axis=0) <= error * objective.typical
    if not joined.any():
        return Y
    piled = np.r_[joined, False] | np.r_[False, joined]
    pile, index = np.cumsum(np.r_[0, ~joined])[piled], order[piled]
    original = _originals(targets, index)
    mixed = np.isin(pile, pile[1:][(np.diff(pile) == 0) & (np.diff(original) != 0)])
    if not mixed.any():
        return Y
    nudges = np.zeros_like(start)
    nudges[:, index[mixed]] = _nudges(start, objective, guide)[:, original[mixed]]
    return Y + objective.device.asarray(nudges)


def lifted(Y: Array, targets: Dissimilarities, objective: Objective, guide: Guide) -> Array | None:
    """`Y` spread along the axes that it lacks, where no force would take it; None if it has all."""
    start = to_host(Y)
    squares, axes = np.linalg.eigh(start @ start.T)
    flat = axes[:, squares <= _FLAT**2 * squares[-1]]
    if not flat.shape[1]:
        return None
    nudges = flat @ (flat.T @ _nudges(start, objective, guide))
    return Y + objective.device.asarray(nudges[:, _originals(targets, np.arange(targets.n))])


def _nudges(start: np.ndarray, objective: Objective, guide: Guide) -> np.ndarray:
    noise = generator(None).normal(0, _NUDGE * objective.typical, start.shape)
    if guide is None:
        return noise
    layout = to_host(guide())
    return _NUDGE * (rotation(start @ layout.T) @ layout + noise)


def _originals(targets: Dissimilarities, index: np.ndarray) -> np.ndarray:
    """For each of these points, the first of its duplicates, which may be itself."""
    device, xp = targets.device, targets.device.xp

    def first(part: slice) -> np.ndarray:
        same = targets.rows(index[part]) <= DUPLICATE * targets.typical
        same |= ~off_diagonal(index[part], targets.n, device)
        return to_host(xp.argmax(device.asarray(same, np.int8), axis=1))

    return np.concatenate(
        map_blocks(first, slices(len(index), targets.height), device, "duplicates")
    )
