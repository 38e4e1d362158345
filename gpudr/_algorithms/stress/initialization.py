"""Where a stress solver starts."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.classical.landmarks import landmark_scaling
from gpudr._algorithms.classical.scaling import classical_scaling, orient_scores
from gpudr._algorithms.graph.adjacency import undirected
from gpudr._algorithms.graph.connect import DisconnectedError, connect
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.neighbors.base import k_neighbors
from gpudr._algorithms.neighbors.brute import MatrixSearch
from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.pairwise.source import DistanceSource, Index, off_diagonal
from gpudr._algorithms.stress.dissimilarities import DUPLICATE, FAR, Dissimilarities
from gpudr._algorithms.stress.objective import Objective
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._kernels.array_ops import c_contiguous
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.parameters import generator

# The error of a start, relative to the usual distance: closer points coincide.
START_ERROR = {"float32": 1e-5, "float64": 1e-9}

_KNOWN_NEIGHBORS = 24
_LANDMARKS = 128
_LANDMARKS_PER_AXIS = 4
_SAMPLED_ROWS = 32
_MANY_MISSING = 0.4  # of all pairs
_SAMPLED_POINTS = 64
_PILE = 1e-6  # of their place, within which most points are duplicates that differ by rounding
_WRONG_SIZE = 64  # times too large or too small, from which a start is rescaled
_JITTER = 0.1  # of the usual distance
_FLAT = 1e-6  # of the longest axis, under which a start has no extent along another
_TIE_BREAK = 1e-6  # relative

# Gives a good layout, along which a poor start opens into a better minimum than at random.
Guide = Callable[[], Array] | None


class Imputed(DistanceSource):
    """A table whose unknown entries are taken from `guess`, a function of rows' indices."""

    def __init__(
        self, known: Dissimilarities, guess: Callable[[np.ndarray | None], Array | float]
    ) -> None:
        self.n = known.n
        self.dtype = np.dtype(np.float64)
        self.device = known.device
        self.known = known
        self.guess = guess

    def rows(self, index: Index) -> Array:
        return self.matrix(np.arange(self.n)[index])

    def in_float64(self) -> DistanceSource:
        return self

    def matrix(self, index: np.ndarray | None = None) -> Array:
        xp = self.device.xp
        rows = self.device.asarray(self.known.matrix(index), self.dtype)
        return xp.where(xp.isnan(rows), self.guess(index), rows)


def known_neighbors(dissimilarities: Dissimilarities) -> sp.csr_array | None:
    """A connected graph of short known pairs; None if every pair is known."""
    n = dissimilarities.n
    weights = dissimilarities.weights
    if not (dissimilarities.missing or (weights and _has_zeros(weights))):
        return None
    search = MatrixSearch(dissimilarities, n, missing=True)
    near = k_neighbors(search, min(_KNOWN_NEIGHBORS, n - 1))
    graph, _, groups = connect(undirected(near, n, np.float64), search)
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
    objective: Objective, k: int, tolerance: float, early_stress: Callable[[Array], float]
) -> list[Array]:
    """Each is (n, k), in the dissimilarities' unit.

    Missing pairs may be the far ones, the near ones or any, so there is a guess for each case.
    """
    dissimilarities = objective.dissimilarities
    n = dissimilarities.n
    rng = generator(None)
    graph = known_neighbors(dissimilarities)
    if graph is None:
        return [classical_scaling(objective.passes, k, rng, tolerance=tolerance).embedding]
    landmarks = min(n, max(_LANDMARKS, _LANDMARKS_PER_AXIS * k))

    def start_from(guess: Callable[[np.ndarray | None], Array | float]) -> Array:
        imputed = Imputed(dissimilarities, guess)
        return landmark_scaling(imputed, k, landmarks, None, rng)[0].embedding

    sample = to_host(dissimilarities.matrix(np.arange(n)[evenly(n, _SAMPLED_ROWS)]))
    short = float(graph.data.mean()) / 2
    usual = float(np.nanmean(sample, dtype=np.float64))
    by_paths = start_from(Geodesics(graph, "D", _LANDMARKS, objective.device).matrix)
    by_constants = [start_from(lambda _: short), start_from(lambda _: usual)]
    if np.isnan(sample).mean() > _MANY_MISSING:
        return [by_paths, *by_constants]
    # Where most pairs are known, a few steps tell the two constant guesses apart.
    return [by_paths, min(by_constants, key=early_stress)]


def by_axis(Y: Array, device: Device) -> Array:
    """An embedding as a `Stress` takes it: (k, n), float64 and centered."""
    Y = device.asarray(Y, np.float64)
    return c_contiguous((Y - center_of(Y, device)).T, device)


