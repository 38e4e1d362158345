import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import kneighbors_graph
from support import assert_close, cloud, s_curve, table

import gpudr
from gpudr import Isomap

split = pytest.mark.filterwarnings("ignore:The number of connected components")


def knn_graph(D, k):
    """Which pairs are edges, by brute force, with ties to the lower index."""
    order = np.argsort(D - np.eye(len(D)), axis=1, kind="stable")[:, 1 : k + 1]
    chosen = np.zeros(D.shape, bool)
    np.put_along_axis(chosen, order, True, axis=1)
    return chosen | chosen.T


@pytest.mark.parametrize("method", ["auto", "relax", "D", "FW"])
@pytest.mark.parametrize("graph", [{"n_neighbors": 8}, {"n_neighbors": None, "radius": 0.9}])
def test_equals_scikit_learn(xp, method, graph):
    X, new = s_curve(), s_curve(20, seed=1)
    ours, theirs = Isomap(path_method=method, **graph), manifold.Isomap(**graph)
    assert_close(xp.back(ours.fit_transform(xp(X))), theirs.fit_transform(X))
    assert_close(xp.back(ours.transform(xp(new))), theirs.transform(new))
    assert_close(xp.back(ours.dist_matrix_), theirs.dist_matrix_, 1e-12)
    assert_close(xp.back(ours.eigenvalues_), theirs.kernel_pca_.eigenvalues_, 1e-9)
    assert ours.reconstruction_error() == pytest.approx(theirs.reconstruction_error())
    geodesics = squareform(theirs.dist_matrix_, checks=False)
    r = [np.corrcoef(geodesics, pdist(theirs.embedding_[:, :k]))[0, 1] for k in (1, 2)]
    assert_close(xp.back(ours.residual_variance()), 1 - np.square(r), 1e-5)


@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize(
    "options", [{"p": 1}, {"p": 3}, {"metric": "cosine"}, {"metric": "canberra"}]
)
def test_metrics(xp, d, options):
    X, new = cloud(d=d), cloud(5, d, seed=1)
    ours = Isomap(n_neighbors=12, **options).fit(xp(X))
    theirs = manifold.Isomap(n_neighbors=12, **options).fit(X)
    assert_close(ours.embedding_, theirs.embedding_)
    assert_close(ours.transform(xp(new)), theirs.transform(new))


@pytest.mark.parametrize("limit", [None, "12MB"])
@pytest.mark.parametrize("data", ["roll", "cloud"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 1e-3)])
def test_large_enough_for_the_fast_paths(limit, data, dtype, tolerance):
    """The eigenvalue equation, on rows that SciPy finds in a graph that scikit-learn builds."""
    X = make_swiss_roll(3001, random_state=0)[0] if data == "roll" else cloud(3001, 40)
    X = X.astype(dtype)
    with gpudr.config_context(memory_limit=limit):
        model = Isomap(n_neighbors=10).fit(X)
        assert_close(model.transform(X[:70]), model.embedding_[:70], tolerance)
    graph = kneighbors_graph(X.astype(float), 10, mode="distance")
    image = dijkstra(graph, directed=False, indices=np.arange(40)) ** 2 @ model.embedding_ / -2
    expected = model.embedding_[:40] * model.eigenvalues_
    assert_close(image - image.mean(axis=0), expected - expected.mean(axis=0), tolerance)


@split
@pytest.mark.parametrize("d", [2, 30])
@pytest.mark.parametrize("given", ["points", "table", "sparse", "manhattan"])
def test_ties_go_to_the_lower_index(xp, d, given):
    X = np.random.default_rng(0).integers(0, 3 if d > 2 else 9, (150, d)).astype(float)
    X[100:130] = X[7]
    D = table(X, "cityblock" if given == "manhattan" else "euclidean")
    metric = {"table": "precomputed", "manhattan": "manhattan"}.get(given, "euclidean")
    data = xp(D) if given == "table" else sp.csr_array(X) if given == "sparse" else xp(X)
    graph = Isomap(n_neighbors=9, metric=metric).fit(data)._model.graph.tocoo()
    found, expected = np.zeros(D.shape, bool), knn_graph(D, 9)
    found[graph.row, graph.col] = True
    assert (found | ~expected).all()
    assert (found & ~expected).sum() == 2 * (connected_components(expected)[0] - 1)


def test_neighbours_within_tight_far_clusters(xp):
    """float32 products cannot tell these apart."""
    X = cloud(200, 20) * 1e-4 + np.repeat([[0], [1e3]], 100, axis=0)
    with pytest.warns(UserWarning, match="is 2 > 1"):
        model = Isomap(n_neighbors=6, n_components=1).fit(xp(X))
    expected = dijkstra(table(X[:100]) * knn_graph(table(X[:100]), 6))
    assert_close(xp.back(model.dist_matrix_)[:100, :100], expected, 1e-9)


