"""For each row of a tile, how many values lie below each of a few bounds."""

import numpy as np

from .._runtime.backend import Array, Place, to_host
from .jit import cpu_kernel, form, readonly

_STRIP = 128  # columns that are counted at once, and searched if one of them is in doubt


def count_below(
    tile: Array, low: np.ndarray, high: np.ndarray, place: Place, pairs: float
) -> tuple[np.ndarray, ...]:
    """Counts below `low`, (rows, slots); and the row, slot and column of values up to `high`."""
    xp, below = place.xp, np.zeros(low.shape, np.int64)
    if form(place, pairs) == "cpu":
        arguments, room = (readonly(tile), readonly(low), readonly(high), below), 4 * low.size
        while (count := _count_cpu(*arguments, doubts := np.empty((room, 3), np.int64))) > room:
            room, below[:] = count, 0
        return below, *doubts[:count].T
    found = []
    for slot in range(low.shape[1]):
        under = tile < place.put(low[:, slot, None])
        below[:, slot] = to_host(xp.count_nonzero(under, axis=1))
        doubt = xp.reshape((tile <= place.put(high[:, slot, None])) ^ under, (-1,))
        i, j = np.divmod(to_host(xp.nonzero(doubt)[0]), tile.shape[1])
        found.append((i, np.full_like(i, slot), j))
    return below, *map(np.concatenate, zip(*found, strict=True))


@cpu_kernel()
def _count_cpu(tile: Array, low: Array, high: Array, below: Array, doubts: Array) -> int:
    count = 0
    for i in range(tile.shape[0]):
        for slot in range(low.shape[1]):
            least, most = low[i, slot], high[i, slot]
            for start in range(0, tile.shape[1], _STRIP):
                lo, hi = np.uint64(start), np.uint64(min(start + _STRIP, tile.shape[1]))
                under, up_to = np.int32(0), np.int32(0)
                for j in range(lo, hi):
                    under = np.int32(under + (tile[i, j] < least))
                    up_to = np.int32(up_to + (tile[i, j] <= most))
                below[i, slot] += under
                if up_to > under:
                    for j in range(lo, hi):
                        if (least <= tile[i, j]) & (tile[i, j] <= most):
                            at = min(count, len(doubts) - 1)
                            doubts[at, 0], doubts[at, 1], doubts[at, 2] = i, slot, j
                            count += 1
    return count
