"""Shortest paths on the GPU, against Dijkstra's."""

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_checks import (
    chain,
    check_paths,
    linked,
    neighbors,
    recorded_launches,
)
from scipy.sparse.csgraph import breadth_first_order
from support import assert_close

import gpudr
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._kernels.jit.primitives import WARP
from gpudr._kernels.paths import gpu
from gpudr._kernels.paths.contraction import contract
from gpudr._kernels.paths.sources import Sources
from gpudr._tuning import gpu as tuning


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
    monkeypatch.setattr(tuning, "PHAST_THREADS", warps * WARP)
    monkeypatch.setattr(tuning, "WIDE_LEVEL", seed)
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
    monkeypatch.setattr(tuning, "VERTICES_PER_WARP", n // 2)  # idle warps read a little too
    with counters.counting() as counts:
        check_paths(device, graph, "float64", False, np.array([[0], [1]]))
    # On a visit, each thread reads at least the distances of four neighbours, the bounds of their
    # list, and the vertex's number and distance. The edges are read once for the warp.
    bytes_of_a_visit = WARP * (4 * 8 + 2 * 8 + 4 + 8) + 4 * (4 + 8)
    visits = counts["bytes_read/_relax_gpu"] / bytes_of_a_visit
    assert n <= visits < 10 * n


def test_the_sweep_up_climbs_from_few_of_the_vertices_above_its_source(device, counters):
    """One block takes them in turn, while most of the device may wait."""
    hierarchy = contract(neighbors(np.random.default_rng(0).random((3000, 3)), 10))
    source = int(np.flatnonzero(hierarchy.level == 0)[-1])
    above = breadth_first_order(hierarchy.upward, source, return_predecessors=False)
    with counters.counting() as counts:
        gpu.GpuPhast(hierarchy, device)(Sources.at(np.array([source]), hierarchy.upward.dtype), 1)
    bytes_of_an_edge = WARP * (8 + 4)  # each lane writes a distance and a mark
    assert (
        0 < counts["bytes_written/_phast_gpu"] / bytes_of_an_edge < hierarchy.upward[above].nnz / 2
    )


# Multiprocessors, the threads that each holds, and memory.
CARDS = {"T4": (40, 1024, 16e9), "RTX 4080": (76, 1536, 16e9), "H100": (132, 2048, 80e9)}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("itemsize", [4, 8])
@pytest.mark.parametrize("n", [10_000, 30_000, 100_000, 300_000, 1_000_000])
def test_planned_launches_fill_the_device(card, itemsize, n):
    multiprocessors, threads_each, memory = CARDS[card]
    threads = multiprocessors * threads_each
    plan = gpu.plan_launches(n, itemsize, memory / 2, threads)
    assert plan.n_batches * plan.warps_per_batch * WARP >= threads
    assert plan.n_batches * WARP * n * itemsize < memory / 4


@pytest.mark.parametrize("hierarchy", [False, True])
def test_one_batch_spreads_over_many_blocks(device, counters, hierarchy):
    graph = neighbors(np.random.default_rng(0).random((600, 2)), 6)
    with counters.counting() as counts:
        check_paths(device, graph, "float32", hierarchy, np.array([[0]]))
    kernel = "_sweep_level_gpu" if hierarchy else "_relax_gpu"
    assert counts[f"blocks/{kernel}"] > 10 * counts[f"launches/{kernel}"] > 0


@pytest.mark.parametrize(("width", "on_device"), [(1, True), (0, False)])
def test_landmark_geodesics_run_on_the_device_unless_the_graph_is_a_thread(gpu, width, on_device):
    X = np.c_[np.arange(200) / 100, width * np.random.default_rng(0).random(200)]
    model = gpudr.Isomap(n_neighbors=4 + 4 * width, n_components=1, n_landmarks=6)
    with recorded_launches() as launches:
        Y = model.fit_transform(gpu(X))
    assert ("_relax_gpu" in {launch.name for launch in launches}) == on_device
    assert_close(Y, model.set_params(backend="numpy").fit_transform(X))


def test_geodesics_of_a_hierarchy_are_found_once_if_they_fit(device, counters):
    paths = Geodesics(chain(np.ones(759, np.float32)), "auto", 760, device)
    assert paths.plan.hierarchy
    with counters.counting() as counts, Passes(paths) as passes:
        for _ in range(2):
            passes.reduce(lambda *args: None, device.zeros(760), (760,), stage="paths")
    assert counts["launches/_phast_gpu"] == 1
