"""How much memory a job may use, and how large its blocks are."""

import math
import sys

import numpy as np
from numpy.typing import DTypeLike

from gpudr._runtime.config import setting
from gpudr._runtime.devices import gpu
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.host_memory import free_host
from gpudr._tuning import runtime as tuning

_TRIVIAL = 1 << 24  # bytes that are not worth asking the system about
_LARGE = 1 << 26
_CACHE_LINE = 64
_BLOCKS_IN_LIMIT = 16  # leaves room for a block's temporaries


class MemoryLimitError(MemoryError):
    """A job that is too large, with what to do about it."""


def memory_limit(device: Device) -> int:
    return setting("memory_limit") or (_free_gpu(device) if device.is_gpu else free_host()) // 2


def fits(size: float, device: Device) -> bool:
    if size <= _TRIVIAL and setting("memory_limit") is None:
        return True
    return size <= memory_limit(device)


def require(size: float, device: Device, job: str, alternatives: str) -> None:
    """Refuse a job that needs more than the limit, before it starts."""
    if not fits(size, device):
        raise MemoryLimitError(
            f"{job} needs {_text(size)}, and memory_limit allows {_text(memory_limit(device))}. "
            f"{alternatives}, or raise the limit with gpudr.set_config(memory_limit=...)."
        )


def require_if_large(size: float, device: Device, job: str, alternatives: str) -> None:
    """For what no block size can avoid: a small limit is meant to shrink blocks, not to refuse."""
    if size > _LARGE:
        require(size, device, job, alternatives)


def block_length(device: Device, unit_bytes: float, host_bytes: int = tuning.BLOCK_BYTES) -> int:
    """How many rows of `unit_bytes` make a block.

    A CPU wants blocks of `host_bytes`, which stay in a cache; a GPU wants few, large launches.
    Either way a block's temporaries must fit the limit together.
    """
    if device.is_gpu:
        # A power of two, so that rounding does not drift with the memory that is free.
        size = min(
            tuning.GPU_BLOCK_BYTES,
            1 << (memory_limit(device) // _BLOCKS_IN_LIMIT // 2).bit_length(),
        )
    else:
        size = min(host_bytes, (setting("memory_limit") or sys.maxsize) // _BLOCKS_IN_LIMIT)
    return max(1, int(size // max(unit_bytes, 1)))


def aligned_zeros(shape: tuple[int, ...], device: Device, dtype: DTypeLike = np.float64) -> Array:
    """From the start of a cache line: a vector that lies across two is slow to load."""
    if not device.is_host:
        return device.zeros(shape, dtype)
    size = math.prod(shape)
    spare = device.zeros(size + _CACHE_LINE, dtype)
    start = -spare.ctypes.data % _CACHE_LINE // spare.itemsize
    return spare[start : start + size].reshape(shape)


def _text(size: float) -> str:
    for name, unit in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= unit:
            return f"{size / unit:.3g} {name}"
    return f"{size:.0f} bytes"


def _free_gpu(device: Device) -> int:
    with device.current():
        return gpu.free_bytes()
