"""A source of distances on a Dask cluster. Imported only when a client is configured."""

import uuid
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import as_completed, get_worker

from .backend import HOST, Place, place_of, to_host
from .blocks import slices
from .cluster import fold_here
from .config import config_context, get_config
from .job import job, job_at, progress

_PAIRS_IN_A_TASK = 1 << 27  # under a second of work, so that cancelling and losing one is cheap


class Spread:
    """Each worker gets one copy of the source, and each of its threads a fixed share of the rows.

    A share is a chain of tasks that hand on a running total, so sums stay where they are made,
    and nothing waits in a queue from which another worker could steal it. The scheduler keeps
    every task's recipe, and replays those of a worker that dies.
    """

    def __init__(self, client: Any, source: Any, recipe: Callable[[Place], Any]) -> None:
        self.client, self.n = client, source.n
        client.wait_for_workers(1)
        threads = sorted(client.nthreads().items())
        total = sum(count for _, count in threads)
        limit, self.residents = get_config()["memory_limit"], []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for address, count in threads:
                arguments = _Opaque(recipe), count / total, limit
                resident = self._submit(_Resident, *arguments, near=address)
                self.residents += [(address, resident)] * count
        # Whole blocks for every backend, so that workers may differ.
        rows = min(_PAIRS_IN_A_TASK // self.n, self.n // (16 * total))
        self.strips = slices(self.n, max(1, rows // 128) * 128)

    def _submit(self, function: Any, *args: Any, near: str | None = None) -> Any:
        where = {"workers": [near], "allow_other_workers": True} if near else {}
        return self.client.submit(function, *args, key=f"gpudr-{uuid.uuid4().hex}", **where)

    def fold(
        self, step: Any, shape: tuple[int, ...], args: tuple[Any, ...], stage: str, reuse: bool
    ) -> np.ndarray:
        args = tuple(a if place_of(a).is_host else to_host(a) for a in args)
        tasks: list[Any] = []  # every future of this pass, to cancel them on Ctrl-C
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                totals = self._start(_Opaque((step, shape, args, reuse)), tasks)
            while len(totals) > 1:
                totals = [self._submit(_sum, *totals[i : i + 4]) for i in range(0, len(totals), 4)]
                tasks += totals
            count = len(tasks)
            with progress(stage) as report:
                pending = as_completed(tasks)
                tasks = totals  # a running total is freed as soon as its successor has used it
                for done, _ in enumerate(pending, 1):
                    report(done / count)
            return totals[0].result()
        except BaseException:
            self.client.cancel(tasks)
            raise

    def _start(self, work: "_Opaque", tasks: list[Any]) -> list[Any]:
        shares, totals = len(self.residents), []
        copies = {
            address: self._submit(_same, work, near=address)
            for address, _ in dict(self.residents).items()
        }
        for share, (address, resident) in enumerate(self.residents):
            # Back and forth, since later rows are longer.
            mine = (
                self.strips[share :: 2 * shares] + self.strips[2 * shares - 1 - share :: 2 * shares]
            )
            groups = min(
                len(mine), 1 + len(mine) * self.strips[0].stop * self.n // 2 // _PAIRS_IN_A_TASK
            )
            total = None
            for group in range(groups):
                strips = _Opaque(mine[group::groups])
                total = self._submit(
                    _add_strips, resident, copies[address], strips, total, near=address
                )
                tasks.append(total)
            totals += [total] if groups else []
        return totals

    def release(self) -> None:
        self.client.cancel([resident for _, resident in self.residents])


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Resident:
    """A worker's copy of the source, on that worker's own backend."""

    def __init__(self, recipe: _Opaque, share: float, limit: int | None) -> None:
        self.arguments = recipe, share, limit
        cap = get_worker().memory_manager.memory_limit
        with job(None, HOST, np.inf, 1) as place:
            # Dask pauses a worker near its own limit.
            self.limit = limit or (cap // 2 if cap and place.is_host else None)
            with config_context(memory_limit=self.limit):
                self.source, self.share = recipe.value(place), share

    def __reduce__(self) -> Any:
        return _Resident, self.arguments  # stored panels never travel


def _add_strips(resident: _Resident, work: _Opaque, strips: _Opaque, total: Any) -> np.ndarray:
    step, shape, args, reuse = work.value
    source = resident.source
    settings = config_context(memory_limit=resident.limit, client=None, progress=False)
    with settings, job_at(source.place, np.inf, 1) as place:
        if reuse:
            source.keep(resident.share)
        panels = [p for s in strips.value for p in slices(s.stop, source.height, s.start)]
        args = tuple(place.put(a) if isinstance(a, np.ndarray) else a for a in args)
        out = to_host(fold_here(source, panels, step, shape, args, "distances"))
    return out if total is None else out + total


def _same(value: Any) -> Any:
    return value


def _sum(*totals: np.ndarray) -> np.ndarray:
    return sum(totals[1:], totals[0])
