"""compare, scree and shepard."""

import pickle
import tracemalloc

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pictures import IRIS, captions, cloud, entries, in_order, offsets, render
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import make_s_curve, make_swiss_roll
from sklearn.impute import SimpleImputer
from sklearn.isotonic import IsotonicRegression
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import spectrum

from gpudr import MDS, PCA, ClassicalMDS, Isomap, KernelPCA, metrics, plot


def test_compare_reports_the_measures(xp):
    X = cloud(60, 4)
    figure = plot.compare(
        xp(X), {"cut": xp(X[:, 2:]), "PCA": PCA(3).fit(xp(X))}, xp(np.arange(60) % 2)
    )
    assert figure.axes[0].get_title().splitlines() == [
        "cut",
        "Euclidean distances",
        f"trustworthiness {metrics.trustworthiness(X, X[:, 2:]):.3f}",
        f"continuity {metrics.continuity(X, X[:, 2:]):.3f}",
        f"Stress-1 {metrics.stress(X, X[:, 2:], normalized=True):.3f}",
    ]
    assert [ax.name for ax in figure.axes] == ["rectilinear", "3d"]
    assert [ax.get_legend() is not None for ax in figure.axes] == [False, True]
    render(figure.axes[0])


@pytest.mark.parametrize("form", ["points", "sparse", "table"])
def test_compare_measures_one_sample_of_large_data(form):
    Y = cloud(300)
    X = {"points": Y, "sparse": sp.csr_array(Y), "table": pdist(Y)}[form]
    metric = "precomputed" if form == "table" else "euclidean"
    figure, axes = plt.subplots(1, 2)
    assert plot.compare(X, [Y, -Y], ax=axes, metric=metric, max_measured=50) is figure
    assert axes[1].get_title().splitlines() == [
        "embedding 2",
        "given distances" if form == "table" else "Euclidean distances",
        "trustworthiness 1.000",
        "continuity 1.000",
        "Stress-1 0.000",
        "measured on 50 points",
    ]


def test_compare_with_missing_pairs_gives_the_models_stress():
    D = pdist(cloud(20, 4))
    D[::9] = np.nan
    model = MDS(metric="precomputed", metric_mds=False).fit(D)
    title = plot.compare(D, [model]).axes[0].get_title()
    assert title == f"MDS\ngiven distances\nnon-metric Stress-1 {model.stress_:.3f}"


def titles(figure):
    return [ax.get_title().strip().splitlines()[1:] for ax in figure.axes]


def stress_1(given, Y):
    return np.sqrt(((pdist(Y) - given) ** 2).sum() / (pdist(Y) ** 2).sum())


COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(3, (25, 8)), [f"s{k}" for k in range(25)])
BRAY = pd.DataFrame(squareform(pdist(COUNTS, "braycurtis")), COUNTS.index, COUNTS.index)


@pytest.mark.parametrize("X", [COUNTS, BRAY], ids=["features", "table"])
def test_compare_measures_each_model_against_its_own_distances(X):
    order = COUNTS.index[::-1]
    nmds = MDS(metric="braycurtis", metric_mds=False).fit(COUNTS.loc[order])
    pcoa = ClassicalMDS(metric="precomputed").fit(BRAY.loc[order, order])
    cubic = MDS(metric="minkowski", metric_params={"p": 3}).fit(COUNTS)
    first, second, third = titles(plot.compare(X, [nmds, pcoa, cubic]))
    trust = metrics.trustworthiness(BRAY, nmds.embedding_[::-1], metric="precomputed")
    assert first[:2] == ["Bray-Curtis distances", f"trustworthiness {trust:.3f}"]
    assert first[3] == f"non-metric Stress-1 {nmds.stress_:.3f}"
    stress = stress_1(squareform(BRAY), pcoa.embedding_[::-1])
    assert second[::3] == ["given distances", f"Stress-1 {stress:.3f}"]
    stress = stress_1(pdist(COUNTS, "minkowski", p=3), cubic.embedding_)
    assert third[::3] == ["Minkowski distances", f"Stress-1 {stress:.3f}"]


def test_compare_takes_features_beside_a_precomputed_model(xp):
    X, D = COUNTS.to_numpy(), squareform(BRAY)
    pca, pcoa = PCA(2).fit(xp(X)), ClassicalMDS(metric="precomputed").fit(xp(D))
    assert titles(plot.compare(xp(X), [pca, pcoa], measures="stress")) == [
        ["Euclidean distances", f"Stress-1 {stress_1(pdist(X), PCA(2).fit_transform(X)):.3f}"],
        ["given distances", f"Stress-1 {stress_1(D, xp.back(pcoa.embedding_)):.3f}"],
    ]


