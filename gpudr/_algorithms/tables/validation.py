"""Checks that a table holds distances: finite, not negative, symmetric, zero on the diagonal."""

import math
import operator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NoReturn

import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.tables.agreement import (
    DOT_PRODUCT_ERROR,
    LISTED_PAIRS,
    RELATIVE_ERROR,
    Rounding,
    refuse_disagreements,
)
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import extremes
from gpudr._kernels.distances.symmetry import quick_strip
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import block_length
from gpudr._tuning import runtime as tuning

# "plain" rows serve as they are, and "average" ones need the mean with the columns.
Layout = Literal["plain", "average", "lower", "upper", "condensed"]
# The value that a method takes for a pair with no distance, if it takes any.
Absent = Literal["nan", "inf"] | None

_SAMPLED_SIDE = 32  # of the entries from which rounding is judged
_ROUNDINGS = 16  # up to which a table counts as exactly symmetric


@dataclass(frozen=True)
class Findings:
    """What a look at some entries found."""

    top: float = 0.0
    asymmetry: float = 0.0
    missing: bool = False  # some pair is absent
    below_zero: bool = False  # by rounding only, or -0.0
    one_sided: bool = False  # some pair has an entry on one side of the diagonal only

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            max(self.top, other.top),
            max(self.asymmetry, other.asymmetry),
            self.missing or other.missing,
            self.below_zero or other.below_zero,
            self.one_sided or other.one_sided,
        )


def from_either_side(tile: Array, mirror: Array) -> Array:
    """The tile, with its mirror image's entry wherever only that has a distance."""
    xp = device_of(tile).xp
    return xp.where(xp.isnan(tile) | (xp.isinf(tile) & xp.isfinite(mirror)), mirror, tile)


