import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import multivariate_normal
from sklearn import decomposition
from support import assert_close, cloud

import gpudr
from gpudr import PCA

ARRAYS = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]


def assert_same_model(ours, theirs, tolerance=1e-9):
    for name in [*ARRAYS, "mean_", "noise_variance_", "n_components_", "n_samples_"]:
        assert_close(getattr(ours, name), getattr(theirs, name), tolerance)


def rotated(n, deviations, seed=0):
    rng = np.random.default_rng(seed)
    d = len(deviations)
    return rng.normal(size=(n, d)) * deviations @ np.linalg.qr(rng.normal(size=(d, d)))[0]


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "k"), [((300, 8), 3), ((300, 8), None), ((12, 40), 4), ((90, 400), 5)]
)
def test_equals_scikit_learn(xp, shape, k, whiten):
    X, new = cloud(*shape) + 3, cloud(7, shape[1], seed=1)
    ours = PCA(k, whiten=whiten)
    theirs = decomposition.PCA(k, whiten=whiten, svd_solver="full")
    assert_close(xp.back(ours.fit_transform(xp(X))), theirs.fit_transform(X), 1e-9)
    assert_same_model(ours, theirs)
    scores = ours.transform(xp(new))
    assert_close(scores, theirs.transform(new), 1e-9)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(theirs.transform(new)))
    assert ours.backend_ == xp.name


@pytest.mark.parametrize("shape", [(400, 250), (250, 400)])
@pytest.mark.parametrize("dominant", [1, 1e7])
def test_products_alone_when_no_square_matrix_fits(xp, shape, dominant):
    X = cloud(*shape)
    X[:, 3] *= dominant
    theirs = decomposition.PCA(4, svd_solver="full").fit(X)
    with gpudr.config_context(memory_limit="1MB"):
        ours = PCA(4).fit(xp(X))
    np.testing.assert_allclose(xp.back(ours.explained_variance_), theirs.explained_variance_, 1e-9)
    assert_close(ours.components_, theirs.components_)


@pytest.mark.parametrize("k", [0.5, 0.9, 0.999, "mle"])
@pytest.mark.parametrize("seed", range(3))
def test_chooses_as_many_components_as_scikit_learn(xp, k, seed):
    X = rotated(200, [9, 5, 3, 1.4, 1.2, 1, 1, 1, 1], seed)
    assert_same_model(PCA(k).fit(xp(X)), decomposition.PCA(k, svd_solver="full").fit(X))


@pytest.mark.parametrize("k", [0, 2, 5])
@pytest.mark.parametrize("whiten", [False, True])
def test_probabilistic_model(xp, k, whiten):
    X = cloud() + 1
    ours, theirs = PCA(k, whiten=whiten).fit(xp(X)), decomposition.PCA(k).fit(X)
    assert_close(xp.back(ours.get_covariance()), theirs.get_covariance(), 1e-10)
    assert_close(xp.back(ours.get_precision()), theirs.get_precision(), 1e-10)
    assert_close(xp.back(ours.score_samples(xp(X))), theirs.score_samples(X), 1e-10)
    assert ours.score(xp(X)) == pytest.approx(theirs.score(X))


def test_a_singular_model_lives_on_its_subspace():
    X = cloud(d=2) @ np.array([[1.0, 0, 1], [0, 1, 1]])
    model = PCA().fit(X)
    gaussian = multivariate_normal(X.mean(axis=0), np.cov(X.T), allow_singular=True)
    assert_close(model.score_samples(X), gaussian.logpdf(X), 1e-9)
    assert model.score([[0, 0, 1.0]]) == -np.inf


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_matrix, sp.coo_array])
@pytest.mark.parametrize(
    ("shape", "k"), [((300, 20), None), ((400, 300), 3), ((60, 900), 5), ((9, 30), 8)]
)
def test_sparse_equals_dense(layout, shape, k):
    X = cloud(*shape) * (np.random.default_rng(1).random(shape) < 0.2)
    X[:, 0] = cloud(shape[0], 1, seed=2)[:, 0] + 1e6  # a full column, far from the origin
    ours, theirs = PCA(k), decomposition.PCA(k, svd_solver="full")
    assert_close(ours.fit_transform(layout(X)), theirs.fit_transform(X))
    assert_close(ours.explained_variance_, theirs.explained_variance_, 1e-9)
    assert_close(ours.score_samples(layout(X)), ours.score_samples(X))


