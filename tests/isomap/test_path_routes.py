"""The choice of a route to shortest paths, and each route against SciPy's Dijkstra."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from sklearn.datasets import make_s_curve
from sklearn.neighbors import kneighbors_graph
from support import assert_close, cloud

import gpudr
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._kernels.paths.contraction import contract
from gpudr._kernels.paths.phast import Phast
from gpudr._kernels.paths.select import Route, make_plan, select_route
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.job import job_at
from gpudr._runtime.panels import PanelCache


def band(n, offsets=(-1, 1)):
    return sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n), format="csr")


@pytest.mark.parametrize(
    ("graph", "method", "n_sources", "directed", "route"),
    [
        (band(100), "auto", 100, False, Route.ELIMINATION),
        (band(100), "auto", 20, False, Route.DIJKSTRA),
        (band(100), "auto", 100, True, Route.DIJKSTRA),
        (sp.csr_array(1 - np.eye(100)), "auto", 100, True, Route.FLOYD_WARSHALL),
        (band(100), "relax", 1, False, Route.PORTABLE_RELAXATION),
        (band(1000), "relax", 1, False, Route.RELAXATION),
        (band(1000), "D", 1000, False, Route.DIJKSTRA),
        (band(1000), "FW", 1, False, Route.FLOYD_WARSHALL),
        (band(1000), "auto", 1000, False, Route.RELAXATION),
        (band(1000, [-30, -1, 1, 30]), "auto", 1000, True, Route.RELAXATION),
        (band(30_000, [-1]), "auto", 2048, True, Route.DIJKSTRA),
        (band(1000), "auto", 10, False, Route.DIJKSTRA),
        (band(50_000, [1]), "auto", 2048, True, Route.DIJKSTRA),
        (band(1000, [999]), "auto", 1000, True, Route.DIJKSTRA),
    ],
)
def test_the_route(graph, method, n_sources, directed, route):
    assert select_route(graph, method, n_sources, directed, HOST) is route


def neighbors(X, k=10):
    graph = sp.csr_array(kneighbors_graph(X, k, mode="distance"))
    return graph.maximum(graph.T).sorted_indices()


def noisy_sheet(n):
    return neighbors(make_s_curve(n, noise=0.08, random_state=0)[0])


@pytest.mark.parametrize(
    ("make", "n_sources", "has_hierarchy"),
    [
        (lambda: noisy_sheet(8000), 8000, True),
        (lambda: noisy_sheet(8000), 128, False),
        (lambda: neighbors(cloud(4000, 12)), 4000, False),
        (lambda: band(20_000), 300, True),
    ],
)
def test_a_hierarchy_is_built_where_it_pays(make, n_sources, has_hierarchy):
    plan = make_plan(make(), "auto", n_sources, True, HOST)  # symmetric, though called directed
    assert (plan.hierarchy is not None) == has_hierarchy


def test_a_hierarchy_does_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setattr("gpudr._tuning.paths.THREAD_EDGES", 1)
    monkeypatch.setattr("gpudr._tuning.paths.LEAST_CELL", 50)
    monkeypatch.setattr("gpudr._runtime.job.thread_count", lambda n_jobs: 3)
    strip = np.random.default_rng(0).random((3000, 2)) * [20, 1]
    graph = neighbors(strip[np.argsort(strip[:, 0])])
    alone = contract(graph)
    with job_at(HOST, np.inf):
        shared = contract(graph)
    assert np.array_equal(alone.order, shared.order)
    assert (alone.upward != shared.upward).nnz == 0
    edges = alone.upward.tocoo()
    assert (edges.col < edges.row).all()
    assert (alone.level[edges.col] > alone.level[edges.row]).all()


@pytest.mark.parametrize("lengths", [[1.0], [0.0, 1.0, 2.0], [0.1, 0.2, 0.3]])
def test_a_hierarchy_among_ties(monkeypatch, lengths):
    monkeypatch.setattr("gpudr._tuning.paths.BUDGET_AGAINST_RELAXATION", np.inf)
    grid = sp.kronsum(band(30, [1]), band(30, [1]), "csr")
    grid.data = np.random.default_rng(0).choice(lengths, grid.nnz)
    assert_close(gpudr.shortest_path(grid, directed=False), dijkstra(grid, directed=False), 1e-14)


def star(n):
    return sp.csr_array((np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))


SHAPES = {
    "strip": lambda: sp.kronsum(band(6, [1]), band(150, [1])),
    "sheet in no order": lambda: noisy_sheet(600),
    "dense": lambda: sp.csr_array(np.triu(np.ones((150, 150)), 1)),
    "apart": lambda: sp.block_diag([star(200), sp.csr_array((300, 300)), band(200, [1])]),
    "no edges": lambda: sp.csr_array((5, 5)),
}
LENGTHS = {
    "zero": lambda rng, count: np.zeros(count),
    "tied": lambda rng, count: rng.choice([0.0, 0.1, 0.2, 0.3], count),
    "of every size": lambda rng, count: rng.lognormal(0, 8, count),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_hierarchy_keeps_every_distance(monkeypatch, shape, lengths, dtype):
    monkeypatch.setattr("gpudr._tuning.paths.LEAST_CELL", 20)
    edges = sp.triu(SHAPES[shape](), format="coo")
    weights = np.tile(LENGTHS[lengths](np.random.default_rng(0), edges.nnz), 2).astype(dtype)
    ends = np.r_[edges.row, edges.col], np.r_[edges.col, edges.row]
    graph = sp.csr_array((weights, ends), edges.shape)
    hierarchy = contract(graph)
    sweep = Phast(hierarchy)
    n = graph.shape[0]
    sources = np.linspace(0, n - 1, min(n, sweep.lanes)).astype(int)
    expected = dijkstra(graph, indices=hierarchy.order[sources])[:, hierarchy.order]
    found = sweep(Sources.at(sources, graph.dtype), n)
    np.testing.assert_allclose(found, expected, rtol=20 * np.finfo(dtype).eps)


def test_no_round_begins_that_a_hub_would_take_beyond_the_budget(monkeypatch):
    graph = (star(2000) + star(2000).T).tocsr()
    assert contract(graph, 10 * 2000**2).upward.nnz == 1999
    monkeypatch.delattr("gpudr._kernels.paths.contraction.remove_some")
    assert contract(graph, 2000**2 / 2) is None


def test_a_hierarchy_is_sparse_and_low():
    sheet = neighbors(make_s_curve(3000, random_state=0)[0])
    assert contract(sheet).upward.nnz < sheet.nnz
    assert contract(band(20_000)).level.max() < 60


def test_a_search_among_edges_of_every_size(monkeypatch):
    graph = noisy_sheet(2000)
    graph.data = np.random.default_rng(0).lognormal(0, 6, graph.nnz)
    expected = dijkstra(graph, indices=np.arange(20))
    for work in (0, 3, 10**6):  # by the heap, by either, and by the frontier
        monkeypatch.setattr("gpudr._tuning.paths.FRONTIER_WORK", work)
        assert np.array_equal(gpudr.shortest_path(graph, indices=np.arange(20)), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("share", "sweeps"), [(0.01, 5), (0.6, 5), (0.6, 1), (2, 5)])
def test_panels_beside_those_that_fit(monkeypatch, dtype, share, sweeps):
    monkeypatch.setattr("gpudr._tuning.paths.SWEEPS_BACK_AND_FORTH", sweeps)
    monkeypatch.setattr("gpudr._runtime.panels._BYTES_PER_POINT", 0)
    n = 1501
    graph = neighbors(cloud(n, 12)).astype(dtype)
    paths, order = Geodesics(graph, "relax", n, HOST).reordered()
    expected = dijkstra(graph)[order][:, order]
    with gpudr.config_context(memory_limit=int(share * n * n * graph.dtype.itemsize / 2)):
        cache = PanelCache.if_it_fits(paths)
        paths.prefill(cache)
    for rows in 2 * paths.panels():
        assert_close(cache.panel(rows), expected[rows, : rows.stop], 10 * np.finfo(dtype).eps)