def test_compare_with_a_metric_holds_all_to_it():
    model = ClassicalMDS(metric="braycurtis").fit(COUNTS)
    stress = stress_1(pdist(COUNTS, "cityblock"), model.embedding_)
    figure = plot.compare(COUNTS, [model], metric="manhattan", measures="stress")
    assert titles(figure) == [["Manhattan distances", f"Stress-1 {stress:.3f}"]]


def test_compare_needs_the_table_of_a_pickled_model():
    model = ClassicalMDS(metric="precomputed").fit(BRAY)
    twin = pickle.loads(pickle.dumps(model))
    assert titles(plot.compare(BRAY, [twin])) == titles(plot.compare(COUNTS, [model]))
    with pytest.raises(ValueError, match="pickled without its table"):
        plot.compare(COUNTS, [twin])


def test_compare_measures_isomap_along_its_geodesics(xp):
    X = make_swiss_roll(200, random_state=0)[0] * [1, 0.3, 1]
    model = Isomap(n_neighbors=7).fit(xp(X))
    Y, geodesics = xp.back(model.embedding_), squareform(xp.back(model.dist_matrix_), checks=False)
    ((distances, trust, _, stress),) = titles(plot.compare(xp(X), [model]))
    assert distances == "Euclidean distances"
    assert trust == f"trustworthiness {metrics.trustworthiness(X, Y):.3f}"
    assert stress == f"geodesic Stress-1 {stress_1(geodesics, Y):.3f}"


def test_compare_takes_the_graph_that_isomap_took():
    graph = nx.grid_2d_graph(4, 5)
    model = Isomap(metric="precomputed", n_neighbors=None).fit(graph)
    stress = stress_1(squareform(nx.floyd_warshall_numpy(graph)), model.embedding_)
    (lines,) = titles(plot.compare(graph, [model], edges=graph))
    assert lines[::3] == ["shortest-path distances", f"geodesic Stress-1 {stress:.3f}"]


def test_compare_knows_weights_pipelines_and_methods_that_keep_no_distances():
    X = cloud(30, 4)
    weighted = MDS().fit(X, weights=np.arange(435) % 3)
    scaled = make_pipeline(StandardScaler(), PCA(2)).fit(X)
    local = LocallyLinearEmbedding(n_neighbors=8).fit(X)
    first, second, third = titles(plot.compare(X, [weighted, scaled, local]))
    assert first[-1] == f"raw stress {weighted.stress_:.4g}"
    stress = stress_1(pdist(X / X.std(axis=0)), scaled.transform(X))
    assert second[-1] == f"Stress-1 {stress:.3f}"
    assert third[-1].startswith("continuity")


def test_a_scaled_pca_is_measured_in_its_scale_and_after_imputation():
    gappy = COUNTS.mask(COUNTS == 7) * np.arange(1, 9)
    model = make_pipeline(SimpleImputer(), PCA(2, scale=True)).fit(gappy)
    filled = gappy.fillna(gappy.mean())
    stress = f"Stress-1 {stress_1(pdist(filled / filled.std()), model.transform(gappy)):.3f}"
    (lines,) = titles(plot.compare(gappy, [model]))
    assert lines[::3] == ["standardised Euclidean distances", stress]
    assert plot.shepard(gappy, model).get_legend().get_title().get_text() == stress


def test_kernel_pca_has_shares_unless_its_trace_is_negative():
    model = KernelPCA(2).fit(IRIS.data)
    assert plot.embedding(model).get_xlabel() == "Kernel PC 1 (92.5%)"
    assert plot.scree(model).get_ylabel() == "explained variance"
    model = KernelPCA(1, kernel="precomputed").fit(np.diag([3.0, 2, -9, -9]))
    assert plot.embedding(model).get_xlabel() == "Kernel PC 1"
    ax = plot.scree(model)
    assert ax.get_ylabel() == "eigenvalue"
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.eigenvalues_)