def test_sparse_and_mapped_input_is_never_made_whole(tmp_path):
    mapped = np.memmap(tmp_path / "X", np.int16, "w+", shape=(200_000, 100))
    mapped[:] = cloud(*mapped.shape) * 100
    counts = sp.random_array((5000, 4000), density=0.002, format="csr", rng=0)
    for X in (mapped, counts):
        tracemalloc.start()
        PCA(2, backend="numpy").fit_transform(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * X.shape[0] * X.shape[1] / 4


@pytest.mark.parametrize("cuts", [[1, 2, 3, 50], [100], [4, 117]])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_partial_fit_equals_one_fit(xp, cuts, offset):
    X = cloud() + offset
    model = PCA(3)
    for batch in np.split(X, cuts):
        model.partial_fit(xp(batch))
    assert_same_model(model, PCA(3).fit(X))


@pytest.mark.parametrize("d", [5, 100])
def test_partial_fit_continues_a_fit(d):
    X = cloud(400, d)
    assert_same_model(PCA(2).fit(X[:300]).partial_fit(X[300:]), PCA(2).fit(X))


def test_partial_fit_says_when_it_cannot_continue():
    X = cloud(50, 1000)
    with pytest.raises(ValueError, match="partial_fit for the first rows"):
        PCA(2).fit(X).partial_fit(X)


@pytest.mark.parametrize("route", ["fit", "partial_fit", "wide", "sparse"])
def test_whitening_mixed_units(xp, route):
    X = rotated(500, [1, 1e-4, 1e-9])
    if route == "wide":
        X = X[:40] @ np.linalg.qr(cloud(600, 3))[0].T
    model = PCA(3, whiten=True)
    if route == "partial_fit":
        model.partial_fit(xp(X[:200])).partial_fit(xp(X[200:]))
    else:
        model.fit(sp.csr_array(X) if route == "sparse" else xp(X))
    assert_close(np.cov(xp.back(model.transform(xp(X))).T), np.eye(3), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("offset", [0, 5, 1e3])
def test_a_null_axis_scores_zero(xp, dtype, offset):
    X = (cloud(d=2) + offset).astype(dtype)
    X = np.c_[X, X.sum(axis=1)]
    model = PCA(whiten=True).fit(xp(X))
    X[0, 2] += 1e-6
    scores = xp.back(model.transform(xp(X)))
    assert (scores[:, 2] == 0).all()
    assert_close(scores[:, :2].std(axis=0, ddof=1), [1, 1], 1e-4)


def test_small_columns_are_not_taken_for_rounding(xp):
    X = (cloud(d=3) * [1e6, 1, 1e-4]).astype(np.float32)
    exact = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False)
    np.testing.assert_allclose(xp.back(PCA().fit(xp(X)).singular_values_), exact, rtol=1e-4)


def test_the_share_left_out_keeps_its_digits(xp):
    X = rotated(300, [1, 0.5, 1e-7])
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    lost = PCA(2).fit(xp(X)).unexplained_variance_ratio_
    assert lost == pytest.approx(squares[2] / squares.sum(), rel=1e-6, abs=0)


def test_far_from_the_origin(xp):
    X = (np.random.default_rng(0).normal(size=(500, 3)) * [3, 2, 1] + 1e4).astype(np.float32)
    variances = xp.back(PCA().fit(xp(X)).explained_variance_)
    assert variances.dtype == np.float32
    assert variances == pytest.approx([8.655, 3.664, 1.041], abs=1e-3)


def test_long_float32_sums(xp):
    X = (np.random.default_rng(0).normal(size=(1_000_000, 2)) * [2, 1] + 100).astype(np.float32)
    exact = np.linalg.eigvalsh(np.cov(X.T.astype(float)))[::-1]
    np.testing.assert_allclose(xp.back(PCA().fit(xp(X)).explained_variance_), exact, rtol=1e-5)


def test_flat_spectrum(xp):
    X, model = xp(np.random.default_rng(0).normal(size=(600, 100))), PCA(2)
    scores = xp.back(model.fit_transform(X))
    assert xp.back(model.explained_variance_) == pytest.approx([1.8838, 1.8681], abs=1e-4)
    np.testing.assert_array_equal(scores, xp.back(model.transform(X)))


@pytest.mark.parametrize("seed", range(8))
def test_tied_signs(xp, seed):
    X = cloud(50, 2, seed)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    for rows in (X, X[::-1].copy(), X.astype(np.float32)):
        assert (xp.back(PCA().fit(xp(rows)).components_)[:, 0] > 0).all()


@pytest.mark.parametrize("k", [-1, 6, 1.5, True, "all"])
def test_impossible_component_counts(k):
    with pytest.raises(ValueError, match=r"must be between 0 and min\(n_samples, n_features\)=5"):
        PCA(k).fit(cloud())


@pytest.mark.parametrize("seed", range(12))
def test_float32_data_of_exactly_low_rank(xp, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3, 10)).astype(np.float32)[rng.integers(0, 3, 1000)]
    model = PCA().fit(xp(X))
    assert_close(
        model.explained_variance_, np.linalg.eigvalsh(np.cov(X.T, dtype=float))[::-1], 1e-5
    )
    axes = xp.back(model.components_)
    assert_close(axes @ axes.T, np.eye(10), 1e-5)


