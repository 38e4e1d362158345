import io
import subprocess
import sys
import tracemalloc

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from matplotlib.colors import LogNorm, to_rgba
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_iris, make_s_curve
from sklearn.exceptions import NotFittedError
from sklearn.isotonic import IsotonicRegression

from gpudr import MDS, PCA, ClassicalMDS, Isomap, metrics, plot

matplotlib.use("Agg")

IRIS = load_iris()
GREY = to_rgba("#cccccc")


@pytest.fixture(autouse=True)
def _figures(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda *args, **kwargs: pytest.fail("show was called"))
    yield
    plt.close("all")


def cloud(n=40, d=2):
    return np.random.default_rng(0).normal(size=(n, d)) * np.arange(d, 0, -1)


def render(ax):
    ax.figure.canvas.draw()
    return np.asarray(ax.figure.canvas.buffer_rgba())


def offsets(ax):
    return np.asarray(ax.collections[0].get_offsets())


def in_order(rows):
    return rows[np.lexsort(np.round(rows, 9).T[::-1])]


def entries(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def colours_by_point(ax, Y):
    render(ax)
    at = {tuple(point): k for k, point in enumerate(offsets(ax))}
    return ax.collections[0].get_facecolors()[[at[tuple(point)] for point in Y]]


def test_matplotlib_is_not_imported_with_the_package():
    code = "import sys, gpudr; gpudr.plot.embedding; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", plot.__all__)
def test_without_matplotlib_the_extra_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="plot extra"):
        getattr(plot, name)(*[cloud()] * (1 if name == "scree" else 2))


def test_each_point_has_the_colour_of_its_class(xp):
    Y, classes = cloud(), np.arange(40) % 3 * 5
    ax = plot.embedding(xp(Y), xp(classes), labels=xp(np.arange(40)))
    assert entries(ax) == ["0", "5", "10"]
    legend = np.array([handle.get_color() for handle in ax.get_legend().legend_handles])
    np.testing.assert_array_equal(colours_by_point(ax, Y), legend[classes // 5])
    np.testing.assert_array_equal([text.xy for text in ax.texts], Y)


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        (["b", "a", None, "b"], ["a", "b", "missing"]),
        (["b", "a", np.nan, "b"], ["a", "b", "missing"]),
        (("t10", "t2", "t1", "t2"), ["t1", "t2", "t10"]),
        ([True, False, True, True], ["False", "True"]),
        (np.array([1.0, 1.0, 2.0, np.nan]), ["1", "2", "missing"]),
        ([3, "x", 1, "x"], ["1", "3", "x"]),
        (np.ma.array([1, 2, 9, 1], mask=[0, 0, 1, 0]), ["1", "2", "missing"]),
        (pd.Series(["b", "a", pd.NA, "b"], dtype="string"), ["a", "b", "missing"]),
        (pd.Series([2, 1, pd.NA, 2], dtype="Int64"), ["1", "2", "missing"]),
        (pd.Categorical(["lo", "hi", None, "lo"], ["lo", "mid", "hi"]), ["lo", "hi", "missing"]),
        (pd.Series([0.5, 1.5, 2.5, 0.5], dtype="category"), ["0.5", "1.5", "2.5"]),
        (pd.DataFrame({"kind": list("abab")}), ["a", "b"]),
        (pl.Series(["b", "a", None, "b"]), ["a", "b", "missing"]),
        (pl.Series(list("zaza"), dtype=pl.Enum(["z", "a"])), ["z", "a"]),
    ],
)
def test_classes_as_people_hold_them(color, expected):
    ax = plot.embedding(cloud(4), color)
    assert entries(ax) == expected
    grey = [tuple(colour) for colour in colours_by_point(ax, cloud(4))].count(GREY)
    assert grey == ("missing" in expected)


def test_values_get_a_colour_bar(xp):
    Y, values = cloud(), np.linspace(2, 3, 40)
    values[7] = np.nan
    ax = plot.embedding(xp(Y), xp(values), cmap="magma")
    expected = matplotlib.colormaps["magma"](values - 2)
    expected[7] = GREY
    np.testing.assert_allclose(colours_by_point(ax, Y), expected, atol=0.02)
    assert ax.get_legend() is None
    assert ax.collections[0].colorbar.ax.get_ylim() == (2, 3)


