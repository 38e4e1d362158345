"""Trustworthiness: how the neighbours that points have in one space rank in another."""

import numpy as np

from .._kernels.ranks import count_below
from .._runtime.backend import to_host
from .._runtime.blocks import fold, slices
from .finder import Finder
from .graphs import others
from .tile_search import Products, Tiles


def trustworthiness(ranking: Tiles, neighbors: Finder, k: int) -> float:
    """Venna and Kaski's measure. Equal distances rank by index."""
    n = ranking.n
    index = others(neighbors, k).heads.reshape(n, k)
    place, bounded = ranking.place, isinstance(ranking, Products)
    distance = np.empty((n, k))
    bounds = np.empty((2, n, k), ranking.dtype)  # tile values between these need a closer look
    if isinstance(ranking, Products):
        distance[:] = ranking.exact(np.repeat(np.arange(n), k), index.ravel(), distance).reshape(
            n, k
        )
        bounds[:] = ranking.doubt(distance)

    def count(nearer: np.ndarray, where: tuple[slice, slice, bool]) -> None:
        rows, columns, mirrored = where
        tile = ranking.tile(rows, columns)
        if not bounded:  # whole rows, which hold the neighbours' distances too
            theirs = place.xp.take_along_axis(tile, place.put(index[rows]), axis=1)
            bounds[:, rows] = distance[rows] = to_host(theirs)
        for part, mine, theirs in ((tile, rows, columns), (tile.T, columns, rows))[: 1 + mirrored]:
            low, high = bounds[:, mine]
            counts, i, slot, j = count_below(part, low, high, place, n * n)
            nearer[mine] += counts
            i, j = i + mine.start, j + theirs.start
            i, slot, j = (a[j != index[i, slot]] for a in (i, slot, j))
            exact = ranking.exact(i, j, distance[i, slot])
            before = (exact < distance[i, slot]) | (
                (exact == distance[i, slot]) & (j < index[i, slot])
            )
            np.add.at(nearer, (i, slot), before | (i == j))

    blocks = (
        ranking.tiles(n)
        if bounded
        else [(rows, slice(0, n), False) for rows in slices(n, ranking.ball_rows)]
    )
    # Each point counts itself, which makes the number of nearer points the rank.
    rank = sum(fold(count, blocks, lambda: np.zeros((n, k), np.int64), place, "ranks"))
    return float(1 - 2 * np.maximum(rank - k, 0).sum() / (n * k * (2.0 * n - 3 * k - 1)))
