"""Text beside points, which textalloc keeps from covering other text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpudr._plotting.canvas import LITERAL, Style, optional
from gpudr._plotting.sampling import sample
from gpudr._runtime.parameters import generator
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import RendererBase
    from matplotlib.transforms import Affine2D, Bbox

# Lengths are in points.
_POINTS_PER_INCH = 72
_MARGIN = 2.0  # round a label
_MARKER_RADIUS = 1.0  # beyond that margin
_NEAREST, _FARTHEST = 3.5, 130.0  # from a label to its point
_BESIDE = 7.0  # a label that is farther off gets a line to its point
_BEYOND_TIP = 4.5
_UNMOVED = 1e-3

_FONT: Style = LITERAL | {"va": "bottom"}
_LEADER: Style = {"arrowstyle": "-", "linewidth": 0.5, "alpha": 0.6, "shrinkA": 0, "shrinkB": 2}


class Label(NamedTuple):
    text: str
    at: np.ndarray
    color: str
    tail: np.ndarray | None = None  # of an arrow, beyond whose tip the label belongs


class _Place(NamedTuple):
    offset: tuple[float, float]
    is_far: bool


def place_labels(
    ax: Axes, labels: Sequence[Label], points: np.ndarray, taken: Sequence[Bbox]
) -> int:
    """If possible, off the `points`, arrows and `taken` pixels. Returns how many found room."""
    labels = labels[: tuning.MOST_LABELS]
    obstacles = points[sample(len(points), tuning.LABEL_OBSTACLES, generator(None))]
    places = _allocate(ax, labels, obstacles, taken)
    backing = {"color": ax.get_facecolor(), "alpha": 0.75, "linewidth": 0, "pad": 1}
    for label, place in zip(labels, places, strict=True):
        if place is None:
            continue
        # At an offset, the text stays beside its point when the reader zooms or turns the map.
        is_flat = ax.name != "3d"
        ax.annotate(
            label.text,
            tuple(label.at) if is_flat else (0, 0),
            place.offset,
            xycoords="data" if is_flat else partial(_origin_at, ax, label.at),
            textcoords="offset points",
            arrowprops=_LEADER | {"color": label.color} if place.is_far else None,
            bbox=backing if len(obstacles) < len(points) else None,  # some then lie under it
            size="small",
            color=label.color,
            in_layout=False,
            **_FONT,
        )
    return sum(place is not None for place in places)


def _allocate(
    ax: Axes, labels: Sequence[Label], obstacles: np.ndarray, taken: Sequence[Bbox]
) -> list[_Place | None]:
    """On a blank sheet of the Axes' size, since textalloc draws what it places."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties

    dpi = ax.figure.dpi

    def on_sheet(points: np.ndarray) -> np.ndarray:
        return ((_pixels(ax, points) - ax.bbox.min) * _POINTS_PER_INCH / dpi).T

    sheet = Figure((ax.bbox.width / dpi, ax.bbox.height / dpi), dpi)
    sheet.set_layout_engine("none")
    FigureCanvasAgg(sheet)
    width, height = sheet.get_size_inches() * _POINTS_PER_INCH
    points = on_sheet(np.array([label.at for label in labels]))
    tails = on_sheet(np.array([label.at if label.tail is None else label.tail for label in labels]))
    lengths = np.maximum(np.hypot(*points - tails), _UNMOVED)
    is_tip = lengths > _UNMOVED
    font: Style = _FONT | {"size": FontProperties(size="small").get_size_in_points()}
    boxes = [sheet.text(0, 0, label.text, **font).get_window_extent() for label in labels]
    sizes = np.transpose([box.size for box in boxes]) * _POINTS_PER_INCH / dpi
    sheet.clear()
    # textalloc first tries the upper right of an anchor. For an arrow, that is put beyond its tip.
    heading = (points - tails) / lengths
    beyond = points + _BEYOND_TIP * heading + sizes * (np.clip(2 * heading, -1, 1) - 1) / 2
    anchors = np.where(is_tip, beyond - _NEAREST, points)
    x_scatter, y_scatter = np.c_[points, on_sheet(obstacles)]
    shafts = np.stack([tails.T, points.T], axis=2)[is_tip]
    paths = [*shafts, *((box.corners() - ax.bbox.min).T * _POINTS_PER_INCH / dpi for box in taken)]
    _, _, texts, _ = optional("textalloc", "plot").allocate(
        sheet.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height), xticks=[], yticks=[]),
        *anchors,
        [label.text for label in labels],
        textsize=font["size"],
        x_scatter=x_scatter,
        y_scatter=y_scatter,
        scatter_sizes=np.full(len(x_scatter), _MARKER_RADIUS * dpi / _POINTS_PER_INCH),
        x_lines=[x for x, _ in paths] or None,
        y_lines=[y for _, y in paths] or None,
        margin=_MARGIN / width,
        min_distance=_NEAREST / width,
        max_distance=_FARTHEST / width,
        nbr_candidates=tuning.LABEL_POSITIONS,
        avoid_label_lines_overlap=len(labels) <= tuning.LABELS_OFF_LEADERS,
        auto_ha=False,
        **_FONT,
    )
    corners = np.transpose([text.get_position() for text in texts])
    has_room = np.hypot(*corners - anchors) > _UNMOVED  # or else it is left to cover others
    gaps = np.hypot(*np.clip(points, corners, corners + sizes) - points)
    return [
        _Place((right, up), gap > _BESIDE) if fits else None
        for right, up, gap, fits in zip(*corners - points, gaps, has_room, strict=True)
    ]


def _pixels(ax: Axes, points: np.ndarray) -> np.ndarray:
    from mpl_toolkits.mplot3d import Axes3D, proj3d

    if isinstance(ax, Axes3D):
        points = np.column_stack(proj3d.proj_transform(*points.T, ax.get_proj())[:2])
    return ax.transData.transform(points)


def _origin_at(ax: Axes, point: np.ndarray, renderer: RendererBase) -> Affine2D:
    from matplotlib.transforms import Affine2D

    return Affine2D().translate(*_pixels(ax, point[None])[0])
