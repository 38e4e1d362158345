"""The fused product of a panel and its mirror image with vectors."""

import pytest
from kernel_checks import DTYPES, check_product

import gpudr


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(
    ("n", "rows", "width"),
    [
        (1, slice(0, 1), 1),
        (70, slice(0, 70), 16),
        (200, slice(61, 190), 19),
        (600, slice(7, 600), 3),
    ],
)
def test_product_matches_numpy(device, dtype, by_column, n, rows, width):
    check_product(device, dtype, n, rows, width, by_column, shift=0.5 * by_column)


@pytest.mark.parametrize("by_column", [False, True])
def test_product_of_a_float64_panel_in_float32(device, by_column):
    check_product(device, "float64", 200, slice(61, 190), 19, by_column, vectors_dtype="float32")


def test_product_in_several_launches_under_a_small_limit(device):
    with gpudr.config_context(memory_limit="100kB"):
        check_product(device, "float64", 200, slice(100, 199), 5)
