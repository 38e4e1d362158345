"""Public calls on device arrays, against the same calls on NumPy."""

import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_checks import (
    check_stress,
    neighbors,
    recorded_launches,
)
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.base import clone
from sklearn.datasets import make_swiss_roll
from support import assert_close, double_centred

import gpudr
from gpudr._algorithms.classical.double_centering import DoubleCentered, Squares
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._kernels.jit import forms
from gpudr._runtime.devices.device import HOST, device_of, to_host
from gpudr._runtime.inputs.read import read
from gpudr._runtime.job import job_at
from gpudr._runtime.panels import reduce_panels


def roll(n):
    return make_swiss_roll(n, random_state=0)[0] * [1, 0.1, 1]


def cloud(n, d):
    return np.random.default_rng(0).normal(size=(n, d)) * 0.8 ** np.arange(d) + 1


def check_fit(gpu, estimator, X, new=None, tolerance=1e-6, **options):
    ours, reference = clone(estimator), clone(estimator).set_params(backend="numpy")
    there = {name: gpu(value) for name, value in options.items()}
    Y = ours.fit_transform(gpu(X), **there)
    assert (ours.backend_, device_of(Y), Y.dtype) == ("cupy", device_of(gpu(X)), X.dtype)
    assert_close(Y, reference.fit_transform(X, **options), tolerance)
    if new is not None:
        assert_close(ours.transform(gpu(new)), reference.transform(new), tolerance)


@pytest.fixture
def launched():
    """Gives the names of gpudr's kernels that have run so far."""
    with recorded_launches() as launches:
        yield lambda: {launch.name for launch in launches}


def test_isomap_by_relaxation(gpu, launched):
    X = cloud(38, 6).astype(np.float32)
    check_fit(gpu, gpudr.Isomap(n_neighbors=4), X[:35], X[35:], 1e-3)
    assert launched() == {"_minima_gpu", "_offer_gpu", "_relax_gpu"}


def test_isomap_by_a_hierarchy_in_panels(gpu, launched, counters, monkeypatch):
    monkeypatch.setattr(forms, "FUSED_PAIRS", 100**2)
    monkeypatch.setattr("gpudr._tuning.paths.LEAST_HIERARCHY_WORK", 0)
    monkeypatch.setattr("gpudr._kernels.paths.gpu.resident_threads", lambda device: 1024)
    X = roll(108)
    with counters.counting() as counts:
        check_fit(gpu, gpudr.Isomap(n_neighbors=7), X[:105], X[105:])
    assert launched() == {"_phast_gpu"}
    assert 0 < counts["peak_copy_to_host"] < 105**2 * X.itemsize / 10


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("weighted", [False, True])
def test_mds(gpu, launched, weighted):
    X, options = cloud(23, 4), {"weights": squareform(pdist(cloud(20, 1)))} if weighted else {}
    check_fit(gpu, gpudr.MDS(max_iter=6), X[:20], X[20:], **options)
    assert launched() - {"_strip_gpu"} == {"_coordinate_sums_gpu", "_stress_gpu"}
    assert ("_strip_gpu" in launched()) == weighted


@pytest.mark.parametrize(
    "metric",
    ["euclidean", "cityblock", "chebyshev", "braycurtis", "hamming", "cosine", "correlation"],
)
@pytest.mark.parametrize("d", [3, 14])
def test_pairwise_distances(gpu, metric, d):
    X = cloud(12, d)
    there = gpu(X)
    assert_close(gpudr.pairwise_distances(there, metric=metric), cdist(X, X, metric), 1e-12)
    assert_close(gpudr.pairwise_distances(there[:5], there, metric), cdist(X[:5], X, metric), 1e-12)


@pytest.mark.parametrize(("n", "d"), [(300, 20), (30, 600), (10, 40)])
def test_pca(gpu, n, d):
    X = cloud(n + 3, d)
    check_fit(gpu, gpudr.PCA(3), X[:n], X[n:])


def test_classical_mds_leaves_its_table_on_the_device(gpu, counters):
    D = squareform(pdist(cloud(300, 5), "cityblock"))
    with counters.counting() as counts:
        check_fit(gpu, gpudr.ClassicalMDS(metric="precomputed"), D, D[:3])
    assert counts["bytes_to_host"] < D.nbytes / 10


