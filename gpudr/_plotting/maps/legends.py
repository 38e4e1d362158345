"""Legends and colour bars."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpudr._plotting.canvas import LITERAL, Style, add_legend
from gpudr._plotting.maps.look import SHAPES, Look

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

_LONG_LEGEND = 12  # entries, beyond which the type is smaller
_COLUMN_ENTRIES = 14
_NAME_LENGTH = 40  # characters
_SHAPE_COLOR = "0.3"
_BAR_LEFT, _BAR_WIDTH = 1.03, 0.04  # as shares of the Axes
_SHAPES_TOP = 0.42  # of a legend of shapes below a colour bar
_BAR_BOTTOM = 0.47  # and of that bar


def explain(look: Look, markers: PathCollection, beside: Axes) -> None:
    """A colour bar for values, and a legend for the classes of colours and of shapes."""
    from matplotlib.lines import Line2D

    # Without a layout engine, what is put outside would be cut off or cover the next Axes.
    has_layout = beside.figure.figure.get_layout_engine() is not None
    is_flat, has_bar = beside.name != "3d", look.colors.values is not None
    if has_bar:
        if has_layout and is_flat:
            bottom = _BAR_BOTTOM if look.shapes else 0
            slot = beside.inset_axes((_BAR_LEFT, bottom, _BAR_WIDTH, 1 - bottom))
            bar = beside.figure.colorbar(markers, cax=slot)
        else:
            bar = beside.figure.colorbar(markers, ax=beside, shrink=0.7, pad=0.1)
        if bar.solids:
            bar.solids.set_alpha(1)
        bar.set_label(look.colors.title or "", **LITERAL)
    title, entries = _entries(look)
    if not entries:
        return
    is_long = len(entries) > _LONG_LEGEND
    options: Style = {"handletextpad": 0.1, "columnspacing": 0.5, "alignment": "left"}
    if has_layout and (is_flat or not has_bar):
        corner = 1, _SHAPES_TOP if has_bar else 1
        if not is_flat:  # its box is square, and the layout makes too little room beside a gap
            beside.set_anchor("E")
        options |= {"loc": "upper left", "bbox_to_anchor": corner, "frameon": False}
    else:
        options["loc"] = "best" if is_flat else "upper left"
    if is_long:
        columns = -(-len(entries) // _COLUMN_ENTRIES)
        options |= {"ncols": columns, "fontsize": "x-small", "labelspacing": 0.3}
    handles = [Line2D([], [], linestyle="", **key) for _, key in entries]
    add_legend(beside, handles, [_shortened(name) for name, _ in entries], title=title, **options)
    if legend := beside.get_legend():
        for text, (_, key) in zip(legend.get_texts(), entries, strict=True):
            if not key:
                text.set_fontstyle("italic")


def _entries(look: Look) -> tuple[str | None, list[tuple[str, Style]]]:
    """The title, and each name with its marker. A heading has none."""
    classes, rgba, shapes = look.colors.classes, look.colors.rgba, look.shapes
    by_shape: list[tuple[str, Style]] = [
        (name, {"marker": shape, "color": _SHAPE_COLOR})
        for name, shape in zip(shapes.names if shapes else (), SHAPES, strict=False)
    ]
    if classes is None or rgba is None:
        return shapes.title if shapes else None, by_shape
    is_same = shapes and shapes.names == classes.names and np.all(shapes.codes == classes.codes)
    by_color: list[tuple[str, Style]] = [
        (name, {"marker": SHAPES[at if is_same else 0], "color": rgba[at]})
        for at, name in enumerate(classes.names)
    ]
    if shapes is None or is_same:
        return classes.title, by_color
    headings: list[tuple[str, Style]] = [(f"{classes.title}", {})] if classes.title else []
    return None, [*headings, *by_color, (shapes.title or "", {}), *by_shape]


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…"
