"""Operations that the array API lacks, or offers only in a form that wastes work."""

from contextlib import nullcontext

import numpy as np
import scipy.linalg

from .._runtime.backend import Array, Place
from .._runtime.job import threaded_blas


def largest_eigenpairs(A: Array, count: int, place: Place) -> tuple[Array, Array]:
    """At least the `count` largest eigenvalues of a symmetric matrix, falling, with vectors."""
    xp, n = place.xp, A.shape[0]
    with threaded_blas() if n > 1000 else nullcontext():
        if place.is_host and n > 64 and 6 * count < n:
            # Bisection, which a subset uses, can return too few when eigenvalues are equal.
            values, vectors = scipy.linalg.eigh(
                A, subset_by_index=(n - count, n - 1), check_finite=False
            )
            if len(values) == count:
                return values[::-1], vectors[:, ::-1]
        values, vectors = xp.linalg.eigh(A)
    return xp.flip(values), xp.flip(vectors, axis=1)


def put_rows(out: Array, index: np.ndarray, rows: Array, place: Place) -> None:
    if place.is_host or place.is_gpu:
        out[place.put(index)] = rows
    else:
        for source, target in enumerate(index.tolist()):
            out[target, :] = rows[source, :]


def by_rows(A: Array, place: Place) -> Array:
    """`A` with its rows contiguous in memory."""
    return place.xp.reshape(place.xp.reshape(A, (-1,)), A.shape)
