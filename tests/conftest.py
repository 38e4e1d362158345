import os
from dataclasses import dataclass
from typing import Any

import array_api_strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from gpudr._kernels.jit import forms
from gpudr._runtime.devices.device import device_of, to_host
from gpudr._runtime.devices.gpu import gpu_problem

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread_in_each_worker():
    """Parallel test processes already fill the cores, and BLAS's threads would spin on them."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None, "blas"):
        yield


@dataclass
class Backend:
    """Calling it makes an input array; `back` checks a result's kind and returns it as NumPy."""

    name: str
    make: Any

    def __call__(self, values, dtype=None):
        return self.make(np.asarray(values, dtype))

    def back(self, result):
        assert device_of(result) == device_of(self(0.0))
        return to_host(result)


@pytest.fixture
def cupy():
    """The module. A test that takes it, also through another fixture, gets the `cupy` marker."""
    if problem := gpu_problem():
        if os.environ.get("GPUDR_REQUIRE_GPU"):
            pytest.fail(f"A GPU was demanded, but {problem}")
        pytest.skip("no GPU: tests/emulator/README.md tells how to run this without one")
    import cupy

    return cupy


@pytest.fixture
def gpu(cupy):
    """CuPy on the last device. With several, that is not the current one, and work must follow."""

    def upload(values):
        with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
            return cupy.asarray(values)

    return Backend("cupy", upload)


@pytest.fixture
def device(gpu):
    """For calls below the public ones, which expect their device to be current."""
    device = device_of(gpu(0.0))
    with device.current():
        yield device


@pytest.fixture
def counters(cupy):
    """What the emulator counts: see its README."""
    return pytest.importorskip("gpu_emulator.counters", reason="only the emulator has counters")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cupy" in item.fixturenames:
            item.add_marker("cupy")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A reference test fails where it would skip. GPUDR_REQUIRE_GPU decides for its CuPy case."""
    report = yield
    markers = {marker.name for marker in item.iter_markers()}
    if report.skipped and "reference" in markers and "cupy" not in markers:
        report.outcome = "failed"
        report.longrepr = f"A reference test may not skip: {report.longrepr}"
    return report


@pytest.fixture(params=["numpy", "numba", "strict", pytest.param("cupy", marks=pytest.mark.cupy)])
def xp(request, monkeypatch):
    """Every backend. "numba" is NumPy with the fused kernels, which small jobs do not get."""
    if request.param == "cupy":
        return request.getfixturevalue("gpu")
    if request.param == "strict":
        device = array_api_strict.Device("device1")
        return Backend("array_api_strict", lambda a: array_api_strict.asarray(a, device=device))
    if request.param == "numba":
        monkeypatch.setattr(forms, "FUSED_PAIRS", 0)
    return Backend("numpy", np.asarray)
