"""The same estimators on worker processes."""

import _thread
import gc
import os
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_swiss_roll
from support import assert_close, cloud, table

import gpudr
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._runtime import job
from gpudr._runtime.devices.device import HOST

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

pytestmark = pytest.mark.xdist_group("cluster")

X = make_swiss_roll(2500, random_state=0)[0]


@contextmanager
def local_cluster(workers, processes=False):
    options = {"host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    options |= {"processes": processes}
    with (
        distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, processes=True) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2)
    yield cluster
    wait_until(
        lambda: not cluster.cluster.scheduler.tasks and not any(cluster.run(stored).values())
    )


def wait_until(condition):
    for _ in range(200):  # a cluster is asynchronous
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the cluster did not get there")


def stored(dask_worker):
    return len(dask_worker.data)


def executed(dask_worker):
    return dask_worker.state.executed_count


def spread(client, model, data=X):
    with gpudr.config_context(client=client):
        return model.fit_transform(data)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (gpudr.Isomap(n_neighbors=10), X),
        (gpudr.Isomap(n_neighbors=10), cloud(1000, 30)),
        (gpudr.Isomap(n_neighbors=10, path_method="D"), cloud(300)),
        (gpudr.ClassicalMDS(metric="manhattan", correction="lingoes"), cloud(400)),
        (gpudr.Isomap(n_neighbors=10, n_landmarks=30), X),
        (gpudr.ClassicalMDS(metric="manhattan", n_landmarks=30), cloud(400)),
        (gpudr.KernelPCA(3, kernel="rbf"), cloud(900)),
        (gpudr.MDS(), cloud(900)),
        (gpudr.MDS(weighting="sammon"), cloud(400) * 1e-20),
        (gpudr.MDS(transformation="spline", n_init=1), cloud(300)),
        (
            gpudr.MDS(metric="shortest_path", weighting="elastic", n_init=1),
            gpudr.kneighbors_graph(cloud(300, 3), 8),
        ),
    ],
)
def test_equals_one_process(client, model, data):
    before = client.run(executed)
    assert_close(spread(client, model, data), model.fit_transform(data))
    assert all(count > before[worker] + 2 for worker, count in client.run(executed).items())


