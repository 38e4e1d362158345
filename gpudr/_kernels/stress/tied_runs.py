"""Sorts and sums within runs of tied pairs. Nothing here adds in an order that could vary."""

from functools import cached_property

import numpy as np

from gpudr._kernels.jit.forms import cpu_kernel, select_form
from gpudr._kernels.jit.primitives import maximum, minimum
from gpudr._runtime.devices.device import Array, Device
from gpudr._tuning import stress as tuning


class TiedRuns:
    """Runs of tied pairs in a list of `length` pairs, which join some of `n` points."""

    def __init__(self, starts: Array, stops: Array, length: int, n: int, device: Device) -> None:
        self.starts = starts
        self.stops = stops
        self.count = starts.shape[0]
        self.length = length
        self.n = n
        self.device = device
        self.fused = select_form(device, n * n) == "cpu"

    @classmethod
    def between(cls, bounds: Array, n: int, device: Device) -> "TiedRuns":
        is_tie = device.xp.diff(bounds) > 1
        return cls(bounds[:-1][is_tie], bounds[1:][is_tie], int(bounds[-1]), n, device)

    @cached_property
    def _long_and_short(self) -> tuple[list[slice], "TiedRuns"]:
        """On the host, a long run is best sorted by a call of its own."""
        is_long = self.stops - self.starts > tuning.SHORT_RUN
        long = map(slice, self.starts[is_long].tolist(), self.stops[is_long].tolist())
        starts, stops = self.starts[~is_long], self.stops[~is_long]
        return list(long), TiedRuns(starts, stops, self.length, self.n, self.device)

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """A mask of the tied pairs, and the run of each of those."""
        xp = self.device.xp
        # Gaps and runs alternate, with a gap at either end.
        edges = xp.reshape(xp.stack([self.starts, self.stops], axis=1), (-1,))
        ends = self.device.asarray(np.array([0, self.length], np.int64))
        sizes = xp.diff(xp.concat([ends[:1], edges, ends[1:]]))
        stretch = repeat(self.device.arange(0, sizes.shape[0]), sizes, self.length, self.device)
        is_tied = stretch & 1 == 1
        return is_tied, stretch[is_tied] >> 1

    def sorted(self, values: Array, weights: Array | None) -> tuple[Array, Array | None]:
        """With each run in the order of its values."""
        if not self.count:
            return values, weights
        values = self.device.copy(values, np.float64)
        weights = None if weights is None else self.device.copy(weights, np.float64)
        long, short = self._long_and_short if self.device.is_host else ([], self)
        for run in long:
            if weights is not None:
                weights[run] = weights[run][np.argsort(values[run])]
            values[run].sort()
        if self.fused:
            _sort_runs_cpu(short.starts, short.stops, values, weights)
        elif short.count:
            short._sort_all_at_once(values, weights)
        return values, weights

    def _sort_all_at_once(self, values: Array, weights: Array | None) -> None:
        device = self.device
        xp = device.xp
        is_tied, run = self._members
        tied_values = values[is_tied]
        count = run.shape[0]
        # One integer holds a pair's run and then its rank by value.
        by_value = xp.argsort(tied_values, stable=not device.is_host)
        keys = xp.take(run, by_value) * count + device.arange(0, count)
        order = xp.take(by_value, xp.sort(keys, stable=not device.is_host) - run * count)
        values[is_tied] = xp.take(tied_values, order)
        if weights is not None:
            weights[is_tied] = xp.take(weights[is_tied], order)

    def unsort_fit(self, fit: Array, values: Array) -> None:
        """Turn the isotonic regression of the `sorted` values into that of `values`, in place.

        A sorted run is pooled only at its ends, so its fit is its values, clipped to the ends' fit.
        """
        if self.fused:
            _clip_runs_cpu(self.starts, self.stops, values, fit)
            return
        xp = self.device.xp
        is_tied, run = self._members
        lowest = xp.take(xp.take(fit, self.starts), run)
        highest = xp.take(xp.take(fit, self.stops - 1), run)
        fit[is_tied] = xp.minimum(xp.maximum(values[is_tied], lowest), highest)

    def averaged(self, values: Array, weights: Array | None) -> Array:
        """With each run at its weighted mean."""
        if not self.count:
            return values
        device = self.device
        if weights is None:
            totals = device.asarray(self.stops - self.starts, np.float64)
        else:
            totals = run_sums(weights, self.starts, self.stops, device)
        weighted = values if weights is None else weights * values
        means = run_sums(weighted, self.starts, self.stops, device) / totals
        is_tied, run = self._members
        values = device.copy(values, np.float64)
        values[is_tied] = device.xp.take(means, run)
        return values


def repeat(values: Array, counts: Array, total: int, device: Device) -> Array:
    """`numpy.repeat`, given the `total` of the counts, for which a GPU would have to wait."""
    if device.is_host:
        return np.repeat(values, counts)
    xp = device.xp
    at = xp.searchsorted(xp.cumulative_sum(counts), device.arange(0, total), side="right")
    return xp.take(values, at)


def run_sums(values: Array, starts: Array, stops: Array, device: Device) -> Array:
    """The sums over some rising runs that are not empty and do not overlap."""
    if device.is_host:
        edges = np.stack([starts, stops], axis=1).ravel()
        return np.add.reduceat(values[: edges[-1]], edges[:-1])[::2]
    # Each level of a binary tree of sums gives a run at most its first and its last node.
    # Differences of a cumulative sum would lose digits, and on a GPU would not repeat.
    xp = device.xp
    sums = device.zeros(starts.shape[0])
    for _ in range(int(xp.max(stops - starts)).bit_length()):
        values = xp.concat([values, device.zeros(2 - values.shape[0] % 2)])
        is_open = starts < stops
        sums += xp.where(is_open & (starts % 2 == 1), xp.take(values, starts), 0.0)
        sums += xp.where(is_open & (stops % 2 == 1), xp.take(values, stops - stops % 2), 0.0)
        starts = (starts + 1) // 2
        stops = stops // 2
        starts = xp.minimum(starts, stops)
        values = values[::2] + values[1::2]
    return sums


@cpu_kernel()
def _sort_runs_cpu(starts: Array, stops: Array, values: Array, weights: Array) -> None:
    """Insertion that never stops early, since the branch would be mispredicted."""
    for run in range(len(starts)):
        for inserted in range(starts[run] + 1, stops[run]):
            for e in range(inserted, starts[run], -1):
                left, right = values[e - 1], values[e]
                values[e - 1], values[e] = minimum(left, right), maximum(left, right)
                if weights is not None:
                    swap = right < left
                    weights[e - 1], weights[e] = weights[e - 1 + swap], weights[e - swap]


@cpu_kernel()
def _clip_runs_cpu(starts: Array, stops: Array, values: Array, fit: Array) -> None:
    for run in range(len(starts)):
        lowest, highest = fit[starts[run]], fit[stops[run] - 1]
        if lowest < highest:
            for e in range(starts[run], stops[run]):
                fit[e] = minimum(maximum(values[e], lowest), highest)
