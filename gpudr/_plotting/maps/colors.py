"""What `color` means (one colour, values or classes), and the colours that show it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudr._plotting.canvas import Style
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.inputs.metadata import Column, Factor, as_entries, by_name, read_column
from gpudr._runtime.inputs.names import Labels
from gpudr._runtime.inputs.read import read
from gpudr._runtime.parameters import check_choice

if TYPE_CHECKING:
    from matplotlib.colors import Colormap
    from matplotlib.typing import ColorType

    Palette = Mapping[Any, ColorType]

MISSING = "#cccccc"
RARE_SHARE = 0.01  # of the points: a smaller class would vanish among specks, so it is drawn larger
RARE_AREA = 10.0  # of its markers, in square points
_OTHERS = "#a3adb8"
_MOST_CLASSES = 40  # colours that can still be told apart
_LISTED_COLORS = 20  # up to which a colour map is a list of distinct colours, and no ramp


@dataclass(frozen=True)
class Classes:
    codes: np.ndarray  # positions in `names`
    names: list[str]
    title: str | None
    greys: list[str]  # of the last names, which are no classes: the others, and the missing

    @property
    def count(self) -> int:
        return len(self.names) - len(self.greys)


@dataclass(frozen=True)
class Colors:
    """At most one of `rgba` alone, `values`, and `classes` with their `rgba` is set."""

    rgba: np.ndarray | None = None  # one row, or a row for each point, or for each class
    values: np.ndarray | None = None
    classes: Classes | None = None
    title: str | None = None


def read_colors(
    color: Data,
    n: int,
    names: Labels | None,
    discrete: bool | None,
    palette: Palette | None,
    cmap: Colormap | str | None = None,
) -> Colors:
    from matplotlib.colors import is_color_like, to_rgba_array

    check_choice("discrete", discrete, (None, True, False))
    if palette is not None:
        if not isinstance(palette, Mapping) or color is None or discrete is False:
            raise ValueError("palette is a dictionary that gives a colour to each class of color.")
        discrete = True
    if color is None:
        return Colors()
    if isinstance(color, str | tuple) and (isinstance(color, str) or len(color) != n):
        if is_color_like(color):
            return Colors(to_rgba_array(color))
        if isinstance(color, str):
            raise ValueError(f"color={color!r} is not a colour. To use a column, pass its values.")
    color = by_name(color, names, "color")
    if (rows := as_entries(color)).shape in ((n, 3), (n, 4)):
        return Colors(to_rgba_array(HOST.asarray(read(rows, "color").values, np.float64)))
    column = read_column(color, n, None, "color")
    if discrete is False or (discrete is None and column.is_numeric and not _are_labels(column)):
        return Colors(values=column.numbers("color"), title=column.title)

    factor = column.factor()
    are_colors = discrete is None and cmap is None and all(map(_is_color_name, factor.levels))
    if are_colors and factor.codes.min() >= 0 and all(name[0] == "#" for name in factor.levels):
        return Colors(to_rgba_array(factor.levels)[factor.codes])
    if are_colors:
        palette = {name: name for name in factor.levels}
    classes = as_classes(factor, column.title, len(factor.levels) if palette else _MOST_CLASSES)
    chosen = _from_cmap(cmap, classes.count) if palette is None else _from_palette(palette, classes)
    rgba = np.concatenate([chosen, to_rgba_array(classes.greys)])
    return Colors(rgba, classes=classes, title=column.title)


def _is_color_name(item: object) -> bool:
    """Not "b" or "0.5", which are likelier to be classes, nor white, which would not show."""
    from matplotlib.colors import is_color_like

    if not isinstance(item, str) or not re.fullmatch(r"#\w+|[a-zA-Z][a-zA-Z: ]{2,}", item):
        return False
    return item.lower() not in ("white", "none") and is_color_like(item)


def _are_labels(column: Column) -> bool:
    """Whether numbers name classes."""
    numbers = column.numbers("color")
    known = ~np.isnan(numbers)
    distinct = np.unique(numbers[known])
    if not 0 < len(distinct) <= _MOST_CLASSES or not all(map(float.is_integer, distinct)):
        return False
    # Integer labels become floats when one is missing, but measurements seldom repeat.
    return isinstance(column.entries[known.argmax()], Integral) or 2 * len(distinct) <= len(numbers)


def level_name(level: object) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def as_classes(factor: Factor, title: str | None, most: int) -> Classes:
    """The levels in order, then one class for the smallest if there are too many, then missing."""
    levels, codes = factor
    shown, greys = np.arange(len(levels)), []
    if len(levels) > most:
        shown = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: most - 1])
    names = [level_name(levels[k]) for k in shown]
    renumbered = np.full(len(levels) + 1, len(shown))  # its last entry is that of the code -1
    renumbered[shown] = np.arange(len(shown))
    if len(shown) < len(levels):
        names.append(f"{len(levels) - len(shown):,} others")
        greys.append(_OTHERS)
    if codes.min() < 0:
        renumbered[-1] = len(names)
        names.append("missing")
        greys.append(MISSING)
    return Classes(renumbered[codes], names, title, greys)


def _from_palette(palette: Palette, classes: Classes) -> np.ndarray:
    from matplotlib.colors import to_rgba_array

    by_text = {level_name(level): color for level, color in palette.items()}
    names = classes.names[: classes.count]
    if lacking := [name for name in names if name not in by_text]:
        raise ValueError(f"palette has no colour for {lacking[0]!r}. Give one for each class.")
    return to_rgba_array([by_text[name] for name in names])


def _from_cmap(cmap: Colormap | str | None, count: int) -> np.ndarray:
    from matplotlib import colormaps

    if cmap is None:
        paired, more = colormaps["tab20"](np.arange(20)), colormaps["tab20b"](np.arange(20))
        paired[15] = 0, 0, 0, 1  # in place of the light grey, which means missing
        return np.concatenate([paired[::2], paired[1::2], more[::2], more[1::2]])[:count]
    cmap = colormaps.get_cmap(cmap)
    return cmap(np.arange(count) if count <= cmap.N <= _LISTED_COLORS else np.linspace(0, 1, count))


def value_scale(values: np.ndarray, style: Style) -> Style:
    """A colour scale over all values, whichever are drawn."""
    from matplotlib import colormaps

    cmap: Any = style.get("cmap")
    scale = {"cmap": colormaps.get_cmap(cmap).with_extremes(bad=MISSING)}
    finite = values[np.isfinite(values)]
    if (norm := style.get("norm")) is not None:
        if not isinstance(norm, str):
            norm.autoscale_None(finite)
            return scale
        finite = finite[finite > 0] if norm == "log" else finite
    if not finite.size:
        return scale
    low, high = style.get("vmin", finite.min()), style.get("vmax", finite.max())
    return scale | {"vmin": low, "vmax": high}
