"""Distances on the GPU, and the selection of the smallest."""

import pytest
from kernel_checks import (
    FOLDS,
    check_fold,
    check_selection,
)

from gpudr._kernels.distances import dense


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
