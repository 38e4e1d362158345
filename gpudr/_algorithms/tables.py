"""Precomputed tables as people hold them: square, half filled or condensed, and slightly off."""

import math
from typing import Any

import numpy as np

from .._kernels.symmetry import quick_strip
from .._runtime.backend import Array, Place, dtype_of, place_of, to_host
from .._runtime.blocks import each, slices
from .._runtime.inputs import Input, check_labels, read_points
from .._runtime.memory import block_length
from .distances import Distances, largest

# Distances from float32 dot products have errors of this share of the largest square.
_DOT_PRODUCT_ERROR = 4e-6


class Table(Distances):
    """The caller's own array, read in blocks.

    `layout` is "plain" if its rows serve as they are, "average" if they need the mean with the
    columns, "lower" or "upper" if only that triangle is filled, or "condensed".
    """

    def __init__(self, values: Array, layout: str, dtype: np.dtype, place: Place) -> None:
        n = values.shape[0] if values.ndim == 2 else _side(values.shape[0])
        super().__init__(n, dtype, place)
        self.values, self.layout, self.home = values, layout, place_of(values)
        self.in_place = layout == "plain" and dtype_of(values) == dtype and self.home == place
        # One transfer in place of one for each pass; otherwise the table is never copied.
        self.worth_keeping = self.home != place

    def rows(self, index: Any) -> Array:
        return self._read(index, slice(0, self.n))

    def _panel(self, rows: slice) -> Array:
        if self.layout != "condensed":
            return self._read(rows, slice(0, self.n if self.in_place else rows.stop))
        # Left of the diagonal, each column is one run of the vector.
        at = self._start(self.home.arange(0, rows.start))[:, None] + self.home.arange(
            rows.start, rows.stop
        )
        return self.place.xp.concat([self._entries(at), self._read(rows, rows).T]).T

    def _start(self, i: Array) -> Array:
        """In a condensed table, the pair (i, j) with i < j is at this plus j."""
        return i * (2 * self.n - i - 3) // 2 - 1

    def _entries(self, at: Array) -> Array:
        xp = self.home.xp
        entries = self.home.take(self.values, xp.reshape(at, (-1,)))
        return self.place.put(xp.reshape(entries, at.shape), self.dtype)

    def _read(self, index: Any, columns: slice) -> Array:
        home, place, xp = self.home, self.place, self.place.xp

        def across(values: Array) -> Array:
            return place.put(home.take(values[:, columns], index), self.dtype)

        if self.layout == "plain":
            return across(self.values)
        i, j = np.arange(self.n)[index, None], np.arange(self.n)[columns]
        if self.layout == "condensed":
            low, high = (f(home.put(i), home.put(j)) for f in (home.xp.minimum, home.xp.maximum))
            block = self._entries(home.xp.maximum(self._start(low) + high, 0))
        elif self.layout == "average":
            block = xp.maximum(across(self.values) / 2 + across(self.values.T) / 2, 0.0)
        else:
            here = (place.put(j) < place.put(i)) == (self.layout == "lower")
            block = xp.where(here, across(self.values), across(self.values.T))
        return xp.where(place.put(i) == place.put(j), 0.0, block)


def read_table(data: Input, place: Place, *, missing: bool = False, weights: bool = False) -> Table:
    """Check a table in one pass. With `missing`, NaN is allowed; `weights` have any diagonal."""
    n = table_side(data)
    if data.index and data.columns and {*map(str, data.index)} == {*map(str, data.columns)}:
        check_labels(data.index, data.columns, f"The rows and columns of {data.name} disagree")
    values = data.values
    with data.home.current(), np.errstate(invalid="ignore", over="ignore"):
        scan = _Scan(data, n, missing, weights)
        layout = scan.condensed() if values.ndim == 1 else scan.square()
    if layout == "plain" and isinstance(values, np.ndarray) and values.flags.f_contiguous:
        values = values.T  # the same table, read along memory
    table = Table(values, layout, data.dtype, place)
    table.missing, table.extent = scan.found_missing, scan.top
    return table


def check_new_rows(data: Input, *, missing: bool = False, sparse: bool = False) -> None:
    """Rows of distances that need not be square: those of new points, or a graph's edges."""
    _refuse_sparse(data, sparse)
    if data.sparse:
        data.check_finite()
        _refuse_negative(data, (data.values.data < 0).any())
    else:
        with data.home.current():
            _Scan(data, data.shape[1], missing, False).rectangle()


