"""How many threads a job gets, and keeping BLAS's own threads out of their way."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")


@cache
def _cores(affinity: int) -> int:
    """Reading a container's quota takes longer than a small fit; only the affinity changes."""
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """Threads allowed by CPU affinity and quota, ``OMP_NUM_THREADS`` and `n_jobs`."""
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    cores = _cores(len(affinity))
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdigit() and int(setting) > 0:
        cores = min(cores, int(setting))
    if n_jobs is None:
        return cores
    return min(cores, n_jobs) if n_jobs > 0 else max(1, cores + 1 + n_jobs)


class _BlasRequests:
    """BLAS's thread count belongs to the process, so concurrent fits must agree on it.

    The lowest of each thread's latest request holds, and the last to leave restores the user's.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stacks: dict[int, list[int]] = {}
        self.original: list[int] = []

    def change(self, count: int | None) -> None:
        """Push a request of this thread, or pop its latest."""
        with self.lock:
            if not self.stacks:
                self.original = [library.num_threads for library in _libraries()]
            stack = self.stacks.setdefault(threading.get_ident(), [])
            if count is None:
                stack.pop()
            else:
                stack.append(count)
            if not stack:
                del self.stacks[threading.get_ident()]
            self.apply()

    def apply(self) -> None:
        for library, original in zip(_libraries(), self.original, strict=True):
            library.set_num_threads(min([original, *(s[-1] for s in self.stacks.values())]))

    def after_fork(self) -> None:
        """A child inherits the requests of threads that it does not have."""
        self.lock = threading.Lock()
        if self.stacks:
            self.stacks = {k: v for k, v in self.stacks.items() if k == threading.get_ident()}
            self.apply()


_requests = _BlasRequests()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_requests.after_fork)


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    _requests.change(count)
    try:
        yield
    finally:
        _requests.change(None)
