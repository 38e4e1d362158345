"""The choice between eigensolvers, and the rule for equal eigenvalues."""

import numpy as np
import pytest

import gpudr
from gpudr._algorithms.classical.double_centering import KrylovPlan, plan_krylov
from gpudr._algorithms.eigen.block_krylov import grow_until_settled
from gpudr._algorithms.eigen.dense import prefers_dense
from gpudr._algorithms.eigen.krylov_space import KrylovSpace, orthonormal_rows
from gpudr._algorithms.eigen.ties import count_with_ties, equal_groups
from gpudr._runtime.devices.device import HOST, device_of


@pytest.mark.parametrize(
    ("n", "k", "limit", "dense"),
    [
        (200, 2, None, True),
        (201, 2, None, False),
        (1000, 32, None, True),
        (1000, 31, None, False),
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


@pytest.mark.parametrize(
    ("n", "k", "worth_caching", "limit", "plan"),
    [
        (400, 2, True, "2GB", (10, 14, 10)),
        (10_000, 2, True, "2GB", (128, 16, 16)),
        (10_000, 10, True, "2GB", (128, 32, 16)),
        (10_000, 20, False, "2GB", (128, 48, 32)),
        (100_000, 2, False, "2GB", (384, 32, 16)),
        (100_000, 2, True, "2GB", (384, 64, 32)),
        (100_000, 2, False, "1GB", (128, 32, 16)),
    ],
)
def test_plan_of_the_passes(n, k, worth_caching, limit, plan):
    with gpudr.config_context(memory_limit=limit):
        assert plan_krylov(n, k, worth_caching, np.dtype(float), HOST) == KrylovPlan(*plan)


def test_cheap_passes_in_float32_stay_narrow():
    assert plan_krylov(100_000, 2, False, np.dtype(np.float32), HOST) == KrylovPlan(128, 16, 16)


def solve_from(A, start, k, rng):
    """The eigenpairs of `A`, and the number of products after the first."""
    device = device_of(A)
    products = []

    def product(V):
        products.append(V.shape)
        return A @ V

    with device.current():
        basis = orthonormal_rows(start.T, device)
        space = KrylovSpace(basis, basis @ A, 16, device)
        pairs = grow_until_settled(space, product, k, np.dtype(float), 0.0, rng=rng)
    return pairs, len(products)


@pytest.mark.parametrize(("tail", "saved"), [(1e-3, 1), (1e-2, 0), (-0.1, 0), (-3.0, 0)])
def test_the_power_step_is_as_exact_as_the_product_that_it_saves(xp, tail, saved):
    """A tail that is larger than the wanted values would make the step harmful."""
    rng = np.random.default_rng(0)
    U = np.linalg.qr(rng.normal(size=(200, 200)))[0]
    values = np.r_[2, 1, tail * rng.random(198)]
    A = xp(U * values @ U.T)
    start = xp(np.c_[U[:, :2], np.zeros((200, 14))] + rng.normal(0, 1e-3, (200, 16)))
    pairs, n_products = solve_from(A, start, 2, rng)
    found = xp.back(pairs.vectors)[:, :2]
    assert np.linalg.norm(U[:, 2:].T @ found, axis=0).max() < 2e-7
    np.testing.assert_allclose(pairs.values[:2], [2, 1], rtol=1e-11)
    np.testing.assert_allclose(found.T @ found, np.eye(2), atol=1e-13)
    assert n_products <= solve_from(A, start, 2, None)[1] - saved


def test_probes_show_that_a_settled_space_lacks_the_largest_eigenvalue(xp):
    rng = np.random.default_rng(0)
    A = np.diag(np.r_[10, np.linspace(2, 1, 12), np.zeros(187)])
    start = np.c_[np.eye(200)[:, 1:13], rng.normal(size=(200, 3))]
    np.testing.assert_allclose(solve_from(xp(A), xp(start), 2, rng)[0].values[:2], [10, 2])
