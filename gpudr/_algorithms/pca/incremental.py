"""A summary of rows from which their principal axes follow, and which merges with others.

The merge is that of Chan, Golub and LeVeque (1979), applied to factors of the scatter matrices.
"""

import math
from functools import reduce

import numpy as np

from gpudr._algorithms.pca import graded
from gpudr._algorithms.pca.result import PrincipalAxes, Solver
from gpudr._algorithms.pca.summaries import FactorSummary, Resumable, Summary
from gpudr._kernels.array_ops import decompose
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.job import threaded_blas
from gpudr._runtime.memory import block_length, require_if_large
from gpudr._tuning import pca as tuning

_LARGEST_VALUE = 1e304  # leaves room for the norm of many such values
_FEW_ROWS = 8  # in a batch, which then says little about the sizes of its columns
_COPIES = 7  # of a factor, in a merge or an SVD


def _compress(summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    """At most d + 1 equivalent rows: the ordinary ones, and the huge ones in rising order."""
    ordinary = graded.ordinary_norm(summary.sizes, summary.n)
    rows, huge = graded.split_by_reflections(summary.rows.copy(), ordinary)
    if len(rows) + len(huge) > rows.shape[1]:
        used = rows.any(axis=0)
        triangle = np.asarray(np.linalg.qr(rows[:, used], mode="r"))
        rows = np.zeros((len(triangle), rows.shape[1]))
        rows[:, used] = triangle
    return rows, huge


def axes_work(d: int) -> float:
    """Operations in `axes_of`."""
    return tuning.SVD_WORK_PER_CUBE_ENTRY * d**3


def axes_of(summary: Summary, device: Device, count: int | None = None) -> PrincipalAxes:
    """All axes or, with a `count`, at least so many."""
    n = summary.n
    d = len(summary.shift)
    count = min(n, d) if count is None else count
    _require_factor(max(len(summary.rows), count), d)
    rows, huge = _compress(summary)
    factor, means = _center(np.vstack([rows, huge]), len(rows))
    factor = np.pad(factor, ((0, max(0, count - len(factor))), (0, 0)))
    column_std = np.hypot.reduce(factor, axis=0, initial=0.0) / math.sqrt(n)
    if graded.is_graded(column_std, summary.sizes):
        singular, V = graded.jacobi_svd(factor)
        known = np.where(summary.sizes > 0, summary.sizes, graded.smallest_positive(summary.sizes))
        if graded.has_outliers(column_std, summary.sizes):
            singular[singular < graded.leakage(singular, known.min() * math.sqrt(n * d))] = 0
        column_std = np.minimum(column_std, known)
        tail = np.diff(means, axis=0)
        return PrincipalAxes(
            Solver.JACOBI, n, summary.shift, means[0], column_std, singular, V, summary, tail=tail
        )
    with threaded_blas():
        V, singular, _ = decompose("svd", device.asarray(factor).T, device, full_matrices=False)
    return PrincipalAxes(
        Solver.SVD, n, summary.shift, means[-1], column_std, to_host(singular), V, summary
    )


def _center(rows: np.ndarray, n_ordinary: int) -> tuple[np.ndarray, np.ndarray]:
    """A factor of the scatter matrix, and the running mean from the first `n_ordinary` rows on.

    Helmert's contrasts compare each row with those before it only, so the huge ones come last.
    Overwrites `rows`.
    """
    counted = rows[:, 0] ** 2 > 0
    ones = rows[counted, :1]
    values = rows[counted, 1:]
    weights = np.cumsum(ones * ones, axis=0)
    sums = np.cumsum(ones * values, axis=0)
    roots = np.sqrt(weights)
    contrasts = (roots[:-1] * values[1:] - ones[1:] / roots[:-1] * sums[:-1]) / roots[1:]
    # The ordinary rows may together weigh less than one row of the data.
    last = max(np.count_nonzero(counted[:n_ordinary]) - 1, np.count_nonzero(weights < 0.5))
    first, *others = np.flatnonzero(counted)
    factor = rows[:, 1:]
    factor[others] = contrasts
    factor = np.delete(factor, first, axis=0)
    return factor, sums[last:] / weights[last:]


def _require_factor(rows: int, d: int) -> None:
    task = f"A summary of {rows:,} rows of {d:,} features, from which all axes follow,"
    require_if_large(
        8 * _COPIES * rows * d, HOST, task, "Use fit on all rows, for a few components"
    )


def check_range(data: Input, X: Array, first_row: int = 0) -> None:
    """Name a value, among these rows of the data, whose variance would have no finite root."""
    if max(X.max(), -X.min()) > _LARGEST_VALUE:
        row, column = divmod(int(abs(X).argmax()), X.shape[1])
        raise ValueError(
            f"{data.name} has a value too large for PCA, {X[row, column]:.3g}, at "
            f"{data.where(first_row + row, column)}. If it is a fill value, drop or impute it."
        )


def summarize_rows(data: Input) -> Summary:
    """The summary of finite data, block by block."""
    n, d = data.shape
    height = max(d, block_length(HOST, 8 * d))
    _require_factor(min(n, height + d), d)

    def summarize_block(rows: slice) -> Summary:
        X = data.values[rows, :]
        X = HOST.asarray(X.toarray() if data.sparse else X, np.float64)
        check_range(data, X, rows.start)
        shift = graded.nearest_to_zero(X)
        block = np.c_[np.ones(len(X)), X - shift]
        return Summary(len(X), shift, block, graded.ordinary_sizes(block[:, 1:]))

    return reduce(_merge_pair, map(summarize_block, slices(n, height)))


def merge(a: Summary | None, b: Summary | None) -> Summary | None:
    return _merge_pair(a, b) if a and b else a or b


def _merge_pair(a: Summary, b: Summary) -> Summary:
    _require_factor(len(a.rows) + len(b.rows), len(a.shift))
    shift = np.where(np.abs(a.shift) <= np.abs(b.shift), a.shift, b.shift)
    rows = np.vstack([s.rows + s.rows[:, :1] * np.r_[0, s.shift - shift] for s in (a, b)])
    # A column with few values in a batch may show its size only in the step between batches.
    unsure = (a.sizes == 0) | (b.sizes == 0) | (min(a.n, b.n) < _FEW_ROWS)
    step = np.abs(a.shift - b.shift) * unsure
    sizes = reduce(graded.merge_sizes, (a.sizes, b.sizes, step))
    sizes = graded.drop_unsure_sizes(sizes, unsure)
    whole = Summary(a.n + b.n, shift, rows, sizes)
    return Summary(whole.n, shift, np.vstack(_compress(whole)), sizes)


def as_summary(state: Resumable) -> Summary:
    """The form that merges."""
    if isinstance(state, Summary):
        return state
    if isinstance(state, FactorSummary):
        factor = state.factor
    else:
        # From the correlations, so that a large column does not drown the small ones.
        norms = np.sqrt(np.maximum(np.diagonal(state.scatter), 0))
        divisors = np.where(norms > 0, norms, np.inf)
        values, vectors = np.linalg.eigh(state.scatter / divisors / divisors[:, None])
        factor = (vectors * np.sqrt(np.maximum(values, 0))).T * (norms * state.unit)
    root = math.sqrt(state.n)
    rows = np.vstack([root * np.r_[1, state.rest], np.pad(factor, ((0, 0), (1, 0)))])
    sizes = np.hypot.reduce(factor, axis=0) / root
    return Summary(state.n, state.shift.astype(np.float64), rows, sizes)
