"""Metric stress: the sum over pairs of w (d - δ)², for embedded d and given δ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.dissimilarities import (
    Dissimilarities,
)
from gpudr._kernels.stress.panel import stress_panel
from gpudr._runtime.devices.device import Array, Device, device_of, to_host


@dataclass
class Evaluation:
    """An embedding `Y`, held by coordinate as (k, n), and how well it fits."""

    Y: Array
    stress: float
    norm: float  # the sum of w d²
    gradient: Array  # half of it
    per_point: Array  # sums to twice the stress

    @classmethod
    def of(cls, Y: Array, out: Array) -> "Evaluation":
        k, xp = Y.shape[0], device_of(Y).xp
        twice, norm = to_host(xp.sum(out[-2:, :], axis=1)).tolist()
        return cls(Y, twice / 2, norm, out[:k, :], out[-2, :])


class MetricStress:
    """The `Objective` whose targets are the distances."""

    def __init__(self, targets: Dissimilarities, passes: Passes) -> None:
        self.passes = passes
        self.device = targets.device
        self.dtype = targets.dtype
        self.extent = targets.extent
        self.typical = targets.typical
        self.weighted = targets.weighted
        self.step: Any = 1 / targets.n
        if targets.weighted:
            ones = self.device.full(targets.n, 1.0)
            degrees = passes.reduce(_add_weights, ones, ones.shape, stage="weights")
            self.step = safe_step(degrees, self.device)

    def refit(self, Y: Array) -> bool:
        return False

    def best(self, Y: Array) -> Evaluation:
        return self(Y)

    def __call__(self, Y: Array) -> Evaluation:
        cast = self.device.asarray(Y, self.dtype)
        if Y.shape[0] == 1:
            cast = self.device.xp.concat([cast, 0 * cast])
        shape = cast.shape[0] + 2, cast.shape[1]
        return Evaluation.of(
            Y, self.passes.reduce(_add_stress, cast, shape, stage="stress", axis=1)
        )


def safe_step(degrees: Array, device: Device) -> Array:
    # The weights' Laplacian is at most twice its diagonal.
    return 0.5 / device.xp.where(degrees > 0, degrees, np.inf)


def _add_stress(panel: Array, rows: slice, out: Array, Y: Array) -> None:
    targets, weights = (panel[0, ...], panel[1, ...]) if panel.ndim == 3 else (panel, None)
    stress_panel(targets, weights, rows, Y, out, device_of(out))


def _add_weights(panel: Array, rows: slice, out: Array, ones: Array) -> None:
    xp = device_of(out).xp
    out[rows] += xp.sum(panel[1, ...], axis=1, dtype=xp.float64)
    out[: rows.start] += xp.sum(panel[1, :, : rows.start], axis=0, dtype=xp.float64)
