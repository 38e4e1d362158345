"""The operator B = -J D² J / 2 of classical scaling (Torgerson 1958), where J centres."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpudr._algorithms.eigen.block_krylov import grow_until_settled
from gpudr._algorithms.eigen.dense import (
    DENSE_BYTES,
    Eigenpairs,
    dense_eigenpairs,
    eigenvalue_noise,
    prefers_dense,
)
from gpudr._algorithms.eigen.krylov_space import KrylovSpace, bytes_needed, orthonormal_rows
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.units import in_units, unit_for
from gpudr._kernels.jit.forms import Body
from gpudr._kernels.panel_product import multiply_panel, padded_width, squared
from gpudr._runtime.devices.device import Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.memory import aligned_zeros, fits, require, require_if_large
from gpudr._tuning import eigen as tuning

_USE_LESS = "Use fewer components, fewer points or, if the method has them, n_landmarks"
_FLOAT32_RESOLVES = 1e-3  # of the largest eigenvalue
_FEW_DIGITS = 1e3  # times its noise, under which an eigenvalue is found again in float64
_LONG_SUMS = 20  # times the rounding of the squares, which their sums in float32 may reach
_START_BYTES = 32  # for each entry of the sampled columns, with room for their temporaries
FEW_AXES = 8  # whose memory is linear in n, and is taken whatever the limit
_GUESS_NOISE = 0.01  # the norm of the random vector that is added to a guess


@dataclass(frozen=True)
class Squares:
    """How a distance d becomes a corrected square: d (d + 2 shift) + lift, all in `unit`s.

    Cailliez's constant c is a `shift` of c and a `lift` of c². Lingoes's is a `lift` of 2c.
    """

    unit: float = 1.0
    shift: float = 0.0
    lift: float = 0.0  # the constant term, which only different points have

    @property
    def function(self) -> Body:
        return squared

    @property
    def parameter(self) -> float:
        return self.shift

    def scaled(self, distances: Array) -> Array:
        return in_units(distances, self.unit)

    def without_constant(self, distances: Array) -> Array:
        return self.function.function(self.scaled(distances), self.shift)

    def trace(self, row_means: Array) -> float:
        """Of B, from the row means of the squares without their constant term."""
        total = float(device_of(row_means).xp.sum(row_means))
        return (total + self.lift * (row_means.shape[0] - 1)) / 2


def plain_squares(source: DistanceSource) -> Squares:
    return Squares(unit_for(source.extent))


def needs_float64(source: DistanceSource, values: np.ndarray, noise: float = 0.0) -> bool:
    """Whether the last eigenvalue has too few digits, as when a far point sets the first."""
    resolved = max(_FLOAT32_RESOLVES * values[0], _FEW_DIGITS * noise)
    return source.dtype == np.float32 and abs(values[-1]) < resolved


@dataclass(frozen=True)
class KrylovPlan:
    n_columns: int  # of B, from which the start is made
    first_width: int  # the vectors in the first pass
    block: int  # and in each later one


def plan_krylov(n: int, k: int, worth_caching: bool, dtype: np.dtype, device: Device) -> KrylovPlan:
    """A pass gains nearly as much from a few vectors as from many, so most plans are narrow."""
    n_columns = min(n // tuning.POINTS_PER_START_COLUMN, tuning.START_COLUMNS)
    # To float32's precision, a narrow plan already settles a sheet in the least number of passes.
    if n <= tuning.MANY_POINTS or (dtype == np.float32 and not worth_caching):
        block = max(k + tuning.SPARE_VECTORS, tuning.LEAST_BLOCK)
        # The first pass also has k + 1 random vectors and a column of ones.
        return KrylovPlan(n_columns, padded_width(block + k + 2, n), padded_width(block, n))
    if fits(_START_BYTES * n * tuning.MANY_START_COLUMNS, device):
        n_columns = tuning.MANY_START_COLUMNS
    n_spare = tuning.SPARE_VECTORS_IF_COSTLY if worth_caching else tuning.SPARE_VECTORS
    block = padded_width(max(k + n_spare, tuning.LEAST_BLOCK), n)
    return KrylovPlan(n_columns, 2 * block, block)


@dataclass(frozen=True)
class Solution:
    pairs: Eigenpairs
    row_means: Array  # of the squares without their constant term


@dataclass(frozen=True)
class DoubleCentered:
    """The operator B, times `sign`. Centring is applied to the vectors, never to the matrix."""

    passes: Passes
    squares: Squares
    sign: float = 1.0
    rounded_to: np.dtype | None = None  # the data's dtype, if the source computes in a wider one

    @property
    def source(self) -> DistanceSource:
        return self.passes.source

    @property
    def device(self) -> Device:
        return self.source.device

    @property
    def scale(self) -> float:
        """Rounding is relative to the squares themselves, which may be far larger than B."""
        return math.sqrt(self.source.n) * (self.source.extent / self.squares.unit) ** 2 / 4

    def __call__(self, V: Array, rough: bool = False) -> Array:
        """BV. With `rough`, only to float32's precision."""
        V = self._centered(V)
        return self._image(V, self._squares_times(V, V.shape[1], rough))

    def _centered(self, V: Array) -> Array:
        # A product is far quicker than NumPy's mean of narrow columns.
        return V - self.device.full(V.shape[0], 1 / V.shape[0]) @ V

    def _squares_times(self, V: Array, width: int, rough: bool = False) -> Array:
        """The squares without their constant term, times `V` filled up to `width` with ones."""
        n = V.shape[0]
        shape = n, padded_width(width, n)
        factor = aligned_zeros(shape, self.device, np.float32 if rough else self.source.dtype)
        factor[:, : V.shape[1]] = self.device.asarray(V, dtype_of(factor))
        factor[:, V.shape[1] : width] = 1.0
        step = partial(_multiply, self.squares)
        return self.passes.reduce(step, factor, shape, stage="eigenvectors", rough=rough)[:, :width]

    def _image(self, V: Array, squares_times_V: Array) -> Array:
        """BV, for centred columns."""
        W = self._centered(squares_times_V)
        if self.squares.lift:
            W -= self.squares.lift * V
        return W * (-self.sign / 2)

    def rounding(self, vectors: Array) -> np.ndarray:
        """How far the rounding of the data, if it is coarser, can move each vector's eigenvalue.

        An axis that a far point has no part in is hardly moved by that point's large errors.
        """
        if self.rounded_to is None:
            return np.zeros(vectors.shape[1])
        xp = self.device.xp
        sizes = xp.abs(vectors)
        bound = xp.sum(sizes * self._squares_times(sizes, sizes.shape[1]), axis=0)
        return float(np.finfo(self.rounded_to).eps) / 2 * to_host(bound)

    def _centered_rows(self, index: np.ndarray | None) -> tuple[Array, Array]:
        """These rows of the squares, centred both ways, and the means that they had."""
        xp = self.device.xp
        distances = self.device.asarray(self.source.matrix(index), np.float64)
        S = self.squares.without_constant(distances)
        row_means = xp.mean(S, axis=1)
        S -= row_means[:, None]
        S -= xp.mean(S, axis=0)
        return S, row_means

    def matrix(self) -> tuple[Array, Array]:
        """The whole matrix, and the row means of the squares."""
        n = self.source.n
        require(DENSE_BYTES * n * n, self.device, f"The whole spectrum of {n:,} points", _USE_LESS)
        B, row_means = self._centered_rows(None)
        if self.squares.lift:
            B -= self.squares.lift * (self.device.eye(n) - 1 / n)
        B *= -self.sign / 2
        return B, row_means

    def _start(self, n_columns: int, width: int, n_random: int, rng: np.random.Generator) -> Array:
        """Columns of B nearly span its leading eigenvectors, and the main directions of many
        columns better still. Random vectors miss no direction.
        """
        xp = self.device.xp
        n = self.source.n
        random = rng.standard_normal((n, n_random))
        n_directions = width - n_random
        columns = self._centered_rows(rng.permutation(n)[: max(n_directions, n_columns)])[0].T
        if n_columns > n_directions:
            directions = np.linalg.eigh(to_host(columns.T @ columns))[1][:, -n_directions:]
            columns = columns @ self.device.asarray(directions)
        return xp.concat([columns, self.device.asarray(random - random.mean(axis=0))], axis=1)

    def _first_pass(
        self, k: int, plan: KrylovPlan, guess: Array | None, rng: np.random.Generator
    ) -> tuple[KrylovSpace, Array]:
        """The first Krylov space, and the row means, which come from a column of ones."""
        device = self.device
        n = self.source.n
        if guess is None:
            V = self._start(plan.n_columns, plan.first_width - 1, k + 1, rng)
        else:  # which may span an invariant subspace that lacks the wanted vector
            V = guess + device.asarray(rng.normal(0, _GUESS_NOISE / math.sqrt(n), guess.shape))
        basis = orthonormal_rows(V.T, device)
        V = self._centered(basis.T)
        W = self._squares_times(V, V.shape[1] + 1)
        row_means = W[:, -1] / n
        W = self._image(V, W[:, :-1])
        return KrylovSpace(basis, W.T, plan.block, device), row_means

    def solve(
        self,
        k: int,
        rng: np.random.Generator,
        guess: Array | None = None,
        *,
        only_positive: bool = False,
        tolerance: float = 0.0,
    ) -> Solution:
        """The `k` largest eigenpairs. `guess` holds the vectors of a similar operator.

        The other options are those of `grow_until_settled`.
        """
        source = self.source
        device = self.device
        n = source.n
        scale = self.scale
        if prefers_dense(n, k, device):
            B, row_means = self.matrix()
            pairs = dense_eigenpairs(B, source.dtype, device, k)
            noise = max(pairs.noise, eigenvalue_noise(scale, source.dtype))
            return Solution(replace(pairs, noise=noise), row_means)
        plan = plan_krylov(n, k, source.worth_caching, source.dtype, device)
        if k > FEW_AXES:
            job = f"Finding {k:,} axes of {n:,} points"
            require_if_large(bytes_needed(n, plan.block), device, job, _USE_LESS)
        space, row_means = self._first_pass(k, plan, guess, rng)
        # Squares that need a unit may lie outside float32's range.
        may_be_rough = source.dtype == np.float64 and self.squares.unit == 1
        pairs = grow_until_settled(
            space,
            self,
            k,
            source.dtype,
            scale,
            only_positive=only_positive,
            tolerance=tolerance,
            rng=rng,
            rough=partial(self, rough=True) if may_be_rough and n >= tuning.ROUGH_POINTS else None,
        )
        return Solution(pairs, row_means)

    @contextmanager
    def solved_to_enough_digits(
        self,
        k: int,
        rng: np.random.Generator,
        *,
        only_positive: bool = False,
        tolerance: float = 0.0,
    ) -> Iterator[tuple["DoubleCentered", Solution]]:
        """`solve`, again in float64 if need be. Yields the operator that served, too."""
        source = self.source
        if k < source.n or source.dtype == np.float64:  # the whole spectrum passes through zero
            solution = self.solve(k, rng, only_positive=only_positive, tolerance=tolerance)
            summed = _LONG_SUMS * eigenvalue_noise(self.scale, source.dtype)
            noise = max(solution.pairs.noise, summed)
            if not needs_float64(source, solution.pairs.values[:k], noise):
                yield self, solution
                return
        with self.passes.in_float64() as passes:
            B = replace(self, passes=passes, rounded_to=source.dtype)
            yield B, B.solve(k, rng, only_positive=only_positive, tolerance=tolerance)


def _multiply(squares: Squares, panel: Array, rows: slice, out: Array, V: Array) -> None:
    distances = panel[0, ...] if panel.ndim == 3 else panel  # without a layer of weights
    multiply_panel(squares.scaled(distances), rows, V, out, squares, device_of(out))