def test_each_panel_shows_its_own_graph():
    X = cloud(40, 3)
    sparse, dense = (Isomap(n_neighbors=k).fit(X) for k in (5, 9))
    figure = plot.compare(X, [PCA(2).fit(X), sparse, dense], measures=[], edges=True)
    edges = [len(ax.collections[1].get_segments()) for ax in figure.axes]
    assert edges == [model.graph_.nnz / 2 for model in (sparse, sparse, dense)]


def test_a_graph_layout_is_measured_against_its_paths():
    graph = nx.relabel_nodes(nx.petersen_graph(), lambda k: f"v{k}")
    paths = squareform(nx.floyd_warshall_numpy(graph))
    model = MDS(metric="shortest_path", weighting="elastic").fit(graph)
    Y = model.embedding_
    figure = plot.compare(graph, [model, Y], measures="stress", edges=True)
    assert titles(figure) == [
        ["shortest-path distances", f"elastic stress {((pdist(Y) / paths - 1) ** 2).sum():.4g}"],
        ["shortest-path distances", f"Stress-1 {stress_1(paths, Y):.3f}"],
    ]
    assert len(figure.axes[0].collections[1].get_segments()) == 15
    for ax in (plot.shepard(model), plot.shepard(graph, model)):
        np.testing.assert_allclose(offsets(ax), np.c_[paths, pdist(Y)])


def test_the_stress_of_landmarks_is_not_taken_for_that_of_all():
    X = cloud(40, 4)
    model = MDS(n_landmarks=12).fit(X)
    assert captions(plot.embedding(model)) == [f"raw stress {model.stress_:.4g} among 12 landmarks"]
    assert (
        titles(plot.compare(X, [model]))[0][-1]
        == f"Stress-1 {stress_1(pdist(X), model.embedding_):.3f}"
    )


@pytest.mark.parametrize("transformation", ["interval", "spline"])
def test_the_shepard_plot_draws_the_fitted_curve(transformation, xp):
    D = 1e3 * np.sqrt(1 + pdist(cloud(20, 3)))
    model = MDS(metric="precomputed", transformation=transformation).fit(xp(D))
    stress = f"{transformation} Stress-1 {model.stress_:.3f}"
    for ax in (plot.shepard(model), plot.shepard(xp(D), model)):
        assert entries(ax) == [f"{transformation} fit"]
        assert ax.get_legend().get_title().get_text() == stress
        disparities = np.interp(D, *ax.lines[0].get_data())
        assert stress_1(disparities, xp.back(model.embedding_)) == pytest.approx(
            model.stress_, 1e-3
        )
    assert titles(plot.compare(xp(D), [model], metric="precomputed"))[0][-1] == stress


def test_the_scree_of_a_pcoa_tells_of_negative_eigenvalues():
    values = spectrum(BRAY)
    excess = -values[values < 0].sum() / values.sum()
    model = ClassicalMDS(12, metric="braycurtis").fit(COUNTS)
    (caption,) = captions(plot.scree(model))
    assert caption.startswith(f"negative eigenvalues add to −{excess:.1%}")
    assert not captions(
        plot.scree(ClassicalMDS(metric="braycurtis", correction="lingoes").fit(COUNTS))
    )
    assert not captions(plot.scree(ClassicalMDS().fit(COUNTS)))


def test_the_scree_of_a_pickled_pcoa_tells_of_them_too():
    D = pdist(cloud(120, 5), "chebyshev")
    twin = pickle.loads(pickle.dumps(ClassicalMDS(12, metric="precomputed").fit(D)))
    assert twin.explained_variance_ratio_.sum() > 1
    assert captions(plot.scree(twin))[0].startswith("negative eigenvalues")


def test_the_shepard_plot_shows_the_stress():
    def figures(*args, **options):
        return plot.shepard(*args, **options).get_legend().get_title().get_text().splitlines()

    model = MDS(metric="braycurtis").fit(COUNTS)
    stress = f"Stress-1 {stress_1(squareform(BRAY), model.embedding_):.3f}"
    assert figures(COUNTS, model) == [stress]
    assert figures(COUNTS, model, max_pairs=50)[0].endswith(" in these pairs")
    assert figures(model) == [stress, f"raw stress {model.stress_:.4g}"]
    model = MDS(metric="braycurtis", metric_mds=False).fit(COUNTS)
    stress = f"non-metric Stress-1 {model.stress_:.3f}"
    assert figures(model, max_pairs=50) == [stress]
    assert figures(BRAY, model.embedding_, metric="precomputed", metric_mds=False) == [stress]


