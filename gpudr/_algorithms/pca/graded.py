"""Graded matrices, in which a few rows, columns or cells dwarf the rest. All on the host.

An ordinary factorization spreads the rounding of a huge value over every entry. Pivoting on the
huge values first confines it to a few rows of the factor, and Jacobi's SVD keeps it there.
"""

import math

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from gpudr._runtime.devices.device import HOST, Array, device_of
from gpudr._runtime.memory import require_if_large
from gpudr._tuning import pca as tuning

_CANCELED = 2.0**-42  # a sum below this share of its terms is rounding
_GAP = 1e4  # between successive magnitudes, above which the larger ones are outliers
_FILL_RATIO = 1e6  # to the smallest column, above which a lone value passes for a fill value
_DWARFS = 1e3  # times the ordinary values' norm
_WIDEST_RANGE = 1e8  # of columns' sizes that an ordinary SVD resolves to eight digits
_SMALL_QUANTILE = 0.1  # of a column's nonzero values: a gap below it sets no outliers apart
_LEAKAGE = 16  # a bound on the constant in ordinary² / huge
ELIMINATION_BYTES = 64  # for each stored entry


def ordinary_sizes(deviations: np.ndarray) -> np.ndarray:
    """Each column's largest magnitude but for outliers; zero where that is unknown."""
    ranked = np.sort(np.abs(deviations), axis=0)
    rows = len(ranked)
    first_candidate = rows - np.ceil((1 - _SMALL_QUANTILE) * np.count_nonzero(ranked, axis=0))
    before_gap = np.ones(ranked.shape, bool)
    before_gap[:-1] = ranked[1:] / _GAP > ranked[:-1]
    before_gap[:-1] &= np.arange(rows - 1)[:, None] >= first_candidate
    sizes = ranked[before_gap.argmax(axis=0), np.arange(ranked.shape[1])]
    # A column with one value besides zero has no gap to show that this value is a fill value.
    one_value = ((ranked == 0) | (ranked == ranked[-1])).all(axis=0)
    return drop_unsure_sizes(sizes, one_value)


def drop_unsure_sizes(sizes: np.ndarray, unsure: np.ndarray) -> np.ndarray:
    """Without the huge sizes among the `unsure` ones."""
    return np.where(unsure & (sizes / _FILL_RATIO > smallest_positive(sizes)), 0.0, sizes)


