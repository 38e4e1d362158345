"""A source of distances on a Dask cluster. Imported only when a client is configured."""

import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from itertools import cycle
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from distributed import Client, Future, as_completed, get_worker

from gpudr._runtime.blocks import deal_blocks, slices
from gpudr._runtime.compiler import numba_compiles
from gpudr._runtime.config import config_context, setting
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.devices.select import select_device
from gpudr._runtime.job import job_at, progress
from gpudr._runtime.panels import PanelCache, Step, reduce_panels
from gpudr._tuning import runtime as tuning

T = TypeVar("T")
Item = TypeVar("Item")


class Spread:
    """Each worker builds the source once, and each of its threads has a share of the rows.

    A share is a chain of tasks that hand on a running total, so sums stay where they are made.
    The scheduler keeps every task's recipe, and replays those of a worker that dies. Shares are
    dealt again before a pass if workers have come or gone.
    """

    def __init__(
        self, client: Client, n: int, dtype: np.dtype, build: Callable[[Device], Any]
    ) -> None:
        self.client = client
        self.n = n
        self.recipe = _Recipe(build, dtype)
        self.recipes: dict[str, Future] = {}  # each worker's copy
        self.residents: list[Future] = []
        self.threads: dict[str, int] = {}  # of each worker, at the latest deal
        self.deals = 0
        self.shares: list[list[_Strips]] = []  # for each: the strips of each of its tasks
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

    def _submit(self, worker: str | None, function: Callable[..., object], *args: object) -> Future:
        where = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with warnings.catch_warnings():
            # Scattered data would be lost with its worker; a task's arguments are not.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *args, key=f"gpudr-{uuid.uuid4().hex}", **where)

    def reduce(
        self,
        step: Step,
        vectors: Array,
        shape: tuple[int, ...],
        stage: str,
        reuse: bool,
        rough: bool,
    ) -> np.ndarray:
        pending: set[Future] = set()

        def submit(worker: str | None, function: Callable[..., object], *args: object) -> Future:
            pending.add(future := self._submit(worker, function, *args))
            return future

        try:
            self._follow_workers()
            work = _Pass(step, to_host(vectors), shape, reuse, rough, self.deals)
            totals = self._start(submit, work)
            while len(totals) > 1:
                totals = [
                    submit(None, _sum, *totals[group])
                    for group in slices(len(totals), tuning.SUMMED_AT_ONCE)
                ]
            count = len(pending)
            with progress(stage) as report:
                for future in as_completed(list(pending), loop=self.client.loop):
                    if future is not totals[0]:  # so that its result is freed once it is used
                        pending.discard(future)
                    report(1 - (len(pending) - 1) / count)
            return totals[0].result()
        finally:
            self.client.cancel(list(pending))

    def map(self, function: Callable[[Any, Item], T], items: list[Item], stage: str) -> list[T]:
        """``[function(source, item) for item in items]``, each on some worker's own source.

        The source may be anything that has a `device`. Results must be on the host.
        """
        self._follow_workers()
        owners = [worker for worker, count in self.threads.items() for _ in range(count)]
        futures = [
            self._submit(worker, _apply, self._recipe_on(worker), _Call(function, item))
            for worker, item in zip(cycle(owners), items)
        ]
        try:
            with progress(stage) as report:
                for done, _ in enumerate(as_completed(futures, loop=self.client.loop), 1):
                    report(done / len(futures))
            return self.client.gather(futures)
        finally:
            self.client.cancel(futures)

    def thread_count(self) -> int:
        self._follow_workers()
        return sum(self.threads.values())

    def _follow_workers(self) -> None:
        while not (threads := self.client.nthreads()):
            # An adaptive cluster starts a worker only for a task that waits.
            self._submit(None, _same, None).result()
        if threads != self.threads:
            self._deal(threads)

    def _recipe_on(self, worker: str) -> Future:
        if worker not in self.recipes:
            self.recipes[worker] = self._submit(worker, _same, copy(self.recipe))
            self.residents.append(self._submit(worker, _resident, self.recipes[worker]))
        return self.recipes[worker]

    def _start(self, submit: Callable[..., Future], work: "_Pass") -> list[Future]:
        shared, totals = submit(None, _same, work), []  # workers fetch it from each other
        for worker, tasks in zip(self.owners, self.shares, strict=True):
            fraction = self.owners.count(worker) / len(self.owners)
            total = None
            for strips in tasks:
                total = submit(
                    worker, _add, self._recipe_on(worker), shared, strips, fraction, total
                )
            if total is not None:
                totals.append(total)
        return totals

    def release(self) -> None:
        self.client.cancel([*self.residents, *self.recipes.values()])
        self.residents, self.recipes, self.threads = [], {}, {}


