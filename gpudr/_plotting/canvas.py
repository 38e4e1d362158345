"""What every picture shares: Matplotlib itself, new Axes, markers and literal text."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "gpudr.plot needs Matplotlib. Install gpudr's plot extra, or run: pip install "
            "matplotlib"
        ) from error
    return plt


def new_axes(plt: Any, size: tuple[float, float] | None = None, **options: Any) -> Axes:
    return plt.figure(figsize=size, layout="constrained").add_subplot(**options)


def marker_look(count: int, style: dict[str, Any]) -> dict[str, Any]:
    """Markers shrink as they grow in number, and vector files do not hold each of many."""
    look = {"s": float(np.clip(300 / math.sqrt(count), 1, 30)), "rasterized": count > 5000}
    edged = style.keys() & {"lw", "linewidth", "edgecolor", "edgecolors", "ec", "marker"}
    return look if edged else look | {"linewidths": 0}


def add_note(ax: Any, text: str) -> None:
    write = ax.text2D if ax.name == "3d" else ax.text
    write(0.99, 0.01, text, transform=ax.transAxes, ha="right", va="bottom", size="x-small")


def titled(ax: Axes, title: str | None) -> Axes:
    if title is not None:
        ax.set_title(title, **LITERAL)
    return ax
