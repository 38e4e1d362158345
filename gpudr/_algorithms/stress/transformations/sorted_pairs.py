"""All known pairs in the order of their dissimilarities, with their ties."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.neighbors.ties import Ties
from gpudr._algorithms.pairwise.outliers import Subset, evenly
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._kernels.stress.pair_list import inverse_permutation, stable_sort, sums_in_list_order
from gpudr._kernels.stress.tied_runs import repeat
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, Device, dtype_of, to_host
from gpudr._runtime.panels import panel_height

_SUMMING_ERROR = 1e-13  # relative, of a distance that was computed in float64
_WIDEST_TIE = 4  # times the rounding error
_SAMPLED_POINTS = 32


class RankPanel(NamedTuple):
    """Ranks count from 1. The diagonal and the missing pairs have 0."""

    rows: slice
    ranks: Array
    weights: Array | None


@dataclass(frozen=True)
class SortedPairs:
    """The pairs (`i`, `j`) of `n` points, by rising dissimilarity."""

    n: int
    device: Device
    i: Array
    j: Array
    weights: Array | None
    by_rank: Array  # a zero, and then the dissimilarities
    bounds: Array  # the start of each run of tied pairs, even a run of one, and the end of the last
    panels: list[RankPanel]  # the way back to the table; none if stress is summed in list order

    @property
    def dissimilarities(self) -> Array:
        return self.by_rank[1:]

    @cached_property
    def total_weight(self) -> float:
        return self.i.shape[0] if self.weights is None else float(self.device.xp.sum(self.weights))


def sort_pairs(source: Dissimilarities) -> SortedPairs:
    device = source.device
    xp = device.xp
    blocks = slices(source.n, min(source.height, panel_height(source, is_view=False)))
    found = map_blocks(partial(_known_pairs, source), blocks, device, "pairs")
    masks, weight_panels, lists = zip(*found, strict=True)
    # A zero at the head of the list stays there, and takes rank 0.
    starts = np.cumsum([1, *(columns[0].shape[0] for columns in lists)]).tolist()
    head = [device.zeros(1, dtype_of(column)) for column in lists[0]]
    unsorted, *others = (xp.concat(column) for column in zip(head, *lists, strict=True))
    del found, lists  # here and below, to lower the peak of memory
    by_rank, order = stable_sort(unsorted, device)
    del unsorted
    i, j, *weights = map_blocks(lambda column: xp.take(column, order[1:]), others, device, "pairs")
    del others
    panels = []
    if not sums_in_list_order(source.n, device):
        ranks = inverse_permutation(order, device)
        for at, rows in enumerate(blocks):
            panel = device.zeros(masks[at].shape, np.int64)
            panel[masks[at]] = ranks[starts[at] : starts[at + 1]]
            panel[:, rows] = panel[:, rows] + panel[:, rows].T
            panels.append(RankPanel(rows, panel, weight_panels[at]))
    bounds = _tie_bounds(by_rank[1:], source)
    return SortedPairs(
        source.n, device, i, j, weights[0] if weights else None, by_rank, bounds, panels
    )


def _known_pairs(source: Dissimilarities, rows: slice) -> tuple[Array, Array | None, list[Array]]:
    """A panel's mask of known pairs and its weights; and those pairs' δ, i, j and any weight."""
    device = source.device
    panel = source.panel(rows)[..., : rows.stop]
    index = device.asarray(device.arange(0, rows.stop), np.uint32)
    i, j = device.xp.broadcast_arrays(index[rows, None], index)
    known = i > j
    # Minus zero would sort by its sign bit.
    if not source.weighted:
        return known, None, [abs(panel[known]), i[known], j[known]]
    weights = device.copy(panel[1, ...], np.float64)  # a view would keep the other layer too
    known &= weights > 0
    return known, weights, [abs(panel[0, ...][known]), i[known], j[known], weights[known]]


def run_bounds(rises: Array, device: Device) -> Array:
    """Where runs start, and the last one ends, given a mask of the steps between neighbors."""
    edge = device.full(1, True, np.bool_)
    return device.xp.nonzero(device.xp.concat([edge, rises, edge]))[0]


def _tie_bounds(rising: Array, source: Dissimilarities) -> Array:
    """The runs of dissimilarities that are equal to within the input's rounding."""
    device = source.device
    xp = device.xp
    dtype = source.original.dtype
    relative = 2 * Ties(dtype).least_error
    absolute = 2 * float(np.finfo(dtype).eps) * _cancellation(source.original) * source.typical
    rises = rising[:-1] < rising[1:] * (1 - relative) - absolute
    bounds = run_bounds(rises, device)
    # Where distances crowd closer than their rounding, a chain of small steps is no tie.
    sizes = xp.diff(bounds)
    is_chain = sizes > _WIDEST_TIE
    lowest = xp.take(rising, bounds[:-1][is_chain])
    highest = xp.take(rising, bounds[1:][is_chain] - 1)
    too_wide = highest - lowest > _WIDEST_TIE * (relative * highest + absolute)
    if not xp.any(too_wide):
        return bounds
    is_split = xp.zeros_like(is_chain)
    is_split[is_chain] = too_wide
    in_split_run = repeat(is_split, sizes, rising.shape[0], device)
    rises |= in_split_run[1:] & (rising[:-1] < rising[1:] * (1 - _SUMMING_ERROR))
    return run_bounds(rises, device)


def _cancellation(source: DistanceSource) -> float:
    """How much larger coordinates are than their differences, which inherit their rounding."""
    if isinstance(source, Subset):
        return _cancellation(source.source)
    if not isinstance(source, PointDistances) or sp.issparse(source.X):
        return 0.0
    sample = to_host(source.X[evenly(source.n, _SAMPLED_POINTS), :]).astype(np.float64)
    steps = np.abs(np.diff(sample, axis=0))
    sizes = np.where(steps > 0, np.abs(sample[1:]), 0.0).sum(axis=1)
    steps = steps.sum(axis=1)
    return float(np.median(sizes[steps > 0] / steps[steps > 0])) if steps.any() else 0.0