def center_of(Y: Array, device: Device) -> Array:
    """The mean, unless far points drag it so far away that the others would lose their digits."""
    sample = to_host(Y[evenly(Y.shape[0], _SAMPLED_POINTS), :])
    median = np.median(sample, axis=0)
    radius = np.median(np.abs(sample - median).max(axis=1))
    mean = device.xp.mean(Y, axis=0)
    is_pile = radius <= _PILE * np.abs(median).max()
    is_dragged = not is_pile and np.abs(to_host(mean) - median).max() > FAR * radius
    return device.asarray(median) if is_dragged else mean


def principal_axes(Y: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An (n, k) embedding centered, turned to its axes, and signed as by classical scaling."""
    Y = Y - center_of(Y, HOST)
    unit = unit_for(max_abs(Y, HOST))
    Y = in_units(Y, unit)
    _, lengths, axes = np.linalg.svd(Y, full_matrices=False)
    return orient_scores(Y @ axes.T, lengths, Y.shape[1], dtype, HOST)[0] * unit


def as_start(Y: Array, objective: Objective) -> Array:
    """`by_axis`, and rescaled if a size far from the disparities' would cost digits."""
    Y = by_axis(Y, objective.device)
    size = 2 * max_abs(Y, objective.device)
    if size == 0 or 1 / _WRONG_SIZE < objective.extent / size < _WRONG_SIZE:
        return Y
    return Y / size * objective.extent


def unit_columns(Y: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(Y, axis=0)
    return Y / np.where(lengths > 0, lengths, 1.0)


def procrustes_rotation(cross: np.ndarray) -> np.ndarray:
    """The rotation of A onto B, from B A'. Of equally good ones, that nearest to the identity."""
    cross = cross / (np.abs(cross).max() or 1.0)
    U, _, Vt = np.linalg.svd(cross + _TIE_BREAK * np.eye(len(cross)))
    return U @ Vt


def separate_coincident(Y: Array, objective: Objective, error: float, guide: Guide = None) -> Array:
    """With distinct points moved apart, if they coincide to that `error`: no force would do it."""
    start = to_host(Y)
    # Coincident points follow each other along any direction, and others rarely come between.
    order = np.argsort(generator(None).standard_normal(len(start)) @ start)
    meets_next = np.abs(np.diff(start[:, order])).max(axis=0) <= error * objective.typical
    if not meets_next.any():
        return Y
    in_pile = np.r_[meets_next, False] | np.r_[False, meets_next]
    pile = np.cumsum(np.r_[0, ~meets_next])[in_pile]
    points = order[in_pile]
    # Duplicates may stay together, so they share their first one's jitter.
    original = first_within(objective.dissimilarities, points, DUPLICATE)
    mixed_piles = pile[1:][(np.diff(pile) == 0) & (np.diff(original) != 0)]
    moves = np.isin(pile, mixed_piles)
    if not moves.any():
        return Y
    jitter = np.zeros_like(start)
    jitter[:, points[moves]] = _jitter(start, objective, guide)[:, original[moves]]
    return Y + objective.device.asarray(jitter)


def expand_flat_axes(Y: Array, objective: Objective, guide: Guide) -> Array | None:
    """`Y` jittered along the axes that it lacks, which no force would open; None if it has all."""
    start = to_host(Y)
    eigenvalues, axes = np.linalg.eigh(start @ start.T)
    flat = axes[:, eigenvalues <= _FLAT**2 * eigenvalues[-1]]
    if not flat.shape[1]:
        return None
    jitter = flat @ (flat.T @ _jitter(start, objective, guide))
    original = first_within(objective.dissimilarities, np.arange(start.shape[1]), DUPLICATE)
    return Y + objective.device.asarray(jitter[:, original])


def _jitter(start: np.ndarray, objective: Objective, guide: Guide) -> np.ndarray:
    noise = generator(None).normal(0, _JITTER * objective.typical, start.shape)
    if guide is None:
        return noise
    layout = to_host(guide())
    return _JITTER * (procrustes_rotation(start @ layout.T) @ layout + noise)


def first_within(dissimilarities: Dissimilarities, points: np.ndarray, reach: float) -> np.ndarray:
    """For each of these points, the first within so many usual distances, which may be itself."""
    device = dissimilarities.device

    def first(block: slice) -> np.ndarray:
        same = dissimilarities.rows(points[block]) <= reach * dissimilarities.typical
        same |= ~off_diagonal(points[block], dissimilarities.n, device)
        return to_host(device.xp.argmax(device.asarray(same, np.int8), axis=1))

    blocks = slices(len(points), dissimilarities.height)
    return np.concatenate(map_blocks(first, blocks, device, "duplicates"))
