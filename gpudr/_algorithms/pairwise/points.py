"""Distances of points under a metric, among themselves or from new points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.blocks import block_distances
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.prepared import PreparedPoints, coarser
from gpudr._algorithms.pairwise.source import DistanceSource, Index
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import even_length, map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device, DeviceCache, device_of, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import pairwise as tuning
from gpudr._tuning.runtime import BLOCK_BYTES


class PointDistances(DistanceSource):
    def __init__(self, X: Array, metric: Metric, dtype: np.dtype, device: Device) -> None:
        self.n = X.shape[0]
        self.dtype = dtype
        self.device = device
        self.X = X
        self.metric = metric

    @cached_property
    def prepared(self) -> PreparedPoints:
        return PreparedPoints(self.X, self.metric, self.dtype, self.device)

    def in_float64(self) -> DistanceSource:
        return PointDistances(self.X, self.metric, np.dtype(np.float64), self.device)

    def recipe(self) -> Callable[[Device], DistanceSource]:
        X = self.X if sp.issparse(self.X) else to_host(self.X)
        return partial(PointDistances, X, self.metric, self.dtype)

    @cached_property
    def height(self) -> int:
        row_bytes = self.n * self.dtype.itemsize
        block_bytes = max(min(self.X.shape[1], tuning.BLOCK_ROWS) * row_bytes, BLOCK_BYTES)
        device = self.prepared.device
        longest = block_length(device, row_bytes, min(block_bytes, tuning.LARGEST_BLOCK_BYTES))
        return even_length(self.n, longest, device)

    def rows(self, index: Index) -> Array:
        return self._block(index, slice(0, self.n))

    def panel(self, rows: slice) -> Array:
        return self._block(rows, slice(0, rows.stop))

    def _block(self, rows: Index, columns: slice) -> Array:
        block = block_distances(self.prepared, rows, self.prepared, columns, self.dtype)
        return self.device.asarray(block)

    def symmetric_matrix(self) -> Array:
        """All distances, each computed once so that the matrix is exactly symmetric."""
        xp = self.device.xp
        out = self.device.empty((self.n, self.n), self.dtype)

        def fill(rows: slice) -> None:
            panel = self.panel(rows)
            out[rows, : rows.start] = panel[:, : rows.start]
            out[: rows.start, rows] = panel[:, : rows.start].T
            index = self.device.arange(rows.start, rows.stop)
            out[rows, rows] = xp.where(index[:, None] > index, panel[:, rows], panel[:, rows].T)

        # Thin panels spare nearly half of the pairs, if those cost more than a panel's calls.
        work = self.n**2 * self.metric.pair_cost(self.X) if self.metric.native else np.inf
        worthwhile = int(self.n * min(1, tuning.PANEL_WORK / work))
        thin = max(tuning.PANEL_ROWS, self.n // tuning.SYMMETRIC_PANELS, worthwhile)
        height = min(self.height, thin)
        map_blocks(fill, slices(self.n, height), self.device, "distances")
        return out

    def matrix_from(self, X: Array) -> Array:
        """The distances from other points to these."""
        cross = CrossDistances(X, self.prepared, self.dtype, self.device)
        height = even_length(cross.m, self.height, self.device)
        if height >= cross.m:  # spares a copy
            return cross.rows(slice(0, cross.m))
        shape = cross.m, self.n
        return stack_blocks(cross.rows, shape, self.dtype, height, self.device, "distances")


class CrossDistances:
    """Distances from `m` new points, the queries, to `n` prepared points."""

    def __init__(self, X: Array, points: PreparedPoints, dtype: np.dtype, device: Device) -> None:
        self.device = device
        self.dtype = dtype
        self.points = points.with_room_for(X)
        self.queries = PreparedPoints(X, points.metric, points.dtype, device, self.points)
        self.m = self.queries.n
        self.n = points.n
        self.height = block_length(points.device, 8 * self.n)

    def rows(self, index: Index) -> Array:
        block = block_distances(self.queries, index, self.points, slice(0, self.n), self.dtype)
        return cast(block, self.dtype, self.device)


class PrecomputedCrossDistances:
    """As `CrossDistances`, from an m x n matrix that holds them."""

    def __init__(self, matrix: Array, dtype: np.dtype, device: Device) -> None:
        self.device = device
        self.dtype = dtype
        self.matrix = matrix
        self.precision = coarser(dtype, matrix)
        self.m, self.n = matrix.shape
        self.height = block_length(device, 8 * self.n)

    def rows(self, index: Index) -> Array:
        return cast(device_of(self.matrix).take(self.matrix, index), self.dtype, self.device)


@dataclass(frozen=True)
class FittedPoints:
    """A model's own copy of its points."""

    X: Array
    metric: Metric
    _cache: DeviceCache = field(default_factory=DeviceCache)

    def distances(self, dtype: np.dtype, device: Device) -> PointDistances:
        build = partial(PointDistances, self.X, self.metric, dtype, device)
        return self._cache.get(dtype, device, build)

    def take(self, index: np.ndarray) -> "FittedPoints":
        return FittedPoints(device_of(self.X).take(self.X, index), self.metric)


def cross_distances(
    X: Array, points: FittedPoints | None, dtype: np.dtype, device: Device
) -> CrossDistances | PrecomputedCrossDistances:
    """From the rows of `X` to the fitted points. Without those, `X` holds the distances."""
    if points is None:
        return PrecomputedCrossDistances(X, dtype, device)
    return CrossDistances(X, points.distances(dtype, device).prepared, dtype, device)