def _shares(n: int, count: int) -> list[list["_Strips"]]:
    """The rows in `count` shares of equal work, each cut into tasks. Some may be empty."""
    rows = max(tuning.TASK_PAIRS // n, tuning.TASK_ROWS)
    height = min(rows, n // (tuning.STRIPS_PER_SHARE * count))
    strips = slices(n, max(1, height // tuning.STRIP_ROWS) * tuning.STRIP_ROWS)
    shares = []
    for share in range(count):
        mine = [strips[at] for at in deal_blocks(len(strips), share, count)]
        tasks = min(len(mine), max(2, len(mine) * strips[0].stop // (2 * rows)))
        shares.append([_Strips(mine[at::tasks]) for at in range(tasks)])
    return shares


# Dask searches tuples, lists and dataclasses for tasks, but not plain classes like these.


class _Strips:
    def __init__(self, rows: list[slice]) -> None:
        self.rows = rows


class _Call:
    def __init__(self, function: Callable[[Any, Item], object], item: Item) -> None:
        self.function = function
        self.item = item


class _Pass:
    def __init__(
        self,
        step: Step,
        vectors: np.ndarray,
        shape: tuple[int, ...],
        reuse: bool,
        rough: bool,
        deal: int,
    ) -> None:
        self.step = step
        self.vectors = vectors
        self.shape = shape
        self.reuse = reuse
        self.rough = rough
        self.deal = deal


class _Recipe:
    """What a worker needs to build the source."""

    def __init__(self, build: Callable[[Device], Any], dtype: np.dtype) -> None:
        self.build = build
        self.dtype = dtype
        self.name = uuid.uuid4().hex
        self.limit = setting("memory_limit")
        self.compiled = numba_compiles()  # the client lays the work out for the kernels, or not
        self.resident: _Resident | None = None


class _Resident:
    """A worker's copy of the source, on that worker's own backend."""

    def __init__(self, recipe: _Recipe, device: Device) -> None:
        if recipe.compiled != numba_compiles():
            raise RuntimeError("Set NUMBA_DISABLE_JIT alike on the client and on every worker.")
        # Workers share a machine's free memory, and Dask pauses one that nears its own limit.
        cap = get_worker().memory_manager.memory_limit
        self.limit = recipe.limit or (cap // 2 if cap and device.is_host else None)
        self.lock = threading.Lock()
        self.deal = 0
        self.cache: PanelCache | None = None
        with config_context(memory_limit=self.limit), job_at(device, 0):
            self.source = recipe.build(device)

    @contextmanager
    def job(self) -> Iterator[Device]:
        """On one thread, since Dask gives each of its threads a task."""
        settings = config_context(memory_limit=self.limit, client=None, progress=False)
        with settings, job_at(self.source.device, np.inf, 1) as device:
            yield device

    def cache_for(self, work: _Pass, share: float) -> PanelCache | None:
        with self.lock:
            if work.deal > self.deal:  # what is stored belongs to the rows of an earlier deal
                self.deal = work.deal
                self.cache = None
            if work.reuse and self.cache is None:
                self.cache = PanelCache.if_it_fits(self.source, share)
            return self.cache

    def __reduce__(self) -> tuple[Callable[[object], object], tuple[None]]:
        return _same, (None,)  # it never travels


_residents: WeakValueDictionary[tuple[str, str], _Resident] = WeakValueDictionary()
_building = threading.Lock()


def _find_resident(recipe: _Recipe) -> _Resident:
    """The one source of this worker, whichever worker's copy of the recipe a task has brought.

    Dask moves, copies and drops what tasks depend on, so none depends on the source. It lives
    as long as the future of `_resident`, or a copy of the recipe that has used it.
    """
    key = recipe.name, get_worker().address
    device = select_device(None, HOST, np.inf, recipe.dtype)
    with _building:
        resident = _residents.get(key)
        gpu_has_failed = resident and device.is_host and not resident.source.device.is_host
        if resident is None or gpu_has_failed:
            resident = _Resident(recipe, device)
        _residents[key] = recipe.resident = resident
    return resident


@public_call
def _resident(recipe: _Recipe) -> _Resident:
    return _find_resident(recipe)


@public_call
def _add(
    recipe: _Recipe, work: _Pass, strips: _Strips, share: float, total: np.ndarray | None
) -> np.ndarray:
    resident = _find_resident(recipe)
    with resident.job() as device:
        cache = resident.cache_for(work, share)
        source = resident.source.rough() if work.rough and not cache else resident.source
        panels = [rows for s in strips.rows for rows in slices(s.stop, source.height, s.start)]
        vectors = device.asarray(work.vectors)
        out = reduce_panels(source, cache, panels, work.step, vectors, work.shape, "distances")
    return to_host(out) if total is None else to_host(out) + total


@public_call
def _apply(recipe: _Recipe, call: _Call) -> object:
    resident = _find_resident(recipe)
    with resident.job():
        return call.function(resident.source, call.item)


def _same(value: object) -> object:
    return value


def _sum(*totals: np.ndarray) -> np.ndarray:
    return sum(totals[1:], totals[0])
