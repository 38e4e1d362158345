"""Classical scaling: coordinates from the top eigenpairs of B = -J D² J / 2, where J centres."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.dense import by_rows, decompose
from .._kernels.product import multiply_panel, padded_width, squared
from .._runtime.backend import Array, Place, dtype_of, place_of, to_host
from .._runtime.blocks import slices
from .._runtime.memory import block_length, require, require_if_large
from . import eigen
from .distances import Distances, in_units, largest, unit_for

# Shares of the largest eigenvalue.
_FLOAT32_RESOLVES = 1e-3
_ABOVE_ROUNDING = 1e-5  # more than the rounding of float32 distances can make of nothing

_FEW_AXES = 8  # whose memory is linear in n, and is taken whatever the limit
_USE_LESS = "Use fewer components, fewer points or n_landmarks"


@dataclass(frozen=True)
class Squares:
    """How a distance d becomes a corrected square: d (d + 2 shift) + lift, all in `unit`s."""

    unit: float = 1.0
    shift: float = 0.0
    lift: float = 0.0  # only between different points

    def unlifted(self, block: Array) -> Array:
        block = in_units(block, self.unit)
        return squared.function(block, self.shift) if self.shift else block * block


@dataclass(frozen=True)
class Gower:
    """Gower's formula: a point's coordinates are linear in its squared distances to the anchors."""

    weights: Array  # (anchors, k)
    offset: Array  # (k,)
    squares: Squares
    in_float64: bool = False  # whether the distances must be, even of float32 data

    def part(self, block: Array, weights: Array, place: Place) -> Array:
        """What the distances to some anchors add, given those anchors' weights."""
        xp, total = place.xp, 0.0
        width = max(256, block_length(place, 8 * block.shape[0], 1 << 18))
        for anchors in slices(block.shape[1], width):
            squares = self.squares.unlifted(place.put(block[:, anchors], np.float64))
            total = total + squares @ weights[anchors, :]
        if self.squares.lift:
            # All are lifted but the point itself, which is any one of those at distance zero.
            own = place.put(block == 0, np.float64)
            own /= xp.maximum(xp.sum(own, axis=1, keepdims=True), 1.0)
            total = total + self.squares.lift * ((1 - own) @ weights)
        return total

    def state(self) -> dict[str, Any]:
        return {
            "weights": to_host(self.weights),
            "offset": to_host(self.offset),
            "in_float64": self.in_float64,
            **vars(self.squares),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], place: Place) -> "Gower":
        squares = Squares(state["unit"], state["shift"], state["lift"])
        weights, offset = place.put(state["weights"]), place.put(state["offset"])
        return cls(weights, offset, squares, state.get("in_float64", False))


@dataclass
class Scaling:
    embedding: Array  # (n, k) in float64; an axis whose eigenvalue is not positive is zero
    eigenvalues: np.ndarray
    shares: np.ndarray  # of the trace
    gower: Gower
    lacking: int  # zero axes that are so because the distances are not Euclidean
    spectrum: np.ndarray | None = None  # every eigenvalue, if they came free


