"""Classical scaling: coordinates from the top eigenpairs of B = -J D² J / 2, where J centres."""

from dataclasses import dataclass, replace

import array_api_extra as xpx
import numpy as np

from gpudr._algorithms.classical.double_centering import (
    FEW_AXES,
    DoubleCentered,
    Squares,
    plain_squares,
)
from gpudr._algorithms.classical.double_centering import needs_float64 as needs_float64
from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.eigen.dense import Eigenpairs
from gpudr._algorithms.eigen.signs import orient_axes
from gpudr._algorithms.eigen.ties import equal_groups
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.devices.device import Array, Device, device_of, to_host
from gpudr._runtime.memory import require_if_large

# A share of the largest eigenvalue.
_ABOVE_ROUNDING = 1e-5  # more than the rounding of float32 distances can make of nothing

_EMBEDDING_COPIES = 5
_TINY = 1e-300


@dataclass(frozen=True)
class Scaling:
    embedding: Array  # (n, k) in float64; an axis whose eigenvalue is not positive is zero
    eigenvalues: np.ndarray
    shares: np.ndarray  # of the trace
    gower: Gower
    n_nonpositive: int  # zero axes that are so because the distances are not Euclidean
    spectrum: np.ndarray | None = None  # every eigenvalue, if they came free

    def leading(self, count: int, k: int) -> "Scaling":
        """The first `count` axes, and zero axes up to `k`."""
        gower = self.gower
        weights = pad_axes(gower.weights[:, :count], k)
        return replace(
            self,
            embedding=pad_axes(self.embedding[:, :count], k),
            eigenvalues=pad_axes(self.eigenvalues[:count], k),
            shares=pad_axes(self.shares[:count], k),
            gower=replace(gower, weights=weights, offset=pad_axes(gower.offset[:count], k)),
        )


def require_embedding(n: int, k: int, copies: int, device: Device) -> None:
    job = f"A map of {n:,} points in {k:,} dimensions"
    if k > FEW_AXES:
        require_if_large(8 * copies * n * k, device, job, "Use fewer components")


def classical_scaling(
    passes: Passes,
    k: int,
    rng: np.random.Generator,
    squares: Squares | None = None,
    rounded_to: np.dtype | None = None,
    tolerance: float = 0.0,
) -> Scaling:
    """`rounded_to` is the dtype of the data, if the source computes in a wider one.

    A `tolerance` allows the axes more error than usual.
    """
    source = passes.source
    device = source.device
    n = source.n
    squares = squares or plain_squares(source)
    require_embedding(n, k, _EMBEDDING_COPIES, device)
    n_axes = min(k, n)
    operator = DoubleCentered(passes, squares, rounded_to=rounded_to)
    with operator.solved_to_enough_digits(n_axes, rng, tolerance=tolerance) as (B, solution):
        pairs = solution.pairs
        values = _without_noise(B, pairs, n_axes)
    n_positive = max(1, int(np.sum(values[:n_axes] > 0)))
    U = orient_axes(pairs.vectors, values, n_positive, pairs.noise, B.source.dtype, device)
    U = pad_axes(U - device.xp.mean(U, axis=0), k)
    wanted = np.pad(values[:n_axes], (0, k - n_axes))
    lengths = np.sqrt(np.maximum(wanted, 0))

    unit = squares.unit
    weights = U * device.asarray(np.divide(-unit / 2, lengths, out=np.zeros(k), where=lengths > 0))
    offset = -(solution.row_means @ weights)
    is_euclidean = values[-1] >= -_ABOVE_ROUNDING * abs(values[0])
    return Scaling(
        embedding=U * device.asarray(lengths * unit),
        eigenvalues=wanted * unit * unit,
        shares=wanted / (squares.trace(solution.row_means) or 1.0),
        gower=Gower(weights, offset, squares, in_float64=B.rounded_to is not None),
        n_nonpositive=0 if is_euclidean else int(np.sum(lengths == 0)),
        spectrum=values if len(values) == n else None,
    )


def _without_noise(B: DoubleCentered, pairs: Eigenpairs, k: int) -> np.ndarray:
    """The eigenvalues, with zeros for those that rounding alone could have made."""
    values = np.where(np.abs(pairs.values) > pairs.noise, pairs.values, 0.0)
    leading = values[:k]
    is_positive = leading > 0
    if (is_positive & (leading < _ABOVE_ROUNDING * values[0])).any():
        is_signal = leading > B.rounding(pairs.vectors[:, :k])
        # What is smaller than an axis of noise is mixed with noise.
        leading[is_positive & ~np.logical_and.accumulate(is_signal)] = 0.0
    return values


def relative_eigenvalues(scaling: Scaling) -> np.ndarray:
    """As shares of the first, from the map, since the eigenvalues themselves may overflow."""
    device = device_of(scaling.embedding)
    Y = scaling.embedding / (max_abs(scaling.embedding, device) or 1.0)
    eigenvalues = to_host(device.xp.sum(Y * Y, axis=0))
    return eigenvalues / (eigenvalues[0] or 1.0)


def pad_axes(Y: Array, k: int) -> Array:
    """With zero axes added up to `k`."""
    return xpx.pad(Y, [(0, 0)] * (Y.ndim - 1) + [(0, k - Y.shape[-1])])


def whole_spectrum(source: DistanceSource, squares: Squares) -> np.ndarray:
    B, _ = DoubleCentered(Passes(source), squares).matrix()
    return to_host(decompose("eigvalsh", B, source.device))[::-1]


def goodness_of_fit(spectrum: np.ndarray, k: int) -> tuple[float, float]:
    """The kept eigenvalues' share of the absolute spectrum, and of its positive part."""
    positive = np.maximum(spectrum, 0)
    if not positive.any():
        return 1.0, 1.0
    kept = positive[:k].sum()
    return float(kept / np.abs(spectrum).sum()), float(kept / positive.sum())


def orient_scores(
    scores: Array, lengths: np.ndarray, k: int, dtype: np.dtype, device: Device
) -> tuple[Array, Array]:
    """Scores whose columns have these lengths, oriented as by `orient_axes`, and that rotation."""
    scores = device.asarray(scores, np.float64)
    n_axes = min(k, len(lengths))
    U = scores / device.asarray(np.where(lengths > 0, lengths, np.inf))
    # By their lengths, since beside a huge axis the others' squares would all underflow to a tie.
    axes = orient_axes(U, lengths, n_axes, 0.0, dtype, device)
    # Only equal eigenvalues mix, whatever rounding has left between the others.
    groups = equal_groups(lengths, dtype)
    rotation = to_host(U.T @ axes) * (groups[:, None] == groups[:n_axes])
    rotation /= np.maximum(np.linalg.norm(rotation, axis=0), _TINY)
    rotation = device.asarray(pad_axes(rotation, k))
    return scores @ rotation, rotation
