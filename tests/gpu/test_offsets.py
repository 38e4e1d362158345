"""Offsets beyond 32 bits: on a small part of a vast array if emulated, or else on all of one."""

import sys

import numpy as np
import pytest
from kernel_checks import (
    check_paths,
    neighbors,
    solver,
)
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist
from support import assert_close

from gpudr._algorithms.classical.double_centering import Squares
from gpudr._kernels.distances import dense
from gpudr._kernels.neighbors import top_k
from gpudr._kernels.panel_product import multiply_panel
from gpudr._kernels.paths import gpu
from gpudr._kernels.paths.sources import Sources
from gpudr._kernels.stress import panel as stress
from gpudr._runtime.devices.device import Device, to_host

ELEMENTS = 2**33  # of a vast array, so that an unsigned offset would wrap too


@pytest.fixture
def vast(cupy):
    return pytest.importorskip("gpu_emulator.vast", reason="only the emulator has hollow arrays")


def spread(vast, values):
    """A vast matrix whose rows begin with those of `values`."""
    height, width = values.shape
    matrix = vast.empty((height, ELEMENTS // height), values.dtype, columns=slice(width))
    matrix[:, :width] = values
    return matrix


def points(n):
    return np.random.default_rng(0).random((n, 2)).astype(np.float32)


def test_the_last_threads_of_a_vast_fold(device, vast, monkeypatch):
    n = 92_700
    X = points(n)
    Y = device.asarray(X.T.copy())
    table = vast.empty((n, n), np.float32, rows=slice(-1, None))
    assert table.size > ELEMENTS
    monkeypatch.setattr(Device, "empty", lambda *_: table)
    with vast.last_blocks(4):
        dense.coordinate_sums(dense.SQUARES, Y, Y, 2, np.float32, device, n * n)
    assert_close(table[-1:, -100:], cdist(X[-1:], X[-100:], "sqeuclidean"), 1e-5)


@pytest.mark.parametrize("hierarchy", [False, True])
def test_paths_in_a_vast_tile(device, vast, monkeypatch, hierarchy):
    narrow_tile = gpu._new_tile

    def vast_tile(*arguments):
        tile = narrow_tile(*arguments)
        return spread(vast, tile)[:, : tile.shape[1]]

    monkeypatch.setattr("gpudr._tuning.gpu.WIDE_LEVEL", 4)
    monkeypatch.setattr(gpu, "_new_tile", vast_tile)
    check_paths(device, neighbors(points(40), 4), "float32", hierarchy, np.arange(40)[:, None])


def test_product_of_a_vast_panel(device, vast):
    X = points(40)
    D = cdist(X, X)
    panel = spread(vast, device.asarray(D, np.float32))
    out = device.zeros(X.shape)
    multiply_panel(panel, slice(0, 40), device.asarray(X, np.float32), out, Squares(), device)
    assert_close(out, D**2 @ X, 1e-5)


def test_stress_of_a_vast_panel(device, vast):
    n = 40
    X = points(n)
    squares = cdist(X, X, "sqeuclidean")
    panel = spread(vast, device.asarray(squares, np.float32))
    out = device.zeros((4, n))
    stress.stress_panel(panel, panel, slice(0, n), device.asarray(X.T.copy()), out, device)
    assert_close(out[2], (squares * (np.sqrt(squares) - squares) ** 2).sum(axis=1), 1e-4)


def test_selection_from_a_vast_tile_and_its_transpose(device, vast):
    n = 40
    values = np.random.default_rng(0).random((n, n), np.float32)
    tile = spread(vast, device.asarray(values))[:, :n]
    best = top_k.TopK(2 * n, 5, np.float32, device, n * n)
    best.offer(tile, slice(0, n), slice(n, 2 * n), True)
    assert_array_equal(to_host(best.values), np.sort(np.r_[values, values.T], axis=1)[:, :5])


@pytest.mark.parametrize("kernel", ["fold", "stress", "offer", "relax", "sweep"])
def test_whole_tables_on_hardware(cupy, device, kernel):
    if "gpu_emulator" in sys.modules:
        pytest.skip("too large to emulate")
    n = 46_400
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 6 * n * n:
        pytest.skip("needs 13 GB of free GPU memory")
    last = np.arange(n - 40, n)
    if kernel in ("relax", "sweep"):
        graph = neighbors(np.random.default_rng(0).random((n, 2)), 8).astype(np.float32)
        solve, graph = solver(device, graph, kernel == "sweep")
        seeds = Sources.at(np.arange(n), np.float32)
        assert_close(solve(seeds, n)[n - 40 :], dijkstra(graph, indices=last), 1e-5)
        return
    X = np.random.default_rng(0).random((n, 2)).astype(np.float32)
    Y, expected = device.asarray(X.T.copy()), cdist(X[last], X, "sqeuclidean")
    table = dense.coordinate_sums(dense.SQUARES, Y, Y, 2, np.float32, device, n * n)
    if kernel == "fold":
        assert_close(table[n - 40 :], expected, 1e-5)
    elif kernel == "offer":
        best = top_k.TopK(n, 5, np.float32, device, n * n)
        best.offer(table, slice(0, n), slice(0, n), False)
        assert_close(best.values[n - 40 :], np.sort(expected, axis=1)[:, :5], 1e-3)
    else:
        out = device.zeros((4, n))
        stress.stress_panel(table, None, slice(0, n), Y, out, device)
        assert_close(out[2, n - 40 :], ((np.sqrt(expected) - expected) ** 2).sum(axis=1), 1e-4)
