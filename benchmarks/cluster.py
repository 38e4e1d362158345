"""Isomap and the neighbour search on a local Dask cluster, beside one process."""

import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
from common import arguments, difference, fashion, header, roll, row, seconds, timed, versions
from distributed import Client, LocalCluster

import gpudr
from gpudr._runtime.dask import spread
from gpudr._tuning import neighbors as tuning

WARM_UP_POINTS = 10_000
passes = []


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measured(reduce):
    def wrapper(self, step, vectors, shape, *args):
        before, start = loopback_bytes(), time.perf_counter()
        result = reduce(self, step, vectors, shape, *args)
        passes.append((shape[1], time.perf_counter() - start, loopback_bytes() - before))
        return result

    return wrapper


@contextmanager
def workers(count):
    if not count:
        yield
        return
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, **options) as cluster,
        Client(cluster) as client,
        gpudr.config_context(client=client, progress=False),
    ):
        yield


def isomap(X, n_landmarks=None):
    return gpudr.Isomap(n_neighbors=10, n_landmarks=n_landmarks).fit_transform(X)


def neighbors(X):
    return gpudr.kneighbors_graph(X, 10).data


def cloud(n):
    return np.random.default_rng(0).normal(size=(n, 50))


def jobs(args):
    """Each has a name, a call, a maker of data and a number of points."""
    yield "exact Isomap, noisy Swiss roll", isomap, roll, 50_000
    yield "512 landmarks, noisy Swiss roll", partial(isomap, n_landmarks=512), roll, 100_000
    yield "neighbours, normal cloud of 50 features", neighbors, cloud, 50_000
    if args.fashion:
        yield "neighbours, images", neighbors, partial(fashion, args.fashion), 50_000


def main():
    args = arguments(__doc__, ("--shrink", {"type": int, "default": 1}))
    print(versions())
    tuning.SPREAD_POINTS = 0  # so that the warm-up reaches the workers
    spread.Spread.reduce = measured(spread.Spread.reduce)
    header("job", "set-up", "time", "difference", "passes: vectors, time, bytes between processes")
    chosen = [
        (name, call, make(n // args.shrink))
        for name, call, make, n in jobs(args)
        if args.only in name
    ]
    expected = {}
    for count, setup in enumerate(["one process", "1 one-thread worker", "2 one-thread workers"]):
        with workers(count):
            for name, call, X in chosen:
                call(X[:WARM_UP_POINTS])  # every process loads its kernels
                passes.clear()
                elapsed, result = timed(partial(call, X), 1e-9, warm=False)
                error = difference(result, expected.setdefault(name, result))
                moved = (f"{b}, {seconds(t)}, {size / 1e6:.0f} MB" for b, t, size in passes)
                row(
                    f"{name}, {len(X):,}", setup, seconds(elapsed), f"{error:.0e}", "; ".join(moved)
                )


if __name__ == "__main__":
    main()
