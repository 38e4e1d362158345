"""Squared distances of points whose coordinates take few, evenly spaced values, as 8-bit pixels do.

Counted in steps, such coordinates are small integers. A float32 product of those is exact, and
takes half the time of one in float64, or far less on most GPUs.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._runtime.blocks import slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning

_MOST_STEPS = 128  # either way from the middle
_EXACT_TERMS = 2**24 // _MOST_STEPS**2  # whose sum float32 holds exactly
_ROUNDING = 2.0**-42  # of a step: a few roundings of the largest coordinate, as by pixels / 255
_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class Lattice:
    steps: Array  # (n, d), whole numbers in float32
    norms: Array  # their squared lengths, in float64
    spacing: float
    device: Device

    def squared_distances(self, rows: slice | np.ndarray, columns: slice) -> Array:
        twice = 2 * self.device.take(self.steps, rows)
        squares = self.device.take(self.norms, rows)[:, None] + self.norms[columns]
        for terms in slices(twice.shape[1], _EXACT_TERMS):
            squares -= twice[:, terms] @ self.steps[columns, terms].T
        squares *= self.spacing**2
        return squares


def find_lattice(points: Array, device: Device) -> Lattice | None:
    """Some rows of these float64 points suggest one, and all must then lie on it."""
    xp = device.xp
    n, d = points.shape
    values = np.unique(to_host(points[:: max(1, n // _SAMPLED_ROWS), :]))
    span = values[-1] - values[0]
    least_gap = np.diff(values).min(initial=math.inf)
    if not 0 < span <= 2 * _MOST_STEPS * least_gap:
        return None
    n_steps = round(span / least_gap)
    spacing = float(span / n_steps)
    middle = math.ceil(n_steps / 2)

    def in_steps(rows: slice) -> Array:
        exact = (points[rows, :] - float(values[0])) / spacing - middle
        whole = xp.clip(xp.round(exact), -_MOST_STEPS, _MOST_STEPS)
        return xp.where(xp.abs(exact - whole) <= _ROUNDING, whole, math.nan)

    length = block_length(device, 8 * d, tuning.CACHED_BYTES)
    steps = stack_blocks(in_steps, (n, d), np.float32, length, device, "distances")
    parts = (xp.vecdot(steps[:, terms], steps[:, terms]) for terms in slices(d, _EXACT_TERMS))
    norms = sum(device.asarray(part, np.float64) for part in parts)
    return Lattice(steps, norms, spacing, device) if math.isfinite(xp.sum(norms)) else None