def test_a_host_array_goes_to_the_gpu_and_comes_back(gpu):
    X, model = cloud(50, 4), gpudr.PCA(2, backend="cupy")
    Y = model.fit_transform(X)
    assert (model.backend_, type(Y), type(model.components_)) == ("cupy", np.ndarray, np.ndarray)
    assert_close(Y, gpudr.PCA(2, backend="numpy").fit_transform(X), 1e-10)


@pytest.mark.parametrize("n", [60, 760])
def test_a_gpu_client_prepares_work_that_a_cpu_worker_can_do(device, monkeypatch, n):
    """Below 750 points a worker relaxes by the portable form; above, it multiplies 16 at a time."""

    class CpuWorker:
        def __init__(self, client, n, dtype, recipe):
            self.source = recipe(HOST)

        def reduce(self, step, vectors, shape, stage, reuse, rough):
            panels = self.source.panels()
            return reduce_panels(self.source, None, panels, step, to_host(vectors), shape, stage)

        def release(self):
            pass

    monkeypatch.setitem(
        sys.modules, "gpudr._runtime.dask.spread", SimpleNamespace(Spread=CpuWorker)
    )
    paths = Geodesics(neighbors(roll(n), 8), "relax", n, device)
    V = np.random.default_rng(0).normal(size=(n, 5))
    with gpudr.config_context(client=SimpleNamespace(nthreads=None)), job_at(device, 0):
        product = DoubleCentered(Passes(paths, spread=True), Squares())(device.asarray(V))
    assert_close(product, double_centred(dijkstra(neighbors(roll(n), 8))) @ V, 1e-10)


def test_auto_leaves_on_the_host_what_a_gpu_would_not_help(gpu, launched, monkeypatch):
    monkeypatch.setattr("gpudr._tuning.runtime.GPU_CROSSOVER", 1)
    X = cloud(40, 3)
    with gpudr.config_context(backend="auto"):
        assert gpudr.PCA(2).fit(X).backend_ == "cupy"
        assert gpudr.PCA(2).fit(sp.csr_array(X)).backend_ == "numpy"
        assert gpudr.ClassicalMDS(metric="canberra").fit(X).backend_ == "numpy"
        monkeypatch.setattr("gpudr._runtime.memory._free_gpu", lambda device: 1 << 24)
        X = cloud(1500, 3)
        assert_close(gpudr.pairwise_distances(X), cdist(X, X), 1e-12)
    assert not launched()


def test_the_portable_form_can_stand_in_for_the_kernels(gpu, launched, monkeypatch):
    monkeypatch.setattr(forms, "GPU_KERNELS", False)
    check_fit(gpu, gpudr.Isomap(n_neighbors=6), cloud(60, 6))
    assert not launched()


def test_a_kept_memory_error_keeps_no_device_arrays(device):
    """A notebook holds on to the last error, and with it to every frame that it passed."""
    arrays = []

    def greedy():
        block = device.zeros(10)
        arrays.append(weakref.ref(block))
        device.empty(1 << 40)

    with pytest.raises(MemoryError, match="memory_limit") as kept, job_at(device, 0):
        greedy()
    gc.collect()
    assert arrays[0]() is None, kept


def test_torch_tensors_are_read_in_place(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    X = roll(1000)
    tensor = torch.asarray(X, device="cuda")
    assert read(tensor).values.data.ptr == tensor.data_ptr()
    Y = gpudr.Isomap(n_neighbors=10).fit_transform(tensor)
    assert Y.device == tensor.device
    assert_close(Y, gpudr.Isomap(n_neighbors=10, backend="numpy").fit_transform(X), 1e-6)


def test_work_keeps_to_the_current_stream(cupy):
    X, model = roll(1000), gpudr.Isomap(n_neighbors=10)
    # The default stream does not wait for this one, so a launch there would read stale memory.
    with cupy.cuda.Stream(non_blocking=True):
        check_fit(cupy.asarray, model, X[:990], X[990:])
        check_stress(device_of(cupy.empty(0)), "float64", 2, 700, slice(100, 700), True)


def test_the_gpu_is_usable_after_running_out_of_memory(cupy):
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
