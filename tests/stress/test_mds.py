import numpy as np
import pytest
from scipy.optimize import isotonic_regression, minimize
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import manifold
from sklearn.datasets import load_digits, load_iris, make_swiss_roll
from sklearn.exceptions import ConvergenceWarning
from support import assert_close, cloud, table

from gpudr import MDS, ClassicalMDS, metrics, smacof
from gpudr._algorithms.stress.transformations.monotone import monotone_fit
from gpudr._kernels.stress.pair_list import stable_sort
from gpudr._runtime.devices.device import device_of

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def pair_weights(n):
    return squareform(np.random.default_rng(1).uniform(0.1, 3, n * (n - 1) // 2))


@unconverged
@pytest.mark.parametrize("metric", [True, False])
@pytest.mark.parametrize(("k", "n_init", "max_iter"), [(1, 1, 300), (2, 3, 300), (3, 1, 4)])
def test_smacof_gives_scikit_learns_iterates(xp, metric, k, n_init, max_iter):
    D = np.ceil(table(cloud(30)) * 20)  # with ties
    options = {"metric": metric, "n_components": k, "n_init": n_init, "max_iter": max_iter}
    Y, stress, iterations = smacof(xp(D), random_state=0, return_n_iter=True, **options)
    expected = manifold.smacof(D, random_state=0, return_n_iter=True, **options)
    assert_close(xp.back(Y), expected[0], 1e-8)
    assert (stress, iterations) == pytest.approx(expected[1:])


@pytest.mark.parametrize("metric", [True, False])
def test_both_solvers_against_scikit_learn(xp, metric):
    X = cloud(70)
    theirs = manifold.MDS(metric_mds=metric, init="classical_mds").fit(X)
    ours = MDS(metric_mds=metric, solver="smacof").fit(xp(X))
    assert_close(ours.embedding_, theirs.embedding_)
    assert (ours.stress_, ours.n_iter_) == pytest.approx((theirs.stress_, theirs.n_iter_))
    quick = MDS(metric_mds=metric).fit(xp(X))
    assert quick.stress_ <= theirs.stress_
    assert quick.n_iter_ < theirs.n_iter_


@unconverged
@pytest.mark.parametrize("solver", ["lbfgs", "smacof"])
@pytest.mark.parametrize(
    "options", [{}, {"weighting": "sammon"}, {"metric_mds": False, "normalized_stress": False}]
)
def test_stress_never_rises(solver, options):
    options = options | {"solver": solver, "init": "random", "random_state": 0}
    stresses = [MDS(max_iter=i, **options).fit(cloud(30)).stress_ for i in range(1, 25)]
    assert (np.diff(stresses) <= 1e-12 * stresses[0]).all()


@pytest.mark.parametrize("k", [1, 2, 4])
def test_weighted_stress_is_reported_and_minimised(xp, k):
    X, W = cloud(40), pair_weights(40)
    model = MDS(k, eps=1e-12, max_iter=2000).fit(xp(X), weights=xp(W))
    Y = xp.back(model.embedding_)
    terms = W * (table(Y) - table(X)) ** 2
    assert model.stress_ == pytest.approx(terms.sum() / 2)
    assert_close(xp.back(model.stress_per_point_), terms.sum(axis=1) / 2)
    assert metrics.stress(xp(X), xp(Y), weights=xp(W)) == pytest.approx(model.stress_)

    def stress(y):
        return squareform(W) @ (pdist(y.reshape(Y.shape)) - pdist(X)) ** 2

    assert minimize(stress, Y.ravel(), options={"maxiter": 5}).fun > model.stress_ * (1 - 1e-6)


def test_sammon_with_duplicates(xp):
    X = load_iris().data  # rows 101 and 142 are equal
    model = MDS(weighting="sammon").fit(xp(X))
    Y, given = xp.back(model.embedding_), pdist(X)
    error = ((pdist(Y) - given)[given > 0] ** 2 / given[given > 0]).sum() / given.sum()
    assert model.stress_ == pytest.approx(error)
    assert error < 0.0041
    np.testing.assert_allclose(Y[101], Y[142], atol=1e-6)


@pytest.mark.parametrize("how", ["nan", "weight"])
@pytest.mark.parametrize(("n", "quantile"), [(12, 0.99), (200, 0.2)])
def test_missing_pairs_are_recovered(xp, how, n, quantile):
    X = np.random.default_rng(0).random((n, 2))
    X[1] = X[0]  # a zero is a distance
    D = table(X)
    known = np.quantile(squareform(D), quantile, method="lower") > D
    weights = xp(known) if how == "weight" else None
    given = np.where(known, D, np.nan if how == "nan" else 99)
    model = MDS(metric="precomputed").fit(xp(given), weights=weights)
    assert model.stress_ < 1e-12
    assert_close(table(xp.back(model.embedding_)), D)


@pytest.mark.parametrize("metric", [True, False])
@pytest.mark.parametrize("init", ["classical_mds", "random"])
def test_unconnected_groups_are_refused(xp, metric, init):
    group = np.arange(60) % 3
    model = MDS(metric_mds=metric, init=init)
    with pytest.raises(ValueError, match="3 unconnected groups"):
        model.fit(xp(cloud(60)), weights=xp(group[:, None] == group))


def test_non_metric_parts_join_up(xp, monkeypatch):
    D = np.ceil(table(cloud(50)) * 40)
    model = MDS(3, metric="precomputed", metric_mds=False)
    expected = model.fit_transform(D)
    monkeypatch.setattr("gpudr._tuning.stress.SEGMENT_BYTES", 800)
    assert_close(model.fit_transform(xp(D)), expected)


def test_primary_ties_are_free(xp):
    D = xp(np.ceil(table(cloud(40, 2) * 3)))
    assert MDS(metric="precomputed", metric_mds=False).fit(D).stress_ < 1e-3
    assert MDS(metric="precomputed", metric_mds=False, ties="secondary").fit(D).stress_ > 0.03


@pytest.mark.parametrize("ties", ["primary", "secondary"])
@pytest.mark.parametrize("levels", [3, 2000])
@pytest.mark.parametrize("weighted", [False, True])
def test_non_metric_stress_is_kruskals(xp, ties, levels, weighted):
    given = np.floor(pdist(cloud(110)) * levels)  # zeros are among them
    w = squareform(pair_weights(110)) if weighted else np.ones(len(given))
    model = MDS(metric="precomputed", metric_mds=False, ties=ties, n_init=1)
    d = pdist(xp.back(model.fit_transform(xp(given), weights=xp(w) if weighted else None)))
    group = np.unique(given, return_inverse=True)[1]
    fitted = d if ties == "primary" else (np.bincount(group, w * d) / np.bincount(group, w))[group]
    order = np.lexsort((d, given))
    residual = d[order] - isotonic_regression(fitted[order], weights=w[order]).x
    assert model.stress_ == pytest.approx(np.sqrt(w[order] @ residual**2 / (w @ d**2)))


@pytest.mark.parametrize("scale", [1e-20, 1e6])
def test_non_metric_mds_ignores_units(xp, scale):
    D = np.ceil(table(cloud(40)) * 50)
    plain = MDS(metric="precomputed", metric_mds=False).fit(D)
    scaled = MDS(metric="precomputed", metric_mds=False).fit(xp(D * scale))
    assert scaled.stress_ == pytest.approx(plain.stress_)
    assert_close(scaled.embedding_, plain.embedding_)


@pytest.mark.parametrize("weighting", [None, "sammon"])
def test_a_new_point_minimises_its_own_stress(xp, weighting):
    X, new = cloud(60), 2 * cloud(12, seed=1)
    model = MDS(weighting=weighting).fit(xp(X))
    Y, placed = xp.back(model.embedding_), xp.back(model.transform(xp(new)))
    for given, y in zip(cdist(new, X), placed, strict=True):

        def stress(y, given=given):
            return (
                (np.linalg.norm(Y - y, axis=1) - given) ** 2 / (given if weighting else 1)
            ).sum()

        assert stress(y) <= min(minimize(stress, 2 * start).fun for start in Y[:6]) * (1 + 1e-7)
    assert_close(model.transform(xp(new[3:4])), placed[3:4], 1e-10)


@pytest.mark.parametrize("metric", [True, False])
def test_fitted_points_stay_in_place(xp, metric):
    X = xp(cloud(80))
    model = MDS(metric_mds=metric, eps=1e-9).fit(X)
    assert_close(model.transform(X), xp.back(model.embedding_), 1e-3 if metric else 2e-2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weighting", ["sammon", "elastic"])
def test_fitted_points_stay_in_place_if_most_are_duplicates(xp, weighting):
    X = xp(np.r_[np.zeros((30, 5)), cloud(8)])
    model = MDS(weighting=weighting, n_init=1).fit(X)
    assert_close(xp.back(model.transform(X)), xp.back(model.embedding_), 2e-2)


def test_new_points_with_unknown_distances(xp):
    X, new = cloud(30, 2), cloud(4, 2, seed=1)
    model, given = MDS(metric="precomputed").fit(xp(table(X))), cdist(new, X)
    given[:, 5:] = np.nan
    Y = xp.back(model.transform(xp(given)))
    assert_close(cdist(Y, xp.back(model.embedding_)), cdist(new, X))
    given[2] = np.nan
    with pytest.raises(ValueError, match="no known distance"):
        model.transform(xp(given))


def test_out_of_iterations(xp):
    X = cloud()
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = MDS(max_iter=3).fit(xp(X))
    assert model.n_iter_ == 3
    assert model.stress_ == pytest.approx(
        ((pdist(xp.back(model.embedding_)) - pdist(X)) ** 2).sum()
    )


def test_starts(xp):
    X = cloud(40)
    start = ClassicalMDS().fit_transform(X)
    Y = xp.back(MDS().fit_transform(xp(X), init=xp(start)))
    assert_close(table(Y), table(MDS(n_init=1).fit_transform(X)))  # which is turned to its axes
    with pytest.raises(ValueError, match=r"init must have shape .* \(40, 3\)"):
        MDS(3).fit(xp(X), init=xp(start))
    one, best = (MDS(1, init="random", n_init=n, random_state=0).fit(xp(X)) for n in (1, 6))
    assert best.stress_ < one.stress_


def test_missing_near_pairs_are_recovered(xp):
    D = table(np.random.default_rng(1).random((250, 2)))
    Y = MDS(metric="precomputed").fit_transform(xp(np.where(D < 0.4, np.nan, D)))
    assert_close(table(xp.back(Y)), D)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pair_of_weight_zero_may_hold_anything(xp, dtype):
    D, W = table(cloud(40)), np.ones((40, 40))
    W[0, 5] = W[5, 0] = 0
    model = MDS(metric="precomputed")
    expected = model.fit(D, weights=W).stress_
    assert model.fit(xp(np.where(W > 0, D, 1e30), dtype), weights=xp(W)).stress_ == pytest.approx(
        expected, 1e-3
    )


def test_pairs_missing_at_random_cost_little_stress():
    X = load_digits().data[:600]
    D, i = table(X), np.arange(600)
    incomplete = np.where((i[:, None] * i) % 7 == 1, np.nan, D)
    np.fill_diagonal(incomplete, 0)
    from_all = metrics.stress(incomplete, MDS().fit_transform(X), metric="precomputed")
    assert MDS(metric="precomputed").fit(incomplete).stress_ < 1.01 * from_all


def test_a_step_that_overshoots_is_cut_back_rather_than_dropped():
    X = make_swiss_roll(2000, random_state=0)[0]
    model = MDS(init="random", random_state=0, max_iter=100).fit(X)
    assert model.stress_ == pytest.approx(MDS().fit(X).stress_, 1e-3)


@pytest.mark.parametrize("seed", [5, 35, 39])
def test_a_fifth_of_the_pairs_can_fix_the_map(seed):
    rng = np.random.default_rng(seed)
    d = pdist(rng.normal(size=(40, 2)))
    d[rng.random(len(d)) > 0.2] = np.nan
    assert MDS(metric="precomputed", normalized_stress=True).fit(d).stress_ < 1e-9


@pytest.mark.parametrize("ties", ["primary", "secondary"])
def test_the_monotone_fit_of_any_pairs(ties):
    rng = np.random.default_rng(0)
    x = np.floor(rng.random(500) ** 3 * 60)  # long ties, short ones and none
    d, w = x + 20 * rng.random(500), 0.1 + rng.random(500)
    order, group = np.lexsort((d, x)), np.unique(x, return_inverse=True)[1]
    values = d if ties == "primary" else (np.bincount(group, w * d) / np.bincount(group, w))[group]
    rising, disparities = monotone_fit(x, d, w, ties)
    assert_close(rising, x[order])
    assert_close(disparities, isotonic_regression(values[order], weights=w[order]).x, 1e-12)


def test_pairs_are_sorted_by_their_last_bits_too(xp):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 40, 300) * (1 + rng.integers(0, 4, 300) * 2.0**-52)
    there = xp(values)
    with device_of(there).current():
        rising, order = stable_sort(there, device_of(there))
    np.testing.assert_array_equal(xp.back(order), np.argsort(values, kind="stable"))
    np.testing.assert_array_equal(xp.back(rising), np.sort(values))


def test_non_metric_mds_keeps_its_pairs_on_the_gpu(gpu, counters):
    X = cloud(300)
    with counters.counting() as counts:
        model = MDS(metric_mds=False, n_init=1).fit(gpu(X))  # a search anneals on the host
    expected = MDS(metric_mds=False, n_init=1, backend="numpy").fit_transform(X)
    assert_close(model.embedding_, expected)
    assert counts["peak_copy_to_host"] < 300 * 299 / 2 * 8 / 10


@unconverged
def test_an_iteration_waits_for_the_gpu_once(gpu, counters):
    X, counted = gpu(cloud(60, 20)), []
    for max_iter in (3, 3, 8):
        with counters.counting() as counts:
            MDS(max_iter=max_iter, eps=0).fit(X)
        counted.append((counts["syncs"], counts["launches"] + counts["library_calls"]))
    syncs, calls = np.subtract(counted[2], counted[1]) / 5
    assert syncs == 1
    assert calls <= 20


@pytest.mark.parametrize("k", [2, 3])
def test_new_points_that_search_a_sample_first_end_as_low(xp, k, monkeypatch):
    X, new = cloud(200, 8), cloud(24, 8, seed=1)
    model = MDS(k, metric="precomputed", backend="numpy").fit(table(X)).set_params(backend=None)
    given = cdist(np.r_[X[:2], new], X)  # fitted points and one with gaps take the whole map
    given[5, 10:] = np.nan
    expected = model.transform(given)
    monkeypatch.setattr("gpudr._tuning.stress.LARGE_MAP", 0)
    monkeypatch.setattr("gpudr._tuning.stress.SAMPLED_POINTS", 100)
    assert_close(model.transform(xp(given)), expected, 1e-6)
    assert_close(model.transform(xp(given[7:8])), expected[7:8], 1e-6)


@pytest.mark.parametrize("form", [np.asarray, squareform])
def test_a_weight_of_nan_is_a_missing_pair(xp, form):
    D = pdist(cloud(20))
    D[::7] = np.nan
    model = MDS(metric="precomputed", n_init=1).fit(xp(form(D)), weights=xp(form(1 / D)))
    misfit = (pdist(xp.back(model.embedding_)) - D) ** 2 / D
    assert model.stress_ == pytest.approx(np.nansum(misfit))
    with pytest.raises(ValueError, match="an entry for each point"):
        MDS().fit(cloud(21), weights=np.ones(21))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_a_map_of_mostly_duplicates_is_centered(seed):
    X = cloud(3, seed=seed)[[0, 0, 0, 0, 0, 1, 2]]
    model = MDS().fit(X)
    assert_close(model.embedding_, ClassicalMDS().fit_transform(X))
    assert_close(model.transform(X), model.embedding_)
