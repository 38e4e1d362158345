"""The state of one public call: its device, its threads and its progress bar."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpudr._runtime.config import setting
from gpudr._runtime.devices import gpu
from gpudr._runtime.devices.device import HOST, Device
from gpudr._runtime.devices.precision import full_precision
from gpudr._runtime.devices.select import select_device
from gpudr._runtime.memory import MemoryLimitError
from gpudr._runtime.threads import blas_threads, check_n_jobs, thread_count
from gpudr._tuning import runtime as tuning

QUIET_SECONDS = 2.0


@dataclass
class Job:
    threads: int = 1
    pool: ThreadPoolExecutor | None = None
    started: float = field(default_factory=time.monotonic)
    reporting: bool = False  # only the outermost stage draws a bar


current_job: ContextVar[Job | None] = ContextVar("gpudr_job", default=None)


def job(
    backend: str | None,
    input_device: Device,
    work: float,
    n_jobs: int | None = None,
    *,
    host_bound: bool = False,
    dtype: np.dtype | None = None,
) -> AbstractContextManager[Device]:
    """Run about `work` operations on input that is on `input_device`; yields the device for it.

    "auto" leaves host input where it is if most of the work is bound to the host.
    """
    device = select_device(backend, input_device, 0 if host_bound else work, dtype)
    return job_at(device, work, n_jobs, input_device)


@contextmanager
def job_at(
    device: Device, work: float, n_jobs: int | None = None, input_device: Device = HOST
) -> Iterator[Device]:
    check_n_jobs(n_jobs)
    with ExitStack() as stack:
        if device.is_gpu:
            stack.enter_context(_on_gpu(device))
        elif input_device.is_gpu:
            stack.enter_context(input_device.current())
        if current_job.get() is None:
            state = Job()
            if work > tuning.ONE_BLAS_THREAD_WORK:
                # For the whole job: BLAS's threads spin after a call, on the cores that ours
                # need, and NumPy and SciPy each bring their own.
                stack.enter_context(blas_threads(1))
            if work > tuning.THREADED_WORK:
                state.threads = thread_count(n_jobs)
                state.pool = stack.enter_context(ThreadPoolExecutor(state.threads, "gpudr"))
            stack.callback(current_job.reset, current_job.set(state))
        yield device


def threaded_blas() -> AbstractContextManager[None]:
    """Lend the job's threads to BLAS, for one large factorisation."""
    state = current_job.get()
    return blas_threads(state.threads) if state and state.pool else nullcontext()


@contextmanager
def _on_gpu(device: Device) -> Iterator[None]:
    import cupy
    import cupyx

    with device.current(), cupyx.errstate(linalg="raise"), full_precision():
        pool = cupy.get_default_memory_pool()
        cached = pool.free_bytes()
        try:
            yield
            if pool.free_bytes() > cached + tuning.GPU_CACHED_BYTES:
                pool.free_all_blocks()
        except Exception as error:
            if not gpu.is_out_of_memory(error):
                raise
            # A notebook keeps the error, whose frames would keep the job's arrays on the GPU.
            traceback.clear_frames(error.__traceback__)
            pool.free_all_blocks()
            if isinstance(error, MemoryLimitError):
                raise
            raise MemoryLimitError(
                f"The GPU ran out of memory ({error}). Lower memory_limit with gpudr.set_config "
                "so that less is stored, use float32, or use backend='numpy'."
            ) from error.with_traceback(None)


@contextmanager
def progress(stage: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share of `stage` that is done."""
    state = current_job.get()
    if state is None or state.reporting:
        yield lambda done: None
        return
    bars: list[Any] = []

    def report(done: float) -> None:
        if bars:
            bars[0].update(done - bars[0].n)
        elif done < 1 and time.monotonic() - state.started > QUIET_SECONDS and _watched():
            bars.append(_bar(stage, done))

    state.reporting = True
    try:
        yield report
    finally:
        state.reporting = False
        for bar in bars:
            bar.close()


def _watched() -> bool:
    shown = setting("progress")
    if shown is not None or sys.stderr is None:
        return bool(shown)
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


def _bar(stage: str, done: float) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the job

    layout = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"
    return Bar(desc=stage, total=1.0, initial=done, bar_format=layout, leave=False, miniters=0)
