"""The neighbour search on worker processes."""

import numpy as np
import pytest
import scipy.sparse as sp
from test_cluster import client, cluster, executed  # noqa: F401

import gpudr
from gpudr._tuning import neighbors as tuning

pytestmark = pytest.mark.xdist_group("cluster")

rng = np.random.default_rng(0)
DATA = {
    "ratings": rng.integers(1, 6, (900, 8)).astype(float),
    "principal components": rng.normal(size=(4000, 5)) @ rng.normal(size=(5, 256)),
    "sparse": sp.random_array((600, 300), density=0.02, format="csr", rng=0),
}


@pytest.mark.parametrize("name", DATA)
def test_workers_find_the_same_neighbors(client, monkeypatch, name):  # noqa: F811
    monkeypatch.setattr(tuning, "SPREAD_POINTS", 500)

    def table():
        graph = gpudr.kneighbors_graph(DATA[name], 6)
        return np.stack([graph.indices, graph.data])

    before = client.run(executed)
    with gpudr.config_context(client=client):
        found = table()
    assert all(count > before[worker] + 2 for worker, count in client.run(executed).items())
    np.testing.assert_allclose(found, table(), rtol=1e-12)
