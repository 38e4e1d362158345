"""Data for the sweep: n points of each kind, none of which the headline benchmarks use."""

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
import torch
from scipy.spatial.distance import squareform
from sklearn.datasets import load_digits, make_blobs
from sklearn.neighbors import kneighbors_graph


def clusters(n, rng):
    return make_blobs(n, 30, centers=8, cluster_std=4, random_state=1)[0]


def torus(n, rng):
    a, b = rng.uniform(0, 2 * np.pi, (2, n))
    X = np.c_[(3 + np.cos(a)) * np.cos(b), (2.5 + np.cos(a)) * np.sin(b), np.sin(a)]
    return X + rng.normal(0, 0.03, X.shape)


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


def tall(n, rng):
    """Twenty times as many rows, of 50 features in units of their own."""
    return rng.normal(size=(20 * n, 50)) @ rng.normal(size=(50, 50)) * rng.lognormal(size=50) + 10


def species(n, rng):
    """Abundances of 60 species, each of which peaks somewhere along two gradients."""
    apart = rng.random((n, 1, 2)) - rng.random((60, 2))
    return rng.poisson(rng.lognormal(2, 1, 60) * np.exp(-12 * (apart**2).sum(axis=2))).astype(float)


def mesh(n, rng):
    return sp.csr_array(kneighbors_graph(torus(n, rng), 8, mode="distance"))


SETS = clusters, torus, duplicates, digits, counts, hubs, square, tall, species, mesh


def with_code(X):
    """A code for "missing" fills a third of one column."""
    X = X.copy()
    X[::3, 0] = 99999
    return X


def named(X):
    return pd.DataFrame(X).add_prefix("x").add_prefix("point ", axis=0)


def labelled(D):
    names = [f"point {i}" for i in range(len(D))]
    return pd.DataFrame(D, names, names)


def pairs(D):
    i, j = np.triu_indices(len(D), 1)
    names = labelled(D).index
    return pd.DataFrame({"first": names[i], "second": names[j], "distance": D[i, j]})


def incomplete(D):
    at = np.arange(len(D))
    return np.where((np.outer(at, at) % 7 == 1) & (D > 0), np.nan, D)


# The ways in which people hold points, and tables of distances.
KINDS = {
    "float32": lambda X: X.astype(np.float32),
    "pandas": named,
    "polars": pl.DataFrame,
    "PyTorch": torch.from_numpy,
}
TABLES = {
    "float32": KINDS["float32"],
    "condensed": lambda D: squareform(D, checks=False),
    "one triangle": np.tril,
    "labelled": labelled,
    "columns reversed": lambda D: labelled(D).iloc[:, ::-1].copy(),
    "polars": lambda D: pl.from_pandas(labelled(D).reset_index()),
    "pairs": pairs,
    "pairs, polars": lambda D: pl.from_pandas(pairs(D)),
    "pairs, Series": lambda D: pairs(D).set_index(["first", "second"])["distance"],
}
