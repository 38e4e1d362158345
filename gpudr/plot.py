"""Pictures of embeddings and of their quality. They need Matplotlib, and never call `show`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import isotonic_regression
from sklearn.utils.validation import check_is_fitted

from . import metrics
from ._algorithms.distances import Distances
from ._algorithms.given import Given, read_given
from ._algorithms.ordinal import TIES
from ._algorithms.paths import geodesics
from ._algorithms.points import Points
from ._estimators.base import unpacked
from ._estimators.isomap import Isomap
from ._estimators.proximity import ProximityEstimator
from ._runtime.backend import HOST, place_of, to_host
from ._runtime.blocks import slices
from ._runtime.inputs import read, read_dense
from ._runtime.job import job
from ._runtime.parameters import check_choice, check_flag, check_integer, generator

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["compare", "embedding", "scree", "shepard"]

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MEASURES = ("trustworthiness", "continuity", "stress", "residual_variance")
_MOST_CLASSES = 40  # colours that can still be told apart
_MOST_DRAWN = 60_000  # markers that Matplotlib draws in about half a second
_ON_TOP = 200  # points of each class that are always drawn, and last
_RARE_SIZE = 10.0  # of the markers of a class that would vanish among specks
_MISSING, _OTHERS = "#cccccc", "#a3adb8"


def embedding(
    Y: Any,
    color: Any = None,
    *,
    labels: Any = None,
    ax: Axes | None = None,
    title: str | None = None,
    discrete: bool | None = None,
    legend: bool = True,
    max_points: int | None = _MOST_DRAWN,
    **style: Any,
) -> Axes:
    """Draw an embedding in 1, 2 or 3 dimensions, with the same scale on every axis.

    Parameters
    ----------
    Y : array of shape (n_samples, n_components), or a fitted estimator with `embedding_`
        Of more than three components the first two are drawn, or three if `ax` is 3-D.
    color : array of shape (n_samples,), a Matplotlib colour, RGB(A) rows, or None
        Classes get a legend, and values a colour bar. Missing entries are grey. Of more than
        40 classes, the smallest share one colour.
    labels : array of shape (n_samples,) or None
        Text beside each point, drawn literally. Empty and missing entries are left out.
    ax : Axes or None, default=None
        A new figure if None.
    title : str or None, default=None
    discrete : bool or None, default=None
        Whether `color` holds classes. None says so of text, booleans, categoricals, and whole
        numbers with few distinct values.
    legend : bool, default=True
        Whether to draw the legend or the colour bar.
    max_points : int or None, default=60000
        Of more points, about so many are drawn, and the picture says so: a random sample, with
        the outliers, the labelled points, and some of every class. None draws all.
    **style
        For `Axes.scatter`, such as `s`, `alpha`, `cmap`, `vmin` and `vmax`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import PCA, plot
    >>> iris = load_iris()
    >>> ax = plot.embedding(PCA(2).fit_transform(iris.data), iris.target_names[iris.target])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['setosa', 'versicolor', 'virginica']
    """
    plt = _pyplot()
    check_flag("legend", legend)
    check_integer("max_points", max_points, optional=True)
    points, names = _coordinates(Y)
    colors = _read_colors(_color_or_c(color, style), len(points), discrete)
    texts = _read_labels(labels, len(points))
    if ax is None:
        size = (6.4, 2.6) if points.shape[1] == 1 else None
        ax = plt.figure(figsize=size, layout="constrained").add_subplot(**_projection(points))
    drawn = _draw(
        ax, points[:, : _drawn_width(points, ax)], names, colors, texts, max_points, style
    )
    if legend:
        _explain(colors, drawn, ax)
    return _titled(ax, title)


def compare(
    X: Any,
    embeddings: Mapping[Any, Any] | Sequence[Any],
    color: Any = None,
    *,
    labels: Any = None,
    ax: Any = None,
    metric: Any = None,
    measures: Sequence[str] | None = None,
    n_neighbors: int = 5,
    max_measured: int | None = 5000,
    discrete: bool | None = None,
    legend: bool = True,
    max_points: int | None = _MOST_DRAWN,
    backend: str | None = None,
    **style: Any,
) -> Figure:
    """Draw embeddings of the same data side by side, each with figures of its quality.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or a table if `metric` is "precomputed"
    embeddings : dict from title to array or fitted estimator, or a list of those
        An estimator without `embedding_`, such as `PCA`, transforms `X`.
    color, labels, discrete, legend, max_points, **style
        As in `embedding`. All panels share one legend or colour bar.
    ax : sequence of Axes or None, default=None
        One for each embedding. A new figure if None.
    metric : str, callable or None, default=None
        Every embedding is measured against these distances, in the components that are drawn.
        None is "precomputed" if one of the estimators has that metric, and else "euclidean".
    measures : list of str or None, default=None
        Functions of `gpudr.metrics`. None is trustworthiness, continuity and stress; or stress
        alone if pairs are missing. Stress is Stress-1, and non-metric for a non-metric `MDS`.
    n_neighbors : int, default=5
        For trustworthiness and continuity. Lowered if there are too few points.
    max_measured : int or None, default=5000
        Of more points, a fixed sample of so many is measured, and the picture says so.
    backend : {"auto", "numpy", "cupy"} or None, default=None

    Returns
    -------
    Figure

    Examples
    --------
    >>> from sklearn.datasets import make_s_curve
    >>> from gpudr import PCA, Isomap, plot
    >>> X, t = make_s_curve(300, random_state=0)
    >>> figure = plot.compare(X, {"flat": PCA(2).fit(X), "unrolled": Isomap().fit(X)}, t)
    >>> figure.axes[1].get_title().splitlines()[0]
    'unrolled'
    """
    plt = _pyplot()
    check_integer("n_neighbors", n_neighbors)
    check_integer("max_measured", max_measured, 3, optional=True)
    check_flag("legend", legend)
    check_integer("max_points", max_points, optional=True)
    measures = [measures] if isinstance(measures, str) else measures
    for measure in measures or ():
        check_choice("Each of measures", measure, _MEASURES)
    named = _named(embeddings)
    if metric is None:
        tables = any(getattr(item, "metric", None) == "precomputed" for _, item in named)
        metric = "precomputed" if tables else "euclidean"
    given = read_given(X, metric, None)
    read_out = [_coordinates(item, X, given.n, f"embeddings[{key!r}]") for key, item in named]
    colors = _read_colors(_color_or_c(color, style), given.n, discrete)
    texts = _read_labels(labels, given.n)
    axes = [] if ax is None else list(np.ravel(ax))
    if ax is not None and len(axes) != len(named):
        raise ValueError(f"ax has {len(axes)} Axes, but there are {len(named)} embeddings.")
    maps = [Y[:, : _drawn_width(Y, axes[k] if axes else None)] for k, (Y, _) in enumerate(read_out)]

    chosen = _sample(given.n, max_measured or given.n, generator(None))
    part, missing = _restricted(X, given, chosen, backend)
    if measures is None:
        measures = ["stress"] if missing or given.n < 3 else _MEASURES[:3]
    k = min(n_neighbors, (len(chosen) - 1) // 2)
    notes = [
        [_figure_of(name, part, Y[chosen], item, metric, k, backend) for name in measures]
        for Y, (_, item) in zip(maps, named, strict=True)
    ]

    if not axes:
        rows = -(-len(maps) // 4)
        columns = -(-len(maps) // rows)
        figure = plt.figure(figsize=(3.3 * columns + 1, 3.8 * rows), layout="constrained")
        if any(map(_projection, maps)):  # the layout does not see the label of a z axis
            figure.set_size_inches(figure.get_size_inches() * 1.3)
            figure.get_layout_engine().set(wspace=0.12, rect=(0, 0, 0.96, 1))
        axes = [
            figure.add_subplot(rows, columns, at + 1, **_projection(Y)) for at, Y in enumerate(maps)
        ]
    for panel, Y, (_, names), (key, _), lines in zip(
        axes, maps, read_out, named, notes, strict=True
    ):
        drawn = _draw(panel, Y, names, colors, texts, max_points, style)
        if lines and len(chosen) < given.n:
            lines.append(f"measured on {len(chosen):,} points")
        panel.set_title("\n".join([str(key), *lines]), fontsize="medium", **_LITERAL)
    if legend:
        _explain(colors, drawn, axes[-1] if ax is not None else axes[columns - 1])
    return axes[0].figure.figure


def scree(model: Any, *, ax: Axes | None = None, title: str | None = None, **style: Any) -> Axes:
    """Draw how much each dimension adds, to choose `n_components`.

    Parameters
    ----------
    model : fitted `PCA`, `ClassicalMDS` or `Isomap`, or an array with a value for each dimension
        Shares of explained variance are drawn as bars with their running sum; Isomap's residual
        variance, or an array, as a line. Fit more components than you expect to keep.
    ax : Axes or None, default=None
    title : str or None, default=None
    **style
        For `Axes.plot`, such as `color`, or `label` to tell several curves apart.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import PCA, plot
    >>> ax = plot.scree(PCA().fit(load_iris().data))
    >>> ax.lines[0].get_ydata().round(3)
    array([0.925, 0.978, 0.995, 1.   ])
    """
    plt = _pyplot()
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    values, kind = _by_dimension(model)
    ax = ax or plt.figure(layout="constrained").add_subplot()
    at, shares = np.arange(1, len(values) + 1), kind == "explained variance"
    style = {"marker": "o" if len(at) <= 40 else ""} | normalize_kwargs(style, Line2D)
    (line,) = ax.plot(at, values.cumsum() if shares else values, **style)
    if shares:
        bars = ax.bar(at, values, color=line.get_color(), alpha=0.4)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if "label" in style:
        curves = [curve for curve in ax.lines if not str(curve.get_label()).startswith("_child")]
        _legend(ax, curves, [str(curve.get_label()) for curve in curves])
    elif shares:
        _legend(ax, [line, bars], ["cumulative", "each"], loc="center right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.update_datalim([(1, 0)])
    line.sticky_edges.y[:] = [0]
    ax.autoscale_view()
    ax.set(xlabel="dimension", ylabel=kind)
    return _titled(ax, title)


def shepard(
    X: Any,
    Y: Any = None,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    metric: Any = None,
    metric_mds: bool | None = None,
    ties: str | None = None,
    weights: Any = None,
    max_pairs: int = 20_000,
    random_state: Any = None,
    backend: str | None = None,
    **style: Any,
) -> Axes:
    """Draw the embedded distance of each pair of points against the given one.

    A faithful map lies on the diagonal or, if it is non-metric, on the monotone fit.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), a table, or a fitted estimator
        A fitted `MDS`, `ClassicalMDS` or `Isomap`, passed alone, is drawn against the distances
        that it was fitted to: for `Isomap`, the geodesics. Missing pairs are left out.
    Y : array of shape (n_samples, n_components), a fitted estimator, or None
        The embedding of `X`.
    ax : Axes or None, default=None
    title : str or None, default=None
    metric : str, callable or None, default=None
        For `X`. None is that of the estimator `Y`, or else "euclidean".
    metric_mds, ties : as in `MDS`, or None, default=None
        With ``metric_mds=False`` the monotone fit of the drawn pairs replaces the diagonal.
        None is the estimator's setting, or else True and "primary".
    weights : table or None, default=None
        As in `MDS.fit`: they weigh the monotone fit, and pairs of weight zero are left out.
    max_pairs : int, default=20000
        Of more pairs, a random sample is drawn, so memory stays linear in the points.
    random_state : int, RandomState or None, default=None
        Chooses the sample. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None
    **style
        For `Axes.scatter`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from gpudr import plot
    >>> ax = plot.shepard([[0, 0], [3, 4]], [[0], [3]])
    >>> ax.collections[0].get_offsets().tolist()
    [[5.0, 3.0]]
    """
    plt = _pyplot()
    model = X if Y is None else Y
    if Y is None and not isinstance(X, ProximityEstimator):
        raise TypeError(
            "shepard takes a fitted MDS, ClassicalMDS or Isomap alone, or else both the data and "
            f"their embedding, as in shepard(X, Y); got only {type(X).__name__}."
        )
    if Y is None and metric is not None:
        raise ValueError("An estimator has its own metric. For another, use shepard(X, estimator).")
    metric_mds = getattr(model, "metric_mds", True) if metric_mds is None else metric_mds
    ties = getattr(model, "ties", "primary") if ties is None else ties
    check_flag("metric_mds", metric_mds)
    check_choice("ties", ties, TIES)
    check_integer("max_pairs", max_pairs)
    with _distances(X, Y, metric, weights, backend) as (source, weighing, points):
        i, j, given, w = _pairs(source, weighing, max_pairs, generator(random_state))
    embedded = np.hypot.reduce(np.abs(points[i] - points[j]), axis=1)

    ax = ax or plt.figure(layout="constrained").add_subplot()
    style.setdefault("alpha", 0.8 if len(given) < 500 else 0.3)
    ax.scatter(given, embedded, **_look(len(given), style) | style)
    if metric_mds:
        top = max(given.max(), embedded.max())
        lines, name = ax.plot([0, top], [0, top], color="C3", linewidth=1), "equal distance"
    else:
        fit = _monotone_fit(given, embedded, w, ties)
        lines = ax.plot(*fit, color="C3", linewidth=1, drawstyle="steps-post")
        name = "monotone fit"
    _legend(ax, lines, [name], loc="upper left")
    total = len(points) * (len(points) - 1) // 2
    if len(given) < total:
        _note(ax, f"{len(given):,} of {total:,} pairs")
    kind = "geodesic" if isinstance(X, Isomap) else "given"
    ax.set(xlabel=f"{kind} distance", ylabel="embedded distance")
    return _titled(ax, title)


def _pyplot() -> Any:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "gpudr.plot needs Matplotlib. Install gpudr's plot extra, or run: pip install "
            "matplotlib"
        ) from error
    return plt


# Reading arguments


def _coordinates(
    Y: Any, X: Any = None, n: int | None = None, name: str = "Y"
) -> tuple[np.ndarray, list[str]]:
    """An embedding on the host, with a name for each axis."""
    if hasattr(Y, "fit"):
        check_is_fitted(Y)
        if not hasattr(Y, "embedding_") and (X is None or not hasattr(Y, "transform")):
            raise TypeError(
                f"{type(Y).__name__} keeps no embedding. Pass the result of its fit_transform."
            )
        Y = Y.embedding_ if hasattr(Y, "embedding_") else Y.transform(X)
    data = read(Y, name)
    columns = data.columns
    data = read_dense(to_host(data.values)[:, None] if len(data.shape) == 1 else data.values, name)
    if n is not None and data.shape[0] != n:
        raise ValueError(f"X has {n} samples, but {name} has {data.shape[0]}.")
    if columns is None or columns == list(range(len(columns))):
        columns = [f"component {k + 1}" for k in range(data.shape[1])]
    return HOST.put(data.values, np.float64), list(map(str, columns))


def _named(embeddings: Any) -> list[tuple[Any, Any]]:
    if not isinstance(embeddings, Mapping | list | tuple):
        raise TypeError(
            "embeddings must be a dict from title to embedding, or a list of embeddings; got "
            f"{type(embeddings).__name__}."
        )
    if not embeddings:
        raise ValueError("embeddings is empty. Give at least one.")
    if isinstance(embeddings, Mapping):
        return list(embeddings.items())
    return [
        (type(item).__name__ if hasattr(item, "fit") else f"embedding {k + 1}", item)
        for k, item in enumerate(embeddings)
    ]


def _column(values: Any, n: int, name: str, rgb: bool = False) -> np.ndarray:
    """One entry of any type for each point, on the host."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # As objects, or NumPy would turn NaN among words into a word.
    array = np.array(values, object) if isinstance(values, list | tuple) else to_host(values)
    if array.shape in ((n,), (n, 1)):
        return array.reshape(n)
    if rgb and array.shape in ((n, 3), (n, 4)):
        return array
    raise ValueError(f"{name} must have an entry for each of {n} points; got shape {array.shape}.")


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _read_labels(labels: Any, n: int) -> dict[int, str]:
    entries = () if labels is None else _column(labels, n, "labels").tolist()
    return {k: str(text) for k, text in enumerate(entries) if not _is_missing(text) and text != ""}


