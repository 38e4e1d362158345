"""Markers that are kept in the order of the rows, and painted in another.

This module imports Matplotlib, so it is itself imported only when something is drawn.
"""

import copy
from typing import cast

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection
from matplotlib.markers import MarkerStyle

from gpudr._plotting.canvas import Style, marker_look
from gpudr._plotting.maps.colors import RARE_AREA, RARE_SHARE, value_scale
from gpudr._plotting.maps.look import SHAPES, Look
from gpudr._plotting.sampling import ON_TOP
from gpudr._runtime.devices.device import to_host

_PROPERTIES = "offsets", "sizes", "paths", "alpha", "facecolor", "edgecolor", "linewidth"


class Markers(PathCollection):
    """Picking gives the index of a row, yet no class covers the others for coming last."""

    painting_order = np.empty(0, np.int64)  # a legend makes markers of its own

    @allow_rasterization
    def draw(self, renderer: RendererBase) -> None:
        self.update_scalarmappable()
        order = self.painting_order
        painted = copy.copy(self)
        if len(np.asarray(self.get_offsets())) == len(order):  # unless the caller has set others
            painted.set_array(None)
            for name in _PROPERTIES:
                values = getattr(self, f"get_{name}")()
                if _length(values) == len(order):
                    is_list = isinstance(values, list)
                    values = [values[at] for at in order] if is_list else values[order]
                getattr(painted, f"set_{name}")(values)
        PathCollection.draw(painted, renderer)
        self.stale = False


def scatter(ax: Axes, points: np.ndarray, order: np.ndarray, look: Look) -> PathCollection:
    """The points of these rows, painted in this order."""
    rows = np.sort(order)
    colors = look.colors
    markers = ax.scatter(*points[rows].T, **_scatter_style(look, rows, *points.shape))
    if colors.values is not None:  # masked only now, or scatter would drop those points
        markers.set_array(np.ma.masked_invalid(colors.values[rows]))
    if look.shapes:
        styles = map(MarkerStyle, SHAPES)
        paths = [style.get_path().transformed(style.get_transform()) for style in styles]
        markers.set_paths([paths[code] for code in look.shapes.codes[rows]])
    if ax.name != "3d":  # there, the nearest is painted last
        markers.__class__ = Markers  # as mplot3d converts what scatter returns
        cast(Markers, markers).painting_order = np.searchsorted(rows, order)
    vars(markers)["rows"] = rows
    return markers


def _scatter_style(look: Look, rows: np.ndarray, n: int, width: int) -> Style:
    colors = look.colors
    style = marker_look(len(rows), look.style) | look.style
    for key, value in look.style.items():
        if _length(value) == n:
            style[key] = to_host(value)[rows]
    if colors.values is not None:
        style |= value_scale(colors.values, style) | {"c": np.ones(len(rows))}
    elif colors.rgba is not None and colors.classes:
        codes = colors.classes.codes
        style["c"] = colors.rgba[codes[rows]]
        if "s" not in look.style and style["s"] < RARE_AREA:
            is_rare = np.bincount(codes) <= min(ON_TOP, RARE_SHARE * n)
            style["s"] = np.where(is_rare[codes[rows]], RARE_AREA, style["s"])
    elif colors.rgba is not None:
        style["c"] = colors.rgba[rows] if len(colors.rgba) == n else colors.rgba
    if width == 3:
        style.setdefault("depthshade", False)  # shading would change what a colour means
    return style


def _length(value: object) -> int | None:
    """Of a style that has an entry for each point. A tuple is one colour or one dash pattern."""
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return shape[0] if shape else None
