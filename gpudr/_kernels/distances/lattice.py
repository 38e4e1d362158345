"""Exact squared distances, by float32 products, of points on a small lattice, as 8-bit pixels."""

from dataclasses import dataclass

import numpy as np

from gpudr._kernels.array_ops import extremes
from gpudr._kernels.lattice import EXACT, Lattice, suggest_lattice
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, to_host

_MOST_STEPS = 128  # either way from the middle
_EXACT_TERMS = EXACT // _MOST_STEPS**2  # whose sum float32 holds exactly
_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class LatticePoints:
    lattice: Lattice
    steps: Array  # (n, d), whole numbers in float32
    norms: Array  # their squared lengths, in float64
    device: Device

    def squared_distances(
        self, rows: slice | np.ndarray, others: "LatticePoints", columns: slice
    ) -> Array:
        twice = 2 * self.device.take(self.steps, rows)
        squares = self.device.take(self.norms, rows)[:, None] + others.norms[columns]
        for terms in slices(twice.shape[1], _EXACT_TERMS):
            squares -= twice[:, terms] @ others.steps[columns, terms].T
        squares *= self.lattice.spacing**2
        return squares


def find_lattice(points: Array, device: Device) -> LatticePoints | None:
    """Some rows of these float64 points suggest one, and all must then lie on it."""
    sample = to_host(points[:: max(1, points.shape[0] // _SAMPLED_ROWS), :])
    lattice = suggest_lattice(sample, 2 * _MOST_STEPS)
    return on_lattice(points, lattice, device) if lattice else None


def on_lattice(points: Array, lattice: Lattice, device: Device) -> LatticePoints | None:
    steps = lattice.steps(points, device)
    least, most = extremes(steps, device)
    if not (least >= -_MOST_STEPS and most <= _MOST_STEPS):
        return None
    runs = (steps[:, terms] for terms in slices(steps.shape[1], _EXACT_TERMS))
    norms = sum(device.asarray(device.xp.vecdot(run, run), np.float64) for run in runs)
    return LatticePoints(lattice, steps, norms, device)
