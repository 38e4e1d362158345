"""GPUs that are small, slow, full, forked or not the current one."""

import multiprocessing
import os
import pickle

import numpy as np
import pytest
from support import METHODS, assert_close, cloud, make, table

import gpudr
from gpudr._runtime.devices import gpu as runtime
from gpudr._runtime.devices import select
from gpudr._runtime.devices.device import device_of, to_host
from gpudr._runtime.memory import memory_limit

MB = 1 << 20
MEASURES = [getattr(gpudr.metrics, name) for name in gpudr.metrics.__all__]


@pytest.fixture
def eager(cupy, monkeypatch):
    """ "auto" sends every job that it can to the GPU."""
    monkeypatch.setattr("gpudr._tuning.runtime.GPU_CROSSOVER", 0)
    monkeypatch.setattr("gpudr._tuning.runtime.LANES_PER_THREAD", 0)
    with gpudr.config_context(backend="auto"):
        yield


@pytest.fixture
def leave(cupy):
    """Call it to leave the GPU only so many bytes."""
    pool = cupy.get_default_memory_pool()

    def limit(size):
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + size)

    yield limit
    pool.set_limit(size=0)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("method", METHODS)
def test_auto_takes_the_host_if_the_gpu_is_too_small(method, leave):
    X = cloud(90, 4000)  # 2.9 MB
    expected = make(method, backend="numpy").fit(X)
    assert runtime.gpu_problem() is None
    leave(MB // 16)
    with gpudr.config_context(memory_limit="1GB"):
        model = make(method)
        assert_close(model.fit_transform(X), expected.fit_transform(X))
        assert model.backend_ == "numpy"
        assert_close(model.transform(X), expected.transform(X))
        with pytest.raises(MemoryError, match="GPU ran out of memory"):
            make(method, backend="cupy").fit(X)


@pytest.mark.usefixtures("eager")
def test_functions_take_the_host_if_the_gpu_is_too_small(leave):
    X = cloud(90, 4000)
    D = table(X)
    expected = [measure(X, X[:, :2], backend="numpy") for measure in MEASURES]
    assert runtime.gpu_problem() is None
    leave(MB // 32)
    assert_close(gpudr.pairwise_distances(X), D, 1e-12)
    assert_close(gpudr.shortest_path(D), D, 1e-12)
    assert [measure(X, X[:, :2]) for measure in MEASURES] == pytest.approx(expected)


@pytest.mark.usefixtures("eager")
def test_auto_takes_the_host_if_the_gpu_fails(cupy, monkeypatch):
    def fail(*args, **options):
        raise cupy.cuda.runtime.CUDARuntimeError(719)

    X = cloud()
    assert gpudr.PCA().fit(X).backend_ == "cupy"
    monkeypatch.setattr(runtime, "upload", fail)
    with pytest.warns(UserWarning, match="The GPU failed"):
        assert gpudr.PCA().fit(X).backend_ == "numpy"
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        gpudr.PCA(backend="cupy").fit(X)


@pytest.mark.parametrize(
    ("card", "threads", "work", "float64_goes"),
    [
        pytest.param((132 * 64, 2), 16, 2e9, True, id="H100"),
        pytest.param((256, 64), 2, 2e9, False, id="RTX-4090-short-job"),
        pytest.param((256, 64), 2, 1e12, True, id="RTX-4090-long-job"),
        pytest.param((256, 64), 16, 1e12, False, id="RTX-4090-many-cores"),
    ],
)
def test_auto_weighs_the_cards_float64(cupy, monkeypatch, card, threads, work, float64_goes):
    lanes, ratio = runtime.float64_speed()
    assert lanes > 0 < ratio
    monkeypatch.setattr(runtime, "float64_speed", lambda: card)
    monkeypatch.setattr(select, "thread_count", lambda _: threads)
    host = device_of(np.zeros(1))
    assert select.select_device("auto", host, work, np.dtype("float32")).is_gpu
    assert select.select_device("auto", host, work, np.dtype("float64")).is_gpu == float64_goes


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("method", ["pca", "classical-manhattan", "mds", "isomap"])
def test_a_slow_card_gets_float32_only(method, monkeypatch):
    monkeypatch.setattr("gpudr._tuning.runtime.LANES_PER_THREAD", np.inf)
    assert make(method).fit(cloud(40)).backend_ == "numpy"
    assert make(method).fit(cloud(40).astype(np.float32)).backend_ == "cupy"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("eager")
def test_a_forked_child_takes_the_host_or_says_why(cupy):
    X = cloud(60)
    on_device = cupy.asarray(X)
    parent = make("isomap").fit(X)
    assert parent.backend_ == "cupy"

    def child():
        assert make("isomap").fit(X).backend_ == "numpy"
        assert_close(parent.transform(X), parent.embedding_)
        for model, data in ((make("isomap", backend="cupy"), X), (make("isomap"), on_device)):
            with pytest.raises(RuntimeError, match=r"forked after .* 'spawn'"):
                model.fit(data)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.usefixtures("eager")
def test_a_gpu_that_was_full_is_tried_again(cupy, monkeypatch):
    runtime._probe.cache_clear()
    full = cupy.cuda.MemoryPool()
    full.set_limit(size=1)
    with cupy.cuda.using_allocator(full.malloc):
        assert gpudr.PCA().fit(cloud()).backend_ == "numpy"
        with pytest.raises(RuntimeError, match="memory is full") as error:
            gpudr.PCA(backend="cupy").fit(cloud())
    assert "driver" not in str(error.value)
    assert gpudr.PCA().fit(cloud()).backend_ == "cupy"


def results_of(model, new):
    """Of every public method and attribute."""
    found = {"transform": model.transform(new)}
    for name in ("dist_matrix_", "dissimilarity_matrix_"):
        if hasattr(type(model), name):
            found[name] = getattr(model, name)
    for name in ("goodness_of_fit", "reconstruction_error", "residual_variance", "get_precision"):
        if hasattr(model, name):
            found[name] = getattr(model, name)()
    if isinstance(model, gpudr.PCA) or hasattr(model, "dual_coef_"):
        found["inverse"] = model.inverse_transform(found["transform"])
    if isinstance(model, gpudr.PCA):
        found["score"] = model.score(new)
        found["partial_fit"] = model.partial_fit(new).components_
    found["unpickled"] = pickle.loads(pickle.dumps(model)).transform(new)
    return found


@pytest.mark.parametrize("backend", ["auto", "numpy", "cupy"])
@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_model_follows_its_arrays_between_devices(cupy, gpu, method, precomputed, backend):
    """With two devices, `gpu` is not the current one."""
    if precomputed and method == "pca":
        return
    X = table(cloud(40)) if precomputed else cloud(40)
    options = {"metric": "precomputed"} if precomputed else {}
    if method.startswith("kernel-pca"):
        X = np.exp(-X) if precomputed else X
        options = {"kernel": "precomputed"} if precomputed else {"fit_inverse_transform": True}
    expected = results_of(make(method, backend="numpy", **options).fit(X), X[:5])
    for fitted, new in ((gpu, np.asarray), (gpu, cupy.asarray), (np.asarray, gpu)):
        model = make(method, backend=backend, **options).fit(fitted(X))
        found = results_of(model, new(X[:5]))
        assert device_of(found["transform"]) == device_of(new(X))
        for name, value in expected.items():
            assert_close(found[name], value, 1e-5)
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.parametrize("backend", ["auto", "numpy", "cupy"])
def test_functions_take_arguments_from_different_devices(cupy, gpu, backend):
    X = cloud(30)
    D, Y = table(X), X[:, :2]
    fit = gpudr.MDS(metric="precomputed", backend=backend).fit_transform
    calls = [
        *[(measure, X, Y) for measure in MEASURES],
        (gpudr.pairwise_distances, X, X[:7]),
        (lambda D, Y, **kw: gpudr.pairwise_distances(D, metric="precomputed", **kw), D, Y),
        (lambda D, at, **kw: gpudr.shortest_path(D, indices=at, **kw), D, np.arange(3)),
        (lambda D, Y, **kw: gpudr.smacof(D, init=Y, **kw)[0], D, Y),
        (lambda D, W, **kw: fit(D, weights=W), D, D + 1),
    ]
    for function, first, second in calls:
        expected = function(first, second, backend="numpy")
        for a, b in ((gpu, np.asarray), (np.asarray, gpu), (cupy.asarray, gpu)):
            assert_close(function(a(first), b(second), backend=backend), expected, 1e-5)


def test_bad_values_are_named_on_any_device(gpu):
    X = cloud(30)
    D = table(X)
    X[4, 1] = D[4, 1] = np.nan
    for call in (
        lambda: gpudr.PCA().fit(gpu(X)),
        lambda: gpudr.Isomap().fit(gpu(X)),
        lambda: gpudr.ClassicalMDS(metric="precomputed").fit(gpu(D[:9])),
    ):
        with pytest.raises(ValueError, match="row 4, column 1"):
            call()


def test_uploads_leave_no_host_memory_pinned(cupy, counters):
    X = cloud(200, 2000)
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    with counters.counting() as counts:
        gpudr.ClassicalMDS(backend="cupy").fit(X)
    assert counts["bytes_to_device"] >= X.nbytes
    assert counts["peak_pinned_bytes"] < X.nbytes / 8


def test_a_host_table_is_uploaded_once_and_checked_on_the_device(counters, monkeypatch):
    monkeypatch.setattr("gpudr._tuning.runtime.PINNED_BYTES", 1 << 14)
    D = table(cloud(300))
    model = gpudr.ClassicalMDS(metric="precomputed", backend="cupy")
    with counters.counting() as counts:
        Y = model.fit_transform(D)
    assert D.nbytes <= counts["bytes_to_device"] < 1.3 * D.nbytes
    assert counts["bytes_to_host"] < D.nbytes / 8
    assert_close(Y, gpudr.ClassicalMDS(metric="precomputed", backend="numpy").fit_transform(D))
    D[7, 3] = -1
    with pytest.raises(ValueError, match="row 7, column 3"):
        model.fit(D)


@pytest.mark.parametrize("order", ["C", "F", "strided"])
@pytest.mark.parametrize("buffer", [8, 100, MB])
def test_uploads_keep_values(gpu, order, buffer, monkeypatch):
    monkeypatch.setattr("gpudr._tuning.runtime.PINNED_BYTES", buffer)
    X = cloud(9)[::-2, 1:] if order == "strided" else np.asarray(cloud(9), order=order)
    device = device_of(gpu(0.0))
    np.testing.assert_array_equal(to_host(device.asarray(X)), X)
    np.testing.assert_array_equal(to_host(device.asarray(X, np.float32)), X.astype(np.float32))
    assert device.asarray(X[:0]).shape == X[:0].shape


def test_what_another_pool_holds_counts_as_free(cupy, monkeypatch):
    """As under RMM, whose pool has taken nearly the whole device."""

    def allocate(size):
        if size > 700 * MB:
            raise MemoryError("maximum pool size exceeded")
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0)

    device = device_of(cupy.empty(0))
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (10 * MB, 1000 * MB))
    with cupy.cuda.using_allocator(allocate):
        assert 700 * MB / 4 <= memory_limit(device) <= 700 * MB / 2