def test_only_vectors_travel(client):
    def received(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    before = sum(client.run(received).values())
    spread(client, gpudr.MDS(max_iter=300), X)
    assert sum(client.run(received).values()) - before < 8 * len(X) ** 2 / 5


class Killer(distributed.WorkerPlugin):
    """Ends its worker once, when that has finished some tasks."""

    def __init__(self, marker):
        self.marker, self.finished = marker, 0

    def transition(self, key, start, finish, **details):
        self.finished += start == "executing"
        if self.finished == 5 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


def test_a_killed_worker_changes_nothing(client, tmp_path):
    model = gpudr.Isomap(n_neighbors=10)
    expected = spread(client, model)
    client.register_plugin(Killer(tmp_path / "killed"), name="killer")
    try:
        np.testing.assert_array_equal(spread(client, model), expected)
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("killer")
    assert (tmp_path / "killed").exists()


class Ones(DistanceSource):
    """Notes in a folder which worker builds it, and which computes a panel."""

    def __init__(self, folder, device=None):
        self.n, self.dtype, self.device = 1024, np.dtype(float), HOST
        self.folder = folder
        if device:
            self.note("builds")

    def recipe(self):
        return partial(Ones, self.folder)

    def panel(self, rows):
        self.note("panels")
        return np.ones((rows.stop - rows.start, rows.stop))

    def note(self, event):
        with (self.folder / event).open("a") as file:
            print(distributed.get_worker().address, file=file)

    def notes(self, event):
        """How often each worker has done that since the last look."""
        (file := self.folder / event).touch()
        workers = Counter(file.read_text().split())
        file.unlink()
        return workers


@contextmanager
def passes_over_ones(client, folder):
    """Yields the source, and a function that makes so many passes."""

    def run(count=1):
        for _ in range(count):
            totals = passes.reduce(add_first_column, np.zeros(1), (source.n,), stage="sums")
            assert (totals == 1).all()

    source = Ones(folder)
    with gpudr.config_context(client=client), Passes(source, spread=True) as passes:
        yield source, run


def add_first_column(panel, rows, out, vectors):
    out[rows] += panel[:, 0]


def test_an_adaptive_cluster_with_no_worker_yet():
    model = gpudr.MDS()
    with local_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        assert_close(spread(client, model, cloud(300)), model.fit_transform(cloud(300)))


def test_a_worker_that_joins_takes_its_share(tmp_path):
    with local_cluster(1) as client, passes_over_ones(client, tmp_path) as (source, run):
        run(2)
        assert source.notes("panels").total() == 8
        client.cluster.scale(2)
        client.wait_for_workers(2)
        run(3)
        assert source.notes("panels") == dict.fromkeys(client.nthreads(), 4)
        assert source.notes("builds") == dict.fromkeys(client.nthreads(), 1)


@pytest.mark.parametrize("leaving", ["dies", "retires"])
def test_survivors_build_once_and_store_the_rows_they_inherit(tmp_path, leaving):
    with local_cluster(3) as client, passes_over_ones(client, tmp_path) as (source, run):
        run()
        if leaving == "dies":
            client.cluster.sync(client.cluster.workers[0].close)  # with all that it holds
        else:
            client.retire_workers(list(client.nthreads())[:1])
        for _ in range(4):
            run()
            client.amm.run_once()  # which drops spare copies, as it does every few seconds
        source.notes("panels")
        run(2)
        assert not source.notes("panels")
        assert set(source.notes("builds").values()) == {1}


def test_nothing_is_left_in_a_workers_memory(client):
    def residents():
        from gpudr._runtime.dask import spread as workers

        gc.collect()
        return len(workers._residents)

    spread(client, gpudr.MDS(), cloud(400))
    wait_until(lambda: not any(client.run(residents).values()))


def test_workers_must_agree_about_the_compiler(client, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT alike"):
        spread(client, gpudr.MDS(), cloud(400))


def test_progress_and_ctrl_c(client, monkeypatch):
    bars = []

    def interrupt(stage, done):
        bars.append(stage)
        _thread.interrupt_main()

    monkeypatch.setattr(job, "QUIET_SECONDS", 0)
    monkeypatch.setattr(job, "_watched", lambda: True)
    real = job._bar
    monkeypatch.setattr(
        job, "_bar", lambda *a: (a[0] == "eigenvectors" and interrupt(*a), real(*a))[1]
    )
    with pytest.raises(KeyboardInterrupt):
        spread(client, gpudr.Isomap(n_neighbors=10))
    assert bars == ["eigenvectors"]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (gpudr.MDS(metric_mds=False), cloud()),
        (gpudr.MDS(metric="precomputed"), table(cloud())),
        (gpudr.ClassicalMDS(metric="precomputed"), table(cloud(250))),
        (gpudr.ClassicalMDS(metric="precomputed", n_landmarks=20), table(cloud(250))),
    ],
)
def test_what_cannot_be_spread_says_so(client, model, data):
    with pytest.warns(UserWarning, match="cannot be spread") as caught:
        assert_close(spread(client, model, data), model.fit_transform(data))
    assert len(caught) == 1


def test_pca_of_a_dask_array(client):
    A = cloud(3000, 12) + 1e6
    lazy, expected = da.from_array(A, chunks=((5, 0, 995, 2000), (6, 6))), gpudr.PCA(3).fit(A)
    with gpudr.config_context(client=client):
        model = gpudr.PCA(3).fit(lazy)
    assert_close(model.components_, expected.components_, 1e-9)
    assert_close(model.explained_variance_, expected.explained_variance_, 1e-9)
    scores = model.transform(lazy)
    assert isinstance(scores, da.Array)
    assert_close(scores.compute(scheduler=client), expected.transform(A), 1e-9)


def test_pca_reads_a_dask_array_once_and_transforms_lazily():
    reads = []

    def note(block):
        reads.append(len(block))
        return block

    A = cloud(400)
    lazy = da.from_array(A, chunks=(100, -1)).map_blocks(note, meta=A[:0])
    scores = gpudr.PCA(2).fit_transform(lazy[lazy[:, 0] > -9])  # chunks of unknown size
    assert reads == [100] * 4
    assert_close(scores.compute(), gpudr.PCA(2).fit_transform(A), 1e-9)


def test_workers_make_the_same_rough_passes(client, monkeypatch):
    exact = gpudr.Isomap(n_neighbors=10).fit_transform(X)
    monkeypatch.setattr("gpudr._tuning.eigen.ROUGH_POINTS", 0)
    here = gpudr.Isomap(n_neighbors=10).fit_transform(X)
    assert 1e-11 < np.abs(here - exact).max() / np.abs(exact).max() < 1e-7
    assert_close(spread(client, gpudr.Isomap(n_neighbors=10)), here, 1e-11)
