"""Interval and spline transformations, against SciPy's regressions and R's smacof."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import minimize, nnls
from scipy.spatial.distance import cdist, pdist, squareform
from support import assert_close, cloud, table

import gpudr
from gpudr import MDS, metrics

both = pytest.mark.parametrize("transformation", ["interval", "spline"])
SMACOF = Path(__file__).parents[3] / "shared" / "reference" / "smacof.json"


def kruskal(given, d, w, transformation):
    """Stress-1 and the disparities. A B-spline rises if its coefficients do."""
    low, high = given.min(), given.max()
    if transformation == "interval":
        basis = np.c_[np.ones_like(given), given - low]
    else:
        inner = np.quantile(np.r_[low, given, given, high], [1 / 3, 2 / 3])
        knots = np.r_[[low] * 3, inner, [high] * 3]
        basis = BSpline.design_matrix(given, knots, 2).toarray()[:, ::-1].cumsum(axis=1)
    coefficients, residual = nnls(basis * np.sqrt(w)[:, None], d * np.sqrt(w))
    return residual / np.sqrt(w @ d**2), basis @ coefficients


@both
@pytest.mark.parametrize("weighted", [False, True])
def test_stress_is_kruskals_and_is_minimized(xp, transformation, weighted):
    given = pdist(cloud(25)) ** 0.6 + 1
    rng = np.random.default_rng(0)
    w = rng.uniform(0.2, 2, len(given)) if weighted else np.ones(len(given))
    known = rng.random(len(given)) > 0.1 * weighted
    D, weights = xp(np.where(known, given, np.nan)), xp(w) if weighted else None
    options = {"metric": "precomputed", "transformation": transformation}
    with gpudr.config_context(memory_limit="30kB"):  # several panels
        model = MDS(n_init=1, eps=1e-9, **options).fit(D, weights=weights)
    Y = xp.back(model.embedding_)

    def stress(y):
        return kruskal(given[known], pdist(y.reshape(Y.shape))[known], w[known], transformation)[0]

    assert model.stress_ == pytest.approx(stress(Y))
    measured = metrics.stress(D, xp(7 * Y), weights=weights, normalized=True, **options)
    assert measured == pytest.approx(stress(Y))
    assert minimize(stress, Y.ravel(), options={"maxiter": 3}).fun > model.stress_ * (1 - 1e-5)
    curve = model._model.disparities(given[known])
    expected = kruskal(given[known], pdist(Y)[known], w[known], transformation)[1]
    assert_close(curve / curve.max(), expected / expected.max(), 1e-4)
    assert w[known] @ curve**2 == pytest.approx(w[known] @ given[known] ** 2, 1e-3)


@pytest.mark.parametrize(
    ("transformation", "distort"),
    [("interval", lambda d: 3 + 2 * d), ("spline", lambda d: np.sqrt(d + 1))],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_distorted_plane_is_recovered_with_its_new_points(xp, transformation, distort, dtype):
    X, new = np.split(np.random.default_rng(0).random((45, 2)), [40])
    model = MDS(metric="precomputed", transformation=transformation, n_init=1)
    Y = xp.back(model.fit_transform(xp(distort(pdist(X)), dtype)))
    assert model.stress_ < 1e-4
    placed = pickle.loads(pickle.dumps(model)).transform(xp(distort(cdist(new, X)), dtype))
    size = pdist(Y).mean() / pdist(X).mean()
    assert_close(cdist(xp.back(placed), Y) / size, cdist(new, X), 2e-3)


@both
@pytest.mark.parametrize("scale", [1e-120, 1e100])
def test_the_map_is_in_the_units_of_the_data(transformation, scale):
    X = cloud(40)
    expected, model = (MDS(transformation=transformation).fit(Z) for Z in (X, X * scale))
    assert_close(model.embedding_ / scale, expected.embedding_)
    assert_close(model.transform(X[:4] * 1.5 * scale) / scale, expected.transform(X[:4] * 1.5))


@both
@pytest.mark.parametrize("levels", [0, 1, 2, 3])
def test_few_distinct_values(transformation, levels):
    given = np.ceil(levels * pdist(cloud(20)) / pdist(cloud(20)).max())
    options = {"metric": "precomputed", "normalized_stress": True}
    model = MDS(transformation=transformation, **options).fit(given)
    assert np.isfinite(model.transform(squareform(given))).all()
    assert model.stress_ <= MDS(**options).fit(given).stress_ * 1.001


@both
def test_a_far_point(transformation):
    X = cloud(40, 2)
    X[5, 0] = 1e4
    assert_close(table(MDS(transformation=transformation).fit_transform(X)), table(X))
    X[5, 0] = 1e20
    with pytest.raises(ValueError, match="row 5 has distances"):
        MDS(transformation=transformation).fit(X)


@pytest.mark.filterwarnings("ignore:Stress was still falling")
def test_memory_is_linear():
    X, model = cloud(3000), MDS(transformation="spline", max_iter=2, backend="numpy")
    model.fit(X[:800])  # loads the kernels
    with gpudr.config_context(memory_limit="20MB"):
        tracemalloc.start()
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6


def test_a_transformation_needs_metric_mds():
    with pytest.raises(ValueError, match=r"transformation='spline'.*metric_mds=True"):
        MDS(metric_mds=False, transformation="spline").fit(cloud())
    with pytest.raises(ValueError, match="transformation must be one of"):
        metrics.stress(cloud(), cloud(), transformation="ordinal")


@pytest.mark.skipif(not SMACOF.exists(), reason="smacof's results are not beside the repository")
@pytest.mark.parametrize("name", ["eurodist", "dune_bray"])
def test_against_smacof(name):
    stored = json.loads(SMACOF.read_text())[name]
    for ours, theirs, margin in [("interval", "interval", 1.01), ("spline", "mspline", 1.03)]:
        model = MDS(metric="precomputed", transformation=ours).fit(stored["distances"])
        assert model.stress_ < margin * stored[theirs]["stress1"]


def test_new_points_are_as_free_within_a_tie_as_fitted_ones(xp):
    """Sites with no species in common are all 1 apart, and may lie at any greater distance."""
    sites = np.random.default_rng(0).random((60, 2)) * [1, 0.3]
    D = np.minimum(table(sites), 0.3)
    model = MDS(metric="precomputed", metric_mds=False, n_init=1).fit(xp(D), init=sites)
    np.fill_diagonal(D, np.nan)
    assert_close(xp.back(model.transform(xp(D))), xp.back(model.embedding_), 0.01)


def test_a_rating_of_zero_is_a_tie_like_any_other():
    ratings = np.floor(4 * table(np.random.default_rng(0).random((40, 2))))
    model = MDS(metric="precomputed", metric_mds=False, n_init=1)
    np.fill_diagonal(ratings, np.nan)
    Y = model.fit_transform(ratings)
    distances = cdist(model.transform(ratings), Y)
    assert distances[ratings == 0].max() < 1.01 * table(Y)[ratings == 1].min()
    assert distances[ratings == 1].min() > 0.99 * table(Y)[ratings == 0].max()
