import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph
from support import assert_close, cloud, table

import gpudr
from gpudr import MDS, metrics

LAYOUT = {"metric": "shortest_path", "weighting": "elastic"}


def neighbors(n=60):
    """Directed, and with lengths."""
    return sp.csr_array(kneighbors_graph(cloud(n, 3), 5, mode="distance"))


@pytest.mark.parametrize("scale", [1, 1e-100])
def test_a_graph_is_fitted_as_its_table_of_paths(xp, scale):
    graph = neighbors(40)
    paths = squareform(shortest_path(graph, directed=False), checks=False)
    given = xp(graph.toarray() * scale)
    model = MDS(**LAYOUT).fit(given)
    Y = xp.back(model.embedding_)
    assert model.stress_ == pytest.approx(np.sum((pdist(Y / scale) / paths - 1) ** 2))
    assert metrics.stress(given, xp(Y), **LAYOUT) == pytest.approx(model.stress_)
    by_table = MDS(metric="precomputed").fit(paths, weights=paths**-2)
    assert model.stress_ == pytest.approx(by_table.stress_, 1e-3)
    assert_close(xp.back(model.dissimilarity_matrix_) / scale, squareform(paths))


def test_a_tree_is_untangled_and_keeps_its_names():
    tree = nx.relabel_nodes(nx.balanced_tree(3, 4), "v{}".format)
    model = MDS(**LAYOUT).fit(tree)
    assert model.sample_names_.tolist() == list(tree)
    random = MDS(init="random", n_init=5, random_state=0, **LAYOUT).fit(tree)
    assert model.stress_ < 1.001 * random.stress_


def test_new_vertices_come_with_their_edges():
    graph = neighbors()
    model = pickle.loads(pickle.dumps(MDS(**LAYOUT).fit(graph)))
    edges = sp.csr_array(([0.2, 0.3, 0.1], ([0, 0, 1], [0, 9, 1])), shape=(2, 60))
    paths = shortest_path(graph, directed=False)
    by_table = MDS(metric="precomputed", weighting="elastic").fit(paths)
    expected = by_table.transform([np.minimum(0.2 + paths[0], 0.3 + paths[9]), 0.1 + paths[1]])
    assert_close(model.transform(edges), expected, 1e-4)
    assert_close(model.transform(edges.toarray()), expected, 1e-4)
    with pytest.raises(ValueError, match="row 0 has no edge"):
        model.transform(sp.csr_array((1, 60)))


@pytest.mark.parametrize("n_landmarks", [None, 15])
@pytest.mark.parametrize("absent", [0, np.nan, np.inf])
def test_the_fitted_graph_comes_back_as_its_map(xp, absent, n_landmarks):
    graph = np.triu(neighbors(30).toarray()) + np.eye(30, k=1)  # the last row has no edge
    graph = xp(np.where(graph > 0, graph, absent))
    model = MDS(n_landmarks=n_landmarks, n_init=1, **LAYOUT).fit(graph)
    assert_close(xp.back(model.transform(graph)), xp.back(model.embedding_), 1e-12)


@pytest.mark.parametrize("k", [None, 6])
def test_so_does_that_of_isomap(k):
    graph = gpudr.kneighbors_graph(cloud(60, 3), 9)
    model = gpudr.Isomap(n_neighbors=k, metric="precomputed").fit(graph)
    assert_close(model.transform(graph), model.embedding_)


def test_a_new_vertex_may_share_only_a_number_with_a_fitted_one():
    model = MDS(**LAYOUT).fit(nx.path_graph([1, 2, 3, 4]))
    beyond = model.transform(pd.DataFrame([[0, 0, 0, 1.5]], [1], [1, 2, 3, 4]))
    assert_close(cdist(beyond, model.embedding_), [[4.5, 3.5, 2.5, 1.5]])


GRAPH_MODELS = [
    MDS(1, **LAYOUT),
    gpudr.Isomap(n_neighbors=None, n_components=1, metric="precomputed"),
]


@pytest.mark.parametrize("model", GRAPH_MODELS)
def test_only_the_fitted_list_of_edges_has_a_row_for_both_ends(model):
    edges = pd.DataFrame([(0, 1, 1.0), (2, 1, 2.0), (2, 3, 0.5), (4, 3, 1.0)])
    model = clone(model)
    Y = model.fit_transform(edges)
    assert_close(table(Y), table(np.array([[0], [1], [3], [3.5], [4.5]])))
    assert_close(model.transform(edges), Y)
    numbered_afresh = model.transform(pd.DataFrame([(0, 4, 2.0), (1, 4, 3.0)]))
    assert_close(cdist(numbered_afresh, Y[:1]), [[6.5], [7.5]])


def test_isomap_takes_its_fitted_list_of_pairs():
    i, j = np.triu_indices(30, 1)
    pairs = pd.DataFrame({"i": i, "j": j, "distance": table(cloud(30))[i, j]})
    model = gpudr.Isomap(n_neighbors=6, metric="precomputed").fit(pairs)
    assert_close(model.transform(pairs), model.embedding_)


def test_a_vertex_is_known_by_its_name():
    tree = nx.relabel_nodes(nx.balanced_tree(2, 3), "v{}".format)
    model = MDS(**LAYOUT).set_output(transform="pandas")
    Y = model.fit_transform(tree)
    model = pickle.loads(pickle.dumps(model))
    assert_close(model.transform(list(tree.edges)).loc[Y.index], Y, 1e-12)
    tree.add_edge("new", "v6")  # with the same edges as the leaf v14
    grown = model.transform(tree)
    assert_close(grown.loc[Y.index], Y, 1e-12)
    assert np.linalg.norm(grown.loc["new"] - Y.loc["v14"]) > 0.1
    assert_close(model.transform([("new", "v6")]), grown.loc[["new"]])


