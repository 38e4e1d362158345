"""Distances of points under a metric, among themselves or from new points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.blocks import block_distances
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.prepared import PreparedPoints, coarser
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import even_length, map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device, DeviceCache, device_of, to_host
from gpudr._runtime.memory import block_length


class PointDistances(DistanceSource):
    def __init__(self, X: Array, metric: Metric, dtype: np.dtype, device: Device) -> None:
        self.n = X.shape[0]
        self.dtype = dtype
        self.device = device
        self.X, self.metric = X, metric

    @cached_property
    def cloud(self) -> PreparedPoints:
        return PreparedPoints(self.X, self.metric, self.dtype, self.device)

    def in_float64(self) -> DistanceSource:
        return PointDistances(self.X, self.metric, np.dtype(np.float64), self.device)

    def recipe(self) -> Callable[[Device], DistanceSource]:
        X = self.X if sp.issparse(self.X) else to_host(self.X)
        return partial(PointDistances, X, self.metric, self.dtype)

    @cached_property
    def height(self) -> int:
        # A block reads all the points, so it must be tall enough to use each many times.
        tall = min(self.X.shape[1], 256) * self.n * self.dtype.itemsize
        device, row = self.cloud.device, self.n * self.dtype.itemsize
        longest = block_length(device, row, min(max(tall, 1 << 22), 1 << 26))
        return even_length(self.n, longest, device)

    def rows(self, index: Any) -> Array:
        return self.device.asarray(
            block_distances(self.cloud, index, self.cloud, slice(0, self.n), self.dtype)
        )

    def panel(self, rows: slice) -> Array:
        return self.device.asarray(
            block_distances(self.cloud, rows, self.cloud, slice(0, rows.stop), self.dtype)
        )

    def symmetric_matrix(self) -> Array:
        """All distances, each computed once so that the matrix is exactly symmetric."""
        xp, out = self.device.xp, self.device.empty((self.n, self.n), self.dtype)

        def fill(rows: slice) -> None:
            panel = self.panel(rows)
            out[rows, : rows.start] = panel[:, : rows.start]
            out[: rows.start, rows] = panel[:, : rows.start].T
            index = self.device.arange(rows.start, rows.stop)
            out[rows, rows] = xp.where(index[:, None] > index, panel[:, rows], panel[:, rows].T)

        # Thin panels spare nearly half of the pairs, if those cost more than a panel's calls.
        work = self.n**2 * self.metric.pair_cost(self.X) if self.metric.native else np.inf
        height = min(self.height, max(16, self.n // 12, int(self.n * min(1, 8e5 / work))))
        map_blocks(fill, slices(self.n, height), self.device, "distances")
        return out

    def matrix_from(self, X: Array) -> Array:
        """The distances from other points to these."""
        crossing, m = CrossDistances(X, self.cloud, self.dtype, self.device), X.shape[0]
        height = even_length(m, self.height, self.device)
        if height >= m:  # spares a copy
            return crossing.rows(slice(0, m))
        return stack_blocks(
            crossing.rows, (m, self.n), self.dtype, height, self.device, "distances"
        )


class CrossDistances:
    """Distances from `m` new points to the `n` of a cloud, or a matrix that holds them."""

    def __init__(
        self, X: Array, cloud: PreparedPoints | None, dtype: np.dtype, device: Device
    ) -> None:
        self.device, self.dtype, self.values = device, dtype, X
        self.precision = coarser(dtype, X)
        self.cloud: Any = cloud and cloud.reaching(X)
        self.m, self.n = X.shape[0], cloud.n if cloud else X.shape[1]
        self.new: Any = cloud and PreparedPoints(X, cloud.metric, cloud.dtype, device, self.cloud)
        self.height = block_length(cloud.device if cloud else device, 8 * self.n)

    def rows(self, index: Any) -> Array:
        if self.new and self.cloud:
            block = block_distances(self.new, index, self.cloud, slice(0, self.n), self.dtype)
        else:
            block = device_of(self.values).take(self.values, index)
        return cast(block, self.dtype, self.device)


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
) -> CrossDistances:
    """From the rows of `X` to the fitted points. Without those, `X` holds the distances."""
    prepared = points.distances(dtype, device).cloud if points else None
    return CrossDistances(X, prepared, dtype, device)
