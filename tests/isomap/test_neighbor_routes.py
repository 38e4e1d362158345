"""Each route of the neighbour search and of joining, against a look at every pair."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from support import cloud
from test_neighbor_properties import heads, nearest, points, ratings, searched

from gpudr import config_context
from gpudr._algorithms.graph.adjacency import undirected
from gpudr._algorithms.graph.connect import connect
from gpudr._algorithms.neighbors import projected
from gpudr._algorithms.neighbors.base import k_neighbors
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._algorithms.neighbors.islands import find_islands
from gpudr._algorithms.neighbors.kdtree import TreeSearch
from gpudr._algorithms.neighbors.select import search_across, search_among, select_search
from gpudr._algorithms.pairwise.points import CrossDistances
from gpudr._kernels.jit import forms
from gpudr._runtime.devices.device import HOST, device_of
from gpudr._runtime.job import job_at
from gpudr._tuning import neighbors as tuning

compiled = pytest.mark.skipif(not forms.numba_compiles(), reason="a route of the compiled kernels")


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def flat(n, d, rank):
    return normal(n, rank) @ normal(rank, d, 1)


def clusters(n, d, count, distance):
    return normal(n, d) + distance * normal(count, d, 1)[np.arange(n) * 7 % count]


def shells(n, d):
    """Concentric circles, which no line separates."""
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False) + 0.01 * normal(n, 1)[:, 0]
    radii = 2.0 ** (np.arange(n) % 3)
    return np.pad(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], ((0, 0), (0, d - 2)))


def with_fill(n, d, fill):
    X = normal(n, d)
    X[::3, 0] = fill
    return X


@compiled
@pytest.mark.parametrize(
    ("X", "metric", "expected"),
    [
        (normal(100, 3), "euclidean", "ProductSearch"),
        (normal(1000, 3), "euclidean", "TreeSearch"),
        (normal(1000, 3), "cityblock", "TreeSearch"),
        (normal(1000, 2), "cosine", "TreeSearch"),
        (normal(1000, 3), "braycurtis", "MetricSearch"),
        (normal(1000, 20), "cosine", "ProductSearch"),
        (normal(1000, 20), "cityblock", "MetricSearch"),
        (normal(10_000, 12), "euclidean", "ProductSearch"),
        (flat(10_000, 12, 2), "euclidean", "TreeSearch"),
        (np.zeros((4000, 256), np.float32), "euclidean", "ProjectedSearch"),
        (sp.random_array((1000, 300), format="csr", rng=0), "euclidean", "MetricSearch"),
    ],
)
def test_the_choice_of_a_search(X, metric, expected):
    assert select_search(points(X, metric).prepared).__name__ == expected


@compiled
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "minkowski"])
@pytest.mark.parametrize("n", [2, 32, 33, 64, 65, 700])
def test_a_tree_of_any_size(metric, n):
    params = {"p": 3} if metric == "minkowski" else {}
    for X in (normal(n, 3), ratings(n, 4), np.c_[np.arange(n, dtype=float)]):
        D = cdist(X, X, metric, **params).round(11)
        prepared = points(X, metric, **params).prepared
        search = TreeSearch(prepared, prepared)
        for k in {1, min(n - 1, 9), n - 1}:
            np.testing.assert_array_equal(heads(k_neighbors(search, k), k), nearest(D, k))
        edges = search.within(2.0)
        np.testing.assert_array_equal(
            np.sort(edges.tails * n + edges.heads), np.flatnonzero(D <= 2)
        )


def with_near_copies(X):
    X[-300:] = X[:300] + 1e-5 * normal(300, X.shape[1], 3)
    return X


FEW_COMPONENTS = {
    "near copies": with_near_copies(flat(1500, 120, 4) + 0.1 * normal(1500, 120, 2)),
    "far from the origin": flat(1500, 120, 4) + 0.1 * normal(1500, 120, 2) + 1e4,
    "too close for integers": flat(1100, 201, 1),
    "many stages": normal(1100, 300) / np.arange(1, 301) ** 0.6,
    "clusters of noise": clusters(1500, 120, 2, 2),
    "ties": (np.random.default_rng(0).random((1100, 200)) < 2 / np.arange(1, 201) ** 1.2) * 1.0,
    "norms of all sizes": flat(1100, 120, 6) * np.geomspace(1e-6, 1e6, 1100)[:, None],
}


@compiled
@pytest.mark.parametrize("name", FEW_COMPONENTS)
@pytest.mark.parametrize("threads", [1, 3])
def test_principal_components_rule_out_no_neighbor(monkeypatch, name, threads):
    monkeypatch.setattr(tuning, "PRUNED_TILE_SIDE", 256)
    monkeypatch.setattr(tuning, "PROBED_ROWS", 1000)
    X = FEW_COMPONENTS[name]
    D = cdist(X, X)
    with job_at(HOST, np.inf, threads), config_context(memory_limit="4MB"):
        prepared = points(X).prepared
        search = projected.ProjectedSearch(prepared, prepared)
        assert search.sketches is not None
        np.testing.assert_array_equal(heads(k_neighbors(search, 7), 7), nearest(D, 7))
        for rows in (np.arange(len(X)), np.arange(5, len(X), 3)):
            index, distances, lower_bounds = search.candidates(rows, 7)
            listed = np.isfinite(distances)
            others = D[rows]
            cells = np.nonzero(listed)[0], index[listed]
            np.testing.assert_allclose(distances[listed], others[cells], 1e-12)
            others[cells] = np.inf
            assert (others.min(axis=1) >= lower_bounds).all()


@compiled
@pytest.mark.parametrize("name", ["far from the origin", "many stages", "clusters of noise"])
def test_pruned_lists_are_proved_with_no_second_pass(name):
    prepared = points(FEW_COMPONENTS[name]).prepared
    found = projected.ProjectedSearch(prepared, prepared).candidates(np.arange(prepared.n), 7)
    assert np.mean(found.distances[:, 6] < found.lower_bounds) > 0.99


@compiled
def test_data_with_no_principal_components_is_not_projected():
    X = normal(800, 120)
    prepared = points(X).prepared
    search = projected.ProjectedSearch(prepared, prepared)
    np.testing.assert_array_equal(heads(k_neighbors(search, 4), 4), nearest(cdist(X, X), 4))
    assert search.sketches is None


@pytest.mark.parametrize(
    ("X", "count"),
    [
        (normal(240, 20), 0),
        (with_fill(240, 20, 99999), 2),
        (clusters(240, 20, 5, 1e3), 5),
        (np.r_[with_fill(237, 20, 99999), 3e4 + normal(3, 20)], 3),
    ],
)
def test_islands_are_searched_one_by_one(xp, monkeypatch, X, count):
    monkeypatch.setattr(tuning, "ISLAND_SAMPLE_ROWS", 80)
    monkeypatch.setattr(tuning, "ISLAND_POINTS", 200)
    D = cdist(X, X)
    with device_of(xp(X)).current():
        prepared = points(xp(X)).prepared
        islands = find_islands(ProductSearch(prepared, prepared))
    assert len(islands) == count
    for members, gap in islands:
        assert 0 < gap <= np.delete(D[members], members, axis=1).min()
    np.testing.assert_array_equal(searched(xp(X), 5), nearest(D, 5))


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_half_the_rows_are_zero(xp, d, metric):
    X = normal(150, d) * (normal(150, 1, 1) > 0)
    new = normal(20, d, 2) * (normal(20, 1, 3) > 0)
    np.testing.assert_array_equal(searched(xp(X), 5, metric), nearest(cdist(X, X, metric), 5))
    with device_of(xp(X)).current():
        fitted = points(xp(X), metric)
        search = search_across(
            CrossDistances(xp(new), fitted.prepared, fitted.dtype, fitted.device)
        )
        found = heads(search.nearest(5), 5)
    np.testing.assert_array_equal(found, nearest(cdist(new, X, metric), 5, own=False))


def test_half_the_sparse_rows_are_empty():
    X = np.pad(cloud(150, 5) * (normal(150, 1, 1) > 0), ((0, 0), (0, 200)))
    np.testing.assert_array_equal(searched(sp.csr_array(X), 5), nearest(cdist(X, X), 5))


def test_lists_grow_with_the_ties_of_a_sample(xp, monkeypatch):
    monkeypatch.setattr(tuning, "PROBED_ROWS", 100)
    X = ratings(200, 12) % 2
    with device_of(xp(X)).current():
        prepared = points(xp(X)).prepared
        search = ProductSearch(prepared, prepared)
        assert search.candidates(np.arange(200), 8).indices.shape[1] > 8 + tuning.BRUTE_SPARE
    np.testing.assert_array_equal(searched(xp(X), 7), nearest(cdist(X, X), 7))


@pytest.mark.parametrize(
    ("X", "metric", "limit"),
    [
        (clusters(200, 3, 20, 50), "euclidean", None),
        (clusters(200, 20, 20, 50), "euclidean", None),
        (clusters(200, 20, 9, 50), "euclidean", "300kB"),
        (clusters(200, 20, 9, 1.5), "euclidean", None),
        (shells(240, 20), "euclidean", None),
        (clusters(200, 20, 20, 50), "cityblock", None),
        (clusters(200, 20, 4, 1e6), "euclidean", None),
        (clusters(50, 3, 5, 50).repeat(4, axis=0), "euclidean", None),
        (with_fill(200, 20, 99999), "euclidean", None),
    ],
)
def test_bridges_are_those_of_the_minimum_spanning_tree(xp, X, metric, limit):
    with device_of(xp(X)).current(), config_context(memory_limit=limit):
        search = search_among(points(xp(X), metric))
        graph = undirected(k_neighbors(search, 4), len(X), np.float64)
        joined, before, after = connect(graph, search)
    count, labels = connected_components(graph)
    assert (before, after) == (count, 1) != (1, 1)
    between = np.full((count, count), np.inf)
    np.minimum.at(between, (labels[:, None], labels), cdist(X, X, metric))
    expected = np.sort(minimum_spanning_tree(between).data)
    np.testing.assert_allclose(np.sort(sp.triu(joined - graph).data), expected, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("distance", "closeness"), [(0, 0), (2, 0), (50, 0.99), (1e5, 0.99)])
def test_pivots_bound_the_distance_from_other_components(xp, dtype, distance, closeness):
    X = clusters(200, 20, 5, distance)
    labels = np.arange(200) * 7 % 5
    with device_of(xp(X)).current():
        prepared = points(xp(X)).prepared
        from_pivots = ProductSearch(prepared, prepared, dtype).exit_bounds()[0]
        for merged in (labels, labels // 2):
            exits = np.where(merged[:, None] == merged, np.inf, cdist(X, X)).min(axis=1)
            bounds = from_pivots(merged)
            assert (closeness * exits <= bounds).all()
            assert (bounds <= exits).all()
