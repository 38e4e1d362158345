"""Equal rows of a matrix."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array, Device, dtype_of, to_host
from gpudr._runtime.memory import block_length


class Copies(NamedTuple):
    first: np.ndarray  # for each row, the first that is equal to it
    rank: np.ndarray  # and how many such rows come before it


def find_copies(X: Array, fewest: int, device: Device) -> Copies | None:
    """None if there are not `fewest` copies. Some may be missed, but none is false.

    Sorting by a random projection puts equal rows side by side.
    """
    n, d = X.shape
    direction = device.asarray(np.random.default_rng(0).uniform(1, 2, d), dtype_of(X))
    with np.errstate(all="ignore"):
        keys = to_host(X @ direction)
    rising = np.sort(keys)
    if np.count_nonzero(rising[1:] == rising[:-1]) < fewest:
        return None
    order = np.argsort(keys, kind="stable")
    repeats = np.r_[False, keys[order[1:]] == keys[order[:-1]]]
    suspects = np.flatnonzero(repeats)
    for block in slices(len(suspects), block_length(device, 16 * d)):
        at = suspects[block]
        unequal = device.take(X, order[at]) != device.take(X, order[at - 1])
        counts = unequal.sum(axis=1) if sp.issparse(X) else device.xp.count_nonzero(unequal, axis=1)
        repeats[at] = to_host(counts) == 0
    starts = np.maximum.accumulate(np.where(repeats, 0, np.arange(n)))
    copies = Copies(np.empty(n, np.int64), np.empty(n, np.int64))
    copies.first[order] = order[starts]
    copies.rank[order] = np.arange(n) - starts
    return copies
