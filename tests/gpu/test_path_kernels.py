"""Shortest paths on the GPU, against Dijkstra's."""

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_checks import (
    chain,
    check_paths,
    linked,
    neighbors,
)

from gpudr._kernels.jit import forms
from gpudr._kernels.paths import gpu


def example_graph(name):
    rng = np.random.default_rng(0)
    if name == "plane":
        return neighbors(rng.random((40, 2)), 3)
    if name == "thin":
        return chain(rng.uniform(0.5, 1.5, 49))
    if name == "one long edge":
        return chain(np.r_[np.ones(12), 1e6, np.ones(12)])
    if name == "zero weights":
        return chain(rng.integers(0, 2, 24).astype(float))
    if name == "only zero weights":
        return chain(np.zeros(9))
    if name == "hub":  # with more edges than a warp has threads
        return linked(71, np.full(70, 70), np.arange(70), rng.random(70))
    if name == "split":
        return sp.block_diag([chain(rng.random(9)), chain([]), chain(rng.random(6))], "csr")
    if name == "no edges":
        return sp.csr_array((5, 5))
    assert name == "directed"
    tails, heads = np.nonzero((rng.random((30, 30)) < 0.08) & ~np.eye(30, dtype=bool))
    return linked(30, tails, heads, rng.random(len(tails)), directed=True)


UNDIRECTED = [
    *("plane", "thin", "one long edge", "zero weights", "only zero weights"),
    *("hub", "split", "no edges"),
]


def some_vertices(graph):
    return np.unique([0, 2, graph.shape[0] // 2, graph.shape[0] - 1])[:, None]


@pytest.mark.parametrize("name", [*UNDIRECTED, "directed"])
def test_relaxation_matches_dijkstra(device, name):
    graph = example_graph(name)
    check_paths(device, graph, "float64", False, some_vertices(graph))


@pytest.mark.parametrize("name", UNDIRECTED)
def test_sweeps_match_dijkstra(device, name):
    graph = example_graph(name)
    check_paths(device, graph, "float64", True, some_vertices(graph))


@pytest.mark.parametrize("hierarchy", [False, True])
def test_paths_for_a_triangle_with_a_last_batch_that_is_not_full(device, hierarchy):
    check_paths(device, example_graph("plane"), "float32", hierarchy, np.arange(35)[:, None], 35)


@pytest.mark.parametrize("hierarchy", [False, True])
def test_paths_from_new_points_start_at_several_vertices(device, hierarchy):
    starts = np.array([[0, 5, 39], [5, 6, 7], [20, 21, 39]])
    check_paths(device, example_graph("plane"), "float64", hierarchy, starts, count=25)


@pytest.mark.parametrize("hierarchy", [False, True])
@pytest.mark.parametrize(("seed", "warps"), [(1, 16), (2, 16), (3, 3)])
def test_paths_from_every_vertex(device, monkeypatch, hierarchy, seed, warps):
    monkeypatch.setattr(gpu, "GPU_THREADS", warps * forms.WARP)
    graph = neighbors(np.random.default_rng(seed).random((24, 2)), 4)
    check_paths(device, graph, "float64", hierarchy, np.arange(24)[:, None])


@pytest.mark.parametrize("hierarchy", [False, True])
def test_paths_with_many_busy_warps(device, hierarchy):
    graph = neighbors(np.random.default_rng(0).random((3000, 2)), 10)
    check_paths(device, graph, "float32", hierarchy, np.arange(0, 3000, 23)[:, None])


@pytest.mark.parametrize("bridge", [False, True])
def test_relaxation_visits_a_vertex_of_a_long_thin_graph_a_few_times(
    device, counters, monkeypatch, bridge
):
    """Left to itself, a frontier races ahead on long edges, and corrections follow in waves."""
    n = 300
    tails, steps = np.repeat(np.arange(n - 4), 2), np.tile([1, 4], n - 4)
    lengths = steps**1.02  # so that the best way is that of the most edges
    lengths[-1] *= 1e9 if bridge else 1
    graph = linked(n, tails, tails + steps, lengths)
    monkeypatch.setattr(gpu, "GPU_THREADS", 2 * forms.WARP)  # idle warps read a little too
    with counters.counting() as counts:
        check_paths(device, graph, "float64", False, np.array([[0], [1]]))
    # On a visit, each thread reads at least the tail, the weight and the tail's distance of four
    # edges, the bounds of that list, and the vertex's number, distance and held news.
    bytes_of_a_visit = forms.WARP * (4 * (4 + 8 + 8) + 2 * 8 + 4 + 8 + 8)
    visits = counts["bytes_read/_relax_gpu"] / bytes_of_a_visit
    assert n <= visits < 10 * n