def sampled_sizes(X: Array) -> np.ndarray:
    """`ordinary_sizes` of some rows of dense or sparse data."""
    n, d = X.shape
    fewest_rows, most_rows = tuning.SIZE_SAMPLE_ROWS
    count = min(most_rows, max(fewest_rows, tuning.SAMPLE_ENTRIES // d))
    columns = np.arange(d)
    if sp.issparse(X):
        filled = np.flatnonzero(np.diff(X.indptr))
        sample = X[filled[:: max(1, len(filled) // count)]]
        columns = np.unique(sample.indices)
        sample = sample[:, columns].toarray().astype(np.float64)
    else:
        sample = HOST.asarray(X[:: max(1, n // count), :], np.float64)
    sizes = np.zeros(d)
    if sample.size:
        sizes[columns] = ordinary_sizes(sample - nearest_to_zero(sample))
    return sizes


def merge_sizes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The larger of two batches' sizes, unless it is an outlier beside the smaller."""
    low = np.minimum(a, b)
    high = np.maximum(a, b)
    return np.where((low > 0) & (high / _GAP > low), low, high)


def smallest_positive(sizes: np.ndarray) -> float:
    return float(sizes.min(where=sizes > 0, initial=math.inf))


def nearest_to_zero(X: Array) -> np.ndarray:
    """The point of each column's range that is nearest to zero: a shift that costs no digits."""
    return np.clip(0.0, _dense(X.min(axis=0)), _dense(X.max(axis=0)))


def is_graded(column_std: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether columns with these standard deviations have huge outliers, or differ hugely."""
    if not sizes.any():
        return False
    return has_outliers(column_std, sizes) or bool(
        column_std.max() / _WIDEST_RANGE > smallest_positive(sizes)
    )


def has_outliers(column_std: np.ndarray, sizes: np.ndarray) -> bool:
    return bool((column_std / _DWARFS > np.maximum(sizes, np.median(sizes[sizes > 0]))).any())


def ordinary_norm(sizes: np.ndarray, n: int) -> float:
    """Entries above this are worth a pivot of their own."""
    return _DWARFS * smallest_positive(sizes) * math.sqrt(n)


def split_by_reflections(A: np.ndarray, ordinary: float) -> tuple[np.ndarray, np.ndarray]:
    """Householder QR with row and column pivoting (Powell and Reid), while entries are huge.

    Overwrites `A`, whose first column is never a pivot. Gives the remaining rows, and the pivot
    rows from small to large.
    """
    done = 0
    while done < len(A):
        trailing = A[done:]
        magnitudes = np.abs(trailing[:, 1:])
        if not magnitudes.max() > ordinary:
            break
        row, column = _pivot(magnitudes, ordinary)
        trailing[[0, row]] = trailing[[row, 0]]
        v = trailing[:, column + 1] / scipy.linalg.norm(trailing[:, column + 1])
        v[0] += math.copysign(1, v[0])
        update = np.outer(v / abs(v[0]), v @ trailing)
        trailing[:] = without_rounding(trailing - update, np.abs(update))
        trailing[1:, column + 1] = 0
        done += 1
    return A[done:], A[:done][::-1]


def split_by_elimination(
    Z: sp.csr_array, max_pivots: int, ordinary: float
) -> tuple[np.ndarray, np.ndarray, sp.csr_array] | None:
    """Z = L U + R by Gaussian elimination, which keeps R sparse. U's rows dwarf all of R.

    None if no such gap follows any of the first `max_pivots`.
    """
    lower: list[np.ndarray] = []
    upper: list[np.ndarray] = []
    split = None
    while len(upper) < max_pivots:
        magnitudes = abs(Z)
        if not magnitudes.max() > ordinary:
            break
        row, column = _pivot(magnitudes, ordinary)
        pivot = Z[row, column]
        left = Z[:, [column]] / pivot
        right = Z[[row]]
        task = f"Keeping the huge value at row {row}, column {column} apart from the rest"
        size = ELIMINATION_BYTES * (Z.nnz + left.nnz * right.nnz)
        require_if_large(size, HOST, task, "Drop or rescale it")
        update = left @ right
        Z = Z - update
        Z = Z.multiply(abs(Z) > _CANCELED * abs(update)).tocsr()
        lower.append(_dense(left))
        upper.append(_dense(right))
        if abs(pivot) / _DWARFS > scipy.linalg.norm(Z.data):
            split = np.transpose(lower), np.array(upper), Z
    return split


def without_rounding(sums: Array, terms: Array) -> Array:
    """Zero where `sums` are only the rounding of `terms`, the sums of their terms' magnitudes."""
    xp = device_of(sums).xp
    return xp.where(xp.abs(sums) < _CANCELED * terms, 0.0, sums)


def jacobi_svd(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Singular values, each to its own precision, and right vectors. `A` must not be tall."""
    # LAPACK would sort the columns by size alone, and could pivot on the twin of a huge one.
    columns = A[np.argsort(-np.abs(A).max(axis=1))].T
    position = scipy.linalg.lu(columns, p_indices=True)[0]
    # The options keep that order, ask for left vectors only, and take no value for too small.
    scaled, V, _, work, _, info = scipy.linalg.lapack.dgejsv(
        columns[np.argsort(position)], joba=0, jobu=0, jobv=3, jobr=0, jobt=0, jobp=0
    )
    if info:
        raise np.linalg.LinAlgError("Jacobi's SVD did not converge.")
    singular = scaled * (work[0] / work[1])
    return singular, _back_substitute(A, singular, V[position])


def _back_substitute(A: np.ndarray, singular: np.ndarray, V: np.ndarray) -> np.ndarray:
    """Recompute weak axes' tiny weights on huge columns, from their being orthogonal to huge rows.

    The rows of `A` rise in size, and a pivot is the first entry of its column.
    """
    first_row = (A != 0).argmax(axis=0)
    for i in range(len(A)):
        size = np.abs(A[i]).max()
        pivots = np.abs(A[i]) * (first_row == i)
        weak = singular < size / _WIDEST_RANGE
        if weak.any() and pivots.max() >= size / _DWARFS:
            j = pivots.argmax()
            V[j, weak] = 0
            V[j, weak] = -(A[i] / A[i, j]) @ V[:, weak]
    return V


def leakage(singular: np.ndarray, ordinary: float) -> float:
    """What equal huge rows may leave in a null axis, beside data of this `ordinary` norm.

    They cancel to their rounding or, if that is larger, to zero in place of ordinary² / huge.
    """
    huge = singular[singular > _DWARFS * ordinary]
    return float(
        np.minimum(_CANCELED * huge, _LEAKAGE * ordinary * (ordinary / huge)).max(initial=0)
    )


def _pivot(magnitudes: Array, ordinary: float) -> tuple[int, int]:
    """A huge entry in the column that has the least of them, and so disturbs the fewest rows."""
    peaks = _dense(magnitudes.max(axis=0))
    # Logarithms, so that a column of timestamps is not hidden by one far larger row.
    excess = magnitudes / max(ordinary, 1e-300 * peaks.max())
    sums = _dense((excess.log1p() if sp.issparse(excess) else np.log1p(excess)).sum(axis=0))
    column = int(np.where(peaks >= peaks.max() / _DWARFS, sums, np.inf).argmin())
    return int(_dense(magnitudes[:, [column]]).argmax()), column


def _dense(vector: Array) -> np.ndarray:
    return np.ravel(vector.toarray() if sp.issparse(vector) else vector)