class DoubleCentred:
    """The operator B. Centring is applied to the vectors, never to the matrix."""

    def __init__(self, source: Distances, squares: Squares, sign: float = 1.0) -> None:
        self.source, self.squares, self.sign = source, squares, sign
        self.place, self.xp = source.place, source.place.xp
        self.row_means: Array = None  # of the unlifted squares; they come with the first product

    def __call__(self, V: Array) -> Array:
        n, width = V.shape
        mean = self.place.full(n, 1 / n)
        V = V - mean @ V
        W = self._squares_times(V, width + (self.row_means is None))
        if self.row_means is None:
            self.row_means = W[:, width] / n
        W = W[:, :width] - mean @ W[:, :width]
        return (W - self.squares.lift * V if self.squares.lift else W) * (-self.sign / 2)

    def _squares_times(self, V: Array, width: int) -> Array:
        """The unlifted squares times `V`, which is filled up with ones to at least `width`."""
        xp, place, n = self.xp, self.place, V.shape[0]
        more = padded_width(width, n) - V.shape[1]
        factor = by_rows(xp.concat([V, place.full((n, more), 1.0)], axis=1) if more else V, place)
        return self.source.fold(
            _multiply, factor.shape, factor, self.squares, stage="eigenvectors", reuse=True
        )

    def rounding(self, vectors: Array, dtype: np.dtype) -> np.ndarray:
        """How far each vector's eigenvalue can move if distances are rounded to `dtype`.

        An axis that a far point has no part in is hardly moved by that point's large errors.
        """
        sizes, width = self.xp.abs(vectors), vectors.shape[1]
        bound = self.xp.sum(sizes * self._squares_times(sizes, width)[:, :width], axis=0)
        return float(np.finfo(dtype).eps) / 2 * to_host(bound)

    def centred_rows(self, index: np.ndarray | None) -> Array:
        S = self.squares.unlifted(self.place.put(self.source.matrix(index), np.float64))
        means = self.xp.mean(S, axis=1)
        if index is None:
            self.row_means = means
        S -= means[:, None]
        S -= self.xp.mean(S, axis=0)
        return S

    def matrix(self) -> Array:
        n = self.source.n
        job = f"The whole spectrum of {n:,} points"
        require(24 * n * n, self.place, job, _USE_LESS)
        B = self.centred_rows(None)
        if self.squares.lift:
            B -= self.squares.lift * (self.place.eye(n) - 1 / n)
        B *= -self.sign / 2
        return B

    def _start(self, width: int, random: int, rng: np.random.Generator) -> Array:
        """Columns of B nearly span its leading eigenvectors, and the main directions of many
        columns better still. Random vectors miss no direction.
        """
        xp, n = self.xp, self.source.n
        noise = self.place.put(rng.standard_normal((n, random)))
        width -= random
        sample = self.centred_rows(rng.permutation(n)[: max(width, min(n // 40, 128))]).T
        if sample.shape[1] > width:
            sample = sample @ xp.linalg.eigh(sample.T @ sample)[1][:, -width:]
        return xp.concat([sample, noise - xp.mean(noise, axis=0)], axis=1)

    def eigenpairs(
        self, k: int, rng: np.random.Generator, guess: Array = None, **options: Any
    ) -> eigen.Eigenpairs:
        """`guess` holds the vectors of a similar operator. `options` are `eigen.largest`'s."""
        source, place = self.source, self.place
        if eigen.wants_dense(source.n, k, place):
            return eigen.dense(self.matrix(), source.dtype, place, k)
        # Where a pass costs far more than its arithmetic, wide blocks save passes.
        spare = 40 if source.n > 25_000 and source.worth_keeping else 8
        block = padded_width(k + spare, source.n)
        if k > spare:
            size = eigen.bytes_needed(source.n, block)
            require_if_large(size, place, f"Finding {k:,} axes of {source.n:,} points", _USE_LESS)
        if guess is None:
            start = self._start(2 * block - 1, k + 1, rng)
        else:  # which may span an invariant subspace that lacks the wanted vector
            start = guess + place.put(rng.normal(0, 0.01 / math.sqrt(source.n), guess.shape))
        scale = math.sqrt(source.n) * (source.extent / self.squares.unit) ** 2 / 4
        return eigen.largest(self, start, k, block, source.dtype, place, scale, **options)


def _multiply(panel: Array, rows: slice, out: Array, V: Array, squares: Squares) -> None:
    multiply_panel(in_units(panel, squares.unit), rows, V, out, squares.shift, place_of(out))


def plain_squares(source: Distances) -> Squares:
    return Squares(unit_for(source.extent))


def needs_float64(source: Distances, values: np.ndarray) -> bool:
    """Whether the last eigenvalue has too few digits, as when a far point sets the first."""
    return source.dtype == np.float32 and abs(values[-1]) < _FLOAT32_RESOLVES * values[0]


def require_embedding(n: int, k: int, copies: int, place: Place) -> None:
    job = f"A map of {n:,} points in {k:,} dimensions"
    if k > _FEW_AXES:
        require_if_large(8 * copies * n * k, place, job, "Use fewer components")


def classical(
    source: Distances,
    k: int,
    rng: np.random.Generator,
    squares: Squares | None = None,
    rounded_to: np.dtype | None = None,
) -> Scaling:
    """`rounded_to` is the dtype of the data, if `source` computes in a wider one."""
    squares = squares or plain_squares(source)
    place, n, unit = source.place, source.n, squares.unit
    require_embedding(n, k, 5, place)
    B = DoubleCentred(source, squares)
    found = min(k, n)
    pairs = B.eigenpairs(found, rng)
    if needs_float64(source, pairs.values[:found]):
        source.release()
        with source.in_float64() as wide:
            return classical(wide, k, rng, squares, source.dtype)
    values = np.where(np.abs(pairs.values) > pairs.noise, pairs.values, 0.0)
    leading = values[:found]
    if rounded_to is not None and ((leading > 0) & (leading < _ABOVE_ROUNDING * values[0])).any():
        real = leading > B.rounding(pairs.vectors[:, :found], rounded_to)
        # What is smaller than an axis of noise is mixed with noise.
        leading[~np.logical_and.accumulate(real) & (leading > 0)] = 0.0
    U = eigen.oriented(pairs.vectors, values, found, pairs.noise, source.dtype, place)
    U = padded(U - place.xp.mean(U, axis=0), k, place)
    wanted = np.pad(values[:found], (0, k - found))
    root = np.sqrt(np.maximum(wanted, 0))
    weights = U * place.put(np.divide(-unit / 2, root, out=np.zeros(k), where=root > 0))
    trace = float(place.xp.sum(B.row_means)) / 2 + squares.lift * (n - 1) / 2
    euclidean = values[-1] >= -1e-5 * abs(values[0])  # a table's own rounding may give less
    return Scaling(
        embedding=U * place.put(root * unit),
        eigenvalues=wanted * unit * unit,
        shares=wanted / (trace or 1.0),
        gower=Gower(weights, -(B.row_means @ weights), squares, rounded_to is not None),
        lacking=0 if euclidean else int(np.sum(root == 0)),
        spectrum=values if len(values) == n else None,
    )


def relative_eigenvalues(scaling: Scaling) -> np.ndarray:
    """As shares of the first, from the map, since the eigenvalues themselves may overflow."""
    place = place_of(scaling.embedding)
    Y = scaling.embedding / (largest(scaling.embedding, place) or 1.0)
    squares = to_host(place.xp.sum(Y * Y, axis=0))
    return squares / (squares[0] or 1.0)


def padded(Y: Array, k: int, place: Place) -> Array:
    """With zero axes added up to `k`."""
    return place.xp.concat([Y, place.zeros((Y.shape[0], k - Y.shape[1]), dtype_of(Y))], axis=1)


def whole_spectrum(source: Distances, squares: Squares) -> np.ndarray:
    B = DoubleCentred(source, squares).matrix()
    return to_host(decompose("eigvalsh", B, source.place))[::-1]


def goodness_of_fit(spectrum: np.ndarray, k: int) -> tuple[float, float]:
    """The kept eigenvalues' share of the absolute spectrum, and of its positive part."""
    positive = np.maximum(spectrum, 0)
    if not positive.any():
        return 1.0, 1.0
    kept = positive[:k].sum()
    return float(kept / np.abs(spectrum).sum()), float(kept / positive.sum())


def from_scores(
    scores: Array, root: np.ndarray, k: int, dtype: np.dtype, place: Place
) -> tuple[Array, Array]:
    """Scores whose lengths are `root`, as classical scaling orients them, and that rotation."""
    squares = (root / (root[0] or 1.0)) ** 2
    U = place.put(scores, np.float64) / place.put(np.where(root > 0, root, np.inf))
    axes = eigen.oriented(U, squares, min(k, len(squares)), 0.0, dtype, place)
    # Only equal eigenvalues mix, whatever rounding has left between the others.
    equal = np.abs(root[:, None] - root[: axes.shape[1]]) <= 1e-4 * root[:, None]
    turn = to_host(U.T @ axes) * equal
    turn = place.put(turn / np.maximum(np.linalg.norm(turn, axis=0), 1e-300))
    return padded(place.put(scores, np.float64) @ turn, k, place), padded(turn, k, place)
