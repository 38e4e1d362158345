"""A kernel's matrix, as a source that classical scaling can visit in blocks."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpudr._algorithms.classical.double_centering import Squares
from gpudr._algorithms.kernel_pca.functions import Kernel, kernel_block
from gpudr._algorithms.pairwise.outliers import sampled_rows
from gpudr._algorithms.pairwise.points import CrossDistances, FittedPoints
from gpudr._algorithms.pairwise.source import DistanceSource, Index, Recipe
from gpudr._algorithms.units import in_units, max_abs
from gpudr._kernels.jit.forms import Body
from gpudr._kernels.panel_product import minus_twice
from gpudr._runtime.blocks import even_length, map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, to_host
from gpudr._tuning import pairwise as tuning


@dataclass(frozen=True)
class InnerProducts(Squares):
    """Kernel values in the place of distances. The `unit` is a length in the feature space."""

    diagonal_sum: float = 0.0  # in squared units; that of distances would be zero

    @classmethod
    def of(cls, diagonal: np.ndarray, unit: float) -> "InnerProducts":
        return cls(unit, diagonal_sum=float(cls(unit).scaled(diagonal.astype(np.float64)).sum()))

    def trace(self, row_means: Array) -> float:
        return super().trace(row_means) + self.diagonal_sum

    @property
    def function(self) -> Body:
        return minus_twice

    def scaled(self, distances: Array) -> Array:
        return in_units(in_units(distances, self.unit), self.unit)


def extent_of(largest_value: float) -> float:
    """The length whose square is as large as `minus_twice` makes this kernel value."""
    return math.sqrt(2) * math.sqrt(largest_value)


class KernelMatrix(DistanceSource):
    def __init__(
        self, kernel: Kernel, points: FittedPoints, dtype: np.dtype, device: Device
    ) -> None:
        self.kernel = kernel
        self.points = points
        self.n = points.X.shape[0]
        self.dtype = dtype
        self.device = device
        self._distances = points.distances(dtype, HOST if kernel.on_host else device)

    def in_float64(self) -> "KernelMatrix":
        return KernelMatrix(self.kernel, self.points, np.dtype(np.float64), self.device)

    def recipe(self) -> Recipe:
        X = self.points.X
        return partial(kernel_matrix, self.kernel, X if sp.issparse(X) else to_host(X), self.dtype)

    @cached_property
    def height(self) -> int:
        return self._distances.height

    @cached_property
    def extent(self) -> float:
        """From a few points, among them the longest, whose inner products are the largest."""
        X = self.points.X
        xp = device_of(X).xp
        with np.errstate(over="ignore"):
            norms = X.multiply(X).sum(axis=1) if sp.issparse(X) else xp.vecdot(X, X)
        some = self.points.take(np.r_[sampled_rows(self.n), int(xp.argmax(norms))])
        sample = KernelMatrix(self.kernel, some, np.dtype(np.float64), HOST)
        return extent_of(max_abs(sample.rows(slice(0, sample.n)), HOST))

    def rows(self, index: Index) -> Array:
        return self._block(index, slice(0, self.n))

    def panel(self, rows: slice) -> Array:
        return self._block(rows, slice(0, rows.stop))

    def diagonal(self) -> np.ndarray:
        if self.kernel.constant:  # which is its value for a point and itself
            return np.zeros(self.n)
        diagonal = self.device.xp.linalg.diagonal
        blocks = slices(self.n, self._thin_height)
        return np.concatenate(
            [to_host(diagonal(self._block(rows, rows))).copy() for rows in blocks]
        )

    @property
    def _thin_height(self) -> int:
        """Thin panels spare nearly half of the pairs."""
        return min(self.height, max(self.n // tuning.SYMMETRIC_PANELS, tuning.PANEL_ROWS))

    def _block(self, rows: Index, columns: slice) -> Array:
        points = self._distances.prepared
        block = kernel_block(self.kernel, points, rows, points, columns)
        return self.device.asarray(block, self.dtype)

    def matrix(self, index: np.ndarray | None = None) -> Array:
        if index is not None:
            return super().matrix(index)
        out = self.device.empty((self.n, self.n), self.dtype)

        def fill(rows: slice) -> None:
            panel = self.panel(rows)
            out[rows, : rows.stop] = panel
            out[: rows.start, rows] = panel[:, : rows.start].T

        map_blocks(fill, slices(self.n, self._thin_height), self.device, "kernel")
        return out

    def new_rows_times(self, X: Array, weights: Array) -> Array:
        """The kernel's values from the rows of `X` to these points, times float64 weights."""
        device = self.device
        cross = CrossDistances(X, self._distances.prepared, self.dtype, self._distances.device)

        def block(rows: slice) -> Array:
            values = kernel_block(self.kernel, cross.queries, rows, cross.points, slice(0, self.n))
            return device.asarray(values, np.float64) @ weights

        height = even_length(cross.m, self.height, device)
        shape = cross.m, weights.shape[1]
        return stack_blocks(block, shape, np.float64, height, device, "transform")


def kernel_matrix(kernel: Kernel, X: Array, dtype: DTypeLike, device: Device) -> KernelMatrix:
    return KernelMatrix(kernel, FittedPoints(X, kernel.metric), np.dtype(dtype), device)
