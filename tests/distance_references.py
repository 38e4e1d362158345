"""Slow distances that are right at any scale, and data with huge values in it."""

import numpy as np
from scipy.spatial.distance import cdist

FILLS = [("f4", 1e20), ("f4", 9.96921e36), ("f4", -3.4028235e38), ("f8", 1e20), ("f8", 1e300)]
FILLS += [("f8", -np.finfo(float).max)]
PATTERNS = ["cell", "first row", "many cells", "most rows", "constant column", "stamps"]


def filled(X, pattern, fill):
    X = X.copy()
    if pattern == "stamps":  # a few values, each in several rows
        X[:, 0] = fill / (1 + np.arange(len(X)) % 3)
    elif pattern == "first row":
        X[0, 1:] = fill
    elif pattern == "most rows":
        X[np.arange(len(X)) % 5 != 1, 2:] = fill
    else:
        X[{"cell": 7, "many cells": slice(None, None, 3)}.get(pattern, slice(None)), 0] = fill
    return X


def _scaled(values):
    size = np.abs(values).max(axis=-1, keepdims=True)
    return size[..., 0], values / np.where(size > 0, size, 1)


def reference(X, Y, metric="euclidean", p=2):
    X, Y = np.asarray(X, float), np.asarray(Y, float)
    if metric in ("hamming", "jaccard"):
        return cdist(X, Y, metric) if metric == "hamming" else cdist(X != 0, Y != 0, metric)
    if metric in ("cosine", "correlation"):
        return cdist(_scaled(X)[1], _scaled(Y)[1], metric)
    if metric == "braycurtis":
        return cdist(X / 1024, Y / 1024, metric)
    size, shares = _scaled(np.abs(X[:, None] / 2 - Y / 2))
    p = {"cityblock": 1, "chebyshev": np.inf}.get(metric, p)
    with np.errstate(over="ignore"):
        norms = 2 * size * np.linalg.norm(shares, p, axis=-1)
        return norms**2 if metric == "sqeuclidean" else norms
