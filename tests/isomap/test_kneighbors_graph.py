"""One search for many fits."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, pdist
from sklearn.exceptions import NotFittedError
from support import assert_close, cloud, s_curve
from test_neighbor_properties import FRAMES, edge_set, ratings

from gpudr import Isomap, config_context, kneighbors_graph, pairwise_distances

METRICS = [
    *("euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine", "correlation"),
    *("braycurtis", "hamming", "jaccard", "haversine", "canberra", "seuclidean", "mahalanobis"),
    *("hellinger", "aitchison"),
    *("jensenshannon", "dice", "russellrao", lambda a, b: np.abs(a - b).sum() ** 0.5),
]


def assert_ranks(graph, D, k, tolerance=1e-12):
    """`D` must hold its ties exactly."""
    order = np.argsort(np.where(np.eye(len(D)), np.inf, D), axis=1, kind="stable")[:, :k]
    assert isinstance(graph, sp.csr_array)
    np.testing.assert_array_equal(graph.indptr, k * np.arange(len(D) + 1))
    np.testing.assert_array_equal(graph.indices.reshape(-1, k), order)
    assert_close(graph.data.reshape(-1, k), np.take_along_axis(D, order, axis=1), tolerance)


def assert_same_fit(graph, X, k, tolerance, **options):
    fresh = Isomap(n_neighbors=k, **options).fit(X)
    reused = Isomap(n_neighbors=k, metric="precomputed").fit(graph)
    assert edge_set(reused) == edge_set(fresh)
    assert_close(reused.dist_matrix_, fresh.dist_matrix_, tolerance)
    assert_close(reused.eigenvalues_, fresh.eigenvalues_, tolerance)


@pytest.mark.parametrize("d", [3, 12])
@pytest.mark.parametrize(("unit", "origin", "dtype"), [(1, 0, "f8"), FRAMES[1], FRAMES[3]])
def test_rows_are_the_nearest_with_ties_by_index(xp, d, unit, origin, dtype):
    X = ratings(130, d)
    X[100:] = X[7]
    graph = kneighbors_graph(xp(X * unit + origin, dtype), 9)
    assert graph.dtype == dtype
    assert_ranks(graph, cdist(X, X) * unit, 9, 1e-4 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_fit_from_it_is_a_fresh_fit(metric, dtype):
    X = ratings(90, 2 if metric == "haversine" else 9) * 0.1
    if metric in ("jaccard", "dice", "russellrao"):
        X = X > 0.25
    X[80:] = X[:10]
    X = X.astype(dtype)
    params = {"p": 3} if metric == "minkowski" else {}
    graph = kneighbors_graph(X, 20, metric=metric, **params)
    D = pairwise_distances(X, metric=metric, **params)
    assert_close(graph.data.reshape(-1, 20), np.sort(D, axis=1)[:, 1:21], 1e-5)
    for k in (9, 10, 14, 20):
        assert_same_fit(graph, X, k, 1e-5 if dtype == "f4" else 1e-12, metric=metric, **params)


def test_chance_ties_fall_as_in_a_fresh_fit():
    X = (s_curve(1500) + 3).astype(np.float32)
    with config_context(memory_limit="2MB"):
        graph = kneighbors_graph(X, 14)
    rows = graph.data.reshape(-1, 14)
    assert (rows[:, 1:] == rows[:, :-1]).any()
    for k in range(6, 15):
        fresh = Isomap(n_neighbors=k, n_landmarks=5).fit(X)
        reused = Isomap(n_neighbors=k, n_landmarks=5, metric="precomputed").fit(graph)
        assert edge_set(reused) == edge_set(fresh)


def test_near_ties_do_not_add_up():
    X = np.c_[np.r_[1000, 1001 + 3e-4 * np.arange(40)]].astype(np.float32)
    graph = kneighbors_graph(X, 40)
    assert_close(graph[[0]].toarray()[0], X[:, 0] - X[0, 0], 5e-4)


def test_other_forms_of_input():
    X = np.pad(ratings(60, 4), ((0, 0), (0, 200)))
    D = cdist(X, X)
    assert_ranks(kneighbors_graph(sp.csr_array(X), 6, n_jobs=1), D, 6)
    for given in (D, pdist(X), kneighbors_graph(X, 11)):
        assert_ranks(kneighbors_graph(given, 6, metric="precomputed"), D, 6)


def test_an_infinite_distance_is_no_neighbor():
    D = np.array([[0, 2, np.inf], [2, 0, 1], [np.inf, 1, 0]])
    graph = kneighbors_graph(D, 2, metric="precomputed")
    assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 1, 3, 4], [1, 2, 0, 1])


@pytest.mark.parametrize(
    ("k", "message"), [(0, "n_neighbors"), (2.5, "n_neighbors"), (120, "n_samples = 120")]
)
def test_a_wrong_count_is_refused(k, message):
    with pytest.raises(ValueError, match=message):
        kneighbors_graph(cloud(), k)


def test_a_graph_that_is_too_large_is_refused():
    with config_context(memory_limit="50MB"), pytest.raises(MemoryError, match="n_neighbors"):
        kneighbors_graph(cloud(5000), 4000)


def test_graph_attribute_is_the_graph_that_was_used(xp):
    X = s_curve(100)
    with pytest.raises(NotFittedError):
        _ = Isomap().graph_
    model = Isomap(n_neighbors=8).fit(xp(X))
    D = cdist(X, X)
    chosen = np.sort(D, axis=1)[:, 8:9] >= D
    assert isinstance(model.graph_, sp.csr_array)
    model.graph_.data[:] = 0
    assert_close(model.graph_.toarray(), D * (chosen | chosen.T), 1e-12)
    assert_close(model.dist_matrix_, dijkstra(model.graph_), 1e-12)


def test_an_old_pickle_has_its_graph():
    paths = list((Path(__file__).parents[1] / "data" / "pickles").glob("format1-isomap*.pkl"))
    assert paths
    for path in paths:
        model = pickle.loads(path.read_bytes())[0]
        assert not model.prune_shortcuts
        assert_close(model.dist_matrix_, dijkstra(model.graph_))