@dataclass
class _Colors:
    """At most one of `fixed`, `values` and `codes` is set."""

    fixed: Any = None  # one colour, or a row for each point
    values: np.ndarray | None = None
    codes: np.ndarray | None = None  # positions in `names`
    names: list[str] = field(default_factory=list)
    greys: list[str] = field(default_factory=list)  # of the last names, which are not classes
    title: str | None = None


def _color_or_c(color: Any, style: dict[str, Any]) -> Any:
    if color is not None and "c" in style:
        raise TypeError("c is another name for color. Give one of them.")
    return style.pop("c", color)


def _read_colors(color: Any, n: int, discrete: bool | None) -> _Colors:
    from matplotlib.colors import is_color_like, to_rgba_array

    check_choice("discrete", discrete, (None, True, False))
    if color is None:
        return _Colors()
    if isinstance(color, str | tuple) and (isinstance(color, str) or len(color) != n):
        if is_color_like(color):
            return _Colors(fixed=to_rgba_array(color))
        if isinstance(color, str):
            raise ValueError(f"color={color!r} is not a colour. To use a column, pass its values.")
    entries = _column(color, n, "color", rgb=True)
    if entries.ndim == 2:
        return _Colors(fixed=to_rgba_array(HOST.put(read(entries, "color").values, np.float64)))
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
        kinds = {type(item) for item in found if not _is_missing(item)}
        numeric = all(issubclass(kind, Real) and kind is not bool for kind in kinds)
    known = [k for k, item in enumerate(found) if not _is_missing(item)]
    if discrete is None:
        discrete = ordered or not numeric or _are_classes([found[k] for k in known], n)
    if not discrete:
        return _Colors(values=HOST.put(read(entries, "color").values, np.float64), title=title)

    if ordered:
        rank = {item: k for k, item in enumerate(dtype.categories)}  # type: ignore[union-attr]
        known.sort(key=lambda k: rank[found[k]])
    else:
        known.sort(key=lambda k: _natural(found[k]))
    return _classes(found, known, codes, title)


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


