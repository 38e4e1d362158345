"""The one loop over blocks: threads, progress and Ctrl-C live here."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextvars import copy_context
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.job import Job, current_job, progress
from gpudr._runtime.threads import blas_threads
from gpudr._tuning import runtime as tuning

T = TypeVar("T")
Block = TypeVar("Block")


def slices(stop: int, length: int, start: int = 0) -> list[slice]:
    return [slice(at, min(at + length, stop)) for at in range(start, stop, length)]


def threads_at(device: Device) -> int:
    state = current_job.get()
    return state.threads if state and state.pool and device.is_host else 1


def even_length(n: int, longest: int, device: Device) -> int:
    """A length that cuts `n` into equal blocks, two for each thread or a multiple of that."""
    turn = 2 * threads_at(device) if n > tuning.ROWS_FOR_THREADS and threads_at(device) > 1 else 1
    return -(-n // (turn * -(-n // (longest * turn))))


def deal_blocks(count: int, share: int, shares: int) -> list[int]:
    """One share of `count` blocks, dealt back and forth from the end, where rows are longest."""
    turns = (share, 2 * shares - 1 - share)
    return sorted(at for turn in turns for at in range(count - 1 - turn, -1, -2 * shares))


def accumulate(
    step: Callable[[T, Block], None],
    blocks: Sequence[Block],
    start: Callable[[], T],
    device: Device,
    stage: str,
    growth: float = 1,
) -> list[T]:
    """Call ``step(total, block)`` on every block, and return each thread's total.

    A thread's share of the blocks is fixed, so that sums are rounded the same way in every run.
    The first share x of the blocks holds ``x ** growth`` of the work: 2 for a triangle's rows.
    """
    if len(blocks) == 1:
        total = start()
        step(total, blocks[0])
        return [total]
    state = current_job.get()
    shares = max(1, min(threads_at(device), len(blocks)))
    stop = threading.Event()

    def run(share: int, report: Callable[[float], None] = lambda done: None) -> T:
        try:
            total = start()
            for position in deal_blocks(len(blocks), share, shares):
                if stop.is_set():
                    break
                step(total, blocks[position])
                report(((position + 1) / len(blocks)) ** growth)
            return total
        except BaseException:
            stop.set()
            raise

    def alone(*args: Any) -> T:
        current_job.set(Job(reporting=True))  # loops inside a step stay on its thread
        with blas_threads(1):  # MKL and OpenMP keep a count for each thread
            return run(*args)

    with progress(stage) as report:
        if state is None or state.pool is None or shares == 1:
            return [run(0, report)]
        others = [state.pool.submit(copy_context().run, alone, share) for share in range(1, shares)]
        try:
            return [copy_context().run(alone, 0, report), *(other.result() for other in others)]
        finally:
            stop.set()
            wait(others)


def map_blocks(
    function: Callable[[Block], T], blocks: Sequence[Block], device: Device, stage: str
) -> list[T]:
    """``[function(block) for block in blocks]``, on the job's threads."""
    results: list[Any] = [None] * len(blocks)

    def step(_: None, position: int) -> None:
        results[position] = function(blocks[position])

    accumulate(step, range(len(blocks)), lambda: None, device, stage)
    return results


def stack_blocks(
    function: Callable[[slice], Array],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    length: int,
    device: Device,
    stage: str,
) -> Array:
    """The array whose rows `block` are ``function(block)``."""
    out = device.empty(shape, dtype)

    def fill(block: slice) -> None:
        values = function(block)
        out[block, ...] = values if device.is_host else device.asarray(values, dtype)

    map_blocks(fill, slices(shape[0], length), device, stage)
    return out
