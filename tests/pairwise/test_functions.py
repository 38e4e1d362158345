"""`pairwise_distances`, `shortest_path` and the measures."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist, pdist
from sklearn import manifold
from sklearn.metrics.pairwise import haversine_distances
from support import assert_close, cloud, table

import gpudr
from gpudr import config_context, metrics, pairwise_distances, shortest_path

NAMES = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine", "correlation"]
NAMES += ["braycurtis", "jaccard", "hamming", "canberra", "seuclidean"]


@pytest.mark.parametrize("metric", NAMES)
@pytest.mark.parametrize("d", [6, 90])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_distances_equal_scipys(xp, metric, d, dtype, tolerance):
    X = np.round(cloud(50, d) * 20).astype(dtype)
    params = {"minkowski": {"p": 3}, "seuclidean": {"V": np.arange(1.0, d + 1)}}.get(metric, {})
    expected = (
        cdist(X != 0, X != 0, metric) if metric == "jaccard" else cdist(X, X, metric, **params)
    )
    D = xp.back(pairwise_distances(xp(X), metric=metric, **params))
    assert D.dtype == dtype
    assert_close(D, expected, tolerance)
    assert (D == D.T).all()
    assert (np.diag(D) == 0).all()
    assert_close(pairwise_distances(xp(X[:7]), xp(X), metric, **params), expected[:7], tolerance)


@pytest.mark.parametrize("metric", NAMES[:-1])
@pytest.mark.parametrize("fused_from", [0, np.inf])
@pytest.mark.parametrize("limit", [None, "64kB"])
def test_sparse_distances(metric, fused_from, limit, monkeypatch):
    monkeypatch.setattr("gpudr._kernels.jit.forms.FUSED_PAIRS", fused_from)
    X = sp.random_array((60, 400), density=0.03, format="csr", rng=0)
    expected = pairwise_distances(X.toarray(), metric=metric)
    with config_context(memory_limit=limit):
        assert_close(pairwise_distances(X, metric=metric), expected, 1e-12)
    assert_close(pairwise_distances(X[:5].toarray(), X, metric), expected[:5], 1e-12)
    assert_close(pairwise_distances(X[:5], X.toarray(), metric), expected[:5], 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_near_pairs_keep_their_digits(xp, dtype):
    X = cloud(80, 40)
    X = np.vstack([X, X[:5] + 1e-4 * cloud(5, 40, seed=1), X[:1] + 1e5]).astype(dtype)
    np.testing.assert_allclose(
        xp.back(pairwise_distances(xp(X))), table(X), 1e3 * np.finfo(dtype).eps
    )


def test_other_metrics(xp):
    X = cloud(20, 2) / 2
    assert_close(pairwise_distances(xp(X), metric="haversine"), haversine_distances(X), 1e-12)
    assert_close(
        pairwise_distances(xp(X), metric=lambda a, b: abs(a - b).max()), table(X, "chebyshev")
    )
    assert_close(pairwise_distances(xp([[0, 0], [1, 0]]), metric="cosine"), [[0, 1], [1, 0]])
    with pytest.raises(ValueError, match="Row 1 is constant"):
        pairwise_distances(xp([[1, 2], [0.1, 0.1]]), metric="correlation")
    with pytest.raises(ValueError, match="gave nan for rows"):
        pairwise_distances(xp(X), metric=lambda a, b: np.nan)


@st.composite
def graphs(draw):
    n = draw(st.sampled_from([1, 2, 9, 63, 65, 140]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    edges = rng.random((n, n)) < draw(st.sampled_from([0.5, 1.5, 5])) / n
    if draw(st.booleans()):
        edges[rng.integers(n)] = True  # a hub
    if draw(st.booleans()):
        edges |= np.eye(n, k=1, dtype=bool)  # a long path
    i, j = (ends.astype(np.int32) for ends in np.nonzero(edges))
    weights = rng.integers(0, 3, len(i)) * draw(st.sampled_from([1, rng.lognormal(0, 3, len(i))]))
    return sp.csr_array((weights.astype(float), (i, j)), shape=(n, n))


@pytest.mark.parametrize("method", ["auto", "relax", "hierarchy", "D", "FW"])
@given(graph=graphs(), directed=st.booleans())
def test_paths_equal_scipys(xp, monkeypatch, method, graph, directed):
    if method == "hierarchy":
        monkeypatch.setattr("gpudr._tuning.paths.LEAST_HIERARCHY_WORK", 0)
        method, directed = "relax", False
    expected = csgraph.dijkstra(graph, directed=directed)
    entries = graph.tocoo()
    dense = np.full(graph.shape, np.inf)
    dense[entries.row, entries.col] = entries.data + 1e-300  # a dense zero is no edge
    options = {"method": method, "directed": directed}
    for paths in (shortest_path(graph, **options), xp.back(shortest_path(xp(dense), **options))):
        np.testing.assert_allclose(paths, expected, rtol=1e-13, atol=1e-290)
    some = [-1, 0, 0]
    assert_close(shortest_path(graph, indices=some, **options), expected[some], 1e-13)


def test_path_conventions():
    graph = np.array([[0, 0, 5], [np.nan, 0, 1], [np.inf, 0, 0]])
    assert shortest_path(graph, indices=0).tolist() == [0, np.inf, 5]
    assert shortest_path(np.ma.masked_invalid(graph), indices=0).tolist() == [0, 0, 1]
    assert shortest_path(graph, indices=[]).shape == (0, 3)
    with pytest.raises(ValueError, match="negative weight -5 at row 0, column 2"):
        shortest_path(-graph[:, :].clip(max=9))
    with pytest.raises(ValueError, match="indices must be integers from -3 to 2"):
        shortest_path(graph, indices=[3])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
@pytest.mark.parametrize("limit", [None, "400kB"])
def test_rank_measures_equal_scikit_learns(xp, metric, limit):
    X = cloud(230, 20) + 3
    Y, given = X[:, 1:3], table(X) if metric == "precomputed" else X
    D = table(X, {"precomputed": "euclidean", "manhattan": "cityblock"}.get(metric, metric))
    with config_context(memory_limit=limit):
        trust = metrics.trustworthiness(xp(given), xp(Y), n_neighbors=7, metric=metric)
        continuity = metrics.continuity(xp(given), xp(Y), n_neighbors=7, metric=metric)
    assert trust == pytest.approx(
        manifold.trustworthiness(given, Y, n_neighbors=7, metric=metric), abs=1e-14
    )
    assert continuity == pytest.approx(by_ranks(table(Y), D, 7), abs=1e-14)


def by_ranks(ranking, neighbors, k):
    n, own = len(ranking), np.eye(len(ranking))
    rank = np.argsort(np.argsort(ranking - own, axis=1, kind="stable"), axis=1)
    nearest = np.argsort(neighbors - own, axis=1, kind="stable")[:, 1 : k + 1]
    excess = np.maximum(np.take_along_axis(rank, nearest, axis=1) - k, 0)
    return 1 - 2 * excess.sum() / (n * k * (2 * n - 3 * k - 1))


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_equal_distances_rank_by_index(xp, metric):
    X = np.round(cloud(150, 4))
    expected = by_ranks(table(X, metric), table(X[:, 1:]), 5)
    assert metrics.trustworthiness(xp(X), xp(X[:, 1:]), metric=metric) == pytest.approx(
        expected, abs=1e-14
    )
    assert metrics.trustworthiness(xp(X), xp(X)) == 1


@pytest.mark.parametrize("scale", [1, 1e-25])
def test_stress_and_residual_variance(xp, scale):
    X = cloud(300)
    given, embedded = pdist(X), pdist(X[:, :2])
    X, Y = xp(X * scale), xp(X[:, :2] * scale)
    raw = ((given - embedded) ** 2).sum()
    assert metrics.stress(X, Y) / scale**2 == pytest.approx(raw)
    assert metrics.stress(X, Y, normalized=True) == pytest.approx(
        np.sqrt(raw / (embedded @ embedded))
    )
    assert metrics.residual_variance(X, Y) == pytest.approx(
        1 - np.corrcoef(given, embedded)[0, 1] ** 2
    )


@pytest.mark.parametrize(("p", "dtype"), [(8, np.float32), (200, np.float32), (60, np.float64)])
def test_high_powers_beside_a_far_point(xp, p, dtype):
    X = cloud(30, 20).astype(dtype)
    X[0] *= 1e6
    D = xp.back(pairwise_distances(xp(X), metric="minkowski", p=p))
    assert_close(D[1:, 1:], cdist(X[1:], X[1:], "minkowski", p=p), 1e-5)
    assert_close(D[0, 1:], cdist(X[:1] / 1e6, X[1:] / 1e6, "minkowski", p=p)[0] * 1e6, 1e-5)


@pytest.mark.parametrize("p", [2.5, 4, 5, 6, 7])
def test_whole_and_other_powers(xp, p):
    X = cloud(30)
    assert_close(
        pairwise_distances(xp(X), metric="minkowski", p=p), cdist(X, X, "minkowski", p=p), 1e-12
    )


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "braycurtis", "hamming"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_near_sparse_rows_keep_their_digits(metric, dtype):
    X = sp.random_array((40, 900), density=0.02, rng=0).toarray()
    X = np.vstack([X, X[:5] * (1 + 1e-6), X[:1]]).astype(dtype)
    expected, tolerance = cdist(*[X.astype(float)] * 2, metric), 1e3 * np.finfo(dtype).eps
    for other in (None, sp.csr_array(X)):
        D = pairwise_distances(sp.csr_array(X), other, metric)
        assert D.dtype == dtype
        np.testing.assert_allclose(D, expected, tolerance)


def test_bray_curtis_of_counts(xp):
    X = np.round(np.abs(cloud(30, 70)) * 3)
    expected = cdist(X, X, "braycurtis")
    assert_close(pairwise_distances(xp(X), metric="braycurtis"), expected, 1e-12)
    assert_close(pairwise_distances(sp.csr_array(X), metric="braycurtis"), expected, 1e-12)


@pytest.mark.parametrize("method", ["D", "FW"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_searches_and_pivots_on_many_panels(method, dtype):
    X = cloud(803, 3).astype(dtype)
    model, expected = (gpudr.Isomap(path_method=m, n_neighbors=8).fit(X) for m in (method, "relax"))
    assert_close(model.embedding_, expected.embedding_, 1e-9 if dtype == np.float64 else 1e-4)


def test_sources_that_reach_few_vertices():
    tails = np.arange(1, 900, dtype=np.int32)
    tree = sp.csr_array((1 / tails, (tails, tails // 2)), shape=(900, 900))
    assert_close(shortest_path(tree), csgraph.dijkstra(tree), 1e-13)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_constant_column_is_named(metric):
    with pytest.raises(ValueError, match="Column 1 is constant"):
        pairwise_distances(cloud(d=2) * [1, 0], metric=metric)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_with_nothing_in_common_tie_at_one(layout, dtype):
    X = sp.random_array((60, 100), density=0.04, rng=0, dtype=dtype).toarray()
    X = X[X.any(axis=1)]
    D = pairwise_distances(layout(X), metric="braycurtis")
    assert (D[X @ X.T == 0] == 1).all()
    assert D.max() == 1


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_multiples_are_at_cosine_distance_zero(layout):
    X = np.pad([[1, 2, 3, 5], [3, 6, 9, 15], [0, 0, 0, 0]], ((0, 0), (0, 200)))
    D = pairwise_distances(layout(X), metric="cosine")
    assert D[0, 1] == 0
    assert D[2].tolist() == pytest.approx([1, 1, 0])


@pytest.mark.parametrize(
    "params", [{}, {"metric": "sqeuclidean"}, {"metric": "minkowski", "p": 30}]
)
@pytest.mark.parametrize(("size", "dtype"), [(1e150, float), (1e-150, float), (1e3, np.float32)])
def test_points_far_beyond_the_others(xp, params, size, dtype):
    size = size if params.get("metric") == "sqeuclidean" or size == 1e3 else size**1.5
    D = xp.back(pairwise_distances(xp([[size, 0]], dtype), xp([[0, 0]], dtype), **params))
    expected = size**2 if params.get("metric") == "sqeuclidean" else size
    np.testing.assert_allclose(D, [[expected]], 1e-6)


def test_an_empty_sparse_matrix():
    assert not pairwise_distances(sp.csr_array((5, 100)), metric="manhattan").any()
