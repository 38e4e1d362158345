"""Graphs as input: no edge is lost, and none can lead a kernel astray."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from sklearn.neighbors import kneighbors_graph
from support import assert_close, cloud, s_curve, table

import gpudr
from gpudr import Isomap, shortest_path
from gpudr._algorithms.graph.adjacency import as_matrix, undirected
from gpudr._algorithms.neighbors.base import Edges

METHODS = ["auto", "relax", "D", "FW"]


def lattice(side, seed=0):
    """Each edge once, with a random length."""
    steps = sp.diags_array(np.ones(side - 1), offsets=1)
    graph = sp.csr_array(sp.kronsum(steps, steps))
    graph.eliminate_zeros()
    graph.data = np.random.default_rng(seed).uniform(0.1, 1, graph.nnz)
    return graph


def test_no_n_neighbors_keeps_every_edge():
    graph = lattice(7)
    model = Isomap(n_neighbors=None, metric="precomputed").fit(graph)
    paths = dijkstra(graph, directed=False)
    assert_close(model.dist_matrix_, paths, 1e-13)
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        for rows in (paths[:5], sp.csr_array((np.zeros(5), (range(5), range(5))), (5, 49))):
            assert_close(fitted.transform(rows), model.embedding_[:5])


@pytest.mark.parametrize("include_self", [False, True])
def test_rows_with_too_few_edges_are_refused(include_self):
    graph = kneighbors_graph(
        s_curve(), 9 + include_self, mode="distance", include_self=include_self
    )
    model = Isomap(n_neighbors=9, metric="precomputed").fit(graph)
    with pytest.raises(ValueError, match=r"row 0 has 9\. Use n_neighbors=None"):
        Isomap(n_neighbors=10, metric="precomputed").fit(graph)
    with pytest.raises(ValueError, match=r"row 0 has 1\. Use n_neighbors=None"):
        model.transform(sp.eye_array(2, 200))


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_the_shortest_of_parallel_edges_counts(layout):
    graph = lattice(5)
    lengths = np.c_[graph.data + 2, graph.data, graph.data + 1].ravel()
    tripled = sp.csr_array((lengths, graph.indices.repeat(3), 3 * graph.indptr), graph.shape)
    tripled = tripled.asformat(layout)
    assert_close(shortest_path(tripled), dijkstra(graph), 1e-13)
    model = Isomap(n_neighbors=None, metric="precomputed").fit(tripled)
    assert_close(model.dist_matrix_, dijkstra(graph, directed=False), 1e-13)
    assert_close(model.transform(tripled[:9]), model.transform(graph[:9]), 1e-13)
    assert tripled.nnz == 3 * graph.nnz


def test_repeated_features_are_still_summed():
    X = sp.csr_array(([1.0, 2.0], [0, 0], [0, 2, 2]), (2, 1))
    assert gpudr.pairwise_distances(X)[0, 1] == 3


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_matrix_is_refused(layout, index):
    graph = layout((np.ones(3), [1, index, 0], [0, 1, 2, 3]), (3, 3))
    for call in (shortest_path, gpudr.pairwise_distances, gpudr.PCA().fit):
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            call(graph)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_negative_length_enters_a_graph(dtype):
    edges = Edges(np.arange(3), np.arange(1, 4), np.array([-2e-16, -0.0, 1]))
    for graph in (undirected(edges, 4, dtype), as_matrix(edges, (4, 4), dtype)):
        assert graph.toarray()[[0, 1, 2], [1, 2, 3]].tolist() == [0, 0, 1]
        assert graph.nnz in (3, 6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_longest_edges_hide_no_path(xp, method, directed, dtype, monkeypatch):
    monkeypatch.setattr("gpudr._tuning.paths.LEAST_HIERARCHY_WORK", 0)
    graph = lattice(9).astype(dtype)
    graph.data[np.random.default_rng(1).random(graph.nnz) < 0.35] = np.finfo(dtype).max
    with np.errstate(over="ignore"):
        expected = dijkstra(graph, directed=directed).astype(dtype)
    paths = xp.back(shortest_path(xp(graph.toarray()), method=method, directed=directed))
    np.testing.assert_allclose(paths, expected, rtol=1e-6)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("method", ["auto", "relax"])
def test_a_dense_graph_keeps_to_the_memory_limit(directed, method):
    D = table(cloud(800))
    options = {"indices": 0, "directed": directed, "method": method, "backend": "numpy"}
    shortest_path(D, **options)  # loads the kernels
    with gpudr.config_context(memory_limit="40MB"), pytest.raises(MemoryError, match="edges or"):
        shortest_path(D, **options)
    with gpudr.config_context(memory_limit="80MB"):
        tracemalloc.start()
        paths = shortest_path(D, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 80e6
    assert_close(paths, D[0], 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "model", [Isomap(metric="precomputed", n_neighbors=None), gpudr.MDS(metric="shortest_path")]
)
def test_paths_beyond_the_dtype_are_refused(model, dtype):
    graph = (lattice(8) * (np.finfo(dtype).max / 2)).astype(dtype)
    with pytest.raises(ValueError, match=f"too long for {dtype}"):
        model.fit(graph)
