"""Kernel PCA against scikit-learn's dense solver, and against exact arithmetic where that fails."""

import pickle
import tracemalloc
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.preprocessing import KernelCenterer
from support import assert_close, cloud

import gpudr
from gpudr._kernels.exponential import decay_minus_one
from gpudr._runtime.devices.device import HOST

KERNELS = {
    "linear": {},
    "cosine": {},
    "rbf": {"gamma": 0.3},
    "laplacian": {},
    "poly": {"degree": 3, "coef0": 0.5},
    "polynomial": {"degree": 1.5},
    "sigmoid": {"gamma": 0.05, "coef0": -1},
    "chi2": {"gamma": 0.5},
    "additive_chi2": {},
}


def reference(K, k):
    return decomposition.KernelPCA(k, kernel="precomputed", eigen_solver="dense").fit(K)


def intersection(x, y, weight=1):
    return weight * np.minimum(x, y).sum()


@pytest.mark.parametrize("n", [40, 230], ids=["dense", "krylov"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(xp, kernel, n):
    X, new = np.abs(cloud(n)), np.abs(cloud(7, seed=1))
    X[3] = 0
    options = KERNELS[kernel]
    K = pairwise_kernels(X, metric=kernel, **options)
    expected = reference(K, 3)
    model = gpudr.KernelPCA(3, kernel=kernel, **options)
    Y = xp.back(model.fit_transform(xp(X)))
    assert_close(Y, expected.eigenvectors_ * np.sqrt(expected.eigenvalues_))
    assert_close(xp.back(model.eigenvectors_), expected.eigenvectors_)
    np.testing.assert_allclose(xp.back(model.eigenvalues_), expected.eigenvalues_, 1e-9)
    shares = expected.eigenvalues_ / KernelCenterer().fit_transform(K).trace()
    np.testing.assert_allclose(xp.back(model.explained_variance_ratio_), shares, 1e-9)
    placed = expected.transform(pairwise_kernels(new, X, kernel, **options))
    assert_close(xp.back(model.transform(xp(new))), placed)
    assert_close(pickle.loads(pickle.dumps(model)).transform(new), placed)
    assert_close(xp.back(model.X_fit_), X, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shares_of_a_precomputed_kernel(xp, dtype):
    X = cloud(40)
    model = gpudr.KernelPCA(2, kernel="precomputed").fit(xp(1e20 * (X @ X.T + 3), dtype))
    shares = decomposition.PCA(2).fit(X).explained_variance_ratio_
    np.testing.assert_allclose(xp.back(model.explained_variance_ratio_), shares, 1e-5)


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (cloud(40) + 1e4, {"kernel": "poly"}),
        (cloud(20), {"kernel": intersection}),
        (sp.csr_array(np.eye(9) + np.eye(9, k=2) + np.eye(9, k=-2) / 2) ** 2, {"kernel": "poly"}),
        (sp.diags_array(np.arange(9.0)).tocsr(), {"kernel": "precomputed"}),
    ],
    ids=["expanded", "callable", "sparse", "sparse table"],
)
def test_the_shares_of_all_axes_add_to_one(X, options):
    assert gpudr.KernelPCA(**options).fit(X).explained_variance_ratio_.sum() == pytest.approx(1)


def test_a_negative_trace_gives_no_shares():
    model = gpudr.KernelPCA(1, kernel="precomputed").fit(np.diag([3.0, 2, -9, -9]))
    assert model.eigenvalues_[0] > 0
    assert not hasattr(model, "explained_variance_ratio_")


def test_the_compiled_exponential_is_right_to_rounding():
    distances = np.r_[0, np.geomspace(1e-300, 1e3, 2000), np.linspace(0, 45, 2000), np.inf]
    values = decay_minus_one(distances.copy(), 1.0, HOST, np.inf)
    np.testing.assert_allclose(values, np.expm1(-distances), 1e-15)


def test_a_function_with_parameters(xp):
    X = np.abs(cloud(30))
    options = {"kernel": intersection, "kernel_params": {"weight": 2}}
    expected = decomposition.KernelPCA(3, **options).fit(X)
    model = gpudr.KernelPCA(3, **options).fit(xp(X))
    assert_close(xp.back(model.transform(xp(X[:5] + 1))), expected.transform(X[:5] + 1))


@pytest.mark.parametrize("kernel", ["linear", "cosine", "rbf", "laplacian", "poly", "sigmoid"])
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_sparse_points(kernel, density):
    X = sp.random_array((220, 70), density=density, format="csr", rng=0) * 0.9 ** np.arange(70)
    X = X.tocsr()
    dense = X.toarray()
    expected = reference(pairwise_kernels(dense, metric=kernel), 3)
    placed = expected.transform(pairwise_kernels(2 * dense[:9], dense, kernel))
    for fitted in (X, dense):
        model = gpudr.KernelPCA(3, kernel=kernel).fit(fitted)
        assert_close(model.transform(2 * X[:9]), placed)
        assert_close(model.transform(2 * dense[:9]), placed)


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
def test_all_components_of_hashed_features(kernel):
    X = sp.random_array((40, 300), density=0.1, format="csr", rng=0)
    expected = decomposition.KernelPCA(kernel=kernel).fit(X).transform(2 * X)
    X.resize(40, 2**20)
    with gpudr.config_context(memory_limit="100MB"):
        assert_close(gpudr.KernelPCA(kernel=kernel).fit(X).transform(2 * X), expected)


@pytest.mark.parametrize("gamma", [3, 300, 1e6])
def test_a_narrow_kernel_whose_axes_are_a_few_close_points(gamma):
    X = cloud(400)
    model = gpudr.KernelPCA(3, kernel="rbf", gamma=gamma).fit(X)
    expected = np.linalg.eigvalsh(KernelCenterer().fit_transform(rbf_kernel(X, gamma=gamma)))
    np.testing.assert_allclose(model.eigenvalues_, expected[::-1][:3], 1e-8)
    assert_close(model.transform(X), model.embedding_)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_precomputed_kernel(xp, dtype):
    X = cloud(240)
    K = rbf_kernel(X) + X @ X.T
    table = xp(K[:230, :230], dtype)
    model = gpudr.KernelPCA(3, kernel="precomputed").fit(table)
    expected = reference(K[:230, :230], 3).transform(K[:, :230])
    tolerance = 1e-6 if dtype == "float64" else 1e-3
    assert_close(xp.back(model.embedding_), expected[:230], tolerance)
    assert_close(xp.back(model.transform(xp(K[:, :230], dtype))), expected, tolerance)
    assert_close(xp.back(table), K[:230, :230].astype(dtype), 0)
    stored = pickle.dumps(model)
    assert len(stored) < K.size
    assert not hasattr(pickle.loads(stored), "X_fit_")
    assert "KernelPCA" in pickle.loads(stored)._repr_html_()


@pytest.mark.parametrize("layout", [np.asfortranarray, sp.csr_array, np.int64])
def test_a_precomputed_kernel_as_people_hold_it(layout):
    counts = np.random.default_rng(0).poisson(np.geomspace(1, 0.01, 30), (210, 30))
    K = counts @ counts.T
    model = gpudr.KernelPCA(2, kernel="precomputed").fit(layout(K.astype(float)))
    assert_close(model.transform(layout(K[:9])), reference(K, 2).transform(K[:9]))


def test_an_asymmetric_kernel_is_averaged(xp):
    K = rbf_kernel(cloud(210)) * np.random.default_rng(0).uniform(0.9, 1, (210, 210))
    with pytest.warns(UserWarning, match="not symmetric"):
        model = gpudr.KernelPCA(2, kernel="precomputed").fit(xp(K))
    assert_close(xp.back(model.eigenvectors_), reference((K + K.T) / 2, 2).eigenvectors_)


def test_labels_are_kept_and_matched():
    names = [f"site {i}" for i in range(20)]
    X = pd.DataFrame(cloud(20), names, list("abcde"))
    model = gpudr.KernelPCA(2, kernel="rbf").set_output(transform="pandas")
    Y = model.fit_transform(X)
    assert list(Y.index) == list(model.sample_names_) == names
    K = pd.DataFrame(rbf_kernel(X), names, names)
    model.set_params(kernel="precomputed")
    pd.testing.assert_frame_equal(model.fit_transform(K.iloc[:, ::-1]), Y)
    pd.testing.assert_frame_equal(model.transform(K.iloc[:4, ::-1]), Y[:4])


def test_the_inverse_reads_named_coordinates_by_name():
    model = gpudr.KernelPCA(2, kernel="rbf", fit_inverse_transform=True)
    Y = model.set_output(transform="pandas").fit_transform(cloud(20))
    assert_close(model.inverse_transform(Y.iloc[:, ::-1]), model.inverse_transform(Y.to_numpy()))


def test_a_labelled_kernel_is_not_read_as_distances():
    K = np.array([[5, 2, 1], [2, 4, 0], [1, 0, 2]])
    model = gpudr.KernelPCA(2, kernel="precomputed")
    pairs = [("abc"[i], "abc"[j], K[i, j]) for i in range(3) for j in range(i, 3)]
    for given in (pd.DataFrame(K), pairs):
        assert_close(model.fit(given).eigenvalues_, reference(K, 2).eigenvalues_)
    with pytest.raises(ValueError, match=r"missing value.*row 'a', column 'a'"):
        model.fit([pair for pair in pairs if pair[0] != pair[1]])


@pytest.mark.parametrize("kernel", ["linear", "cosine", "poly", "rbf"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_all_components(xp, kernel, dtype):
    X = np.random.default_rng(0).normal(size=(25, 3)).astype(dtype)
    expected = decomposition.KernelPCA(kernel=kernel, gamma=1).fit(X.astype(float))
    model = gpudr.KernelPCA(kernel=kernel, gamma=1).fit(xp(X))
    assert_close(xp.back(model.transform(xp(X))), expected.transform(X.astype(float)), 1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize(("options", "k"), [({}, 0), ({"n_components": 9}, 4)])
def test_equal_points_have_only_null_axes(xp, kernel, options, k):
    X = xp(np.ones((4, 2)))
    model = gpudr.KernelPCA(kernel=kernel, **options).fit(X)
    for Y in (model.embedding_, model.eigenvectors_, model.transform(X)):
        np.testing.assert_array_equal(xp.back(Y), np.zeros((4, k)))


@pytest.mark.parametrize("kernel", ["linear", "cosine", "rbf", "laplacian", "poly", "sigmoid"])
def test_the_learned_inverse(xp, kernel):
    X, new = cloud(60), cloud(5, 3, seed=1)
    K = pairwise_kernels(X, metric=kernel)
    Y = reference(K, 3).transform(K)
    dual = np.linalg.solve(pairwise_kernels(Y, metric=kernel, **_gamma(kernel)) + np.eye(60), X)
    model = gpudr.KernelPCA(3, kernel=kernel, fit_inverse_transform=True).fit(xp(X))
    assert_close(xp.back(model.dual_coef_), dual)
    expected = pairwise_kernels(new, Y, kernel, **_gamma(kernel)) @ dual
    assert_close(xp.back(model.inverse_transform(xp(new))), expected)
    assert_close(pickle.loads(pickle.dumps(model)).inverse_transform(new), expected)
    with pytest.raises(NotFittedError):
        model.set_params(fit_inverse_transform=False).fit(xp(X)).inverse_transform(xp(new))


def _gamma(kernel):
    return {} if kernel in ("linear", "cosine") else {"gamma": 1 / 5}


@pytest.mark.parametrize("options", [{"n_components": 2, "fit_inverse_transform": True}, {}])
def test_quadratic_work_is_refused_when_too_large(options):
    with gpudr.config_context(memory_limit="1GB"), pytest.raises(MemoryError, match="200,000"):
        gpudr.KernelPCA(kernel="rbf", **options).fit(cloud(200_000, 2))


@pytest.mark.parametrize("kernel", ["poly", "precomputed"])
def test_memory_stays_within_the_limit(kernel):
    X = cloud(2500)
    X = (X @ X.T).astype(np.int32) if kernel == "precomputed" else X
    with gpudr.config_context(memory_limit="12MB", backend="numpy"):
        gpudr.KernelPCA(2, kernel=kernel).fit(X)  # loads the kernels
        tracemalloc.start()
        gpudr.KernelPCA(2, kernel=kernel).fit(X).transform(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6


def test_wide_sparse_points_are_made_dense_a_few_at_a_time():
    X = sp.random_array((60, 12_000), density=0.01, rng=0, format="csr")  # 6 MB if dense
    expected = reference(pairwise_kernels(X.toarray(), metric="additive_chi2"), 2).eigenvalues_
    with gpudr.config_context(memory_limit="4MB", backend="numpy"):
        model = gpudr.KernelPCA(2, kernel="additive_chi2").fit(X[:5])  # loads the kernels
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4e6
    assert_close(model.eigenvalues_, expected)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("float64", 2**40, 1), ("float64", 0, 1e150), ("float32", 2**13, 1), ("float32", 0, 1e25)],
)
def test_far_origins_and_huge_values(xp, kernel, dtype, offset, scale):
    X = np.round(cloud(210, 14) * 256) / 256  # which every offset leaves exact
    expected = reference(pairwise_kernels(X, metric=kernel, gamma=0.1), 2).eigenvectors_
    gamma = 0.1 / scale ** (2 if kernel == "rbf" else 1)
    model = gpudr.KernelPCA(2, kernel=kernel, gamma=gamma).fit(xp(X * scale + offset, dtype))
    assert_close(xp.back(model.eigenvectors_), expected, 1e-6 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize(("kernel", "slope"), [("rbf", 2), ("poly", 3)])
@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e-30), ("float32", 1e-25)])
def test_a_very_wide_kernel_is_linear(xp, kernel, slope, dtype, scale):
    X = cloud(210)
    expected = decomposition.KernelPCA(2).fit_transform(X) * scale * np.sqrt(slope)
    there = xp(X * scale, dtype)
    model = gpudr.KernelPCA(2, kernel=kernel, gamma=1).fit(there)
    assert_close(xp.back(model.embedding_), expected)
    assert_close(xp.back(model.transform(there)), expected)


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e9), ("float32", 30), ("float32", 1e4)])
def test_a_polynomial_far_from_the_origin(xp, dtype, offset):
    X = (cloud(32, 2) + offset).astype(dtype)
    X[-1] *= -2  # a new point
    exact = np.vectorize(Fraction)(X.astype(float))
    K = (exact @ exact[:30].T / 2 + 1) ** 3
    K = K - K[:30].mean(axis=0)
    K = (K - K.mean(axis=1)[:, None]).astype(float)
    expected = reference(K[:30], 2).transform(K)
    model = gpudr.KernelPCA(2, kernel="poly").fit(xp(X[:30]))
    tolerance = 1e-6 if dtype == "float64" else 1e-3
    for rows in (slice(0, 31), slice(31, 32)):
        assert_close(xp.back(model.transform(xp(X[rows]))), expected[rows], tolerance)