class Validator:
    """A quick look at every tile on its own device, and a close one on the host at odd tiles."""

    def __init__(self, data: Input, *, square: bool, absent: Absent = None) -> None:
        self.data = data
        self.absent = absent
        self.device = data.device
        self.xp = data.device.xp
        self.rounding = Rounding(self._sample(square))
        side = math.isqrt(block_length(self.device, 8, tuning.TILE_BYTES))
        self.strips = slices(data.shape[0], side) if square else []
        self.triangle = self._filled_triangle() if square else None

    def _sample(self, square: bool) -> np.ndarray:
        values = self.data.values.data if self.data.sparse else self.data.values
        count = _SAMPLED_SIDE if values.ndim == 2 else _SAMPLED_SIDE**2
        some = values[tuple(evenly(length, count) for length in values.shape)]
        sample = to_host(some).astype(self.data.dtype)
        return sample[~np.eye(len(sample), dtype=bool)] if square else sample

    def edges(self) -> Findings:
        self.data.check_finite()
        lengths = self.data.values.data
        if lengths.min(initial=0) < -self.rounding.near_zero:
            entries = self.data.values.tocoo()
            at = entries.data.argmin()
            self._refuse_negative(int(entries.row[at]), int(entries.col[at]))
        return Findings(below_zero=bool(np.signbit(lengths).any()))

    def rectangle(self) -> Findings:
        m, n = self.data.shape
        blocks = slices(m, block_length(self.device, 8 * n))
        return _merged(
            [self._check(self._tile(rows, slice(0, n)), (rows.start, 0)) for rows in blocks]
        )

    def condensed(self) -> tuple[Layout, Findings]:
        def check(part: slice) -> Findings:
            entries = self.device.asarray(self.data.values[part], self.data.dtype)
            return self._check(entries, (part.start,))

        length = block_length(self.device, 8, tuning.SMALL_BLOCK_BYTES)
        parts = slices(self.data.shape[0], length)
        return "condensed", _merged(map_blocks(check, parts, self.device, "checking"))

    def square(self, any_diagonal: bool) -> tuple[Layout, Findings]:
        found = _merged(map_blocks(self._check_strip, self.strips, self.device, "checking"))
        scale = min(found.top, self.rounding.scale or found.top)
        noise = _ROUNDINGS * float(np.finfo(self.data.dtype).eps) * scale
        if found.asymmetry > noise:
            self._check_symmetry(scale)
        diagonal = to_host(self.xp.linalg.diagonal(self.data.values)).astype(np.float64)
        if not any_diagonal:
            self._check_diagonal(diagonal, scale)
        is_symmetric = found.asymmetry <= noise and not found.one_sided
        is_plain = is_symmetric and (np.abs(diagonal) <= noise).all()
        found |= Findings(below_zero=bool((np.signbit(diagonal) & (diagonal <= 0)).any()))
        return self.triangle or ("plain" if is_plain else "average"), found

    def _tile(self, rows: slice, columns: slice) -> Array:
        return self.device.asarray(self.data.values[rows, columns], self.data.dtype)

    def _filled_triangle(self) -> Layout | None:
        """Which triangle is filled, if the other is blank. A full table shows at once."""
        xp = self.xp
        views: dict[Layout, Array] = {"lower": self.data.values, "upper": self.data.values.T}
        for name, values in views.items():
            for rows in (slice(0, 1), *self.strips):
                strip = self.device.asarray(values[rows, rows.start :], self.data.dtype)
                beyond = xp.triu(strip, k=1)
                if xp.any((beyond != 0) & ~xp.isnan(beyond)):
                    break
            else:
                return name
        return None

    def _tiles_left_of(self, rows: slice) -> list[slice]:
        return self.strips[: self.strips.index(rows) + 1]

    def _both_sides(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """A tile below the diagonal and its mirror image, without the diagonal itself."""
        lower = self._tile(rows, columns)
        upper = self._tile(columns, rows).T
        if rows == columns:
            return self.xp.tril(lower, k=-1), self.xp.tril(upper, k=-1)
        return lower, upper

    def _check_strip(self, rows: slice) -> Findings:
        if not self.triangle and (quick := quick_strip(self.data.values, rows, self.device)):
            return Findings(*quick)
        return _merged([self._check_tile(rows, columns) for columns in self._tiles_left_of(rows)])

    def _check_tile(self, rows: slice, columns: slice) -> Findings:
        xp = self.xp
        lower, upper = self._both_sides(rows, columns)
        check_lower = partial(self._check, corner=(rows.start, columns.start))
        check_upper = partial(check_lower, flipped=True)
        if self.triangle:
            return check_lower(lower) if self.triangle == "lower" else check_upper(upper)
        gap = max_abs(lower - upper, self.device)
        if math.isfinite(gap):
            return check_lower(lower) | check_upper(upper) | Findings(asymmetry=gap)
        # A blank entry is no fault where the other side has the distance.
        lower_stands_in = xp.isnan(upper) & ~xp.isnan(lower)
        upper_stands_in = xp.isnan(lower) & ~xp.isnan(upper)
        found = check_lower(xp.where(upper_stands_in, 0.0, lower))
        found |= check_upper(xp.where(lower_stands_in, 0.0, upper))
        finite = xp.isfinite(lower), xp.isfinite(upper)
        one_sided = xp.any((finite[0] != finite[1]) | lower_stands_in | upper_stands_in)
        gap = max_abs(xp.where(finite[0] & finite[1], lower - upper, 0.0), self.device)
        return found | Findings(asymmetry=gap, one_sided=bool(one_sided))

    def _check(self, tile: Array, corner: tuple[int, ...], flipped: bool = False) -> Findings:
        """No entry may be clearly negative, nor other than finite unless it is absent."""
        xp = self.xp
        low, top = extremes(tile, self.device)
        missing = False
        if self.absent and not math.isfinite(top):
            is_absent = xp.isnan(tile) if self.absent == "nan" else tile == math.inf
            missing = bool(xp.any(is_absent))
            tile = xp.where(is_absent, 0.0, tile)
            low, top = extremes(tile, self.device)
        if not math.isfinite(top - low) or low < -self.rounding.near_zero:
            values = to_host(tile)
            bad = ~np.isfinite(values)
            at = np.unravel_index(bad.argmax() if bad.any() else values.argmin(), values.shape)
            position = [int(a + b) for a, b in zip(at, corner, strict=True)]
            position = position[::-1] if flipped else position
            if bad.any():
                self.data.refuse(float(values[at]), *position)
            self._refuse_negative(*position)
        below_zero = low <= 0 and bool(xp.any(xp.signbit(tile)))
        return Findings(top, missing=missing, below_zero=below_zero)

    def _refuse_negative(self, *position: int) -> NoReturn:
        raise ValueError(
            f"Negative values in data: {self.data.name} has one at {self.data.where(*position)}, "
            "but distances are expected (and weights) to be zero or more. Convert similarities "
            "first, as with sqrt(2 - 2 * s)."
        )

    def _check_diagonal(self, diagonal: np.ndarray, scale: float) -> None:
        limit = max(math.sqrt(DOT_PRODUCT_ERROR) * scale, self.rounding.near_zero)
        wrong = np.abs(diagonal) > limit
        if self.absent == "inf":  # no edge from a point to itself
            wrong &= diagonal != np.inf
        if wrong.any():
            i = int(wrong.argmax())
            raise ValueError(
                f"{self.data.name} has {diagonal[i]:g} on its diagonal ({self.data.where(i, i)}), "
                "but distances are expected, which are zero there. Convert similarities first, "
                "as with sqrt(2 - 2 * s) for correlations."
            )

    def _check_symmetry(self, scale: float) -> None:
        strips = map_blocks(
            partial(self._disagreements, scale), self.strips, self.device, "checking"
        )
        if pairs := [pair for strip in strips for pair in strip]:
            problem = f"Array must be symmetric, but {self.data.name} has"
            refuse_disagreements(problem, pairs, "Correct such pairs, or average: (D + D.T) / 2.")

    def _disagreements(self, scale: float, rows: slice) -> list[str]:
        """The first pairs of a strip whose two entries differ by more than rounding explains."""
        xp, where = self.xp, self.data.where
        pairs: list[str] = []
        for columns in self._tiles_left_of(rows):
            lower, upper = self._both_sides(rows, columns)
            gap = xp.abs(lower - upper)
            differ = (gap > RELATIVE_ERROR * xp.abs(lower)) & (gap < math.inf)
            i, j, a, b = map(to_host, (*xp.nonzero(differ), lower[differ], upper[differ]))
            for at in np.flatnonzero(self.rounding.disagree(a, b, scale))[: LISTED_PAIRS + 1]:
                row, column = rows.start + int(i[at]), columns.start + int(j[at])
                pairs.append(
                    f"{a[at]:g} at {where(row, column)} and {b[at]:g} at {where(column, row)}"
                )
            if len(pairs) > LISTED_PAIRS:
                break
        return pairs


def _merged(parts: list[Findings]) -> Findings:
    return reduce(operator.or_, parts)
