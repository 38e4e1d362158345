"""Which points and pairs are drawn or measured, when there are too many."""

from __future__ import annotations

import math

import numpy as np

from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._plotting.maps.colors import Colors
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import device_of, to_host
from gpudr._tuning import plots
from gpudr._tuning import runtime as tuning

ON_TOP = 200  # points of each class that are always drawn, and last


def sample(n: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(n) if count >= n else np.sort(rng.choice(n, count, replace=False))


def drawing_order(
    points: np.ndarray,
    colors: Colors,
    labelled: list[int],
    most: int | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Shuffled, and ending with as many points of each class, so that none is buried."""
    n = len(points)
    order = rng.permutation(n)
    layer = np.ones(n, np.int8)
    if colors.values is not None:
        layer[~np.isfinite(colors.values)] = 0
    if colors.classes:
        shuffled = colors.classes.codes[order]
        for code in range(len(colors.classes.names)):
            layer[order[np.flatnonzero(shuffled == code)[:ON_TOP]]] = 2
    layer[labelled[: plots.MOST_LABELS]] = 3
    if most is not None and n > most:
        keep = layer > 1
        keep[_one_in_each_cell(points, order, most // 3)] = True
        rest = order[~keep[order]]
        keep[rest[: max(most - int(keep.sum()), 0)]] = True
        order = rng.permutation(np.flatnonzero(keep))
    return order[np.argsort(layer[order], kind="stable")]


def _one_in_each_cell(points: np.ndarray, order: np.ndarray, cells: int) -> np.ndarray:
    """A point from each occupied cell of a grid, and the extremes: what a sample would lose."""
    side = max(int(cells ** (1 / max(points.shape[1], 2))), 1)
    cell, extremes = np.zeros(len(points), np.int64), []
    for column in np.ascontiguousarray(points.T):
        extremes += [column.argmin(), column.argmax()]
        low, high = column[extremes[-2:]]
        steps = ((column - low) / (high - low or 1) * side).astype(np.int64)
        cell = cell * side + np.minimum(steps, side - 1)
    holder = np.full(side ** points.shape[1], -1)
    holder[cell[order]] = order
    return np.r_[holder[holder >= 0], extremes]


def row_count(n: int) -> int:
    """How many whole rows of distances are quick to compute."""
    return min(n, max(tuning.SAMPLED_DISTANCES // n, tuning.SAMPLED_SOURCES))


def sample_pairs(
    source: DistanceSource, weights: DistanceSource | None, most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Up to `most` known pairs (i, j), with their given distances and their weights."""
    n = source.n
    gaps = source.missing or weights is not None
    among = plots.SHEPARD_POINTS_WITH_GAPS if gaps else plots.SHEPARD_POINTS
    rows = columns = sample(n, max(among, math.isqrt(2 * most) + 2), rng)
    local = None
    if isinstance(source, PointDistances) and len(columns) < n:
        X = device_of(source.X).take(source.X, columns)
        source = PointDistances(X, source.metric, source.dtype, source.device)
        local = np.arange(len(columns))
    elif n * (n - 1) // 2 > most and not gaps:
        count = max(row_count(n), 2 * most // len(columns) + 1)
        rows = columns[sample(len(columns), count, rng)]
    at = (rows, columns) if local is None else (local, local)
    given = between(source, *at)
    # A pair with both ends among the rows would otherwise count twice.
    known = ((rows[:, None] < columns) | ~np.isin(columns, rows)) & ~np.isnan(given)
    if weights is not None:
        weighing = between(weights, rows, columns)
        known &= weighing > 0
    found = np.flatnonzero(known)
    if not len(found):
        raise ValueError(
            "No pair to draw: all that were looked at are missing or have weight zero."
        )
    a, b = np.divmod(found[sample(len(found), most, rng)], len(columns))
    w = np.ones(len(a)) if weights is None else weighing[a, b].astype(np.float64)
    return [rows[a], columns[b], given[a, b].astype(np.float64), w]


def between(source: DistanceSource, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The distances between some points, a few whole rows at a time."""
    blocks = (source.rows(rows[part]) for part in slices(len(rows), source.height))
    return np.concatenate([to_host(source.device.take(block, columns, axis=1)) for block in blocks])
