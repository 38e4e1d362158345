"""How many threads a job gets, and keeping BLAS's own threads out of their way."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral

import joblib
from threadpoolctl import LibController, ThreadpoolController


def check_n_jobs(n_jobs: object) -> None:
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


class _Library:
    """A BLAS, whose thread count belongs to the process or to each thread that calls it."""

    def __init__(self, controller: LibController) -> None:
        self.get = controller.get_num_threads
        # From threadpoolctl 3.8, the public setter makes its first caller the only thread that
        # OpenBLAS obeys, whereas the thread that restores the count may be another.
        self.set = getattr(controller, "_real_set_num_threads", controller.set_num_threads)
        self.per_thread: bool | None = None
        self.originals: dict[threading.Thread | None, int] = {}  # by owner

    @property
    def owner(self) -> threading.Thread | None:
        """The thread whose count this one sees, or None for the process."""
        return threading.current_thread() if self.per_thread else None

    def remember(self) -> None:
        """Note the user's count, unless a request holds it already or it cannot be lowered."""
        if self.owner not in self.originals and (count := self.get()) > 1:
            if self.per_thread is None:
                self.per_thread = self._is_per_thread(count)
            self.originals[self.owner] = count

    def obey(self, requests: dict[threading.Thread, list[int]]) -> None:
        """The lowest of its threads' latest requests holds; with none, the user's count."""
        if (owner := self.owner) in self.originals:
            latest = [stack[-1] for thread, stack in requests.items() if owner in (None, thread)]
            self.set(min([self.originals[owner], *latest]))
            if not latest:
                del self.originals[owner]

    def _is_per_thread(self, count: int) -> bool:
        """Found by trial, since it varies with the library, its build and threadpoolctl."""
        with ThreadPoolExecutor(1) as other:
            before = other.submit(self.get).result()
            try:
                self.set(1)
                return other.submit(self.get).result() == before
            finally:
                self.set(count)


@cache
def _libraries() -> list[_Library]:
    controllers = ThreadpoolController()
    blas = controllers.select(user_api="blas").lib_controllers
    # Such an OpenBLAS follows OpenMP's count, which threadpoolctl sets for it only from 3.7.
    on_openmp = controllers.select(internal_api="openblas").select(threading_layer="openmp")
    if on_openmp.lib_controllers:
        blas = [library for library in blas if library not in on_openmp.lib_controllers]
        blas += controllers.select(user_api="openmp").lib_controllers
    return [_Library(library) for library in blas]


class _BlasRequests:
    """Each thread's nested requests, on which concurrent fits must agree."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stacks: dict[threading.Thread, list[int]] = {}

    def change(self, count: int | None) -> None:
        """Push a request of this thread, or pop its latest."""
        thread = threading.current_thread()
        with self.lock:
            # All before any is set, since two libraries may share one count.
            for library in _libraries():
                library.remember()
            stack = self.stacks.setdefault(thread, [])
            if count is None:
                stack.pop()
            else:
                stack.append(count)
            if not stack:
                del self.stacks[thread]
            self.apply()

    def apply(self) -> None:
        for library in _libraries():
            library.obey(self.stacks)

    def after_fork(self) -> None:
        """A child inherits the requests of threads that it does not have."""
        self.lock = threading.Lock()
        if self.stacks:
            own = threading.current_thread()
            self.stacks = {own: self.stacks[own]} if own in self.stacks else {}
            self.apply()


_requests = _BlasRequests()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_requests.after_fork)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Hold BLAS to at most `count` threads, in the calls that this thread makes."""
    _requests.change(count)
    try:
        yield
    finally:
        _requests.change(None)
