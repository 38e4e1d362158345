"""A kernel's matrix that the caller has computed. Unlike distances, its entries have any sign."""

import math

import numpy as np

from gpudr._algorithms.kernel_pca.matrix import extent_of
from gpudr._algorithms.pairwise.metrics import densified
from gpudr._algorithms.pairwise.source import DistanceSource, Index
from gpudr._algorithms.tables.labelled import read_table
from gpudr._algorithms.tables.precomputed import with_both_triangles
from gpudr._algorithms.units import max_abs
from gpudr._runtime.blocks import map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.read import check_rows
from gpudr._runtime.memory import block_length
from gpudr._runtime.warn import warn

# Asymmetry, as a share of the largest entry.
_ROUNDINGS = 16  # up to which one triangle serves
_CLEARLY_ASYMMETRIC = 1e-4


def read_kernel_table(X: Data) -> Input:
    data = check_rows(read_table(X, kind="kernel"), min_rows=2)
    if data.shape[0] != data.shape[1]:
        data.check_finite()
        raise ValueError(f"A precomputed kernel must be square, but X has shape {data.shape}.")
    return with_both_triangles(data, is_kernel=True)


class KernelTable(DistanceSource):
    """The caller's own array, read in blocks, and `averaged` with its transpose if need be."""

    def __init__(
        self, data: Input, extent: float, averaged: bool, dtype: np.dtype, device: Device
    ) -> None:
        self.data = data
        self.n = data.shape[0]
        self.extent = extent
        self.averaged = averaged
        self.dtype = dtype
        self.device = device
        as_it_is = not (averaged or data.sparse) and dtype_of(data.values) == dtype
        self.is_view = as_it_is and data.device == device
        self.worth_caching = averaged or data.device != device
        self.values = data.values
        if isinstance(self.values, np.ndarray) and self.values.flags.f_contiguous:
            self.values = self.values.T  # the same table, read along memory

    def in_float64(self) -> "KernelTable":
        return KernelTable(self.data, self.extent, self.averaged, np.dtype(np.float64), self.device)

    def rows(self, index: Index) -> Array:
        return self._block(index, self.n)

    def panel(self, rows: slice) -> Array:
        return self._block(rows, self.n if self.is_view else rows.stop)

    def diagonal(self) -> np.ndarray:
        if self.data.sparse:
            return self.values.diagonal()
        return to_host(device_of(self.values).xp.linalg.diagonal(self.values))

    def _block(self, index: Index, width: int) -> Array:
        take = device_of(self.values).take
        block = densified(take(self.values, index)[:, :width], self.device, self.dtype)
        if not self.averaged:
            return block
        mirror = densified(take(self.values, index, axis=1)[:width, :], self.device, self.dtype)
        return block / 2 + mirror.T / 2


def checked_table(data: Input, device: Device) -> KernelTable:
    """One pass. A matrix is symmetric if it and its transpose agree on a random vector."""
    n = data.shape[0]
    own_device = device_of(data.values)
    probe = np.random.default_rng(0).standard_normal(n) / n
    v = own_device.asarray(probe, data.dtype)

    def look(rows: slice) -> tuple[float, Array, Array]:
        block = densified(data.values[rows, :], own_device, data.dtype)
        return max_abs(block, own_device), block @ v, v[rows] @ block

    largest = 0.0
    gap = np.zeros(n)
    blocks = slices(n, block_length(own_device, n * data.dtype.itemsize))
    with np.errstate(invalid="ignore"):
        for run in slices(len(blocks), math.isqrt(len(blocks))):  # bounds the vectors in memory
            found = map_blocks(look, blocks[run], own_device, "checking")
            for rows, (size, right, left) in zip(blocks[run], found, strict=True):
                if not math.isfinite(size):
                    data.check_finite()
                largest = max(largest, size)
                gap[rows] += to_host(right)
                gap -= to_host(left)
    asymmetry = math.sqrt(n) * float(np.abs(gap).max()) / (largest or 1.0)
    if asymmetry > _CLEARLY_ASYMMETRIC:
        warn("The precomputed kernel is not symmetric, so it is averaged with its transpose.")
    averaged = asymmetry > _ROUNDINGS * float(np.finfo(data.dtype).eps)
    return KernelTable(data, extent_of(largest), averaged, data.dtype, device)


def table_times(values: Array, weights: Array, device: Device) -> Array:
    """Rows of kernel values, times float64 weights."""
    m, n = values.shape

    def block(rows: slice) -> Array:
        return densified(values[rows, :], device, np.float64) @ weights

    shape = m, weights.shape[1]
    return stack_blocks(block, shape, np.float64, block_length(device, 8 * n), device, "transform")
