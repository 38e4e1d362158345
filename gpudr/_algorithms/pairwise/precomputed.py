"""Precomputed tables as people hold them: square, half filled or condensed, and slightly off."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.pairwise.validation import Findings, Layout, Validator
from gpudr._kernels.array_ops import windows
from gpudr._kernels.subnormal import cast
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of
from gpudr._runtime.inputs.read import Input, check_labels, read_points
from gpudr._runtime.memory import block_length


class PrecomputedDistances(DistanceSource):
    """The caller's own array, read in blocks.

    `layout` is "plain" if its rows serve as they are, "average" if they need the mean with the
    columns, "lower" or "upper" if only that triangle is filled, or "condensed".
    """

    def __init__(
        self, values: Array, layout: Layout, found: Findings, dtype: np.dtype, device: Device
    ) -> None:
        n = values.shape[0] if values.ndim == 2 else _side(values.shape[0])
        self.n = n
        self.dtype = dtype
        self.device = device
        self.values = values
        self.layout = layout
        self.found = found
        self.input_device = device_of(values)
        self.missing = found.missing
        self.extent = found.top
        as_it_is = layout == "plain" and not found.below_zero and dtype_of(values) == dtype
        self.is_view = as_it_is and self.input_device == device
        # One transfer in place of one for each pass; otherwise the table is never copied.
        self.worth_caching = self.input_device != device
        self.by_column = layout == "condensed"

    @cached_property
    def height(self) -> int:
        if self.layout != "condensed":
            return super().height
        # Tall, for long runs; and sized for the vector's own device, which holds their indices.
        return block_length(self.input_device, 8 * self.n, min(1024 * self.n, 1 << 25))

    def in_float64(self) -> DistanceSource:
        return PrecomputedDistances(
            self.values, self.layout, self.found, np.dtype(np.float64), self.device
        )

    def rows(self, index: Any) -> Array:
        return self._cleaned(self._read(index, slice(0, self.n)))

    def _cleaned(self, block: Array) -> Array:
        return _not_below_zero(block, self.device) if self.found.below_zero else block

    def panel(self, rows: slice) -> Array:
        if self.layout != "condensed" or rows.start == 0:
            return self._cleaned(self._read(rows, slice(0, self.n if self.is_view else rows.stop)))
        # Left of the diagonal, each column is one run of the vector.
        input_device, height = self.input_device, rows.stop - rows.start
        starts = self._start(input_device.arange(0, rows.stop)) + rows.start
        starts[rows] = 0
        columns = cast(windows(self.values, starts, height, input_device), self.dtype, self.device)
        columns[rows, :] = self._read(rows, rows)
        return self._cleaned(columns).T

    def _start(self, i: Array) -> Array:
        """In a condensed table, the pair (i, j) with i < j is at this plus j."""
        return i * (2 * self.n - i - 3) // 2 - 1

    def _entries(self, at: Array) -> Array:
        xp = self.input_device.xp
        entries = self.input_device.take(self.values, xp.reshape(at, (-1,)))
        return cast(xp.reshape(entries, at.shape), self.dtype, self.device)

    def _read(self, index: Any, columns: slice) -> Array:
        input_device, device, xp = self.input_device, self.device, self.device.xp

        def across(values: Array) -> Array:
            return cast(input_device.take(values[:, columns], index), self.dtype, device)

        if self.layout == "plain":
            return across(self.values)
        i, j = np.arange(self.n)[index, None], np.arange(self.n)[columns]
        if self.layout == "condensed":
            low, high = (
                f(input_device.asarray(i), input_device.asarray(j))
                for f in (input_device.xp.minimum, input_device.xp.maximum)
            )
            block = self._entries(input_device.xp.maximum(self._start(low) + high, 0))
        elif self.layout == "average":
            a, b = across(self.values), across(self.values.T)
            if self.missing:  # a pair may be given on one side only
                a, b = xp.where(xp.isnan(a), b, a), xp.where(xp.isnan(b), a, b)
            block = a / 2 + b / 2
        else:
            here = (device.asarray(j) < device.asarray(i)) == (self.layout == "lower")
            block = xp.where(here, across(self.values), across(self.values.T))
        return xp.where(device.asarray(i) == device.asarray(j), 0.0, block)


def read_precomputed(
    data: Input, device: Device, *, missing: bool = False, weights: bool = False
) -> PrecomputedDistances:
    """Check a table in one pass. With `missing`, NaN is allowed; `weights` have any diagonal."""
    table_side(data)
    if data.index and data.columns and {*map(str, data.index)} == {*map(str, data.columns)}:
        check_labels(data.index, data.columns, f"The rows and columns of {data.name} disagree")
    values = data.values
    with data.device.current(), np.errstate(invalid="ignore", over="ignore"):
        scan = Validator(data, square=values.ndim == 2, missing=missing)
        layout, found = scan.square(any_diagonal=weights) if values.ndim == 2 else scan.condensed()
    if layout == "plain" and isinstance(values, np.ndarray) and values.flags.f_contiguous:
        values = values.T  # the same table, read along memory
    return PrecomputedDistances(values, layout, found, data.dtype, device)


def check_new_rows(data: Input, *, missing: bool = False, sparse: bool = False) -> Input:
    """Rows of distances that need not be square: those of new points, or a graph's edges.

    They come back with zero for what rounding took below it.
    """
    _refuse_sparse(data, sparse)
    with data.device.current():
        scan = Validator(data, square=False, missing=missing)
        if not (scan.edges() if data.sparse else scan.rectangle()).below_zero:
            return data
        if not data.sparse:
            return replace(data, values=_not_below_zero(data.values, data.device))
    graph = data.values.copy()
    graph.data = _not_below_zero(graph.data, HOST)
    return replace(data, values=graph)


def _not_below_zero(values: Array, device: Device) -> Array:
    # Unlike a maximum, this is sure to clear the sign of -0.0.
    return device.xp.where(values <= 0, 0.0, values)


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