def _classes(found: list[Any], known: list[int], codes: np.ndarray, title: str | None) -> _Colors:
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
    return _Colors(codes=renumbered[codes], names=names, greys=greys, title=title)


def _by_dimension(model: Any) -> tuple[np.ndarray, str]:
    values, kind = model, ""
    if hasattr(model, "fit"):
        check_is_fitted(model)
        if hasattr(model, "residual_variance"):
            values, kind = model.residual_variance(), "residual variance"
        elif hasattr(model, "explained_variance_ratio_"):
            values, kind = model.explained_variance_ratio_, "explained variance"
        else:
            raise TypeError(
                f"{type(model).__name__} has no variance by dimension. Pass a PCA, ClassicalMDS "
                "or Isomap, or a list such as the stress_ of fits in 1, 2, ... dimensions."
            )
    data = read(values, "model")
    if len(data.shape) != 1 or not data.shape[0]:
        raise ValueError(f"scree needs a value for each dimension; got shape {data.shape}.")
    return HOST.put(data.values, np.float64), kind


# Drawing


def _drawn_width(points: np.ndarray, ax: Any) -> int:
    solid = points.shape[1] == 3 if ax is None else ax.name == "3d"
    if solid and points.shape[1] < 3:
        raise ValueError(f"ax is 3-D, but the embedding has {points.shape[1]} component(s).")
    return 3 if solid else min(points.shape[1], 2)


