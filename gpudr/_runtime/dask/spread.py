"""A source of distances on a Dask cluster. Imported only when a client is configured."""

import threading
import uuid
import warnings
from collections.abc import Callable
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from distributed import Client, Future, as_completed, get_worker

from gpudr._runtime.blocks import deal_blocks, slices
from gpudr._runtime.compiler import numba_compiles
from gpudr._runtime.config import config_context, setting
from gpudr._runtime.devices.device import HOST, Device, to_host_deeply
from gpudr._runtime.devices.select import select_device
from gpudr._runtime.job import job_at, progress
from gpudr._runtime.panels import fold_here

_ROWS = 128  # whole batches of lanes, in either dtype
# A task should be short, so that cancelling or losing it is cheap, yet long beside its result.
_TASK_PAIRS, _TASK_ROWS = 1 << 28, 4096


class Spread:
    """Each worker builds the source once, and each of its threads has a share of the rows.

    A share is a chain of tasks that hand on a running total, so sums stay where they are made.
    The scheduler keeps every task's recipe, and replays those of a worker that dies. Shares are
    dealt again before a pass if workers have come or gone.
    """

    def __init__(self, client: Client, n: int, build: Callable[[Device], Any]) -> None:
        self.client, self.n = client, n
        self.recipe = _Recipe(build)
        self.recipes: dict[str, Future] = {}  # each worker's copy
        self.residents: list[Future] = []
        self.threads: dict[str, int] = {}  # of each worker, at the latest deal
        self.deals = 0
        self.shares: list[list[_Opaque]] = []  # for each: the strips of each of its tasks
        self.owners: list[str] = []  # the worker of each share

    def _deal(self, threads: dict[str, int]) -> None:
        self.threads = threads
        self.deals += 1
        # Workers take turns, so that the shares of one that has gone are spread over the rest.
        turns = sorted((at / count, w) for w, count in threads.items() for at in range(count))
        # Shares are never merged, so that a worker's death does not even change the rounding.
        if len(turns) > len(self.shares):
            self.shares = _shares(self.n, len(turns))
        self.owners = [turns[at % len(turns)][1] for at in range(len(self.shares))]
        for worker, tasks in zip(self.owners, self.shares, strict=True):
            if tasks and worker not in self.recipes:
                self.recipes[worker] = self._submit(worker, _same, copy(self.recipe))
                self.residents.append(self._submit(worker, _resident, self.recipes[worker]))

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
            while not (threads := self.client.nthreads()):
                # An adaptive cluster starts a worker only for a task that waits.
                submit(None, _same, None).result()
                pending.clear()
            if threads != self.threads:
                self._deal(threads)
            work = _Opaque((step, shape, to_host_deeply(args), reuse, self.deals))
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
        for worker, tasks in zip(self.owners, self.shares, strict=True):
            fraction = self.owners.count(worker) / len(self.owners)
            total = None
            for strips in tasks:
                total = submit(worker, _add, self.recipes[worker], shared, strips, fraction, total)
            if tasks:
                totals.append(total)
        return totals

    def release(self) -> None:
        self.client.cancel([*self.residents, *self.recipes.values()])


def _shares(n: int, count: int) -> list[list["_Opaque"]]:
    """The rows in `count` shares of equal work, each cut into tasks. Some may be empty."""
    rows = max(_TASK_PAIRS // n, _TASK_ROWS)
    strips = slices(n, max(1, min(rows, n // (16 * count)) // _ROWS) * _ROWS)
    shares = []
    for share in range(count):
        mine = [strips[at] for at in deal_blocks(len(strips), share, count)]
        tasks = min(len(mine), max(2, len(mine) * strips[0].stop // (2 * rows)))
        shares.append([_Opaque(mine[at::tasks]) for at in range(tasks)])
    return shares


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Recipe:
    """What a worker needs to build the source."""

    def __init__(self, build: Callable[[Device], Any]) -> None:
        self.build = build
        self.name = uuid.uuid4().hex
        self.limit = setting("memory_limit")
        self.compiled = numba_compiles()  # the client lays the work out for the kernels, or not
        self.resident: _Resident | None = None


class _Resident:
    """A worker's copy of the source, on that worker's own backend."""

    def __init__(self, recipe: _Recipe) -> None:
        if recipe.compiled != numba_compiles():
            raise RuntimeError("Set NUMBA_DISABLE_JIT alike on the client and on every worker.")
        device = select_device(None, HOST, np.inf)
        # Workers share a machine's free memory, and Dask pauses one that nears its own limit.
        cap = get_worker().memory_manager.memory_limit
        self.limit = recipe.limit or (cap // 2 if cap and device.is_host else None)
        self.lock = threading.Lock()
        self.deal = 0
        with config_context(memory_limit=self.limit), job_at(device, 0):
            self.source = recipe.build(device)

    def prepare(self, deal: int, fraction: float, reuse: bool) -> None:
        with self.lock:
            if deal > self.deal:  # what is stored belongs to the rows of an earlier deal
                self.deal = deal
                self.source.release()
            if reuse:
                self.source.keep(fraction)

    def __reduce__(self) -> tuple[Callable[[None], None], tuple[None]]:
        return _same, (None,)  # it never travels


_residents: WeakValueDictionary[tuple[str, str], _Resident] = WeakValueDictionary()
_building = threading.Lock()


def _resident(recipe: _Recipe) -> _Resident:
    """The one source of this worker, whichever worker's copy of the recipe a task has brought.

    Dask moves, copies and drops what tasks depend on, so none depends on the source. It lives
    as long as the future of this call, or a copy of the recipe that has used it.
    """
    key = recipe.name, get_worker().address
    with _building:
        resident = _residents.get(key) or _Resident(recipe)
        _residents[key] = recipe.resident = resident
    return resident


def _add(
    recipe: _Recipe, work: _Opaque, strips: _Opaque, fraction: float, total: np.ndarray | None
) -> np.ndarray:
    step, shape, args, reuse, deal = work.value
    resident = _resident(recipe)
    source = resident.source
    settings = config_context(memory_limit=resident.limit, client=None, progress=False)
    with settings, job_at(source.device, np.inf, 1) as device:
        resident.prepare(deal, fraction, reuse)
        panels = [p for s in strips.value for p in slices(s.stop, source.height, s.start)]
        args = tuple(device.asarray(a) if isinstance(a, np.ndarray) else a for a in args)
        out = HOST.asarray(fold_here(source, panels, step, shape, args, "distances"))
    return out if total is None else out + total


def _same(value: Any) -> Any:
    return value


def _sum(*totals: np.ndarray) -> np.ndarray:
    return sum(totals[1:], totals[0])
