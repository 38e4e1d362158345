"""plot.embedding, and what all plots share."""

import io
import pickle
import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.backend_bases import MouseEvent
from matplotlib.colors import LogNorm, to_rgba
from matplotlib.patches import Ellipse
from matplotlib.text import Text
from pictures import IRIS, captions, cloud, entries, in_order, labelled, offsets, render
from scipy.spatial import ConvexHull
from sklearn.exceptions import NotFittedError
from support import assert_close
from vegan_results import load

from gpudr import MDS, PCA, ClassicalMDS, Isomap, plot, procrustes

GREY = to_rgba("#cccccc")


def colours_by_point(ax, Y):
    render(ax)
    at = {tuple(point): k for k, point in enumerate(offsets(ax))}
    return ax.collections[0].get_facecolors()[[at[tuple(point)] for point in Y]]


def test_matplotlib_is_not_imported_with_the_package():
    code = "import sys, gpudr; gpudr.plot.embedding; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", sorted(set(plot.__all__) - {"interactive"}))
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
        (lambda: plot.embedding(cloud(), components=(0, 1)), ValueError, "from 1 to 2"),
        (lambda: plot.embedding(cloud(), components=(1, 1)), ValueError, "different"),
        (lambda: plot.embedding(cloud(2), ["a", "b"], palette={"a": "r"}), ValueError, "for 'b'"),
        (lambda: plot.embedding(cloud(2), ["a", "b"], palette="Set2"), ValueError, "dictionary"),
        (lambda: plot.embedding(cloud(), marker=np.arange(40)), ValueError, "40 classes"),
        (lambda: plot.embedding(cloud(), hulls=True), ValueError, "round classes"),
        (lambda: plot.embedding(cloud(4, 3), [0] * 4, hulls=True), ValueError, "two components"),
        (lambda: plot.embedding(cloud(), confidence=95), ValueError, "between 0 and 1"),
        (lambda: plot.embedding(cloud(), edges=True), ValueError, "graph_"),
        (lambda: plot.embedding(cloud(), edges=[(0, 40)]), ValueError, "from 0 to 39"),
        (lambda: plot.embedding(cloud(), edges=np.eye(5)), ValueError, "40 vertices"),
        (lambda: plot.embedding(cloud(), X=cloud()), TypeError, "estimator to transform"),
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


def picked(ax, point):
    x, y = ax.transData.transform(point)
    return ax.collections[0].contains(MouseEvent("button_press_event", ax.figure.canvas, x, y))


def test_a_drawn_point_leads_back_to_its_row():
    Y = np.indices((6, 6)).reshape(2, -1).T
    ax = plot.embedding(Y, np.arange(36) % 3, marker=np.arange(36) % 2, picker=True, max_points=9)
    render(ax)
    assert [picked(ax, point)[1]["ind"].tolist() for point in Y] == [[row] for row in range(36)]
    ax = plot.embedding(cloud(1000), max_points=100)
    np.testing.assert_array_equal(offsets(ax), cloud(1000)[ax.collections[0].rows])


@pytest.mark.parametrize(
    "style",
    [{}, {"alpha": np.linspace(0.2, 1, 36)}, {"edgecolors": "k", "lw": np.linspace(0, 3, 36)}],
)
def test_the_order_of_painting_changes_no_marker(style):
    Y, sizes = np.indices((6, 6)).reshape(2, -1).T, np.linspace(10, 90, 36)
    ax = plot.embedding(Y, sizes / 7, s=sizes, marker=np.arange(36) % 5, legend=False, **style)
    render(ax)
    ax.figure.set_layout_engine("none")
    shuffled = render(ax).copy()
    ax.collections[0].painting_order.sort()
    np.testing.assert_array_equal(render(ax), shuffled)
    np.testing.assert_array_equal(render(pickle.loads(pickle.dumps(ax))), shuffled)


def test_axes_are_named_for_the_method_with_their_share(xp):
    X = xp(IRIS.data)
    ax = plot.embedding(ClassicalMDS(3).fit(X), components=(3, 1))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PCoA 3 (1.7%)", "PCoA 1 (92.5%)")
    assert_close(offsets(ax), ClassicalMDS(3).fit_transform(IRIS.data)[:, [2, 0]])
    ax = plot.embedding(PCA(2).fit(X), X=X)
    assert ax.get_ylabel() == "PC 2 (5.3%)"
    assert_close(offsets(ax), PCA(2).fit_transform(IRIS.data))


@pytest.mark.parametrize(
    ("options", "axis", "caption"),
    [
        ({}, "MDS 1", "raw stress {:.4g}"),
        ({"normalized_stress": True}, "MDS 1", "Stress-1 {:.3f}"),
        ({"weighting": "sammon"}, "MDS 1", "Sammon's error {:.4g}"),
        ({"metric_mds": False}, "NMDS 1", "non-metric Stress-1 {:.3f}"),
        ({"n_components": 4}, "MDS 1", "raw stress {:.4g} in 4 dimensions"),
    ],
)
def test_an_mds_map_shows_its_stress(options, axis, caption):
    model = MDS(**options).fit(cloud(20, 6))
    ax = plot.embedding(model)
    assert (ax.get_xlabel(), captions(ax)) == (axis, [caption.format(model.stress_)])


def test_a_palette_gives_each_class_its_colour():
    ax = plot.embedding(cloud(4), [2.5, 1, None, 1], palette={1: "red", 7: "k", 2.5: (0, 0, 1)})
    expected = [(0, 0, 1, 1), (1, 0, 0, 1), GREY, (1, 0, 0, 1)]
    np.testing.assert_array_equal(colours_by_point(ax, cloud(4)), expected)


