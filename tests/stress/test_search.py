"""The search for the lowest minimum, and the form in which its map is given."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import make_blobs
from support import assert_close, cloud, table

import gpudr
from gpudr import MDS, metrics
from gpudr._algorithms.pairwise.input import read_distance_input
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.stress.annealing import Sample, stratified_sample
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.relocation import relocate
from gpudr._algorithms.stress.transformations.ratio import MetricStress
from gpudr._kernels.jit import forms
from gpudr._runtime.devices.device import HOST, device_of

VEGAN = Path(__file__).parents[3] / "shared" / "reference" / "vegan.json"
SIZES = np.array([36, 16, 8, 4, 2, 2, 1, 1])


def clusters(times=1):
    """From the classical start, a descent leaves these badly arranged."""
    return make_blobs(list(times * SIZES), 20, random_state=4)


def dissimilarities_of(X, weighting=None):
    source = read_distance_input(X, "euclidean", None).source(device_of(X))
    return Dissimilarities(source, None, weighting)


def best_of_random_starts(X, **options):
    return MDS(init="random", n_init=30, random_state=0, max_iter=999, **options).fit(X).stress_


@pytest.mark.parametrize("weighting", [None, "sammon"])
def test_the_default_finds_what_many_random_starts_find(xp, weighting):
    X = clusters()[0]
    model = MDS(weighting=weighting).fit(xp(X))
    assert model.stress_ < 1.005 * best_of_random_starts(X, weighting=weighting, backend="numpy")
    assert model.stress_ < 0.99 * MDS(n_init=1, weighting=weighting).fit(X).stress_
    Y = xp.back(model.embedding_)
    assert metrics.stress(X, Y, weighting=weighting) == pytest.approx(model.stress_)
    assert_close(Y, MDS(weighting=weighting, backend="numpy").fit_transform(X))


@pytest.mark.parametrize("options", [{"metric_mds": False}, {"transformation": "spline"}])
def test_the_search_serves_every_transformation(options):
    X = np.random.default_rng(4).normal(size=(24, 8))
    stress = MDS(**options).fit(X).stress_
    assert stress < 1.002 * best_of_random_starts(X, **options)
    assert stress < 0.99 * MDS(n_init=1, **options).fit(X).stress_


def test_a_map_of_many_axes_needs_no_annealing(monkeypatch):
    X = clusters()[0]
    monkeypatch.delattr(Sample, "anneal")
    assert MDS(8).fit(X).stress_ < 1.005 * best_of_random_starts(X, n_components=8)


@pytest.mark.skipif(not VEGAN.exists(), reason="vegan's results are not beside the repository")
@pytest.mark.parametrize("name", ["dune", "varespec"])
@pytest.mark.parametrize("k", [2, 3])
def test_against_a_hundred_starts_of_metamds(name, k):
    stored = json.loads(VEGAN.read_text())[name]
    model = MDS(k, metric="braycurtis", metric_mds=False).fit(stored["data"]["values"])
    assert model.stress_ < 1.002 * stored[f"nmds{k}"]["best_of_100"]


@pytest.mark.parametrize("route", ["FINISHED_POINTS", "SEARCHED_POINTS"])
def test_the_routes_for_many_points(xp, monkeypatch, route):
    X = clusters(3)[0]
    expected = MDS(backend="numpy").fit(X).stress_
    for name, value in {route: 150, "COARSE_POINTS": 140, "ANNEALED_POINTS": 140}.items():
        monkeypatch.setattr(f"gpudr._tuning.stress.{name}", value)
    assert MDS().fit(xp(X)).stress_ < 1.01 * expected
    flat = MDS(3).fit_transform(xp(X[:, :2]))
    assert_close(pdist(xp.back(flat)), pdist(X[:, :2]), 1e-9)


@pytest.mark.parametrize("metric_mds", [True, False])
def test_the_search_is_indifferent_to_units_and_origin(metric_mds):
    X = np.random.default_rng(0).integers(0, 5, (90, 12)) * 1.0  # with many minima, and ties
    expected = MDS(metric_mds=metric_mds).fit_transform(X)
    Y = MDS(metric_mds=metric_mds).fit_transform((X + 1000) * 1e-30)
    assert_close(Y * (1e30 if metric_mds else 1), expected, 1e-5)


def test_each_start_is_made(capsys):
    X = clusters()[0]
    stresses = [MDS(n_init=count, verbose=1).fit(X).stress_ for count in (1, 2, 6)]
    assert capsys.readouterr().out.count("Converged") == 9
    assert stresses[2] <= stresses[1] <= stresses[0]
    assert stresses[2] < 0.99 * stresses[0]
    with pytest.warns(UserWarning, match="one start instead of 4"):
        MDS(n_init=4, solver="smacof").fit(X)
    with pytest.raises(ValueError, match="n_init"):
        MDS(n_init="best").fit(X)


@pytest.mark.parametrize(
    "options", [{}, {"init": "random", "random_state": 0}, {"n_landmarks": 20}]
)
def test_a_map_lies_on_its_principal_axes(options):
    Y = MDS(3, **options).fit_transform(clusters()[0] + 100)
    assert_close(Y, gpudr.ClassicalMDS(3).fit_transform(Y), 1e-9)


def test_duplicates_stay_together():
    X = np.tile(np.random.default_rng(0).normal(size=(40, 15)), (2, 1))
    Y = MDS().fit_transform(X)
    assert_close(Y[:40], Y[40:])


@pytest.mark.parametrize(("k", "weighting"), [(1, None), (2, "elastic"), (3, None), (4, "sammon")])
def test_both_forms_anneal_to_the_same_bits(monkeypatch, k, weighting):
    sample = Sample(dissimilarities_of(cloud(50), weighting), np.arange(40), None)
    monkeypatch.setattr("gpudr._tuning.stress.ANNEALING_ENTRIES", 1000)
    portable = sample.anneal(k, 3, np.random.default_rng(0))
    monkeypatch.setattr(forms, "FUSED_PAIRS", 0)
    np.testing.assert_array_equal(sample.anneal(k, 3, np.random.default_rng(0)), portable)


def test_a_sample_gives_each_cluster_its_share():
    X, labels = clusters(20)
    index = stratified_sample(dissimilarities_of(X), 4 * SIZES.sum(), np.random.default_rng(0))
    assert np.abs(np.bincount(labels[index]) - 4 * SIZES).max() <= 3


def test_a_point_on_the_wrong_side_is_relocated():
    X = cloud(300, 2)
    Y = X.T.copy()
    Y[:, 7] = 3 - Y[:, 7]
    dissimilarities = dissimilarities_of(X)
    dissimilarities.height = 64
    stress = MetricStress(dissimilarities, Passes(dissimilarities))
    moved = relocate(stress.passes, stress(Y))
    assert np.flatnonzero(np.abs(moved - Y).max(axis=0) > 0.5).tolist() == [7]
    assert stress(moved).stress < 0.05 * stress(Y).stress
    assert relocate(stress.passes, stress(HOST.copy(X.T, np.float64))) is None


def test_progress_follows_convergence(monkeypatch):
    shares = []

    class Bar:
        n = 0

        def update(self, step):
            shares.append(step)

        def close(self):
            pass

    monkeypatch.setattr("gpudr._runtime.job.QUIET_SECONDS", -1)
    monkeypatch.setattr("gpudr._runtime.job._bar", lambda stage, done: Bar())
    X = cloud(100, 8)
    with gpudr.config_context(progress=True):
        model = MDS().fit(X, init=X[:, :2])
    assert model.n_iter_ < 60
    assert shares == sorted(shares)
    assert 0.3 < shares[len(shares) // 2] < shares[-1]
    assert shares[-1] > 0.8


@pytest.mark.parametrize("far", [300, 1e4, 5e5])
def test_smacof_does_not_stop_early_beside_a_far_point(far):
    X = cloud(60, 6)
    X[0, 0] = far
    D = table(X)
    least = MDS(metric="precomputed", n_init=1).fit(D).stress_
    assert MDS(metric="precomputed", solver="smacof").fit(D).stress_ < 1.03 * least


@pytest.mark.parametrize("fill", [1e7, 1e9, 1e12])
@pytest.mark.parametrize("weighting", [None, "sammon"])
def test_rows_that_share_a_fill_value_keep_their_layout(xp, fill, weighting):
    X = cloud(50, 3)
    X[:6, 0] = fill
    Y = xp.back(MDS(3, weighting=weighting).fit_transform(xp(X)))
    for rows in (slice(6), slice(6, 50)):
        assert_close(table(Y[rows]), table(X[rows]), 0.01)
