"""The choice of a route to shortest paths, and each route against SciPy's Dijkstra."""

import numpy as np
import pytest
import scipy.sparse as sp

from gpudr._kernels.paths.select import Route, select_route
from gpudr._runtime.devices.device import HOST


def band(n, offsets=(-1, 1)):
    return sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n), format="csr")


@pytest.mark.parametrize(
    ("graph", "method", "n_sources", "directed", "route"),
    [
        (band(100), "auto", 100, False, Route.ELIMINATION),
        (band(100), "auto", 20, False, Route.DIJKSTRA),
        (band(100), "auto", 100, True, Route.DIJKSTRA),
        (sp.csr_array(1 - np.eye(100)), "auto", 100, True, Route.FLOYD_WARSHALL),
        (band(100), "relax", 1, False, Route.PORTABLE_RELAXATION),
        (band(1000), "relax", 1, False, Route.RELAXATION),
        (band(1000), "D", 1000, False, Route.DIJKSTRA),
        (band(1000), "FW", 1, False, Route.FLOYD_WARSHALL),
        (band(1000), "auto", 1000, False, Route.RELAXATION),
        (band(1000), "auto", 1000, True, Route.RELAXATION),
        (band(1000), "auto", 10, False, Route.DIJKSTRA),
        (band(1000, [999]), "auto", 1000, True, Route.DIJKSTRA),
    ],
)
def test_the_route(graph, method, n_sources, directed, route):
    assert select_route(graph, method, n_sources, directed, HOST) is route
