"""The choice between eigensolvers, and the rule for equal eigenvalues."""

import numpy as np
import pytest

import gpudr
from gpudr._algorithms.eigen.dense import prefers_dense
from gpudr._algorithms.eigen.ties import count_with_ties, equal_groups
from gpudr._runtime.devices.device import HOST


@pytest.mark.parametrize(
    ("n", "k", "limit", "dense"),
    [
        (200, 2, None, True),
        (201, 2, None, False),
        (1000, 40, None, True),
        (1000, 39, None, False),
        (1000, 40, "1MB", False),
        (1000, 125, "1MB", True),
    ],
)
def test_choice_of_eigensolver(n, k, limit, dense):
    with gpudr.config_context(memory_limit=limit):
        assert prefers_dense(n, k, HOST) == dense


@pytest.mark.parametrize(
    ("dtype", "groups"), [("float64", [0, 1, 1, 2, 3]), ("float32", [0, 1, 1, 1, 2])]
)
def test_a_solver_keeps_whole_any_group_of_equal_eigenvalues(dtype, groups):
    values = np.array([2, 1, 1 - 1e-12, 1 - 1e-6, 0.5])
    assert equal_groups(values, np.dtype(dtype)).tolist() == groups
    assert [count_with_ties(values, k) for k in (1, 2, 5)] == [1, 4, 5]
