"""Landmark scaling (de Silva and Tenenbaum 2004): scale a few points, and triangulate all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from gpudr._algorithms.classical.corrections import Correction, corrected_squares
from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.scaling import (
    Scaling,
    classical_scaling,
    needs_float64,
    orient_scores,
    relative_eigenvalues,
    require_embedding,
)
from gpudr._algorithms.eigen.dense import dense_eigenpairs
from gpudr._algorithms.pairwise.outliers import too_small_for_float32
from gpudr._algorithms.pairwise.passes import Passes, on_workers
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.tables.precomputed import PrecomputedDistances
from gpudr._algorithms.tables.validation import Findings
from gpudr._algorithms.units import in_units, max_abs
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.job import progress
from gpudr._runtime.memory import block_length, fits, require_if_large
from gpudr._tuning import paths as tuning

_SPARE_AXES = 8
_LANDMARKS_PER_SPARE_AXIS = 16
_LEAST_CHANCE = 1e-200  # of a point that coincides with a landmark


class Landmarks:
    """The rows of a source at some of its points, stored if they fit and else computed again.

    With `spread`, the configured cluster computes them, until the `with` block ends.
    """

    def __init__(self, source: DistanceSource, count: int, *, spread: bool = False) -> None:
        self.source = source
        self.device = source.device
        row_bytes = source.n * source.dtype.itemsize
        table_bytes = 16 * count * count  # with its squares
        require_if_large(table_bytes, self.device, f"A table of {count:,} landmarks", "Use fewer")
        self.storing = fits(1.5 * count * row_bytes + table_bytes, self.device)
        self.longest = block_length(self.device, row_bytes, tuning.LANDMARK_BLOCK_BYTES)
        self.index = np.empty(0, np.int64)
        self._runs: list[tuple[slice, Array]] = []
        self._workers = on_workers(source) if spread else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._workers:
            self._workers.release()
        self._workers = None

    def _rows(self, index: np.ndarray) -> Array:
        if self._workers is None:
            return self.source.matrix(index)
        tasks = np.array_split(index, min(len(index), self._workers.thread_count()))
        return self.device.asarray(np.vstack(self._workers.map(_host_rows, tasks, "landmarks")))

    def add(self, index: np.ndarray) -> None:
        for run in slices(len(index), self.longest):
            self._add_run(index[run])

    def _add_run(self, index: np.ndarray) -> Array:
        rows = self._rows(index)
        run = slice(len(self.index), len(self.index) + len(index))
        self._runs.append((run, rows if self.storing else None))
        self.index = np.concatenate([self.index, index])
        return rows

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        """Runs of landmarks, with their rows."""
        for run, rows in self._runs:
            yield run, self._rows(self.index[run]) if rows is None else rows

    def table(self) -> PrecomputedDistances:
        values = self.device.xp.concat(
            [self.device.take(rows, self.index, axis=1) for _, rows in self]
        )
        found = Findings(top=max_abs(values, self.device))
        return PrecomputedDistances(values, "plain", found, self.source.dtype, self.device)

    def draw(self, count: int, rng: np.random.Generator) -> None:
        """In proportion to the squared distance from those before, as in k-means++.

        That reaches every cluster without dwelling on the rim, as farthest points would. Rounds
        draw up to a quarter more at once, so that threads have work to share.
        """
        n = self.source.n
        nearest = np.full(n, np.inf)
        chances = np.ones(n)
        with progress("landmarks") as report:
            while len(self.index) < count:
                size = min(2 * max(1, len(self.index) // 8), count - len(self.index))
                # The least exponential variates at these rates are a sample without replacement.
                variates = rng.standard_exponential(n) / (chances + _LEAST_CHANCE)
                variates[self.index] = np.inf
                drawn = np.sort(np.argpartition(variates, size - 1)[:size])
                for run in slices(size, self.longest):
                    rows = self._add_run(drawn[run])
                    np.minimum(nearest, to_host(self.device.xp.min(rows, axis=0)), out=nearest)
                chances = (nearest / (nearest.max() or 1.0)) ** 2
                report(len(self.index) / count)


def _host_rows(source: DistanceSource, index: np.ndarray) -> np.ndarray:
    return to_host(source.matrix(index))


def landmarks_at(source: DistanceSource, index: np.ndarray) -> Landmarks:
    landmarks = Landmarks(source, len(index))
    landmarks.add(index)
    return landmarks


def scale_distances(
    source: DistanceSource,
    k: int,
    n_landmarks: int | None,
    correction: Correction | None,
    rng: np.random.Generator,
) -> tuple[Scaling, Landmarks | None]:
    """Classical scaling, exact or from so many landmarks."""
    rounded_to = None
    if too_small_for_float32(source):
        rounded_to = source.dtype
        source = source.in_float64()
    if n_landmarks is None:
        with Passes(source, spread=True) as passes:
            squares = corrected_squares(passes, correction, rng, rounded_to)
            return classical_scaling(passes, k, rng, squares, rounded_to), None
    return landmark_scaling(source, k, n_landmarks, correction, rng, rounded_to, spread=True)


def landmark_scaling(
    source: DistanceSource,
    k: int,
    n_landmarks: int,
    correction: Correction | None,
    rng: np.random.Generator,
    rounded_to: np.dtype | None = None,
    *,
    spread: bool = False,
) -> tuple[Scaling, Landmarks]:
    with Landmarks(source, n_landmarks, spread=spread) as landmarks:
        landmarks.draw(n_landmarks, rng)
        scaling = _triangulate(landmarks, k, correction, rng, rounded_to)
    if needs_float64(source, relative_eigenvalues(scaling)):
        index = landmarks.index
        spread = spread and source.recipe() is not None  # with no second warning
        with Landmarks(source.in_float64(), n_landmarks, spread=spread) as landmarks:
            landmarks.add(index)
            scaling = _triangulate(landmarks, k, correction, rng, source.dtype)
    return scaling, landmarks


def _triangulate(
    landmarks: Landmarks,
    k: int,
    correction: Correction | None,
    rng: np.random.Generator,
    rounded_to: np.dtype | None,
) -> Scaling:
    """The landmarks' main axes are not quite those of all the points. So a few more are
    triangulated, as many as the landmarks fix well, and the points then choose their own.
    """
    device = landmarks.device
    n = landmarks.source.n
    require_embedding(n, k, 6, device)
    table = landmarks.table()
    passes = Passes(table)
    squares = corrected_squares(passes, correction, rng, rounded_to)
    n_axes = k + min(_SPARE_AXES, table.n // _LANDMARKS_PER_SPARE_AXIS)
    of_landmarks = classical_scaling(passes, n_axes, rng, squares, rounded_to)
    gower = of_landmarks.gower
    Y = device.zeros((n, n_axes))
    for run, rows in landmarks:

        def add(points: slice, run: slice = run, rows: Array = rows, Y: Array = Y) -> None:
            Y[points, :] += gower.part(rows[:, points].T, gower.weights[run, :])

        length = block_length(device, 8 * (rows.shape[0] + n_axes))
        map_blocks(add, slices(n, length), device, "triangulation")
    mean = device.xp.mean(Y, axis=0)
    Y = in_units(Y - mean, squares.unit)
    axes = dense_eigenpairs(Y.T @ Y, np.dtype(np.float64), device)
    values = np.where(axes.values > axes.noise, axes.values, 0.0)
    Y, rotation = orient_scores(Y @ axes.vectors, np.sqrt(values), k, table.dtype, device)
    rotation = axes.vectors @ rotation
    return replace(
        of_landmarks,
        embedding=Y * squares.unit,
        eigenvalues=values[:k] * squares.unit * squares.unit,
        shares=of_landmarks.shares[:k],
        gower=Gower(gower.weights @ rotation, -(mean @ rotation), squares, rounded_to is not None),
        n_nonpositive=max(0, of_landmarks.n_nonpositive - (n_axes - k)),
    )
