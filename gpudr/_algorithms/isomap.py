"""Isomap: classical scaling of geodesics, and its extension to new points."""

from typing import Any

import numpy as np

from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.landmarks import Landmarks
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._kernels.paths.all_pairs import via_sources
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array
from gpudr._runtime.memory import block_length


def extend(paths: Geodesics, entries: Any, gower: Gower) -> Array:
    """A new point is one more source, which starts at its neighbours."""
    device = paths.device
    weights = device.take(gower.weights, paths.plan.order)
    return gower.offset + paths.map(
        entries, lambda block: gower.part(block, weights, device), weights.shape[1]
    )


def extend_by_landmarks(landmarks: Landmarks, entries: Any, gower: Gower) -> Array:
    device, Y, seeds = landmarks.device, gower.offset, Sources.of(entries)
    shape = len(seeds), gower.weights.shape[1]
    for run, rows in landmarks:

        def part(new: slice, run: slice = run, rows: Array = rows) -> Array:
            return gower.part(
                via_sources(seeds[new], rows.T, device), gower.weights[run, :], device
            )

        length = block_length(device, 8 * rows.shape[0], 1 << 20)
        Y = Y + stack_blocks(part, shape, np.float64, length, device, "triangulation")
    return Y
