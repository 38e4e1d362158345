"""Data whose values are evenly spaced: counts, ratings, or pixels in any unit.

Counted in steps, such values are small integers. A float32 product of those is exact, and takes
half the time of one in float64, or far less on most GPUs.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudr._kernels.array_ops import extremes
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning

EXACT = 2**24  # float32 holds every integer up to this
_ROUNDING = 2.0**-42  # of a step: a few roundings of the largest value, as by pixels / 255


class Lattice(NamedTuple):
    origin: Array  # one of its points, or the value of all that point's coordinates
    spacing: float

    def moved(self, steps: Array) -> "Lattice":
        return Lattice(self.origin + steps * self.spacing, self.spacing)

    def steps(self, X: Array, device: Device) -> Array:
        """From the origin, in float32. Blocks of rows that are not on the lattice are NaN."""

        def block(rows: slice) -> Array:
            exact = device.asarray(X[rows, :], np.float64) - self.origin
            if self.spacing != 1:
                exact *= 1 / self.spacing
            whole = device.xp.round(exact)
            exact -= whole
            least, most = extremes(exact, device)
            return whole if least >= -_ROUNDING and most <= _ROUNDING else whole * math.nan

        length = block_length(device, 8 * X.shape[1], tuning.LATTICE_BYTES)
        with np.errstate(over="ignore", invalid="ignore"):
            return stack_blocks(block, X.shape, np.float32, length, device, "distances")


def suggest_lattice(sample: np.ndarray, most_steps: int) -> Lattice | None:
    """By the least gap between these values, with its origin in their middle."""
    values = np.unique(sample).astype(np.float64)
    span = values[-1] - values[0]
    least_gap = np.diff(values).min(initial=math.inf)
    if not 0 < span <= most_steps * least_gap < math.inf:
        return None
    n_steps = round(span / least_gap)
    return Lattice(float(values[0]), float(span / n_steps)).moved(math.ceil(n_steps / 2))
