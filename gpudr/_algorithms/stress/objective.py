"""The objective that a solver sees, under any transformation."""

from functools import cached_property

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.transformations.base import Transformation
from gpudr._runtime.devices.device import Array, device_of


class Objective:
    """The stress to minimize, the scale of its maps, and a safe `step`.

    ``Y - step * gradient`` never raises the stress. With equal weights it is the Guttman
    transform. Otherwise it minimizes a looser majorizer, which needs no pseudo-inverse.
    """

    def __init__(
        self, dissimilarities: Dissimilarities, passes: Passes, transformation: Transformation
    ) -> None:
        self.dissimilarities = dissimilarities
        self.passes = passes  # shared with the classical start
        self.transformation = transformation
        self.device = dissimilarities.device
        self.stress = transformation.stress(dissimilarities, passes)
        # The disparities' usual size, and about the largest.
        keeps_units = transformation.keeps_units
        self.typical = dissimilarities.typical if keeps_units else 1.0
        self.extent = dissimilarities.extent if keeps_units else 2.0

    @cached_property
    def step(self) -> Array | float:
        n = self.dissimilarities.n
        if not self.dissimilarities.weighted:
            return 1 / n
        degrees = self.passes.reduce(_add_weights, self.device.full(n, 1.0), (n,), stage="weights")
        # The weights' Laplacian is at most twice its diagonal.
        return 0.5 / self.device.xp.where(degrees > 0, degrees, np.inf)


def _add_weights(panel: Array, rows: slice, out: Array, ones: Array) -> None:
    xp = device_of(out).xp
    out[rows] += xp.sum(panel[1, ...], axis=1, dtype=xp.float64)
    out[: rows.start] += xp.sum(panel[1, :, : rows.start], axis=0, dtype=xp.float64)
