"""How much memory a job may use, and how large its blocks are."""

import sys
from pathlib import Path

import psutil

from .backend import Place
from .config import get_config

_CGROUPS = (  # limit, use, and the reclaimable part of the use: versions 2 and 1
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)
_TRIVIAL = 1 << 24  # bytes that are not worth asking the system about


def memory_limit(place: Place) -> int:
    return get_config()["memory_limit"] or (_free_gpu() if place.is_gpu else _free_host()) // 2


def fits(size: float, place: Place) -> bool:
    if size <= _TRIVIAL and get_config()["memory_limit"] is None:
        return True
    return size <= memory_limit(place)


def require(size: float, place: Place, job: str, alternatives: str) -> None:
    """Refuse a job that needs more than the limit, before it starts."""
    if not fits(size, place):
        raise MemoryError(
            f"{job} needs {_text(size)}, and memory_limit allows {_text(memory_limit(place))}. "
            f"{alternatives}, or raise the limit with gpudr.set_config(memory_limit=...)."
        )


def block_length(place: Place, unit_bytes: float, host_bytes: int = 1 << 22) -> int:
    """How many rows of `unit_bytes` make a block.

    A CPU wants blocks of `host_bytes`, which stay in a cache; a GPU wants few, large launches.
    Either way a block's temporaries must fit the limit together.
    """
    if place.is_gpu:
        size = min(1 << 30, memory_limit(place) // 16)
    else:
        size = min(host_bytes, (get_config()["memory_limit"] or sys.maxsize) // 16)
    return max(1, int(size // max(unit_bytes, 1)))


def _text(size: float) -> str:
    for name, unit in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= unit:
            return f"{size / unit:.3g} {name}"
    return f"{size:.0f} bytes"


def _free_host(root: Path = Path("/sys/fs/cgroup")) -> int:
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free.append(cap - process.memory_info().vms)
    for limit, use, stat, cache in _CGROUPS:
        if (root / limit).exists() and (text := (root / limit).read_text().strip()).isdigit():
            counts = dict(line.split() for line in (root / stat).read_text().splitlines())
            free.append(int(text) - int((root / use).read_text()) + int(counts.get(cache, 0)))
    return max(0, min(free))


def _free_gpu() -> int:
    import cupy

    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free
