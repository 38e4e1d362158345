"""`PCA(scale=True)`, against R and against an SVD of the standardized columns."""

import pickle
import tracemalloc

import dask.array as da
import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from figures.vegan_results import load
from scipy.stats import multivariate_normal
from support import assert_close, assert_same_but_signs, cloud

import gpudr
from gpudr import PCA
from gpudr._runtime.devices.device import to_host

WAYS = ["fit", "sparse", "partial_fit", "fit, partial_fit", "dask"]


def correlated(n, d):
    rng = np.random.default_rng(1)
    return cloud(n, 4) @ rng.normal(size=(4, d)) + 0.3 * rng.normal(size=(n, d))


def in_mixed_units(X, decades=4):
    return (X + np.arange(X.shape[1]) % 3 * 20) * np.logspace(-decades, decades, X.shape[1])


def fit_by(way, model, X, make=np.asarray):
    if way == "partial_fit":
        for batch in np.split(X, [1, 3, 8]):
            model.partial_fit(make(batch))
        return model
    if way == "fit, partial_fit":
        return model.fit(make(X[:-3])).partial_fit(make(X[-3:]))
    if way == "dask":
        return model.fit(da.from_array(X, chunks=(len(X) // 2, -1)))
    return model.fit(sp.csr_array(X) if way == "sparse" else make(X))


def assert_standardized(model, X, scores):
    tolerance = 1e-9 if X.dtype == np.float64 else 1e-4
    sizes = np.abs(X).max(axis=0).astype(float)
    Z = X / np.where(sizes > 0, sizes, 1)
    mean = Z.mean(axis=0)
    std = Z.std(axis=0, ddof=1)
    U, singular, _ = np.linalg.svd((Z - mean) / np.where(std > 0, std, 1), full_matrices=False)
    k = model.n_components_
    np.testing.assert_allclose(to_host(model.scale_), np.where(std > 0, std * sizes, 1), tolerance)
    np.testing.assert_allclose(to_host(model.mean_), mean * sizes, tolerance)
    np.testing.assert_allclose(to_host(model.singular_values_), singular[:k], tolerance)
    shares = singular[:k] ** 2 / (singular**2).sum()
    np.testing.assert_allclose(to_host(model.explained_variance_ratio_), shares, tolerance)
    assert_same_but_signs(scores, U[:, :k] * singular[:k], max(1e-6, tolerance))


@pytest.mark.parametrize("way", WAYS)
def test_it_equals_prcomp(way):
    results = load("published")
    X = np.array(results["envfit_vectors"]["env"]["values"])
    expected = {name: np.array(value) for name, value in results["prcomp_scaled"].items()}
    model = fit_by(way, PCA(scale=True), X)
    np.testing.assert_allclose(np.sqrt(model.explained_variance_), expected["sdev"], 1e-10)
    k = expected["scores"].shape[1]
    assert_same_but_signs(model.transform(X)[:, :k], expected["scores"], 1e-10)
    k = expected["rotation"].shape[1]
    assert_same_but_signs(model.components_.T[:, :k], expected["rotation"], 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "limit"),
    [((90, 7), None), ((12, 30), None), ((60, 300), None), ((200, 150), "500kB")],
)
def test_every_route(xp, shape, limit, dtype):
    X = in_mixed_units(correlated(*shape)).astype(dtype)
    model = PCA(3, scale=True)
    with gpudr.config_context(memory_limit=limit):
        scores = xp.back(model.fit_transform(xp(X)))
    assert scores.dtype == xp.back(model.scale_).dtype == dtype
    assert_standardized(model, X, scores)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("dtype", "decades"), [("float32", 30), ("float64", 4), ("float64", 290)])
@pytest.mark.parametrize("shape", [(90, 9), (14, 30)])
def test_columns_of_every_size(shape, dtype, decades, way):
    X = in_mixed_units(correlated(*shape), decades).astype(dtype)
    X[:, 2:5] = 0.1, 0, 10.0**decades
    X[7, 5] = 10.0**decades
    model = fit_by(way, PCA(3, scale=True), X)
    assert_standardized(model, X, model.transform(sp.csr_array(X) if way == "sparse" else X))
    assert_close(model.components_[:, 2:5] + 1, np.ones((3, 3)), 1e-12)


def test_batches_on_every_backend(xp):
    X = in_mixed_units(correlated(80, 6))
    model = fit_by("partial_fit", PCA(3, scale=True), X, xp)
    assert_standardized(model, X, xp.back(model.transform(xp(X))))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_column_that_varies_only_by_rounding_counts_as_constant(dtype, way):
    X = correlated(90, 5).astype(dtype)
    value = np.dtype(dtype).type(3e20)
    total = np.where(np.arange(90) % 3, value, np.nextafter(value, np.inf))
    model = fit_by(way, PCA(scale=True), np.c_[X, total])
    expected = np.r_[np.linalg.eigvalsh(np.corrcoef(X.T))[::-1], 0]
    np.testing.assert_allclose(model.explained_variance_, expected, 1e-4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e9), ("float64", 1e20)])
