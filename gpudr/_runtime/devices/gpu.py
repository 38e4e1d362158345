"""What gpudr asks of CuPy's runtime: whether a GPU works, and its memory and speed."""

import os
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpudr._tuning import runtime as tuning

# CUDA's runtime and its driver number these two errors alike.
_OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_CUDA_PACKAGES = ("cupy", "cupyx", "cupy_backends", "cuda", "nvmath")

_FLOAT32_LANES = 128  # of a multiprocessor; some older ones have 64

FORKED = (
    "CUDA cannot start here, which happens in a process that was forked after its parent had "
    "used the GPU. Start processes with multiprocessing's 'spawn' method"
)


def gpu_problem() -> str | None:
    """Why CuPy cannot compute on the current device, with the remedy; None if it can."""
    try:
        import cupy
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). Install gpudr's cuda12 or cuda13 extra"
    try:
        _probe(os.getpid(), cupy.cuda.runtime.getDevice())
    except Exception as error:
        if is_out_of_memory(error):
            return f"the GPU's memory is full ({error}). Free some of it and try again"
        if is_after_fork(error):
            return FORKED
        return f"CuPy finds no working GPU ({error}). Check the NVIDIA driver and CUDA libraries"
    return None


@cache
def _probe(process: int, device: int) -> None:
    """Only a success is cached, and only for this process and device: a failure may pass."""
    import cupy

    # CuPy imports without a driver, and loads each CUDA library at its first use.
    cupy.cuda.runtime.memGetInfo()
    probe = cupy.eye(2) + 1
    cupy.linalg.eigh(probe @ probe)[0].get()


def is_cuda_error(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in _CUDA_PACKAGES


def _status(error: BaseException) -> int | None:
    """The number of an error of CUDA's runtime or driver."""
    numbered = type(error).__name__ in ("CUDARuntimeError", "CUDADriverError")
    return getattr(error, "status", None) if numbered else None


def is_out_of_memory(error: BaseException) -> bool:
    in_library = is_cuda_error(error) and "ALLOC_FAILED" in str(error)
    return isinstance(error, MemoryError) or _status(error) == _OUT_OF_MEMORY or in_library


def is_after_fork(error: BaseException) -> bool:
    return _status(error) == _NOT_INITIALIZED


def upload(array: np.ndarray, dtype: DTypeLike) -> Any:
    """To the current device. `cupy.asarray` would leave up to twice its size pinned for good."""
    import cupy

    if np.isfortran(array):
        return upload(array.T, dtype).T
    out = cupy.empty(array.shape, dtype)
    if out.nbytes <= tuning.PINNED_BYTES or out[0].nbytes > tuning.PINNED_BYTES:
        out.set(array.astype(dtype, order="C", copy=False))
    else:
        _stream_rows(array, out)
    return out


def _stream_rows(array: np.ndarray, out: Any) -> None:
    """Through two pinned buffers from CuPy's pool: the host fills one while the other is sent."""
    import cupy
    import cupyx

    height = tuning.PINNED_BYTES // out[0].nbytes
    buffers = [cupyx.empty_pinned((height, *out.shape[1:]), out.dtype) for _ in range(2)]
    sent = [cupy.cuda.Event(disable_timing=True) for _ in buffers]
    try:
        for turn, start in enumerate(range(0, len(array), height)):
            rows = array[start : start + height]
            buffer = buffers[turn % 2][: len(rows)]
            sent[turn % 2].synchronize()
            buffer[...] = rows
            out[start : start + height].set(buffer)
            sent[turn % 2].record()
    finally:
        for event in sent:  # before the buffers go back to the pool
            event.synchronize()


def free_bytes() -> int:
    """On the current device, with what its allocator holds but has not lent."""
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
    if not isinstance(pool, cupy.cuda.MemoryPool):
        return _largest_allocation(free, total)
    free += pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def _largest_allocation(free: int, total: int) -> int:
    """Another library's pool, such as RMM's, does not say what it has left, so try it.

    Asking only for more than the device has `free` cannot make that pool grow.
    """
    import cupy

    size = 3 * total // 4
    while size > free:
        try:
            cupy.cuda.alloc(size)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            size //= 2
        else:
            return size
    return free


def float64_speed() -> tuple[float, float]:
    """The current device's float64 lanes, and how many times quicker its float32 is."""
    import cupy

    attributes = cupy.cuda.Device().attributes
    ratio = attributes["SingleToDoublePrecisionPerfRatio"]
    return attributes["MultiProcessorCount"] * _FLOAT32_LANES / ratio, ratio
