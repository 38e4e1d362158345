"""Rounding below zero, huge values, ties and duplicates, against dense float64 references."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.datasets import make_swiss_roll
from support import assert_close, cloud, make, spectrum, table

import gpudr
from gpudr import MDS, ClassicalMDS, Isomap, metrics
from gpudr._algorithms.tables.precomputed import check_new_rows
from gpudr._runtime.inputs.read import read

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
fills = pytest.mark.parametrize("fill", [1e9, 1e20, 9.97e36])
# The largest eigenvalue of such data is beyond float32.
overflows = pytest.mark.filterwarnings("ignore:overflow encountered in cast")

LAYOUTS = {
    "square": lambda D: D,
    "fortran": np.asfortranarray,
    "lower": np.tril,
    "upper": np.triu,
    "condensed": lambda D: D[np.triu_indices(len(D), 1)],
}


def with_pair(D, i, j, value):
    D = D.copy()
    D[i, j] = D[j, i] = value
    return D


def with_far_row(X, fill):
    X = X.copy()
    X[5, 0] = fill
    return X


def star(n):
    D = 2 - 2 * np.eye(n)
    D[0, 1:] = D[1:, 0] = 1
    return D


def raw_stress(given, Y, weights=1):
    return np.sum(weights * (pdist(np.asarray(Y, float)) - given) ** 2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("value", [-2e-16, -0.0])
def test_rounding_below_zero_is_read_as_zero(xp, layout, value):
    D = with_pair(table(cloud(40)), 3, 30, value)
    read_back = xp.back(gpudr.pairwise_distances(xp(LAYOUTS[layout](D)), metric="precomputed"))
    assert not np.signbit(read_back).any()
    assert_close(read_back, np.abs(D), 1e-15)


@pytest.mark.parametrize("at", [(3, 790), (790, 3), (400, 400)])
@pytest.mark.parametrize("value", [-2e-16, -0.0])
def test_one_side_of_a_large_table_may_be_below_zero(at, value):
    D = with_pair(table(cloud(800)), *at, 0)
    D[at] = value
    assert not np.signbit(gpudr.pairwise_distances(D, metric="precomputed")).any()


@pytest.mark.parametrize("make", [np.asarray, sp.csr_array])
def test_new_rows_and_edges_are_not_below_zero(make):
    rows = table(cloud(20))[:4]
    rows[1, 7] = -1e-16
    given = make(rows.copy())
    assert check_new_rows(read(given), sparse=True).values.min() == 0
    assert given.min() < 0
    rows[1, 7], rows[2, 9] = -1, 1e20
    with pytest.raises(ValueError, match=r"Negative.*row 1, column 7"):
        check_new_rows(read(make(rows)), sparse=True)


@both_dtypes
def test_one_minus_similarity_of_mostly_duplicates(dtype):
    X = cloud(60).astype(dtype)
    X[10:] = X[:50].copy()[np.arange(50) % 2]
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    D = 1 - (X @ X.T) * (1 + np.finfo(dtype).eps * np.sign(np.cos(np.arange(60))))
    model = MDS(metric="precomputed", weighting="sammon").fit(D.astype(dtype))
    exact = MDS(metric="cosine", weighting="sammon").fit(X)
    assert model.stress_ == pytest.approx(exact.stress_, 1e-2)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [4, 60])
@pytest.mark.parametrize("huge", ["cell", "row"])
def test_a_negative_is_refused_beside_a_huge_entry(xp, layout, n, huge):
    D = with_pair(table(cloud(n)), 0, slice(1, None) if huge == "row" else 3, 1e20)
    with pytest.raises(ValueError, match="Negative"):
        MDS(metric="precomputed").fit(xp(LAYOUTS[layout](with_pair(D, 1, 2, -1))))
    with pytest.raises(ValueError, match="Negative"):
        MDS().fit(xp(cloud(n)), weights=xp(LAYOUTS[layout](with_pair(D, 1, 2, -1))))


@pytest.mark.parametrize("n", [5, 60])
def test_asymmetry_and_diagonal_are_refused_beside_fill_values(xp, n):
    D = table(cloud(n))
    D[: n // 3, n // 3 :] = D[n // 3 :, : n // 3] = 1e9
    with pytest.raises(ValueError, match="diagonal"):
        ClassicalMDS(metric="precomputed").fit(xp(D + np.eye(n)))
    D[-1, -2] *= 2
    with pytest.raises(ValueError, match="symmetric"):
        ClassicalMDS(metric="precomputed").fit(xp(D))


SCALINGS = {
    "isomap": lambda **options: Isomap(n_neighbors=10, **options),
    "classical": ClassicalMDS,
}


def scaled(xp, method, kind, landmarks, X):
    metric = "precomputed" if kind == "table" else "cityblock"
    given = xp(table(X.astype(float), "cityblock") if kind == "table" else X, X.dtype)
    return SCALINGS[method](metric=metric, n_landmarks=landmarks).fit(given), given


@pytest.mark.parametrize("method", SCALINGS)
@pytest.mark.parametrize("kind", ["points", "table"])
@pytest.mark.parametrize("landmarks", [None, 40])
class TestFloat32Transform:
    def test_a_line_has_one_axis(self, xp, method, kind, landmarks):
        X = np.outer(np.linspace(0, 1, 230) ** 1.1, [1, 2, 3]).astype(np.float32)
        model, given = scaled(xp, method, kind, landmarks, X)
        Y = xp.back(model.embedding_)
        assert not Y[:, 1].any()
        assert_close(model.transform(given), Y, 1e-5)

    def test_an_outlier_leaves_the_second_axis(self, xp, method, kind, landmarks):
        X = with_far_row(make_swiss_roll(230, random_state=1)[0], 99999).astype(np.float32)
        model, given = scaled(xp, method, kind, landmarks, X)
        Y = xp.back(model.embedding_)
        assert Y[:, 1].std() > 1
        for fitted in (model, pickle.loads(pickle.dumps(model))):
            assert_close(xp.back(fitted.transform(given))[:, 1], Y[:, 1], 1e-3)


@pytest.mark.parametrize("landmarks", [None, 40])
def test_float32_transform_on_a_large_sheet_with_an_outlier(landmarks):
    X = with_far_row(make_swiss_roll(3000, random_state=1)[0], 99999).astype(np.float32)
    model = Isomap(n_neighbors=8, n_landmarks=landmarks).fit(X)
    assert_close(model.transform(X[:50])[:, 1], model.embedding_[:50, 1], 1e-3)


@overflows
@fills
@both_dtypes
@pytest.mark.parametrize("method", SCALINGS)
@pytest.mark.parametrize(("n", "landmarks"), [(60, None), (230, None), (230, 30)])
def test_scaling_names_the_row_that_hides_its_axes(fill, dtype, method, n, landmarks):
    X = with_far_row(cloud(n), fill)
    for metric, given in (("cityblock", X), ("precomputed", table(X))):
        with pytest.warns(UserWarning, match="row 5 lies .* only 1 of the 2 axes"):
            model = SCALINGS[method](metric=metric, n_landmarks=landmarks).fit(given.astype(dtype))
        assert model.embedding_[5, 0] == pytest.approx(fill * (1 - 1 / n), 1e-5)
        assert not model.embedding_[:, 1].any()
        assert not model.transform(given.astype(dtype))[:, 1].any()


def test_scaling_names_a_huge_cell_and_a_huge_column(xp):
    with pytest.warns(UserWarning, match="row (3|8) lies 1e.12 from row (3|8)"):
        ClassicalMDS(metric="precomputed").fit(xp(with_pair(table(cloud()), 3, 8, 1e12)))
    X = cloud()
    X[:, 2] = np.linspace(1.7e18, 1.71e18, len(X))
    for model in (ClassicalMDS(metric="cityblock"), Isomap()):
        with pytest.warns(UserWarning, match="column 2 spans"):
            model.fit(xp(X))
        assert not xp.back(model.fit_transform(xp(X[:, 2:3] * [1, 1e-9])))[:, 1].any()


def awkward_table(n, seed, dtype, far):
    """Ratings, so with ties and duplicates, the latter a little below zero."""
    X = np.random.default_rng(seed).integers(0, 4, (n, 4)) * [0.4, 0.3, 0.2, 0.1]
    X[5, 0] += far
    D = table(X, "cityblock").astype(dtype)
    return np.where(D == 0, -np.finfo(dtype).eps, D).astype(dtype), D.astype(float)


# Either side of the partial and the dense eigensolver, of one tile, and of the fused kernels.
@pytest.mark.parametrize("n", [9, 100, 101, 200, 201, 257, 749, 750, 1030])
@pytest.mark.parametrize("far", [0, 1e4])
@both_dtypes
def test_awkward_tables_against_dense_references(n, far, dtype):
    given, D = awkward_table(n, n, dtype, far)
    given = list(LAYOUTS.values())[n % len(LAYOUTS)](given)
    classical = ClassicalMDS(metric="precomputed").fit(given)
    np.testing.assert_allclose(classical.eigenvalues_, spectrum(D)[:2], rtol=1e-4)
    assert_close(classical.transform(D.astype(dtype))[:, 1], classical.embedding_[:, 1], 1e-3)

    pairs, Y = squareform(D), classical.embedding_
    measured = metrics.stress(given, Y, metric="precomputed")
    assert measured == pytest.approx(raw_stress(pairs, Y), 1e-4)
    unexplained = 1 - np.corrcoef(pairs, pdist(Y.astype(float)))[0, 1] ** 2
    measured = metrics.residual_variance(given, Y, metric="precomputed")
    assert measured == pytest.approx(unexplained, rel=1e-4, abs=1e-12)

    model = MDS(metric="precomputed").fit(given)
    assert model.stress_ == pytest.approx(raw_stress(pairs, model.embedding_), 1e-3)
    assert model.stress_ < raw_stress(pairs, Y)

    d = pdist(Y.astype(float))
    rising = d[np.lexsort((d, np.round(pairs, 2)))]
    kruskal = np.sum((rising - isotonic_regression(rising).x) ** 2)
    measured = metrics.stress(given, Y, metric="precomputed", metric_mds=False)
    assert measured == pytest.approx(kruskal, 1e-4)


KINDS = {
    "plain": {},
    "smacof": {"solver": "smacof", "max_iter": 1000},
    "sammon": {"weighting": "sammon"},
    "non-metric": {"metric_mds": False, "ties": "secondary"},
}


@both_dtypes
@pytest.mark.parametrize("kind", [*KINDS, "weighted"])
@pytest.mark.parametrize("shape", ["star", "simplex"])
def test_points_that_the_start_piles_up_are_parted(xp, dtype, kind, shape):
    D = star(20) if shape == "star" else 1 - np.eye(7)
    weights = 1 + np.add.outer(*[np.arange(len(D)) % 2] * 2) if kind == "weighted" else None
    options = KINDS.get(kind, {}) | {"metric": "precomputed"}
    model = MDS(**options).fit(xp(D, dtype), weights=weights)
    Y = xp.back(model.embedding_)
    assert pdist(Y).min() > 0.05
    random = MDS(init="random", random_state=0, **options).fit(D, weights=weights)
    assert model.stress_ < 1.1 * random.stress_
    if dtype == np.float64:
        assert_close(Y, MDS(**options).fit_transform(D, weights=weights), 1e-5)


@pytest.mark.parametrize("start", ["zeros", "two piles", "zero axis", "diagonal"])
@pytest.mark.parametrize("weighting", [None, "sammon"])
def test_a_poor_start_is_opened_and_duplicates_stay_together(xp, start, weighting):
    X = cloud(30, 2)
    X[7] = X[3]
    init = {
        "zeros": 0 * X,
        "two piles": np.sign(X[:, :1]) * [1, 1],
        "zero axis": X * [1, 0],
        "diagonal": X[:, :1] * [1, 1],
    }[start]
    Y = xp.back(MDS(weighting=weighting).fit_transform(xp(X), init=xp(init)))
    # Sammon's error has local minima in which a few close points have changed places.
    assert metrics.stress(X, Y, normalized=True) < (0.03 if weighting else 1e-6)
    assert np.abs(Y[7] - Y[3]).max() < 1e-6


def test_a_line_keeps_its_zero_axis_in_mds(xp):
    X = xp(np.outer(np.arange(20.0) ** 2, [1, 2]))
    model = MDS().fit(X)
    assert not xp.back(model.embedding_)[:, 1].any()
    assert_close(model.transform(X), xp.back(model.embedding_))


def test_a_new_point_leaves_a_fitted_one_and_a_flat_map(xp):
    X, new = np.c_[np.arange(-3.0, 4), np.zeros(7)], np.array([[0, 2.0], [1, -0.5]])
    model = MDS().fit(xp(X))
    placed = xp.back(model.transform(xp(new)))
    assert_close(cdist(placed, xp.back(model.embedding_)), cdist(new, X))
    placed = xp.back(MDS().fit(xp(0 * X)).transform(xp(new)))
    assert_close(np.linalg.norm(placed, axis=1), np.linalg.norm(new, axis=1))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", 1e9), ("f8", 1e9), ("f8", 1e20), ("f4", 9.97e36)]
)
@pytest.mark.parametrize("huge", ["row", "cell"])
@pytest.mark.parametrize("kind", [*KINDS, "random"])
@overflows
def test_mds_arranges_the_ordinary_points_beside_a_huge_value(xp, fill, dtype, huge, kind):
    X, ordinary = cloud(50, 3), np.delete(np.arange(50), [5, 9])
    options = KINDS.get(kind, {"init": "random", "random_state": 0, "n_init": 3})
    if huge == "row":
        model, given = MDS(**options), with_far_row(X, fill)
    else:
        model, given = MDS(metric="precomputed", **options), with_pair(table(X), 5, 9, fill)
    Y = xp.back(model.fit_transform(xp(given, dtype)))
    alone = MDS(**options).fit_transform(X[ordinary])
    measure = {"metric_mds": kind != "non-metric", "normalized": True}
    least = metrics.stress(X[ordinary], alone, **measure)
    assert metrics.stress(X[ordinary], Y[ordinary], **measure) < 1.15 * least
    if kind != "non-metric":
        placed = xp.back(model.transform(xp(given, dtype)))
        assert_close(placed[ordinary], Y[ordinary], 0.05)
        assert_close(placed[5], Y[5], 0.05)


@fills
@both_dtypes
def test_stress_counts_the_ordinary_pairs_beside_a_far_row(xp, fill, dtype):
    X = with_far_row(cloud(50, 3), fill).astype(dtype)
    given = pdist(X.astype(float))
    expected = raw_stress(given, X[:, :2])
    assert metrics.stress(xp(X), xp(X[:, :2])) == pytest.approx(expected, 1e-5)
    model = MDS(weighting="sammon").fit(xp(X))
    error = raw_stress(given, xp.back(model.embedding_), 1 / given) / given.sum()
    assert model.stress_ == pytest.approx(error, rel=0.01, abs=0)


@pytest.mark.parametrize("how", ["nan", "weight"])
def test_a_far_row_among_missing_pairs(xp, how):
    X = with_far_row(cloud(40, 2), 1e20)
    known = squareform(np.random.default_rng(0).random(40 * 39 // 2) > 0.2)
    D = np.where(known, table(X), np.nan if how == "nan" else 0)
    model = MDS(metric="precomputed").fit(xp(D), weights=xp(known) if how == "weight" else None)
    assert_close(table(xp.back(model.embedding_)), table(X))
    assert_close(pdist(xp.back(model.embedding_)[6:]), pdist(X[6:]))


def test_mds_refuses_a_value_whose_square_overflows():
    with pytest.raises(ValueError, match="row 5 has distances"):
        MDS(metric="precomputed").fit(with_pair(table(cloud(20)), 5, 9, 1e300))


def test_mds_says_when_far_rows_lose_their_own_layout():
    X = cloud(50, 3)
    X[[5, 9, 11], 0] = 1e20
    with pytest.warns(UserWarning, match="row 5 and row 9"):
        MDS().fit(X)


@pytest.mark.parametrize("solver", ["lbfgs", "smacof"])
@pytest.mark.parametrize("groups", [2, 3])
def test_a_collapsed_non_metric_map_is_reported(solver, groups):
    X = cloud(30, 12) + 6 * np.eye(12)[np.arange(30) % groups] * 3
    X = np.random.default_rng(0).normal(size=X.shape) + X
    with pytest.warns(UserWarning, match="degenerate.*metric_mds=True"):
        MDS(metric_mds=False, solver=solver, max_iter=3000).fit(X)


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("power", [0.2, 1, 2])
@pytest.mark.parametrize("apart", [0, 200])
def test_a_perfect_non_metric_fit_is_not_degenerate(k, power, apart):
    X = cloud(60, k) + apart * (np.arange(60) % 2)[:, None] * (power == 1)
    assert MDS(k, metric="precomputed", metric_mds=False).fit(table(X) ** power).stress_ < 0.01


@pytest.mark.parametrize("ties", ["primary", "secondary"])
@pytest.mark.parametrize(
    ("unit", "origin", "dtype"),
    [(0.1, 0, "f4"), (0.1, 30, "f4"), (0.7, 1e6, "f8"), (1e-9, 0, "f8")],
)
@pytest.mark.parametrize("d", [4, 16])
def test_non_metric_ties_survive_units_origin_and_dtype(xp, ties, unit, origin, dtype, d):
    X = np.random.default_rng(0).integers(1, 6, (40, d)) * 1.0
    expected = MDS(metric_mds=False, ties=ties).fit(X)
    model = MDS(metric_mds=False, ties=ties).fit(xp(X * unit + origin, dtype))
    assert model.stress_ == pytest.approx(expected.stress_, 1e-3)
    in_table = xp(table(X) * unit, dtype)
    measure = {"metric_mds": False, "ties": ties, "normalized": True}
    stress = metrics.stress(in_table, expected.embedding_, metric="precomputed", **measure)
    assert stress == pytest.approx(expected.stress_)


def test_crowded_distances_are_not_one_long_tie():
    X = (cloud(400, 3) + 1000).astype(np.float32)
    stresses = [metrics.stress(Z, X[:, :1], metric_mds=False) for Z in (X, X.astype(float))]
    assert stresses[0] == pytest.approx(stresses[1], 1e-2)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X: ClassicalMDS(300, metric="cityblock").fit(X),
        lambda X: ClassicalMDS(10**6, metric="cityblock").fit(X[:50]),
        lambda X: ClassicalMDS(metric="cityblock", n_landmarks=2900).fit(X),
        lambda X: ClassicalMDS(900, metric="cityblock", n_landmarks=1000).fit(X),
        lambda X: ClassicalMDS(metric="cityblock").fit(X).goodness_of_fit(),
        lambda X: ClassicalMDS(10**6).fit(X[:50]),
        lambda X: Isomap(n_components=300).fit(X),
        lambda X: MDS(2000, init="random").fit(X),
        lambda X: MDS(metric_mds=False).fit(X),
    ],
)
def test_oversize_jobs_are_refused_before_they_allocate(fit):
    X = cloud(3000, 3)
    Isomap().fit(X)  # loads the kernels
    tracemalloc.start()
    try:
        with (
            gpudr.config_context(memory_limit="30MB", backend="numpy"),
            pytest.raises(MemoryError, match="memory_limit"),
        ):
            fit(X)
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("estimator", [ClassicalMDS, MDS, Isomap])
@pytest.mark.parametrize("metric", ["cityblock", "precomputed"])
def test_float32_near_its_smallest_numbers(xp, estimator, metric):
    X = cloud(60) if metric == "cityblock" else table(cloud(60))
    tiny = (X * 1e-36).astype(np.float32)
    expected = estimator(metric=metric, backend="numpy").fit(tiny)
    model = estimator(metric=metric).fit(xp(tiny))
    assert_close(model.embedding_, expected.embedding_, 1e-3)
    assert_close(model.transform(xp(tiny)), expected.transform(tiny), 1e-3)


@pytest.mark.filterwarnings("ignore:Some new points were still moving")
@pytest.mark.parametrize(("dtype", "fill"), [(np.float32, 1e37), (np.float64, 1e300)])
@pytest.mark.parametrize("method", ["classical-manhattan", "mds", "isomap", "isomap-landmarks"])
def test_a_new_row_that_is_too_far_is_named(xp, method, dtype, fill):
    model = make(method).fit(xp(cloud(60), dtype))
    new = cloud(4, seed=1)
    new[2, 1] = fill
    if method == "mds" and dtype == np.float32:  # placed in float64, and no farther than it is
        assert np.linalg.norm(xp.back(model.transform(xp(new, dtype)))[2] / fill) == pytest.approx(
            1
        )
        return
    with pytest.raises(ValueError, match="row 2 lies too far"):
        model.transform(xp(new, dtype))
