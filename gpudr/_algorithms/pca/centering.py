"""Data less its mean, which exists only block by block."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._kernels import csr
from gpudr._kernels.array_ops import c_contiguous, longest_sum, put_product
from gpudr._kernels.scatter import is_narrow, narrow_scatter
from gpudr._runtime.blocks import accumulate, map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.memory import block_length, require_if_large

_FAR = 16  # deviations from the origin, at which float64 products lose 8 bits
_NEAR_SUBNORMAL = 2.0**-80  # float32 data below this size has digits that are subnormal


class ShiftedData:
    """Z = (X - shift) / unit. The shift is near enough to the mean for Z's products to be exact."""

    def __init__(
        self, X: Array, shift: np.ndarray, unit: float, dtype: np.dtype, device: Device
    ) -> None:
        self.shift, self.unit, self.dtype, self.device = shift, unit, dtype, device
        self.n, self.d = X.shape
        self.sparse = sp.issparse(X)
        if self.sparse:
            if X.dtype != np.float64 or shift.any() or unit != 1:
                job = f"A shifted float64 copy of {X.nnz:,} entries"
                require_if_large(32 * X.nnz, HOST, job, "Pass fewer rows at a time")
            X = X.astype(np.float64, copy=False)
            if shift.any():
                X = X - sp.csr_array(np.ones((self.n, 1))) @ sp.csr_array(shift[None, :])
            X = in_units(X, unit)
        self.X = X
        self._subtracted = (
            device.asarray(shift) if np.count_nonzero(shift) and not self.sparse else None
        )

    def block(self, rows: slice, columns: slice = slice(None), dtype: Any = None) -> Array:
        """Dense on the place, or sparse on the host."""
        if self.sparse:
            block = csr.row_view(self.X, rows)
            return block if columns in (slice(None), slice(0, self.d)) else block[:, columns]
        block = self.device.asarray(self.X[rows, columns], dtype or self.dtype)
        if self._subtracted is not None:
            block = block - self._subtracted[columns]
        return in_units(block, self.unit)

    def height(self, least: int = 1) -> int:
        """Rows in a block: few enough to stay in cache, but at least `least` if memory allows."""
        row = 12 * self.X.nnz / self.n + 8 if self.sparse else self.d * self.dtype.itemsize
        return block_length(
            self.device, row, int(max(1 << (22 if self.sparse else 20), least * row))
        )

    def times(self, block: Array, V: Array) -> Array:
        if self.sparse:  # sparse products run on the host
            product = (block @ V).toarray() if sp.issparse(V) else block @ to_host(V)
            return self.device.asarray(product)
        return block @ V

    def sums(
        self, step: Callable[[Array], list[Array]], height: int, dtype: Any = None
    ) -> list[Array]:
        """The float64 sums, over row blocks, of the arrays that `step` returns."""
        blocks = slices(self.n, min(height, longest_sum(dtype or self.dtype, self.device)))
        return self.total(lambda rows: step(self.block(rows, dtype=dtype)), blocks)

    def total(self, terms: Callable[[slice], list[Array]], blocks: list[slice]) -> list[Array]:
        def add(totals: list[Array], block: slice) -> None:
            if not totals:
                totals += [self.device.asarray(term, np.float64) for term in terms(block)]
                return
            for position, term in enumerate(terms(block)):
                totals[position] += term

        shares: list[list[Array]] = accumulate(add, blocks, list, self.device, "covariance")
        return [sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True)]

    def scatter(self) -> list[Array]:
        """Z'Z, and the column sums."""
        if self.unit == 1 and is_narrow(self.X, self.device):
            blocks = slices(self.n, 1 << 16)
            return self.total(lambda rows: narrow_scatter(self.X[rows], self.shift), blocks)
        height = self.height(min(4 * self.d, 1024))
        return self.sums(lambda B: [self.times(B.T, B), self.column_sums(B)], height)

    @cached_property
    def column_moments(self) -> list[Array]:
        """The sums, and the sums of squares."""
        if not self.sparse:
            return self.sums(
                lambda B: [self.column_sums(B), self.column_sums(B * B)], self.height()
            )

        def moments(B: Array) -> list[Array]:
            columns = B.indices.astype(np.intp)
            return [
                self.device.asarray(np.bincount(columns, x, self.d)) for x in (B.data, B.data**2)
            ]

        return self.sums(moments, self.height())

    def column_sums(self, block: Array) -> Array:
        # A product, since NumPy sums the columns of a narrow block slowly.
        return self.times(block.T, self.device.full(block.shape[0], 1.0, dtype_of(block)))

    def affine(self, V: Array, offset: Array) -> Array:
        """Z V + offset, in the data's dtype."""
        device, dtype, k = self.device, self.dtype, V.shape[1]
        V, offset = device.asarray(V, dtype), device.asarray(offset, dtype)[None, :]
        V = c_contiguous(V, device) if self.n > k else V
        height = min(self.height(min(4 * k, 512)), max(512, block_length(device, 8 * k, 1 << 20)))
        require_result((self.n, k), dtype, device)
        out = device.empty((self.n, k), dtype)

        def fill(rows: slice) -> None:
            if self.sparse:
                out[rows, :] = device.asarray(self.times(self.block(rows), V), dtype)
            else:
                put_product(out, rows, self.block(rows), V, device)
            out[rows, :] += offset

        map_blocks(fill, slices(self.n, height), device, "projection")
        return out


