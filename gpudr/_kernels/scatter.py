"""The scatter matrix of many short rows, for which BLAS and a shifted copy are both slow."""

import numpy as np

from gpudr._kernels.jit.forms import (
    VECTORS,
    add_product,
    cpu_kernel,
    load_vectors,
    prefetch,
    readonly,
    select_form,
    store,
)
from gpudr._runtime.devices.device import Array, Device

_ROWS = 64  # shifted at a time, into the first-level cache
_WIDEST = 3 * VECTORS - 1


def is_narrow(X: Array, device: Device) -> bool:
    n, d = X.shape
    floats = isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64)
    return (
        floats and X.flags.c_contiguous and d <= _WIDEST and select_form(device, n * d / 8) == "cpu"
    )


def narrow_scatter(X: np.ndarray, shift: np.ndarray) -> list[np.ndarray]:
    """Z'Z and the column sums of Z = X - shift, in float64."""
    d = X.shape[1]
    width = (d // VECTORS + 1) * VECTORS
    Z, C = np.zeros((_ROWS, width)), np.zeros((width, width))
    Z[:, d] = 1  # so that the sums are one more row of the product
    _scatter_cpu(readonly(X), shift.astype(np.float64), Z, Z.ravel(), C.ravel())
    return [np.tril(C[:d, :d]) + np.tril(C[:d, :d], -1).T, C[d, :d]]


@cpu_kernel()
def _scatter_cpu(X: Array, shift: Array, Z: Array, flat: Array, C: Array) -> None:
    """The lower triangle, four rows of it at a time in registers."""
    (n, d), width = X.shape, Z.shape[1]
    for start in range(0, n, _ROWS):
        count, ahead = min(_ROWS, n - start), (start + _ROWS) * d
        for r in range(count):
            for j in range(d):
                Z[r, j] = X[np.uint64(start + r), j] - shift[j]
        for i in range(0, d + 1, 4):
            for group in range(0, i + 1, VECTORS):
                at = i * width + group
                a, b = load_vectors(C, at), load_vectors(C, at + width)
                c, e = load_vectors(C, at + 2 * width), load_vectors(C, at + 3 * width)
                for r in range(count):
                    prefetch(X, ahead)
                    ahead += 4
                    z, k = load_vectors(flat, r * width + group), np.uint64(i)
                    a, b = add_product(a, z, Z[r, k]), add_product(b, z, Z[r, k + np.uint64(1)])
                    c = add_product(c, z, Z[r, k + np.uint64(2)])
                    e = add_product(e, z, Z[r, k + np.uint64(3)])
                store(C, at, a)
                store(C, at + width, b)
                store(C, at + 2 * width, c)
                store(C, at + 3 * width, e)
