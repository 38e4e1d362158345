"""Drawing an embedding in 1, 2 or 3 dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpudr._plotting.canvas import LITERAL, add_note, marker_look
from gpudr._plotting.colors import Colors, class_palette, value_scale
from gpudr._plotting.sampling import ON_TOP, drawing_order
from gpudr._runtime.devices.device import to_host
from gpudr._runtime.parameters import generator

_RARE_SIZE = 10.0  # of the markers of a class that would vanish among specks


def drawn_width(points: np.ndarray, ax: Any) -> int:
    solid = points.shape[1] == 3 if ax is None else ax.name == "3d"
    if solid and points.shape[1] < 3:
        raise ValueError(f"ax is 3-D, but the embedding has {points.shape[1]} component(s).")
    return 3 if solid else min(points.shape[1], 2)


def projection(points: np.ndarray) -> dict[str, Any]:
    return {"projection": "3d"} if points.shape[1] == 3 else {}


def new_panels(plt: Any, maps: list[np.ndarray]) -> tuple[list[Any], Any]:
    """An Axes for each map, and the one at the top right, beside which a legend goes."""
    rows = -(-len(maps) // 4)
    columns = -(-len(maps) // rows)
    figure = plt.figure(figsize=(3.3 * columns + 1, 3.8 * rows), layout="constrained")
    if any(map(projection, maps)):  # the layout does not see the label of a z axis
        figure.set_size_inches(figure.get_size_inches() * 1.3)
        figure.get_layout_engine().set(wspace=0.12, rect=(0, 0, 0.96, 1))
    axes = [figure.add_subplot(rows, columns, at + 1, **projection(Y)) for at, Y in enumerate(maps)]
    return axes, axes[columns - 1]


def draw_map(
    ax: Any,
    points: np.ndarray,
    names: list[str],
    colors: Colors,
    texts: dict[int, str],
    max_points: int | None,
    style: dict[str, Any],
) -> Any:
    """Returns what explains the colours: the classes' palette, or else the markers."""
    (n, width), rng = points.shape, generator(None)
    order = drawing_order(points, colors, list(texts), max_points, rng)
    if width == 1:
        points = np.column_stack([points, _heights(colors, n, bool(texts), rng)])
    look, palette = marker_look(len(order), style) | style, None
    for key, value in style.items():
        if _length(value) == n:
            look[key] = to_host(value)[order]
    if colors.codes is not None:
        palette = class_palette(colors, look.pop("cmap", None))
        look["c"] = palette[colors.codes[order]]
        if "s" not in style and look["s"] < _RARE_SIZE:
            rare = np.bincount(colors.codes) <= min(ON_TOP, n // 100)
            look["s"] = np.where(rare[colors.codes[order]], _RARE_SIZE, look["s"])
    elif colors.values is not None:
        look |= value_scale(colors.values, look)
        look["c"] = np.ones(len(order))
    elif colors.fixed is not None:
        look["c"] = colors.fixed[order] if len(colors.fixed) == n else colors.fixed
    if width == 3:
        look.setdefault("depthshade", False)  # shading would change what a colour means
    markers = ax.scatter(*points[order].T, **look)
    if colors.values is not None:  # masked only now, or scatter would drop those points
        markers.set_array(np.ma.masked_invalid(colors.values[order]))

    for k, text in texts.items():
        if width == 3:
            ax.text(*points[k], f" {text}", fontsize="small", **LITERAL)
        else:
            above = {
                "xytext": (0, 4),
                "textcoords": "offset points",
                "ha": "center",
                "va": "bottom",
            }
            turn = 90 * (width == 1)
            ax.annotate(text, points[k], fontsize="small", rotation=turn, **above, **LITERAL)
    for axis, name in zip("xyz"[:width], names, strict=False):
        getattr(ax, f"set_{axis}label")(name, **LITERAL)
    _frame(ax, points, width, bool(texts))
    if len(order) < n:
        add_note(ax, f"{len(order):,} of {n:,} points")
    return markers if palette is None else palette


def _length(value: Any) -> int | None:
    """Of a style that has an entry for each point. A tuple is one colour or one dash pattern."""
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return shape[0] if shape else None


def _heights(colors: Colors, n: int, labelled: bool, rng: np.random.Generator) -> np.ndarray:
    """One dimension leaves the other free to part the points: a lane for each class."""
    lanes = 0 if colors.codes is None else -colors.codes
    return lanes + rng.uniform(-0.3, 0.3, n) * (not labelled)


def _frame(ax: Any, points: np.ndarray, width: int, labelled: bool) -> None:
    if width == 1:
        ax.set_yticks([])
        ax.set_ylim(points[:, 1].min() - 0.3, points[:, 1].max() + (1 if labelled else 0.3))
    elif width == 2:
        if labelled:  # room for the text, which an equal aspect would take from mere margins
            room = np.ptp(points, axis=0).max() * 0.06
            ax.update_datalim([points.min(axis=0) - room, points.max(axis=0) + room])
            ax.autoscale_view()
        shared = len(ax.get_shared_x_axes().get_siblings(ax)) > 1
        shared |= len(ax.get_shared_y_axes().get_siblings(ax)) > 1
        ax.set_aspect("equal", adjustable="box" if shared else "datalim")
    else:
        low, high = np.reshape([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], (3, 2)).T
        # A flat cloud still gets a box with room for its ticks.
        sides = np.maximum(high - low, (high - low).max() / 3)
        for axis, middle, side in zip("xyz", (low + high) / 2, sides, strict=True):
            getattr(ax, f"set_{axis}lim")(middle - side / 2, middle + side / 2)
            ax.locator_params(axis=axis, nbins=max(round(5 * side / sides.max()), 2))
        ax.set_box_aspect(sides / sides.max(), zoom=0.8)
        ax.tick_params(labelsize="small", pad=0)
