"""Classical scaling: coordinates from the top eigenpairs of B = -J D² J / 2, where J centres."""

from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.classical.double_centering import (
    DoubleCentered,
    Squares,
    plain_squares,
)
from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.eigen.signs import orient_axes
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.units import max_abs
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.devices.device import Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.memory import require_if_large

# Shares of the largest eigenvalue.
_FLOAT32_RESOLVES = 1e-3
_ABOVE_ROUNDING = 1e-5  # more than the rounding of float32 distances can make of nothing

_FEW_AXES = 8  # whose memory is linear in n, and is taken whatever the limit


@dataclass
class Scaling:
    embedding: Array  # (n, k) in float64; an axis whose eigenvalue is not positive is zero
    eigenvalues: np.ndarray
    shares: np.ndarray  # of the trace
    gower: Gower
    n_nonpositive: int  # zero axes that are so because the distances are not Euclidean
    spectrum: np.ndarray | None = None  # every eigenvalue, if they came free


def needs_float64(source: DistanceSource, values: np.ndarray) -> bool:
    """Whether the last eigenvalue has too few digits, as when a far point sets the first."""
    return source.dtype == np.float32 and abs(values[-1]) < _FLOAT32_RESOLVES * values[0]


def require_embedding(n: int, k: int, copies: int, device: Device) -> None:
    job = f"A map of {n:,} points in {k:,} dimensions"
    if k > _FEW_AXES:
        require_if_large(8 * copies * n * k, device, job, "Use fewer components")


def classical_scaling(
    passes: Passes,
    k: int,
    rng: np.random.Generator,
    squares: Squares | None = None,
    rounded_to: np.dtype | None = None,
) -> Scaling:
    """`rounded_to` is the dtype of the data, if `source` computes in a wider one."""
    source = passes.source
    squares = squares or plain_squares(source)
    device, n, unit = source.device, source.n, squares.unit
    require_embedding(n, k, 5, device)
    B = DoubleCentered(passes, squares)
    found = min(k, n)
    pairs = B.eigenpairs(found, rng)
    if needs_float64(source, pairs.values[:found]):
        with passes.in_float64() as wide:
            return classical_scaling(wide, k, rng, squares, source.dtype)
    values = np.where(np.abs(pairs.values) > pairs.noise, pairs.values, 0.0)
    leading = values[:found]
    if rounded_to is not None and ((leading > 0) & (leading < _ABOVE_ROUNDING * values[0])).any():
        real = leading > B.rounding(pairs.vectors[:, :found], rounded_to)
        # What is smaller than an axis of noise is mixed with noise.
        leading[~np.logical_and.accumulate(real) & (leading > 0)] = 0.0
    U = orient_axes(pairs.vectors, values, found, pairs.noise, source.dtype, device)
    U = pad_axes(U - device.xp.mean(U, axis=0), k, device)
    wanted = np.pad(values[:found], (0, k - found))
    root = np.sqrt(np.maximum(wanted, 0))
    weights = U * device.asarray(np.divide(-unit / 2, root, out=np.zeros(k), where=root > 0))
    trace = float(device.xp.sum(B.row_means)) / 2 + squares.lift * (n - 1) / 2
    euclidean = values[-1] >= -1e-5 * abs(values[0])  # a table's own rounding may give less
    return Scaling(
        embedding=U * device.asarray(root * unit),
        eigenvalues=wanted * unit * unit,
        shares=wanted / (trace or 1.0),
        gower=Gower(weights, -(B.row_means @ weights), squares, rounded_to is not None),
        n_nonpositive=0 if euclidean else int(np.sum(root == 0)),
        spectrum=values if len(values) == n else None,
    )


def relative_eigenvalues(scaling: Scaling) -> np.ndarray:
    """As shares of the first, from the map, since the eigenvalues themselves may overflow."""
    device = device_of(scaling.embedding)
    Y = scaling.embedding / (max_abs(scaling.embedding, device) or 1.0)
    squares = to_host(device.xp.sum(Y * Y, axis=0))
    return squares / (squares[0] or 1.0)


def pad_axes(Y: Array, k: int, device: Device) -> Array:
    """With zero axes added up to `k`."""
    return device.xp.concat([Y, device.zeros((Y.shape[0], k - Y.shape[1]), dtype_of(Y))], axis=1)


def whole_spectrum(source: DistanceSource, squares: Squares) -> np.ndarray:
    B = DoubleCentered(Passes(source), squares).matrix()
    return to_host(decompose("eigvalsh", B, source.device))[::-1]


def goodness_of_fit(spectrum: np.ndarray, k: int) -> tuple[float, float]:
    """The kept eigenvalues' share of the absolute spectrum, and of its positive part."""
    positive = np.maximum(spectrum, 0)
    if not positive.any():
        return 1.0, 1.0
    kept = positive[:k].sum()
    return float(kept / np.abs(spectrum).sum()), float(kept / positive.sum())


def orient_scores(
    scores: Array, root: np.ndarray, k: int, dtype: np.dtype, device: Device
) -> tuple[Array, Array]:
    """Scores whose lengths are `root`, as classical scaling orients them, and that rotation."""
    squares = (root / (root[0] or 1.0)) ** 2
    U = device.asarray(scores, np.float64) / device.asarray(np.where(root > 0, root, np.inf))
    axes = orient_axes(U, squares, min(k, len(squares)), 0.0, dtype, device)
    # Only equal eigenvalues mix, whatever rounding has left between the others.
    equal = np.abs(root[:, None] - root[: axes.shape[1]]) <= 1e-4 * root[:, None]
    turn = to_host(U.T @ axes) * equal
    turn = device.asarray(turn / np.maximum(np.linalg.norm(turn, axis=0), 1e-300))
    return pad_axes(device.asarray(scores, np.float64) @ turn, k, device), pad_axes(turn, k, device)