def _refuse_negative(data: Input, negative: bool, where: str = "") -> None:
    if negative:
        raise ValueError(
            f"Negative values in data: {data.name} has one{where}, but distances are expected "
            "(and weights) to be zero or more. Convert similarities first, as with sqrt(2 - 2 * s)."
        )


def _side(pairs: int) -> int:
    return (1 + math.isqrt(1 + 8 * pairs)) // 2


def _refuse_sparse(data: Input, allowed: bool) -> None:
    if data.sparse and not allowed:
        raise TypeError(
            f"A sparse {data.name} is ambiguous here: an absent entry could be zero or unknown. "
            "Pass a dense table, with NaN for unknown distances in MDS."
        )


def table_side(data: Input, sparse: bool = False) -> int:
    _refuse_sparse(data, sparse)
    shape = data.shape
    if len(shape) == 1:
        n = _side(shape[0])
        if n >= 2 and n * (n - 1) // 2 == shape[0]:
            return n
        raise ValueError(
            f"A condensed {data.name} has n(n-1)/2 entries for n points, which {shape[0]} is not. "
            "Reshape your data to a square matrix, or use scipy.spatial.distance.pdist's order."
        )
    if len(shape) == 2 and shape[0] == shape[1] >= 2:
        return shape[0]
    if len(shape) == 2:
        read_points(data.values, data.name, min_rows=2).check_finite()
    raise ValueError(
        f"A precomputed array must be 2-dimensional and square, or a condensed vector, but "
        f"{data.name} has shape {shape}."
    )


