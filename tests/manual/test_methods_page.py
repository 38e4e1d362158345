"""The formulas of the manual's page on methods, written out plainly, against the estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import gammaln

import gpudr

N, P = 40, 6
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, P)) * [9, 5, 3, 1, 1, 1]
NEW = RNG.normal(size=(3, P))
START = RNG.normal(size=(N, 2))
WEIGHTS = squareform(RNG.uniform(0.5, 2, N * (N - 1) // 2))
DELTA = cdist(X, X, "cityblock")
J = np.eye(N) - 1 / N
B = -J @ DELTA**2 @ J / 2


def test_density():
    pca = gpudr.PCA(2).fit(X)
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    noise = variances[2:].mean()
    y = pca.transform(NEW)
    off = NEW - X.mean(axis=0) - y @ pca.components_
    along = (np.log(variances[:2]) + y**2 / variances[:2]).sum(axis=1)
    across = (P - 2) * np.log(noise) + (off**2).sum(axis=1) / noise
    assert_allclose(-2 * pca.score_samples(NEW), P * np.log(2 * np.pi) + along + across)


@pytest.mark.parametrize("n", [8, 12, 20, N])
def test_minka(n):
    variances = np.linalg.eigvalsh(np.cov(X[:n].T))[::-1]

    def evidence(k):
        model = np.r_[variances[:k], np.full(P - k, variances[k:].mean())]
        a = (P - np.arange(k)) / 2
        m = P * k - k * (k + 1) / 2
        hessian = [
            (variances[i] - variances[j]) * (1 / model[j] - 1 / model[i])
            for i in range(k)
            for j in range(i + 1, P)
        ]
        prior = (gammaln(a) - np.log(2 * np.pi**a)).sum()
        volume = (m + k) / 2 * np.log(2 * np.pi / n) - np.log(hessian).sum() / 2
        return prior - n / 2 * np.log(model).sum() + volume

    assert gpudr.PCA("mle").fit(X[:n]).n_components_ == max(range(1, P), key=evidence)


def test_gower():
    mds = gpudr.ClassicalMDS(metric="manhattan").fit(X)
    U = mds.embedding_ / np.sqrt(mds.eigenvalues_)
    assert_allclose(B @ U, U * mds.eigenvalues_)
    differences = (DELTA**2).mean(axis=1) - cdist(NEW, X, "cityblock") ** 2
    assert_allclose(mds.transform(NEW), differences @ U / np.sqrt(mds.eigenvalues_) / 2)


def test_corrections():
    def constant(correction):
        mds = gpudr.ClassicalMDS(metric="manhattan", correction=correction)
        return mds.fit(X).additive_constant_

    assert_allclose(constant("lingoes"), -np.linalg.eigvalsh(B)[0])
    c = constant("cailliez")
    corrected = B - c * J @ DELTA @ J + c**2 / 2 * J
    # One zero is the constant vector's, and the other is the correction's.
    assert_allclose(np.linalg.eigvalsh(corrected)[:2], 0, atol=1e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_smacof_step(weights):
    w = 1 - np.eye(N) if weights is None else weights
    h = 1 / N if weights is None else 1 / (2 * w.sum(axis=1, keepdims=True))
    Y = J @ START * 5
    pulls = w * (1 - DELTA / (cdist(Y, Y) + np.eye(N)))
    g = (pulls[:, :, None] * (Y[:, None] - Y)).sum(axis=1)
    mds = gpudr.MDS(metric="manhattan", solver="smacof", max_iter=1)
    with pytest.warns(UserWarning, match="max_iter"):
        mds.fit(X, init=Y, weights=weights)
    assert_allclose(J @ mds.embedding_, J @ (Y - h * g))


def test_sammon_error():
    mds = gpudr.MDS(metric="manhattan", weighting="sammon").fit(X, weights=WEIGHTS)
    w, delta, d = squareform(WEIGHTS), squareform(DELTA), pdist(mds.embedding_)
    assert_allclose(mds.stress_, (w * (d - delta) ** 2 / delta).sum() / (w @ delta))
