"""Minka's choice of the number of components (Automatic choice of dimensionality for PCA, 2000)."""

import numpy as np
from scipy.special import gammaln

_WIDEST_RATIO = 1e145  # whose square, and sums of such squares, stay finite


def most_likely_rank(singular: np.ndarray, n: int) -> int:
    """The rank, from 1 to d - 1, with the most evidence under Laplace's approximation."""
    d = len(singular)
    rank = int(np.count_nonzero(singular))
    if rank < d or d == 1:  # a model with no noise fits exactly
        return max(rank, 1)
    # The evidence is indifferent to units, and these leave the most room for squares.
    geometric_mean = np.sqrt(singular[0]) * np.sqrt(singular[-1])
    spectrum = np.clip(singular / geometric_mean, 1 / _WIDEST_RATIO, _WIDEST_RATIO) ** 2
    k = np.arange(1, d)
    logs = np.log(spectrum)
    noise = np.cumsum(spectrum[::-1])[::-1][1:] / (d - k)
    halves = (d - k + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    likelihood = -n / 2 * (np.cumsum(logs)[:-1] + (d - k) * np.log(noise))
    n_parameters = d * k - k * (k + 1) / 2

    def log_gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(a - b, np.finfo(float).eps * a))

    # The Hessian has a term for each pair i < j with i among the kept axes.
    gaps = np.triu(log_gap(spectrum[:, None], spectrum), 1)
    inverse_gaps = np.triu(gaps - logs[:, None] - logs, 1)
    to_noise = np.triu(log_gap(1 / noise, 1 / spectrum[:-1, None])).sum(axis=0)
    hessian = np.cumsum(gaps.sum(axis=1) + inverse_gaps.sum(axis=0))[:-1] + (d - k) * to_noise
    volume = (n_parameters + k) / 2 * np.log(2 * np.pi / n) - hessian / 2
    return int(np.argmax(prior + likelihood + volume)) + 1
