"""Exact Isomap on a local Dask cluster, beside one process, with the bytes that each pass moves."""

import time

import psutil
from common import arguments, difference, header, roll, row, seconds, timed, versions
from distributed import Client, LocalCluster

import gpudr
from gpudr._runtime.dask import spread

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


if __name__ == "__main__":
    args = arguments(__doc__, ("--n", {"type": int, "default": 50_000}))
    print(versions())
    X, model = roll(args.n), gpudr.Isomap(n_neighbors=10)
    spread.Spread.reduce = measured(spread.Spread.reduce)
    header("set-up", "time", "difference", "passes: vectors, time, bytes between all processes")
    elapsed, expected = timed(lambda: model.fit_transform(X), 12)
    row("one process, two threads", seconds(elapsed), "", "")
    for count in (2, 1):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(n_workers=count, **options) as cluster,
            Client(cluster) as client,
            gpudr.config_context(client=client, progress=False),
        ):
            elapsed, Y = timed(lambda: passes.clear() or model.fit_transform(X), 12)
        moved = "; ".join(f"{b}, {seconds(t)}, {size / 1e6:.0f} MB" for b, t, size in passes)
        row(
            f"{count} one-thread worker(s)",
            seconds(elapsed),
            f"{difference(Y, expected):.0e}",
            moved,
        )
