"""For each row of a tile, how many values lie below each of a few bounds."""

import numpy as np

from .._runtime.backend import Array, Place, to_host
from .._runtime.blocks import slices
from .jit import cpu_kernel, form, readonly


def count_below(
    tile: Array, low: np.ndarray, high: np.ndarray, place: Place, pairs: float
) -> tuple[np.ndarray, ...]:
    """Counts below `low`, (rows, slots); and the row, slot and column of values up to `high`."""
    xp = place.xp
    if form(place, pairs) == "cpu":
        counts = np.zeros((2, *low.shape[::-1]), np.int32)
        bounds = readonly(np.stack([low.T, high.T]))
        if tile.flags.f_contiguous:
            _count_columns(readonly(tile.T), bounds, counts)
        else:
            _count_rows(readonly(tile), bounds, counts)
        below, up_to = counts[0].T, counts[1].T
    else:
        below, up_to = (
            np.stack(
                [
                    to_host(xp.count_nonzero(test(tile, place.put(b[:, None])), axis=1))
                    for b in bounds.T
                ],
                axis=1,
            )
            for test, bounds in ((xp.less, low), (xp.less_equal, high))
        )
    i, slot = np.nonzero(up_to > below)
    found = [(i[:0], i[:0], i[:0])]
    for part in slices(len(i), tile.shape[0]):
        at = i[part], slot[part]
        values = place.take(tile, at[0])
        inside = (values >= place.put(low[at][:, None])) & (values <= place.put(high[at][:, None]))
        which, j = np.divmod(to_host(xp.nonzero(xp.reshape(inside, (-1,)))[0]), tile.shape[1])
        found.append((at[0][which], at[1][which], j))
    return below, *map(np.concatenate, zip(*found, strict=True))


@cpu_kernel()
def _count_rows(tile: Array, bounds: Array, counts: Array) -> None:
    for i in range(tile.shape[0]):
        for slot in range(bounds.shape[1]):
            low, high, below, up_to = (
                bounds[0, slot, i],
                bounds[1, slot, i],
                np.int32(0),
                np.int32(0),
            )
            for j in range(tile.shape[1]):
                below = np.int32(below + (tile[i, j] < low))
                up_to = np.int32(up_to + (tile[i, j] <= high))
            counts[0, slot, i], counts[1, slot, i] = below, up_to


@cpu_kernel()
def _count_columns(tile: Array, bounds: Array, counts: Array) -> None:
    for i in range(tile.shape[0]):
        for slot in range(bounds.shape[1]):
            for j in range(tile.shape[1]):
                counts[0, slot, j] += tile[i, j] < bounds[0, slot, j]
                counts[1, slot, j] += tile[i, j] <= bounds[1, slot, j]
