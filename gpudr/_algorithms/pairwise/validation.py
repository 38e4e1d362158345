"""Checks that a table holds distances: finite, not negative, symmetric, zero on the diagonal."""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly, similarity_rounding, typical_of
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import extremes
from gpudr._kernels.distances.symmetry import quick_strip
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.inputs.read import Input
from gpudr._runtime.memory import block_length

# Distances from float32 dot products have errors of this share of the table's scale, squared.
_DOT_PRODUCT_ERROR = 4e-6
_SCALE_PER_MEDIAN = 10

Layout = Literal["plain", "average", "lower", "upper", "condensed"]


@dataclass(frozen=True)
class Findings:
    """What a look at some entries found."""

    top: float = 0.0
    asymmetry: float = 0.0
    missing: bool = False
    below_zero: bool = False  # by rounding only, or -0.0

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            max(self.top, other.top),
            max(self.asymmetry, other.asymmetry),
            self.missing or other.missing,
            self.below_zero or other.below_zero,
        )


class Validator:
    """A quick look at every tile on its own device, and a close one on the host at odd tiles.

    Rounding is measured against the usual entry: one far point would set the largest.
    """

    def __init__(self, data: Input, *, square: bool, missing: bool = False) -> None:
        self.data = data
        self.missing = missing
        self.input_device, self.xp = data.device, data.device.xp
        sample = self._sample(square)
        self.scale = _SCALE_PER_MEDIAN * typical_of(sample)
        self.slack = max(_DOT_PRODUCT_ERROR * self.scale, similarity_rounding(sample))
        side = math.isqrt(block_length(self.input_device, 8, 1 << 19))
        self.strips = slices(data.shape[0], side) if square else []
        self.filled = self._filled_triangle() if square else None

    def _sample(self, square: bool) -> np.ndarray:
        values = self.data.values.data if self.data.sparse else self.data.values
        count = 32 if values.ndim == 2 else 1024
        some = values[tuple(evenly(length, count) for length in values.shape)]
        sample = to_host(some).astype(self.data.dtype)
        return sample[~np.eye(len(sample), dtype=bool)] if square else sample

    def edges(self) -> Findings:
        self.data.check_finite()
        lengths = self.data.values.data
        if lengths.min(initial=0) < -self.slack:
            entries = self.data.values.tocoo()
            at = entries.data.argmin()
            self._refuse_negative(int(entries.row[at]), int(entries.col[at]))
        return Findings(below_zero=bool(np.signbit(lengths).any()))

    def rectangle(self) -> Findings:
        m, n = self.data.shape
        parts = slices(m, block_length(self.input_device, 8 * n))
        return _merged(
            [self._check(self._tile(rows, slice(0, n)), rows.start, 0) for rows in parts]
        )

    def condensed(self) -> tuple[Layout, Findings]:
        def check(part: slice) -> Findings:
            return self._check(
                self.input_device.asarray(self.data.values[part], self.data.dtype), part.start
            )

        parts = slices(self.data.shape[0], block_length(self.input_device, 8, 1 << 20))
        return "condensed", _merged(map_blocks(check, parts, self.input_device, "checking"))

    def square(self, any_diagonal: bool) -> tuple[Layout, Findings]:
        found = _merged(map_blocks(self._strip, self.strips, self.input_device, "checking"))
        scale = min(found.top, self.scale or found.top)
        noise = 16 * float(np.finfo(self.data.dtype).eps) * scale
        if found.asymmetry > noise:
            map_blocks(
                lambda rows: self._compare(rows, scale), self.strips, self.input_device, "checking"
            )
        diagonal = to_host(self.xp.linalg.diagonal(self.data.values)).astype(np.float64)
        if not any_diagonal:
            self._check_diagonal(diagonal, scale)
        plain = found.asymmetry <= noise and (np.abs(diagonal) <= noise).all()
        found |= Findings(below_zero=bool((np.signbit(diagonal) & (diagonal <= 0)).any()))
        return self.filled or ("plain" if plain else "average"), found

    def _tile(self, rows: slice, columns: slice) -> Array:
        return self.input_device.asarray(self.data.values[rows, columns], self.data.dtype)

    def _filled_triangle(self) -> Layout | None:
        """Which triangle is filled, if the other is blank. A full table shows at once."""
        xp = self.xp
        views: dict[Layout, Array] = {"lower": self.data.values, "upper": self.data.values.T}
        for name, values in views.items():
            for rows in (slice(0, 1), *self.strips):
                block = xp.triu(
                    self.input_device.asarray(values[rows, rows.start :], self.data.dtype), k=1
                )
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

    def _strip(self, rows: slice) -> Findings:
        if not self.filled and (quick := quick_strip(self.data.values, rows, self.input_device)):
            return Findings(*quick)
        xp, found = self.xp, Findings()
        for columns in self.strips[: self.strips.index(rows) + 1]:
            lower, upper = self._pair(rows, columns)
            found |= self._check(lower, rows.start, columns.start, flipped=self.filled == "upper")
            if self.filled:
                continue
            found |= self._check(upper, rows.start, columns.start, flipped=True)
            gap = max_abs(lower - upper, self.input_device)
            if math.isnan(gap):
                both = xp.isnan(lower) & xp.isnan(upper)
                gap = max_abs(xp.where(both, 0.0, lower - upper), self.input_device)
            found |= Findings(asymmetry=math.inf if math.isnan(gap) else gap)
        return found

    def _check(self, tile: Array, *corner: int, flipped: bool = False) -> Findings:
        """No entry may be infinite or clearly negative."""
        xp = self.xp
        low, top = extremes(tile, self.input_device)
        if missing := self.missing and math.isnan(low + top):
            tile = xp.where(xp.isnan(tile), 0.0, tile)
            low, top = extremes(tile, self.input_device)
        if not math.isfinite(top - low) or low < -self.slack:
            values = to_host(tile)
            bad = ~np.isfinite(values)
            at = np.unravel_index(bad.argmax() if bad.any() else values.argmin(), values.shape)
            position = [int(a + b) for a, b in zip(at, corner, strict=True)]
            position = position[::-1] if flipped else position
            if bad.any():
                self.data.refuse(float(values[at]), *position)
            self._refuse_negative(*position)
        return Findings(
            top, missing=missing, below_zero=low <= 0 and bool(xp.any(xp.signbit(tile)))
        )

    def _refuse_negative(self, *position: int) -> None:
        raise ValueError(
            f"Negative values in data: {self.data.name} has one at {self.data.where(*position)}, "
            "but distances are expected (and weights) to be zero or more. Convert similarities "
            "first, as with sqrt(2 - 2 * s)."
        )

    def _check_diagonal(self, diagonal: np.ndarray, scale: float) -> None:
        wrong = np.abs(diagonal) > max(math.sqrt(_DOT_PRODUCT_ERROR) * scale, self.slack)
        if wrong.any():
            i = int(wrong.argmax())
            raise ValueError(
                f"{self.data.name} has {diagonal[i]:g} on its diagonal ({self.data.where(i, i)}), "
                "but distances are expected, which are zero there. Convert similarities first, "
                "as with sqrt(2 - 2 * s) for correlations."
            )

    def _compare(self, rows: slice, scale: float) -> None:
        """Refuse a pair whose two entries differ by more than rounding explains."""
        for columns in self.strips[: self.strips.index(rows) + 1]:
            lower, upper = self._pair(rows, columns)
            odd = self.xp.abs(lower - upper) > 1e-3 * self.xp.abs(lower)
            i, j = self.xp.nonzero(odd)
            i, j, a, b = map(to_host, (i, j, lower[odd], upper[odd]))
            wrong = ~_rounding(a, b, scale) & (np.maximum(a, b) > self.slack)
            if wrong.any():
                at = wrong.argmax()
                row, column = rows.start + int(i[at]), columns.start + int(j[at])
                raise ValueError(
                    f"Array must be symmetric, but {self.data.name} has {a[at]:g} at "
                    f"{self.data.where(row, column)} and {b[at]:g} at "
                    f"{self.data.where(column, row)}. Correct the pair, or average: (D + D.T) / 2."
                )


def _merged(parts: list[Findings]) -> Findings:
    return reduce(operator.or_, parts)


def _rounding(a: np.ndarray, b: np.ndarray, scale: float) -> np.ndarray:
    """Whether entries differ as dot products or last digits do."""
    a, b = a.astype(np.float64) / scale, b.astype(np.float64) / scale
    gap = np.abs(a - b)
    digit = 10.0 ** np.round(np.log10(gap * scale)) / scale
    last_digit = (np.abs(gap / digit - 1) < 0.01) & (np.abs(a / digit - np.round(a / digit)) < 0.01)
    slight = (gap < 0.05 * np.maximum(a, b)) | (gap <= 1e-3)
    as_products = gap * (np.abs(a) + np.abs(b)) <= _DOT_PRODUCT_ERROR
    return as_products | (last_digit & slight)
