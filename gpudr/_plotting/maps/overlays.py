"""What is drawn under a map's points: ellipses and hulls of classes, and a graph's edges."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import ConvexHull
from scipy.stats import chi2

from gpudr._plotting.canvas import Style, count_of
from gpudr._plotting.maps.look import Look
from gpudr._plotting.sampling import sample
from gpudr._runtime.parameters import generator
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST = 3  # points that have a shape
_FILL_ALPHA = 0.12
_UNDER_MARKERS = 0.8
_EDGE_COLOR = "0.55"
# The edges' width, in points, is this over the root of their number, within these bounds.
_EDGE_INK = 25
_EDGE_WIDTHS = 0.2, 0.8


def draw_groups(ax: Axes, points: np.ndarray, look: Look) -> list[str]:
    """From all points, whichever are drawn. Returns the lines of the caption."""
    from matplotlib.patches import Ellipse, Polygon

    classes, rgba = look.colors.classes, look.colors.rgba
    if classes is None or rgba is None or not (look.ellipses or look.hulls):
        return []
    for code, color in enumerate(rgba[: classes.count]):
        members = points[classes.codes == code]
        shaded: Style = {
            "edgecolor": color,
            "facecolor": (*color[:3], _FILL_ALPHA),
            "zorder": _UNDER_MARKERS,
        }
        if look.hulls:
            outline: Style = {"facecolor": "none", "linestyle": ":"} if look.ellipses else {}
            ax.add_patch(Polygon(_hull(members), **shaded | outline))
        if look.ellipses and len(members) >= _FEWEST:
            covariance = np.cov(members.T) / (len(members) if look.ellipses == "se" else 1)
            variances, axes = np.linalg.eigh(covariance)
            height, width = 2 * np.sqrt(chi2.ppf(look.confidence, 2) * np.maximum(variances, 0))
            angle = math.degrees(math.atan2(axes[1, 1], axes[0, 1]))
            ax.add_patch(Ellipse(members.mean(axis=0), width, height, angle=angle, **shaded))
    level = f"{100 * look.confidence:g}%"
    captions = {"se": f"{level} confidence of the mean", "sd": f"{level} of the points, if normal"}
    return [f"ellipses: {captions[look.ellipses]}"] if look.ellipses else []


def _hull(points: np.ndarray) -> np.ndarray:
    if len(points) < _FEWEST or not np.ptp(points, axis=0).any():
        return points
    # Qhull refuses points on a line, unless it may joggle them.
    return points[ConvexHull(points - points[0], qhull_options="QJ").vertices]


def draw_edges(ax: Axes, points: np.ndarray, edges: np.ndarray) -> list[str]:
    """Returns the lines of the note."""
    from matplotlib.collections import LineCollection
    from mpl_toolkits.mplot3d.art3d import Line3DCollection

    drawn = edges[sample(len(edges), tuning.MOST_EDGES, generator(None))]
    if len(drawn):
        lines = (Line3DCollection if ax.name == "3d" else LineCollection)(
            list(points[drawn]),
            colors=_EDGE_COLOR,
            linewidths=np.clip(_EDGE_INK / math.sqrt(len(drawn)), *_EDGE_WIDTHS),
            zorder=_UNDER_MARKERS,
            rasterized=len(drawn) > tuning.RASTERIZED_FROM,
        )
        ax.add_collection(lines, autolim=False)
        vars(ax)["computed_zorder"] = False  # in 3-D, the edges would come in front of the markers
    return count_of(len(drawn), len(edges), "edges")