def test_duplicates(xp):
    line = [0, 1, 2.1, 3.3, 3.3, 3.3]
    model = Isomap(n_neighbors=2, n_components=1).fit(xp(np.c_[line]))
    assert_close(xp.back(model.dist_matrix_)[0], line, 1e-12)


def test_a_split_graph_is_joined_by_its_spanning_tree(xp):
    angle = (np.arange(5)[:, None] + [0, 0.05, 0.11]).ravel()
    X = xp(np.c_[np.cos(angle), np.sin(angle)])
    with pytest.warns(UserWarning, match=r"is 5 > 1.*spanning tree"):
        model = Isomap(n_neighbors=2, n_components=1).fit(X)
    # Five chords across the parts, and four between them.
    assert xp.back(model.dist_matrix_)[0, -1] == pytest.approx(
        10 * np.sin(0.055) + 8 * np.sin(0.445)
    )
    with pytest.raises(ValueError, match=r"is 5 > 1\. Increase n_neighbors"):
        Isomap(n_neighbors=2, disconnected="raise").fit(X)


@split
@pytest.mark.parametrize("d", [2, 25])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_many_parts(xp, d, metric):
    X = cloud(300, d)
    model = Isomap(n_neighbors=None, radius=0.0, metric=metric)
    model.fit(xp(table(X) if metric == "precomputed" else X))
    assert_close(
        model.dist_matrix_, dijkstra(minimum_spanning_tree(table(X)), directed=False), 1e-12
    )


def test_a_graph_as_input():
    path = sp.diags_array([np.ones(7), np.ones(7)], offsets=[-1, 1])
    model = Isomap(n_neighbors=None, n_components=1, metric="precomputed").fit(path)
    assert model.dist_matrix_[0, -1] == 7
    with pytest.raises(ValueError, match="no edge to join them"):
        model.fit(sp.block_diag([path, path]))


@pytest.mark.parametrize("include_self", [False, True])
def test_a_neighbour_graph_equals_its_points(include_self):
    X, new = s_curve(), s_curve(9, seed=1)
    graph = kneighbors_graph(X, 12, mode="distance", include_self=include_self)
    model, expected = (
        Isomap(n_neighbors=8, metric="precomputed").fit(graph),
        Isomap(n_neighbors=8).fit(X),
    )
    assert_close(model.embedding_, expected.embedding_)
    for rows in (cdist(new, X), sp.csr_array(cdist(new, X))):
        assert_close(model.transform(rows), expected.transform(new))


def test_out_of_reach(xp):
    X, far = np.c_[np.arange(9.0)], xp([[20.0], [4.5]])
    model = Isomap(n_neighbors=None, radius=1, n_components=1).fit(xp(X))
    with pytest.warns(UserWarning, match="joined to its nearest"):
        assert_close(model.transform(far), [[-16], [-0.5]])
    with pytest.raises(ValueError, match="first row 0, have no neighbor"):
        model.set_params(disconnected="raise").fit(xp(X)).transform(far)


def test_an_exact_fit_has_no_error(xp):
    model = Isomap(n_neighbors=29).fit(xp(cloud(30, 2)))
    assert model.reconstruction_error() < 1e-14
    assert xp.back(model.residual_variance())[1] < 1e-14


def test_far_from_the_origin(xp):
    X = np.random.default_rng(0).normal(size=(60, 20))
    assert_close(Isomap().fit_transform(xp(X + 1e8)), Isomap().fit_transform(X))


@pytest.mark.parametrize("limit", [None, "160kB"])
def test_landmarks(xp, limit):
    X = s_curve(400)
    exact = Isomap(n_neighbors=8).fit(X)
    assert_close(Isomap(n_neighbors=8, n_landmarks=400).fit_transform(xp(X)), exact.embedding_)
    with gpudr.config_context(memory_limit=limit):
        model = Isomap(n_neighbors=8, n_landmarks=60).fit(xp(X))
        assert_close(model.transform(xp(X)), xp.back(model.embedding_))
    assert_close(pdist(xp.back(model.embedding_)), pdist(exact.embedding_), 0.05)
    assert_close(model.eigenvalues_, exact.eigenvalues_, 0.05)
    assert xp.back(model.residual_variance())[1] < 0.02


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_points_in_many_tiles(metric):
    X = sp.random_array((1100, 300), density=0.04, format="csr", rng=0)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    ours, dense = (Isomap(metric=metric).fit(points) for points in (X, X.toarray()))
    assert_close(ours.embedding_, dense.embedding_)
    assert_close(ours.transform(X[:800]), dense.embedding_[:800])
