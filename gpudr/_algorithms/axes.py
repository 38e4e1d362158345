"""What every route of PCA finds, and the line between a weak axis and rounding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._runtime.backend import Array, Place, to_host
from . import eigen

EPS = float(np.finfo(np.float64).eps)


@dataclass
class Axes:
    """The mean is ``shift + unit * rest``, and sums of squares are in that `unit`."""

    n: int
    shift: np.ndarray
    unit: float
    rest: np.ndarray
    column_squares: np.ndarray
    squares: np.ndarray  # along each axis, falling
    vectors: Array  # (d, len(squares)), float64
    scatter: Array = None  # if it was formed, and the axes are not all there

    @property
    def complete(self) -> bool:
        return len(self.squares) >= min(self.n, len(self.rest))

    @cached_property
    def total(self) -> float:
        return float(self.column_squares.sum())

    @property
    def spread(self) -> np.ndarray:
        return np.sqrt(self.column_squares / self.n) * self.unit

    def mean(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """The mean in `dtype`, and what that leaves out."""
        rest = self.rest * self.unit
        mean = (self.shift + rest).astype(dtype, copy=False)
        return mean, np.subtract(self.shift, mean, dtype=np.float64) + rest

    def cleaned(self, k: int, dtype: np.dtype, place: Place) -> tuple[np.ndarray, Array]:
        """All sums of squares, zero where they are the data's rounding, and `k` oriented axes."""
        eps, squares, vectors = float(np.finfo(dtype).eps), self.squares, self.vectors
        n, varies = self.n, self.column_squares > 0
        mean = self.shift * varies / self.unit + self.rest
        floor = (16 * EPS) ** 2 * (self.total + n * (self.rest @ self.rest))
        if squares[-1] <= eps * eps * (64 * self.total + n * (mean @ mean)) + floor:
            rounding = (8 * eps) ** 2 * self.column_squares + n * (eps / 2 * mean * varies) ** 2
            noise = to_host(place.put(rounding) @ vectors**2) + floor
            squares = np.where(squares > noise, squares, 0.0)
        if np.count_nonzero(squares[1:] > squares[:-1]):
            order = np.argsort(-squares, kind="stable")
            squares, vectors = squares[order], place.take(vectors, order, axis=1)
        return squares, eigen.oriented(vectors, squares, k, 0.0, dtype, place)
