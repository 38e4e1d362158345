"""Neighbours, graphs and ranks against exact references, with ties, duplicates and outliers."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from distance_references import FILLS, PATTERNS, filled, reference
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from support import assert_close, cloud

from gpudr import Isomap, config_context, metrics
from gpudr._algorithms.neighbors.base import k_neighbors
from gpudr._algorithms.neighbors.points import PointSearch
from gpudr._algorithms.neighbors.select import search_across, search_among, select_search
from gpudr._algorithms.pairwise.metrics import read_metric
from gpudr._algorithms.pairwise.points import CrossDistances, PointDistances
from gpudr._runtime.devices.device import device_of, dtype_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(connected components|have no neighbor)")

# Units, origin and dtype, in all of which the ratings' ties are lost in rounding.
FRAMES = [(0.1, 0, "f8"), (0.1, 100, "f8"), (0.1, 0, "f4"), (0.3, 100, "f4"), (1e-21, 0, "f4")]


def ratings(n, d, seed=0):
    return np.random.default_rng(seed).integers(1, 6, (n, d)).astype(float)


def points(X, metric="euclidean", **params):
    return PointDistances(X, read_metric(metric, params), dtype_of(X), device_of(X))


def nearest(D, k, own=True):
    """Each row's neighbours as a rising list. `D` must hold its ties exactly."""
    order = np.argsort(np.where(np.eye(len(D)), -1, D) if own else D, axis=1, kind="stable")
    return np.sort(order[:, own : k + own], axis=1)


def searched(X, k, metric="euclidean", **params):
    """As `nearest`, by the library's search."""
    with device_of(X).current():
        return heads(k_neighbors(search_among(points(X, metric, **params)), k), k)


def heads(edges, k):
    return np.sort(edges.heads.reshape(-1, k), axis=1)


def rank_measure(ranking, neighbors, k):
    n = len(ranking)
    rank = np.argsort(np.argsort(np.where(np.eye(n), -1, ranking), axis=1, kind="stable"), axis=1)
    excess = np.maximum(np.take_along_axis(rank, nearest(neighbors, k), axis=1) - k, 0)
    return 1 - 2 * excess.sum() / (n * k * (2 * n - 3 * k - 1))


def edge_set(model):
    graph = model._model.graph.tocoo()
    return set(zip(graph.row.tolist(), graph.col.tolist(), strict=True))


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "minkowski"])
@pytest.mark.parametrize("d", [4, 5, 13])
def test_huge_values_hide_no_neighbor(xp, metric, d):
    """Rows are compared where the k-th distance is of ordinary size, so cannot be tied."""
    params = {"p": 3} if metric == "minkowski" else {}
    for case, pattern in enumerate(PATTERNS):
        dtype, fill = FILLS[(case + d) % len(FILLS)]
        X = filled(cloud(60, d).astype(dtype), pattern, fill)
        D = reference(X, X, metric, **params)
        found = searched(xp(X), 5, metric, **params)
        ordinary = np.sort(D, axis=1)[:, 5] < 1e3
        np.testing.assert_array_equal(found[ordinary], nearest(D, 5)[ordinary])


@pytest.mark.parametrize(("dtype", "fill"), FILLS)
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_huge_values_hide_no_sparse_neighbor(dtype, fill, metric):
    for pattern in ("cell", "many cells", "constant column", "stamps"):
        X = np.pad(filled(cloud(50).astype(dtype), pattern, fill), ((0, 0), (0, 200)))
        expected = nearest(reference(X, X, metric), 4)
        np.testing.assert_array_equal(searched(sp.csr_array(X), 4, metric), expected)


@pytest.mark.parametrize(("dtype", "fill"), FILLS)
@pytest.mark.parametrize("d", [3, 20, 200])
def test_huge_new_rows_hide_no_neighbor(dtype, fill, d):
    X, new = cloud(80, d).astype(dtype), filled(cloud(12, d, 1).astype(dtype), "many cells", fill)
    if d == 200:
        X, new = (A * (np.arange(d) < 8) for A in (X, new))
    fitted = points(sp.csr_array(X) if d == 200 else X)
    cross = CrossDistances(new, fitted.prepared, fitted.dtype, fitted.device)
    found = heads(search_across(cross).nearest(4), 4)
    # From so far, all the points are equally distant.
    np.testing.assert_array_equal(found, nearest(reference(new, X), 4, own=False))


