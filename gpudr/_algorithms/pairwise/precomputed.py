"""Precomputed tables as people hold them: square, half filled or condensed, and slightly off."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.source import Distances
from gpudr._algorithms.pairwise.validation import Findings, Layout, Scan
from gpudr._kernels.array_ops import runs
from gpudr._kernels.subnormal import cast
from gpudr._runtime.devices.device import HOST, Array, Place, dtype_of, place_of
from gpudr._runtime.inputs.read import Input, check_labels, read_points
from gpudr._runtime.memory import block_length


class Table(Distances):
    """The caller's own array, read in blocks.

    `layout` is "plain" if its rows serve as they are, "average" if they need the mean with the
    columns, "lower" or "upper" if only that triangle is filled, or "condensed".
    """

    def __init__(
        self, values: Array, layout: Layout, found: Findings, dtype: np.dtype, place: Place
    ) -> None:
        n = values.shape[0] if values.ndim == 2 else _side(values.shape[0])
        super().__init__(n, dtype, place)
        self.values = values
        self.layout = layout
        self.found = found
        self.home = place_of(values)
        self.missing = found.missing
        self.extent = found.top
        as_it_is = layout == "plain" and not found.below_zero and dtype_of(values) == dtype
        self.in_place = as_it_is and self.home == place
        # One transfer in place of one for each pass; otherwise the table is never copied.
        self.worth_keeping = self.home != place
        self.by_column = layout == "condensed"

    @cached_property
    def height(self) -> int:
        if self.layout != "condensed":
            return super().height
        # Tall, for long runs; and sized for the vector's own device, which holds their indices.
        return block_length(self.home, 8 * self.n, min(1024 * self.n, 1 << 25))

    def in_float64(self) -> Distances:
        return Table(self.values, self.layout, self.found, np.dtype(np.float64), self.place)

    def rows(self, index: Any) -> Array:
        return self._cleaned(self._read(index, slice(0, self.n)))

    def _cleaned(self, block: Array) -> Array:
        return _not_below_zero(block, self.place) if self.found.below_zero else block

    def _panel(self, rows: slice) -> Array:
        if self.layout != "condensed" or rows.start == 0:
            return self._cleaned(self._read(rows, slice(0, self.n if self.in_place else rows.stop)))
        # Left of the diagonal, each column is one run of the vector.
        home, height = self.home, rows.stop - rows.start
        starts = self._start(home.arange(0, rows.stop)) + rows.start
        starts[rows] = 0
        columns = cast(runs(self.values, starts, height, home), self.dtype, self.place)
        columns[rows, :] = self._read(rows, rows)
        return self._cleaned(columns).T

    def _start(self, i: Array) -> Array:
        """In a condensed table, the pair (i, j) with i < j is at this plus j."""
        return i * (2 * self.n - i - 3) // 2 - 1

    def _entries(self, at: Array) -> Array:
        xp = self.home.xp
        entries = self.home.take(self.values, xp.reshape(at, (-1,)))
        return cast(xp.reshape(entries, at.shape), self.dtype, self.place)

    def _read(self, index: Any, columns: slice) -> Array:
        home, place, xp = self.home, self.place, self.place.xp

        def across(values: Array) -> Array:
            return cast(home.take(values[:, columns], index), self.dtype, place)

        if self.layout == "plain":
            return across(self.values)
        i, j = np.arange(self.n)[index, None], np.arange(self.n)[columns]
        if self.layout == "condensed":
            low, high = (f(home.put(i), home.put(j)) for f in (home.xp.minimum, home.xp.maximum))
            block = self._entries(home.xp.maximum(self._start(low) + high, 0))
        elif self.layout == "average":
            a, b = across(self.values), across(self.values.T)
            if self.missing:  # a pair may be given on one side only
                a, b = xp.where(xp.isnan(a), b, a), xp.where(xp.isnan(b), a, b)
            block = a / 2 + b / 2
        else:
            here = (place.put(j) < place.put(i)) == (self.layout == "lower")
            block = xp.where(here, across(self.values), across(self.values.T))
        return xp.where(place.put(i) == place.put(j), 0.0, block)


def read_table(data: Input, place: Place, *, missing: bool = False, weights: bool = False) -> Table:
    """Check a table in one pass. With `missing`, NaN is allowed; `weights` have any diagonal."""
    table_side(data)
    if data.index and data.columns and {*map(str, data.index)} == {*map(str, data.columns)}:
        check_labels(data.index, data.columns, f"The rows and columns of {data.name} disagree")
    values = data.values
    with data.home.current(), np.errstate(invalid="ignore", over="ignore"):
        scan = Scan(data, square=values.ndim == 2, missing=missing)
        layout, found = scan.square(any_diagonal=weights) if values.ndim == 2 else scan.condensed()
    if layout == "plain" and isinstance(values, np.ndarray) and values.flags.f_contiguous:
        values = values.T  # the same table, read along memory
    return Table(values, layout, found, data.dtype, place)


def check_new_rows(data: Input, *, missing: bool = False, sparse: bool = False) -> Input:
    """Rows of distances that need not be square: those of new points, or a graph's edges.

    They come back with zero for what rounding took below it.
    """
    _refuse_sparse(data, sparse)
    with data.home.current():
        scan = Scan(data, square=False, missing=missing)
        if not (scan.edges() if data.sparse else scan.rectangle()).below_zero:
            return data
        if not data.sparse:
            return replace(data, values=_not_below_zero(data.values, data.home))
    graph = data.values.copy()
    graph.data = _not_below_zero(graph.data, HOST)
    return replace(data, values=graph)


def _not_below_zero(values: Array, place: Place) -> Array:
    # Unlike a maximum, this is sure to clear the sign of -0.0.
    return place.xp.where(values <= 0, 0.0, values)


def _side(pairs: int) -> int:
    return (1 + math.isqrt(1 + 8 * pairs)) // 2


def _refuse_sparse(data: Input, allowed: bool) -> None:
    if data.sparse and not allowed:
        raise TypeError(
            f"A sparse {data.name} is ambiguous here: an absent entry could be zero or unknown. "
            "Pass a dense table, with NaN for unknown distances in MDS."
        )


def table_side(data: Input, sparse: bool = False) -> int:
    _refuse_sparse(data, sparse)
    shape = data.shape
    if len(shape) == 1:
        n = _side(shape[0])
        if n >= 2 and n * (n - 1) // 2 == shape[0]:
            return n
        raise ValueError(
            f"A condensed {data.name} has n(n-1)/2 entries for n points, which {shape[0]} is not. "
            "Reshape your data to a square matrix, or use scipy.spatial.distance.pdist's order."
        )
    if len(shape) == 2 and shape[0] == shape[1] >= 2:
        return shape[0]
    if len(shape) == 2:
        read_points(data.values, data.name, min_rows=2).check_finite()
    raise ValueError(
        f"A precomputed array must be 2-dimensional and square, or a condensed vector, but "
        f"{data.name} has shape {shape}."
    )
