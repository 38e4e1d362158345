"""Text beside points, which textalloc keeps from covering other text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpudr._plotting.canvas import LITERAL, Style, optional
from gpudr._plotting.sampling import sample
from gpudr._runtime.parameters import generator
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.text import Text

# In points.
_MARGIN = 2.0  # round a label
_CLEARANCE = 3.0  # from the middle of a marker
_BESIDE = 7.0  # a label that is farther off gets a line to its marker
_FARTHEST = 130.0

_POINTS_PER_INCH = 72
_UNMOVED = 1e-6  # of the Axes' width
_LEADER: Style = {"arrowstyle": "-", "linewidth": 0.5, "alpha": 0.6, "shrinkA": 0, "shrinkB": 2}
_BACKING: Style = {"boxstyle": "square,pad=0.1", "color": "white", "alpha": 0.75, "linewidth": 0}


class Label(NamedTuple):
    text: str
    at: np.ndarray
    color: str


def place_labels(
    ax: Axes, labels: Sequence[Label], points: np.ndarray, lines: Sequence[np.ndarray]
) -> int:
    """Off the `points` and `lines` where possible. Returns how many found room."""
    from matplotlib.font_manager import FontProperties

    labels = labels[: tuning.MOST_LABELS]
    anchors = np.array([label.at for label in labels])
    obstacles = np.r_[anchors, points[sample(len(points), tuning.LABEL_OBSTACLES, generator(None))]]
    where: Style = {}
    for k, axis in enumerate("xyz"[: anchors.shape[1]]):
        where |= {axis: anchors[:, k], f"{axis}_scatter": obstacles[:, k]}
        where[f"{axis}_lines"] = [line[:, k] for line in lines] or None
    font = LITERAL | {"va": "bottom"}
    if len(points) > tuning.LABEL_OBSTACLES:  # then some lie under the text
        font["bbox"] = _BACKING
    pixel = ax.figure.dpi / _POINTS_PER_INCH
    share = pixel / ax.bbox.width
    limits = ax.dataLim.frozen()
    _, _, texts, leaders = optional("textalloc", "plot").allocate(
        ax,
        text_list=[label.text for label in labels],
        textsize=FontProperties(size="small").get_size_in_points(),
        textcolor=[label.color for label in labels],
        scatter_sizes=np.full(len(obstacles), (_CLEARANCE - _MARGIN) * pixel),
        margin=_MARGIN * share,
        min_distance=(_CLEARANCE + _MARGIN / 4) * share,
        max_distance=_FARTHEST * share,
        nbr_candidates=tuning.LABEL_POSITIONS,
        avoid_label_lines_overlap=len(labels) <= tuning.LABELS_OFF_LEADERS,
        plot_kwargs={"scalex": False, "scaley": False},
        linecolor="grey",
        linewidth=_LEADER["linewidth"],
        **where | font,
    )
    ax.dataLim.set(limits)  # which the leaders have widened
    n_placed = 0
    for label, text, leader in zip(labels, texts, leaders, strict=True):
        shift = np.abs(text.get_position() - label.at[:2]).max()
        if shift < _UNMOVED * np.ptp(ax.get_xlim()):  # it found no room, and would cover others
            text.remove()
            continue
        n_placed += 1
        if ax.name != "3d":
            _anchor(ax, label, text, leader, font)
    return n_placed


def _anchor(ax: Axes, label: Label, text: Text, leader: Line2D | None, font: Style) -> None:
    """Redraw a label at an offset from its point, where it stays when the reader zooms."""
    nearest = np.asarray(leader.get_xydata())[0] if leader else label.at
    pixels = ax.transData.transform(np.array([label.at, text.get_position(), nearest]))
    offset, gap = (pixels[1:] - pixels[0]) * _POINTS_PER_INCH / ax.figure.dpi
    ax.annotate(
        label.text,
        tuple(label.at),
        tuple(offset),
        textcoords="offset points",
        arrowprops=_LEADER | {"color": label.color} if np.hypot(*gap) > _BESIDE else None,
        size=text.get_fontsize(),
        color=label.color,
        ha=text.get_horizontalalignment(),
        in_layout=False,
        **font,
    )
    text.remove()
    if leader:
        leader.remove()
