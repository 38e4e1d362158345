"""Distances of points under a metric, among themselves or from new points."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.pairwise.blocks import measure
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.prepared import Cloud, coarser
from gpudr._algorithms.pairwise.source import Distances
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import each, even_length, slices, stack
from gpudr._runtime.devices.device import Array, Place, place_of, to_host
from gpudr._runtime.memory import block_length


class Points(Distances):
    def __init__(self, X: Array, metric: Metric, dtype: np.dtype, place: Place) -> None:
        super().__init__(X.shape[0], dtype, place)
        self.X, self.metric = X, metric

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud(self.X, self.metric, self.dtype, self.place)

    def in_float64(self) -> Distances:
        return Points(self.X, self.metric, np.dtype(np.float64), self.place)

    def recipe(self) -> Callable[[Place], Distances]:
        X = self.X if sp.issparse(self.X) else to_host(self.X)
        return partial(Points, X, self.metric, self.dtype)

    @cached_property
    def height(self) -> int:
        # A block reads all the points, so it must be tall enough to use each many times.
        tall = min(self.X.shape[1], 256) * self.n * self.dtype.itemsize
        place, row = self.cloud.place, self.n * self.dtype.itemsize
        longest = block_length(place, row, min(max(tall, 1 << 22), 1 << 26))
        return even_length(self.n, longest, place)

    def rows(self, index: Any) -> Array:
        return self.place.put(measure(self.cloud, index, self.cloud, slice(0, self.n), self.dtype))

    def _panel(self, rows: slice) -> Array:
        return self.place.put(
            measure(self.cloud, rows, self.cloud, slice(0, rows.stop), self.dtype)
        )

    def symmetric_matrix(self) -> Array:
        """All distances, each computed once so that the matrix is exactly symmetric."""
        xp, out = self.place.xp, self.place.empty((self.n, self.n), self.dtype)

        def fill(rows: slice) -> None:
            panel = self._panel(rows)
            out[rows, : rows.start] = panel[:, : rows.start]
            out[: rows.start, rows] = panel[:, : rows.start].T
            index = self.place.arange(rows.start, rows.stop)
            out[rows, rows] = xp.where(index[:, None] > index, panel[:, rows], panel[:, rows].T)

        # Thin panels spare nearly half of the pairs, if those cost more than a panel's calls.
        work = self.n**2 * self.metric.pair_cost(self.X) if self.metric.native else np.inf
        height = min(self.height, max(16, self.n // 12, int(self.n * min(1, 8e5 / work))))
        each(fill, slices(self.n, height), self.place, "distances")
        return out

    def matrix_from(self, X: Array) -> Array:
        """The distances from other points to these."""
        crossing, m = Crossing(X, self.cloud, self.dtype, self.place), X.shape[0]
        height = even_length(m, self.height, self.place)
        if height >= m:  # spares a copy
            return crossing.rows(slice(0, m))
        return stack(crossing.rows, (m, self.n), self.dtype, height, self.place, "distances")


class Crossing:
    """Distances from `m` new points to the `n` of a cloud, or a matrix that holds them."""

    def __init__(self, X: Array, cloud: Cloud | None, dtype: np.dtype, place: Place) -> None:
        self.place, self.dtype, self.values = place, dtype, X
        self.precision = coarser(dtype, X)
        self.cloud: Any = cloud and cloud.reaching(X)
        self.m, self.n = X.shape[0], cloud.n if cloud else X.shape[1]
        self.new: Any = cloud and Cloud(X, cloud.metric, cloud.dtype, place, self.cloud)
        self.height = block_length(cloud.place if cloud else place, 8 * self.n)

    def rows(self, index: Any) -> Array:
        if self.new and self.cloud:
            block = measure(self.new, index, self.cloud, slice(0, self.n), self.dtype)
        else:
            block = place_of(self.values).take(self.values, index)
        return cast(block, self.dtype, self.place)