@pytest.mark.parametrize("norm", ["log", LogNorm()])
def test_a_norm_spans_the_values(norm):
    ax = plot.embedding(cloud(), np.geomspace(0.1, 10, 40), norm=norm)
    assert ax.collections[0].get_clim() == pytest.approx((0.1, 10))


def test_missing_values_are_drawn_in_three_dimensions():
    ax = plot.embedding(cloud(4, 3), [0.1, None, 0.3, 0.4])
    render(ax)
    assert sum(tuple(c) == GREY for c in ax.collections[0].get_facecolor()) == 1


def test_discrete_overrides_the_guess():
    assert plot.embedding(cloud(100), np.arange(100)).collections[0].colorbar
    assert plot.embedding(cloud(), np.arange(40) % 2, discrete=False).collections[0].colorbar
    assert entries(plot.embedding(cloud(2), [0.5, 1.5], discrete=True)) == ["0.5", "1.5"]
    assert plot.embedding(cloud(2), ["a", "b"], legend=False).get_legend() is None


def test_plain_colours_and_sizes_follow_their_points():
    Y, rgb = cloud(), np.random.default_rng(1).random((40, 3))
    ax = plot.embedding(Y, rgb, s=Y[:, 0] + 10)
    np.testing.assert_allclose(colours_by_point(ax, Y)[:, :3], rgb)
    np.testing.assert_allclose(ax.collections[0].get_sizes(), offsets(ax)[:, 0] + 10)
    assert tuple(plot.embedding(Y, "red").collections[0].get_facecolors()[0]) == (1, 0, 0, 1)


def test_c_is_another_name_for_color():
    assert entries(plot.embedding(cloud(2), c=["a", "b"])) == ["a", "b"]
    with pytest.raises(TypeError, match="one of them"):
        plot.embedding(cloud(2), [1, 2], c=[1, 2])


def test_many_classes_keep_distinct_colours_and_a_legend_that_fits():
    classes = np.repeat(np.arange(100), np.arange(1, 101))
    ax = plot.embedding(cloud(len(classes)), classes, discrete=True)
    assert entries(ax) == [*map(str, range(61, 100)), "61 others"]
    assert len({tuple(handle.get_color()) for handle in ax.get_legend().legend_handles}) == 40
    render(ax)
    assert all(ax.figure.bbox.contains(*p) for p in ax.get_legend().get_window_extent().corners())


@pytest.mark.parametrize("d", [1, 2, 3])
def test_text_is_literal(d):
    bad = r"$\nonsense$"  # as mathematics, this fails to draw
    Y = pd.DataFrame(cloud(3, d), columns=[f"{bad}{k}" for k in range(d)])
    classes = pd.Series(["_hidden", bad, bad], name=bad)
    ax = plot.embedding(Y, classes, labels=[bad, None, ""], title=bad)
    render(ax)
    assert entries(ax) == [bad, "_hidden"]
    assert [text.get_text().strip() for text in ax.texts] == [bad]
    assert (ax.get_title(), ax.get_xlabel()) == (bad, f"{bad}0")
    render(plot.embedding(Y, pd.Series([0.1, 0.2, 0.3], name=bad)))
    render(plot.compare(cloud(3, 3), {bad: Y}).axes[0])
    render(plot.scree([3, 2], title=bad, label=bad))
    render(plot.shepard(Y, Y, title=bad))


@pytest.mark.parametrize("shared", [False, True])
def test_equal_aspect_in_the_plane(shared):
    ax = plt.subplots(1, 2, sharex=shared, sharey=shared)[1][0]
    assert plot.embedding(cloud() * [5, 1], ax=ax) is ax
    render(ax)
    across, up = ax.transData.transform((1, 1)) - ax.transData.transform((0, 0))
    assert across == pytest.approx(up, rel=0.01)
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize("depth", [1, 0])
def test_equal_aspect_in_space(depth):
    ax = plot.embedding(cloud(40, 3) * [1, 1, depth])
    render(ax)
    scales = np.ptp([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], axis=1) / ax.get_box_aspect()
    np.testing.assert_allclose(scales, scales[0])


