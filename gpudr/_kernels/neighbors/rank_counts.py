"""For each row of a tile, how many values lie below each of a few bounds."""

from collections.abc import Iterator

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, to_host

_STRIP = (
    128  # columns that are counted at once, and searched if one of them lies between the bounds
)


def count_below(
    tile: Array,
    low: np.ndarray,
    high: np.ndarray,
    below: np.ndarray,
    at_once: int,
    device: Device,
    pairs: float,
) -> Iterator[tuple[np.ndarray, ...]]:
    """Add the counts below `low`, (rows, slots), to `below`.

    Yields the row, slot, column and value of the entries from `low` to `high`, about `at_once` at
    a time: among duplicates, that can be every entry for every slot.
    """
    xp = device.xp
    width = tile.shape[1]
    if select_form(device, pairs) == "cpu":
        arguments = readonly(tile), readonly(low), readonly(high), below
        between = np.empty((at_once + width, 3), np.int64)
        done = 0
        while done < low.size:
            done, count = _count_cpu(*arguments, between, done)
            i, slot, j = between[:count].T
            yield i, slot, j, tile[i, j].astype(np.float64)
        return
    found = []
    count = 0
    for slot in range(low.shape[1]):
        under = tile < device.asarray(low[:, slot, None])
        below[:, slot] += to_host(xp.count_nonzero(under, axis=1))
        inside = xp.reshape((tile <= device.asarray(high[:, slot, None])) ^ under, (-1,))
        cells = xp.nonzero(inside)[0]
        for part in slices(cells.shape[0], at_once):
            i, j = np.divmod(to_host(cells[part]), width)
            values = to_host(tile[device.asarray(i), device.asarray(j)]).astype(np.float64)
            found.append((i, np.full_like(i, slot), j, values))
            count += len(i)
            if count >= at_once:
                yield tuple(map(np.concatenate, zip(*found, strict=True)))
                found = []
                count = 0
    if found:
        yield tuple(map(np.concatenate, zip(*found, strict=True)))


@cpu_kernel()
def _count_cpu(
    tile: Array, low: Array, high: Array, below: Array, between: Array, resume: int
) -> tuple[int, int]:
    """From bound `resume` on, until `between` is full. Returns the next bound, and the count."""
    count = 0
    for bound in range(resume, low.size):
        if count + tile.shape[1] > len(between):
            return bound, count
        i, slot = divmod(bound, low.shape[1])
        least = low[i, slot]
        most = high[i, slot]
        for start in range(0, tile.shape[1], _STRIP):
            stop = np.uint64(min(start + _STRIP, tile.shape[1]))
            under = np.int32(0)
            up_to = np.int32(0)
            for j in range(np.uint64(start), stop):
                under = np.int32(under + (tile[i, j] < least))
                up_to = np.int32(up_to + (tile[i, j] <= most))
            below[i, slot] += under
            if up_to > under:
                for j in range(np.uint64(start), stop):
                    if (least <= tile[i, j]) & (tile[i, j] <= most):
                        between[count, 0], between[count, 1], between[count, 2] = i, slot, j
                        count += 1
    return low.size, count