def test_a_second_grouping_is_shown_by_shape_and_matched_by_name():
    Y = pd.DataFrame(cloud(4), list("abcd"))
    meta = pd.DataFrame({"site": list("xxyy"), "year": [2020, 2021] * 2}, list("abcd"))[::-1]
    ax = plot.embedding(procrustes(Y, Y), meta.site, marker=meta.year)
    assert entries(ax) == ["site", "x", "y", "year", "2020", "2021"]
    assert [handle.get_marker() for handle in ax.get_legend().legend_handles[4:]] == ["o", "^"]
    corners = [len(path.vertices) - 1 for path in ax.collections[0].get_paths()]
    assert corners[1] == corners[3] == 3 < corners[0] == corners[2]
    assert entries(plot.embedding(Y, meta.site, marker=meta.site)) == ["x", "y"]
    assert plot.embedding(Y, marker=(5, 1)).get_legend() is None


@pytest.mark.parametrize(
    ("source", "kind"), [("generated", "se"), ("generated", "sd"), ("published", "se")]
)
def test_ellipses_as_in_vegan(source, kind):
    r = load(source)
    ax = plot.embedding(r["envfit_factor"]["points"], r["envfit_factor"]["groups"], ellipses=kind)
    angles = np.linspace(0, 6, 9)
    for patch, ellipse in zip(ax.patches, r[f"ordiellipse_{kind}_95"].values(), strict=True):
        rim = patch.get_patch_transform().transform(np.c_[np.cos(angles), np.sin(angles)])
        rim -= ellipse["center"]
        mahalanobis = np.sqrt(np.sum(rim @ np.linalg.inv(ellipse["cov"]) * rim, axis=1))
        np.testing.assert_allclose(mahalanobis, ellipse["scale"], rtol=1e-8)


def test_hulls_hold_all_points_and_take_groups_of_any_shape():
    Y = np.r_[cloud(500), [[0, 0], [1, 1], [2, 2]], [[5, 5]] * 3, [[7, 1]], [[9, 9]]]
    groups = [*"a" * 500, *"bbbcccd", None]
    ax = plot.embedding(Y, groups, hulls=True, ellipses=True, max_points=50)
    render(ax)
    assert [isinstance(patch, Ellipse) for patch in ax.patches] == [False, True] * 3 + [False]
    corners = ax.patches[0].get_xy()[:-1]
    np.testing.assert_array_equal(in_order(corners), in_order(Y[ConvexHull(Y[:500]).vertices]))


@pytest.mark.parametrize("n", [50, 200])
def test_labels_cover_no_other_and_those_left_out_are_counted(n):
    Y = np.r_[cloud(n - 10), np.zeros((10, 2))]
    ax = plot.embedding(Y, np.arange(n) % 3, labels=[f"sample {row}" for row in range(n)])
    render(ax)
    found = labelled(ax)
    assert all(tuple(Y[int(text.split()[1])]) == at for text, at in found.items())
    boxes = [Text.get_window_extent(text) for text in ax.texts[: len(found)]]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    notes = [text.get_text() for text in ax.texts[len(found) :]]
    assert notes == ([] if n == 50 else [f"{len(found)} of 200 labels"])


def test_labels_follow_a_turning_map_in_a_subfigure():
    ax = plt.figure().subfigures(1, 2)[1].add_subplot(projection="3d")
    plot.embedding(cloud(3, 3), labels=["a", None, None], ax=ax)
    for azimuth in (-60, 70):
        ax.view_init(azim=azimuth)
        render(ax)
        marker = ax.transData.transform(offsets(ax))[0]
        assert Text.get_window_extent(ax.texts[0]).padded(10).contains(*marker)


def test_a_legend_keeps_off_the_z_axis():
    ax = plot.embedding(
        cloud(40, 3) @ np.diag([1, 1.5, 3]), [f"substrate {k}" for k in range(8)] * 5
    )
    render(ax)
    legend = ax.get_legend().get_window_extent()
    assert not legend.overlaps(ax.zaxis.get_tightbbox())
    assert legend.x1 <= ax.figure.bbox.x1


def test_two_maps_share_a_legend_of_the_callers():
    ax = plot.embedding(cloud(), label="first")
    plot.embedding(cloud() + 1, ax=ax, label="second").legend()
    render(ax)
    assert entries(ax) == ["first", "second"]


PATH = nx.path_graph("dacb")


@pytest.mark.parametrize(
    "edges",
    [
        PATH,
        list(PATH.edges),
        nx.to_pandas_edgelist(PATH),
        nx.to_pandas_edgelist(PATH).assign(length=0.5),
        np.array([(3, 0, 0.5), (0, 2, 1), (2, 1, 1)]),
        nx.to_pandas_adjacency(PATH),
        nx.to_scipy_sparse_array(PATH, list("abcd")) * 0,
        nx.to_numpy_array(PATH, list("abcd")),
        [(3, 0), (0, 3), (0, 2), (2, 1), (1, 1)],
    ],
)
def test_edges_as_people_hold_them(edges):
    Y = cloud(4)
    ax = plot.embedding(pd.DataFrame(Y, list("abcd")), edges=edges)
    np.testing.assert_array_equal(ax.collections[1].get_segments(), Y[[[0, 2], [0, 3], [1, 2]]])


@pytest.mark.parametrize("d", [2, 3])
def test_the_edges_of_isomap(d):
    model = Isomap(n_components=d).fit(cloud(40, 3))
    ax = plot.embedding(model, edges=True)
    render(ax)
    assert len(ax.collections[1].get_segments()) == model.graph_.nnz / 2
