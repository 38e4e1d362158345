"""Distances on the GPU, and the selection of the smallest."""

import numpy as np
import pytest
from kernel_checks import (
    DTYPES,
    FOLDS,
    check_fold,
    check_selection,
    check_strip,
)

from gpudr._kernels.distances import dense, symmetry


@pytest.mark.parametrize(
    ("dtype", "n", "count", "side"),
    [("float32", 75, 7, 70), ("float64", 20, 1, 7), ("float64", 12, 12, 5)],
)
def test_selection_keeps_the_smallest_despite_ties_and_infinities(device, dtype, n, count, side):
    check_selection(device, dtype, n, count, side)


@pytest.mark.parametrize("kind", FOLDS)
@pytest.mark.parametrize(("dtype", "d"), [("float32", 5), ("float64", 3), ("float64", 1)])
def test_folds_match_their_definitions(device, dtype, d, kind):
    check_fold(device, dtype, kind, d, slice(2, 11), slice(None))


def test_a_fold_of_no_rows_launches_nothing(device):
    check_fold(device, "float64", dense.SQUARES, 2, slice(0, 0), slice(None))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "rows"), [(70, slice(0, 70)), (1100, slice(1050, 1090))])
def test_a_look_at_a_strip_of_a_table(device, dtype, n, rows):
    check_strip(device, dtype, n, rows)


@pytest.mark.parametrize("entry", [np.nan, np.inf, -1e-40, -0.0])
@pytest.mark.parametrize("at", [(39, 3), (3, 39)])
def test_an_odd_entry_on_either_side_calls_for_a_closer_look(device, entry, at):
    D = np.ones((40, 40), np.float32)
    D[at] = entry
    assert symmetry.quick_strip(device.asarray(D), slice(0, 40), device) is None
