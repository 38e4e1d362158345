"""Interval and monotone spline transformations, which need only weighted sums over the pairs.

The disparities are a combination of a few rising functions of δ, with coefficients of zero or
more (Ramsay 1988). So they never fall, and are never negative.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import nnls

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import off_diagonal
from gpudr._algorithms.stress.dissimilarities import Dissimilarities, layers_of
from gpudr._algorithms.stress.transformations.base import (
    Curve,
    Evaluation,
    Regression,
    Stress,
    Transformation,
    normalizer,
)
from gpudr._algorithms.stress.transformations.ratio import sum_stress
from gpudr._kernels.array_ops import sqrt_in_place
from gpudr._kernels.distances.dense import SQUARES, coordinate_sums
from gpudr._kernels.stress.panel import stress_panel
from gpudr._kernels.stress.spline import spline_values, term_sums
from gpudr._runtime.devices.device import HOST, Array, device_of, dtype_of, to_host

_SAMPLED_PAIRS = 1 << 18  # whose quantiles are the inner knots
_SAMPLED_ROWS = 16  # at least
_SAME_KNOT = 1e-5  # of a knot: closer ones differ only by rounding
_RIDGE = 1e-14  # for a table with fewer distinct values than there are functions
_CURVE_STEPS = 128  # between two knots, in the curve that a model keeps


class Spline(Transformation):
    """Quadratic between knots, which cut the pairs into `n_pieces` equal parts."""

    keeps_units = False
    sorts_pairs = False
    n_pieces = 3

    def basis(self, knots: np.ndarray) -> np.ndarray:
        """The functions as rows of coefficients of the kernel's terms. Their sum is δ itself.

        The first is constant. Each other is an I-spline: its slope is 1 at one knot, and falls to 0
        at the neighboring ones.
        """
        basis = np.zeros((1 + len(knots), 2 * len(knots) - 1))
        for piece, width in enumerate(np.diff(knots)):
            linear, square = 2 * piece + 1, 2 * piece + 2
            basis[piece + 1, [linear, square]] = width, -width / 2
            basis[piece + 2, square] = width / 2
        basis[0, 0] = 1
        return basis

    def stress(self, dissimilarities: Dissimilarities, passes: Passes) -> Stress:
        knots = _knots(dissimilarities, passes, self.n_pieces)
        basis = self.basis(knots)
        step = partial(_add_products, knots, basis, dissimilarities.n)
        gram = basis @ to_host(passes.reduce(step, np.zeros(1), basis.shape, stage="spline")).T
        total_weight = float(gram[0, 0])
        identity = np.r_[knots[0], np.ones(len(basis) - 1)]
        scale = normalizer(float(identity @ gram @ identity), total_weight)
        return SplineStress(dissimilarities, passes, knots, basis, gram, scale * identity, scale)


class Interval(Spline):
    """A line that does not fall, and is not negative at the least dissimilarity."""

    n_pieces = 1

    def basis(self, knots: np.ndarray) -> np.ndarray:
        return np.array([[1.0, 0, 0], [0, knots[1] - knots[0], 0]])


@dataclass(frozen=True)
class SplineStress(Stress):
    dissimilarities: Dissimilarities
    passes: Passes
    knots: np.ndarray
    basis: np.ndarray
    gram: np.ndarray  # the sums of w times the product of two functions
    coefficients: np.ndarray  # of the functions
    scale: float  # which gives the dissimilarities a mean square of 1

    @property
    def unit(self) -> float:
        return self.dissimilarities.unit / self.scale

    def __call__(self, Y: Array) -> Evaluation:
        step = partial(_add_stress, self.knots, self.coefficients @ self.basis)
        return sum_stress(self.passes, step, Y)

    def _regress(self, Y: Array) -> Regression:
        axes = self.dissimilarities.device.asarray(Y, self.dissimilarities.dtype)
        shape = (self.basis.shape[1] + 1,)
        step = partial(_add_distances, self.knots)
        sums = to_host(self.passes.reduce(step, axes, shape, stage="stress", axis=1))
        best = _non_negative_solution(self.gram, self.basis @ sums[:-1])

        def scaled(factor: float) -> Stress:
            return replace(self, coefficients=factor * best)

        norm = float(best @ self.gram @ best)
        return Regression(Y, scaled, norm, float(sums[-1]), float(self.gram[0, 0]))

    def refit(self, Y: Array, normalize: bool = True) -> Stress:
        return self._regress(Y).stress(normalize)

    def best(self, Y: Array) -> Evaluation:
        return self._regress(Y).at_best_size()

    def curve(self, steps: bool = False) -> Curve:
        x = np.unique(np.linspace(self.knots[:-1], self.knots[1:], _CURVE_STEPS + 1))
        y = spline_values(x[None], self.knots, self.coefficients @ self.basis, 0, HOST)[0]
        return (np.r_[0, x], np.r_[0, y]) if x[0] > 0 else (x, y)


def _non_negative_solution(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Non-negative least squares, from its normal equations."""
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    roots = np.sqrt(np.maximum(values, _RIDGE))
    return nnls(roots[:, None] * vectors.T, (right / lengths) @ vectors / roots)[0] / lengths