def _projection(points: np.ndarray) -> dict[str, Any]:
    return {"projection": "3d"} if points.shape[1] == 3 else {}


def _look(count: int, style: dict[str, Any]) -> dict[str, Any]:
    """Markers shrink as they grow in number, and vector files do not hold each of many."""
    look = {"s": float(np.clip(300 / math.sqrt(count), 1, 30)), "rasterized": count > 5000}
    edged = style.keys() & {"lw", "linewidth", "edgecolor", "edgecolors", "ec", "marker"}
    return look if edged else look | {"linewidths": 0}


def _draw(
    ax: Any,
    points: np.ndarray,
    names: list[str],
    colors: _Colors,
    texts: dict[int, str],
    max_points: int | None,
    style: dict[str, Any],
) -> Any:
    """Returns what explains the colours: the classes' palette, or else the markers."""
    (n, width), rng = points.shape, np.random.default_rng(0)
    order = _drawing_order(points, colors, list(texts), max_points, rng)
    if width == 1:
        points = np.column_stack([points, _heights(colors, n, bool(texts), rng)])
    look, palette = _look(len(order), style) | style, None
    for key, value in style.items():
        if _length(value) == n:
            look[key] = to_host(value)[order]
    if colors.codes is not None:
        palette = _palette(colors, look.pop("cmap", None))
        look["c"] = palette[colors.codes[order]]
        if "s" not in style and look["s"] < _RARE_SIZE:
            rare = np.bincount(colors.codes) <= min(_ON_TOP, n // 100)
            look["s"] = np.where(rare[colors.codes[order]], _RARE_SIZE, look["s"])
    elif colors.values is not None:
        look |= _scale(colors.values, look)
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
            ax.text(*points[k], f" {text}", fontsize="small", **_LITERAL)
        else:
            place = {
                "xytext": (0, 4),
                "textcoords": "offset points",
                "ha": "center",
                "va": "bottom",
            }
            turn = 90 * (width == 1)
            ax.annotate(text, points[k], fontsize="small", rotation=turn, **place, **_LITERAL)
    for axis, name in zip("xyz"[:width], names, strict=False):
        getattr(ax, f"set_{axis}label")(name, **_LITERAL)
    _frame(ax, points, width, bool(texts))
    if len(order) < n:
        _note(ax, f"{len(order):,} of {n:,} points")
    return markers if palette is None else palette


def _length(value: Any) -> int | None:
    """Of a style that has an entry for each point. A tuple is one colour or one dash pattern."""
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return shape[0] if shape else None


def _drawing_order(
    points: np.ndarray, colors: _Colors, labelled: list[int], most: int | None, rng: Any
) -> np.ndarray:
    """Shuffled, and ending with as many points of each class, so that none is buried."""
    n = len(points)
    order = rng.permutation(n)
    layer = np.ones(n, np.int8)
    if colors.values is not None:
        layer[~np.isfinite(colors.values)] = 0
    if colors.codes is not None:
        shuffled = colors.codes[order]
        for code in range(len(colors.names)):
            layer[order[np.flatnonzero(shuffled == code)[:_ON_TOP]]] = 2
    layer[labelled] = 3
    if most is not None and n > most:
        keep = layer > 1
        keep[_one_in_each_cell(points, order, most // 3)] = True
        rest = order[~keep[order]]
        keep[rest[: max(most - int(keep.sum()), 0)]] = True
        order = rng.permutation(np.flatnonzero(keep))
    return order[np.argsort(layer[order], kind="stable")]


def _one_in_each_cell(points: np.ndarray, order: np.ndarray, cells: int) -> np.ndarray:
    """A point from each occupied cell of a grid, and the extremes: what a sample would lose."""
    side = max(int(cells ** (1 / max(points.shape[1], 2))), 1)
    cell, extremes = np.zeros(len(points), np.int64), []
    for column in np.ascontiguousarray(points.T):
        extremes += [column.argmin(), column.argmax()]
        low, high = column[extremes[-2:]]
        steps = ((column - low) / (high - low or 1) * side).astype(np.int64)
        cell = cell * side + np.minimum(steps, side - 1)
    holder = np.full(side ** points.shape[1], -1)
    holder[cell[order]] = order
    return np.r_[holder[holder >= 0], extremes]


def _heights(colors: _Colors, n: int, labelled: bool, rng: Any) -> np.ndarray:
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


def _palette(colors: _Colors, cmap: Any) -> np.ndarray:
    from matplotlib import colormaps
    from matplotlib.colors import to_rgba_array

    count = len(colors.names) - len(colors.greys)
    if cmap is None:
        paired, more = colormaps["tab20"](np.arange(20)), colormaps["tab20b"](np.arange(20))
        paired[15] = 0, 0, 0, 1  # in place of the light grey, which means missing
        chosen = np.concatenate([paired[::2], paired[1::2], more[::2], more[1::2]])[:count]
    else:
        cmap = colormaps.get_cmap(cmap)
        chosen = cmap(np.arange(count) if count <= cmap.N <= 20 else np.linspace(0, 1, count))
    return np.concatenate([chosen, to_rgba_array(colors.greys)])


def _scale(values: np.ndarray, look: dict[str, Any]) -> dict[str, Any]:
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


def _explain(colors: _Colors, drawn: Any, beside: Any) -> None:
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
        bar.set_label(colors.title or "", **_LITERAL)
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
        _legend(beside, handles, names, title=colors.title, **options)


def _legend(ax: Any, handles: Sequence[Any], names: list[str], **options: Any) -> None:
    # Named afterwards, since Matplotlib drops an entry that starts with an underscore.
    legend = ax.legend(handles, ["-"] * len(names), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **_LITERAL)
    legend.get_title().set(**_LITERAL)


def _note(ax: Any, text: str) -> None:
    write = ax.text2D if ax.name == "3d" else ax.text
    write(0.99, 0.01, text, transform=ax.transAxes, ha="right", va="bottom", size="x-small")


def _titled(ax: Axes, title: str | None) -> Axes:
    if title is not None:
        ax.set_title(title, **_LITERAL)
    return ax


# Measuring


def _sample(n: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(n) if count >= n else np.sort(rng.choice(n, count, replace=False))


def _take(X: Any, index: np.ndarray) -> Any:
    return X[index] if sp.issparse(X) else place_of(X).take(X, index)


def _blocks(source: Distances, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    """The distances between some points, a few whole rows at a time."""
    for part in slices(len(rows), source.height):
        yield to_host(source.place.take(source.rows(rows[part]), columns, axis=1))


def _restricted(X: Any, given: Given, chosen: np.ndarray, backend: str | None) -> tuple[Any, bool]:
    """`X` for the chosen points alone, and whether pairs are missing."""
    whole = len(chosen) == given.n
    with job(backend, given.data.home, given.n * len(chosen)) as place:
        if given.metric is not None:
            return X if whole else _take(given.data.values, chosen), False
        table = given.source(place, missing=True)
        return X if whole else np.concatenate(list(_blocks(table, chosen, chosen))), table.missing


def _figure_of(
    name: str, X: Any, Y: np.ndarray, model: Any, metric: Any, k: int, backend: str | None
) -> str:
    options: dict[str, Any] = {"metric": metric, "backend": backend}
    words = name.replace("_", " ")
    if name == "stress":
        ordinal = not getattr(model, "metric_mds", True)
        options |= {"normalized": True, "metric_mds": not ordinal}
        options["ties"] = getattr(model, "ties", "primary")
        words = "non-metric Stress-1" if ordinal else "Stress-1"
    elif name != "residual_variance":
        options["n_neighbors"] = k
    return f"{words} {getattr(metrics, name)(X, Y, **options):.3f}"


@contextmanager
def _distances(
    X: Any, Y: Any, metric: Any, weights: Any, backend: str | None
) -> Iterator[tuple[Distances, Distances | None, np.ndarray]]:
    """The given distances, their weights, and the embedding."""
    if Y is None:
        points, _ = _coordinates(X)
        n, kind = len(points), X._kind
        with job(backend or X.backend, kind.home, n * 1e4) as place:
            if isinstance(X, Isomap):
                source = geodesics(unpacked(X._model["graph"]), "auto", _row_count(n), place)
            else:
                source = X._fitted_source(place, missing=True)
            table = X._cache.get("table", kind)
            yield source, Given(table, None, n).weights(weights, place), points
        return
    params = None
    if metric is None:
        metric, params = getattr(Y, "metric", "euclidean"), getattr(Y, "metric_params", None)
        if metric in ("minkowski", "p") and hasattr(Y, "p"):
            params = {"p": Y.p} | (params or {})
    given = read_given(X, metric, params)
    points, _ = _coordinates(Y, X, given.n)
    with job(backend, given.data.home, given.n * 1e3) as place:
        yield given.source(place, missing=True), given.weights(weights, place), points


def _row_count(n: int) -> int:
    """How many whole rows of distances are quick to compute."""
    return min(n, max(4_000_000 // n, 16))


def _pairs(
    source: Distances, weights: Distances | None, most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Up to `most` known pairs (i, j), with their given distances and their weights."""
    n = source.n
    # A table with gaps needs a wider look. Otherwise, so few points that nothing is compiled.
    gaps = source.missing or weights is not None
    rows = columns = _sample(n, max(2000 if gaps else 700, math.isqrt(2 * most) + 2), rng)
    local = None
    if isinstance(source, Points) and len(columns) < n:
        source = Points(_take(source.X, columns), source.metric, source.dtype, source.place)
        local = np.arange(len(columns))
    elif n * (n - 1) // 2 > most and not gaps:
        count = max(_row_count(n), 2 * most // len(columns) + 1)
        rows = columns[_sample(len(columns), count, rng)]
    at = (rows, columns) if local is None else (local, local)
    given = np.concatenate(list(_blocks(source, *at)))
    # A pair with both ends among the rows would otherwise count twice.
    known = ((rows[:, None] < columns) | ~np.isin(columns, rows)) & ~np.isnan(given)
    if weights is not None:
        weighing = np.concatenate(list(_blocks(weights, rows, columns)))
        known &= weighing > 0
    found = np.flatnonzero(known)
    if not len(found):
        raise ValueError(
            "No pair to draw: all that were looked at are missing or have weight zero."
        )
    a, b = np.divmod(found[_sample(len(found), most, rng)], len(columns))
    w = np.ones(len(a)) if weights is None else weighing[a, b].astype(np.float64)
    return [rows[a], columns[b], given[a, b].astype(np.float64), w]


def _monotone_fit(
    given: np.ndarray, embedded: np.ndarray, weights: np.ndarray, ties: str
) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((embedded, given))
    given, embedded, weights = given[order], embedded[order], weights[order]
    if ties == "secondary":
        given, starts = np.unique(given, return_index=True)
        sums, weights = (np.add.reduceat(terms, starts) for terms in (weights * embedded, weights))
        embedded = sums / weights
    return given, isotonic_regression(embedded, weights=weights).x
