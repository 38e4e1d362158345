"""A map for the browser, by Plotly."""

from __future__ import annotations

import html
import math
from typing import TYPE_CHECKING

import numpy as np

from gpudr._plotting.arguments import Coordinates
from gpudr._plotting.canvas import Style, marker_area, optional
from gpudr._plotting.maps.colors import MISSING, RARE_SHARE, Colors, level_name
from gpudr._runtime.inputs.metadata import Column, is_missing

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PIXELS_PER_POINT = 1.5  # a little over a screen's, for markers that the pointer must find
_SMALLEST_MARKER = 2.5  # pixels across
_SOLID_SHRINKING = 0.6  # Plotly draws a 3-D marker larger than a flat one of the same size


def literal(text: object) -> str:
    """Plotly reads tags, and hands whatever has two dollar signs to MathJax."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def interactive_map(
    shown: Coordinates, colors: Colors, hover: list[Column], title: str | None
) -> Figure:
    plotly = optional("plotly.graph_objects", "interactive")
    points = shown.points
    n, width = points.shape
    if width == 1:
        raise ValueError("An interactive map needs two or three components; got 1.")
    texts = _hover_texts(shown, colors, hover)
    traces = []
    for rows, marker, options in _layers(colors, n):
        area = marker_area(len(rows) if len(rows) < RARE_SHARE * n else n)
        size = max(_PIXELS_PER_POINT * math.sqrt(area), _SMALLEST_MARKER)
        trace = (plotly.Scatter3d if width == 3 else plotly.Scattergl)(
            **dict(zip("xyz", points[rows].T, strict=False)),
            mode="markers",
            marker=marker | {"size": size * (_SOLID_SHRINKING if width == 3 else 1)},
            hovertext=texts[rows],
            hoverinfo="text",
            customdata=rows,
            showlegend="name" in options,
            **options,
        )
        traces.append(trace)
    axes: Style = {
        f"{axis}axis": {"title": {"text": literal(name)}}
        for axis, name in zip("xyz", shown.axis_names, strict=False)
    }
    if width == 2:
        axes["yaxis"]["scaleanchor"] = "x"
    layout = {"scene": axes | {"aspectmode": "data"}} if width == 3 else axes
    layout |= {
        "template": "plotly_white",
        "title": {"text": literal(title or "")},
        "legend": {"title": {"text": literal(colors.title or "")}, "itemsizing": "constant"},
    }
    return plotly.Figure(traces, layout)


def _layers(colors: Colors, n: int) -> list[tuple[np.ndarray, Style, Style]]:
    """The rows of each trace, with its marker and its other options, from the bottom up."""
    from matplotlib.colors import to_hex

    if colors.values is not None:
        is_known = np.isfinite(colors.values)
        bar = {"title": {"text": literal(colors.title or "")}}
        scale = {"color": colors.values[is_known], "colorscale": "Viridis", "colorbar": bar}
        missing: list[tuple[np.ndarray, Style, Style]] = [
            (np.flatnonzero(~is_known), {"color": MISSING}, {})
        ]
        layers = [*missing, (np.flatnonzero(is_known), scale, {})]
        return [layer for layer in layers if len(layer[0])]
    if colors.rgba is None:
        return [(np.arange(n), {}, {})]
    hexes = [to_hex(row) for row in colors.rgba]
    if colors.classes is None:
        return [(np.arange(n), {"color": hexes if len(hexes) > 1 else hexes[0]}, {})]
    codes, names = colors.classes.codes, colors.classes.names
    return [
        (
            np.flatnonzero(codes == code),
            {"color": hexes[code]},
            {"name": literal(names[code]), "legendrank": code},
        )
        for code in np.argsort(-np.bincount(codes), kind="stable").tolist()  # none is buried
    ]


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
