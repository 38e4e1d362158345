"""Metric stress: the map's distances should equal the dissimilarities."""

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.dissimilarities import Dissimilarities, layers_of
from gpudr._algorithms.stress.transformations.base import Evaluation, Stress, Transformation
from gpudr._kernels.stress.panel import stress_panel
from gpudr._runtime.devices.device import Array, device_of
from gpudr._runtime.panels import Step


class Ratio(Transformation):
    """The disparities are the dissimilarities. The map's size takes up any factor between them."""

    keeps_units = True
    sorts_pairs = False

    def stress(self, dissimilarities: Dissimilarities, passes: Passes) -> Stress:
        return MetricStress(dissimilarities, passes)


class MetricStress(Stress):
    def __init__(self, dissimilarities: Dissimilarities, passes: Passes) -> None:
        self.dissimilarities = dissimilarities
        self.passes = passes

    @property
    def unit(self) -> float:
        return self.dissimilarities.unit

    def __call__(self, Y: Array) -> Evaluation:
        return sum_stress(self.passes, _add_stress, Y)

    def refit(self, Y: Array, normalize: bool = True) -> Stress:
        return self

    def best(self, Y: Array) -> Evaluation:
        return self(Y)


def kernel_axes(Y: Array, dtype: np.dtype) -> Array:
    """The map as `stress_panel` takes it, with at least two axes."""
    device = device_of(Y)
    axes = device.asarray(Y, dtype)
    return axes if Y.shape[0] > 1 else device.xp.concat([axes, 0 * axes])


def sum_stress(passes: Passes, step: Step, Y: Array) -> Evaluation:
    """One pass of a `step` that calls `stress_panel`."""
    axes = kernel_axes(Y, passes.source.dtype)
    shape = axes.shape[0] + 2, axes.shape[1]
    return Evaluation.from_sums(Y, passes.reduce(step, axes, shape, stage="stress", axis=1))


def _add_stress(panel: Array, rows: slice, out: Array, Y: Array) -> None:
    stress_panel(*layers_of(panel), rows, Y, out, device_of(out))
