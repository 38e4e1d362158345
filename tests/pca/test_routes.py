"""The parts of PCA's routes that ordinary small data does not reach."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_close, assert_same_but_signs, cloud

import gpudr
from gpudr import PCA
from gpudr._algorithms.eigen.lanczos import TooSlowError, block_lanczos
from gpudr._algorithms.pca.result import Solver
from gpudr._algorithms.pca.routes import square
from gpudr._algorithms.pca.solvers import principal_axes
from gpudr._kernels.scatter import centered_lattice, exact_scatter, inner_products
from gpudr._runtime.devices.device import HOST, device_of
from gpudr._runtime.inputs.read import read
from gpudr._tuning import pca as tuning


def with_singular_values(n, d, values):
    """Centered data."""
    rng = np.random.default_rng(0)
    U = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, len(values)))])[0][:, 1:]
    return U * values @ np.linalg.qr(rng.normal(size=(d, len(values))))[0].T


def assert_exact(model, X, scores):
    """Promise 1, against a float64 SVD; each axis on its own scale."""
    single = X.dtype == np.float32
    U, singular, _ = np.linalg.svd(X - X.mean(axis=0, dtype=float), full_matrices=False)
    k = model.n_components_
    tolerance = 1e-4 if single else 1e-9
    variances = singular**2 / (len(X) - 1)
    np.testing.assert_allclose(HOST.asarray(model.explained_variance_), variances[:k], tolerance)
    assert_same_but_signs(scores / singular[:k], U[:, :k], 1e-3 if single else 1e-6)
    unexplained = variances[k:].sum() / variances.sum()
    assert model.unexplained_variance_ratio_ == pytest.approx(unexplained, rel=tolerance, abs=1e-30)


def lanczos(xp, values, k, width, steps=1000):
    Q = np.linalg.qr(cloud(len(values), len(values)))[0]
    A = xp(Q * values @ Q.T)
    start = xp(np.random.default_rng(0).normal(size=(width, len(values))))
    device = device_of(A)
    with device.current():
        found = block_lanczos(
            lambda V: V @ A, start, k, steps, 1e-9, lambda top: 1e-6 * top, device
        )
    return Q, found


@pytest.mark.parametrize(("k", "width"), [(1, 2), (12, 2), (12, 8)])
def test_lanczos_equals_a_dense_solve(xp, k, width):
    values = np.linspace(2, 1, 200) ** 2
    Q, (ours, vectors) = lanczos(xp, values, k, width)
    np.testing.assert_allclose(ours, values[:k], rtol=1e-12)
    assert_same_but_signs(xp.back(vectors), Q[:, :k], 1e-7)


def test_lanczos_keeps_ties_together_and_knows_when_copies_may_be_missing():
    values = np.r_[3, 2, 2, 2, np.linspace(1, 0, 196)]
    np.testing.assert_allclose(lanczos(np.asarray, values, 2, 4)[1][0], values[:4])
    assert lanczos(np.asarray, values, 2, 3)[1] is None


def test_lanczos_leaves_out_weak_eigenvalues():
    assert len(lanczos(np.asarray, np.r_[1e9, np.linspace(2, 1, 199)], 5, 4)[1][0]) == 1


def test_lanczos_gives_up_on_a_flat_spectrum():
    with pytest.raises(TooSlowError):
        lanczos(np.asarray, np.linspace(2, 1, 200), 3, 2, steps=12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("decay", [0.5, 1.5, 2.5])
def test_more_axes_than_the_block_is_wide(xp, dtype, decay):
    X = (with_singular_values(300, 260, np.arange(1, 251.0) ** -decay) + 1e-3).astype(dtype)
    model = PCA(20)
    with gpudr.config_context(memory_limit="2MB"):
        scores = xp.back(model.fit_transform(xp(X)))
    assert_exact(model, X, scores)


def test_more_copies_of_an_eigenvalue_than_the_block_is_wide(xp):
    values = np.r_[np.full(11, 2.0), np.linspace(1, 0.1, 100)]
    with gpudr.config_context(memory_limit="1MB"):
        model = PCA(12).fit(xp(with_singular_values(250, 200, values)))
    np.testing.assert_allclose(xp.back(model.singular_values_), values[:12], rtol=1e-9)


@pytest.mark.parametrize(("decay", "solver"), [(1, Solver.LANCZOS), (0, Solver.COVARIANCE)])
def test_products_yield_to_the_square_matrix_if_they_are_slow(decay, solver):
    X = np.random.default_rng(0).normal(size=(4000, 1650)) / np.arange(1, 1651) ** decay
    assert principal_axes(read(X), 3, HOST, 0).solver is solver


def test_lanczos_on_the_square_matrix(xp, monkeypatch):
    monkeypatch.setattr(square, "steps_instead_of_eigh", lambda *_: 100)
    X = with_singular_values(200, 120, 1 / np.arange(1, 101))
    model = PCA(4)
    assert_exact(model, X, xp.back(model.fit_transform(xp(X))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [1, 4, 12])
def test_a_code_for_missing_needs_no_second_look_at_tall_data(xp, dtype, k, monkeypatch):
    X = cloud(300, 12).astype(dtype)
    X[::3, 5] = 99999
    monkeypatch.delattr(square, "_refine_weak_axes")
    monkeypatch.delattr("gpudr._algorithms.pca.graded.jacobi_svd")
    model = PCA(k)
    assert_exact(model, X, xp.back(model.fit_transform(xp(X))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("where", [np.s_[::3, 5], np.s_[7], np.s_[::3, 5:7], np.s_[7, 5]])
@pytest.mark.parametrize(
    ("shape", "limit"),
    [((400, 300), None), ((300, 200), "1MB"), ((150, 400), None), ((20, 30), None)],
)
def test_a_code_for_missing_on_every_route(shape, limit, where, k, dtype):
    X = cloud(*shape).astype(dtype)
    X[where] = 99999
    model = PCA(k, backend="numpy")
    with gpudr.config_context(memory_limit=limit):
        scores = model.fit_transform(X)
    assert_exact(model, X, scores)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [2, 12, 59])
@pytest.mark.parametrize("others", [np.s_[:0], np.s_[::3, 6:9], np.s_[1::4, 70]])
def test_a_code_for_missing_keeps_wide_data_on_the_gram_matrix(xp, others, k, dtype, monkeypatch):
    X = np.random.default_rng(0).normal(3, 1, (60, 400)).astype(dtype)
    X[::3, 5] = X[others] = 99999
    for route in ("solve_svd", "solve_by_products"):
        monkeypatch.setattr(
            f"gpudr._algorithms.pca.solvers.{route}", lambda *_: pytest.fail("fell back")
        )
    model = PCA(k)
    assert_exact(model, X, xp.back(model.fit_transform(xp(X))))


@pytest.mark.parametrize("limit", [None, "1MB"])
@pytest.mark.parametrize("seed", range(4))
def test_a_far_row_has_its_weak_scores_in_float32(xp, seed, limit):
    X = cloud(300, 200, seed).astype(np.float32)
    X[7] = 99999
    with gpudr.config_context(memory_limit=limit):
        scores = xp.back(PCA(4).fit_transform(xp(X)))
    U, singular, _ = np.linalg.svd(X - X.mean(axis=0, dtype=float), full_matrices=False)
    assert scores.dtype == np.float32
    assert_same_but_signs(scores / singular[:4], U[:, :4], 4e-4)


def test_rows_can_follow_a_fit_with_a_code_for_missing():
    X = cloud(400, 12)
    X[::3, 5] = 99999
    model = PCA(3).fit(X[:300]).partial_fit(X[300:])
    assert_exact(model, X, model.transform(X))


@pytest.mark.parametrize("shape", [(300, 40), (60, 400)])
def test_full_sparse_data_is_squared_in_dense_blocks(xp, shape):
    X = cloud(*shape) * (np.random.default_rng(1).random(shape) < 0.4)
    model = PCA(3, backend="cupy" if xp.name == "cupy" else "numpy")
    assert_exact(model, X, model.fit_transform(sp.csr_array(X)))


@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize("intruder", [None, 0.1, 5000, 2**24 + 1])
def test_small_integers_lose_no_digit(dtype, intruder):
    rng = np.random.default_rng(0)
    shape = tuning.INTEGER_ROWS, tuning.INTEGER_COLUMNS
    X = rng.integers(0, np.arange(shape[1]) + 2, shape).astype(dtype) + 1000
    if intruder:
        X[1, 3] += np.dtype(dtype).type(intruder)  # in a row that is not sampled
    lattice = centered_lattice(X, HOST)
    shift = lattice.origin
    block = X[: tuning.SCATTER_ROWS]
    found = exact_scatter(block, lattice)
    if not np.dtype(dtype).type(intruder or 0):
        np.testing.assert_array_equal(found[0], (block - shift).T @ (block - shift))
    else:
        assert found is None
    model = PCA(3, backend="numpy")
    assert_exact(model, X, model.fit_transform(X))
    assert_close(model.mean_, X.mean(axis=0), 1e-14)


@pytest.mark.parametrize(("divisor", "offset"), [(2, 0), (255, 0), (255, -0.29)])
@pytest.mark.parametrize("intruder", [0, 1e-9])
def test_integers_over_a_divisor_lose_no_digit(divisor, offset, intruder):
    shape = tuning.INTEGER_ROWS, tuning.INTEGER_COLUMNS
    X = np.random.default_rng(0).integers(0, np.arange(shape[1]) + 2, shape) / divisor + offset
    X[1, 3] += intruder
    lattice = centered_lattice(X, HOST)
    assert lattice.spacing == pytest.approx(1 / divisor, 1e-15)
    assert (exact_scatter(X[: tuning.SCATTER_ROWS], lattice) is None) == bool(intruder)
    model = PCA(3, backend="numpy")
    assert_exact(model, X, model.fit_transform(X))
    assert_close(model.mean_, [math.fsum(column) / len(X) for column in X.T], 1e-14)


def test_infinity_among_zeros_is_named():
    X = np.zeros((tuning.INTEGER_ROWS, tuning.INTEGER_COLUMNS))
    X[0, 3] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*row 0, column 3"):
        PCA(2, backend="numpy").fit(X)


@pytest.mark.parametrize("n", [8, 9, 24, 30])
def test_a_long_sum_is_cut_into_runs(xp, n, monkeypatch):
    monkeypatch.setattr("gpudr._kernels.scatter.longest_sum", lambda *_: 8)
    A, B = cloud(n, 3).astype("float32"), cloud(n, 2, seed=1).astype("float32")
    device = device_of(xp(A))
    with device.current():
        assert_close(inner_products(xp(A), xp(B), device), A.T.astype(float) @ B, 1e-6)


def test_tall_data_stays_on_the_gpu_and_more_rows_take_no_more_calls(gpu, counters):
    counted = []
    for n in (9000, 9000, 45_000):
        X = (cloud(n, 6) + 3).astype("float32")
        there = gpu(X)
        model = PCA(2)
        with counters.counting() as counts:
            scores = model.fit_transform(there)
        assert_exact(model, X, gpu.back(scores))
        assert counts["bytes_to_host"] < X.nbytes / 20
        counted.append((counts["launches"], counts["library_calls"], counts["syncs"]))
    assert counted[1] == counted[2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_all_axes_of_wide_data_come_from_the_gram_matrix(xp, dtype):
    X = (cloud(43, 500) + 1).astype(dtype)
    assert principal_axes(read(X[:40]), 40, HOST, 0).solver is Solver.GRAM
    model = PCA().fit(xp(X[:40]))
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    V = xp.back(model.components_)
    assert_close(V @ V.T, np.eye(40), tolerance)
    assert xp.back(model.singular_values_)[-1] == 0
    assert_close(model.inverse_transform(model.transform(xp(X[:40]))), X[:40], tolerance)
    model.set_params(n_components=30).partial_fit(xp(X[40:]))
    assert_exact(model, X, xp.back(model.transform(xp(X))))


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("code", [1e4, 1e6])
@pytest.mark.parametrize("limit", [None, "300kB"])
def test_float32_beside_two_large_columns(xp, limit, code, k):
    X = with_singular_values(160, 220, 12 / np.arange(1, 151) ** 0.7).astype("float32")
    X[::3, 5] = code
    X[1::7, 9] = code / 30
    model = PCA(k)
    with gpudr.config_context(memory_limit=limit):
        scores = xp.back(model.fit_transform(xp(X)))
    assert_exact(model, X, scores)


@pytest.mark.parametrize("shape", [(200, 150), (150, 200)])
def test_a_code_for_missing_in_sparse_data(shape):
    X = cloud(*shape) * (np.random.default_rng(1).random(shape) < 0.1)
    X[::3, 5] = 99999
    model = PCA(3, backend="numpy")
    with gpudr.config_context(memory_limit="300kB"):
        assert principal_axes(read(sp.csr_array(X)), 3, HOST, 0).solver is Solver.KRYLOV
        scores = model.fit_transform(sp.csr_array(X))
    assert_exact(model, X, scores)
