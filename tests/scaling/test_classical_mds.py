import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_close, cloud, double_centred, ring, spectrum, table

import gpudr
from gpudr import ClassicalMDS


@pytest.mark.parametrize("n", [40, 260])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "precomputed"])
def test_equals_scikit_learn(xp, n, metric):
    manifold = pytest.importorskip("sklearn.manifold")
    X = table(cloud(n), "chebyshev") if metric == "precomputed" else cloud(n)
    ours, theirs = ClassicalMDS(3, metric=metric), manifold.ClassicalMDS(3, metric=metric)
    assert_close(xp.back(ours.fit_transform(xp(X))), theirs.fit_transform(X))
    assert_close(ours.eigenvalues_, theirs.eigenvalues_, 1e-9)
    assert_close(xp.back(ours.dissimilarity_matrix_), theirs.dissimilarity_matrix_)
    values = spectrum(theirs.dissimilarity_matrix_)
    assert_close(ours.explained_variance_ratio_, values[:3] / values.sum(), 1e-9)
    totals = np.abs(values).sum(), values[values > 0].sum()
    assert ours.goodness_of_fit() == pytest.approx(values[:3].sum() / np.array(totals))


@pytest.mark.parametrize("landmarks", [None, 30])
def test_gowers_formula_recovers_euclidean_points(xp, landmarks):
    X, new = cloud(150, 3), cloud(9, 3, seed=1)
    model = ClassicalMDS(3, metric="precomputed", n_landmarks=landmarks).fit(xp(table(X)))
    linear = ClassicalMDS(3).fit(X)
    assert_close(model.embedding_, linear.embedding_)
    assert_close(model.eigenvalues_, linear.eigenvalues_, 1e-9)
    assert_close(xp.back(model.transform(xp(cdist(new, X)))), linear.transform(new))


@pytest.mark.parametrize("correction", ["lingoes", "cailliez"])
def test_corrections_by_the_iterative_solver(xp, correction):
    D = table(cloud(210), "cityblock")
    n, B = len(D), double_centred(D)
    if correction == "lingoes":
        constant = -spectrum(D)[-1]
        corrected = np.sqrt(D**2 + 2 * constant)
    else:
        companion = np.block([[0 * B, 2 * B], [-np.eye(n), -4 * double_centred(np.sqrt(D))]])
        constant = np.linalg.eigvals(companion).real.max()
        corrected = D + constant
    np.fill_diagonal(corrected, 0)
    model = ClassicalMDS(metric="precomputed", correction=correction).fit(xp(D))
    assert model.additive_constant_ == pytest.approx(constant, rel=1e-9)
    assert_close(model.eigenvalues_, spectrum(corrected)[:2], 1e-9)
    assert_close(model.transform(xp(D)), xp.back(model.embedding_))
    assert model.goodness_of_fit()[0] == pytest.approx(model.goodness_of_fit()[1])


@pytest.mark.parametrize("correction", ["lingoes", "cailliez"])
@pytest.mark.parametrize("power", [1, 0.5])
def test_euclidean_distances_need_no_correction(correction, power):
    D = table(cloud(300)) ** power
    assert ClassicalMDS(metric="precomputed", correction=correction).fit(D).additive_constant_ == 0


def test_not_euclidean(xp):
    with pytest.warns(UserWarning, match="only 3 of the 5"):
        model = ClassicalMDS(5, metric="precomputed").fit(xp(ring(6)))
    assert xp.back(model.eigenvalues_)[:3] == pytest.approx([6, 6, 1.5])
    assert (xp.back(model.embedding_)[:, 3:] == 0).all()
    assert (xp.back(model.transform(xp(ring(6))))[:, 3:] == 0).all()


@pytest.mark.parametrize("n", [12, 240])
def test_negative_eigenvalues_are_passed_over(xp, n):
    model = ClassicalMDS(3, metric="precomputed").fit(xp(ring(n)))
    assert_close(model.eigenvalues_, spectrum(ring(n))[:3], 1e-9)


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("n", [50, 250])
def test_equal_eigenvalues_give_one_map(xp, n, k):
    angle = np.arange(n) * 2 * np.pi / n
    X = np.c_[np.cos(angle), np.sin(angle)]
    assert_close(ClassicalMDS(k).fit_transform(xp(X)), X[:, :k])
    for seed in (None, 1):
        model = ClassicalMDS(k, metric="precomputed", random_state=seed)
        assert_close(model.fit_transform(xp(table(X))), X[:, :k])


