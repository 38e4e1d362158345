"""Which backend a job gets."""

import numpy as np

from gpudr._runtime.config import BACKENDS, default_backend
from gpudr._runtime.devices import gpu
from gpudr._runtime.devices.device import HOST, Device, device_of
from gpudr._runtime.devices.recovery import take_optional_gpu
from gpudr._runtime.parameters import check_choice
from gpudr._runtime.threads import thread_count
from gpudr._tuning import runtime as tuning


def select_device(
    backend: str | None, input_device: Device, work: float, dtype: np.dtype | None = None
) -> Device:
    """The place for about `work` operations in `dtype`, on input that is at `input_device`."""
    if backend is None:
        backend = default_backend()
    else:
        check_choice("backend", backend, (None, *BACKENDS))
    if backend == "numpy":
        return HOST
    if input_device.is_gpu or (backend == "auto" and not input_device.is_host):
        return input_device
    if backend == "auto":
        if not (_gpu_gains(work, dtype) and take_optional_gpu()):
            return HOST
    elif problem := gpu.gpu_problem():
        raise RuntimeError(f"backend='cupy' cannot run: {problem}, or use backend='numpy'.")
    import cupy

    return device_of(cupy.empty(0))


def _gpu_gains(work: float, dtype: np.dtype | None) -> bool:
    if work < tuning.GPU_CROSSOVER or gpu.gpu_problem():
        return False
    if dtype != np.float64:
        return True
    # Most cards run float64 at 1/32 or 1/64 of float32's rate, which a few CPU cores match.
    lanes, ratio = gpu.float64_speed()
    outruns_host = lanes >= tuning.LANES_PER_THREAD * thread_count(None)
    return outruns_host and work >= tuning.GPU_CROSSOVER * ratio / tuning.BEST_FLOAT64_RATIO
