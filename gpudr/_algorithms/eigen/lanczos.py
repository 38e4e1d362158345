"""The largest eigenpairs of a positive operator whose products cost by the vector, on the host.

`band_lanczos` spends vectors to save passes. With a sparse matrix, or one in cache, it is the
other way round, and the narrowest Krylov space is the cheapest. Two vectors are the fewest that
show whether an eigenvalue is repeated: from one, its other copies would be missed.
"""

import math
from collections.abc import Callable

import numpy as np

from gpudr._algorithms.eigen.block_krylov import MAX_PRODUCTS, settled
from gpudr._algorithms.eigen.dense import eigenvalue_noise
from gpudr._runtime.parameters import Seed

_BAND = 2
_TOLERANCE = 1e-10  # the last digits take few steps, and scikit-learn's ARPACK gives them all


def band_lanczos(
    product: Callable[[np.ndarray], np.ndarray],
    n: int,
    k: int,
    steps: int,
    seed: Seed,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Band Lanczos with thick restarts. `product` takes and returns vectors as rows.

    Gives `k` eigenvalues with their vectors as columns, or None if the `steps` or the space run
    out, or if two eigenvalues are equal: only a wider block can tell how many copies there are.
    """
    room = min(n - 2 * _BAND, max(3 * k, k + 40))
    Q, H = np.empty((room + 2 * _BAND, n)), np.zeros((room + 2 * _BAND, room + _BAND))
    Q[:_BAND] = np.linalg.qr(np.random.default_rng(seed).standard_normal((n, _BAND)))[0].T
    m, recent, due = 0, 0, 2 * k + 4 * _BAND  # H holds the products of the first m rows of Q
    for _ in range(min(steps, MAX_PRODUCTS * (k + 8))):
        for w in product(Q[m : m + _BAND]):
            # But for rounding, which the second round removes, only recent vectors are in w.
            for first in (recent, 0):
                parts = Q[first : m + _BAND] @ w
                w -= parts @ Q[first : m + _BAND]
                H[first : m + _BAND, m] += parts
            H[m + _BAND, m] = size = math.sqrt(w @ w)
            if not size > 1e-11 * H[0, 0]:
                return None
            Q[m + _BAND] = w / size
            m += 1
        recent = m - _BAND
        if m < min(due, room):
            continue
        values, S = np.linalg.eigh(H[:m, :m], "U")
        values, S = values[::-1], S[:, ::-1]
        residuals = H[m : m + _BAND, :m] @ S[:, : k + 1]
        sizes = np.sqrt((residuals * residuals).sum(axis=0))
        if settled(values, sizes, k, eigenvalue_noise(values[0], values.dtype), _TOLERANCE):
            repeated = (values[1 : k + 1] > (1 - 1e-6) * values[:k]).any()
            return None if repeated else (values[:k], Q[:m].T @ S[:, :k])
        if m >= room:
            kept = k + (room - k) // 3
            Q[:kept], Q[kept : kept + _BAND] = S[:, :kept].T @ Q[:m], Q[m : m + _BAND]
            H[:] = 0
            H[:kept, :kept], m, recent = np.diag(values[:kept]), kept, 0
        due = m + max(_BAND, m // 5)
    return None