def test_shapes_and_estimators():
    line = plot.embedding(np.arange(5.0))
    assert sorted(offsets(line)[:, 0]) == [0, 1, 2, 3, 4]
    assert not len(line.get_yticks())
    model = ClassicalMDS(4).fit(IRIS.data)
    drawn = offsets(plot.embedding(model))
    np.testing.assert_array_equal(in_order(drawn), in_order(model.embedding_[:, :2]))
    render(plot.embedding([[1, 1]], ["only"]))


def test_a_million_points_keep_their_outliers_and_rare_classes():
    Y, classes = cloud(1_000_000), np.ones(1_000_000, int)
    Y[:20] *= 0.3  # first, and in the thick of the others
    classes[:20], Y[500] = 0, (9, 9)
    ax = plot.embedding(Y, classes, legend=False)
    assert len(offsets(ax)) == 60_000
    assert ax.texts[0].get_text() == "60,000 of 1,000,000 points"
    assert {*map(tuple, Y[[*range(20), 500]])} <= {*map(tuple, offsets(ax))}
    blue = np.abs(render(ax) / 255 - to_rgba("C0")).max(axis=2) < 0.05
    assert blue.sum() > 20 * 4


def test_neither_of_two_mingled_classes_covers_the_other():
    image = render(plot.embedding(cloud(40_000), np.arange(40_000) // 20_000, s=20)) / 255
    first, second = ((np.abs(image - to_rgba(c)).max(axis=2) < 0.02).sum() for c in ("C0", "C1"))
    assert 0.8 < first / second < 1.25


def test_all_points_on_request_and_small_vector_files():
    ax = plot.embedding(cloud(70_000), max_points=None)
    assert len(offsets(ax)) == 70_000
    ax.figure.savefig(file := io.BytesIO(), format="svg")
    assert file.tell() < 1_000_000


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: plot.embedding(cloud(), [1, 2]), ValueError, "color must have .* 40 points"),
        (lambda: plot.embedding(cloud(), labels=["a"]), ValueError, "labels must have"),
        (lambda: plot.embedding(cloud(), "species"), ValueError, "not a colour"),
        (lambda: plot.embedding(cloud(2), ["a", "b"], discrete=False), ValueError, "real numbers"),
        (lambda: plot.embedding([[0, np.nan]]), ValueError, "NaN"),
        (lambda: plot.embedding(MDS()), NotFittedError, "not fitted"),
        (lambda: plot.embedding(PCA().fit(cloud())), TypeError, "fit_transform"),
        (lambda: plot.compare(cloud(), cloud()), TypeError, "dict"),
        (lambda: plot.compare(cloud(), {}), ValueError, "empty"),
        (lambda: plot.compare(cloud(), {"a": cloud(3)}), ValueError, r"embeddings\['a'\] has 3"),
        (lambda: plot.compare(cloud(), [cloud()], measures=["x"]), ValueError, "continuity"),
        (lambda: plot.compare(cloud(), [cloud()], ax=[]), ValueError, "0 Axes"),
        (lambda: plot.scree(MDS().fit(cloud())), TypeError, "no variance"),
        (lambda: plot.scree(cloud()), ValueError, "each dimension"),
        (lambda: plot.shepard(cloud()), TypeError, r"shepard\(X, Y\)"),
        (lambda: plot.shepard(cloud(), cloud(3)), ValueError, "40 samples"),
        (lambda: plot.shepard(cloud(), cloud(), max_pairs=0), ValueError, "max_pairs"),
        (lambda: plot.shepard(MDS().fit(cloud()), metric="l1"), ValueError, "own metric"),
    ],
)
def test_errors_name_the_cause_and_leave_no_figure(call, error, match):
    with pytest.raises(error, match=match):
        call()
    assert not plt.get_fignums()


def test_compare_reports_the_measures(xp):
    X = cloud(60, 4)
    figure = plot.compare(
        xp(X), {"cut": xp(X[:, 2:]), "PCA": PCA(3).fit(xp(X))}, xp(np.arange(60) % 2)
    )
    assert figure.axes[0].get_title().splitlines() == [
        "cut",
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
    assert title == f"MDS\nnon-metric Stress-1 {model.stress_:.3f}"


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
