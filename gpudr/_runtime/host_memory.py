"""How much of the host's memory this process can still take."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# For each controller's name, which version 2 leaves empty: the files that hold the limit and the
# use, and the entry of memory.stat for the part of the use that the system can reclaim.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_host() -> int:
    """Bytes left by the machine, by ``ulimit -v``, and by a container's or a batch job's limit."""
    free = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    for group, (limit, use, reclaimable) in _cgroups():
        with suppress(OSError, ValueError):  # the group is hidden from us, or its limit is "max"
            room = int((group / limit).read_bytes()) - int((group / use).read_bytes())
            if room < free:  # the statistics are slow to read
                counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                free = min(free, room + int(counts.get(reclaimable, 0)))
    return max(0, free)


def _cgroups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """The process's groups and their ancestors: Slurm limits the job, two levels above a task."""
    with suppress(OSError):  # only Linux has them
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _FILES.keys() & controllers.split(","):
                own = Path(path.lstrip("/"))
                for group in (own, *own.parents):
                    yield _MOUNT / controllers / group, _FILES[controller]
