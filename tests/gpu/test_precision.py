"""Results do not depend on TF32, nor on CuPy's flushing of subnormal numbers."""

import numpy as np
import pytest
from support import assert_close, cloud, run_python

import gpudr
from gpudr._algorithms.units import in_units
from gpudr._kernels.subnormal import cast
from gpudr._runtime.devices.device import device_of
from gpudr._runtime.devices.precision import full_precision


@pytest.fixture
def tf32(cupy):
    """CuPy as ``CUPY_TF32=1`` leaves it. Yields a function that says whether it is still so."""
    from cupy._core import _routines_linalg as linalg

    before = linalg.get_compute_type(np.float32)
    linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_TF32)
    yield lambda: linalg.get_compute_type(np.float32) == linalg.COMPUTE_TYPE_TF32
    linalg.set_compute_type(np.float32, before)


CALLS = {
    "distances": lambda X: gpudr.pairwise_distances(X),
    "pca": lambda X: gpudr.PCA(3).fit(X).transform(X),
    "classical": lambda X: gpudr.ClassicalMDS(metric="cityblock").fit(X).transform(X),
    "isomap": lambda X: gpudr.Isomap(n_neighbors=8).fit_transform(X),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_same_result_under_tf32(gpu, tf32, call):
    X = gpu(cloud(150, 30), np.float32)
    found = CALLS[call](X)
    assert tf32()
    with full_precision():
        assert_close(found, CALLS[call](X).get(), 0)
    assert_close(found, CALLS[call](X.get()), 1e-4)


def test_exact_neighbors_with_tf32_in_the_environment(cupy):
    code = """
        import cupy, numpy as np
        from gpudr.metrics import continuity, trustworthiness
        X = np.random.default_rng(0).normal(size=(160, 20)) + np.repeat([[0], [60]], 80, axis=0)
        for measure in (trustworthiness, continuity):
            assert measure(cupy.asarray(X), X[:, :9], backend="cupy") == measure(X, X[:, :9])
    """
    run_python(code, CUPY_TF32="1")


def test_tf32_returns_after_the_last_of_overlapping_jobs(tf32):
    first, second = full_precision(), full_precision()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not tf32()
    second.__exit__(None, None, None)
    assert tf32()


def test_a_change_of_units_keeps_subnormal_numbers(cupy):
    values = np.array([1e-45, -3e-41, 1e-38, 2e-36], np.float32)
    large = in_units(cupy.asarray(values), 2.0**-130)
    np.testing.assert_array_equal(large.get(), in_units(values, 2.0**-130))
    np.testing.assert_array_equal(in_units(large, 2.0**130).get(), values)


def test_casts_agree_with_numpy_to_the_bit(cupy):
    halves = np.arange(-5, 6) * 2.0**-150
    values = np.r_[halves, 2.0**-126 - halves, -0.0, 1e-40, -0.1, 3e38, -np.inf].reshape(3, -1).T
    device = device_of(cupy.zeros(1))
    single = cast(cupy.asarray(values), np.float32, device)
    assert single.get().tobytes() == values.astype(np.float32).tobytes()
    double = cast(single[::2], np.float64, device)
    assert double.get().tobytes() == values[::2].astype(np.float32).astype(np.float64).tobytes()
