"""One pass over a symmetric matrix on this machine, and the panels that are kept for the next.

A panel is a block of rows up to the diagonal, so the panels together hold every pair once.
"""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from gpudr._runtime.blocks import accumulate, even_length, map_blocks, slices
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.job import progress
from gpudr._runtime.memory import aligned_zeros, block_length, fits, memory_limit
from gpudr._tuning import runtime as tuning

# Called as step(panel, rows, out, vectors), and adds to `out`. It is pickled to go to a worker.
Step = Callable[[Array, slice, Array, Array], None]

_ROOM_FOR_A_PASS = 1.25  # times the cache: the rest is for the blocks and vectors of a pass
_BYTES_PER_POINT = 4096  # of a fit's graph, tiles and vectors
_ROOM_FOR_FIRST_PANELS = 1 / 8  # of a cache that is too small: they are short, but as slow to find


class PanelSource(Protocol):
    """All that a pass needs of a matrix."""

    n: int
    dtype: np.dtype
    device: Device
    n_layers: int = 1  # a panel of several layers has them as its first axis
    by_column: bool = False  # how a panel lies in memory
    worth_caching: bool = True
    worth_caching_in_part: bool = False

    @property
    def height(self) -> int:
        """The number of rows in a panel."""

    def panel(self, rows: slice) -> Array:
        """These rows, with at least ``rows.stop`` columns."""

    def panels(self) -> list[slice]:
        return slices(self.n, self.height)

    def recipe(self) -> "Callable[[Device], PanelSource] | None":
        """A picklable function that builds this source elsewhere, if that takes no n x n array."""
        return None

    def rough(self) -> "PanelSource":
        """A quicker source of the same matrix, to float32's precision, if there is one."""
        return self

    def prefill(self, cache: "PanelCache") -> None:
        """Store panels now, if that is quicker than computing each by itself."""
        return None


def panel_height(source: PanelSource, is_view: bool) -> int:
    size = tuning.VIEW_BLOCK_BYTES if is_view else tuning.BLOCK_BYTES
    longest = block_length(source.device, source.n * source.dtype.itemsize, size)
    return even_length(source.n, longest, source.device)


@dataclass(frozen=True)
class LastPanels:
    """The stored panels of all rows from `start` on."""

    start: int
    buffer: Array
    offsets: np.ndarray  # of each panel in `buffer`


def _entries(panels: list[slice]) -> int:
    return sum((rows.stop - rows.start) * rows.stop for rows in panels)


class PanelCache:
    """Panels in one allocation, which the system backs with large pages: far fewer faults."""

    def __init__(self, source: PanelSource, entries: int) -> None:
        self.source = source
        self._buffer = source.device.empty(entries, source.dtype)
        self._used = 0
        self._panels: dict[tuple[int, int], Array] = {}
        self._offsets: dict[int, int] = {}  # by the first row
        self._find: Callable[[slice], Array] = source.panel
        self._lock = threading.Lock()

    @classmethod
    def if_it_fits(cls, source: PanelSource, share: float = 1.0) -> "PanelCache | None":
        """With room for that `share` of the panels, or for what fits if a part is of use."""
        if not source.worth_caching:
            return None
        triangle = source.n * (source.n + min(source.height, source.n)) / 2
        entries = math.ceil(share * source.n_layers * triangle)
        entry_bytes = _ROOM_FOR_A_PASS * source.dtype.itemsize
        if fits(entries * entry_bytes, source.device):
            return cls(source, entries)
        # A part would always fill the limit, so what is linear in n must be counted first.
        room = memory_limit(source.device) - _BYTES_PER_POINT * source.n
        if source.worth_caching_in_part and room > 0:
            return cls(source, int(room / entry_bytes))
        return None

    def fill_from_last(self, find: Callable[..., Array], wave_length: int) -> None:
        """Store waves of panels while they fit, each as ``find(rows, known=LastPanels(...))``.

        Only earlier waves are known, so that rounding does not depend on the threads' timing.
        """
        source = self.source
        panels = source.panels()
        known = LastPanels(source.n, self._buffer, np.empty(0, np.int64))
        room = self._buffer.shape[0]
        if _entries(panels) > room:
            room *= 1 - _ROOM_FOR_FIRST_PANELS
        with progress("paths") as report:
            for wave in reversed(slices(len(panels), wave_length)):
                self._find = partial(find, known=known)
                if self._used + _entries(panels[wave]) > room:
                    break
                map_blocks(self.panel, panels[wave], source.device, "paths")
                offsets = np.array([self._offsets[rows.start] for rows in panels[wave.start :]])
                known = LastPanels(panels[wave.start].start, self._buffer, offsets)
                report(self._used / room)

    def panel(self, rows: slice) -> Array:
        stored = self._panels.get((rows.start, rows.stop))
        return self._store(rows, self._find(rows)) if stored is None else stored

    def _store(self, rows: slice, panel: Array) -> Array:
        """Returns the stored copy or, if there is no room left, the panel itself."""
        panel = panel[..., : rows.stop]
        in_memory = panel.T if self.source.by_column else panel
        with self._lock:
            start = self._used
            self._used = stop = start + math.prod(panel.shape)
        if stop > self._buffer.shape[0]:
            return panel
        copy = self.source.device.xp.reshape(self._buffer[start:stop], in_memory.shape)
        copy[...] = in_memory
        self._offsets[rows.start] = start
        self._panels[rows.start, rows.stop] = copy.T if self.source.by_column else copy
        return self._panels[rows.start, rows.stop]


def reduce_panels(
    source: PanelSource,
    cache: PanelCache | None,
    panels: list[slice],
    step: Step,
    vectors: Array,
    shape: tuple[int, ...],
    stage: str,
) -> Array:
    """A float64 array of `shape`, to which `step` has added each of these panels."""
    device = source.device
    # CuPy's pool can reuse a block for a smaller panel, but not for a larger one.
    largest_first = device.is_gpu
    totals = accumulate(
        lambda out, rows: step((cache or source).panel(rows), rows, out, vectors),
        panels[::-1] if largest_first else panels,
        lambda: aligned_zeros(shape, device),
        device,
        stage,
        growth=0.5 if largest_first else 2,
    )
    for other in totals[1:]:
        totals[0] += other
    return totals[0]
