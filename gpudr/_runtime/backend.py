"""Where arrays live, how they move, and which backend a job gets."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from .config import BACKENDS, default_backend
from .parameters import check_choice

Array: TypeAlias = Any  # of any array API namespace

# Arithmetic operations below which launches and transfers should outweigh a GPU's speed.
# An estimate until `benchmarks/gpu.py --crossover` has run on hardware.
GPU_CROSSOVER = 2e9


@dataclass(frozen=True)
class Place:
    """An array namespace and one of its devices. Dtypes are always named as NumPy's."""

    xp: Any
    device: Any
    name: str

    @cached_property
    def is_host(self) -> bool:
        return self.name == "numpy"

    @cached_property
    def is_gpu(self) -> bool:
        return self.name == "cupy"

    def dtype(self, dtype: Any) -> Any:
        return dtype if self.is_host else getattr(self.xp, np.dtype(dtype).name)

    def put(self, array: Array, dtype: Any = None) -> Array:
        """`array` here, copied only if it must move or be cast."""
        if self.is_host:
            return np.asarray(array if type(array) is np.ndarray else to_host(array), dtype)
        with self.current():
            if place_of(array) != self:
                array = to_host(array)
                array = array.astype(dtype or array.dtype, copy=False)
                array = self.xp.asarray(array, device=self.device)
            return array if dtype is None else self.xp.astype(array, self.dtype(dtype), copy=False)

    def copy(self, array: Array, dtype: Any) -> Array:
        """A fresh array, by rows."""
        with self.current():
            out = self.empty(array.shape, dtype)
            out[...] = array if self.is_host else self.put(array, dtype)
        return out

    def zeros(self, shape: Any, dtype: Any = np.float64) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype(dtype), device=self.device)

    def empty(self, shape: Any, dtype: Any = np.float64) -> Array:
        return self.xp.empty(shape, dtype=self.dtype(dtype), device=self.device)

    def full(self, shape: Any, value: float, dtype: Any = np.float64) -> Array:
        return self.xp.full(shape, value, dtype=self.dtype(dtype), device=self.device)

    def eye(self, n: int) -> Array:
        return self.xp.eye(n, dtype=self.xp.float64, device=self.device)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.device)

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        """`xp.take` with a slice, or with an index that may be on the host."""
        if isinstance(index, slice):
            return array[(slice(None),) * axis + (index, ...)]
        if self.is_host:  # numpy.take copies the whole of a strided array first
            return array[(slice(None),) * axis + (index,)]
        return self.xp.take(array, self.put(index), axis=axis)

    def current(self) -> AbstractContextManager[Any]:
        """CuPy's creation functions follow the current device, whatever `device=` says."""
        return _cupy().cuda.Device(self.device.id) if self.is_gpu else nullcontext()


HOST = Place(np, "cpu", "numpy")
_NUMPY = (np.ndarray, np.generic)


def place_of(array: Array) -> Place:
    if isinstance(array, _NUMPY) or not compat.is_array_api_obj(array):
        return HOST
    xp = compat.array_namespace(array)
    return Place(xp, compat.device(array), xp.__name__.removeprefix("array_api_compat."))


def to_host(array: Array) -> np.ndarray:
    """Any dense array as NumPy, without a copy if it is in host memory already."""
    if isinstance(array, _NUMPY) or not compat.is_array_api_obj(array):
        return np.asarray(array)
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    return np.asarray(array) if compat.is_jax_array(array) else np.from_dlpack(array)


def to_host_deeply(value: Any) -> Any:
    """With every device array in nested dictionaries and tuples moved to the host."""
    if isinstance(value, dict):
        return {key: to_host_deeply(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(to_host_deeply, value))
    return value if place_of(value).is_host else to_host(value)


def dtype_of(array: Array) -> np.dtype:
    dtype = array.dtype
    return dtype if isinstance(dtype, np.dtype) else np.dtype(str(dtype).rpartition(".")[2])


def choose_place(backend: str | None, home: Place, work: float) -> Place:
    """The place for a job of about `work` operations whose input is at `home`."""
    if backend is None:
        backend = default_backend()
    else:
        check_choice("backend", backend, (None, *BACKENDS))
    if backend == "numpy":
        return HOST
    if home.is_gpu or (backend == "auto" and not home.is_host):
        return home
    if backend == "auto" and (work < GPU_CROSSOVER or gpu_problem()):
        return HOST
    if problem := gpu_problem():
        raise RuntimeError(f"backend='cupy' cannot run: {problem}, or use backend='numpy'.")
    return place_of(_cupy().empty(0))


@cache
def gpu_problem() -> str | None:
    """Why CuPy cannot compute here, with the remedy; None if it can."""
    try:
        cupy = _cupy()
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). Install gpudr's cuda12 or cuda13 extra"
    try:
        # CuPy imports without a driver, and loads each CUDA library at its first use.
        probe = cupy.eye(2) + 1
        cupy.linalg.eigh(probe @ probe)[0].get()
    except Exception as error:
        return f"CuPy finds no working GPU ({error}). Check the NVIDIA driver and CUDA libraries"
    return None


def _cupy() -> Any:
    import cupy

    return cupy