@pytest.mark.parametrize(("dtype", "scale"), [("float64", 1e45), ("float32", 1e9)])
def test_a_polynomial_of_huge_values(xp, dtype, scale):
    X = cloud(210)
    expected = decomposition.KernelPCA(2, kernel="poly", coef0=0).fit_transform(X) * scale**3
    there = xp(X * scale, dtype)
    assert_close(xp.back(gpudr.KernelPCA(2, kernel="poly").fit(there).transform(there)), expected)


@pytest.mark.parametrize("n", [50, 230])
def test_an_indefinite_kernel_gives_its_largest_eigenvalues(xp, n):
    A = cloud(n, 4)
    K = A * [-50, 1, -9, 1] @ A.T
    model = gpudr.KernelPCA(2, kernel="precomputed").fit(xp(K))
    assert_close(xp.back(model.eigenvectors_), reference(K, 2).eigenvectors_)
    with pytest.raises(ValueError, match=r"significant negative eigenvalues.* only 2 of"):
        gpudr.KernelPCA(kernel="precomputed").fit(xp(K[:50, :50]))


def test_a_saturated_kernel_warns():
    with pytest.warns(UserWarning, match="only in their last digits"):
        Y = gpudr.KernelPCA(2, kernel="sigmoid").fit_transform(cloud() + 100)
    assert not Y.any()


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"kernel": "gaussian"}, cloud(), "kernel must be one of"),
        ({"gamma": -1}, cloud(), "gamma must be"),
        ({"coef0": np.inf}, cloud(), "coef0 must be finite"),
        ({"kernel": "poly", "degree": 0.5, "coef0": 0}, cloud(), "no fractional power"),
        ({"kernel": "poly"}, cloud() * 1e80, "not finite in float64"),
        ({"kernel": "chi2"}, cloud(), "negative values"),
        ({"kernel": "precomputed"}, cloud(), "must be square"),
        ({"kernel": "precomputed"}, [[1, np.nan], [np.nan, 1]], "NaN.*row 0, column 1"),
        ({"kernel": "rbf", "fit_inverse_transform": True}, np.ones((3, 2)), "every eigenvalue"),
    ],
)
def test_errors_name_their_cause(options, X, message):
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match=message):
        gpudr.KernelPCA(**options).fit(X)
