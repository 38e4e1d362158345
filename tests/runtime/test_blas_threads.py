"""BLAS gives way to a fit's threads, and the user gets it back as it was."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from support import cloud
from threadpoolctl import ThreadpoolController, threadpool_limits

import gpudr
from gpudr._runtime import blocks, job, threads
from gpudr._runtime.devices.device import HOST

BLAS = ThreadpoolController().select(user_api="blas")


def counts():
    return {library.num_threads for library in BLAS.lib_controllers}


def on(thread, function, *args):
    return thread.submit(function, *args).result()


@pytest.fixture
def pair():
    """Two threads that stay alive, as those of a server do."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield first, second


def overlap(first, second, look):
    """Start two jobs and end them in the same order; what each thread sees in between."""
    jobs = {thread: ExitStack() for thread in (first, second)}
    for thread, stack in jobs.items():
        on(thread, stack.enter_context, job.job_at(HOST, np.inf))
    on(first, jobs[first].close)
    seen = on(first, look), on(second, look)
    on(second, jobs[second].close)
    return seen


@pytest.mark.parametrize("limited", [False, True])
def test_overlapping_jobs_give_the_threads_back(pair, limited):
    user = ExitStack()
    on(pair[0], lambda: user.enter_context(threadpool_limits(2) if limited else nullcontext()))
    try:
        before = [on(thread, counts) for thread in pair]
        assert overlap(*pair, counts)[1] <= {1}
        assert [on(thread, counts) for thread in pair] == before
    finally:
        on(pair[0], user.close)


def test_other_threads_can_set_limits_after_a_fit(pair):
    def limited(count):
        with threadpool_limits(count):
            return counts()

    expected = [on(pair[1], limited, count) for count in (1, 2)]
    on(pair[0], gpudr.Isomap(backend="numpy").fit, cloud(700))
    assert [on(pair[1], limited, count) for count in (1, 2)] == expected


def seen_by_a_jobs_threads(look, monkeypatch):
    monkeypatch.setattr(job, "thread_count", lambda n_jobs: 3)
    with job.job_at(HOST, np.inf):
        return blocks.map_blocks(lambda block: look(), range(6), HOST, "looking")


def test_every_thread_of_a_job_holds_blas_to_one(monkeypatch):
    assert set().union(*seen_by_a_jobs_threads(counts, monkeypatch)) <= {1}


@pytest.mark.parametrize("per_thread", [False, True])
def test_a_count_of_the_process_or_of_each_thread(pair, monkeypatch, per_thread):
    state = threading.local() if per_thread else SimpleNamespace()
    blas = SimpleNamespace(
        get_num_threads=lambda: getattr(state, "count", 8),
        set_num_threads=lambda count: setattr(state, "count", count),
    )
    libraries = [threads._Library(blas), threads._Library(blas)]  # as FlexiBLAS and its backend
    monkeypatch.setattr(threads, "_libraries", lambda: libraries)
    on(pair[0], blas.set_num_threads, 5)
    before = [on(thread, blas.get_num_threads) for thread in pair]
    assert overlap(*pair, blas.get_num_threads) == (5 if per_thread else 1, 1)
    assert seen_by_a_jobs_threads(blas.get_num_threads, monkeypatch) == [1] * 6
    assert [on(thread, blas.get_num_threads) for thread in pair] == before
