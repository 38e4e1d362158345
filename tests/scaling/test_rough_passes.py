"""Later passes in float32 leave a float64 result exact."""

import numpy as np
import pytest
import sklearn.decomposition
import sklearn.manifold
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs, make_s_curve
from sklearn.metrics.pairwise import rbf_kernel

import gpudr
from gpudr._algorithms.eigen.block_krylov import grow_until_settled
from gpudr._algorithms.eigen.krylov_space import KrylovSpace, orthonormal_rows
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._runtime.devices.device import HOST


@pytest.fixture
def passes(monkeypatch):
    """Whether each pass was rough."""
    monkeypatch.setattr("gpudr._tuning.eigen.ROUGH_POINTS", 0)
    made, reduce = [], Passes.reduce

    def recorded(*args, **options):
        made.append(options.get("rough", False))
        return reduce(*args, **options)

    monkeypatch.setattr(Passes, "reduce", recorded)
    return made


def assert_same_axes(Y, expected):
    assert_allclose((Y * Y).sum(axis=0), (expected * expected).sum(axis=0), rtol=1e-10)
    errors = np.abs(Y * np.sign(np.sum(Y * expected, axis=0)) - expected)
    assert (errors.max(axis=0) < 5e-7 * np.abs(expected).max(axis=0)).all()


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("n", [400, 1600])  # a table; a hierarchy
def test_isomap_matches_a_dense_solve(xp, passes, n, k):
    X = make_s_curve(n, noise=0.02, random_state=0)[0]
    Y = xp.back(gpudr.Isomap(n_neighbors=10, n_components=k).fit_transform(xp(X)))
    peer = sklearn.manifold.Isomap(n_neighbors=10, n_components=k, eigen_solver="dense")
    assert_same_axes(Y, peer.fit_transform(X))
    assert (passes[0], passes[-1]) == (False, True)


@pytest.mark.parametrize("gamma", [1e-6, 0.01])
def test_kernel_pca_matches_a_dense_solve(xp, passes, gamma):
    X = make_blobs(800, 12, centers=9, random_state=0)[0]
    Y = xp.back(gpudr.KernelPCA(3, kernel="rbf", gamma=gamma).fit_transform(xp(X)))
    peer = sklearn.decomposition.KernelPCA(3, kernel="rbf", gamma=gamma, eigen_solver="dense")
    assert_same_axes(Y, peer.fit_transform(X))
    assert (passes[0], passes[-1]) == (False, True)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_squares_outside_the_range_of_float32(passes, unit):
    X = make_s_curve(1600, noise=0.02, random_state=0)[0]
    model = gpudr.Isomap(n_neighbors=10)
    assert_same_axes(model.fit_transform(X * unit) / unit, model.fit_transform(X))


def test_a_vector_that_only_rough_products_found_is_found_again():
    rng = np.random.default_rng(0)
    A = np.diag(np.r_[10, 2, 1, 0.1 * rng.random(197)])
    E = np.abs(A) * 1e-7 + rng.normal(0, 1e-8, A.shape)
    start = np.eye(200)[1:17] + rng.normal(0, 1e-5, (16, 200))  # which nearly lacks the first
    basis = orthonormal_rows(start, HOST)
    space = KrylovSpace(basis, basis @ A, 16, HOST)
    pairs = grow_until_settled(
        space, A.__matmul__, 2, A.dtype, 0.0, rng=rng, rough=(A + E).__matmul__
    )
    assert space.is_rough
    assert_allclose(pairs.values[:2], [10, 2], rtol=1e-12)
    assert_allclose(np.abs(pairs.vectors[:, :2]), np.eye(200, 2), atol=2e-7)


@pytest.mark.parametrize("offset", [300, 3000, 10_000])
@pytest.mark.parametrize("n", [600, 1500])
def test_float32_sums_beside_a_large_offset(xp, n, offset):
    X = make_blobs(n, 8, centers=6, cluster_std=3, random_state=0)[0]
    K = (rbf_kernel(X, gamma=0.005) + offset).astype(np.float32)
    expected = sklearn.decomposition.KernelPCA(3, kernel="precomputed", eigen_solver="dense")
    expected = expected.fit_transform(K.astype(float))
    Y = xp.back(gpudr.KernelPCA(3, kernel="precomputed").fit_transform(xp(K)))
    assert_allclose(np.abs(Y), np.abs(expected), atol=3e-4 * np.abs(expected).max())
