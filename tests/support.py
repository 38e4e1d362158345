"""Data and independent answers that several test files use."""

import os
import subprocess
import sys
import textwrap

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import make_s_curve

import gpudr
from gpudr._runtime.devices.device import to_host

# One of each way through the library, as (class, parameters).
METHODS = {
    "pca": (gpudr.PCA, {"n_components": 2}),
    "classical": (gpudr.ClassicalMDS, {}),
    "classical-manhattan": (gpudr.ClassicalMDS, {"metric": "manhattan"}),
    "classical-landmarks": (gpudr.ClassicalMDS, {"metric": "manhattan", "n_landmarks": 20}),
    "mds": (gpudr.MDS, {}),
    "sammon": (gpudr.MDS, {"weighting": "sammon"}),
    "isomap": (gpudr.Isomap, {"n_neighbors": 10}),
    "isomap-landmarks": (gpudr.Isomap, {"n_neighbors": 10, "n_landmarks": 20}),
    # Of the kernels that are visited in blocks, only this one is indifferent to units.
    "kernel-pca": (gpudr.KernelPCA, {"n_components": 2, "kernel": "poly", "degree": 1}),
    "kernel-pca-linear": (gpudr.KernelPCA, {"n_components": 2}),
}


def make(name, **parameters):
    estimator, defaults = METHODS[name]
    return estimator(**defaults | parameters)


def cloud(n=120, d=5, seed=0):
    """Normal points whose axes have clearly different spreads."""
    return np.random.default_rng(seed).normal(size=(n, d)) * 2.0 ** -np.linspace(0, 3, d)


def s_curve(n=200, seed=0):
    return make_s_curve(n, noise=0.05, random_state=seed)[0]


def table(X, metric="euclidean"):
    return cdist(X, X, metric)


def ring(n):
    """Hop counts round a cycle."""
    steps = np.abs(np.arange(n)[:, None] - np.arange(n))
    return np.minimum(steps, n - steps).astype(float)


def double_centred(D):
    S = np.asarray(D, np.float64) ** 2
    return -(S - S.mean(axis=0) - S.mean(axis=1)[:, None] + S.mean()) / 2


def spectrum(D):
    return np.linalg.eigvalsh(double_centred(D))[::-1]


def assert_close(actual, expected, tolerance=1e-6):
    """Equal to within a share of the largest expected value."""
    actual, expected = to_host(actual).astype(np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_same_but_signs(actual, expected, tolerance=1e-6):
    actual = to_host(actual)
    assert_close(actual * np.sign((actual * expected).sum(axis=0)), expected, tolerance)


def run_python(code, **environment):
    """What a fresh interpreter prints, as (stdout, stderr). It must succeed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    env = os.environ | {"GPUDR_BACKEND": "numpy"} | environment
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr
