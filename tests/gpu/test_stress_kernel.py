"""The stress and its gradient on the GPU, against the portable form."""

import pytest
from kernel_checks import (
    DTYPES,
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


def test_stress_splits_long_rows_and_columns_among_threads(device, monkeypatch):
    monkeypatch.setattr(panel, "_RUN", 2)
    check_stress(device, "float64", 3, 70, slice(63, 70), True)
