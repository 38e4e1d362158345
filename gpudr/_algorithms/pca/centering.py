"""Data less its mean, which exists only block by block."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpudr._algorithms.pca.summaries import Scale
from gpudr._algorithms.units import in_units, max_abs, unit_for
from gpudr._kernels import csr
from gpudr._kernels.array_ops import c_contiguous, put_product
from gpudr._kernels.scatter import inner_products
from gpudr._runtime.blocks import accumulate, map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.memory import block_length, require_if_large
from gpudr._tuning import pca as tuning

FLOAT64 = np.dtype(np.float64)
FAR = 16  # standard deviations from the origin, at which float64 products lose 8 bits
_NEAR_SUBNORMAL = 2.0**-80  # float32 data below this size has digits that are subnormal


class ShiftedData:
    """Z = (X - shift) / unit / scale. The shift is so near the mean that Z's products are exact.

    The unit only keeps squares in range, and results are multiplied by it again. The scale stays.
    """

    def __init__(
        self,
        X: Array,
        shift: np.ndarray,
        unit: float,
        dtype: np.dtype,
        device: Device,
        scale: Scale = 1.0,
    ) -> None:
        self.n, self.d = X.shape
        self.sparse = sp.issparse(X)
        self.X = _shift_sparse(X, shift, unit, scale) if self.sparse else X
        self.shift = shift
        self.unit = unit
        self.scale = scale
        self.dtype = dtype
        self.product_dtype = FLOAT64 if self.sparse else dtype
        self.device = device
        self._device_shift = device.asarray(shift) if shift.any() and not self.sparse else None
        self._device_scale = device.asarray(scale, dtype) if np.ndim(scale) else None

    def block(
        self, rows: slice, columns: slice = slice(None), dtype: DTypeLike | None = None
    ) -> Array:
        """Dense on the device, or sparse on the host."""
        if self.sparse:
            block = csr.row_view(self.X, rows)
            return block if columns in (slice(None), slice(0, self.d)) else block[:, columns]
        block = self.device.asarray(self.X[rows, columns], dtype or self.dtype)
        if self._device_shift is not None:
            block = block - self._device_shift[columns]
        if self._device_scale is not None:
            block = block / self._device_scale[columns]
        return in_units(block, self.unit)

    def without_columns(self, columns: list[int]) -> "ShiftedData":
        """Dense data, with zeros in these columns."""
        scale = np.full(self.d, self.scale, np.float64)
        scale[columns] = np.inf
        return ShiftedData(self.X, self.shift, self.unit, self.dtype, self.device, scale)

    def dense_rows(self, rows: slice, dtype: DTypeLike) -> Array:
        block = self.block(rows, dtype=dtype)
        return self.device.asarray(block.toarray()) if self.sparse else block

    def height(self, least: int = 1, as_dense: bool = False) -> int:
        """Rows in a block: few enough to stay in cache, but at least `least` if memory allows."""
        if self.sparse and not as_dense:
            row_bytes = 12 * self.X.nnz / self.n + 8
            block_bytes = tuning.SPARSE_BLOCK_BYTES
        else:
            row_bytes = self.d * self.product_dtype.itemsize
            block_bytes = tuning.DENSE_BLOCK_BYTES
        return block_length(self.device, row_bytes, int(max(block_bytes, least * row_bytes)))

    def times(self, block: Array, V: Array) -> Array:
        if sp.issparse(block):  # sparse products run on the host
            product = (block @ V).toarray() if sp.issparse(V) else block @ to_host(V)
            return self.device.asarray(product)
        return block @ V

    def inner(self, A: Array, B: Array) -> Array:
        """A'B, for a block A."""
        return self.times(A.T, B) if sp.issparse(A) else inner_products(A, B, self.device)

    def sum_over(self, blocks: list[slice], terms: Callable[[slice], list[Array]]) -> list[Array]:
        """The float64 sums of the arrays that `terms` returns for each block."""

        def add(totals: list[Array], block: slice) -> None:
            if not totals:
                totals += [self.device.asarray(term, np.float64) for term in terms(block)]
                return
            for position, term in enumerate(terms(block)):
                totals[position] += term

        by_thread: list[list[Array]] = accumulate(add, blocks, list, self.device, "covariance")
        return [sum(totals[1:], totals[0]) for totals in zip(*by_thread, strict=True)]

    def sum_over_rows(
        self, terms: Callable[[Array], list[Array]], height: int, dtype: DTypeLike | None = None
    ) -> list[Array]:
        """The same, where `terms` takes a block of Z's rows."""
        blocks = slices(self.n, height)
        return self.sum_over(blocks, lambda rows: terms(self.block(rows, dtype=dtype)))

    @cached_property
    def column_moments(self) -> list[Array]:
        """The sums, and the sums of squares."""

        def moments(B: Array) -> list[Array]:
            if not self.sparse:
                return [self.column_sums(B), self.column_sums(B * B)]
            columns = B.indices.astype(np.intp)
            return [
                self.device.asarray(np.bincount(columns, x, self.d)) for x in (B.data, B.data**2)
            ]

        return self.sum_over_rows(moments, self.height())

    def column_sums(self, block: Array) -> Array:
        # A product, since NumPy sums the columns of a narrow block slowly.
        return self.inner(block, self.device.full((block.shape[0], 1), 1.0, dtype_of(block)))[:, 0]

    def affine(self, V: Array, offset: Array) -> Array:
        """Z V + offset, in the data's dtype."""
        device = self.device
        k = V.shape[1]
        V = device.asarray(V, self.dtype)
        V = c_contiguous(V, device) if self.n > k else V
        offset = device.asarray(offset, self.dtype)[None, :]
        height = min(
            self.height(min(tuning.DEPTH_PER_COLUMN * k, tuning.PROJECTION_ROWS)),
            max(tuning.PROJECTION_ROWS, block_length(device, 8 * k, tuning.DENSE_BLOCK_BYTES)),
        )
        out = device.empty((self.n, k), self.dtype)

        def fill(rows: slice) -> None:
            if self.sparse:
                out[rows, :] = device.asarray(self.times(self.block(rows), V), self.dtype)
            else:
                put_product(out, rows, self.block(rows), V, device)
            out[rows, :] += offset

        map_blocks(fill, slices(self.n, height), device, "projection")
        return out


