"""Arrays that gpudr does not compute on: PyTorch's, JAX's, and those of devices without float64.

Each is viewed, or else copied, as a NumPy or CuPy array, and results are handed back in its kind.
"""

from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np

from gpudr._runtime.devices.device import Array, device_of, to_host
from gpudr._runtime.devices.gpu import gpu_problem


def is_foreign(X: object) -> bool:
    if compat.is_torch_array(X) or compat.is_jax_array(X):
        return True
    device = device_of(X)
    return not (device.is_host or device.is_gpu or _has_float64(device.xp, device.handle))


def view(X: Array) -> tuple[Array, Callable[[Array], Array]]:
    """`X` for NumPy or CuPy, and the function that hands a result back."""
    library = compat.array_namespace(X)
    device = _result_device(X)
    if compat.is_torch_array(X):
        X = X.detach()
    if "bfloat16" in str(X.dtype):  # NumPy has no such type
        X = library.astype(X, library.float32)
    if _is_on_one_cuda_device(X) and not gpu_problem():
        import cupy

        values = cupy.from_dlpack(X)
    else:
        values = to_host(X)
    input_device = device_of(values)

    def hand_back(result: Array) -> Array:
        with input_device.current():
            if not _has_float64(library, device):
                result = result.astype(np.float32, copy=False)
            # DLPack refuses read-only arrays, JAX strided ones, and PyTorch reversed ones.
            plain = result.flags.c_contiguous and min(result.strides) > 0
            writeable = input_device.is_gpu or result.flags.writeable
            result = library.from_dlpack(result if plain and writeable else result.copy())
            return compat.to_device(result, device)

    return values, hand_back


def _has_float64(library: Any, device: Any) -> bool:
    return "float64" in library.__array_namespace_info__().dtypes(device=device)


def _is_sharded(X: Array) -> bool:
    return compat.is_jax_array(X) and len(X.devices()) > 1


def _is_on_one_cuda_device(X: Array) -> bool:
    if compat.is_jax_array(X):
        return [device.platform for device in X.devices()] == ["gpu"]
    return compat.is_torch_array(X) and X.is_cuda


def _result_device(X: Array) -> Any:
    """A result's shape need not divide as a sharded input's does, so each device gets it whole."""
    if _is_sharded(X):
        from jax.sharding import NamedSharding, PartitionSpec

        return NamedSharding(X.sharding.mesh, PartitionSpec())
    return compat.device(X)