@pytest.mark.parametrize("shape", [(700, 600), (600, 700)])
@pytest.mark.parametrize("dominant", [1, 1e3, 1e7])
def test_few_axes_of_a_large_square_matrix(xp, shape, dominant):
    X = np.random.default_rng(0).normal(size=shape)
    X[:, 3] *= dominant
    X[:, 5:7] *= [10, 8]
    ours, theirs = PCA(2).fit(xp(X)), decomposition.PCA(2, svd_solver="full").fit(X)
    np.testing.assert_allclose(xp.back(ours.explained_variance_), theirs.explained_variance_, 1e-9)
    assert_close(ours.components_, theirs.components_)


def sparse_example(name):
    rng = np.random.default_rng(0)
    noise = sp.random_array((900, 400), density=0.02, format="csr", rng=rng)
    if name == "repeated":  # every eigenvalue three times, but for what centring moves
        return sp.block_diag([noise[:300, :150]] * 3, format="csr")
    if name == "one-hot":
        return sp.csr_array((np.ones(1200), (np.arange(1200), np.arange(1200) % 400)))
    if name == "low rank":
        return noise[:6][rng.integers(0, 6, 900)]
    scales = np.r_[{"dominant": 1e7}.get(name, 1), np.ones(399)]
    return sp.csr_array(noise * scales)


@pytest.mark.parametrize("name", ["flat", "repeated", "one-hot", "low rank", "dominant"])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("k", [1, 7])
def test_few_axes_of_sparse_data(name, wide, k):
    X = sp.csr_array(sparse_example(name).T) if wide else sparse_example(name)
    model = PCA(k)
    scores, centered = model.fit_transform(X), X.toarray() - X.mean(axis=0)
    expected = np.linalg.svd(centered, compute_uv=False)[:k]
    expected[expected < 1e-13 * expected[0]] = 0
    np.testing.assert_allclose(model.singular_values_, expected, rtol=1e-9)
    assert_close(model.components_ @ model.components_.T, np.eye(k), 1e-9)
    assert_close(scores.T @ scores, np.diag(expected**2), 1e-9)


@pytest.mark.parametrize("k", [None, 4, 5, 6])
def test_constant_columns_are_axes_with_no_variance(xp, k):
    X = np.insert(cloud(d=4), [0, 2, 2], [0, 0, 7.1], axis=1)
    model, theirs = PCA(k).fit(xp(X)), decomposition.PCA(4).fit(X)
    count = (k or 7) - 4
    assert_close(model.components_, np.r_[theirs.components_, np.eye(7)[[0, 3, 4]][:count]], 1e-9)
    assert not xp.back(model.explained_variance_)[4:].any()


@pytest.mark.parametrize(("unit", "constant"), [(1e-200, 1), (1, 1e200)])
def test_a_huge_constant_column(unit, constant):
    X = cloud()
    assert_close(
        PCA(2).fit_transform(np.c_[X * unit, np.full(len(X), constant)]) / unit,
        PCA(2).fit_transform(X),
    )


def test_sparse_rows_stay_sparse_under_a_model_far_from_the_origin():
    model = PCA(2, backend="numpy").fit(cloud(50, 2000) + 1e4)
    X = sp.random_array((1000, 2000), density=1e-3, format="csr", rng=0)
    tracemalloc.start()
    scores = model.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * 2000 / 10
    assert_close(scores, model.transform(X.toarray()), 1e-12)


def test_scores_are_read_by_their_names():
    X = cloud(30, 3)
    model = PCA().set_output(transform="pandas").fit(X)
    scores = model.transform(X)
    assert_close(model.inverse_transform(scores[["pca2", "pca0", "pca1"]]), X, 1e-12)
    assert_close(model.inverse_transform(scores.set_axis(["z", "y", "x"], axis=1)), X, 1e-12)
    with pytest.raises(ValueError, match="no entry named 'pca0'"):
        model.inverse_transform(scores.set_axis(["pca1", "pca2", "pca3"], axis=1))


def test_scores_larger_than_the_memory_limit_are_not_refused():
    """They are no larger than the data, which the caller holds."""
    model = PCA(backend="numpy").fit(cloud(50, 10))
    X = np.broadcast_to(model.mean_ + model.components_[0], (900_000, 10))
    with gpudr.config_context(memory_limit="16MB"):
        assert_close(model.transform(X)[::9000], np.eye(10)[[0] * 100], 1e-12)
