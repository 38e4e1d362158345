"""Isomap: classical scaling of geodesics, and its extension to new points."""

from typing import Any

import numpy as np

from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.landmarks import Landmarks
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._kernels.paths.all_pairs import through
from gpudr._kernels.paths.sources import Seeds
from gpudr._runtime.blocks import stack
from gpudr._runtime.devices.device import Array
from gpudr._runtime.memory import block_length


def extend(paths: Geodesics, entries: Any, gower: Gower) -> Array:
    """A new point is one more source, which starts at its neighbours."""
    place = paths.place
    weights = place.take(gower.weights, paths.plan.order)
    return gower.offset + paths.map(
        entries, lambda block: gower.part(block, weights, place), weights.shape[1]
    )


def extend_by_landmarks(landmarks: Landmarks, entries: Any, gower: Gower) -> Array:
    place, Y, seeds = landmarks.place, gower.offset, Seeds.of(entries)
    shape = len(seeds), gower.weights.shape[1]
    for run, rows in landmarks:

        def part(new: slice, run: slice = run, rows: Array = rows) -> Array:
            return gower.part(through(seeds[new], rows.T, place), gower.weights[run, :], place)

        length = block_length(place, 8 * rows.shape[0], 1 << 20)
        Y = Y + stack(part, shape, np.float64, length, place, "triangulation")
    return Y
