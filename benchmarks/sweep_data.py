"""Data for the sweep: n points of each kind, none of which the headline benchmarks use."""

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits, make_blobs


def clusters(n, rng):
    return make_blobs(n, 30, centers=8, cluster_std=4, random_state=1)[0]


def torus(n, rng):
    a, b = rng.uniform(0, 2 * np.pi, (2, n))
    return np.c_[(3 + np.cos(a)) * np.cos(b), (2.5 + np.cos(a)) * np.sin(b), np.sin(a)]


def duplicates(n, rng):
    return np.round(rng.normal(size=(n, 4)) * [2, 1.5, 1, 0.5])


def digits(n, rng):
    images = load_digits().data
    return images[np.arange(n) % len(images)] + rng.normal(size=(n, 64)) * (n > len(images))


def counts(n, rng):
    words = (rng.zipf(1.3, (n, 40)) + 200 * rng.integers(0, 3, (n, 1))) % 2000
    ends = np.repeat(np.arange(n), 40).astype(np.int32), words.ravel().astype(np.int32)
    return sp.csr_array((np.ones(words.size), ends), shape=(n, 2000))


def hubs(n, rng):
    """Each vertex links to three earlier ones, most often the very first."""
    tails = np.repeat(np.arange(1, n), 3).astype(np.int32)
    heads = (tails * rng.random(len(tails)) ** 3).astype(np.int32)
    return sp.csr_array((rng.uniform(0.1, 1, len(tails)), (tails, heads)), shape=(n, n))


def square(n, rng):
    """As many features as points, up to 2,000, with twenty strong axes."""
    d = min(n, 2000)
    strong = rng.normal(size=(n, 20)) * np.linspace(3, 0.3, 20) @ rng.normal(size=(20, d))
    return strong + rng.normal(size=(n, d))
