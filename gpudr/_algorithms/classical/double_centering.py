"""The operator B = -J D² J / 2, where J centres."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpudr._algorithms.eigen.block_krylov import block_krylov, bytes_needed
from gpudr._algorithms.eigen.dense import Eigenpairs, dense_eigenpairs, prefers_dense
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.units import in_units, unit_for
from gpudr._kernels.array_ops import c_contiguous
from gpudr._kernels.jit.forms import Body
from gpudr._kernels.panel_product import multiply_panel, padded_width, squared
from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._runtime.memory import require, require_if_large

_USE_LESS = "Use fewer components, fewer points or n_landmarks"


@dataclass(frozen=True)
class Squares:
    """How a distance d becomes a corrected square: d (d + 2 shift) + lift, all in `unit`s."""

    unit: float = 1.0
    shift: float = 0.0
    lift: float = 0.0  # only between different points

    @property
    def function(self) -> Body:
        return squared

    @property
    def parameter(self) -> float:
        return self.shift

    def unlifted(self, block: Array) -> Array:
        return squared.function(in_units(block, self.unit), self.shift)


class DoubleCentered:
    """The operator B. Centring is applied to the vectors, never to the matrix."""

    def __init__(self, passes: Passes, squares: Squares, sign: float = 1.0) -> None:
        self.passes = passes
        self.source = passes.source
        self.squares = squares
        self.sign = sign
        self.device = self.source.device
        self.xp = self.device.xp
        self.row_means: Array = None  # of the unlifted squares; they come with the first product

    def __call__(self, V: Array) -> Array:
        n, width = V.shape
        mean = self.device.full(n, 1 / n)
        V = V - mean @ V
        W = self._squares_times(V, width + (self.row_means is None))
        if self.row_means is None:
            self.row_means = W[:, width] / n
        W = W[:, :width] - mean @ W[:, :width]
        return (W - self.squares.lift * V if self.squares.lift else W) * (-self.sign / 2)

    def _squares_times(self, V: Array, width: int) -> Array:
        """The unlifted squares times `V`, which is filled up with ones to at least `width`."""
        xp, device, n = self.xp, self.device, V.shape[0]
        more = padded_width(width, n) - V.shape[1]
        factor = c_contiguous(
            xp.concat([V, device.full((n, more), 1.0)], axis=1) if more else V, device
        )
        step = partial(_multiply, self.squares)
        return self.passes.reduce(step, factor, factor.shape, stage="eigenvectors")

    def rounding(self, vectors: Array, dtype: np.dtype) -> np.ndarray:
        """How far each vector's eigenvalue can move if distances are rounded to `dtype`.

        An axis that a far point has no part in is hardly moved by that point's large errors.
        """
        sizes, width = self.xp.abs(vectors), vectors.shape[1]
        bound = self.xp.sum(sizes * self._squares_times(sizes, width)[:, :width], axis=0)
        return float(np.finfo(dtype).eps) / 2 * to_host(bound)

    def centered_rows(self, index: np.ndarray | None) -> Array:
        S = self.squares.unlifted(self.device.asarray(self.source.matrix(index), np.float64))
        means = self.xp.mean(S, axis=1)
        if index is None:
            self.row_means = means
        S -= means[:, None]
        S -= self.xp.mean(S, axis=0)
        return S

    def matrix(self) -> Array:
        n = self.source.n
        job = f"The whole spectrum of {n:,} points"
        require(24 * n * n, self.device, job, _USE_LESS)
        B = self.centered_rows(None)
        if self.squares.lift:
            B -= self.squares.lift * (self.device.eye(n) - 1 / n)
        B *= -self.sign / 2
        return B

    def _start(self, width: int, random: int, rng: np.random.Generator) -> Array:
        """Columns of B nearly span its leading eigenvectors, and the main directions of many
        columns better still. Random vectors miss no direction.
        """
        xp, n = self.xp, self.source.n
        noise = self.device.asarray(rng.standard_normal((n, random)))
        width -= random
        sample = self.centered_rows(rng.permutation(n)[: max(width, min(n // 40, 128))]).T
        if sample.shape[1] > width:
            sample = sample @ xp.linalg.eigh(sample.T @ sample)[1][:, -width:]
        return xp.concat([sample, noise - xp.mean(noise, axis=0)], axis=1)

    def eigenpairs(
        self, k: int, rng: np.random.Generator, guess: Array = None, **options: Any
    ) -> Eigenpairs:
        """`guess` holds the vectors of a similar operator. `options` are `largest`'s."""
        source, device = self.source, self.device
        if prefers_dense(source.n, k, device):
            return dense_eigenpairs(self.matrix(), source.dtype, device, k)
        # Where a pass costs far more than its arithmetic, wide blocks save passes.
        spare = 40 if source.n > 25_000 and source.worth_caching else 8
        block = padded_width(k + spare, source.n)
        if k > spare:
            size = bytes_needed(source.n, block)
            require_if_large(size, device, f"Finding {k:,} axes of {source.n:,} points", _USE_LESS)
        if guess is None:
            start = self._start(2 * block - 1, k + 1, rng)
        else:  # which may span an invariant subspace that lacks the wanted vector
            start = guess + device.asarray(rng.normal(0, 0.01 / math.sqrt(source.n), guess.shape))
        scale = math.sqrt(source.n) * (source.extent / self.squares.unit) ** 2 / 4
        return block_krylov(self, start, k, block, source.dtype, device, scale, **options)


def _multiply(squares: Squares, panel: Array, rows: slice, out: Array, V: Array) -> None:
    distances = panel[0, ...] if panel.ndim == 3 else panel  # without a layer of weights
    multiply_panel(in_units(distances, squares.unit), rows, V, out, squares, device_of(out))


def plain_squares(source: DistanceSource) -> Squares:
    return Squares(unit_for(source.extent))
