"""How well an embedding keeps distances. Each measure is one pass, in memory linear in n."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._kernels.array_ops import lies_by_column
from gpudr._kernels.distances import products
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import neighbors as tuning

_CONSTANT = 1e-13  # a variance below this fraction of the mean square is rounding


def _tiles(panel: Array, rows: slice, unit: float) -> Iterator[tuple[slice, Array]]:
    """The panel in float64 pieces that stay in cache. The last is the square on the diagonal."""
    device = device_of(panel)
    width = block_length(device, 8 * (rows.stop - rows.start), tuning.RESIDUAL_TILE_BYTES)
    width = max(width, tuning.RESIDUAL_TILE_COLUMNS)
    for columns in (*slices(rows.start, width), rows):
        yield columns, in_units(cast(panel[:, columns], np.float64, device), unit)


def _cumulative_squared_distances(Y: Array, rows: slice, columns: slice) -> Iterator[Array]:
    """Squared embedded distances in the first 1, 2, ... dimensions."""
    squared = 0.0
    for axis in range(Y.shape[1]):
        step = Y[rows, axis, None] - Y[columns, axis]
        step *= step
        step += squared
        squared = step
        yield squared


def reconstruction_error(passes: Passes, Y: Array) -> float:
    """|B - Y Y'| / n, from the differences of squared distances so that an exact fit gives 0."""
    source = passes.source
    n = source.n
    unit = unit_for(source.extent)
    Y = products.augmented(in_units(source.device.asarray(Y, np.float64), unit))
    totals = to_host(passes.reduce(partial(_add_misfit, unit), Y, (n, 2), stage="error"))
    row_sums = totals[:, 0]
    # The squared norm of the misfit, once it is double centered.
    centered = totals[:, 1].sum() - 2 * (row_sums @ row_sums) / n + (row_sums.sum() / n) ** 2
    return math.sqrt(max(centered, 0)) / (2 * n) * unit * unit


def _add_misfit(unit: float, panel: Array, rows: slice, out: Array, Y: Array) -> None:
    """Add the row sums of d² - δ², and the sum of its squares. `Y` is augmented."""
    device = device_of(out)
    ones = device.full(rows.stop, 1.0)
    for columns, tile in _tiles(panel, rows, unit):
        i, j = rows, columns
        if lies_by_column(tile, device):
            tile = tile.T
            i, j = j, i
        misfit = products.squared_distances(Y[i, :], Y[j, :])
        misfit -= tile * tile
        flat = device.xp.reshape(misfit, (-1,))
        out[i, 0] += misfit @ ones[j]
        out[rows.start, 1] += flat @ flat * (1 if i == j else 2)
        if i != j:
            out[j, 0] += ones[i] @ misfit


def residual_variance(passes: Passes, Y: Array) -> np.ndarray:
    """1 - r² of dissimilarities against distances, in the first 1, 2, ... dimensions of `Y`."""
    source = passes.source
    device = source.device
    n, k = Y.shape
    unit = unit_for(source.extent)
    Y = device.asarray(Y, np.float64)
    Y = Y - device.xp.mean(Y, axis=0)
    Y = Y / (max_abs(Y, device) or 1.0)
    out = passes.reduce(partial(_add_moments, unit), Y, (n, 2 + 3 * k), stage="residual variance")
    moments = to_host(device.xp.sum(out, axis=0)) / (n * (n - 1))
    # The means of the dissimilarities x, the embedded distances y, and their products.
    x, xx = moments[:2]
    y, yy, xy = moments[2:].reshape(k, 3).T
    # Distances that do not vary leave nothing to explain, and explain nothing.
    if xx - x * x <= _CONSTANT * xx:
        return np.zeros(k)
    variances = np.where(yy - y * y > _CONSTANT * yy, (xx - x * x) * (yy - y * y), np.inf)
    return np.maximum(1 - (xy - x * y) ** 2 / variances, 0)


def _add_moments(unit: float, panel: Array, rows: slice, out: Array, Y: Array) -> None:
    xp = device_of(out).xp
    for columns, tile in _tiles(panel, rows, unit):
        terms = [xp.sum(tile, axis=1), xp.vecdot(tile, tile)]
        for squared in _cumulative_squared_distances(Y, rows, columns):
            embedded = xp.sqrt(squared)
            terms += [xp.sum(embedded, axis=1), xp.sum(squared, axis=1), xp.vecdot(tile, embedded)]
        out[rows, :] += xp.stack(terms, axis=1) * (1 if columns == rows else 2)