@pytest.mark.parametrize(("dtype", "fill"), FILLS)
@pytest.mark.parametrize("pattern", ["cell", "first row", "many cells", "constant column"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_rank_measures_beside_huge_values(dtype, fill, pattern, metric):
    X = filled(cloud(70, 15).astype(dtype), pattern, fill)
    Y = cloud(70, 15)[:, 1:3]
    D, E = reference(X, X, metric), cdist(Y, Y)
    assert metrics.trustworthiness(X, Y, metric=metric) == pytest.approx(rank_measure(D, E, 5))
    assert metrics.continuity(X, Y, metric=metric) == pytest.approx(rank_measure(E, D, 5))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("d", [3, 6, 40])
def test_ties_go_to_the_lower_index_in_any_units(xp, metric, d):
    X = ratings(120, d)
    expected = nearest(cdist(X, X, metric), 6)
    for unit, origin, dtype in FRAMES:
        found = searched(xp(X * unit + origin, dtype), 6, metric)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "braycurtis", "canberra", "hamming"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ties_under_other_metrics(metric, dtype):
    X = ratings(200, 6)
    X = X[np.ptp(X, axis=1) > 0]
    origin = 3 if metric == "correlation" else 0
    found = searched((X * 0.1 + origin).astype(dtype), 6, metric)
    np.testing.assert_array_equal(found, nearest(cdist(X, X, metric).round(11), 6))


@pytest.mark.parametrize(("n", "d"), [(760, 6), (760, 7), (1100, 30)])
@pytest.mark.parametrize("limit", [None, "2MB"])
def test_ties_and_duplicates_among_many_points(n, d, limit):
    X = ratings(n, d)
    X[200:400] = X[50]
    expected = nearest(cdist(X, X), 7)
    with config_context(memory_limit=limit):
        found = searched((X * 0.1 + 100).astype(np.float32), 7)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize(("dtype", "gap"), [("f4", 1e-5), ("f8", 1e-11)])
@pytest.mark.parametrize("constant", [0, 9999, 1.7e12])
def test_what_rounding_cannot_explain_is_no_tie(xp, d, dtype, gap, constant):
    X = np.zeros((30, d))
    X[1:, 0] = 1 + gap * np.arange(29)[::-1]
    X[:, 1] = constant
    assert searched(xp(X, dtype), 3)[0].tolist() == [27, 28, 29]


def test_whole_numbers_at_the_limit_of_float32_stay_apart():
    X = np.c_[1e7 + np.arange(50)].astype(np.float32)
    np.testing.assert_array_equal(searched(X, 4), nearest(cdist(X, X), 4))


@pytest.mark.parametrize("given", ["points", "sparse points", "table", "graph"])
@pytest.mark.parametrize("d", [3, 6])
@pytest.mark.parametrize("rule", ["many neighbors", "one neighbor", "radius", "small radius"])
def test_isomap_is_indifferent_to_units_and_origin(given, d, rule):
    """The graphs of one neighbour and of a small radius are split, so bridges are compared too."""
    X, new = ratings(90, d), ratings(15, d, seed=1)
    k, radius = {"many neighbors": (7, None), "one neighbor": (1, None)}.get(rule, (None, 3))
    radius = 1 if rule == "small radius" else radius

    def fit(unit, origin, dtype):
        A, B = X * unit + origin, new * unit + origin
        if given in ("table", "graph"):
            A, B = cdist(A, A), cdist(B, A)
        A, B = A.astype(dtype), B.astype(dtype)
        if given == "graph":  # with the zeros stored
            A, B = (sp.csr_array((M.ravel(), np.nonzero(M > -1)), M.shape) for M in (A, B))
        if given == "sparse points":
            A, B = (sp.csr_array(np.pad(M, ((0, 0), (0, 200)))) for M in (A, B))
        metric = "euclidean" if "points" in given else "precomputed"
        model = Isomap(n_neighbors=k, radius=radius and radius * unit, metric=metric).fit(A)
        Y, placed = (Z.astype(float) / unit for Z in (model.embedding_, model.transform(B)))
        return edge_set(model), cdist(placed, Y)

    edges, expected = fit(1, 0, "f8")
    for frame in FRAMES:
        found, placed = fit(*frame)
        assert found == edges
        assert_close(placed, expected, 1e-3)


@pytest.mark.parametrize("d", [3, 8])
@pytest.mark.parametrize("n", [14, 100])
def test_tied_bridges_are_the_spanning_trees_lowest(xp, d, n):
    X = np.unique(ratings(n, d), axis=0)
    X = np.random.default_rng(0).permutation(X)
    i, j = np.indices((len(X), len(X)))
    order = cdist(X, X, "sqeuclidean") * 1e6 + np.minimum(i, j) * 1e3 + np.maximum(i, j)
    tree = minimum_spanning_tree(order * (i != j))
    expected = set(zip(*(ends.tolist() for ends in (tree + tree.T).nonzero()), strict=True))
    model = Isomap(n_neighbors=None, radius=0.0).fit(xp(X * 0.1 + 100))
    assert edge_set(model) == expected


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "precomputed"])
def test_tied_ranks_in_any_units(xp, metric):
    X = ratings(100, 8)
    D, Y = cdist(X, X, metric.replace("precomputed", "euclidean")), X[:, :3]
    expected = rank_measure(D, cdist(Y, Y), 5), rank_measure(cdist(Y, Y), D, 5)
    for unit, origin, dtype in FRAMES[1:4]:
        moved = X * unit + origin
        given = xp(cdist(moved, moved) if metric == "precomputed" else moved, dtype)
        found = [
            measure(given, xp(moved[:, :3]), metric=metric)
            for measure in (metrics.trustworthiness, metrics.continuity)
        ]
        assert found == pytest.approx(expected, abs=1e-14)


