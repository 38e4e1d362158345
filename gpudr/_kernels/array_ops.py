"""Operations that the array API lacks, or offers only in a form that wastes work."""

from contextlib import nullcontext
from typing import Literal

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from gpudr._runtime.devices.device import HOST, Array, Device, device_of, to_host
from gpudr._runtime.job import threaded_blas
from gpudr._runtime.threads import blas_threads
from gpudr._tuning import eigen as tuning

# cuSOLVER counts its workspace, about three times the matrix, in 32 bits. Its `eigh` has been
# reported to fail from 25,000 rows.
CUSOLVER_ENTRIES = 20_000**2

# Terms that a product may add. The host's BLAS adds in short runs; cuBLAS need not.
_LONGEST_SUM = 1 << 16
_LONGEST_GPU_FLOAT32_SUM = 1 << 12


def decompose(
    name: Literal["eigh", "eigvalsh", "svd", "qr"], A: Array, device: Device, **options: bool
) -> Array:
    """``xp.linalg.<name>(A)``, computed on the host if `A` is too large for cuSOLVER."""
    if not device.is_gpu or A.size <= CUSOLVER_ENTRIES:
        return getattr(device.xp.linalg, name)(A, **options)
    with threaded_blas():
        result = decompose(name, to_host(A), HOST, **options)
    return (
        tuple(map(device.asarray, result)) if isinstance(result, tuple) else device.asarray(result)
    )


def largest_eigenpairs(A: Array, count: int, device: Device) -> tuple[Array, Array]:
    """At least the `count` largest eigenvalues of a symmetric matrix, falling, with vectors."""
    n = A.shape[0]
    is_large = n >= tuning.THREADED_EIGH_ROWS
    with threaded_blas() if is_large else nullcontext():
        if device.is_host and tuning.SUBSET_ROWS_PER_PAIR * count < n:
            # SciPy has a BLAS of its own, whose threads would wait for NumPy's to stop spinning.
            with nullcontext() if is_large else blas_threads(1):
                last = n - count, n - 1
                values, vectors = scipy.linalg.eigh(A, subset_by_index=last, check_finite=False)
            # Bisection, which a subset uses, can return too few when eigenvalues are equal.
            if len(values) == count:
                return values[::-1], vectors[:, ::-1]
        values, vectors = decompose("eigh", A, device)
    return values[::-1], vectors[:, ::-1]


def sqrt_in_place(A: Array) -> Array:
    return np.sqrt(A, out=A) if isinstance(A, np.ndarray) else device_of(A).xp.sqrt(A)


def lies_by_column(A: Array, device: Device) -> bool:
    return (device.is_host or device.is_gpu) and A.strides[0] < A.strides[1]


def extremes(A: Array, device: Device) -> tuple[float, float]:
    """The least and the greatest entry; NaN if there is one."""
    xp = device.xp
    if device.is_gpu and A.ndim > 1:  # CuPy reduces a whole strided view on one multiprocessor
        return float(xp.min(xp.min(A, axis=-1))), float(xp.max(xp.max(A, axis=-1)))
    return float(xp.min(A)), float(xp.max(A))


def longest_sum(dtype: np.dtype, device: Device) -> int:
    return _LONGEST_GPU_FLOAT32_SUM if device.is_gpu and dtype == np.float32 else _LONGEST_SUM


def windows(values: Array, starts: Array, length: int, device: Device) -> Array:
    """Rows of so many successive values."""
    if device.is_host:
        return sliding_window_view(values, length)[starts]
    at = device.xp.reshape(starts[:, None] + device.arange(0, length), (-1,))
    return device.xp.reshape(device.xp.take(values, at), (-1, length))


def smallest_first(values: Array, count: int, device: Device) -> Array:
    """The columns of each row's `count` smallest values, in rising order of those."""
    if not device.is_host or tuning.PARTITION_COLUMNS * count > values.shape[1]:
        return device.xp.argsort(values, axis=1, stable=False)[:, :count]
    best = np.argpartition(values, count, axis=1)[:, :count]
    return np.take_along_axis(best, np.take_along_axis(values, best, 1).argsort(), 1)


def put_rows(out: Array, index: np.ndarray, rows: Array, device: Device) -> None:
    if device.is_host or device.is_gpu:
        out[device.asarray(index)] = rows
    else:
        for source, target in enumerate(index.tolist()):
            out[target, :] = rows[source, :]


def c_contiguous(A: Array, device: Device) -> Array:
    """`A` with its rows contiguous in memory."""
    if device.is_host:
        return np.ascontiguousarray(A)
    return device.xp.reshape(device.xp.reshape(A, (-1,)), A.shape)


def put_product(out: Array, rows: slice, A: Array, B: Array, device: Device) -> None:
    if device.is_host:
        np.matmul(A, B, out=out[rows])
    else:
        out[rows, :] = A @ B
