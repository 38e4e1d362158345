"""Drawing a map in 1, 2 or 3 dimensions, alone or beside others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpudr._plotting.arguments import Coordinates
from gpudr._plotting.canvas import (
    LITERAL,
    add_caption,
    add_note,
    count_of,
    new_axes,
    pyplot,
    titled,
)
from gpudr._plotting.maps.biplot import Biplot
from gpudr._plotting.maps.labels import Label, place_labels
from gpudr._plotting.maps.legends import explain
from gpudr._plotting.maps.look import Look
from gpudr._plotting.maps.overlays import draw_edges, draw_groups
from gpudr._plotting.models import map_caption
from gpudr._plotting.sampling import drawing_order
from gpudr._runtime.parameters import generator

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure
    from mpl_toolkits.mplot3d import Axes3D

# In inches.
_LINE_FIGURE = 6.4, 2.6
_PANEL_WIDTH, _PANEL_HEIGHT, _LEGEND_WIDTH = 3.3, 3.9, 1.0
_CAPTION_LINE = 0.18
_NOTE_SIZE = 1.0, 0.14  # of one line

_PANELS_IN_A_ROW = 4
_SOLID_ENLARGEMENT = 1.3  # of a figure with a 3-D panel
_LANE_SPREAD = 0.3  # to either side, where lanes are 1 apart
_LABEL_ROOM = 0.07  # round a labelled map, as a share of its size
_THINNEST_SIDE = 1 / 3  # of a 3-D box, beside its longest


@dataclass(frozen=True)
class _Drawn:
    """A map that still lacks its labels, whose places depend on the figure's final layout."""

    ax: Axes
    markers: PathCollection
    points: np.ndarray
    labels: list[Label]
    caption: Artist | None
    note: list[str]

    def finish(self) -> None:
        from matplotlib.transforms import Bbox

        note = self.note
        if self.labels:
            right, bottom = self.ax.bbox.x1, self.ax.bbox.y0
            width, height = np.multiply(_NOTE_SIZE, self.ax.figure.dpi)
            taken = [
                Bbox.from_extents(right - width, bottom, right, bottom + height * (len(note) + 1))
            ]
            taken += [
                box.get_window_extent() for box in (self.caption, self.ax.get_legend()) if box
            ]
            placed = place_labels(self.ax, self.labels, self.points, taken)
            note = note + count_of(placed, len(self.labels), "labels")
        add_note(self.ax, note)


def show_map(
    shown: Coordinates, look: Look, ax: Axes | None, title: str | None, biplot: Biplot | None = None
) -> Axes:
    width = shown.points.shape[1]
    _check_flat([shown], look)
    ax = ax or new_axes(_LINE_FIGURE if width == 1 else None, _projection(shown))
    drawn = _draw(ax, shown, look, map_caption(shown.model, width), biplot)
    if look.legend:
        explain(look, drawn.markers, ax)
    titled(ax, title)
    _finish([drawn])
    return ax


def show_panels(
    maps: list[Coordinates], titles: list[list[str]], looks: list[Look], axes: Sequence[Axes]
) -> Figure:
    _check_flat(maps, looks[0])
    axes, beside = (axes, axes[-1]) if axes else _new_panels(maps)
    panels = [_draw(ax, shown, look, []) for ax, shown, look in zip(axes, maps, looks, strict=True)]
    height = max(map(len, titles))
    for ax, lines in zip(axes, titles, strict=True):
        padding = "\n" * (height - len(lines))  # so that the names stand level
        ax.set_title("\n".join(lines) + padding, fontsize="medium", **LITERAL)
    if looks[-1].legend:
        explain(looks[-1], panels[-1].markers, beside)
    _finish(panels)
    return axes[0].figure.figure


def _finish(maps: list[_Drawn]) -> None:
    if any(drawn.labels for drawn in maps):
        figure = maps[0].ax.figure.figure
        figure.draw_without_rendering()
        for drawn in maps:  # an equal aspect has widened the limits at each step of the layout
            drawn.ax.autoscale_view()
        figure.draw_without_rendering()
    for drawn in maps:
        drawn.finish()


def _check_flat(maps: list[Coordinates], look: Look) -> None:
    if (look.ellipses or look.hulls) and any(shown.points.shape[1] != 2 for shown in maps):
        raise ValueError("Ellipses and hulls need two components. Choose them: components=(1, 2).")


