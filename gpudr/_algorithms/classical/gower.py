"""Gower's (1968) formula, which adds points to a map made by classical scaling."""

from dataclasses import dataclass, replace

import numpy as np

from gpudr._algorithms.classical.double_centering import Squares
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, device_of
from gpudr._runtime.memory import block_length
from gpudr._tuning import eigen as tuning


@dataclass(frozen=True)
class Gower:
    """A point's coordinates are linear in its squared distances to the anchors."""

    weights: Array  # (anchors, k)
    offset: Array  # (k,)
    squares: Squares
    in_float64: bool = False  # whether the distances must be, even of float32 data

    def part(self, block: Array, weights: Array) -> Array:
        """What the distances to some anchors add, given those anchors' weights."""
        device = device_of(weights)
        xp = device.xp
        total = 0.0
        width = block_length(device, 8 * block.shape[0], tuning.GOWER_TILE_BYTES)
        for anchors in slices(block.shape[1], max(width, tuning.GOWER_TILE_COLUMNS)):
            squares = self.squares.without_constant(device.asarray(block[:, anchors], np.float64))
            total = total + squares @ weights[anchors, :]
        if self.squares.lift:
            # A point has no constant term with itself: any one of the anchors at distance zero.
            is_self = device.asarray(block == 0, np.float64)
            is_self /= xp.maximum(xp.sum(is_self, axis=1, keepdims=True), 1.0)
            total = total + self.squares.lift * ((1 - is_self) @ weights)
        return total

    def on(self, device: Device) -> "Gower":
        weights = device.asarray(self.weights)
        return replace(self, weights=weights, offset=device.asarray(self.offset))

    def dtype_for(self, data: np.dtype) -> np.dtype:
        """The dtype in which the distances of such data must be computed."""
        return np.dtype(np.float64) if self.in_float64 else data
