"""Groups of points that lie farther from each other than they are wide."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._kernels.distances import products
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import neighbors as tuning


class Island(NamedTuple):
    members: np.ndarray
    gap: float  # a lower bound on the distance from any member to any other point


def find_islands(search: ProductSearch) -> list[Island]:
    """Cover the points by balls around a few pivots, and merge the balls that are close.

    The list is empty unless two islands are large enough to matter.
    """
    n = search.n
    if n < tuning.ISLAND_POINTS or not search.symmetric:
        return []
    # More points would only widen the balls, so a sample that has no islands settles it.
    if n > 2 * tuning.ISLAND_SAMPLE_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(n, tuning.ISLAND_SAMPLE_ROWS, replace=False))
        sample = search.device.take(search.X, rows)
        if not _islands_among(search, sample, tuning.ISLAND_FRACTION / 2):
            return []
    return _islands_among(search, search.X, tuning.ISLAND_FRACTION)


def _islands_among(search: ProductSearch, X: Array, fraction: float) -> list[Island]:
    """Of these augmented points, if so many are outside the largest."""
    n = X.shape[0]
    pivots = _evenly(np.arange(n))
    cells, squares = _nearest_pivots(X, pivots, search.device)
    for _ in range(tuning.PIVOT_ROUNDS):  # one stray point would make a ball cover everything
        strays = np.flatnonzero(squares > tuning.STRAY_RATIO**2 * np.median(squares))
        if not len(strays):
            break
        pivots = np.union1d(pivots, _evenly(strays[np.argsort(squares[strays])]))
        cells, squares = _nearest_pivots(X, pivots, search.device)

    relative, absolute = search.error
    norms = HOST.asarray(X[:, products.NORMS], np.float64) / (1 - relative)
    squares = squares + 2 * relative * (norms + norms[pivots[cells]]) + 4 * absolute
    radii = np.zeros(len(pivots))
    np.maximum.at(radii, cells, np.sqrt(np.maximum(squares, 0)))
    X = search.device.take(X, pivots)
    apart = np.sqrt(np.maximum(HOST.asarray(products.squared_distances(X, X), np.float64), 0))
    gaps = apart - radii - radii[:, None]
    spacing = np.median(np.sort(apart, axis=1)[:, 1])  # a ball may hold its pivot alone
    close = gaps <= np.maximum(np.maximum(radii, radii[:, None]), tuning.ISLAND_SPACINGS * spacing)
    if close.all():
        return []
    count, of_cells = connected_components(close, directed=False)
    labels = of_cells[cells]
    if n - np.bincount(labels).max() < fraction * n:
        return []
    least = np.array([gaps[of_cells == at][:, of_cells != at].min() for at in range(count)])
    bounds = search.distances(least**2)
    return [Island(np.flatnonzero(labels == at), bounds[at]) for at in range(count)]


def _evenly(index: np.ndarray) -> np.ndarray:
    return index[np.unique(np.linspace(0, len(index) - 1, tuning.PIVOTS).astype(np.int64))]


def _nearest_pivots(X: Array, pivots: np.ndarray, device: Device) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest, and a lower bound on its squared distance from that."""
    left = products.left_factor(device.take(X, pivots))

    def nearest(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        tile = X[rows, :] @ left.T
        cells = device.xp.argmin(tile, axis=1, keepdims=True)
        return to_host(cells), to_host(device.xp.take_along_axis(tile, cells, axis=1))

    blocks = slices(X.shape[0], block_length(device, 4 * (len(pivots) + left.shape[1])))
    found = map_blocks(nearest, blocks, device, "neighbours")
    cells, squares = (np.concatenate(each)[:, 0] for each in zip(*found, strict=True))
    return cells, np.maximum(squares, 0)