def _projection(shown: Coordinates) -> str | None:
    return "3d" if shown.points.shape[1] == 3 else None


def _new_panels(maps: list[Coordinates]) -> tuple[list[Axes], Axes]:
    """An Axes for each map, and the one at the top right, beside which a legend goes."""
    rows = -(-len(maps) // _PANELS_IN_A_ROW)
    columns = -(-len(maps) // rows)
    size = _PANEL_WIDTH * columns + _LEGEND_WIDTH, _PANEL_HEIGHT * rows
    figure = pyplot().figure(figsize=size, layout="constrained")
    if any(map(_projection, maps)):  # the layout does not see the label of a z axis
        figure.set_size_inches(figure.get_size_inches() * _SOLID_ENLARGEMENT)
        figure.get_layout_engine().set(wspace=0.12, rect=(0, 0, 0.96, 1))
    axes = [
        figure.add_subplot(rows, columns, at + 1, projection=_projection(shown))
        for at, shown in enumerate(maps)
    ]
    return axes, axes[columns - 1]


def _draw(
    ax: Axes, shown: Coordinates, look: Look, caption: list[str], biplot: Biplot | None = None
) -> _Drawn:
    from matplotlib import rcParams
    from matplotlib.colors import to_hex

    from gpudr._plotting.maps.markers import scatter

    points, rng = shown.points, generator(None)
    n, width = points.shape
    order = drawing_order(points, look.colors, list(look.texts), look.max_points, rng)
    if width == 1:
        points = np.column_stack([points, _heights(look, n, rng)])
    markers = scatter(ax, points, order, look)
    note = count_of(len(order), n, "points")
    if look.edges is not None:
        note += draw_edges(ax, points, look.edges)
    caption = caption + draw_groups(ax, points, look)
    ink = to_hex(rcParams["text.color"])
    labels = [Label(text, points[row], ink) for row, text in look.texts.items()]
    if biplot:
        labels = biplot.draw(ax) + labels
        caption, note = caption + biplot.caption, note + biplot.note
    for axis, name in zip("xyz", shown.axis_names, strict=False):
        getattr(ax, f"set_{axis}label")(name, **LITERAL)

    if width == 1:
        room = 1 if labels else _LANE_SPREAD
        ax.set(yticks=[], ylim=(points[:, 1].min() - room, points[:, 1].max() + room))
    elif width == 2:
        _frame_plane(ax, bool(labels), len(caption))
    else:
        _frame_space(ax)
    written = add_caption(ax, caption) if caption else None
    return _Drawn(ax, markers, points[order], labels, written, note)


def _heights(look: Look, n: int, rng: np.random.Generator) -> np.ndarray:
    """One dimension leaves the other free to part the points: a lane for each class."""
    lanes = -look.colors.classes.codes if look.colors.classes else 0
    return lanes + rng.uniform(-_LANE_SPREAD, _LANE_SPREAD, n) * (not look.texts)


def _frame_plane(ax: Axes, has_labels: bool, caption_lines: int) -> None:
    # Room for text is added to the data's limits, since an equal aspect would take mere margins.
    low, high = np.array(ax.dataLim.get_points())
    room = _LABEL_ROOM * (high - low).max() * has_labels
    below = caption_lines * _CAPTION_LINE * ax.figure.dpi / ax.bbox.height * (high - low)[1]
    ax.update_datalim([low - room - (0, below), high + room])
    ax.autoscale_view()
    shared = len(ax.get_shared_x_axes().get_siblings(ax)) > 1
    shared |= len(ax.get_shared_y_axes().get_siblings(ax)) > 1
    ax.set_aspect("equal", adjustable="box" if shared else "datalim")


def _frame_space(ax: Axes3D) -> None:
    low, high = np.reshape([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], (3, 2)).T
    # A flat cloud still gets a box with room for its ticks.
    sides = np.maximum(high - low, _THINNEST_SIDE * (high - low).max())
    for axis, middle, side in zip("xyz", (low + high) / 2, sides, strict=True):
        getattr(ax, f"set_{axis}lim")(middle - side / 2, middle + side / 2)
        ax.locator_params(axis=axis, nbins=max(round(5 * side / sides.max()), 2))
    ax.set_box_aspect(sides / sides.max(), zoom=0.8)
    ax.tick_params(labelsize="small", pad=0)
