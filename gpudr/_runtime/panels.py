"""A pass over a source's panels, on this machine's threads or on a Dask cluster's workers."""

import math
import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

from gpudr._runtime.blocks import accumulate
from gpudr._runtime.config import config_context, setting
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.memory import fits
from gpudr._runtime.warn import warn


def fold_panels(
    source: Any,
    step: Callable[..., None],
    shape: tuple[int, ...],
    args: tuple[Any, ...],
    stage: str,
    reuse: bool,
) -> Array:
    if (client := setting("client")) is not None and source.on_workers is None:
        from gpudr._runtime.dask.spread import Spread

        recipe = source.recipe()
        source.on_workers = recipe is not None and Spread(client, source.n, recipe)
        if recipe is None:
            stays_local("A precomputed, weighted or Floyd-Warshall table")
    if source.on_workers:
        return source.device.asarray(source.on_workers.fold(step, shape, args, stage, reuse))
    if reuse:
        source.keep_all()
    return fold_here(source, source.panels(), step, shape, args, stage)


def release_workers(source: Any) -> None:
    if source.on_workers:
        source.on_workers.release()
    source.on_workers = None


def stays_local(what: str) -> AbstractContextManager[None]:
    """Say that work cannot use the cluster. Inside the returned context, none tries to."""
    if setting("client") is not None:
        warn(f"{what} cannot be spread over the Dask cluster, so it runs in this process.")
    return config_context(client=None)


def fold_here(
    source: Any,
    panels: list[slice],
    step: Callable[..., None],
    shape: tuple[int, ...],
    args: tuple[Any, ...],
    stage: str,
) -> Array:
    # CuPy's pool can reuse a block for a smaller panel, but not for a larger one.
    falling = source.device.is_gpu
    totals = accumulate(
        lambda out, rows: step(source.panel(rows), rows, out, *args),
        panels[::-1] if falling else panels,
        lambda: source.device.zeros(shape),
        source.device,
        stage,
        growth=0.5 if falling else 2,
    )
    for other in totals[1:]:
        totals[0] += other
    return totals[0]


class BlockCache:
    """Blocks in one allocation, which the system backs with large pages: far fewer faults."""

    def __init__(self, buffer: Array, device: Device) -> None:
        self.buffer, self.device, self.used = buffer, device, 0
        self.blocks: dict[Hashable, Array] = {}
        self.lock = threading.Lock()

    @classmethod
    def if_it_fits(cls, entries: float, dtype: Any, device: Device) -> "BlockCache | None":
        # A fifth of the limit is left for the blocks and vectors of a pass.
        if not fits(1.25 * entries * dtype.itemsize, device):
            return None
        return cls(device.empty(math.ceil(entries), dtype), device)

    def get(self, key: Hashable, compute: Callable[[], Array], transposed: bool) -> Array:
        if key not in self.blocks:
            block = compute()
            shape = block.shape[::-1] if transposed else block.shape
            with self.lock:
                start = self.used
                stop = self.used = start + math.prod(shape)
            if stop > self.buffer.shape[0]:
                return block
            copy = self.device.xp.reshape(self.buffer[start:stop], shape)
            copy[...] = block.T if transposed else block
            self.blocks[key] = copy.T if transposed else copy
        return self.blocks[key]