class _Scan:
    """A quick look at every tile on its own device, and a close one on the host at odd tiles."""

    def __init__(self, data: Input, n: int, missing: bool, weights: bool) -> None:
        self.data, self.n, self.missing, self.weights = data, n, missing, weights
        self.home, self.xp = data.home, data.home.xp
        self.found_missing, self.top = False, 0.0

    def rectangle(self) -> None:
        for rows in slices(self.data.shape[0], block_length(self.home, 8 * self.n)):
            self._check(self._tile(rows, slice(0, self.n)), rows.start, 0)

    def condensed(self) -> str:
        for part in slices(self.data.shape[0], block_length(self.home, 8)):
            entries = self.home.put(self.data.values[part], self.data.dtype)
            self.top = max(self.top, self._check(entries, part.start)[1])
        return "condensed"

    def square(self) -> str:
        n = self.n
        side = math.isqrt(block_length(self.home, 8, 1 << 19))
        strips = slices(n, side)
        self.filled = self._filled_triangle(strips)
        found = each(lambda rows: self._strip(rows, strips), strips, self.home, "checking")
        top, low, gap = (max(values) for values in zip(*found, strict=True))
        self.top, noise = top, 16 * np.finfo(self.data.dtype).eps * top
        if gap > noise:
            each(lambda rows: self._compare(rows, strips, top), strips, self.home, "checking")
        return self.filled or (
            "plain" if max(gap, low, self._diagonal(top)) <= noise else "average"
        )

    def _tile(self, rows: slice, columns: slice) -> Array:
        return self.home.put(self.data.values[rows, columns], self.data.dtype)

    def _filled_triangle(self, strips: list[slice]) -> str | None:
        """Which triangle is filled, if the other is blank. A full table shows at once."""
        xp = self.xp
        for name, values in (("lower", self.data.values), ("upper", self.data.values.T)):
            for rows in (slice(0, 1), *strips):
                block = xp.triu(self.home.put(values[rows, rows.start :], self.data.dtype), k=1)
                if xp.any((block != 0) & ~xp.isnan(block)):
                    break
            else:
                return name
        return None

    def _pair(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """A tile below the diagonal and its mirror image, without the diagonal itself."""
        lower, upper = self._tile(rows, columns), self._tile(columns, rows).T
        if self.filled:
            lower = upper = lower if self.filled == "lower" else upper
        if rows == columns:
            return self.xp.tril(lower, k=-1), self.xp.tril(upper, k=-1)
        return lower, upper

    def _strip(self, rows: slice, strips: list[slice]) -> tuple[float, float, float]:
        """The largest entry, the most negative one's size, and the largest asymmetry."""
        if not self.filled and (quick := quick_strip(self.data.values, rows, self.home)):
            return quick[0], 0.0, quick[1]
        top = low = gap = 0.0
        for columns in strips[: strips.index(rows) + 1]:
            lower, upper = self._pair(rows, columns)
            extremes = self._check(lower, rows.start, columns.start, flipped=self.filled == "upper")
            difference = largest(lower - upper, self.home)
            if not math.isfinite(difference):
                self._check(upper, rows.start, columns.start, flipped=True)
                both = self.xp.isnan(lower) & self.xp.isnan(upper)
                difference = largest(self.xp.where(both, 0.0, lower - upper), self.home)
            top, low = max(top, extremes[1]), max(low, -extremes[0])
            gap = max(gap, math.inf if math.isnan(difference) else difference)
        return top, low, gap

    def _check(self, tile: Array, *corner: int, flipped: bool = False) -> tuple[float, float]:
        """The least and greatest entries, none of which may be infinite or clearly negative."""
        xp = self.xp
        low, top = float(xp.min(tile)), float(xp.max(tile))
        if math.isnan(low + top) and self.missing:
            self.found_missing = True
            tile = xp.where(xp.isnan(tile), 0.0, tile)
            low, top = float(xp.min(tile)), float(xp.max(tile))
        if not math.isfinite(top - low) or low < -1e-6 * top:
            values = to_host(tile)
            bad = ~np.isfinite(values)
            at = np.unravel_index(bad.argmax() if bad.any() else values.argmin(), values.shape)
            position = [int(a + b) for a, b in zip(at, corner, strict=True)][
                :: -1 if flipped else 1
            ]
            if bad.any():
                self.data.refuse(float(values[at]), *position)
            _refuse_negative(self.data, True, f" at {self.data.where(*position)}")
        return low, top

    def _diagonal(self, top: float) -> float:
        """The largest entry of the diagonal; infinite if a blank one must be replaced."""
        diagonal = to_host(self.xp.linalg.diagonal(self.data.values)).astype(np.float64)
        size = np.abs(diagonal)
        if not self.weights and (wrong := size > math.sqrt(_DOT_PRODUCT_ERROR) * top).any():
            i = int(wrong.argmax())
            raise ValueError(
                f"{self.data.name} has {diagonal[i]:g} on its diagonal ({self.data.where(i, i)}), "
                "but distances are expected, which are zero there. Convert similarities first, "
                "as with sqrt(2 - 2 * s) for correlations."
            )
        return math.inf if np.isnan(size).any() else float(size.max())

    def _compare(self, rows: slice, strips: list[slice], top: float) -> None:
        """Refuse a pair whose two entries differ by more than rounding explains."""
        for columns in strips[: strips.index(rows) + 1]:
            lower, upper = self._pair(rows, columns)
            odd = (self.xp.abs(lower - upper) > 1e-3 * lower) | (
                self.xp.isnan(lower) != self.xp.isnan(upper)
            )
            i, j = self.xp.nonzero(odd)
            i, j, a, b = map(to_host, (i, j, lower[odd], upper[odd]))
            wrong = ~_rounding(a.astype(np.float64) / top, b.astype(np.float64) / top, top)
            if wrong.any():
                at = wrong.argmax()
                row, column = rows.start + int(i[at]), columns.start + int(j[at])
                raise ValueError(
                    f"Array must be symmetric, but {self.data.name} has {a[at]:g} at "
                    f"{self.data.where(row, column)} and {b[at]:g} at "
                    f"{self.data.where(column, row)}. Correct the pair, or average: (D + D.T) / 2."
                )


def _rounding(a: np.ndarray, b: np.ndarray, top: float) -> np.ndarray:
    """Whether entries, as shares of the largest, differ as dot products or last digits do."""
    gap = np.abs(a - b)
    digit = 10.0 ** np.round(np.log10(gap * top)) / top
    last_digit = (np.abs(gap / digit - 1) < 0.01) & (np.abs(a / digit - np.round(a / digit)) < 0.01)
    slight = (gap < 0.05 * np.maximum(a, b)) | (gap <= 1e-3)
    return (gap * np.abs(a + b) <= _DOT_PRODUCT_ERROR) & (
        np.minimum(a, b) > -1e-6
    ) | last_digit & slight
