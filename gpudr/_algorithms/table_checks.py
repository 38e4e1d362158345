"""Checks that a table holds distances: finite, not negative, symmetric, zero on the diagonal."""

import math

import numpy as np

from .._kernels.dense import extremes
from .._kernels.symmetry import quick_strip
from .._runtime.backend import Array, to_host
from .._runtime.blocks import each, slices
from .._runtime.inputs import Input
from .._runtime.memory import block_length
from .distances import largest

# Distances from float32 dot products have errors of this share of the table's scale, squared.
_DOT_PRODUCT_ERROR = 4e-6


def refuse_negative(data: Input, negative: bool, where: str = "") -> None:
    if negative:
        raise ValueError(
            f"Negative values in data: {data.name} has one{where}, but distances are expected "
            "(and weights) to be zero or more. Convert similarities first, as with sqrt(2 - 2 * s)."
        )


class Scan:
    """A quick look at every tile on its own device, and a close one on the host at odd tiles."""

    def __init__(self, data: Input, n: int, missing: bool, weights: bool) -> None:
        self.data, self.n, self.missing, self.weights = data, n, missing, weights
        self.home, self.xp = data.home, data.home.xp
        self.found_missing, self.top = False, 0.0

    def rectangle(self) -> None:
        for rows in slices(self.data.shape[0], block_length(self.home, 8 * self.n)):
            self._check(self._tile(rows, slice(0, self.n)), rows.start, 0)

    def condensed(self) -> str:
        def top(part: slice) -> float:
            entries = self.home.put(self.data.values[part], self.data.dtype)
            return self._check(entries, part.start)[1]

        parts = slices(self.data.shape[0], block_length(self.home, 8, 1 << 20))
        self.top = max(each(top, parts, self.home, "checking"))
        return "condensed"

    def square(self) -> str:
        n = self.n
        side = math.isqrt(block_length(self.home, 8, 1 << 19))
        strips = slices(n, side)
        self.filled = self._filled_triangle(strips)
        found = each(lambda rows: self._strip(rows, strips), strips, self.home, "checking")
        top, low, gap = (max(values) for values in zip(*found, strict=True))
        self.top, scale = top, min(top, self._scale() or top)
        noise = 16 * np.finfo(self.data.dtype).eps * scale
        if gap > noise:
            each(lambda rows: self._compare(rows, strips, scale), strips, self.home, "checking")
        flaw = max(gap, low, self._diagonal(scale))
        return self.filled or ("plain" if flaw <= noise else "average")

    def _scale(self) -> float:
        """What rounding is measured against: not the largest entry, which one far point sets."""
        step = slice(None, None, max(1, self.n // 32))
        sample = to_host(self._tile(step, step))
        sample = sample[(sample > 0) & (sample < np.inf) & ~np.eye(len(sample), dtype=bool)]
        return 10 * float(np.sort(sample)[len(sample) // 2]) if len(sample) else 0.0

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
            least, most = self._check(
                lower, rows.start, columns.start, flipped=self.filled == "upper"
            )
            difference = largest(lower - upper, self.home)
            if not math.isfinite(difference):
                top = max(top, self._check(upper, rows.start, columns.start, flipped=True)[1])
                both = self.xp.isnan(lower) & self.xp.isnan(upper)
                difference = largest(self.xp.where(both, 0.0, lower - upper), self.home)
            top, low = max(top, most), max(low, -least)
            gap = max(gap, math.inf if math.isnan(difference) else difference)
        return top, low, gap

    def _check(self, tile: Array, *corner: int, flipped: bool = False) -> tuple[float, float]:
        """The least and greatest entries, none of which may be infinite or clearly negative."""
        xp = self.xp
        low, top = extremes(tile, self.home)
        if math.isnan(low + top) and self.missing:
            self.found_missing = True
            tile = xp.where(xp.isnan(tile), 0.0, tile)
            low, top = extremes(tile, self.home)
        if not math.isfinite(top - low) or low < -1e-6 * top:
            values = to_host(tile)
            bad = ~np.isfinite(values)
            at = np.unravel_index(bad.argmax() if bad.any() else values.argmin(), values.shape)
            position = [int(a + b) for a, b in zip(at, corner, strict=True)]
            position = position[::-1] if flipped else position
            if bad.any():
                self.data.refuse(float(values[at]), *position)
            refuse_negative(self.data, True, f" at {self.data.where(*position)}")
        return low, top

    def _diagonal(self, scale: float) -> float:
        """The largest entry of the diagonal; infinite if a blank one must be replaced."""
        diagonal = to_host(self.xp.linalg.diagonal(self.data.values)).astype(np.float64)
        size = np.abs(diagonal)
        if not self.weights and (wrong := size > math.sqrt(_DOT_PRODUCT_ERROR) * scale).any():
            i = int(wrong.argmax())
            raise ValueError(
                f"{self.data.name} has {diagonal[i]:g} on its diagonal ({self.data.where(i, i)}), "
                "but distances are expected, which are zero there. Convert similarities first, "
                "as with sqrt(2 - 2 * s) for correlations."
            )
        return math.inf if np.isnan(size).any() else float(size.max())

    def _compare(self, rows: slice, strips: list[slice], scale: float) -> None:
        """Refuse a pair whose two entries differ by more than rounding explains."""
        for columns in strips[: strips.index(rows) + 1]:
            lower, upper = self._pair(rows, columns)
            odd = self.xp.abs(lower - upper) > 1e-3 * lower
            i, j = self.xp.nonzero(odd)
            i, j, a, b = map(to_host, (i, j, lower[odd], upper[odd]))
            wrong = ~_rounding(a, b, scale)
            if wrong.any():
                at = wrong.argmax()
                row, column = rows.start + int(i[at]), columns.start + int(j[at])
                raise ValueError(
                    f"Array must be symmetric, but {self.data.name} has {a[at]:g} at "
                    f"{self.data.where(row, column)} and {b[at]:g} at "
                    f"{self.data.where(column, row)}. Correct the pair, or average: (D + D.T) / 2."
                )


def _rounding(a: np.ndarray, b: np.ndarray, scale: float) -> np.ndarray:
    """Whether entries differ as dot products or last digits do."""
    a, b = a.astype(np.float64) / scale, b.astype(np.float64) / scale
    gap = np.abs(a - b)
    digit = 10.0 ** np.round(np.log10(gap * scale)) / scale
    last_digit = (np.abs(gap / digit - 1) < 0.01) & (np.abs(a / digit - np.round(a / digit)) < 0.01)
    slight = (gap < 0.05 * np.maximum(a, b)) | (gap <= 1e-3)
    as_products = (gap * np.abs(a + b) <= _DOT_PRODUCT_ERROR) & (np.minimum(a, b) > -1e-6)
    return as_products | (last_digit & slight)
