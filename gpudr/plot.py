"""Pictures of embeddings and of their quality. They need Matplotlib, and never call `show`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudr._algorithms.pairwise.input import read_distance_input
from gpudr._algorithms.pairwise.metrics import MetricName
from gpudr._algorithms.stress.transformations.monotone import TIES, TieRule, monotone_fit
from gpudr._estimators.isomap import Isomap
from gpudr._estimators.proximity import ProximityEstimator
from gpudr._plotting.arguments import (
    Coordinates,
    by_name,
    read_by_dimension,
    read_coordinates,
    read_embeddings,
    read_labels,
    style_by_name,
)
from gpudr._plotting.canvas import LITERAL, add_note, marker_look, new_axes, pyplot, titled
from gpudr._plotting.colors import color_or_c, read_colors
from gpudr._plotting.legends import add_legend, explain_colors
from gpudr._plotting.maps import draw_map, drawn_width, new_panels, projection
from gpudr._plotting.quality import figure_of, given_distances
from gpudr._plotting.sampling import restricted, sample, sample_pairs
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    generator,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["compare", "embedding", "scree", "shepard"]

_MEASURES = ("trustworthiness", "continuity", "stress", "residual_variance")
_MOST_DRAWN = 60_000  # markers that Matplotlib draws in about half a second


def embedding(
    Y: Data,
    color: Data = None,
    *,
    labels: Data = None,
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
        40 classes, the smallest share one colour. Classes that are colours are drawn in them.
        If the points have names, a pandas Series or a dictionary is matched by name.
    labels : array of shape (n_samples,), True or None
        Text beside each point, drawn literally. Empty and missing entries are left out. It is
        matched like `color`. True shows the points' names.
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
        The one that was drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import PCA, plot
    >>> iris = load_iris()
    >>> ax = plot.embedding(PCA(2).fit_transform(iris.data), iris.target_names[iris.target])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['setosa', 'versicolor', 'virginica']
    """
    plt = pyplot()
    check_flag("legend", legend)
    check_integer("max_points", max_points, optional=True)
    points, axis_names, samples = read_coordinates(Y)
    color = by_name(color_or_c(color, style), samples, "color")
    colors = read_colors(color, len(points), discrete)
    texts = read_labels(labels, len(points), samples)
    style = style_by_name(style, samples)
    if ax is None:
        size = (6.4, 2.6) if points.shape[1] == 1 else None
        ax = new_axes(plt, size, **projection(points))
    drawn = draw_map(
        ax, points[:, : drawn_width(points, ax)], axis_names, colors, texts, max_points, style
    )
    if legend:
        explain_colors(colors, drawn, ax)
    return titled(ax, title)


