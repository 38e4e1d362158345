"""Configuration, threads, progress, Ctrl-C and the layers."""

import _thread
import multiprocessing
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from support import METHODS, cloud, make, run_python
from threadpoolctl import threadpool_info

import gpudr
from gpudr._algorithms.classical import double_centering
from gpudr._runtime import job, threads
from gpudr._runtime.devices import device

PACKAGE = Path(gpudr.__file__).parent


def test_config_contexts_nest_and_stay_in_their_thread():
    with gpudr.config_context(backend="numpy", memory_limit="1.5 GiB"):
        gpudr.set_config(progress=False)
        with gpudr.config_context(memory_limit=5):
            assert gpudr.get_config() == {
                "backend": "numpy",
                "memory_limit": 5,
                "progress": False,
                "client": None,
            }
        assert gpudr.get_config()["memory_limit"] == 3 << 29
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(gpudr.get_config).result()["memory_limit"] is None
    assert gpudr.get_config()["progress"] is None


@pytest.mark.parametrize(
    "setting",
    [
        {"backend": "gpu"},
        {"memory_limit": "lots"},
        {"memory_limit": 0},
        {"client": "x"},
        {"colour": 1},
    ],
)
def test_bad_settings(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        gpudr.set_config(**setting)


def test_the_flag_beats_the_context_beats_the_environment(xp, monkeypatch):
    X = xp(cloud())
    monkeypatch.setenv("GPUDR_BACKEND", "numpy")
    model = gpudr.PCA().fit(X)
    assert model.backend_ == "numpy"
    xp.back(model.components_)
    with gpudr.config_context(backend="auto"):
        assert gpudr.PCA().fit(X).backend_ == xp.name
        assert gpudr.PCA(backend="numpy").fit(X).backend_ == "numpy"
    monkeypatch.setenv("GPUDR_BACKEND", "cuda")
    with pytest.raises(ValueError, match="GPUDR_BACKEND"):
        gpudr.PCA().fit(X)


def test_small_host_jobs_never_look_for_a_gpu(monkeypatch):
    monkeypatch.setattr("gpudr._runtime.devices.gpu.gpu_problem", lambda: pytest.fail("it looked"))
    assert gpudr.Isomap(backend="auto").fit(cloud()).backend_ == "numpy"


def test_importing_and_small_jobs_load_nothing_heavy():
    out, _ = run_python(
        """
        import sys, gpudr
        from sklearn.datasets import make_s_curve
        X = make_s_curve(500, random_state=0)[0]
        for model in gpudr.PCA(), gpudr.ClassicalMDS(), gpudr.MDS(), gpudr.Isomap(n_neighbors=10):
            model.fit(X).transform(X[:5])
        print([name for name in ("cupy", "numba", "matplotlib", "dask") if name in sys.modules])
        """
    )
    assert out.strip() == "[]"


def test_thread_limits(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda _: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [threads.thread_count(n) for n in (None, -1, -2, 3, 99)] == [8, 8, 7, 3, 8]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [threads.thread_count(n) for n in (None, 1, 4)] == [2, 1, 2]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_affinity_limits_threads():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert threads.thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def fit_all(X):
    return [make(method, backend="numpy").fit_transform(X) for method in METHODS]


def test_blas_gives_way_and_is_restored():
    before = blas_threads()
    with job.job("numpy", device.HOST, np.inf):
        assert set(blas_threads()) <= {1}
    assert blas_threads() == before


def test_fits_from_several_threads():
    X, before = cloud(900), blas_threads()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(fit_all, [X] * 3))
    for result in results:
        np.testing.assert_allclose(result, fit_all(X), atol=1e-9)
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_after_a_fork():
    expected = fit_all(X := cloud(900))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_all, [X]).get(120), expected)


def test_grid_search_in_processes():
    pipeline = make_pipeline(gpudr.Isomap(n_neighbors=50), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"isomap__n_components": [1, 2]}, n_jobs=2, error_score="raise")
    assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.9


def test_with_no_writable_cache(tmp_path):
    # Files stand where the folders would be, which stops root too.
    shutil.copytree(PACKAGE, tmp_path / "gpudr", ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := tmp_path / "gpudr" / "_kernels" / "__pycache__").touch()
    out, _ = run_python(
        f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import gpudr, numpy as np
        print(gpudr.__file__, gpudr.pairwise_distances(np.eye(800, 3), metric="l1")[0, 1])
        """,
        HOME=str(blocked),
        XDG_CACHE_HOME=str(blocked),
        NUMBA_CACHE_DIR="",
    )
    assert out.split() == [str(tmp_path / "gpudr" / "__init__.py"), "2.0"]


@pytest.mark.parametrize(
    ("setting", "terminal", "shown"),
    [(None, False, False), (None, True, True), (True, False, True), (False, True, False)],
)
def test_progress(capsys, monkeypatch, setting, terminal, shown):
    monkeypatch.setattr(job, "QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    running = threading.active_count()
    with gpudr.config_context(progress=setting):
        gpudr.Isomap(backend="numpy").fit(cloud(1000))
    printed = capsys.readouterr()
    assert (
        ("eigenvectors: " in printed.err and " left" in printed.err) if shown else not printed.err
    )
    assert not printed.out
    assert threading.active_count() == running


def test_ctrl_c_stops_every_thread(monkeypatch):
    calls, multiply = [], double_centering.multiply_panel

    def interrupting(*args):
        calls.append(None)
        if len(calls) == 3:
            _thread.interrupt_main()
        multiply(*args)

    monkeypatch.setattr(double_centering, "multiply_panel", interrupting)
    running, model = threading.active_count(), gpudr.Isomap(backend="numpy")
    with pytest.raises(KeyboardInterrupt):
        model.fit(cloud(6400))
    assert len(calls) < 60  # of the 100 blocks in one pass
    assert threading.active_count() == running
    assert not hasattr(model, "embedding_")