def require_result(shape: tuple[int, int], dtype: np.dtype, device: Device) -> None:
    job = f"A result of {shape[0]:,} x {shape[1]:,}"
    require_if_large(math.prod(shape) * dtype.itemsize, device, job, "Pass fewer rows at a time")


def device_for(size: float, dtype: np.dtype, device: Device) -> Device:
    """The host for tiny float32 data: CuPy flushes subnormal numbers to zero, even in a cast."""
    return HOST if dtype == np.float32 and 0 < size < _NEAR_SUBNORMAL else device


def shifted(X: Array, dtype: np.dtype, device: Device, careful: bool = False) -> ShiftedData:
    """Shift and unit come from a sample of rows or, if `careful`, from all of them."""
    n, d = X.shape
    if sp.issparse(X):
        Z = ShiftedData(X, np.zeros(d, dtype), unit_for(max_abs(X.data, HOST)), dtype, device)
        sums, squares = map(to_host, Z.column_moments)
        # A shift fills a column, but one whose mean is so large is nearly full already.
        if not (far := sums * sums > (1 - _FAR**-2) * n * squares).any():
            return Z
        shift = np.zeros(d, dtype)
        shift[far] = _middle(X[:: max(1, n // 64)][:, far].toarray().astype(np.float64))[0]
        return ShiftedData(X, shift, Z.unit, dtype, device)
    input_device = device_of(X)
    middle, spread = _middle(
        HOST.asarray(X[:: max(1, n // max(8, min(64, (1 << 17) // d))), :], np.float64)
    )
    shift, extent = middle.astype(dtype), float(spread.max())
    if careful or extent == 0:
        blocks = slices(n, block_length(input_device, 8 * d))
        extent = max(
            max_abs(
                input_device.asarray(X[rows, :], np.float64) - input_device.asarray(shift),
                input_device,
            )
            for rows in blocks
        )
    unit = unit_for(extent) if math.isfinite(extent) else 1.0
    return ShiftedData(X, needed(shift, spread), unit, dtype, device_for(extent, dtype, device))


def needed(shift: np.ndarray, spread: np.ndarray, is_sparse: bool = False) -> np.ndarray:
    """Zeros in place of a small shift, which spares a copy."""
    far = np.abs(shift) > (_FAR * spread if shift.itemsize == 8 or is_sparse else spread)
    if is_sparse:
        return shift * far
    return shift if np.count_nonzero(far) else np.zeros(len(shift), shift.dtype)


def _middle(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, exact for a constant column, and the mean distance from it."""
    steps, weights = sample - sample[0], np.full(len(sample), 1 / len(sample))
    middle = weights @ steps
    steps -= middle
    return sample[0] + middle, weights @ np.abs(steps)