@pytest.mark.parametrize("form", [list, pd.DataFrame, lambda edges: pd.DataFrame(edges).map(int)])
def test_edges_without_lengths_have_length_one(form):
    edges = form([("0", "1"), ("1", "2"), ("2", "3"), ("3", "4")])
    line = table(np.arange(5.0)[:, None])
    assert_close(gpudr.shortest_path(edges, directed=False), line)
    isomap = gpudr.Isomap(n_neighbors=None, n_components=1, metric="precomputed")
    for model in (MDS(**LAYOUT), isomap):
        assert_close(table(model.fit_transform(edges)), line)


def test_pairs_without_distances_are_no_table():
    with pytest.raises(ValueError, match="pairs without distances"):
        MDS(metric="precomputed").fit([("a", "b"), ("b", "c")])
    with pytest.raises(ValueError, match="vertices are numbers must be a frame"):
        MDS(**LAYOUT).fit([(0, 1), (1, 2), (2, 3)])


def test_new_vertices_keep_to_the_memory_limit():
    graph = neighbors(2600)
    model = MDS(n_landmarks=30, n_init=1, backend="numpy", **LAYOUT).fit(graph)
    expected = model.transform(graph[:200])  # loads the kernels
    with gpudr.config_context(memory_limit="8MB"):
        tracemalloc.start()
        Y = model.transform(graph[:200])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8e6
    assert_close(Y, expected)


def test_what_is_no_connected_graph_is_refused():
    with pytest.raises(ValueError, match=r"2 connected components.*'a' and row 'c'"):
        MDS(**LAYOUT).fit(nx.Graph(["ab", "cd"]))
    with pytest.raises(ValueError, match="must be a graph"):
        MDS(**LAYOUT).fit(cloud())


def test_a_parameter_of_the_paths_is_not_ignored():
    with pytest.raises(ValueError, match=r"no parameters.*weight"):
        MDS(metric_params={"weight": "length"}, **LAYOUT).fit(neighbors())


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_landmarks_recover_a_plane(xp, metric):
    X, new = cloud(80, 2), cloud(3, 2, seed=1)
    given, rows = (X, new) if metric == "euclidean" else (table(X), cdist(new, X))
    model = MDS(metric=metric, n_landmarks=10).fit(xp(given))
    Y = xp.back(model.embedding_)
    assert_close(pdist(Y), pdist(X))
    assert xp.back(model.stress_per_point_).shape == (80,)
    assert_close(cdist(pickle.loads(pickle.dumps(model)).transform(rows), Y), cdist(new, X))


@pytest.mark.parametrize(
    "options", [{}, {"metric_mds": False}, {"transformation": "spline"}, LAYOUT]
)
def test_landmarks_cost_little_stress(options):
    X = neighbors(300) if options is LAYOUT else cloud(300)
    Y = MDS(n_landmarks=150, n_init=1, **options).fit_transform(X)
    exact = MDS(n_init=1, normalized_stress=True, **options).fit(X).stress_
    assert metrics.stress(X, Y, normalized=True, **options) < 1.1 * exact


def test_transform_repeats_a_fit_with_landmarks():
    """Many of these points have several minima."""
    X = load_digits().data[:400]
    model = MDS(n_landmarks=10).fit(X)
    assert_close(model.transform(X), model.embedding_, 1e-2)


@pytest.mark.parametrize("n_landmarks", [None, 20])
@pytest.mark.parametrize("metric", ["hamming", "precomputed"])
def test_transform_repeats_a_fit_of_ties(xp, metric, n_landmarks):
    X = np.random.default_rng(0).integers(0, 2, (60, 6)).astype(float)
    given = xp(X if metric == "hamming" else table(X, "hamming"))
    model = MDS(metric=metric, metric_mds=False, n_init=1, n_landmarks=n_landmarks).fit(given)
    Y = xp.back(model.embedding_)
    assert_close(xp.back(model.transform(given)), Y, 1e-5)
    assert table(Y)[table(X) == 0].max() < 1e-9


def test_transform_repeats_a_weighted_fit():
    X = cloud(30)
    model = MDS().fit(X, weights=table(cloud(30, seed=1)) ** 4)
    assert_close(model.transform(X), model.embedding_, 1e-12)


def test_zero_distances_to_two_places_put_a_point_on_neither():
    model = MDS(1, metric="precomputed").fit(table(np.array([[-1.0], [1], [9]])))
    (place,) = model.transform([[0, 0, 9]])
    assert_close(place, model.embedding_[:2].mean(axis=0))


def test_landmarks_take_linear_memory_and_no_weights():
    X, model = cloud(30_000), MDS(n_landmarks=20, metric_mds=False, n_init=1, backend="numpy")
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    with pytest.raises(ValueError, match="n_landmarks cannot be used with weights"):
        model.fit(X[:30], weights=np.ones((30, 30)))
    assert_close(MDS(n_landmarks=30).fit_transform(X[:30]), MDS().fit_transform(X[:30]), 0)


def test_errors_with_landmarks_name_the_row_and_the_cause():
    X = pd.DataFrame(cloud(40), [f"s{at}" for at in range(40)])
    X.iloc[17, 0] = 1e20
    with pytest.raises(ValueError, match="row 's17' has distances"):
        MDS(n_landmarks=30, transformation="spline").fit(X)
    chain = np.where(table(np.arange(40.0)[:, None]) > 1, np.nan, 1 - np.eye(40))
    with pytest.raises(ValueError, match=r"row \d+ has no known distance to a landmark"):
        MDS(metric="precomputed", n_landmarks=5).fit(chain)
    with pytest.raises(ValueError, match="do not connect the landmarks"):
        MDS(metric="precomputed", n_landmarks=38).fit(chain)