def test_rounding_below_zero_ties_with_zero(xp):
    X = ratings(60, 1)
    D = cdist(X, X)
    noise = np.triu(np.random.default_rng(0).integers(0, 3, D.shape), 1) * -1e-16
    noisy, Y = D + (noise + noise.T) * (D == 0), cloud(60, 2)
    for measure in (metrics.trustworthiness, metrics.continuity):
        expected = measure(D, Y, metric="precomputed")
        assert measure(xp(noisy), xp(Y), metric="precomputed") == expected


@pytest.mark.parametrize("measure", [metrics.trustworthiness, metrics.continuity])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_rank_measures_of_duplicates_take_little_memory(measure, metric):
    X = cloud(1200, 20)
    X[:600] = 0
    Y = X[:, :2]
    D, E = cdist(X, X, metric), cdist(Y, Y)
    expected = rank_measure(*((D, E) if measure is metrics.trustworthiness else (E, D)), 8)
    assert measure(X, Y, n_neighbors=8, metric=metric) == pytest.approx(expected, abs=1e-14)
    assert peak_bytes(lambda: measure(X, Y, n_neighbors=8, metric=metric)) < 50e6


@pytest.mark.parametrize("d", [3, 30])
def test_a_search_holds_few_copies_of_a_point(d):
    sizes = []

    def select(prepared):
        sizes.append(prepared.n)
        return select_search(prepared)

    prepared = points(np.repeat(cloud(4, d), 5000, axis=0)).prepared
    found = heads(k_neighbors(PointSearch(prepared, prepared, select), 3), 3)
    assert found[-1].tolist() == [15000, 15001, 15002]
    assert sizes == [16]


@pytest.mark.parametrize("d", [2, 20])
def test_a_dense_cluster_cannot_hide_from_the_size_check(d):
    X = cloud(4000, d) * 1e-3
    X[::250] = cloud(16, d, seed=1) * 1e3  # lonely, and just where a sample would look

    def fit():
        with config_context(memory_limit="50MB"), pytest.raises(MemoryError, match="memory_limit"):
            Isomap(n_neighbors=None, radius=1.0).fit(X)

    fit()
    assert peak_bytes(fit) < 50e6
