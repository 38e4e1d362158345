"""Trustworthiness: how the neighbours that points have in one space rank in another."""

import numpy as np

from gpudr._algorithms.neighbors.base import NeighborSearch, edges_at_once, k_neighbors
from gpudr._algorithms.neighbors.brute import BruteSearch, ProductSearch
from gpudr._algorithms.neighbors.edges import Edges
from gpudr._kernels.neighbors.rank_counts import count_below
from gpudr._runtime.blocks import accumulate, slices
from gpudr._runtime.devices.device import to_host


def trustworthiness(ranking: BruteSearch, neighbors: NeighborSearch, k: int) -> float:
    """Venna and Kaski's measure. Tied distances rank by index."""
    n = ranking.n
    index = k_neighbors(neighbors, k).heads.reshape(n, k)
    device, bounded = ranking.device, isinstance(ranking, ProductSearch)
    distance = np.empty((n, k))
    bounds = np.empty((2, n, k), ranking.dtype)  # tile values between these need a closer look
    if isinstance(ranking, ProductSearch):
        distance[:] = ranking.exact(np.repeat(np.arange(n), k), index.ravel(), distance).reshape(
            n, k
        )
        bounds[:] = ranking.doubt(*ranking.ties.window(distance))

    def settle(
        nearer: np.ndarray, i: np.ndarray, slot: np.ndarray, j: np.ndarray, values: np.ndarray
    ) -> None:
        """Count each point `j` that comes before the neighbour in this `slot` of point `i`."""
        rival = j != index[i, slot]
        i, slot, j, values = (part[rival] for part in (i, slot, j, values))
        rivals = Edges(i, j, ranking.exact(i, j, values))
        anchors = Edges(i, index[i, slot], distance[i, slot])
        tied = ranking.ties.tied(rivals, anchors)
        before = np.where(tied, j < anchors.heads, rivals.lengths < anchors.lengths) | (i == j)
        np.add.at(nearer.reshape(-1), (i * k + slot)[before], 1)

    def count(nearer: np.ndarray, where: tuple[slice, slice, bool]) -> None:
        rows, columns, mirrored = where
        tile = ranking.tile(rows, columns)
        if not bounded:  # whole rows, which hold the neighbours' distances too
            theirs = device.xp.take_along_axis(tile, device.asarray(index[rows]), axis=1)
            distance[rows] = ranking.distances(to_host(theirs))
            low, high = ranking.ties.window(distance[rows])
            bounds[0, rows] = np.where(low > 0, low, -np.inf)  # what is below zero ties with it
            bounds[1, rows] = np.minimum(high, np.finfo(ranking.dtype).max)
        for part, mine, theirs in ((tile, rows, columns), (tile.T, columns, rows))[: 1 + mirrored]:
            low, high = bounds[:, mine]
            doubts = count_below(part, low, high, nearer[mine], edges_at_once(), device, n * n)
            for i, slot, j, values in doubts:
                settle(nearer, i + mine.start, slot, j + theirs.start, values)

    blocks = (
        ranking.tiles(n)
        if bounded
        else [(rows, slice(0, n), False) for rows in slices(n, ranking.ball_rows)]
    )
    # Each point counts itself, which makes the number of nearer points the rank.
    rank = sum(accumulate(count, blocks, lambda: np.zeros((n, k), np.int64), device, "ranks"))
    return float(1 - 2 * np.maximum(rank - k, 0).sum() / (n * k * (2.0 * n - 3 * k - 1)))
