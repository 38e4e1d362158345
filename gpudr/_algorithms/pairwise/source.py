"""A source of distances: a symmetric matrix that is visited in blocks and need not exist."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from gpudr._algorithms.units import max_abs
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.panels import PanelSource, panel_height

Index = slice | np.ndarray  # of rows; an array is on the host
Recipe = Callable[[Device], "DistanceSource"]


class DistanceSource(PanelSource, Protocol):
    """A source never changes, and its `rows` and `panel` number the points alike.

    It must give `rows` and `in_float64`. It may override the rest with something quicker.
    """

    is_view: bool = False  # whether a panel is only a view of an array that exists anyway
    missing: bool = False  # whether some distances are NaN

    def rows(self, index: Index) -> Array:
        """Whole rows."""

    def in_float64(self) -> "DistanceSource":
        """The same distances, computed in float64."""

    def panel(self, rows: slice) -> Array:
        return self.rows(rows)

    def recipe(self) -> Recipe | None:
        return None

    def reordered(self) -> tuple[PanelSource, np.ndarray | None]:
        """The same panels in the order that is quickest, and each point's number here."""
        return self, None

    @property
    def precision(self) -> np.dtype:
        """The dtype to which the distances have been rounded."""
        return self.dtype

    @cached_property
    def height(self) -> int:
        return panel_height(self, self.is_view)

    @cached_property
    def extent(self) -> float:
        """About the largest distance: at least half of it, by the triangle inequality."""
        return max_abs(self.rows(slice(0, 1)), self.device)

    def matrix(self, index: np.ndarray | None = None) -> Array:
        """Many rows, or all, computed in blocks."""

        def block(rows: slice) -> Array:
            return self.rows(rows if index is None else index[rows])

        shape = self.n if index is None else len(index), self.n
        return stack_blocks(block, shape, self.dtype, self.height, self.device, "distances")


def off_diagonal(rows: Index, width: int, device: Device) -> Array:
    """A mask for the first `width` columns of these rows."""
    if isinstance(rows, slice):
        return device.arange(rows.start, rows.stop)[:, None] != device.arange(0, width)
    return device.asarray(rows)[:, None] != device.arange(0, width)
