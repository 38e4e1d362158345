"""What every picture shares: optional libraries, new Axes, markers and literal text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

Style: TypeAlias = dict[str, Any]  # keyword arguments for Matplotlib

LITERAL: Style = {"parse_math": False, "usetex": False}

# The markers' area, in square points, is this over the root of their number, within these bounds.
_INK = 300
_MARKER_AREAS = 1, 30


def optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This plot needs {package}. Install gpudr's {extra} extra, or run: pip install "
            f"{package}"
        ) from error


def pyplot() -> ModuleType:
    return optional("matplotlib.pyplot", "plot")


def new_axes(size: tuple[float, float] | None = None, projection: str | None = None) -> Axes:
    return pyplot().figure(figsize=size, layout="constrained").add_subplot(projection=projection)


def marker_area(count: int) -> float:
    return float(np.clip(_INK / math.sqrt(count), *_MARKER_AREAS))


def marker_look(count: int, style: Style) -> Style:
    """Markers shrink as they grow in number, and vector files do not hold each of many."""
    look = {"s": marker_area(count), "rasterized": count > tuning.RASTERIZED_FROM}
    edged = style.keys() & {"lw", "linewidth", "edgecolor", "edgecolors", "ec", "marker"}
    return look if edged else look | {"linewidths": 0}


def count_of(shown: int, total: int, noun: str) -> list[str]:
    """A line for `add_note`, if some are left out."""
    return [f"{shown:,} of {total:,} {noun}"] if shown < total else []


def add_note(ax: Axes, lines: Sequence[str]) -> None:
    """What the picture leaves out."""
    if lines:
        write = getattr(ax, "text2D", ax.text)
        corner: Style = {"transform": ax.transAxes, "ha": "right", "va": "bottom"}
        write(0.99, 0.01, "\n".join(lines), size="x-small", **corner)


def add_caption(ax: Axes, lines: Sequence[str], loc: str = "lower left") -> Artist:
    """What a reader needs to judge the picture."""
    from matplotlib.offsetbox import AnchoredText

    font = {"size": "small"} | LITERAL
    caption = AnchoredText("\n".join(lines), loc, prop=font, frameon=False, pad=0, borderpad=0.4)
    return ax.add_artist(caption)


def add_legend(ax: Axes, handles: Sequence[Any], names: list[str], **options: Any) -> None:
    # Named afterwards, since Matplotlib drops an entry that starts with an underscore.
    legend = ax.legend(handles, ["-"] * len(names), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    legend.get_title().set(**LITERAL)


def titled(ax: Axes, title: str | None) -> Axes:
    if title is not None:
        ax.set_title(title, **LITERAL)
    return ax
