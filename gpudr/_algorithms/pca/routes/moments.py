"""What all routes share: the columns' moments, and the level at which an eigenvalue is too weak."""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.result import PrincipalAxes, Solver
from gpudr._algorithms.pca.summaries import FactorSummary, Resumable, ScatterSummary
from gpudr._runtime.devices.device import Array, to_host

WEAK = 1e-6  # of the largest eigenvalue: below it, float64 leaves fewer than ten digits
_WEAK_FLOAT32 = 2e-3  # the same for products in float32, and four digits
_LARGEST_SUM_OF_SQUARES = 1e30  # whose products stay finite, and far above any in a fitting unit


class OutOfRangeError(Exception):
    """A first pass met NaN, infinity, or values far larger than the sampled ones."""


@dataclass(frozen=True)
class ColumnMoments:
    """Of the columns of `Z`, in its unit."""

    Z: ShiftedData
    mean: np.ndarray
    centered_squares: np.ndarray  # the diagonal of the scatter matrix

    @classmethod
    def of(cls, Z: ShiftedData, sums: Array, sums_of_squares: Array) -> "ColumnMoments":
        mean = to_host(sums) / Z.n
        sums_of_squares = to_host(sums_of_squares)
        if not sums_of_squares.sum() < _LARGEST_SUM_OF_SQUARES:
            raise OutOfRangeError
        return cls(Z, mean, np.maximum(sums_of_squares - Z.n * mean * mean, 0))

    def axes(
        self, solver: Solver, eigenvalues: np.ndarray, vectors: Array, scatter: Array = None
    ) -> PrincipalAxes:
        """From eigenpairs of the scatter matrix. With it, or all of them, rows can be added."""
        Z = self.Z
        singular = np.sqrt(eigenvalues) * Z.unit
        if not np.isfinite(singular[0]):
            raise OutOfRangeError
        mean = self.mean * Z.unit
        column_std = np.sqrt(self.centered_squares / Z.n) * Z.unit
        summary: Resumable | None = None
        residual_norm = 0.0
        if len(eigenvalues) >= min(Z.n, Z.d):
            summary = FactorSummary(Z.n, Z.shift, mean, (to_host(vectors) * singular).T)
        else:
            unexplained = self.centered_squares.sum() - eigenvalues.sum()
            residual_norm = math.sqrt(max(unexplained, 0)) * Z.unit
            if scatter is not None:
                summary = ScatterSummary(Z.n, Z.shift, mean, to_host(scatter), Z.unit)
        return PrincipalAxes(
            solver, Z.n, Z.shift, mean, column_std, singular, vectors, summary, residual_norm
        )


def weak_level(largest_eigenvalue: float, diagonal: np.ndarray, Z: ShiftedData) -> float:
    """The eigenvalue below which Z's square, with this diagonal, is not to be trusted."""
    of_diagonal = _WEAK_FLOAT32 if Z.product_dtype == np.float32 else WEAK
    return max(WEAK * largest_eigenvalue, of_diagonal * float(diagonal.max()))
