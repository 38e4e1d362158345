"""The usual size of distances, which a fill value does not set, and the points far beyond it."""

from functools import cached_property

import numpy as np

from gpudr._algorithms.pairwise.source import DistanceSource, Index
from gpudr._algorithms.units import max_abs
from gpudr._runtime.blocks import map_blocks
from gpudr._runtime.devices.device import Array, to_host

_SAMPLED_ROWS = 8
_SAMPLED_COLUMNS = 128
_NEAR_SUBNORMAL = 2.0**-80
_FILL_RATIO = 1e6  # times the lower quartile, from which an entry is no ordinary distance

# A table whose largest entry lies in this range may hold 1 - similarity.
_SIMILARITY_RANGE = 1e-3, 2.0
_SIMILARITY_ULPS = 16
_SIMILARITY_ERROR = 1e-7  # at least, since a float64 table may have been computed in float32


def similarity_rounding(sample: np.ndarray) -> float:
    """The error of entries that may be ``1 - similarity``: that of 1, however small they are."""
    greatest = np.max(sample, initial=0, where=np.isfinite(sample))
    if not _SIMILARITY_RANGE[0] < greatest <= _SIMILARITY_RANGE[1]:
        return 0.0
    return max(_SIMILARITY_ERROR, _SIMILARITY_ULPS * float(np.finfo(sample.dtype).eps))


def typical_of(sample: np.ndarray) -> float:
    """The median of some distances, without duplicates and fill values; 0 if none is left."""
    sample = sample[(sample > similarity_rounding(sample)) & (sample < np.inf)]
    if not len(sample):
        return 0.0
    rising = np.sort(sample).astype(np.float64)
    ordinary = rising[rising / _FILL_RATIO <= rising[len(rising) // 4]]
    return float(ordinary[len(ordinary) // 2])


def too_small_for_float32(source: DistanceSource) -> bool:
    """Whether some digits of the distances are subnormal, which CuPy flushes to zero."""
    return source.dtype == np.float32 and 0 < source.extent < _NEAR_SUBNORMAL


def evenly(n: int, count: int) -> slice:
    """About `count` of `n` positions."""
    return slice(0, n, max(1, n // count))


def sampled_rows(n: int) -> np.ndarray:
    return np.arange(n)[evenly(n, _SAMPLED_ROWS)]


def typical_in(rows: Array) -> float:
    return typical_of(to_host(rows[:, evenly(rows.shape[1], _SAMPLED_COLUMNS)]))


def far_points(source: DistanceSource, limit: float) -> np.ndarray:
    """A mask of the points to blame for the distances over `limit`.

    Of such a pair, that is the point which has more of them, or both if they have equally many.
    """
    device = source.device
    xp = device.xp

    def count(rows: slice) -> Array:
        return xp.count_nonzero(source.rows(rows) > limit, axis=1)

    counts = xp.concat(map_blocks(count, source.panels(), device, "far points"))

    def blame(rows: slice) -> Array:
        return xp.any((source.rows(rows) > limit) & (counts <= counts[rows, None]), axis=1)

    return to_host(xp.concat(map_blocks(blame, source.panels(), device, "far points")))


class Subset(DistanceSource):
    """The distances among some of a source's points."""

    def __init__(self, source: DistanceSource, index: np.ndarray) -> None:
        self.n = len(index)
        self.dtype = source.dtype
        self.device = source.device
        self.source = source
        self.index = index
        self.missing = source.missing

    @cached_property
    def extent(self) -> float:
        first = self.rows(slice(0, 1))
        return max_abs(self.device.xp.where(first > 0, first, 0.0), self.device)  # without NaN

    def in_float64(self) -> DistanceSource:
        return Subset(self.source.in_float64(), self.index)

    def rows(self, index: Index) -> Array:
        return self.device.take(self.source.rows(self.index[index]), self.index, axis=1)