def test_landmarks_approach_the_exact_map(xp):
    X = cloud(400)
    exact = ClassicalMDS(metric="cityblock").fit_transform(X)
    assert_close(ClassicalMDS(metric="cityblock", n_landmarks=400).fit_transform(xp(X)), exact)
    model = ClassicalMDS(metric="cityblock", n_landmarks=100).fit(xp(X))
    Y = xp.back(model.embedding_)
    assert np.linalg.norm(Y * np.sign((Y * exact).sum(axis=0)) - exact) < 0.1 * np.linalg.norm(
        exact
    )
    assert_close(model.transform(xp(X)), xp.back(model.embedding_))
    assert 0 < model.goodness_of_fit()[0] < 1


def test_landmarks_reach_a_small_far_cluster():
    X = np.vstack([cloud(2000, 2), cloud(3, 2) + 100])
    model = ClassicalMDS(metric="cityblock", n_landmarks=8).fit(X)
    assert model._model.landmarks.max() >= 2000


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_a_mapped_table_is_never_copied(tmp_path, dtype):
    D = np.memmap(tmp_path / "D", dtype, "w+", shape=(4000, 4000))
    D[:] = table(cloud(4000) * 1000, "cityblock")
    model = ClassicalMDS(metric="precomputed", backend="numpy").fit(D)
    tracemalloc.start()
    with gpudr.config_context(memory_limit="30MB"):
        model.fit(D)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert np.shares_memory(model.dissimilarity_matrix_, D)


def test_goodness_of_fit_needs_the_table_that_was_fitted():
    D = table(cloud(250), "cityblock")
    model = ClassicalMDS(metric="precomputed").fit(D)
    with pytest.raises(AttributeError, match="not pickled"):
        pickle.loads(pickle.dumps(model)).goodness_of_fit()
    D[:] = table(cloud(250, seed=1))
    with pytest.raises(ValueError, match="has changed"):
        model.goodness_of_fit()


@pytest.mark.parametrize("correction", ["lingoes", "cailliez"])
def test_corrected_duplicates_stay_in_place(xp, correction):
    X = xp(np.repeat(cloud(15), 10, axis=0))
    model = ClassicalMDS(metric="cityblock", correction=correction).fit(X)
    assert_close(model.transform(X), xp.back(model.embedding_))


@pytest.mark.parametrize("chords", [lambda s: np.ceil(50 * s), lambda s: np.round(10 * s)])
def test_cailliez_when_every_shift_has_the_same_eigenvectors(chords):
    D = chords(np.sin(np.pi * ring(300) / 300))
    c = ClassicalMDS(metric="precomputed", correction="cailliez").fit(D).additive_constant_
    for share, euclidean in ((1, True), (1 - 1e-6, False)):
        values = spectrum(D + share * c * (1 - np.eye(300)))
        assert (values[-1] > -1e-12 * values[0]) == euclidean


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "precomputed"])
def test_all_positive_axes(xp, metric, dtype):
    X = cloud(30, 4).astype(dtype)
    X = np.c_[X, X[:, 0]]  # which adds no Euclidean axis
    D = table(X, metric.replace("precomputed", "euclidean"))
    values = spectrum(D)
    values = values[values > 1e-10 * values[0]]
    given = xp(D if metric == "precomputed" else X, dtype)
    model = gpudr.ClassicalMDS(None, metric=metric).fit(given)
    np.testing.assert_allclose(xp.back(model.eigenvalues_), values, 1e-4)
    assert_close(xp.back(model.transform(given)), xp.back(model.embedding_), 1e-3)
    assert model.goodness_of_fit()[1] == pytest.approx(1)


def test_all_axes_of_corrected_distances_give_them_back():
    D = table(cloud(30), "cityblock")
    model = gpudr.ClassicalMDS(None, metric="precomputed", correction="cailliez").fit(D)
    assert_close(table(model.embedding_), D + model.additive_constant_ * (D > 0))
    with pytest.raises(ValueError, match="n_components must be a number"):
        gpudr.ClassicalMDS(None, n_landmarks=9).fit(cloud())
