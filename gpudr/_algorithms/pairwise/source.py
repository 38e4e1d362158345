"""A source of distances: a symmetric matrix that is visited in blocks and need not exist."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpudr._algorithms.units import max_abs
from gpudr._runtime.blocks import even_length, slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import block_length
from gpudr._runtime.panels import BlockCache, fold_panels, release_workers

Step = Callable[..., None]


class DistanceSource:
    """Subclasses give `rows` and `_panel`, and `recipe` if they can go to a cluster."""

    layers: tuple[int, ...] = ()  # leading axes of a panel
    worth_caching = True
    by_column = False  # how a panel lies in memory
    is_view = False  # whether a panel is only a view of the caller's array
    missing = False  # whether some distances are NaN

    def __init__(self, n: int, dtype: np.dtype, device: Device) -> None:
        self.n, self.dtype, self.device = n, dtype, device
        self._store: BlockCache | None = None
        self.on_workers: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def rows(self, index: Any) -> Array:
        """Whole rows, by a slice or by an array of indices on the host."""
        raise NotImplementedError

    def _panel(self, rows: slice) -> Array:
        """These rows up to the diagonal: at least ``rows.stop`` columns."""
        raise NotImplementedError

    def in_float64(self) -> "DistanceSource":
        """The same distances, computed in float64."""
        raise NotImplementedError

    def recipe(self) -> Callable[[Device], "DistanceSource"] | None:
        """A picklable function that builds this source elsewhere, if that takes no n x n array."""
        return None

    @property
    def precision(self) -> np.dtype:
        """The dtype to which the distances have been rounded."""
        return self.dtype

    @cached_property
    def height(self) -> int:
        """Rows in a block."""
        # A view costs no memory, and each block costs a turn at the interpreter's lock.
        longest = block_length(
            self.device, self.n * self.dtype.itemsize, 1 << (25 if self.is_view else 22)
        )
        return even_length(self.n, longest, self.device)

    def keep(self, share: float) -> None:
        """From now on store each panel when it is first computed, if that `share` of them fits."""
        if self.worth_caching and self._store is None:
            entries = share * self.n * (self.n + min(self.height, self.n)) / 2
            self._store = BlockCache.if_it_fits(
                math.prod(self.layers) * entries, self.dtype, self.device
            )

    def keep_all(self) -> None:
        self.keep(1.0)

    def release(self) -> None:
        """Give up what is stored, here and on a cluster's workers."""
        self._store = None
        release_workers(self)

    def panel(self, rows: slice) -> Array:
        if self._store is None:
            return self._panel(rows)
        key = rows.start, rows.stop
        return self._store.get(key, lambda: self._panel(rows)[..., : rows.stop], self.by_column)

    def fold(
        self, step: Step, shape: tuple[int, ...], *args: Any, stage: str, reuse: bool = False
    ) -> Array:
        """A float64 array of `shape`, after ``step(panel, rows, out, *args)`` for every panel.

        A step adds to `out`, and must be a module-level function so that it can go to a worker.
        With `reuse`, more passes will follow, so panels are stored if they fit.
        """
        return fold_panels(self, step, shape, args, stage, reuse)

    def matrix(self, index: np.ndarray | None = None) -> Array:
        """Many rows, or all, computed in blocks."""
        chosen = np.arange(self.n) if index is None else index
        shape = len(chosen), self.n
        return stack_blocks(
            lambda part: self.rows(part if index is None else chosen[part]),
            shape,
            self.dtype,
            self.height,
            self.device,
            "distances",
        )

    @cached_property
    def extent(self) -> float:
        """About the largest distance: at least half of it, by the triangle inequality."""
        return max_abs(self.rows(slice(0, 1)), self.device)

    def panels(self) -> list[slice]:
        return slices(self.n, self.height)


def off_diagonal(rows: Any, width: int, device: Device) -> Array:
    """A mask for the first `width` columns of these rows."""
    index = (
        device.arange(rows.start, rows.stop) if isinstance(rows, slice) else device.asarray(rows)
    )
    return index[:, None] != device.arange(0, width)[None, :]
