"""Where arrays live, how they move, and which backend a job gets."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np
from numpy.typing import DTypeLike

from gpudr._runtime.devices import gpu

Array: TypeAlias = Any  # of any array API namespace
T = TypeVar("T")


@dataclass(frozen=True)
class Device:
    """An array namespace and one of its devices. Dtypes are always named as NumPy's."""

    xp: Any
    handle: Any  # the namespace's own name for the device
    name: str

    @cached_property
    def is_host(self) -> bool:
        return self.name == "numpy"

    @cached_property
    def is_gpu(self) -> bool:
        return self.name == "cupy"

    def dtype(self, dtype: DTypeLike | None) -> Any:
        return dtype if self.is_host else getattr(self.xp, np.dtype(dtype).name)

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """`array` here, copied only if it must move or be cast."""
        if self.is_host:
            return np.asarray(array if type(array) is np.ndarray else to_host(array), dtype)
        with self.current():
            if device_of(array) != self:
                array = to_host(array)
                if self.is_gpu:
                    return gpu.upload(array, dtype or array.dtype)
                array = array.astype(dtype or array.dtype, copy=False)
                array = self.xp.asarray(array, device=self.handle)
            return array if dtype is None else self.xp.astype(array, self.dtype(dtype), copy=False)

    def copy(self, array: Array, dtype: DTypeLike) -> Array:
        """A fresh array, by rows."""
        with self.current():
            out = self.empty(array.shape, dtype)
            out[...] = array if self.is_host else self.asarray(array, dtype)
        return out

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype(dtype), device=self.handle)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
        return self.xp.empty(shape, dtype=self.dtype(dtype), device=self.handle)

    def full(
        self, shape: int | tuple[int, ...], value: float, dtype: DTypeLike = np.float64
    ) -> Array:
        return self.xp.full(shape, value, dtype=self.dtype(dtype), device=self.handle)

    def eye(self, n: int) -> Array:
        return self.xp.eye(n, dtype=self.xp.float64, device=self.handle)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.handle)

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        """`xp.take` with a slice, or with an index that may be on the host."""
        if isinstance(index, slice):
            return array[(slice(None),) * axis + (index, ...)]
        if self.is_host:  # numpy.take copies the whole of a strided array first
            return array[(slice(None),) * axis + (index,)]
        with self.current():
            return self.xp.take(array, self.asarray(index), axis=axis)

    def current(self) -> AbstractContextManager[Any]:
        """CuPy computes and allocates on the current device, wherever its operands lie."""
        # A new Device, since entering one changes it, and this one is shared between threads.
        return type(self.handle)(self.handle.id) if self.is_gpu else nullcontext()


HOST = Device(np, "cpu", "numpy")
_NUMPY = (np.ndarray, np.generic)


def device_of(array: Array) -> Device:
    if isinstance(array, _NUMPY) or not compat.is_array_api_obj(array):
        return HOST
    xp = compat.array_namespace(array)
    return Device(xp, compat.device(array), xp.__name__.removeprefix("array_api_compat."))


def to_host(array: Array) -> np.ndarray:
    """Any dense array as NumPy, without a copy if it is in host memory already."""
    if isinstance(array, _NUMPY) or not compat.is_array_api_obj(array):
        return np.asarray(array)
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    if compat.is_jax_array(array):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


def to_host_deeply(value: Any) -> Any:
    """With every device array in nested dictionaries and tuples moved to the host."""
    if isinstance(value, dict):
        return {key: to_host_deeply(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(to_host_deeply, value))
    return value if device_of(value).is_host else to_host(value)


def dtype_of(array: Array) -> np.dtype:
    dtype = array.dtype
    return dtype if isinstance(dtype, np.dtype) else np.dtype(str(dtype).rpartition(".")[2])


class DeviceCache:
    """What a model builds once for each device."""

    def __init__(self) -> None:
        self._items: dict[tuple[Hashable, str, str], Any] = {}

    def get(self, name: Hashable, device: Device, build: Callable[[], T]) -> T:
        key = name, device.name, str(device.handle)  # CuPy's devices have no hash
        if key not in self._items:
            self._items[key] = build()
        return self._items[key]

    def store(self, name: Hashable, device: Device, item: object) -> None:
        self.get(name, device, lambda: item)
