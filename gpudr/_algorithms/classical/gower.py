"""Gower's (1968) formula, which adds points to a map made by classical scaling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpudr._algorithms.classical.double_centering import (
    Squares,
)
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._runtime.memory import block_length


@dataclass(frozen=True)
class Gower:
    """Gower's formula: a point's coordinates are linear in its squared distances to the anchors."""

    weights: Array  # (anchors, k)
    offset: Array  # (k,)
    squares: Squares
    in_float64: bool = False  # whether the distances must be, even of float32 data

    def part(self, block: Array, weights: Array, device: Device) -> Array:
        """What the distances to some anchors add, given those anchors' weights."""
        xp, total = device.xp, 0.0
        width = max(256, block_length(device, 8 * block.shape[0], 1 << 18))
        for anchors in slices(block.shape[1], width):
            squares = self.squares.unlifted(device.asarray(block[:, anchors], np.float64))
            total = total + squares @ weights[anchors, :]
        if self.squares.lift:
            # All are lifted but the point itself, which is any one of those at distance zero.
            own = device.asarray(block == 0, np.float64)
            own /= xp.maximum(xp.sum(own, axis=1, keepdims=True), 1.0)
            total = total + self.squares.lift * ((1 - own) @ weights)
        return total

    def state(self) -> dict[str, Any]:
        return {
            "weights": to_host(self.weights),
            "offset": to_host(self.offset),
            "in_float64": self.in_float64,
            **vars(self.squares),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: Device) -> "Gower":
        squares = Squares(state["unit"], state["shift"], state["lift"])
        weights, offset = device.asarray(state["weights"]), device.asarray(state["offset"])
        return cls(weights, offset, squares, state.get("in_float64", False))
