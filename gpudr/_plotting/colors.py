"""What `color` means (one colour, values or classes), and the colours that show it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from gpudr._plotting.arguments import is_missing, read_column
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.inputs.read import read
from gpudr._runtime.parameters import check_choice

_MOST_CLASSES = 40  # colours that can still be told apart
_MISSING, _OTHERS = "#cccccc", "#a3adb8"


@dataclass
class Colors:
    """At most one of `fixed`, `values` and `codes` is set."""

    fixed: Any = None  # one colour, or a row for each point
    values: np.ndarray | None = None
    codes: np.ndarray | None = None  # positions in `names`
    names: list[str] = field(default_factory=list)
    greys: list[str] = field(default_factory=list)  # of the last names, which are not classes
    title: str | None = None
    are_colors: bool = False  # whether the classes' names are their colours


def color_or_c(color: Any, style: dict[str, Any]) -> Any:
    if color is not None and "c" in style:
        raise TypeError("c is another name for color. Give one of them.")
    return style.pop("c", color)


def read_colors(color: Any, n: int, discrete: bool | None) -> Colors:
    from matplotlib.colors import is_color_like, to_rgba_array

    check_choice("discrete", discrete, (None, True, False))
    if color is None:
        return Colors()
    if isinstance(color, str | tuple) and (isinstance(color, str) or len(color) != n):
        if is_color_like(color):
            return Colors(fixed=to_rgba_array(color))
        if isinstance(color, str):
            raise ValueError(f"color={color!r} is not a colour. To use a column, pass its values.")
    entries = read_column(color, n, "color", rgb=True)
    if entries.ndim == 2:
        return Colors(fixed=to_rgba_array(_numbers(entries)))
    name, dtype = getattr(color, "name", None), getattr(color, "dtype", None)
    title = None if name in (None, "") else str(name)
    ordered = type(dtype).__name__ in ("CategoricalDtype", "Enum")

    if entries.dtype.kind in "iuf":
        distinct, codes = np.unique(entries, return_inverse=True)
        numeric, few = True, len(distinct) <= _MOST_CLASSES + 1
        found = distinct.tolist() if few or discrete or ordered else []
    else:
        seen: dict[Any, int] = {}
        items = entries.tolist() if entries.dtype.kind not in "mM" else entries
        codes = np.array([seen.setdefault(item, len(seen)) for item in items])
        found = list(seen)
        kinds = {type(item) for item in found if not is_missing(item)}
        numeric = all(issubclass(kind, Real) and kind is not bool for kind in kinds)
    known = [k for k, item in enumerate(found) if not is_missing(item)]
    are_colors = discrete is None and all(_is_color_name(found[k]) for k in known) and bool(known)
    if are_colors and len(known) == len(found) and all(item[0] == "#" for item in found):
        return Colors(fixed=to_rgba_array(found)[codes])
    if discrete is None:
        discrete = ordered or not numeric or _are_classes([found[k] for k in known], n)
    if not discrete:
        return Colors(values=_numbers(entries), title=title)

    if ordered:
        rank = {item: k for k, item in enumerate(dtype.categories)}  # type: ignore[union-attr]
        known.sort(key=lambda k: rank[found[k]])
    else:
        known.sort(key=lambda k: _natural(found[k]))
    classes = _classes(found, known, codes, title)
    return (
        replace(classes, are_colors=True) if are_colors and len(known) <= _MOST_CLASSES else classes
    )


def _is_color_name(item: object) -> bool:
    """Not "b" or "0.5", which are likelier to be classes, nor white, which would not show."""
    from matplotlib.colors import is_color_like

    if not isinstance(item, str) or not re.fullmatch(r"#\w+|[a-zA-Z][a-zA-Z: ]{2,}", item):
        return False
    return item.lower() not in ("white", "none") and is_color_like(item)


def _numbers(entries: np.ndarray) -> np.ndarray:
    return HOST.asarray(read(entries, "color").values, np.float64)


def _natural(name: Any) -> tuple[int, Any]:
    """A key that puts numbers first, and "type 2" before "type 10"."""
    if isinstance(name, Real):
        return 0, name
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def _are_classes(numbers: list[Any], n: int) -> bool:
    if not 0 < len(numbers) <= _MOST_CLASSES:
        return False
    if any(isinstance(number, float) for number in numbers):
        # Integer labels become floats when one is missing, but measurements seldom repeat.
        return 2 * len(numbers) <= n and all(float(number).is_integer() for number in numbers)
    return True


def _classes(found: list[Any], known: list[int], codes: np.ndarray, title: str | None) -> Colors:
    """Renumber: the classes of `known` in order, then those too many to colour, then missing."""
    shown, greys = known, []
    if len(known) > _MOST_CLASSES:
        largest = np.argsort(-np.bincount(codes)[known], kind="stable")[: _MOST_CLASSES - 1]
        shown = [known[k] for k in np.sort(largest)]
    names = [
        str(int(item) if isinstance(item, float) and item.is_integer() else item)
        for item in (found[k] for k in shown)
    ]
    if len(shown) < len(known):
        names.append(f"{len(known) - len(shown):,} others")
        greys.append(_OTHERS)
    renumbered = np.full(len(found), len(names))
    renumbered[known] = len(shown)
    renumbered[shown] = np.arange(len(shown))
    if len(known) < len(found):
        names.append("missing")
        greys.append(_MISSING)
    return Colors(codes=renumbered[codes], names=names, greys=greys, title=title)


def class_palette(colors: Colors, cmap: Any) -> np.ndarray:
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    count = len(colors.names) - len(colors.greys)
    if cmap is None and colors.are_colors:
        chosen = to_rgba_array(colors.names[:count])
    elif cmap is None:
        paired, more = colormaps["tab20"](np.arange(20)), colormaps["tab20b"](np.arange(20))
        paired[15] = 0, 0, 0, 1  # in place of the light grey, which means missing
        chosen = np.concatenate([paired[::2], paired[1::2], more[::2], more[1::2]])[:count]
    else:
        cmap = colormaps.get_cmap(cmap)
        chosen = cmap(np.arange(count) if count <= cmap.N <= 20 else np.linspace(0, 1, count))
    return np.concatenate([chosen, to_rgba_array(colors.greys)])


def value_scale(values: np.ndarray, look: dict[str, Any]) -> dict[str, Any]:
    """A colour scale over all values, whichever are drawn."""
    from matplotlib import colormaps

    cmap: Any = look.get("cmap")
    scale = {"cmap": colormaps.get_cmap(cmap).with_extremes(bad=_MISSING)}
    finite = values[np.isfinite(values)]
    if (norm := look.get("norm")) is not None:
        if not isinstance(norm, str):
            norm.autoscale_None(finite)
            return scale
        finite = finite[finite > 0] if norm == "log" else finite
    if not finite.size:
        return scale
    return scale | {"vmin": look.get("vmin", finite.min()), "vmax": look.get("vmax", finite.max())}