@pytest.mark.parametrize("estimator", [PCA, ClassicalMDS])
def test_scree_of_explained_variance(estimator, xp):
    ax = plot.scree(estimator(3).fit(xp(IRIS.data)))
    shares = [0.92462, 0.05307, 0.01710]
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares, atol=1e-5)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.cumsum(shares), atol=1e-5)


def test_scree_of_residual_variance(xp):
    model = Isomap(n_neighbors=10, n_components=3).fit(xp(make_s_curve(150, random_state=0)[0]))
    ax = plot.scree(model, label="ten")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), xp.back(model.residual_variance()))
    assert (ax.get_ylabel(), ax.get_ylim()[0]) == ("residual variance", 0)
    assert plot.scree(xp([0.3, 0.2, 0.1]), ax=ax, label="_other") is ax
    assert entries(ax) == ["ten", "_other"]
    assert ax.get_ylim()[1] > 0.3


def test_shepard_draws_every_pair_once(xp):
    X = cloud(30, 4)
    model = MDS(metric="manhattan").fit(xp(X))
    Y = xp.back(model.embedding_)
    expected = in_order(np.c_[pdist(X, "cityblock"), pdist(Y)])
    for ax in (
        plot.shepard(model),
        plot.shepard(xp(X), model),
        plot.shepard(xp(X), xp(Y), metric="manhattan"),
        plot.shepard(xp(pdist(X, "cityblock")), xp(Y), metric="precomputed"),
    ):
        np.testing.assert_allclose(in_order(offsets(ax)), expected)
        assert entries(ax) == ["equal distance"]


@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_shepard_of_isomap_uses_geodesics(n_landmarks, xp):
    X = make_s_curve(100, random_state=0)[0]
    model = Isomap(n_neighbors=8, n_landmarks=n_landmarks).fit(xp(X))
    ax = plot.shepard(model)
    given = squareform(xp.back(model.dist_matrix_), checks=False)
    expected = np.c_[given, pdist(xp.back(model.embedding_))]
    np.testing.assert_allclose(in_order(offsets(ax)), in_order(expected))
    assert ax.get_xlabel() == "geodesic distance"


def test_shepard_leaves_out_missing_and_unweighted_pairs(xp):
    D, weights = pdist(cloud(20, 3)), np.ones(190)
    D[::7], weights[::5] = np.nan, 0
    model = MDS(metric="precomputed").fit(xp(D), weights=xp(weights))
    drawn = offsets(plot.shepard(model, weights=xp(weights)))
    np.testing.assert_allclose(np.sort(drawn[:, 0]), np.sort(D[~np.isnan(D) & (weights > 0)]))


@pytest.mark.parametrize("ties", ["primary", "secondary"])
def test_the_monotone_fit_gives_the_models_stress(ties):
    D = np.ceil(pdist(cloud(25, 4)))
    model = MDS(metric="precomputed", metric_mds=False, ties=ties).fit(D)
    ax = plot.shepard(model)
    (x, fit), (given, embedded) = ax.lines[0].get_data(), in_order(offsets(ax)).T
    assert entries(ax) == ["monotone fit"]
    assert (np.diff(fit) >= 0).all()
    if ties == "secondary":
        np.testing.assert_allclose(fit, IsotonicRegression().fit(given, embedded).predict(x))
        fit = fit[np.searchsorted(x, given)]
    stress = np.sqrt(((fit - embedded) ** 2).sum() / (embedded**2).sum())
    assert stress == pytest.approx(model.stress_, rel=1e-2)


@pytest.mark.parametrize("n", [300, 2500])
@pytest.mark.parametrize("form", ["points", "table"])
def test_sampled_pairs_match_and_repeat(form, n):
    Y = cloud(n)
    X, metric = (Y, None) if form == "points" else (pdist(Y), "precomputed")
    first, again = (offsets(plot.shepard(X, 2 * Y, metric=metric, max_pairs=999)) for _ in "ab")
    assert len(np.unique(first[:, 0])) == 999
    np.testing.assert_allclose(first[:, 1], 2 * first[:, 0])
    np.testing.assert_array_equal(first, again)


def test_shepard_takes_memory_linear_in_the_points():
    X = cloud(200_000, 3)
    plot.shepard(X[:3000], X[:3000, :2])
    tracemalloc.start()
    try:
        ax = plot.shepard(X, X[:, :2])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * X.nbytes
    assert ax.texts[0].get_text() == "20,000 of 19,999,900,000 pairs"
