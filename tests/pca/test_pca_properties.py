"""PCA against independent answers, on both sides of every threshold between its routes."""

import tracemalloc
from functools import cache

import dask.array as da
import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_close, assert_same_but_signs, cloud

import gpudr
from gpudr import PCA, ClassicalMDS
from gpudr._algorithms.pca.result import Solver
from gpudr._algorithms.pca.routes.select import Problem, select_solver
from gpudr._algorithms.pca.solvers import principal_axes
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.read import read

# Rows, columns, components, density, memory limit: pairs of rows lie across one threshold.
ROUTES = [
    (40, 40, 3, None, None, Solver.COVARIANCE),
    (40, 41, 3, None, None, Solver.SVD),
    (32, 512, 3, None, None, Solver.SVD),
    (32, 513, 3, None, None, Solver.GRAM),
    (32, 513, 32, None, None, Solver.GRAM),
    (200, 114, 3, None, "100kB", Solver.COVARIANCE),
    (200, 115, 3, None, "100kB", Solver.KRYLOV),
    (115, 200, 3, None, "100kB", Solver.KRYLOV),
    (200, 115, 3, None, None, Solver.COVARIANCE),
    (600, 500, 2, None, None, Solver.COVARIANCE),
    (300, 74, 3, 0.2, None, Solver.COVARIANCE),
    (300, 250, 3, 0.1, None, Solver.COVARIANCE),
    (800, 700, 3, 0.01, None, Solver.LANCZOS),
    (700, 800, 3, 0.01, None, Solver.LANCZOS),
    (60, 400, 3, 0.5, None, Solver.GRAM),
    (60, 400, 3, 0.05, None, Solver.GRAM),
]


@pytest.mark.parametrize(
    ("shape", "k", "nnz", "failed", "solver"),
    [
        ((5000, 1600), 2, None, [], Solver.COVARIANCE),
        ((5000, 1601), 2, None, [], Solver.LANCZOS),
        ((5000, 1601), 2, None, [Solver.LANCZOS], Solver.COVARIANCE),
        ((5000, 1601), 250, None, [], Solver.COVARIANCE),
        ((10_000, 4000), 150, None, [], Solver.LANCZOS),
        ((300, 20_000), 50, 2 * 10**6, [], Solver.GRAM),
        ((1801, 5000), 2, None, [], Solver.LANCZOS),
        ((200, 5000), 2, None, [Solver.GRAM], Solver.KRYLOV),
        ((100, 5000), 2, None, [Solver.GRAM], Solver.SVD),
        ((9000, 5000), 2, 10**5, [], Solver.LANCZOS),
        ((10**6, 10**6), 2, 10**7, [], Solver.KRYLOV),
        ((300, 250), 2, 7500, [Solver.LANCZOS], Solver.COVARIANCE),
    ],
)
def test_the_choice_of_solver(shape, k, nnz, failed, solver):
    assert select_solver(Problem(*shape, k, HOST, nnz), failed) is solver


@pytest.mark.parametrize(("n", "d", "k", "density", "limit", "solver"), ROUTES)
def test_plain_data_ends_on_the_chosen_route(n, d, k, density, limit, solver):
    X = cloud(n, d) * (np.random.default_rng(n + d).random((n, d)) < (density or 1))
    data = read(sp.csr_array(X) if density else X)
    with gpudr.config_context(memory_limit=limit):
        assert principal_axes(data, k, HOST, 0).solver is solver


