"""A source of distances on a Dask cluster. Imported only when a client is configured."""

import threading
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import as_completed, get_worker

from .backend import HOST, Place, choose_place, to_host_deeply
from .blocks import dealt, slices
from .cluster import fold_here
from .config import config_context, setting
from .job import job_at, progress

_ROWS = 128  # whole batches of lanes, in either dtype
# A task should be short, so that cancelling or losing it is cheap, yet long beside its result.
_TASK_PAIRS, _TASK_ROWS = 1 << 28, 4096


class Spread:
    """Each worker gets one copy of the source, and each of its threads a fixed share of the rows.

    A share is a chain of tasks that hand on a running total, so sums stay where they are made,
    and nothing waits in a queue from which another worker could steal it. The scheduler keeps
    every task's recipe, and replays those of a worker that dies.
    """

    def __init__(self, client: Any, n: int, recipe: Callable[[Place], Any]) -> None:
        client.wait_for_workers(1)
        self.client, threads = client, dict(sorted(client.nthreads().items()))
        total = sum(threads.values())
        settings = _Opaque(recipe), setting("memory_limit")
        self.residents = {
            worker: self._submit(worker, _settle, *settings, count / total)
            for worker, count in threads.items()
        }
        rows = max(_TASK_PAIRS // n, _TASK_ROWS)
        strips = slices(n, max(1, min(rows, n // (16 * total)) // _ROWS) * _ROWS)
        self.chains = []  # for each thread: its worker, and the strips of each of its tasks
        for share, worker in enumerate(w for w, count in threads.items() for _ in range(count)):
            if mine := [strips[at] for at in dealt(len(strips), share, total)]:
                tasks = min(len(mine), max(2, len(mine) * strips[0].stop // (2 * rows)))
                self.chains.append((worker, [_Opaque(mine[at::tasks]) for at in range(tasks)]))

    def _submit(self, worker: str | None, function: Any, *args: Any) -> Any:
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with warnings.catch_warnings():
            # Scattered data would be lost with its worker; a task's arguments are not.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *args, key=f"gpudr-{uuid.uuid4().hex}", **where)

    def fold(
        self, step: Any, shape: tuple[int, ...], args: tuple[Any, ...], stage: str, reuse: bool
    ) -> np.ndarray:
        pending: set[Any] = set()

        def submit(worker: str | None, function: Any, *args: Any) -> Any:
            pending.add(future := self._submit(worker, function, *args))
            return future

        try:
            work = _Opaque((step, shape, to_host_deeply(args), reuse))
            totals = self._start(submit, work)
            while len(totals) > 1:
                totals = [submit(None, _sum, *totals[group]) for group in slices(len(totals), 4)]
            count = len(pending)
            with progress(stage) as report:
                for future in as_completed(list(pending), loop=self.client.loop):
                    if future is not totals[0]:  # so that its result is freed once it is used
                        pending.discard(future)
                    report(1 - (len(pending) - 1) / count)
            return totals[0].result()
        finally:
            self.client.cancel(list(pending))

    def _start(self, submit: Callable[..., Any], work: "_Opaque") -> list[Any]:
        shared, totals = submit(None, _same, work), []  # workers fetch it from each other
        for worker, tasks in self.chains:
            total = None
            for strips in tasks:
                total = submit(worker, _add, self.residents[worker], shared, strips, total)
            totals.append(total)
        return totals

    def release(self) -> None:
        self.client.cancel(list(self.residents.values()))


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Resident:
    """A worker's copy of the source, on that worker's own backend."""

    def __init__(self, recipe: _Opaque, limit: int | None, share: float) -> None:
        self.recipe, self.limit, self.share = recipe, limit, share
        self.lock = threading.Lock()
        with config_context(memory_limit=limit), job_at(_own_place(), 0) as place:
            self.source = recipe.value(place)

    def __reduce__(self) -> Any:
        return _Resident, (self.recipe, self.limit, self.share)  # stored panels never travel


def _own_place() -> Place:
    return choose_place(None, HOST, np.inf)


def _settle(recipe: _Opaque, limit: int | None, share: float) -> _Resident:
    # Workers share a machine's free memory, and Dask pauses one that nears its own limit.
    cap = get_worker().memory_manager.memory_limit
    return _Resident(recipe, limit or (cap // 2 if cap and _own_place().is_host else None), share)


def _add(resident: _Resident, work: _Opaque, strips: _Opaque, total: Any) -> np.ndarray:
    step, shape, args, reuse = work.value
    source = resident.source
    settings = config_context(memory_limit=resident.limit, client=None, progress=False)
    with settings, job_at(source.place, np.inf, 1) as place:
        if reuse:
            with resident.lock:
                source.keep(resident.share)
        panels = [p for s in strips.value for p in slices(s.stop, source.height, s.start)]
        args = tuple(place.put(a) if isinstance(a, np.ndarray) else a for a in args)
        out = HOST.put(fold_here(source, panels, step, shape, args, "distances"))
    return out if total is None else out + total


def _same(value: Any) -> Any:
    return value


def _sum(*totals: np.ndarray) -> np.ndarray:
    return sum(totals[1:], totals[0])
