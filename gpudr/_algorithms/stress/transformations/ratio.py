"""Metric stress: the map's distances should equal the dissimilarities."""

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.transformations.base import Evaluation, Stress, Transformation
from gpudr._kernels.stress.panel import stress_panel
from gpudr._runtime.devices.device import Array, device_of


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

    def __call__(self, Y: Array) -> Evaluation:
        axes = kernel_axes(Y, self.dissimilarities.dtype)
        shape = axes.shape[0] + 2, axes.shape[1]
        sums = self.passes.reduce(_add_stress, axes, shape, stage="stress", axis=1)
        return Evaluation.from_sums(Y, sums)

    def refit(self, Y: Array, normalize: bool = True) -> Stress:
        return self

    def best(self, Y: Array) -> Evaluation:
        return self(Y)


def kernel_axes(Y: Array, dtype: np.dtype) -> Array:
    """The map as `stress_panel` takes it, with at least two axes."""
    device = device_of(Y)
    axes = device.asarray(Y, dtype)
    return axes if Y.shape[0] > 1 else device.xp.concat([axes, 0 * axes])


def _add_stress(panel: Array, rows: slice, out: Array, Y: Array) -> None:
    if panel.ndim == 3:
        stress_panel(panel[0, ...], panel[1, ...], rows, Y, out, device_of(out))
    else:
        stress_panel(panel, None, rows, Y, out, device_of(out))