@public_call
def compare(
    X: Data,
    embeddings: Mapping[Any, Any] | Sequence[Any],
    color: Data = None,
    *,
    labels: Data = None,
    ax: Any = None,
    metric: MetricName | None = None,
    measures: Sequence[str] | None = None,
    n_neighbors: int = 5,
    max_measured: int | None = 5000,
    discrete: bool | None = None,
    legend: bool = True,
    max_points: int | None = _MOST_DRAWN,
    backend: Backend | None = None,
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
    plt = pyplot()
    check_integer("n_neighbors", n_neighbors)
    check_integer("max_measured", max_measured, 3, optional=True)
    check_flag("legend", legend)
    check_integer("max_points", max_points, optional=True)
    measures = [measures] if isinstance(measures, str) else measures
    for measure in measures or ():
        check_choice("Each of measures", measure, _MEASURES)
    named = read_embeddings(embeddings)
    if metric is None:
        tables = any(getattr(item, "metric", None) == "precomputed" for _, item in named)
        metric = "precomputed" if tables else "euclidean"
    given = read_distance_input(X, metric, None)
    samples = given.data.names
    read_out: list[Coordinates] = []
    for key, item in named:
        read_out.append(read_coordinates(item, given, f"embeddings[{key!r}]", samples))
        samples = read_out[-1].sample_names if samples is None else samples
    colors = read_colors(by_name(color_or_c(color, style), samples, "color"), given.n, discrete)
    texts = read_labels(labels, given.n, samples)
    style = style_by_name(style, samples)
    axes = [] if ax is None else list(np.ravel(ax))
    if ax is not None and len(axes) != len(named):
        raise ValueError(f"ax has {len(axes)} Axes, but there are {len(named)} embeddings.")
    maps = [Y[:, : drawn_width(Y, axes[k] if axes else None)] for k, (Y, *_) in enumerate(read_out)]

    chosen = sample(given.n, max_measured or given.n, generator(None))
    part, missing = restricted(given, chosen, backend)
    if measures is None:
        measures = ["stress"] if missing or given.n < 3 else _MEASURES[:3]
    k = min(n_neighbors, (len(chosen) - 1) // 2)
    notes = [
        [figure_of(name, part, Y[chosen], item, metric, k, backend) for name in measures]
        for Y, (_, item) in zip(maps, named, strict=True)
    ]

    if axes:
        beside = axes[-1]
    else:
        axes, beside = new_panels(plt, maps)
    for panel, Y, (_, names, _), (key, _), lines in zip(
        axes, maps, read_out, named, notes, strict=True
    ):
        drawn = draw_map(panel, Y, names, colors, texts, max_points, style)
        if lines and len(chosen) < given.n:
            lines.append(f"measured on {len(chosen):,} points")
        panel.set_title("\n".join([str(key), *lines]), fontsize="medium", **LITERAL)
    if legend:
        explain_colors(colors, drawn, beside)
    return axes[0].figure.figure


def scree(model: Data, *, ax: Axes | None = None, title: str | None = None, **style: Any) -> Axes:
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
    plt = pyplot()
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    values, kind = read_by_dimension(model)
    ax = ax or new_axes(plt)
    at, shares = np.arange(1, len(values) + 1), kind == "explained variance"
    style = {"marker": "o" if len(at) <= 40 else ""} | normalize_kwargs(style, Line2D)
    (line,) = ax.plot(at, values.cumsum() if shares else values, **style)
    if shares:
        bars = ax.bar(at, values, color=line.get_color(), alpha=0.4)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if "label" in style:
        curves = [curve for curve in ax.lines if not str(curve.get_label()).startswith("_child")]
        add_legend(ax, curves, [str(curve.get_label()) for curve in curves])
    elif shares:
        add_legend(ax, [line, bars], ["cumulative", "each"], loc="center right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.update_datalim([(1, 0)])
    line.sticky_edges.y[:] = [0]
    ax.autoscale_view()
    ax.set(xlabel="dimension", ylabel=kind)
    return titled(ax, title)


@public_call
def shepard(
    X: Data,
    Y: Data = None,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    metric: MetricName | None = None,
    metric_mds: bool | None = None,
    ties: TieRule | None = None,
    weights: Data = None,
    max_pairs: int = 20_000,
    random_state: RandomState = None,
    backend: Backend | None = None,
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
    plt = pyplot()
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
    with given_distances(X, Y, metric, weights, backend) as (source, weighing, points):
        i, j, given, w = sample_pairs(source, weighing, max_pairs, generator(random_state))
    embedded = np.hypot.reduce(np.abs(points[i] - points[j]), axis=1)

    ax = ax or new_axes(plt)
    style.setdefault("alpha", 0.8 if len(given) < 500 else 0.3)
    ax.scatter(given, embedded, **marker_look(len(given), style) | style)
    if metric_mds:
        top = max(given.max(), embedded.max())
        lines, name = ax.plot([0, top], [0, top], color="C3", linewidth=1), "equal distance"
    else:
        fit = monotone_fit(given, embedded, w, ties)
        lines = ax.plot(*fit, color="C3", linewidth=1, drawstyle="steps-post")
        name = "monotone fit"
    add_legend(ax, lines, [name], loc="upper left")
    total = len(points) * (len(points) - 1) // 2
    if len(given) < total:
        add_note(ax, f"{len(given):,} of {total:,} pairs")
    kind = "geodesic" if isinstance(X, Isomap) else "given"
    ax.set(xlabel=f"{kind} distance", ylabel="embedded distance")
    return titled(ax, title)