def _knots(dissimilarities: Dissimilarities, passes: Passes, n_pieces: int) -> np.ndarray:
    """The least dissimilarity, the quantiles and the greatest, of which ties leave one."""
    n = dissimilarities.n
    extremes = to_host(passes.reduce(_add_extremes, np.zeros(1), (2, n), stage="spline"))
    least, greatest = extremes[0].min(), extremes[1].max()
    if not least < greatest * (1 - _SAME_KNOT):  # any ramp that starts above them will do
        return np.array([1.0, 2.0]) * (greatest or 1.0)
    knots = [least]
    if n_pieces > 1:
        index = np.arange(n)[evenly(n, max(_SAMPLED_ROWS, _SAMPLED_PAIRS // n))]
        sample = to_host(dissimilarities.matrix(index))[off_diagonal(index, n, HOST)]
        sample = np.r_[least, sample[~np.isnan(sample)], greatest]
        for quantile in np.quantile(sample, np.arange(1, n_pieces) / n_pieces):
            if knots[-1] * (1 + _SAME_KNOT) < quantile < greatest * (1 - _SAME_KNOT):
                knots.append(quantile)
    return np.array([*knots, greatest])


def _add_extremes(panel: Array, rows: slice, out: Array, _: Array) -> None:
    device = device_of(out)
    xp = device.xp
    values, weights = layers_of(panel[..., : rows.stop])
    known = off_diagonal(rows, rows.stop, device) if weights is None else weights > 0
    out[0, rows] += xp.min(xp.where(known, values, math.inf), axis=1)
    out[1, rows] += xp.max(values, axis=1)


def _once(factors: Array, weights: Array | None, rows: slice) -> Array:
    """Weighted in place. The square on the diagonal holds its pairs twice."""
    if weights is not None:
        factors *= weights
    _clear_diagonal(factors, rows)
    factors[:, rows] /= 2
    return factors


def _clear_diagonal(block: Array, rows: slice) -> None:
    device = device_of(block)
    height = rows.stop - rows.start
    block[:, rows] *= device.asarray(
        off_diagonal(slice(0, height), height, device), dtype_of(block)
    )


def _add_products(
    knots: np.ndarray, basis: np.ndarray, n: int, panel: Array, rows: slice, out: Array, _: Array
) -> None:
    """For each function and each term, the sum of w times both."""
    device = device_of(out)
    values, weights = layers_of(device.asarray(panel[..., : rows.stop], np.float64))
    for at, coefficients in enumerate(basis):
        function = spline_values(values, knots, coefficients, n, device)
        out[at, :] += term_sums(values, _once(function, weights, rows), knots, n, device)


def _add_distances(knots: np.ndarray, panel: Array, rows: slice, out: Array, Y: Array) -> None:
    """For each term, the sum of w d times it; and then the sum of w d²."""
    device = device_of(out)
    xp = device.xp
    n = Y.shape[1]
    values, weights = layers_of(panel[..., : rows.stop])
    squared = coordinate_sums(SQUARES, Y[:, rows], Y[:, : rows.stop], 2, dtype_of(Y), device, n * n)
    distances = sqrt_in_place(squared)
    factors = _once(device.copy(distances, dtype_of(Y)), weights, rows)
    out[:-1] += term_sums(values, factors, knots, n, device)
    out[-1] += xp.sum(xp.vecdot(factors, distances), dtype=xp.float64)


def _add_stress(
    knots: np.ndarray, coefficients: np.ndarray, panel: Array, rows: slice, out: Array, Y: Array
) -> None:
    device = device_of(out)
    values, weights = layers_of(panel[..., : rows.stop])
    disparities = spline_values(values, knots, coefficients, Y.shape[1], device)
    _clear_diagonal(disparities, rows)
    stress_panel(disparities, weights, rows, Y, out, device)
