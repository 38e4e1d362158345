"""What all routes share: the columns' moments, and the level at which an eigenvalue is too weak."""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData
from gpudr._algorithms.pca.result import PrincipalAxes, Solver
from gpudr._algorithms.pca.summaries import FactorSummary, Resumable, ScatterSummary
from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._tuning import pca as tuning

WEAK = 1e-6  # of the size of its terms: below it, float64 leaves a sum fewer than ten digits
_WEAK_FLOAT32 = 2e-3  # the same for products in float32, and four digits
_WEAK_DIFFERENCE = 1e-5  # the same for the trace less eigenvalues, which each bring their rounding
RESOLVED = 1e-14  # of a column's sum of squares: the least that is seen outside an axis
_LARGEST_SUM_OF_SQUARES = 1e30  # whose products stay finite, and far above any in a fitting unit


class OutOfRangeError(Exception):
    """A first pass met NaN, infinity, or values far larger than the sampled ones."""


@dataclass(frozen=True)
class ColumnMoments:
    """Of the columns of `Z`, in its unit."""

    Z: ShiftedData
    mean: np.ndarray
    squares: np.ndarray  # the diagonal of Z'Z
    centered_squares: np.ndarray  # that of the scatter matrix

    @classmethod
    def of(cls, Z: ShiftedData, sums: Array, squares: Array) -> "ColumnMoments":
        mean = to_host(sums) / Z.n
        squares = to_host(squares).copy()
        if not squares.sum() < _LARGEST_SUM_OF_SQUARES:
            raise OutOfRangeError
        return cls(Z, mean, squares, np.maximum(squares - Z.n * mean * mean, 0))

    def axes(
        self,
        solver: Solver,
        eigenvalues: np.ndarray,
        vectors: Array,
        scatter: Array = None,
        unexplained: float | None = None,
    ) -> PrincipalAxes:
        """From eigenpairs of the scatter matrix. With it, or all of them, rows can be added.

        `unexplained` is the sum of the other eigenvalues.
        """
        Z = self.Z
        singular = np.sqrt(eigenvalues) * Z.unit
        if not np.isfinite(singular[0]):
            raise OutOfRangeError
        mean = self.mean * Z.unit
        column_std = np.sqrt(self.centered_squares / Z.n) * Z.unit
        summary: Resumable | None = None
        residual_norm = 0.0
        if len(eigenvalues) >= min(Z.n, Z.d):
            # A constant column must not inherit the others' rounding.
            factor = (to_host(vectors) * singular).T * (Z.scale * (self.squares > 0))
            summary = FactorSummary(Z.n, Z.shift, mean * Z.scale, factor)
        else:
            if unexplained is None:
                unexplained = self._unexplained(eigenvalues, vectors)
            residual_norm = math.sqrt(max(unexplained, 0)) * Z.unit
            if scatter is not None:
                summary = ScatterSummary(
                    Z.n, Z.shift, mean * Z.scale, to_host(scatter), Z.unit * Z.scale
                )
        return PrincipalAxes(
            solver,
            Z.n,
            Z.shift,
            mean,
            column_std,
            singular,
            vectors,
            summary,
            residual_norm,
            scale=Z.scale,
        )

    def _unexplained(self, eigenvalues: np.ndarray, V: Array) -> float:
        """The trace less the eigenvalues or, where that cancels, the residuals themselves."""
        Z = self.Z
        difference = self.centered_squares.sum() - eigenvalues.sum()
        share = max(_WEAK_DIFFERENCE, weak_share(Z.product_dtype))
        if difference >= share * eigenvalues[0]:
            return difference
        if Z.sparse:
            return self._unexplained_by_column(eigenvalues, to_host(V))
        mean = Z.device.asarray(self.mean)

        def squares(block: Array) -> list[Array]:
            residuals = block - mean
            residuals -= (residuals @ V) @ V.T
            return [Z.device.xp.sum(Z.device.xp.vecdot(residuals, residuals), keepdims=True)]

        return float(Z.sum_over_rows(squares, Z.height(tuning.PRODUCT_ROWS), np.float64)[0][0])

    def _unexplained_by_column(self, eigenvalues: np.ndarray, V: np.ndarray) -> float:
        """Residuals would fill sparse data, so only the columns that the axes hold get theirs."""
        differences = self.centered_squares - (V * V) @ eigenvalues
        is_held = share_outside(V) < 1 / 2
        W = -V @ V[is_held].T
        W[is_held] += np.eye(W.shape[1])
        residuals = self.Z.X @ W - self.mean @ W
        return float(differences[~is_held].sum() + (residuals * residuals).sum())


def weak_share(dtype: np.dtype) -> float:
    return _WEAK_FLOAT32 if dtype == np.float32 else WEAK


def stand_out_from_columns(
    eigenvalues: np.ndarray, V: Array, unexplained: float | None, squares: np.ndarray, share: float
) -> bool:
    """Whether each axis, and the `unexplained` sum, exceeds this share of its columns' `squares`.

    An entry of Z'Z is rounded relative to its own two columns. So a huge column does no harm to
    axes that have almost no weight on it.
    """
    device = device_of(V)
    if (eigenvalues < share * to_host(device.asarray(squares) @ (V * V))).any():
        return False
    return unexplained is None or bool(unexplained >= share * (squares @ share_outside(V)))


def share_outside(V: Array) -> np.ndarray:
    """For each column of the data, the squared distance of its unit vector from the axes `V`."""
    return 1 - to_host(device_of(V).xp.vecdot(V, V))
