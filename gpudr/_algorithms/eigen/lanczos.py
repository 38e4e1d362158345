"""The largest eigenpairs of a positive operator whose products cost by the vector.

Block Lanczos (Golub and Underwood 1977) with thick restarts (Wu and Simon 2000). `block_krylov`
spends vectors to save passes. With data in memory it is the other way round: a block narrower than
the number of wanted pairs needs the fewest vectors in all. It finds no more copies of an eigenvalue
than it has vectors.
"""

import math
from collections.abc import Callable

import numpy as np

from gpudr._algorithms.eigen.dense import eigenvalue_noise
from gpudr._algorithms.eigen.ties import MAY_BE_EQUAL
from gpudr._kernels.array_ops import largest_eigenpairs
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._tuning import pca as tuning

_SEPARATED = 1e-3  # eigenvalues closer than this share of themselves are a cluster
_INDEPENDENT = 1e-2  # the least squared length that a new unit vector keeps outside the basis


class TooSlowError(Exception):
    """At its rate of convergence, Lanczos would need more steps than it is allowed."""


def basis_size(k: int, width: int) -> int:
    """The number of vectors at which the basis is restarted."""
    return max(3 * k, k + tuning.LANCZOS_SPARE_ROOM) + tuning.LANCZOS_SPARE_BLOCKS * width


def block_lanczos(
    product: Callable[[Array], Array],
    start: Array,
    k: int,
    budget: int,
    tolerance: float,
    weak_level: Callable[[float], float],
    device: Device,
    scale: float = 0.0,
) -> tuple[np.ndarray, Array] | None:
    """The `k` largest eigenvalues and any that equal the last, with their vectors as columns.

    It leaves out those below ``weak_level(largest)``. `start` and `product` hold vectors as rows.
    `tolerance` bounds a vector's error, unless rounding at the size of `scale` is larger. None if
    the space runs out, or if an eigenvalue may have more copies. `budget` is the number of steps
    that an alternative would cost. It is overrun if the end is near.
    """
    width, n = start.shape
    room = min(basis_size(k, width), n - 2 * width)
    if room < k + 2 * width:
        return None
    Q = device.empty((room + 2 * width, n))
    Q[:width, :] = device.xp.linalg.qr(start.T)[0].T
    H = np.zeros((room + 2 * width, room + width))  # the products of Q's first m rows, in Q
    m = 0
    coupled_from = 0  # but for rounding, the next product is orthogonal to the rows before this
    next_check = 3 * width
    checked_step = 0
    checked_excess = math.inf
    max_steps = tuning.LANCZOS_PATIENCE * budget
    for step in range(1, max_steps + 1):
        if not _extend(Q, H, product(Q[m : m + width, :]), m, coupled_from, device):
            return None
        coupled_from = m
        m += width
        if m < min(next_check, room) and step < max_steps:
            continue
        projected = np.triu(H[:m, :m]) + np.triu(H[:m, :m], 1).T
        values, S = largest_eigenpairs(device.asarray(projected), m, device)
        values = to_host(values)
        S = to_host(S)
        residuals = np.linalg.norm(H[m : m + width, :m] @ S, axis=0)
        lowest = max((1 - MAY_BE_EQUAL) * values[min(k, m) - 1], weak_level(values[0]))
        wanted = int(np.sum(values >= lowest))
        excess = _excess(values, residuals, wanted, tolerance, scale)
        if excess <= 0:
            if not wanted or _may_lack_copies(values[:wanted], width):
                return None
            return values[:wanted], Q[:m, :].T @ device.asarray(S[:, :wanted].copy())
        # Convergence speeds up as it goes, so the present rate is judged late, and mildly.
        rate = (checked_excess - excess) / (step - checked_step)
        has_had_trial = step > tuning.LANCZOS_TRIAL_SHARE * budget and m > 2 * k
        if has_had_trial and excess > max_steps * rate:
            break
        checked_step = step
        checked_excess = excess
        if m >= room:
            kept = k + (room - k) // 3
            Q[:kept, :] = device.asarray(S[:, :kept].T.copy()) @ Q[:m, :]
            Q[kept : kept + width, :] = Q[m : m + width, :]
            H[:] = 0
            H[:kept, :kept] = np.diag(values[:kept])
            m = kept
            coupled_from = 0
        next_check = 2 * m if m < k else max(m + m // tuning.LANCZOS_CHECKS, 2 * k)
    raise TooSlowError


def _may_lack_copies(values: np.ndarray, width: int) -> bool:
    """Whether as many of these eigenvalues are equal as a block of this width can find."""
    later = values[width - 1 :]
    return bool((later >= (1 - MAY_BE_EQUAL) * values[: len(later)]).any())


def _extend(Q: Array, H: np.ndarray, W: Array, m: int, coupled_from: int, device: Device) -> bool:
    """Add W, the product of the block at row `m`, by block Gram-Schmidt run twice; if it can be."""
    end = m + W.shape[0]
    new = slice(end, end + W.shape[0])
    coupled = Q[coupled_from:end, :]
    coefficients = coupled @ W.T
    U, R = device.xp.linalg.qr((W - coefficients.T @ coupled).T)
    corrections = Q[:end, :] @ U
    W = U.T - corrections.T @ Q[:end, :]
    R = to_host(R)
    corrections = to_host(corrections)
    gram = np.eye(len(R)) - corrections.T @ corrections  # of W's rows
    if not np.isfinite(gram).all() or np.linalg.eigvalsh(gram)[0] < _INDEPENDENT:
        return False
    L = np.linalg.cholesky(gram)
    Q[new, :] = device.asarray(np.linalg.inv(L)) @ W
    H[:end, m:end] = corrections @ R
    H[coupled_from:end, m:end] += to_host(coefficients)
    H[new, m:end] = L.T @ R
    return True


def _excess(
    values: np.ndarray, residuals: np.ndarray, wanted: int, tolerance: float, scale: float
) -> float:
    """The logarithm of the factor by which the worst wanted residual is too large.

    A vector's error is its residual over the gap to the unwanted eigenvalues.
    """
    beyond = values[wanted] + residuals[wanted] if wanted < len(values) else math.inf
    gaps = values[:wanted] - beyond
    gaps = np.maximum(gaps, _SEPARATED * values[:wanted])
    noise = eigenvalue_noise(max(values[0], scale), values.dtype)
    ratios = residuals[:wanted] / np.maximum(tolerance * gaps, 2 * noise + math.ulp(0))
    return math.log(ratios.max(initial=1))
