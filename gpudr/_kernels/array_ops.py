"""Operations that the array API lacks, or offers only in a form that wastes work."""

from contextlib import nullcontext
from typing import Literal

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from gpudr._runtime.devices.device import HOST, Array, Place, place_of, to_host
from gpudr._runtime.job import threaded_blas
from gpudr._runtime.threads import blas_threads

# cuSOLVER counts its workspace, about three times the matrix, in 32 bits. Its `eigh` has been
# reported to fail from 25,000 rows.
CUSOLVER_ENTRIES = 20_000**2


def decompose(
    name: Literal["eigh", "eigvalsh", "svd", "qr"], A: Array, place: Place, **options: bool
) -> Array:
    """``xp.linalg.<name>(A)``, computed on the host if `A` is too large for cuSOLVER."""
    if not place.is_gpu or A.size <= CUSOLVER_ENTRIES:
        return getattr(place.xp.linalg, name)(A, **options)
    with threaded_blas():
        result = decompose(name, to_host(A), HOST, **options)
    return tuple(map(place.put, result)) if isinstance(result, tuple) else place.put(result)


def largest_eigenpairs(A: Array, count: int, place: Place) -> tuple[Array, Array]:
    """At least the `count` largest eigenvalues of a symmetric matrix, falling, with vectors."""
    n = A.shape[0]
    with threaded_blas() if n >= 800 else nullcontext():
        if place.is_host and 7 * count < n:
            # SciPy has a BLAS of its own, whose threads would wait for NumPy's to stop spinning.
            with blas_threads(1) if 64 < n < 800 else nullcontext():
                last = n - count, n - 1
                values, vectors = scipy.linalg.eigh(A, subset_by_index=last, check_finite=False)
            # Bisection, which a subset uses, can return too few when eigenvalues are equal.
            if len(values) == count:
                return values[::-1], vectors[:, ::-1]
        values, vectors = decompose("eigh", A, place)
    return values[::-1], vectors[:, ::-1]


def products_per_solve(n: int, place: Place) -> int:
    """Products with two vectors, in NumPy, that take as long as `largest_eigenpairs`."""
    return min(n // 8, 60) if place.is_host else 0


def sqrt_in_place(A: Array) -> Array:
    return np.sqrt(A, out=A) if isinstance(A, np.ndarray) else place_of(A).xp.sqrt(A)


def lies_by_column(A: Array, place: Place) -> bool:
    return (place.is_host or place.is_gpu) and A.strides[0] < A.strides[1]


def extremes(A: Array, place: Place) -> tuple[float, float]:
    """The least and the greatest entry; NaN if there is one."""
    xp, low, top = place.xp, A, A
    if place.is_gpu and A.ndim > 1:  # CuPy reduces a whole strided view on one multiprocessor
        low, top = xp.min(A, axis=-1), xp.max(A, axis=-1)
    return float(xp.min(low)), float(xp.max(top))


def longest_sum(dtype: np.dtype, place: Place) -> int:
    """Terms that a product may add. The host's BLAS adds in short runs; cuBLAS need not."""
    return 1 << 12 if place.is_gpu and dtype == np.float32 else 1 << 16


def runs(values: Array, starts: Array, length: int, place: Place) -> Array:
    """Rows of so many successive values."""
    if place.is_host:
        return sliding_window_view(values, length)[starts]
    at = place.xp.reshape(starts[:, None] + place.arange(0, length), (-1,))
    return place.xp.reshape(place.xp.take(values, at), (-1, length))


def smallest_first(values: Array, count: int, place: Place) -> Array:
    """The columns of each row's `count` smallest values, in rising order of those."""
    if not place.is_host or 8 * count > values.shape[1]:
        return place.xp.argsort(values, axis=1, stable=False)[:, :count]
    best = np.argpartition(values, count, axis=1)[:, :count]
    return np.take_along_axis(best, np.take_along_axis(values, best, 1).argsort(), 1)


def put_rows(out: Array, index: np.ndarray, rows: Array, place: Place) -> None:
    if place.is_host or place.is_gpu:
        out[place.put(index)] = rows
    else:
        for source, target in enumerate(index.tolist()):
            out[target, :] = rows[source, :]


def by_rows(A: Array, place: Place) -> Array:
    """`A` with its rows contiguous in memory."""
    if place.is_host:
        return np.ascontiguousarray(A)
    return place.xp.reshape(place.xp.reshape(A, (-1,)), A.shape)


def put_product(out: Array, rows: slice, A: Array, B: Array, place: Place) -> None:
    if place.is_host:
        np.matmul(A, B, out=out[rows])
    else:
        out[rows, :] = A @ B