def test_a_huge_row_leaves_the_other_axes_alone(dtype, huge, way):
    X = in_mixed_units(correlated(40, 4), 1).astype(dtype)
    X[5] = huge
    with mpmath.workdps(100):
        Z = np.vectorize(mpmath.mpf)(X.astype(float))
        Z -= Z.sum(axis=0) / len(Z)
        Z /= np.vectorize(mpmath.sqrt)((Z * Z).sum(axis=0) / (len(Z) - 1))
        values, vectors = mpmath.eigsy(mpmath.matrix((Z.T @ Z).tolist()))
        scores = (Z @ np.array(vectors.tolist()))[:, ::-1].astype(float)
    singular = np.sqrt(np.array(values.tolist(), float))[::-1, 0]
    model = fit_by(way, PCA(scale=True), X)
    np.testing.assert_allclose(model.singular_values_, singular, 1e-5)
    assert_same_but_signs(model.transform(X) / singular, scores / singular, 1e-4)


@pytest.mark.parametrize(("shape", "density"), [((900, 800), 0.02), ((50, 500), 0.05)])
def test_sparse_data(shape, density):
    X = cloud(*shape) * (np.random.default_rng(1).random(shape) < density)
    X[:, 3] = 1e6 + cloud(len(X), 1)[:, 0]
    X *= np.logspace(-4, 4, shape[1])
    model = PCA(3, scale=True)
    assert_standardized(model, X, model.fit_transform(sp.csr_array(X)))


@pytest.mark.parametrize("sparse", [False, True])
def test_no_dense_copy_is_made(sparse):
    if sparse:
        X = sp.random_array((4000, 3000), density=0.002, format="csr", rng=0)
    else:
        X = cloud(40_000, 100)
    tracemalloc.start()
    with gpudr.config_context(memory_limit="8MB"):
        PCA(2, scale=True, backend="numpy").fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 4


@pytest.mark.parametrize("whiten", [False, True])
def test_the_way_back_and_the_gaussian_are_in_the_datas_units(xp, whiten):
    X = in_mixed_units(correlated(90, 5), 1)
    model = PCA(scale=True, whiten=whiten).fit(xp(X))
    scores = model.transform(xp(X))
    variances = np.ones(5) if whiten else np.linalg.eigvalsh(np.corrcoef(X.T))[::-1]
    assert_close(np.cov(xp.back(scores).T), np.diag(variances), 1e-10)
    assert_close(xp.back(model.inverse_transform(scores)) / X, np.ones(X.shape), 1e-9)
    assert_close(model.get_covariance(), np.cov(X.T), 1e-10)
    model = PCA(2, scale=True, whiten=whiten).fit(xp(X))
    covariance = xp.back(model.get_covariance())
    assert_close(xp.back(model.get_precision()) @ covariance, np.eye(5), 1e-9)
    density = multivariate_normal(X.mean(axis=0), covariance).logpdf(X)
    assert_close(model.score_samples(xp(X)), density, 1e-9)
    assert model.score(sp.csr_array(X)) == pytest.approx(density.mean())


def test_a_pickle_keeps_the_scale_and_takes_more_rows():
    X = in_mixed_units(correlated(90, 6))
    model = PCA(2, scale=True).fit(X[:60])
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))
    lazy = loaded.partial_fit(X[60:]).transform(da.from_array(X, chunks=(40, -1)))
    assert_standardized(loaded, X, lazy.compute())


def test_the_scale_goes_with_the_fit():
    X = in_mixed_units(correlated(30, 4))
    model = PCA(2, scale=True).fit(X)
    scores = model.transform(X)
    np.testing.assert_array_equal(model.set_params(scale=False).transform(X), scores)
    assert not hasattr(model.fit(X), "scale_")


def test_bad_input_is_named():
    X = pd.DataFrame(cloud(30, 3), columns=list("abc"))
    with pytest.raises(ValueError, match="scale must be"):
        PCA(scale="yes").fit(X)
    X.loc[4, "b"] = np.nan
    with pytest.raises(ValueError, match=r"NaN .* row 4, column 'b'"):
        PCA(scale=True).fit(X)
