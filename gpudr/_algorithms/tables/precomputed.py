"""Precomputed tables as people hold them: square, half filled or condensed, and slightly off."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpudr._algorithms.pairwise.source import DistanceSource, Index
from gpudr._algorithms.tables.validation import (
    Absent,
    Findings,
    Layout,
    Validator,
    from_either_side,
)
from gpudr._kernels.array_ops import windows
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.inputs.read import check_rows
from gpudr._runtime.memory import block_length, fits, require_if_large
from gpudr._tuning import runtime as tuning

_ROOM_FOR_CHECKS = 1.25  # times a table, for it to be uploaded whole and checked on the device


class PrecomputedDistances(DistanceSource):
    """The caller's own array, read in blocks."""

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
        self.by_column = layout in ("condensed", "upper")

    @cached_property
    def height(self) -> int:
        if self.layout != "condensed":
            return super().height
        # Sized for the vector's own device, which holds their indices.
        return block_length(
            self.input_device,
            8 * self.n,
            min(8 * self.n * tuning.CONDENSED_ROWS, tuning.VIEW_BLOCK_BYTES),
        )

    def in_float64(self) -> DistanceSource:
        return PrecomputedDistances(
            self.values, self.layout, self.found, np.dtype(np.float64), self.device
        )

    def rows(self, index: Index) -> Array:
        return self._cleaned(self._read(index, slice(0, self.n)))

    def _cleaned(self, block: Array) -> Array:
        if not self.found.below_zero:
            return block
        if self.missing:
            return _not_below_zero(block, self.device)
        return self.device.xp.where(block > 0, block, 0.0)

    def panel(self, rows: slice) -> Array:
        if self.layout in ("lower", "upper"):
            return self._cleaned(self._panel_of_triangle(rows))
        if self.layout != "condensed" or rows.start == 0:
            return self._cleaned(self._read(rows, slice(0, self.n if self.is_view else rows.stop)))
        # Left of the diagonal, each column is one run of the vector.
        input_device, height = self.input_device, rows.stop - rows.start
        starts = self._start(input_device.arange(0, rows.stop)) + rows.start
        starts[rows] = 0
        columns = cast(windows(self.values, starts, height, input_device), self.dtype, self.device)
        columns[rows, :] = self._read(rows, rows)
        return self._cleaned(columns).T

    def _panel_of_triangle(self, rows: slice) -> Array:
        """Only the square on the diagonal needs both sides. The rest is read along memory."""
        left = slice(0, rows.start)
        is_lower = self.layout == "lower"
        part = self.values[rows, left] if is_lower else self.values[left, rows]
        parts = [cast(part, self.dtype, self.device), self._read(rows, rows)]
        concat = self.device.xp.concat
        return concat(parts, axis=1) if is_lower else concat(parts, axis=0).T

    def _start(self, i: Array) -> Array:
        """In a condensed table, the pair (i, j) with i < j is at this plus j."""
        return i * (2 * self.n - i - 3) // 2 - 1

    def _entries(self, at: Array) -> Array:
        xp = self.input_device.xp
        entries = self.input_device.take(self.values, xp.reshape(at, (-1,)))
        return cast(xp.reshape(entries, at.shape), self.dtype, self.device)

    def _read(self, index: Index, columns: slice) -> Array:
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
            if self.found.one_sided:
                a, b = from_either_side(a, b), from_either_side(b, a)
            block = a / 2 + b / 2
        else:
            here = (device.asarray(j) < device.asarray(i)) == (self.layout == "lower")
            block = xp.where(here, across(self.values), across(self.values.T))
        return xp.where(device.asarray(i) == device.asarray(j), 0.0, block)


def read_precomputed(
    data: Input, device: Device, *, absent: Absent = None, weights: bool = False
) -> PrecomputedDistances:
    """Check a table in one pass. A table of `weights` may have any diagonal, and NaN is zero."""
    table_side(data)
    checked = data
    size = math.prod(data.shape) * data.dtype.itemsize
    if data.device == HOST and device != HOST and fits(_ROOM_FOR_CHECKS * size, device):
        checked = replace(data, values=device.asarray(data.values, data.dtype), device=device)
    is_square = len(data.shape) == 2
    with checked.device.current(), np.errstate(invalid="ignore", over="ignore"):
        validator = Validator(checked, square=is_square, absent="nan" if weights else absent)
        layout, found = validator.square(weights) if is_square else validator.condensed()
    if weights and found.missing:
        found = replace(found, missing=False, below_zero=True)
    # MDS may store the pairs with their weights, and there is room for one such array.
    values = data.values if weights or absent == "nan" else checked.values
    if layout == "plain" and isinstance(values, np.ndarray) and values.flags.f_contiguous:
        values = values.T  # the same table, read along memory
    return PrecomputedDistances(values, layout, found, data.dtype, device)


def with_both_triangles(data: Input, is_kernel: bool) -> Input:
    """A square table of which one triangle is blank, made whole. Any other comes back as it is."""
    n = data.shape[0]
    if data.sparse or data.shape != (n, n) or n < 2:
        return data
    device = data.device
    xp = device.xp
    with device.current():
        if not is_kernel and (to_host(xp.linalg.diagonal(data.values)) > 0).any():
            return data  # new points, whose unknown distances happen to fill a triangle
        triangle = Validator(data, square=True).triangle
        if not triangle:
            return data
        job = f"The other triangle of {data.name}"
        require_if_large(n * n * data.dtype.itemsize, device, job, "Pass the whole table")
        first = 0 if is_kernel else 1  # the first diagonal that is read
        lower = data.values if triangle == "lower" else data.values.T

        def block(rows: slice) -> Array:
            left = xp.tril(cast(lower[rows, :], data.dtype, device), k=rows.start - first)
            return left + xp.triu(cast(lower.T[rows, :], data.dtype, device), k=rows.start + 1)

        length = block_length(device, 8 * n)
        whole = stack_blocks(block, (n, n), data.dtype, length, device, "table")
    return replace(data, values=whole)


def check_new_rows(data: Input, *, absent: Absent = None, sparse: bool = False) -> Input:
    """Rows of distances that need not be square: those of new points, or a graph's edges.

    They come back with zero for what rounding took below it.
    """
    _refuse_sparse(data, sparse)
    with data.device.current():
        validator = Validator(data, square=False, absent=absent)
        if not (validator.edges() if data.sparse else validator.rectangle()).below_zero:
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
        check_rows(data, min_rows=2).check_finite()
    raise ValueError(
        f"A precomputed array must be 2-dimensional and square, or a condensed vector, but "
        f"{data.name} has shape {shape}. A list of pairs must be a frame whose names are text or "
        "whole numbers."
    )
