"""How well an embedding keeps distances. Each measure is one pass, in memory linear in n."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._kernels.array_ops import lies_by_column
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._runtime.memory import block_length


def _tiles(panel: Array, rows: slice, unit: float) -> Iterator[tuple[slice, Array]]:
    """The panel in float64 pieces that stay in cache. The last is the square on the diagonal."""
    device = device_of(panel)
    width = max(64, block_length(device, 8 * (rows.stop - rows.start), 1 << 19))
    for columns in (*slices(rows.start, width), rows):
        yield columns, in_units(cast(panel[:, columns], np.float64, device), unit)


def _squared_steps(Y: Array, rows: slice, columns: slice) -> Iterator[Array]:
    """Squared embedded distances in the first 1, 2, ... dimensions."""
    squared = 0.0
    for axis in range(Y.shape[1]):
        step = Y[rows, axis, None] - Y[columns, axis]
        step *= step
        step += squared
        yield (squared := step)


def reconstruction_error(passes: Passes, Y: Array) -> float:
    """|B - Y Y'| / n, from the differences of squared distances so that an exact fit gives 0."""
    source = passes.source
    n, unit = source.n, unit_for(source.extent)
    device, xp = source.device, source.device.xp
    Y = in_units(device.asarray(Y, np.float64), unit)
    Y = xp.concat([Y, xp.vecdot(Y, Y)[:, None], device.full((n, 1), 1.0)], axis=1)
    sums, squares = to_host(passes.reduce(partial(_add_misfit, unit), Y, (n, 2), stage="error")).T
    centered = squares.sum() - 2 * (sums @ sums) / n + (sums.sum() / n) ** 2
    return math.sqrt(max(centered, 0)) / (2 * n) * unit * unit


def _add_misfit(unit: float, panel: Array, rows: slice, out: Array, Y: Array) -> None:
    """`Y` ends in the columns y y and 1, so that one product gives squared distances."""
    device = device_of(out)
    xp, ones = device.xp, device.full(rows.stop, 1.0)
    mine = xp.concat([2 * Y[rows, :-2], -Y[rows, -1:], -Y[rows, -2:-1]], axis=1)
    for columns, given in _tiles(panel, rows, unit):
        left, right, ends = mine, Y[columns, :], (rows, columns)
        if lies_by_column(given, device):
            given, left, right, ends = given.T, right, left, ends[::-1]
        misfit = left @ right.T
        misfit += given * given
        flat = xp.reshape(misfit, (-1,))
        out[ends[0], 0] += misfit @ ones[ends[1]]
        out[rows.start, 1] += flat @ flat * (1 if columns == rows else 2)
        if columns != rows:
            out[ends[1], 0] += ones[ends[0]] @ misfit


def residual_variance(passes: Passes, Y: Array) -> np.ndarray:
    """1 - r² of given against embedded distances, in the first 1, 2, ... dimensions of `Y`."""
    source = passes.source
    device, (n, k), unit = source.device, Y.shape, unit_for(source.extent)
    Y = device.asarray(Y, np.float64)
    Y = Y - device.xp.mean(Y, axis=0)
    Y = Y / (max_abs(Y, device) or 1.0)
    out = passes.reduce(partial(_add_moments, unit), Y, (n, 2 + 3 * k), stage="residual variance")
    moments = to_host(device.xp.sum(out, axis=0)) / (n * (n - 1))
    (x, xx), (y, yy, xy) = moments[:2], moments[2:].reshape(k, 3).T
    # Distances that do not vary leave nothing to explain, and explain nothing.
    if xx - x * x <= 1e-13 * xx:
        return np.zeros(k)
    spreads = np.where(yy - y * y > 1e-13 * yy, (xx - x * x) * (yy - y * y), np.inf)
    return np.maximum(1 - (xy - x * y) ** 2 / spreads, 0)


def _add_moments(unit: float, panel: Array, rows: slice, out: Array, Y: Array) -> None:
    xp = device_of(out).xp
    for columns, given in _tiles(panel, rows, unit):
        terms = [xp.sum(given, axis=1), xp.vecdot(given, given)]
        for squared in _squared_steps(Y, rows, columns):
            embedded = xp.sqrt(squared)
            terms += [xp.sum(embedded, axis=1), xp.sum(squared, axis=1), xp.vecdot(given, embedded)]
        out[rows, :] += xp.stack(terms, axis=1) * (1 if columns == rows else 2)
