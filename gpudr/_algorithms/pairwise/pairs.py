"""Listed pairs of points, one by one and in float64: for the few that a block cannot settle."""

from collections.abc import Iterator

import numpy as np

from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._kernels.distances import dense
from gpudr._kernels.distances.sparse import SparsePoints
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, dtype_of, to_host
from gpudr._runtime.memory import block_length

_HIGHEST_ORDER = 64  # of a norm whose gradient is taken; beyond it, nearly tied gaps still count


def paired_sums(A: PreparedPoints, i: np.ndarray, B: PreparedPoints, j: np.ndarray) -> Array:
    """By differences: squared distances of prepared points, or sparse points' own sums."""
    if not A.sparse:
        i, j = A.device.asarray(i, np.int64), A.device.asarray(j, np.int64)
        return dense.paired_squares(A.points, i, B.points, j, A.device, A.n * B.n)
    X, Y = A.sparse_points, B.sparse_points
    out = np.empty(len(i))
    for block in slices(len(out), block_length(HOST, 16 * B.points.nnz / B.n)):
        out[block] = SparsePoints(X.X[i[block]] - Y.X[j[block]], X.kind).norms
    return out


def out_of_range(sums: Array) -> Array:
    """Whether each sum of powers has overflowed, or may have lost digits to underflow."""
    limits = np.finfo(dtype_of(sums))
    return ~((sums >= float(limits.tiny / limits.eps)) & (sums <= float(limits.max)))


def scaled_distances(
    A: PreparedPoints, i: np.ndarray, B: PreparedPoints, j: np.ndarray
) -> np.ndarray:
    """True distances under a norm. Each pair is scaled by its own largest difference."""
    out = np.zeros(len(i))
    p = A.metric.order
    with np.errstate(all="ignore"):
        for pairs, starts, x, y in _unequal_coordinates(A, i, B, j):
            max_gaps, gaps = _relative_gaps(x, y, starts)
            norms = max_gaps * np.add.reduceat(gaps**p, starts) ** (1 / p)
            out[pairs] = np.where(max_gaps < np.inf, norms, np.inf)
        return out**A.metric.degree


def condition_numbers(
    A: PreparedPoints, i: np.ndarray, B: PreparedPoints, j: np.ndarray
) -> np.ndarray:
    """How many times the norm of each difference magnifies a relative error of the coordinates.

    Equal coordinates are rounded alike, so a fill value that both points hold adds nothing.
    """
    out = np.zeros(len(i))
    p = min(A.metric.order, _HIGHEST_ORDER)
    offsets = A.offsets[i] + B.offsets[j]
    with np.errstate(all="ignore"):
        for pairs, starts, x, y in _unequal_coordinates(A, i, B, j):
            max_gaps, gaps = _relative_gaps(x, y, starts)
            counts = np.diff(starts, append=len(x))
            sizes = np.abs(x) + np.abs(y) + offsets[pairs].repeat(counts)
            sizes /= max_gaps.repeat(counts)
            slopes = gaps ** (p - 1)
            error = np.add.reduceat(slopes * sizes, starts)
            out[pairs] = error / np.add.reduceat(slopes * gaps, starts)
    return np.where(np.isfinite(out), out, 1.0)


def _relative_gaps(
    x: np.ndarray, y: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's largest difference, and all its differences as fractions of that."""
    gaps = np.abs(x - y)
    max_gaps = np.maximum.reduceat(gaps, starts)
    return max_gaps, gaps / max_gaps.repeat(np.diff(starts, append=len(gaps)))


def _unequal_coordinates(
    A: PreparedPoints, i: np.ndarray, B: PreparedPoints, j: np.ndarray
) -> Iterator[list[np.ndarray]]:
    """The coordinates in which pairs differ, end to end on the host, a few pairs at a time.

    Yields the pairs that differ at all, where each one starts, and the values at both its ends.
    """
    X, Y = A.unscaled, B.unscaled
    if A.sparse:
        widths = X.indptr[i + 1] - X.indptr[i] + Y.indptr[j + 1] - Y.indptr[j]
    else:
        widths = np.full(len(i), X.shape[1])
    block_of = np.cumsum(widths, dtype=np.int64) // block_length(HOST, 64)
    for block in np.split(np.arange(len(i)), np.flatnonzero(np.diff(block_of)) + 1):
        if A.sparse:  # complex numbers line the two rows' entries up
            both = (X[i[block]] + 1j * Y[j[block]]).tocoo()
            differ = both.data.real != both.data.imag
            pair = both.row[differ]
            x, y = both.data.real[differ], both.data.imag[differ]
        else:
            x, y = to_host(A.device.take(X, i[block])), to_host(B.device.take(Y, j[block]))
            differ = x != y
            pair = np.arange(len(block)).repeat(differ.sum(axis=1))
            x, y = x[differ], y[differ]
        starts = np.flatnonzero(np.diff(pair, prepend=-1))
        if len(starts):
            yield [block[pair[starts]], starts, x.astype(np.float64), y.astype(np.float64)]
