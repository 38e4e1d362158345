"""The GPU kernels: simulated, compiled, and run on hardware where there is some."""

import gc
import re
import sys
import weakref
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from conftest import cupy_or_skip
from gpu_support import (
    KernelError,
    OutOfMemoryError,
    SimulatedGpu,
    all_kernels,
    build,
    nvrtc_or_skip,
    translate,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.base import clone
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import kneighbors_graph
from support import double_centred

import gpudr
from gpudr._algorithms.paths import geodesics
from gpudr._algorithms.scaling import DoubleCentred, Squares
from gpudr._kernels import folds, jit, relax_gpu, routes, select, stress
from gpudr._kernels.contraction import contract
from gpudr._kernels.jit import cuda, gpu_kernel
from gpudr._kernels.seeds import Seeds
from gpudr._runtime.backend import HOST, place_of, to_host, to_host_deeply
from gpudr._runtime.cluster import fold_here
from gpudr._runtime.inputs import read
from gpudr._runtime.job import job_at

DTYPES = ["float32", "float64"]
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(relax_gpu, "GPU_THREADS", 64)  # idle warps are slow to simulate
    return SimulatedGpu(monkeypatch)


@pytest.fixture(params=["simulated", "hardware"])
def place(request, monkeypatch):
    if request.param == "hardware":
        return place_of(cupy_or_skip().empty(0))
    monkeypatch.setattr(relax_gpu, "GPU_THREADS", 96)
    return SimulatedGpu(monkeypatch, check_races=True).place


def assert_close(result, expected, tolerance):
    """Relative to the largest finite value."""
    result, expected = to_host(result), np.asarray(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(result, expected, rtol=0, atol=tolerance * scale)


# ---- shortest paths


def linked(n, tails, heads, lengths, directed=False):
    if not directed:
        tails, heads, lengths = np.r_[tails, heads], np.r_[heads, tails], np.r_[lengths, lengths]
    return sp.csr_array((lengths, (tails, heads)), shape=(n, n))


def chain(lengths):
    n = len(lengths) + 1
    return linked(n, np.arange(n - 1), np.arange(1, n), lengths)


def neighbours(X, k):
    graph = sp.csr_array(kneighbors_graph(X, k, mode="distance"))
    return graph.maximum(graph.T)


def example_graph(name):
    rng = np.random.default_rng(0)
    if name == "plane":
        return neighbours(rng.random((40, 2)), 3)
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


def solver(place, graph, hierarchy):
    """An engine, and the graph in its numbering."""
    if not hierarchy:
        return relax_gpu.GpuRelaxation(graph, place), graph
    built = contract(graph)
    return relax_gpu.GpuSweeps(built, place), routes._renumbered(graph, built.order)


def check_paths(place, graph, dtype, hierarchy, starts, count=None):
    """Each row of `starts` holds the vertices from which one lane sets out."""
    solve, graph = solver(place, graph.astype(dtype), hierarchy)
    n, (lanes, width) = graph.shape[0], starts.shape
    lead = np.random.default_rng(1).random(starts.shape).astype(dtype) * (width > 1)
    seeds = Seeds(width * np.arange(lanes + 1), starts.ravel(), lead.ravel())
    result = to_host(solve(seeds, count or n))
    expected = dijkstra(graph, indices=starts.ravel()).reshape(lanes, width, n) + lead[..., None]
    assert result.dtype == dtype
    assert_allclose(result, expected.min(axis=1)[:, :count], rtol=TOLERANCE[dtype])


def some_vertices(graph):
    return np.unique([0, 2, graph.shape[0] // 2, graph.shape[0] - 1])[:, None]


@pytest.mark.parametrize("name", [*UNDIRECTED, "directed"])
def test_relaxation_matches_dijkstra(place, name):
    graph = example_graph(name)
    check_paths(place, graph, "float64", False, some_vertices(graph))


@pytest.mark.parametrize("name", UNDIRECTED)
def test_sweeps_match_dijkstra(place, name):
    graph = example_graph(name)
    check_paths(place, graph, "float64", True, some_vertices(graph))


@pytest.mark.parametrize("hierarchy", [False, True])
def test_paths_for_a_triangle_with_a_last_batch_that_is_not_full(place, hierarchy):
    check_paths(place, example_graph("plane"), "float32", hierarchy, np.arange(35)[:, None], 35)


@pytest.mark.parametrize("hierarchy", [False, True])
def test_paths_from_new_points_start_at_several_vertices(place, hierarchy):
    starts = np.array([[0, 5, 39], [5, 6, 7], [20, 21, 39]])
    check_paths(place, example_graph("plane"), "float64", hierarchy, starts, count=25)


@pytest.mark.parametrize("hierarchy", [False, True])
@pytest.mark.parametrize("seed", [1, 2])
def test_paths_with_whole_blocks_in_other_orders(monkeypatch, hierarchy, seed):
    place = SimulatedGpu(monkeypatch, seed=seed).place
    graph = neighbours(np.random.default_rng(seed).random((24, 2)), 4)
    check_paths(place, graph, "float64", hierarchy, np.arange(24)[:, None])


@pytest.mark.parametrize("bridge", [False, True])
def test_relaxation_visits_a_vertex_of_a_long_thin_graph_a_few_times(gpu, bridge):
    """Left to itself, a frontier races ahead on long edges, and corrections follow in waves."""
    n = 300
    tails, steps = np.repeat(np.arange(n - 4), 2), np.tile([1, 4], n - 4)
    lengths = steps**1.02  # so that the best way is that of the most edges
    lengths[-1] *= 1e9 if bridge else 1
    graph = linked(n, tails, tails + steps, lengths)
    check_paths(gpu.place, graph, "float64", False, np.array([[0], [1]]))
    visits = gpu.reads["held"] / jit.WARP  # each thread of a warp reads it once a visit
    assert visits < 10 * n


# ---- stress


def check_stress(place, dtype, k, n, rows, weighted, whole_rows=False):
    rng = np.random.default_rng(0)
    Y, tables = rng.normal(size=(k, n)), rng.random((2, n, n))
    Y[:, rows.stop - 1] = Y[:, 0]  # coincident points
    tables[1] *= tables[1] > 0.3
    tables = (np.tril(tables, -1) + np.tril(tables, -1).mT).astype(dtype)
    results = []
    for where, kind in ((place, dtype), (HOST, "float64")):
        panel = where.put(tables, kind)[:, rows, : n if whole_rows else rows.stop]
        out, weights = where.full((k + 2, n), 1.0), panel[1] if weighted else None
        stress.stress_panel(panel[0], weights, rows, where.put(Y.astype(dtype), kind), out, where)
        results.append(to_host(out))
    assert_close(results[0][:-1], results[1][:-1], TOLERANCE[dtype])
    # The forms share this sum among the points in different ways.
    assert_allclose(results[0][-1].sum(), results[1][-1].sum(), rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("k", [1, 2, 3, 5])
@pytest.mark.parametrize("weighted", [False, True])
def test_stress_matches_the_portable_form(place, k, weighted):
    check_stress(place, DTYPES[(k + weighted) % 2], k, 41, slice(30, 39), weighted)


@pytest.mark.parametrize("rows", [slice(0, 1), slice(0, 35), slice(34, 35)], ids=str)
def test_stress_of_first_and_last_rows(place, rows):
    check_stress(place, "float64", 2, 35, rows, True, whole_rows=True)


def test_stress_splits_long_rows_and_columns_among_threads(place, monkeypatch):
    monkeypatch.setattr(stress, "_RUN", 2)
    check_stress(place, "float64", 3, 70, slice(63, 70), True)


# ---- selection and folds


def check_selection(place, dtype, n, count, side):
    values = squareform(pdist(np.random.default_rng(0).integers(0, 9, (n, 2)))).astype(dtype)
    values[3, 2:] = values[2:, 3] = np.inf
    best, table = select.Smallest(n, count, dtype, place, n * n), place.put(values)
    blocks = [slice(start, min(start + side, n)) for start in range(0, n, side)]
    for position, rows in enumerate(blocks):
        for columns in blocks[: position + 1]:
            best.offer(table[rows, columns].copy(), rows, columns, rows != columns)
    kept, index = to_host(best.values), to_host(best.index)
    assert_array_equal(kept, np.sort(values, axis=1)[:, :count])
    for row, found in enumerate(np.isfinite(kept)):
        assert_array_equal(values[row, index[row, found]], kept[row, found])
        assert len(set(index[row, found])) == found.sum()


@pytest.mark.parametrize(
    ("dtype", "n", "count", "side"),
    [("float32", 75, 7, 70), ("float64", 20, 1, 7), ("float64", 12, 12, 5)],
)
def test_selection_keeps_the_smallest_despite_ties_and_infinities(place, dtype, n, count, side):
    check_selection(place, dtype, n, count, side)


FOLDS = {
    folds.SQUARES: lambda a, b: ((a - b) ** 2).sum(axis=0),
    folds.ABSOLUTE: lambda a, b: abs(a - b).sum(axis=0),
    folds.LARGEST: lambda a, b: abs(a - b).max(axis=0),
    folds.UNEQUAL: lambda a, b: (a != b).sum(axis=0),
    folds.SUMS: lambda a, b: abs(a + b).sum(axis=0),
    folds.POWERS: lambda a, b: (abs(a - b) ** 1.5).sum(axis=0),
    folds.WHOLE_POWERS: lambda a, b: (abs(a - b) ** 5).sum(axis=0),
}


def check_fold(place, dtype, kind, d, rows, columns):
    points = np.random.default_rng(0).integers(-4, 5, (d, 19)).astype(dtype) / 3
    there = place.put(points)
    p = 5 if kind == folds.WHOLE_POWERS else 1.5
    result = folds.fold_pairs(kind, there[:, rows], there[:, columns], p, dtype, place, 1)
    assert result.dtype == dtype
    expected = FOLDS[kind](points[:, rows, None], points[:, None, columns])
    assert_close(result, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("kind", FOLDS)
@pytest.mark.parametrize(("dtype", "d"), [("float32", 5), ("float64", 3), ("float64", 1)])
def test_folds_match_their_definitions(place, dtype, d, kind):
    check_fold(place, dtype, kind, d, slice(2, 11), slice(None))


def test_a_fold_of_no_rows_launches_nothing(place):
    check_fold(place, "float64", folds.SQUARES, 2, slice(0, 0), slice(None))


# ---- the simulator's own checks


@gpu_kernel
def _before_the_start(a):
    a[np.int32(cuda.threadIdx.x) - 1] = 0


@gpu_kernel
def _past_the_end(a):
    a[cuda.threadIdx.x + 1] = 0


@gpu_kernel
def _overflowing(a):
    a[0] = np.int32(cuda.threadIdx.x + 46_341) * 46_341


@gpu_kernel
def _racing(a):
    a[cuda.threadIdx.x] = a[63 - cuda.threadIdx.x]


@gpu_kernel
def _half_at_a_barrier(a):
    if cuda.threadIdx.x < 32:
        cuda.syncthreads()


@gpu_kernel
def _half_in_a_shuffle(a):
    if cuda.threadIdx.x % 2:
        cuda.shfl_xor_sync(0xFFFFFFFF, a[0], 1)


@pytest.mark.parametrize(
    ("kernel", "error"),
    [
        (_before_the_start, IndexError),
        (_past_the_end, IndexError),
        (_overflowing, FloatingPointError),
        (_racing, KernelError),
        (_half_at_a_barrier, KernelError),
        (_half_in_a_shuffle, KernelError),
    ],
)
def test_the_simulator_catches_faults(monkeypatch, kernel, error):
    place = SimulatedGpu(monkeypatch, check_races=True).place
    with pytest.raises(error):
        kernel(1, 64, place.zeros(64))


# ---- compilation


@cache
def launches(dtype):
    """What the wrappers pass, with each layout in which their callers can hand them arrays."""
    with pytest.MonkeyPatch.context() as patch:
        gpu = SimulatedGpu(patch)
        for hierarchy in (False, True):
            check_paths(gpu.place, chain(np.ones(2)), dtype, hierarchy, np.array([[0]]))
        for whole_rows in (False, True):
            check_stress(gpu.place, dtype, 2, 5, slice(1, 3), True, whole_rows)
        check_selection(gpu.place, dtype, 6, 2, 3)
        for columns in (slice(None), slice(1, 3)):
            check_fold(gpu.place, dtype, folds.SQUARES, 2, columns, columns)
    return sorted(gpu.launches, key=str)


def test_every_kernel_is_launched_by_these_tests():
    assert {name for name, *_ in launches("float32")} == set(all_kernels())


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_kernel_compiles(dtype):
    nvrtc_or_skip()
    kernels, translations = all_kernels(), []
    for name, _, arguments in launches(dtype):
        assert {a.dtype for a in arguments if a.dtype in DTYPES} == {dtype}
        translations += [translate(kernels[name], arguments, small) for small in (True, False)]
    cubin, registers = build(translations)
    assert cubin.startswith(b"\x7fELF")
    assert len(registers) == len(translations)
    # A block that wants more registers than a multiprocessor has compiles, but cannot launch.
    assert max(registers) * max(threads for _, threads, _ in launches(dtype)) <= 65_536


@pytest.mark.parametrize(("dtype", "other"), [("float64", "float"), ("float32", "double")])
def test_kernels_compute_in_the_precision_of_their_data(dtype, other):
    nvrtc_or_skip()
    for name, _, arguments in launches(dtype):
        code = translate(all_kernels()[name], arguments, True).code
        assert not re.findall(rf".*\b{other}\b.*", code), name


# ---- whole calls on stand-in device arrays


def roll(n):
    return make_swiss_roll(n, random_state=0)[0] * [1, 0.1, 1]


def cloud(n, d):
    return np.random.default_rng(0).normal(size=(n, d)) * 0.8 ** np.arange(d) + 1


def check_fit(place, estimator, X, new=None, tolerance=1e-6, **options):
    ours, reference = clone(estimator), clone(estimator).set_params(backend="numpy")
    there = {name: place.put(value) for name, value in options.items()}
    Y = ours.fit_transform(place.put(X), **there)
    assert (ours.backend_, place_of(Y), Y.dtype) == ("cupy", place, X.dtype)
    assert_close(Y, reference.fit_transform(X, **options), tolerance)
    if new is not None:
        assert_close(ours.transform(place.put(new)), reference.transform(new), tolerance)


def launched(gpu):
    return {name for name, *_ in gpu.launches}


def test_isomap_by_relaxation(gpu):
    X = cloud(38, 6).astype(np.float32)
    check_fit(gpu.place, gpudr.Isomap(n_neighbors=4), X[:35], X[35:], 1e-3)
    assert launched(gpu) == {"_offer_gpu", "_relax_gpu"}


def test_isomap_by_a_hierarchy_in_panels(gpu, monkeypatch):
    monkeypatch.setattr(jit, "FUSED_PAIRS", 100**2)
    monkeypatch.setattr(routes, "_CONTRACT", 0)
    monkeypatch.setattr(routes, "_GPU_BATCHES", 2)
    X = roll(108)
    check_fit(gpu.place, gpudr.Isomap(n_neighbors=7), X[:105], X[105:])
    assert launched(gpu) == {"_sweep_gpu"}
    assert max(gpu.downloads) < 105**2 / 10


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("weighted", [False, True])
def test_mds(gpu, weighted):
    X, options = cloud(23, 4), {"weights": squareform(pdist(cloud(20, 1)))} if weighted else {}
    check_fit(gpu.place, gpudr.MDS(max_iter=6), X[:20], X[20:], **options)
    assert launched(gpu) == {"_fold_gpu", "_stress_gpu"}


@pytest.mark.parametrize(
    "metric",
    ["euclidean", "cityblock", "chebyshev", "braycurtis", "hamming", "cosine", "correlation"],
)
@pytest.mark.parametrize("d", [3, 14])
def test_pairwise_distances(gpu, metric, d):
    X = cloud(12, d)
    there = gpu.place.put(X)
    assert_close(gpudr.pairwise_distances(there, metric=metric), cdist(X, X, metric), 1e-12)
    assert_close(gpudr.pairwise_distances(there[:5], there, metric), cdist(X[:5], X, metric), 1e-12)


@pytest.mark.parametrize(("n", "d"), [(300, 20), (30, 600), (10, 40)])
def test_pca(gpu, n, d):
    X = cloud(n + 3, d)
    check_fit(gpu.place, gpudr.PCA(3), X[:n], X[n:])


def test_classical_mds_leaves_its_table_on_the_device(gpu):
    D = squareform(pdist(cloud(300, 5), "cityblock"))
    check_fit(gpu.place, gpudr.ClassicalMDS(metric="precomputed"), D, D[:3])
    assert sum(gpu.downloads) < D.size / 10


def test_a_host_array_goes_to_the_gpu_and_comes_back(gpu):
    X, model = cloud(50, 4), gpudr.PCA(2, backend="cupy")
    Y = model.fit_transform(X)
    assert (model.backend_, type(Y), type(model.components_)) == ("cupy", np.ndarray, np.ndarray)
    assert_close(Y, gpudr.PCA(2, backend="numpy").fit_transform(X), 1e-10)


@pytest.mark.parametrize("n", [60, 760])
def test_a_gpu_client_prepares_work_that_a_cpu_worker_can_do(gpu, monkeypatch, n):
    """Below 750 points a worker relaxes by the portable form; above, it multiplies 16 at a time."""

    class CpuWorker:
        def __init__(self, client, n, recipe):
            self.source = recipe(HOST)

        def fold(self, step, shape, args, stage, reuse):
            source = self.source
            return fold_here(source, source.panels(), step, shape, to_host_deeply(args), stage)

        def release(self):
            pass

    monkeypatch.setitem(sys.modules, "gpudr._runtime.workers", SimpleNamespace(Spread=CpuWorker))
    paths = geodesics(neighbours(roll(n), 8), "relax", n, gpu.place)
    V = np.random.default_rng(0).normal(size=(n, 5))
    with gpudr.config_context(client=SimpleNamespace(nthreads=None)), job_at(gpu.place, 0):
        product = DoubleCentred(paths, Squares())(gpu.place.put(V))
    assert_close(product, double_centred(dijkstra(neighbours(roll(n), 8))) @ V, 1e-10)


def test_auto_leaves_on_the_host_what_a_gpu_would_not_help(gpu, monkeypatch):
    monkeypatch.setattr("gpudr._runtime.backend.GPU_CROSSOVER", 1)
    X = cloud(40, 3)
    with gpudr.config_context(backend="auto"):
        assert gpudr.PCA(2).fit(X).backend_ == "cupy"
        assert gpudr.PCA(2).fit(sp.csr_array(X)).backend_ == "numpy"
        assert gpudr.ClassicalMDS(metric="canberra").fit(X).backend_ == "numpy"
        monkeypatch.setattr("gpudr._runtime.memory._free_gpu", lambda place: 1 << 24)
        X = cloud(1500, 3)
        assert_close(gpudr.pairwise_distances(X), cdist(X, X), 1e-12)
    assert not gpu.launches


def test_the_portable_form_can_stand_in_for_the_kernels(gpu, monkeypatch):
    monkeypatch.setattr(jit, "GPU_KERNELS", False)
    check_fit(gpu.place, gpudr.Isomap(n_neighbors=6), cloud(60, 6))
    assert not launched(gpu)


def test_a_kept_memory_error_keeps_no_device_arrays(gpu):
    """A notebook holds on to the last error, and with it to every frame that it passed."""
    arrays = []

    def greedy():
        block = gpu.place.zeros(10)
        arrays.append(weakref.ref(block))
        raise OutOfMemoryError("simulated")

    with pytest.raises(MemoryError, match="memory_limit") as kept, job_at(gpu.place, 0):
        greedy()
    gc.collect()
    assert arrays[0]() is None, kept


# ---- on hardware only


@pytest.mark.parametrize("hierarchy", [False, True])
def test_hardware_paths_with_many_busy_warps(hierarchy):
    place = place_of(cupy_or_skip().empty(0))
    graph = neighbours(np.random.default_rng(0).random((3000, 2)), 10)
    check_paths(place, graph, "float32", hierarchy, np.arange(0, 3000, 23)[:, None])


def test_hardware_reads_torch_tensors_in_place():
    cupy_or_skip()
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    X = roll(1000)
    tensor = torch.asarray(X, device="cuda")
    assert read(tensor).values.data.ptr == tensor.data_ptr()
    Y = gpudr.Isomap(n_neighbors=10).fit_transform(tensor)
    assert Y.device == tensor.device
    assert_close(Y, gpudr.Isomap(n_neighbors=10, backend="numpy").fit_transform(X), 1e-6)


def test_hardware_keeps_to_the_current_stream():
    cupy = cupy_or_skip()
    X, model = roll(1000), gpudr.Isomap(n_neighbors=10)
    # The default stream does not wait for this one, so a launch there would read stale memory.
    with cupy.cuda.Stream(non_blocking=True):
        check_fit(place_of(cupy.empty(0)), model, X[:990], X[990:])
        check_stress(place_of(cupy.empty(0)), "float64", 2, 700, slice(100, 700), True)


def test_hardware_is_usable_after_running_out_of_memory():
    cupy = cupy_or_skip()
    X, pool = cupy.asarray(cloud(8000, 3)), cupy.get_default_memory_pool()
    limit = pool.get_limit()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + (64 << 20))
    try:
        with gpudr.config_context(memory_limit="1TB"), pytest.raises(MemoryError, match="GPU ran"):
            gpudr.pairwise_distances(X)
        assert_close(gpudr.pairwise_distances(X[:99]), squareform(pdist(X[:99].get())), 1e-12)
    finally:
        pool.set_limit(size=limit)


@pytest.mark.parametrize("kernel", ["fold", "stress", "offer", "relax", "sweep"])
def test_hardware_offsets_beyond_32_bits(kernel):
    cupy, n = cupy_or_skip(), 46_400
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 6 * n * n:
        pytest.skip("needs 13 GB of free GPU memory")
    place, last = place_of(cupy.empty(0)), np.arange(n - 40, n)
    if kernel in ("relax", "sweep"):
        graph = neighbours(np.random.default_rng(0).random((n, 2)), 8).astype(np.float32)
        solve, graph = solver(place, graph, kernel == "sweep")
        seeds = Seeds.at(np.arange(n), np.float32)
        assert_close(solve(seeds, n)[n - 40 :], dijkstra(graph, indices=last), 1e-5)
        return
    X = np.random.default_rng(0).random((n, 2)).astype(np.float32)
    Y, expected = place.put(X.T.copy()), cdist(X[last], X, "sqeuclidean")
    table = folds.fold_pairs(folds.SQUARES, Y, Y, 2, np.float32, place, n * n)
    if kernel == "fold":
        assert_close(table[n - 40 :], expected, 1e-5)
    elif kernel == "offer":
        best = select.Smallest(n, 5, np.float32, place, n * n)
        best.offer(table, slice(0, n), slice(0, n), False)
        assert_close(best.values[n - 40 :], np.sort(expected, axis=1)[:, :5], 1e-3)
    else:
        out = place.zeros((4, n))
        stress.stress_panel(table, None, slice(0, n), Y, out, place)
        assert_close(out[2, n - 40 :], ((np.sqrt(expected) - expected) ** 2).sum(axis=1), 1e-4)
