import html
import sys

import numpy as np
import pandas as pd
import pytest
from pictures import IRIS, cloud

from gpudr import MDS, ClassicalMDS, plot


@pytest.mark.parametrize(("d", "kind"), [(2, "scattergl"), (3, "scatter3d")])
def test_each_point_names_its_row(xp, d, kind):
    Y, classes = cloud(40, d), np.arange(40) // 15
    figure = plot.interactive(xp(Y), xp(classes), palette={0: "red", 1: "blue", 2: "k"})
    assert [trace.marker.color for trace in figure.data] == ["#ff0000", "#0000ff", "#000000"]
    assert sorted(np.concatenate([trace.customdata for trace in figure.data])) == list(range(40))
    for trace in figure.data:
        assert trace.type == kind
        rows = trace.customdata
        np.testing.assert_array_equal(np.c_[trace.x, trace.y], Y[rows, :2])
        assert list(trace.hovertext) == [f"row {row}<br>{classes[row]}" for row in rows]


def test_values_and_metadata_are_matched_by_name():
    model = ClassicalMDS().fit(pd.DataFrame(IRIS.data[:3], list("abc")))
    meta = pd.DataFrame({"pH": [7.25, None, 5], "site": list("zyx")}, list("cba"))
    figure = plot.interactive(model, meta.pH, hover=meta[["site"]])
    missing, known = figure.data
    assert list(missing.hovertext) == ["b<br>pH: missing<br>site: y"]
    assert list(known.hovertext) == ["a<br>pH: 5<br>site: x", "c<br>pH: 7.25<br>site: z"]
    assert figure.layout.xaxis.title.text.startswith("PCoA 1 (")
    assert figure.layout.yaxis.scaleanchor == "x"


def test_markup_stays_text():
    bad = '<a href="x">a</a> &amp; $b$ </script>'
    Y = pd.DataFrame(cloud(2), [bad, "b"], [bad, "y"])
    figure = plot.interactive(Y, pd.Series([bad] * 2, name=bad), hover=[bad] * 2, title=bad)
    (trace,), layout = figure.data, figure.layout
    texts = [*trace.hovertext[0].split("<br>"), trace.name]
    texts += [layout.title.text, layout.xaxis.title.text, layout.legend.title.text]
    assert not set("".join(texts)) & set("<>$")
    assert list(map(html.unescape, texts)) == [bad, f"{bad}: {bad}", *[bad] * 5]


def test_a_rare_class_lies_on_top_and_keeps_its_place_in_the_legend():
    *_, common, rare = plot.interactive(cloud(5000), np.arange(5000) > 5).data
    assert (rare.name, len(rare.x)) == ("False", 6)
    assert rare.legendrank < common.legendrank
    assert rare.marker.size > common.marker.size


def test_large_classes_are_interleaved_and_have_one_legend_entry():
    traces = plot.interactive(cloud(6000), np.arange(6000) % 2).data
    assert [trace.legendgroup for trace in traces] == list("010101")
    assert [trace.name for trace in traces if trace.showlegend] == ["0", "1"]
    assert sorted(np.concatenate([trace.customdata for trace in traces])) == list(range(6000))


@pytest.mark.parametrize("kind", ["classes", "values", "colours"])
def test_only_a_solid_map_is_sampled_and_its_points_keep_their_rows(kind):
    Y, rows = cloud(3000, 3), np.arange(3000)
    hexes = np.array([f"#{row:06x}" for row in rows])
    color = {"classes": rows % 2, "values": rows / 2, "colours": hexes}[kind]
    assert sum(len(trace.x) for trace in plot.interactive(Y[:, :2], max_points=900).data) == 3000
    figure = plot.interactive(Y, color, max_points=900)
    assert figure.layout.annotations[0].text == "900 of 3,000 points"
    assert sum(len(trace.x) for trace in figure.data) == 900
    for trace in figure.data:
        np.testing.assert_array_equal(np.c_[trace.x, trace.y, trace.z], Y[trace.customdata])
        shown = int(trace.name) if kind == "classes" else trace.marker.color
        np.testing.assert_array_equal(shown, color[trace.customdata])


def test_the_stress_is_shown():
    model = MDS(metric_mds=False, n_init=1).fit(cloud(20, 4))
    (caption,) = plot.interactive(model).layout.annotations
    assert caption.text == f"non-metric Stress-1 {model.stress_:.3f}"


def test_without_plotly_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly.graph_objects", None)
    with pytest.raises(ImportError, match="interactive extra"):
        plot.interactive(cloud())
