"""A map for the browser, by Plotly."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpudr._plotting.arguments import Coordinates
from gpudr._plotting.canvas import Style, count_of, marker_area, optional
from gpudr._plotting.maps.colors import MISSING, RARE_AREA, RARE_SHARE, Classes, Colors, level_name
from gpudr._plotting.models import map_caption
from gpudr._plotting.sampling import drawing_order
from gpudr._runtime.inputs.metadata import Column, is_missing
from gpudr._runtime.parameters import generator
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PIXELS_PER_POINT = 1.5  # a little over a screen's, for markers that the pointer must find
_SMALLEST_MARKER = 2.5  # pixels across
_MARGINS = {"l": 20, "r": 20, "b": 20, "t": 50}  # pixels
_CAPTION = {"xref": "paper", "yref": "paper", "x": 0, "y": 0, "showarrow": False, "align": "left"}
_SOLID_SHRINKING = 0.5  # Plotly draws a 3-D marker larger than a flat one of the same size
_TOP_LAYERS = 400, 1200  # points of each class that lie in the top layer, and in the top two


class _Layer(NamedTuple):
    """What one trace draws."""

    rows: np.ndarray
    area: float
    marker: Style
    legend: Style


def literal(text: object) -> str:
    """Plotly reads tags, and hands whatever has two dollar signs to MathJax."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def interactive_map(
    shown: Coordinates, colors: Colors, hover: list[Column], title: str | None, most: int | None
) -> Figure:
    plotly = optional("plotly.graph_objects", "interactive")
    points = shown.points
    n, width = points.shape
    if width == 1:
        raise ValueError("An interactive map needs two or three components; got 1.")
    texts = _hover_texts(shown, colors, hover)
    rows = np.sort(drawing_order(points, colors, [], most if width == 3 else None, generator(None)))
    traces = []
    for layer in _layers(colors, rows, width):
        size = max(_PIXELS_PER_POINT * math.sqrt(layer.area), _SMALLEST_MARKER)
        marker = layer.marker | {"size": size}
        if width == 3:  # where a round marker is a mesh of dozens of triangles
            shape = "square" if len(rows) > tuning.ROUND_SOLID_MARKERS else "circle"
            marker |= {"size": size * _SOLID_SHRINKING, "symbol": shape}
        trace = (plotly.Scatter3d if width == 3 else plotly.Scattergl)(
            **dict(zip("xyz", points[layer.rows].T, strict=False)),
            mode="markers",
            marker=marker,
            hovertext=texts[layer.rows],
            hoverinfo="text",
            customdata=layer.rows,
            **{"showlegend": False} | layer.legend,
        )
        traces.append(trace)
    axes: Style = {
        f"{axis}axis": {"title": {"text": literal(name)}}
        for axis, name in zip("xyz", shown.axis_names, strict=False)
    }
    if width == 2:
        axes["yaxis"]["scaleanchor"] = "x"
    layout: Style = {"scene": axes | {"aspectmode": "data"}} if width == 3 else axes
    layout |= {
        "template": "plotly_white",
        "title": {"text": literal(title or "")},
        "legend": {
            "title": {"text": literal(colors.title or "")},
            "itemsizing": "constant",
            "tracegroupgap": 0,
        },
        "margin": _MARGINS,
    }
    if caption := map_caption(shown.model, width) + count_of(len(rows), n, "points"):
        layout["annotations"] = [_CAPTION | {"text": "<br>".join(caption)}]
    return plotly.Figure(traces, layout)


def _layers(colors: Colors, rows: np.ndarray, width: int) -> list[_Layer]:
    """Of these rows, from the bottom up."""
    from matplotlib.colors import to_hex

    area = marker_area(len(rows))
    if colors.values is not None:
        values = colors.values[rows]
        is_known = np.isfinite(values)
        bar = {"title": {"text": literal(colors.title or "")}}
        scale = {"color": values[is_known], "colorscale": "Viridis", "colorbar": bar}
        missing = _Layer(rows[~is_known], area, {"color": MISSING}, {})
        known = _Layer(rows[is_known], area, scale, {})
        return [layer for layer in (missing, known) if len(layer.rows)]
    if colors.rgba is None:
        return [_Layer(rows, area, {}, {})]
    has_own = colors.classes is None and len(colors.rgba) > 1
    hexes = [to_hex(row) for row in (colors.rgba[rows] if has_own else colors.rgba)]
    if colors.classes is None:
        return [_Layer(rows, area, {"color": hexes if has_own else hexes[0]}, {})]
    return _class_layers(colors.classes, rows, hexes, _TOP_LAYERS if width == 2 else ())


def _class_layers(
    classes: Classes, rows: np.ndarray, hexes: list[str], cuts: Sequence[int]
) -> list[_Layer]:
    """Each class in parts, the smallest on top, so that none is buried under another."""
    codes = classes.codes[rows]
    n, sizes, rng = len(rows), np.bincount(codes), generator(None)
    by_depth: list[list[_Layer]] = [[] for _ in range(len(cuts) + 1)]
    for code in np.argsort(-sizes, kind="stable").tolist():
        members = rng.permutation(rows[codes == code])
        area = marker_area(n) if sizes[code] >= RARE_SHARE * n else max(marker_area(n), RARE_AREA)
        legend = {"name": literal(classes.names[code]), "legendgroup": code, "legendrank": code}
        for depth, part in enumerate(np.split(members, cuts)):
            entry = legend | {"showlegend": depth == 0}
            by_depth[depth].append(_Layer(np.sort(part), area, {"color": hexes[code]}, entry))
    return [layer for layers in reversed(by_depth) for layer in layers if len(layer.rows)]


def _hover_texts(shown: Coordinates, colors: Colors, hover: list[Column]) -> np.ndarray:
    """The row's name or number, then its class or value, then the further columns."""
    n = len(shown.points)
    names = shown.sample_names
    lines = [[f"row {at}" for at in range(n)] if names is None else list(map(literal, names))]
    if colors.classes:
        hover = [Column(np.array(colors.classes.names)[colors.classes.codes], colors.title), *hover]
    elif colors.values is not None:
        hover = [Column(colors.values, colors.title), *hover]
    for column in hover:
        prefix = f"{literal(column.title)}: " if column.title else ""
        lines.append([prefix + _written(entry) for entry in column.entries])
    return np.array(list(map("<br>".join, zip(*lines, strict=True))), object)


def _written(entry: object) -> str:
    if is_missing(entry):
        return "missing"
    is_fraction = isinstance(entry, float | np.floating) and not entry.is_integer()
    return f"{entry:.6g}" if is_fraction else literal(level_name(entry))
