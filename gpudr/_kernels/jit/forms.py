"""One Python function, compiled on first use for the CPU, for the GPU, or run on whole arrays.

A body may call other bodies, and the `primitives`, which each target replaces with its own.
"""

import warnings
from collections.abc import Callable
from functools import cache, cached_property
from types import FunctionType, ModuleType
from typing import Any, Literal, Self

import numpy as np

from gpudr._kernels.jit.primitives import differs, load, maximum, minimum
from gpudr._runtime.compiler import numba_compiles
from gpudr._runtime.devices.device import Device

# Pairs of points from which a compiled loop repays the half second that loading Numba takes.
FUSED_PAIRS = 750**2
GPU_KERNELS = True  # off only to measure them against the portable form


def select_form(device: Device, pairs: float) -> Literal["portable", "cpu", "gpu"]:
    """The form that a job over so many pairs of points takes."""
    if device.is_gpu and GPU_KERNELS:
        return "gpu"
    return "cpu" if device.is_host and pairs >= FUSED_PAIRS and numba_compiles() else "portable"


def readonly(array: np.ndarray) -> np.ndarray:
    """Numba compiles again for each layout and for read-only arrays, so always pass the same."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


class Body:
    """A function that other bodies call, and that also runs on whole arrays through `on`."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        self.function = function
        self.options = options

    def specialized(self, **names: object) -> Self:
        """This function, with other bodies, or on a GPU constants, in place of these globals."""
        return _specialized(self, *names.items())

    def rebound(
        self, primitives: dict[str, Any], callee: Callable[["Body"], object]
    ) -> FunctionType:
        """The function with its primitives and callees replaced."""
        function = self.function
        scope = dict(function.__globals__)
        for name in function.__code__.co_names:
            if isinstance(scope.get(name), Body):
                scope[name] = callee(scope[name])
            elif name in primitives:
                scope[name] = primitives[name]
        return FunctionType(function.__code__, scope)

    def on(self, xp: ModuleType) -> Any:
        return _on_arrays(self, xp)

    @cached_property
    def cpu(self) -> Any:
        import numba

        return numba.njit(inline="always")(self._for_cpu())

    @cached_property
    def gpu(self) -> Any:
        return self._for_gpu(device=True)

    def _for_cpu(self) -> Any:
        from gpudr._kernels.jit import simd

        return self.rebound(simd.PRIMITIVES, lambda body: body.cpu)

    def _for_gpu(self, device: bool) -> Any:
        import cupy
        from cupyx import jit

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
            primitives = {"cuda": jit, "sqrt": cupy.sqrt, "fabs": cupy.absolute}
            for function in (minimum, maximum, differs, load):
                primitives[function.__name__] = jit.rawkernel(device=True)(function)
            function = self.rebound(primitives, lambda body: body.gpu)
            # CuPy reads the source from this line on, and warns of any decorator that it meets.
            code = function.__code__
            function.__code__ = code.replace(co_firstlineno=code.co_firstlineno + 1)
            return jit.rawkernel(device=device)(function)


@cache
def _on_arrays(body: Body, xp: ModuleType) -> Any:
    primitives = {
        "sqrt": xp.sqrt,
        "fabs": xp.abs,
        "minimum": xp.minimum,
        "maximum": xp.maximum,
        "differs": lambda a, b: xp.astype(a != b, a.dtype),
    }
    return body.rebound(primitives, lambda callee: callee.on(xp))


class CpuKernel(Body):
    """Releases the GIL, for the job's own threads: Numba's survive neither forks nor threads."""

    @cached_property
    def compiled(self) -> Any:
        import numba

        from gpudr._kernels.jit.disk_cache import cached

        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        options.update(self.options)
        return cached(self._for_cpu(), numba.njit(**options))

    def __call__(self, *args: object) -> Any:
        return self.compiled(*args)


@cache
def _specialized(body: Body, *names: tuple[str, object]) -> Any:
    function = body.function
    callees = [value.function.__name__ for _, value in names if isinstance(value, Body)]
    name = "_".join([function.__name__, *callees])
    code = function.__code__.replace(co_qualname=name)  # the disk cache's key
    return type(body)(FunctionType(code, function.__globals__ | dict(names)), **body.options)


class GpuKernel(Body):
    """Launches on the current stream. Scalars must be NumPy scalars of the intended type."""

    @cached_property
    def compiled(self) -> Any:
        return self._for_gpu(device=False)

    def __call__(self, blocks: int, threads: int, *args: object) -> None:
        if blocks:  # CUDA refuses an empty grid
            self.launch(int(blocks), int(threads), args)

    def launch(self, blocks: int, threads: int, args: tuple[object, ...]) -> None:
        self.compiled((blocks,), (threads,), args)


def shared(function: Callable[..., Any]) -> Any:
    return Body(function)


def cpu_kernel(*, sums: bool = False) -> Callable[[Callable[..., Any]], CpuKernel]:
    """With `sums`, the loop may reorder additions so that it vectorises; it must see no NaN."""
    flags = {"reassoc", "contract", "nsz", "nnan"} if sums else False
    return lambda function: CpuKernel(function, fastmath=flags)


def gpu_kernel(function: Callable[..., Any]) -> GpuKernel:
    return GpuKernel(function)
