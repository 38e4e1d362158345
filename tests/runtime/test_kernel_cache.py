"""Numba's switches, and a cache that cannot be trusted."""

import sys

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import kneighbors_graph
from support import METHODS, assert_close, make, run_python

import gpudr
from gpudr._kernels.jit import disk_cache, forms
from gpudr._kernels.jit.primitives import load_half, store

WIDTH = 32  # of `load_half`, in float64


def copy_vector(source, read_at, target, write_at):
    store(target, write_at, load_half(source, read_at))


def fresh_kernel():
    """As a new process would have it."""
    return forms.cpu_kernel()(copy_vector)


def copies(kernel, dtype=np.float64):
    source = np.arange(WIDTH * 8 // np.dtype(dtype).itemsize, dtype=dtype)
    target = np.zeros_like(source)
    kernel(source, 0, target, 0)
    return (source == target).all()


def comes_from_the_cache():
    kernel = fresh_kernel()
    assert copies(kernel)
    return bool(kernel.compiled.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
        patch.setenv("NUMBA_BOUNDSCHECK", "0")
        yield tmp_path, patch
    disk_cache.config.reload_config()


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("left", [0, 0.5])
def test_a_truncated_file_is_replaced(folder, suffix, left):
    assert not comes_from_the_cache()
    (file,) = folder[0].rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[: int(left * file.stat().st_size)])
    assert not comes_from_the_cache()
    assert comes_from_the_cache()


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on a file's size here")
@pytest.mark.parametrize("room", [0, 4096])  # for nothing, or for the index alone
def test_a_full_disk_costs_only_the_cache(folder, room):
    import resource

    assert copies(fresh_kernel(), np.float32)
    next(folder[0].rglob("*.nbi")).unlink()  # which leaves code under the name that comes next
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        copied = copies(fresh_kernel())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert copied
    assert not comes_from_the_cache()
    assert comes_from_the_cache()


def test_the_key_sees_files_in_subfolders(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "__file__", str(tmp_path / "jit" / "disk_cache.py"))
    before = disk_cache._sources_digest.__wrapped__()
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "kernel.py").write_text("LANES = 3")
    assert disk_cache._sources_digest.__wrapped__() != before


def test_vectors_are_bounds_checked_on_request(folder):
    assert not comes_from_the_cache()
    folder[1].setenv("NUMBA_BOUNDSCHECK", "1")
    assert not comes_from_the_cache()
    kernel, inner = fresh_kernel(), np.zeros(3 * WIDTH)[WIDTH : 2 * WIDTH]
    for read_at, write_at in (1, 0), (-1, 0), (0, 1), (0, -1):
        with pytest.raises(IndexError):
            kernel(inner, read_at, inner, write_at)
    folder[1].setenv("NUMBA_BOUNDSCHECK", "0")
    assert comes_from_the_cache()


@pytest.mark.parametrize("method", METHODS)
def test_without_the_compiler(xp, method, monkeypatch):
    X = make_swiss_roll(150, random_state=0)[0]
    expected = make(method).fit_transform(X)
    without_the_compiler(monkeypatch)
    assert_close(xp.back(make(method).fit_transform(xp(X))), expected)


@pytest.mark.parametrize("method", ["auto", "D", "FW", "relax"])
def test_paths_without_the_compiler(xp, method, monkeypatch):
    graph = kneighbors_graph(make_swiss_roll(150, random_state=0)[0], 10, mode="distance")
    without_the_compiler(monkeypatch)
    paths = gpudr.shortest_path(xp(graph.toarray()), method=method, directed=False)
    assert_close(xp.back(paths), dijkstra(graph, directed=False))


def without_the_compiler(monkeypatch):
    monkeypatch.setattr(forms, "FUSED_PAIRS", 0)
    monkeypatch.setattr(disk_cache.config, "DISABLE_JIT", True)
    monkeypatch.setattr(forms.CpuKernel, "__call__", lambda *_: pytest.fail("a kernel was called"))


def test_the_variable_that_turns_the_compiler_off():
    code = """
        import gpudr
        from sklearn.datasets import make_swiss_roll
        X = make_swiss_roll(800, random_state=0)[0]
        print(*gpudr.Isomap(n_neighbors=10).fit_transform(X)[0])
        """
    out, _ = run_python(code, NUMBA_DISABLE_JIT="1")
    X = make_swiss_roll(800, random_state=0)[0]
    assert_close(np.array(out.split(), float), gpudr.Isomap(n_neighbors=10).fit_transform(X)[0])


def test_a_new_process_runs_stored_kernels_without_preparing_to_compile(tmp_path):
    code = """
        import sys
        import numpy as np
        import gpudr
        X = np.random.default_rng(0).random((800, 3))
        print(gpudr.kneighbors_graph(X, 5).sum(), "numba.np.linalg" in sys.modules)
        """
    first, second = (run_python(code, NUMBA_CACHE_DIR=str(tmp_path))[0].split() for _ in range(2))
    assert first == [second[0], "True"]
    assert second[1] == "False"
