"""The Hellinger and Aitchison metrics."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from figures.vegan_results import load
from scipy.spatial.distance import squareform
from sklearn.base import clone
from support import assert_close, table

import gpudr
from gpudr import MDS, ClassicalMDS, Isomap, kneighbors_graph, metrics, pairwise_distances

each_metric = pytest.mark.parametrize(
    ("metric", "params"), [("hellinger", {}), ("aitchison", {"pseudocount": 0.5})]
)


def counts(n, d, breadth=0.2):
    """Species that peak along a gradient, at sites of unequal totals."""
    rng = np.random.default_rng(0)
    gaps = rng.random((n, 1)) - np.linspace(0, 1, d)
    return rng.poisson(rng.uniform(20, 60, (n, 1)) * np.exp(-((gaps / breadth) ** 2))).astype(float)


def transformed(X, metric, params):
    if metric == "hellinger":
        return np.sqrt(X / X.sum(axis=1, keepdims=True))
    logarithms = np.log(X + params.get("pseudocount", 0))
    return logarithms - logarithms.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("metric", "params", "key"),
    [("hellinger", {}, "hellinger"), ("aitchison", {"pseudocount": 1}, "aitchison_pseudocount_1")],
)
def test_they_equal_vegdist(xp, metric, params, key):
    results = load("published")
    D = pairwise_distances(xp(results["counts"]), metric=metric, **params)
    assert_close(D, squareform(results["vegdist_varespec"][key]), 1e-12)


@each_metric
@pytest.mark.parametrize("d", [5, 90])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-5), ("i4", 1e-12)])
def test_distances(xp, metric, params, d, dtype, tolerance):
    X = counts(40, d)
    expected = table(transformed(X, metric, params))
    D = xp.back(pairwise_distances(xp(X, dtype), metric=metric, **params))
    assert D.dtype == ("f4" if dtype == "f4" else "f8")
    assert_close(D, expected, tolerance)
    D = pairwise_distances(xp(X[:7], dtype), xp(X, dtype), metric, **params)
    assert_close(D, expected[:7], tolerance)


@each_metric
@pytest.mark.parametrize("breadth", [0.005, 0.3])
def test_sparse_counts(metric, params, breadth):
    X = counts(40, 600, breadth)
    expected = table(transformed(X, metric, params))
    S = sp.csr_array(X.astype(int))
    assert_close(pairwise_distances(S, metric=metric, **params), expected, 1e-12)
    assert_close(pairwise_distances(X[:5], S, metric, **params), expected[:5], 1e-12)
    assert_close(pairwise_distances(S[:5], X, metric, **params), expected[:5], 1e-12)


@pytest.mark.parametrize("metric", ["hellinger", "aitchison"])
def test_a_rows_total_does_not_count(xp, metric):
    X = counts(12, 6) + 1
    totals = np.logspace(-300, 306, 12)[:, None]
    expected = table(transformed(X, metric, {}))
    assert_close(pairwise_distances(xp(X * totals), metric=metric), expected, 1e-12)
    assert not xp.back(pairwise_distances(xp(X[0] * [[1], [3], [70]]), metric=metric)).any()


def test_log_ratios_beyond_the_range_of_floats(xp):
    X = np.array([[1e-200, 1, 1e200], [1, 2, 3]])
    expected = table(transformed(X, "aitchison", {}))
    assert_close(pairwise_distances(xp(X), metric="aitchison"), expected, 1e-12)


@each_metric
@pytest.mark.parametrize(
    "estimator",
    [ClassicalMDS(), MDS(n_init=1), Isomap(n_neighbors=8), Isomap(n_neighbors=None, radius=1.0)],
    ids=repr,
)
@pytest.mark.parametrize("d", [5, 40])
def test_maps_are_those_of_the_transformed_rows(xp, estimator, d, metric, params):
    X = counts(45, d)
    Z = transformed(X, metric, params)
    if getattr(estimator, "radius", None):
        estimator = clone(estimator).set_params(radius=np.median(table(Z)) * 1.01)
    reference = clone(estimator).set_params(backend="numpy")
    model = clone(estimator).set_params(metric=metric, metric_params=params)
    assert_close(model.fit_transform(xp(X[:40])), reference.fit_transform(Z[:40]))
    loaded = pickle.loads(pickle.dumps(model))
    assert_close(loaded.transform(xp(X[40:])), reference.transform(Z[40:]))


@each_metric
@pytest.mark.parametrize("breadth", [0.005, 0.3])
def test_principal_coordinates_of_sparse_counts(metric, params, breadth):
    X = counts(60, 600, breadth)
    D = table(transformed(X, metric, params))
    reference = ClassicalMDS(metric="precomputed").fit(D[:50, :50])
    model = ClassicalMDS(metric=metric, metric_params=params).fit(sp.csr_array(X[:50]))
    assert_close(model.embedding_, reference.embedding_)
    assert_close(model.explained_variance_ratio_, reference.explained_variance_ratio_)
    assert_close(model.dissimilarity_matrix_, D[:50, :50])
    assert_close(model.transform(sp.csr_array(X[50:])), reference.transform(D[50:, :50]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("spread", [1e-3, 3])
def test_log_ratios_have_one_axis_fewer_than_parts(dtype, spread):
    X = np.exp(spread * np.random.default_rng(0).normal(size=(50, 6))).astype(dtype)
    assert ClassicalMDS(None, metric="aitchison").fit_transform(X).shape == (50, 5)


@each_metric
def test_neighbors_and_measures(metric, params):
    X = counts(60, 30)
    Z = transformed(X, metric, params)
    graph = kneighbors_graph(X, 4, metric=metric, **params)
    assert_close(graph.data.reshape(60, 4), np.sort(table(Z))[:, 1:5], 1e-12)
    for name in metrics.__all__:
        measure = getattr(metrics, name)
        ours = measure(X, Z[:, 10:12], metric=metric, metric_params=params)
        assert ours == pytest.approx(measure(Z, Z[:, 10:12]))


@pytest.mark.parametrize(
    ("metric", "row", "message"),
    [
        ("hellinger", [1, -2, 3], "cannot be negative, but . has -2 at row 2, column 1"),
        ("aitchison", [0, -2, 3], "cannot be negative, but . has -2 at row 2, column 1"),
        ("hellinger", [0, 0, 0], "row 2 is empty"),
        ("aitchison", [1, 0, 3], "has 0 at row 2, column 1.*pseudocount"),
    ],
)
def test_rows_that_have_no_distance_are_named(xp, metric, row, message):
    good = counts(6, 3) + 1
    bad = good.copy()
    bad[2] = row
    for make in (xp, sp.csr_array):
        with pytest.raises(ValueError, match=message):
            pairwise_distances(make(good), make(bad), metric)
        with pytest.raises(ValueError, match=message):
            MDS(metric=metric).fit(make(bad))
        with pytest.raises(ValueError, match=message):
            ClassicalMDS(metric=metric).fit(make(good)).transform(make(bad))


def test_errors_give_the_labels():
    X = pd.DataFrame([[1, 2], [3, 0]], ["bog", "fen"], ["moss", "sedge"])
    with pytest.raises(ValueError, match="row 'fen', column 'sedge'"):
        pairwise_distances(X, metric="aitchison")


@pytest.mark.parametrize("pseudocount", [-1, np.nan, np.inf, "1", [1, 2]])
def test_a_bad_pseudocount(pseudocount):
    with pytest.raises(ValueError, match="pseudocount must be"):
        pairwise_distances(np.ones((2, 2)), metric="aitchison", pseudocount=pseudocount)
    with pytest.raises(ValueError, match="no parameter 'pseudocount'"):
        pairwise_distances(np.ones((2, 2)), metric="hellinger", pseudocount=pseudocount)


def test_every_dense_copy_of_sparse_counts_is_counted():
    X = sp.random_array((1000, 5000), density=0.001, rng=0)  # 40 MB if dense
    with gpudr.config_context(memory_limit="60MB"), pytest.raises(MemoryError, match="sparse"):
        kneighbors_graph(X, 3, metric="aitchison", pseudocount=1)
