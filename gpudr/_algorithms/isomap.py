"""Isomap: classical scaling of geodesics, and its extension to new points."""

from typing import Any

import numpy as np

from .._kernels.all_pairs import through
from .._kernels.seeds import Seeds
from .._runtime.backend import Array
from .._runtime.blocks import stack
from .._runtime.memory import block_length
from .landmarks import Landmarks
from .paths import Geodesics
from .scaling import Gower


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