def shift_data(
    X: Array, dtype: np.dtype, device: Device, from_all_rows: bool = False
) -> ShiftedData:
    """The shift comes from a sample of rows, and so does the unit, unless `from_all_rows`."""
    n, d = X.shape
    if sp.issparse(X):
        Z = ShiftedData(X, np.zeros(d, dtype), unit_for(max_abs(X.data, HOST)), dtype, device)
        sums, sums_of_squares = map(to_host, Z.column_moments)
        # A shift fills a column, but one whose mean is so large is nearly full already.
        far = sums * sums > (1 - FAR**-2) * n * sums_of_squares
        if not far.any():
            return Z
        shift = np.zeros(d, dtype)
        shift[far] = sampled_moments(X, far)[0]
        return ShiftedData(X, shift, Z.unit, dtype, device)
    mean, deviation = sampled_moments(X)
    shift = mean.astype(dtype)
    extent = float(deviation.max())
    if from_all_rows or extent == 0:
        extent = _largest_distance(X, shift)
    unit = unit_for(extent) if math.isfinite(extent) else 1.0
    shift = drop_small_shift(shift, deviation)
    return ShiftedData(X, shift, unit, dtype, device_for(extent, dtype, device))


def drop_small_shift(shift: np.ndarray, std: np.ndarray, is_sparse: bool = False) -> np.ndarray:
    """Zeros in place of a shift that saves few digits, which spares a copy."""
    far = np.abs(shift) > (FAR * std if shift.itemsize == 8 or is_sparse else std)
    if is_sparse:
        return shift * far
    return shift if np.count_nonzero(far) else np.zeros(len(shift), shift.dtype)


def device_for(size: float, dtype: np.dtype, device: Device) -> Device:
    """The host for tiny float32 data: CuPy flushes subnormal numbers to zero, even in a cast."""
    return HOST if dtype == np.float32 and 0 < size < _NEAR_SUBNORMAL else device


def _shift_sparse(X: sp.csr_array, shift: np.ndarray, unit: float, scale: Scale) -> sp.csr_array:
    if X.dtype != np.float64 or shift.any() or unit != 1 or np.ndim(scale):
        task = f"A shifted float64 copy of {X.nnz:,} entries"
        require_if_large(32 * X.nnz, HOST, task, "Pass fewer rows at a time")
    X = X.astype(np.float64, copy=False)
    if shift.any():
        X = X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(shift[None, :])
    if isinstance(scale, np.ndarray):
        X = sp.csr_array((X.data / scale[X.indices], X.indices, X.indptr), X.shape)
    return in_units(X, unit)


def _largest_distance(X: Array, shift: np.ndarray) -> float:
    """Of any entry from its column's shift."""
    device = device_of(X)
    return max(
        max_abs(device.asarray(X[rows, :], np.float64) - device.asarray(shift), device)
        for rows in slices(X.shape[0], block_length(device, 8 * X.shape[1]))
    )


def sampled_moments(
    X: Array, columns: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """Of some rows: the mean, exact for a constant column, and the mean absolute deviation."""
    n, d = X.shape
    fewest_rows, most_rows = tuning.SHIFT_SAMPLE_ROWS
    if sp.issparse(X):
        sample = X[:: max(1, n // most_rows)][:, columns].toarray().astype(np.float64)
    else:
        count = max(fewest_rows, min(most_rows, tuning.SAMPLE_ENTRIES // d))
        sample = HOST.asarray(X[:: max(1, n // count), columns], np.float64)
    weights = np.full(len(sample), 1 / len(sample))
    differences = sample - sample[0]
    mean_difference = weights @ differences
    differences -= mean_difference
    return sample[0] + mean_difference, weights @ np.abs(differences)
