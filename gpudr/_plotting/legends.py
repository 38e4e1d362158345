"""Legends and colour bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpudr._plotting.canvas import LITERAL
from gpudr._plotting.colors import Colors


def explain_colors(colors: Colors, drawn: Any, beside: Any) -> None:
    """The colour bar or the legend."""
    from matplotlib.lines import Line2D

    # Without a layout engine, what is put outside would be cut off or cover the next Axes.
    outside = beside.figure.figure.get_layout_engine() is not None
    if colors.values is not None:
        if outside and beside.name != "3d":
            bar = beside.figure.colorbar(drawn, cax=beside.inset_axes((1.03, 0, 0.04, 1)))
        else:
            bar = beside.figure.colorbar(drawn, ax=beside, shrink=0.7, pad=0.1)
        bar.solids.set_alpha(1)
        bar.set_label(colors.title or "", **LITERAL)
    elif colors.codes is not None:
        handles = [Line2D([], [], linestyle="", marker="o", color=color) for color in drawn]
        options: dict[str, Any] = {"handletextpad": 0.1, "columnspacing": 0.5, "loc": "best"}
        if outside and (beside.name != "3d" or len(handles) > 10):
            options |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        elif beside.name == "3d":
            options["loc"] = "upper right"
        if len(handles) > 10:
            options |= {"ncols": -(-len(handles) // 14), "fontsize": "x-small", "labelspacing": 0.3}
        names = [name if len(name) <= 40 else f"{name[:39]}…" for name in colors.names]
        add_legend(beside, handles, names, title=colors.title, **options)


def add_legend(ax: Any, handles: Sequence[Any], names: list[str], **options: Any) -> None:
    # Named afterwards, since Matplotlib drops an entry that starts with an underscore.
    legend = ax.legend(handles, ["-"] * len(names), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    legend.get_title().set(**LITERAL)
