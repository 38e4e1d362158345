"""Trustworthiness: how the neighbours that points have in one space rank in another."""

import numpy as np

from gpudr._algorithms.neighbors.base import NeighborSearch, edges_at_once, k_neighbors
from gpudr._algorithms.neighbors.brute import BruteSearch, Tile
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._kernels.neighbors.rank_counts import count_below
from gpudr._runtime.blocks import accumulate, slices
from gpudr._runtime.devices.device import Array, to_host


def trustworthiness(ranking: BruteSearch, neighbors: NeighborSearch, k: int) -> float:
    """The measure of Venna and Kaski (2001). Tied distances rank by index."""
    n = ranking.n
    index = k_neighbors(neighbors, k).heads.reshape(n, k)
    device = ranking.device
    distance = np.empty((n, k))
    bounds = np.empty((2, n, k), ranking.dtype)  # tile values between these need a closer look
    if isinstance(ranking, ProductSearch):
        exact = ranking.exact(np.arange(n).repeat(k), index.ravel(), distance)
        distance[:] = exact.reshape(n, k)
        bounds[:] = ranking.value_interval(*ranking.ties.window(distance))
        tiles = [tile for each in ranking.rounds(np.arange(n)) for tile in each]
    else:
        tiles = [Tile(rows, slice(0, n), False) for rows in slices(n, ranking.radius_rows)]

    def count_exactly(
        nearer: np.ndarray, i: np.ndarray, slot: np.ndarray, j: np.ndarray, values: np.ndarray
    ) -> None:
        """Count each point `j` that comes before the neighbour in this `slot` of point `i`."""
        rival = j != index[i, slot]
        i, slot, j, values = (field[rival] for field in (i, slot, j, values))
        rivals = Edges(i, j, ranking.exact(i, j, values))
        anchors = Edges(i, index[i, slot], distance[i, slot])
        tied = ranking.ties.tied(rivals, anchors)
        before = np.where(tied, j < anchors.heads, rivals.lengths < anchors.lengths) | (i == j)
        np.add.at(nearer.reshape(-1), (i * k + slot)[before], 1)

    def count(nearer: np.ndarray, where: Tile) -> None:
        rows, columns, mirrored = where
        tile = ranking.tile(rows, columns)
        if not isinstance(ranking, ProductSearch):  # whole rows hold the neighbours' distances too
            of_neighbors = device.xp.take_along_axis(tile, device.asarray(index[rows]), axis=1)
            distance[rows] = ranking.distances(to_host(of_neighbors))
            low, high = ranking.ties.window(distance[rows])
            bounds[0, rows] = np.where(low > 0, low, -np.inf)  # what is below zero ties with it
            bounds[1, rows] = np.minimum(high, np.finfo(ranking.dtype).max)
        count_rows(nearer, tile, rows, columns)
        if mirrored:
            count_rows(nearer, tile.T, columns, rows)

    def count_rows(nearer: np.ndarray, tile: Array, rows: slice, columns: slice) -> None:
        low, high = bounds[:, rows]
        between = count_below(tile, low, high, nearer[rows], edges_at_once(), device, n * n)
        for i, slot, j, values in between:
            count_exactly(nearer, i + rows.start, slot, j + columns.start, values)

    # Each point counts itself, which makes the number of nearer points the rank.
    rank = sum(accumulate(count, tiles, lambda: np.zeros((n, k), np.int64), device, "ranks"))
    return float(1 - 2 * np.maximum(rank - k, 0).sum() / (n * k * (2.0 * n - 3 * k - 1)))