@pytest.mark.parametrize(
    ("shape", "solver"), [((60, 5), Solver.JACOBI), ((150, 400), Solver.ELIMINATION)]
)
def test_the_routes_of_huge_values(shape, solver):
    X = with_huge_values(cloud(*shape), "cell", 1e20)
    assert principal_axes(read(X), 3, HOST, 0).solver is solver


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["plain", "outlier", "ties", "duplicates", "low rank"])
@pytest.mark.parametrize(("n", "d", "k", "density", "limit", "solver"), ROUTES)
def test_every_route_equals_a_dense_svd(n, d, k, density, limit, solver, kind, dtype):
    rng = np.random.default_rng(n + d)
    X = cloud(n, d) * (rng.random((n, d)) < (density or 1))
    if kind == "outlier":
        X[n // 3] *= 1e4
    elif kind == "ties":  # every singular value twice
        half = X[: n // 4, : d // 2]
        X = np.zeros((n, d))
        X[: n // 4 * 4, : d // 2 * 2] = np.kron(np.eye(2), np.r_[half, -half])
    elif kind != "plain":
        X = X[rng.integers(0, 3 if kind == "low rank" else n // 2, n)]
    X = X.astype(dtype)
    data = sp.csr_array(X) if density else X
    with gpudr.config_context(memory_limit=limit):
        assert select_solver(Problem(n, d, k, HOST, data.nnz if density else None)) is solver
        model = PCA(k, backend="numpy")
        scores = model.fit_transform(data)
    centered = X - X.mean(axis=0, dtype=float)
    expected = np.linalg.svd(centered, compute_uv=False)[:k]
    expected[expected < 1e-12 * expected[0]] = 0
    tolerance = 1e-9 if dtype == "float64" else 1e-4
    np.testing.assert_allclose(model.singular_values_, expected, rtol=tolerance)
    assert_close(model.components_ @ model.components_.T, np.eye(k), tolerance)
    assert_close(scores, centered @ model.components_.T, 10 * tolerance)
    assert_close(scores.T @ scores, np.diag(expected**2), 10 * tolerance)


KINDS = ["column", "cell", "row", "cells", "rows", "most rows", "block", "row and cells", "twins"]
HUGE = [("f4", 1e9), ("f4", 9.96921e36), ("f8", 1e12), ("f8", -1e20), ("f8", 1e300)]


def with_huge_values(X, kind, huge):
    X, n = X.copy(), len(X)
    ramp = huge * np.random.default_rng(1).random(n)
    if kind == "row and timestamps":
        X[:, 0], kind = 1.7e18 + 3e16 * (ramp / huge), "row"
    if kind == "row and counts":
        X, kind = np.round(X - 2), "row"
    places = {
        "column": np.s_[:, 1],
        "twins": np.s_[:, 1:3],
        "cell": np.s_[7, 1],
        "row": np.s_[0],
        "cells": ([1, 4, 7, n - 1], [1, 1, 2, 1]),
        "rows": [2, 7, n - 2],
        "most rows": np.arange(n) % 3 > 0,
        "block": np.s_[3:6, 1:3],
        "row and cells": np.s_[7],
    }
    X[places[kind]] = {"column": ramp, "twins": ramp[:, None]}.get(kind, huge)
    if kind == "row and cells":
        X[[1, n - 1], 0] = huge
    return X


@cache
def exact_case(shape, kind, dtype, huge):
    """The data, its singular values and its scores, from arithmetic with 700 digits."""
    X = with_huge_values(cloud(*shape) + 2, kind, huge).astype(dtype)
    with mpmath.workdps(700):
        Z = np.vectorize(mpmath.mpf)(X.astype(float))
        Z -= Z.sum(axis=0) / len(Z)
        wide = shape[0] < shape[1]
        values, vectors = mpmath.eigsy(mpmath.matrix((Z @ Z.T if wide else Z.T @ Z).tolist()))
        singular = np.array([mpmath.sqrt(abs(value)) for value in values])
        vectors = np.array(vectors.tolist())
        scores = vectors * singular if wide else Z @ vectors
    singular = singular[::-1].astype(float)
    return X, singular * (singular > 1e-30), scores[:, ::-1].astype(float)


def fit_by(route, model, X, make):
    if route == "partial_fit":
        for batch in np.split(X, [1, 2, 5, 8]):
            model.partial_fit(make(batch))
        return model
    if route == "fit, partial_fit":
        return model.fit(make(X[:-3])).partial_fit(make(X[-3:]))
    if route == "dask":
        return model.fit(da.from_array(X, chunks=(len(X) // 2, -1)))
    return model.fit(sp.csr_array(X) if route == "sparse" else make(X))


def check_exact(shape, kind, dtype, huge, route, make=np.asarray):
    X, singular, scores = exact_case(shape, kind, dtype, huge)
    model = fit_by(route, PCA(), X, make)
    tolerance = 1e-8 if dtype == "f8" else 1e-5
    np.testing.assert_allclose(to_host(model.singular_values_), singular, rtol=tolerance)
    ours = to_host(model.transform(sp.csr_array(X) if route == "sparse" else make(X)))
    # Where huge values in one row cancel, its ordinary ones are lost in the sum.
    rows = np.abs(X).max(axis=1) < 1e8 if kind in ("block", "row and cells") else slice(None)
    for axis in np.flatnonzero(singular):
        assert_same_but_signs(
            ours[rows, axis] / singular[axis], scores[rows, axis] / singular[axis], 1e-4
        )


@pytest.mark.parametrize("route", ["fit", "sparse", "partial_fit", "fit, partial_fit", "dask"])
@pytest.mark.parametrize(("dtype", "huge"), HUGE)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(60, 5), (10, 24)], ids=["tall", "wide"])
def test_huge_values_leave_the_other_axes_alone(shape, kind, dtype, huge, route):
    check_exact(shape, kind, dtype, huge, route)


@pytest.mark.parametrize("route", ["fit", "partial_fit"])
@pytest.mark.parametrize(("dtype", "huge"), [("f4", 9.96921e36), ("f8", 1e300)])
@pytest.mark.parametrize("kind", ["column", "row"])
def test_huge_values_on_every_backend(xp, kind, dtype, huge, route):
    check_exact((60, 5), kind, dtype, huge, route, xp)


@pytest.mark.parametrize(("dtype", "huge"), [("f4", 1e20), ("f8", 1e20), ("f8", 1e300)])
@pytest.mark.parametrize("kind", ["column", "cell", "row", "rows"])
@pytest.mark.parametrize(("n", "d", "density"), [(300, 200, 1), (150, 400, 1), (400, 300, 0.05)])
def test_a_few_axes_of_large_data_with_huge_values(n, d, density, kind, dtype, huge):
    """So huge an axis is decoupled: the others are those of the data projected off it."""
    X = cloud(n, d) * (np.random.default_rng(2).random((n, d)) < density)
    X = with_huge_values(X, kind, huge).astype(dtype)
    is_huge = np.abs(X) > 1e10
    left = np.linalg.qr(np.c_[np.ones(n), X[:, 1] * is_huge[:, 1] / huge].astype(float))[0]
    right = is_huge.any(axis=0) / np.sqrt(is_huge.any(axis=0).sum())
    R = np.where(is_huge, 0, X).astype(float)
    R -= left @ (left.T @ R)
    U, singular, _ = np.linalg.svd(R - np.outer(R @ right, right), full_matrices=False)
    model = PCA(3, backend="numpy")
    with gpudr.config_context(memory_limit="200kB"):
        scores = model.fit_transform(X if density == 1 else sp.csr_array(X))
    tolerance = 1e-9 if dtype == "f8" else 1e-6
    np.testing.assert_allclose(model.singular_values_[1:], singular[:2], rtol=tolerance)
    assert_same_but_signs(scores[:, 1:], U[:, :2] * singular[:2], 1e-5)
    noise = (singular[2:] ** 2).sum() / (n - 1) / (min(n, d) - 3)
    assert model.noise_variance_ == pytest.approx(noise, rel=tolerance)


@pytest.mark.parametrize(("dtype", "huge"), [*HUGE, ("f4", -3.4028235e38)])
@pytest.mark.parametrize("kind", ["column", "cell", "row"])
def test_what_follows_from_the_axes_beside_a_huge_value(kind, dtype, huge):
    X, singular, scores = exact_case((60, 5), kind, dtype, huge)
    assert_close(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(5), 1e-4)
    np.testing.assert_allclose(PCA().fit(X).explained_variance_[1:], singular[1:] ** 2 / 59, 1e-5)
    assert PCA(1).fit(X).noise_variance_ == pytest.approx(np.mean(singular[1:] ** 2) / 59, 1e-5)
    variances = np.r_[singular[1:3] ** 2, [np.mean(singular[3:] ** 2)] * 2] / 59
    ordinary = (scores[:, 1:] ** 2 / variances + np.log(variances)).sum(axis=1)
    first = 59 * (scores[:, 0] / singular[0]) ** 2 + 2 * np.log(singular[0] / np.sqrt(59))
    density = -(ordinary + first + 5 * np.log(2 * np.pi)) / 2
    assert_close(PCA(3).fit(X).score_samples(X), density, 1e-5)
    assert PCA(0.99).fit(X).n_components_ == 1
    assert PCA("mle").fit(X).n_components_ > 1
    model = ClassicalMDS(3).fit(X)
    assert_same_but_signs(model.embedding_[:, 1:], scores[:, 1:3], 1e-4)
    assert_close(model.transform(X)[:, 1:], model.embedding_[:, 1:], 1e-5)


@pytest.mark.parametrize("route", ["fit", "sparse", "partial_fit", "dask"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", ["column", "cell", "row", "none"])
def test_rounding_is_no_axis(kind, dtype, route):
    X = (cloud(200, 3) + 5).astype(dtype)
    X = np.c_[X, X[:, 0] + X[:, 2], np.full(200, 0.1, dtype)]
    if kind != "none":
        X[:, :4] = with_huge_values(X[:, :4], kind, 1e20)
    rank = 4 if kind == "row" else 3
    if kind == "row":  # a huge row that obeys the same rule
        X[0, 3], rank = X[0, 0] + X[0, 2], 3
    singular = fit_by(route, PCA(), X, np.asarray).singular_values_
    assert singular[:rank].all()
    assert not singular[rank:].any()


@pytest.mark.parametrize("outlier", [0, 99999])
def test_float32_points_on_a_line_have_one_axis(xp, outlier):
    steps = np.random.default_rng(0).random(200)
    steps[5] += outlier
    X = xp(np.outer(steps, [0.3, 0.7, 1.1]) + 2, np.float32)
    model = ClassicalMDS().fit(X)
    assert not xp.back(model.embedding_)[:, 1].any()
    assert not xp.back(model.transform(X))[:, 1].any()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_value_with_no_finite_variance_is_named(method):
    X = cloud()
    X[7, 2] = -np.finfo(float).max
    with pytest.raises(ValueError, match="row 7, column 2"):
        getattr(PCA(), method)(X)


@pytest.mark.parametrize("make", [PCA, ClassicalMDS])
def test_float32_data_near_the_smallest_normal_number(xp, make):
    X = (cloud() * 1e-36).astype(np.float32)
    expected = make(2, backend="numpy").fit_transform(X.astype(float))
    model = make(2)
    assert_close(xp.back(model.fit_transform(xp(X))), expected, 1e-5)
    assert_close(xp.back(model.transform(xp(X))), expected, 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: PCA(2).partial_fit(X),
        lambda X: PCA().fit(X),
        lambda X: PCA(40).fit(X.T @ X),
        lambda X: PCA(2).fit(X[:20]).inverse_transform(np.zeros((1000, 2))),
    ],
)
def test_large_jobs_keep_to_the_limit_or_are_refused_at_once(call):
    X = sp.random_array((400, 30_000), density=1e-3, format="csr", rng=0)
    tracemalloc.start()
    with gpudr.config_context(memory_limit="40MB"), pytest.raises(MemoryError, match="memory_lim"):
        call(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize("make", [PCA, ClassicalMDS])
def test_scores_may_exceed_the_limit(make):
    X = cloud(1000, 3)
    model = make(3, backend="numpy").fit(X)
    many = np.broadcast_to(X[0], (3_000_000, 3))
    with gpudr.config_context(memory_limit="40MB"):
        assert_close(model.transform(many)[-1:], model.transform(X[:1]))


def test_a_huge_value_that_there_is_no_room_for_is_named():
    X = cloud(1200, 1200)
    X[7, 123] = 1e20
    with gpudr.config_context(memory_limit="20MB"), pytest.raises(MemoryError, match="column 123"):
        PCA(3).fit(X)


@pytest.mark.parametrize("route", ["fit", "sparse", "partial_fit"])
@pytest.mark.parametrize("kind", ["row and timestamps", "row and counts"])
def test_a_fill_row_beside_columns_of_other_kinds(kind, route):
    check_exact((60, 5), kind, "f8", 1e300, route)
