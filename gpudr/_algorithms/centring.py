"""Data less its mean, which exists only block by block."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._kernels.dense import by_rows
from .._kernels.scatter import is_narrow, narrow_scatter
from .._runtime.backend import HOST, Array, Place, dtype_of, place_of, to_host
from .._runtime.blocks import fold, slices, stack
from .._runtime.memory import block_length
from .distances import in_units, largest, unit_for


class Shifted:
    """Z = (X - shift) / unit. The shift is near enough to the mean for Z's products to be exact."""

    def __init__(
        self, X: Array, shift: np.ndarray, unit: float, dtype: np.dtype, place: Place
    ) -> None:
        self.shift, self.unit, self.dtype, self.place = shift, unit, dtype, place
        self.n, self.d = X.shape
        self.sparse = sp.issparse(X)
        if self.sparse:
            X = X.astype(np.float64, copy=False)
            if shift.any():
                X = X - sp.csr_array(np.ones((self.n, 1))) @ sp.csr_array(shift[None, :])
            X = in_units(X, unit)
        self.X, self._subtracted = X, None
        if shift.any() and not self.sparse:
            self._subtracted = place.put(shift)

    def block(self, rows: slice, columns: slice = slice(None), dtype: Any = None) -> Array:
        """Dense on the place, or sparse on the host."""
        if self.sparse:
            return (
                self.X
                if rows == slice(0, self.n) and columns == slice(None)
                else self.X[rows, columns]
            )
        block = self.place.put(self.X[rows, columns], dtype or self.dtype)
        if self._subtracted is not None:
            block = block - self._subtracted[columns]
        return in_units(block, self.unit)

    def height(self, least: int = 1) -> int:
        """Rows in a block: few enough to stay in cache, but at least `least` if memory allows."""
        row = 12 * self.X.nnz / self.n + 8 if self.sparse else self.d * self.dtype.itemsize
        return block_length(
            self.place, row, int(max(1 << (23 if self.sparse else 20), least * row))
        )

    def times(self, block: Array, V: Array) -> Array:
        if self.sparse:  # sparse products run on the host
            product = block @ (V if sp.issparse(V) else to_host(V))
            return self.place.put(product.toarray() if sp.issparse(product) else product)
        return block @ V

    def sums(
        self, step: Callable[[Array], list[Array]], height: int, dtype: Any = None
    ) -> list[Array]:
        """The float64 sums, over row blocks, of the arrays that `step` returns."""
        blocks = slices(self.n, min(height, 1 << 16))  # longer float32 sums lose digits
        return self.total(lambda rows: step(self.block(rows, dtype=dtype)), blocks)

    def total(self, terms: Callable[[slice], list[Array]], blocks: list[slice]) -> list[Array]:
        def add(totals: list[Array], block: slice) -> None:
            if not totals:
                totals += [self.place.put(term, np.float64) for term in terms(block)]
                return
            for position, term in enumerate(terms(block)):
                totals[position] += term

        shares: list[list[Array]] = fold(add, blocks, list, self.place, "covariance")
        return [sum(parts[1:], parts[0]) for parts in zip(*shares, strict=True)]

    def scatter(self) -> list[Array]:
        """Z'Z, and the column sums."""
        if self.unit == 1 and is_narrow(self.X, self.place):
            blocks = slices(self.n, 1 << 16)
            return self.total(lambda rows: narrow_scatter(self.X[rows], self.shift), blocks)
        height = self.height(min(4 * self.d, 1024))
        return self.sums(lambda B: [self.times(B.T, B), self.column_sums(B)], height)

    def column_sums(self, block: Array) -> Array:
        # A product, since NumPy sums the columns of a narrow block slowly.
        return self.times(block.T, self.place.full(block.shape[0], 1.0, dtype_of(block)))

    def project(self, V: Array, rest: Array, dtype: Any = None) -> Array:
        """(Z - rest) V, for float64 `V` and `rest`."""
        place, dtype = self.place, dtype or self.dtype
        offset, V = place.put(rest @ V, dtype), by_rows(place.put(V, dtype), place)
        height = min(self.n or 1, self.height(min(4 * V.shape[1], 512)))
        offsets = offset + place.zeros((height, 1), dtype)  # NumPy broadcasts short rows slowly

        def scores(rows: slice) -> Array:
            return (
                self.times(self.block(rows, dtype=dtype), V) - offsets[: rows.stop - rows.start, :]
            )

        return stack(scores, (self.n, V.shape[1]), dtype, height, place, "projection")


def shifted(X: Array, dtype: np.dtype, place: Place, careful: bool = False) -> Shifted:
    """Shift and unit come from a sample of rows or, if `careful`, from all of them."""
    n, d = X.shape
    if sp.issparse(X):
        shift = np.zeros(d, dtype)
        full = ~skippable(X, shift, shift)
        shift[full] = _middle(X[:: max(1, n // 128)][:, full].toarray().astype(np.float64))
        return Shifted(X, shift, unit_for(largest(X.data, HOST)), dtype, place)
    home = place_of(X)
    sample = HOST.put(X[:: max(1, n // max(8, min(128, (1 << 17) // d))), :], np.float64)
    shift = _middle(sample).astype(dtype)
    spread = np.abs(sample - shift)
    extent = float(spread.max())
    if careful or extent == 0:
        blocks = slices(n, block_length(home, 8 * d))
        extent = max(
            largest(home.put(X[rows, :], np.float64) - home.put(shift), home) for rows in blocks
        )
    shift[skippable(X, shift, spread.mean(axis=0))] = 0
    return Shifted(X, shift, unit_for(extent) if math.isfinite(extent) else 1.0, dtype, place)


def skippable(X: Array, shift: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The columns that need no shift, since products lose only (mean / deviation)² of precision."""
    if sp.issparse(X):  # a column that is half zeros has a mean no larger than its deviation
        return np.bincount(X.indices, minlength=len(shift)) <= X.shape[0] / 2
    # All or none: the point is to spare a copy.
    return np.full(len(shift), (np.abs(shift) <= (16 if shift.itemsize == 8 else 1) * spread).all())


def _middle(sample: np.ndarray) -> np.ndarray:
    """The mean, exact for a constant column."""
    return sample[0] + (sample - sample[0]).mean(axis=0)
