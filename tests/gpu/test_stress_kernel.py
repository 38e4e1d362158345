"""The stress and its gradient on the GPU, and the pooling of non-metric MDS."""

import pytest
from kernel_checks import (
    DTYPES,
    check_pooling,
    check_stress,
)

from gpudr._kernels.stress import panel


@pytest.mark.parametrize("k", [1, 2, 3, 5])
@pytest.mark.parametrize("weighted", [False, True])
def test_stress_matches_the_portable_form(device, k, weighted):
    check_stress(device, DTYPES[(k + weighted) % 2], k, 41, slice(30, 39), weighted)


@pytest.mark.parametrize("rows", [slice(0, 1), slice(0, 35), slice(34, 35)], ids=str)
def test_stress_of_first_and_last_rows(device, rows):
    check_stress(device, "float64", 2, 35, rows, True, whole_rows=True)


def test_stress_splits_long_rows_and_columns_among_warps(device, monkeypatch):
    monkeypatch.setattr(panel, "_TILE_HEIGHT", 2)
    check_stress(device, "float64", 3, 70, slice(63, 70), True)


def test_stress_reads_each_pair_once(device, counters):
    n = 256
    Y, table = device.full((2, n), 1.0), device.full((n, n), 1.0)
    with counters.counting() as counts:
        panel.stress_panel(table, None, slice(0, n), Y, device.zeros((4, n)), device)
    # With each dissimilarity go its row's two coordinates, which a warp shares.
    assert counts["bytes_read/_stress_gpu"] < 3.5 * 8 * n * n / 2


@pytest.mark.parametrize("count", [1025, 40_001])
def test_pooling_leaves_little_to_the_host(device, count):
    assert check_pooling(device, "float64", count) <= 1024


def test_pooling_stops_when_nothing_falls(device):
    assert check_pooling(device, "float64", 3000, noise=0) == 3000
