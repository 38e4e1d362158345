"""Classical MDS of any distances, and what a model keeps of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpudr._algorithms.classical.corrections import Correction
from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.landmarks import landmarks_at, scale_distances
from gpudr._algorithms.classical.lost_axes import explain_lost_axes
from gpudr._algorithms.classical.scaling import Scaling, goodness_of_fit, whole_spectrum
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.points import FittedPoints, cross_distances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device
from gpudr._runtime.inputs.input import Input
from gpudr._tuning import runtime as tuning

# By which a table's spectrum may differ from the fit's, before the table counts as changed.
_RELATIVE_CHANGE = 1e-3
_ABSOLUTE_CHANGE = 1e-6


def fit_classical(
    dissimilarities: DistanceInput,
    n_components: int | None,
    n_landmarks: int | None,
    correction: Correction | None,
    rng: np.random.Generator,
    device: Device,
) -> tuple["ClassicalModel", Scaling]:
    """Without `n_components`, every axis whose eigenvalue is positive."""
    points = dissimilarities.own_points()
    source = dissimilarities.source(device, points=points)
    k = n_components or source.n
    scaling, landmarks = scale_distances(source, k, n_landmarks, correction, rng)
    if n_components is None:
        scaling = replace(scaling, n_nonpositive=0)  # none of those was asked for
    scaling = explain_lost_axes(scaling, source, dissimilarities.points)
    if n_components is None:
        k = max(1, int(np.sum(scaling.shares > 0)))
        scaling = scaling.leading(k, k)
    spectrum = scaling.spectrum
    model = ClassicalModel(
        points,
        source.dtype,
        scaling.gower.on(HOST),
        landmarks.index if landmarks else None,
        scaling.shares,
        None if spectrum is None else goodness_of_fit(spectrum, k),
    )
    return model, scaling


@dataclass(frozen=True)
class ClassicalModel:
    points: FittedPoints | None  # None if the distances were precomputed
    dtype: np.dtype
    gower: Gower
    landmarks: np.ndarray | None
    explained_variance_ratio: np.ndarray
    goodness_of_fit: tuple[float, float] | None  # None until the whole spectrum is known

    @cached_property
    def _anchors(self) -> FittedPoints | None:
        """The points that Gower's formula measures from."""
        if self.points is None or self.landmarks is None:
            return self.points
        return self.points.take(self.landmarks)

    def transform_work(self, data: Input) -> float:
        n_new, n_features = data.shape
        return n_new * len(self.gower.weights) * (tuning.GOWER_WORK + n_features)

    def transform(self, data: Input, device: Device) -> Array:
        gower = self.gower.on(device)
        cross = cross_distances(data.values, self._anchors, gower.dtype_for(self.dtype), device)

        def block(rows: slice) -> Array:
            distances = cross.rows(rows)
            if self.points is None and self.landmarks is not None:
                distances = device.take(distances, self.landmarks, axis=1)
            return gower.part(distances, gower.weights) + gower.offset

        shape = cross.m, gower.weights.shape[1]
        return stack_blocks(block, shape, np.float64, cross.height, device, "transform")

    def measure_goodness_of_fit(self, source: DistanceSource) -> tuple[float, float]:
        """From the whole spectrum of the fitted distances, or of the landmarks' own table."""
        if self.landmarks is not None:
            source = landmarks_at(source, self.landmarks).table()
        spectrum = whole_spectrum(source, self.gower.squares)
        fitted = self.explained_variance_ratio
        ratios = spectrum[: len(fitted)] / (spectrum.sum() or 1.0)
        if not np.allclose(ratios, fitted[: len(ratios)], _RELATIVE_CHANGE, _ABSOLUTE_CHANGE):
            raise ValueError("The precomputed matrix has changed since the fit. Fit again.")
        return goodness_of_fit(spectrum, len(fitted))
