"""Pictures of embeddings and of their quality. They need Matplotlib, and never call `show`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudr._algorithms.pairwise.metrics import MetricName
from gpudr._algorithms.stress.transformations.monotone import TIES, TieRule
from gpudr._estimators.isomap import Isomap
from gpudr._estimators.mds import MDS
from gpudr._estimators.proximity import ProximityEstimator
from gpudr._plotting.arguments import read_coordinates, read_embeddings
from gpudr._plotting.canvas import new_axes, optional, pyplot, titled
from gpudr._plotting.maps.biplot import has_loadings, read_biplot
from gpudr._plotting.maps.colors import read_colors
from gpudr._plotting.maps.draw import show_map, show_panels
from gpudr._plotting.maps.interactive import interactive_map
from gpudr._plotting.maps.look import Ellipses, look_of, looks_of
from gpudr._plotting.models import Model
from gpudr._plotting.quality import MEASURES, Judge, read_data, read_maps
from gpudr._plotting.sampling import sample
from gpudr._plotting.scree import draw_scree, read_spectrum
from gpudr._plotting.shepard import draw_shepard, fit_pairs, read_pairs
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.inputs.metadata import read_columns
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    generator,
)
from gpudr._tuning.plots import MOST_POINTS

if TYPE_CHECKING:
    import plotly.graph_objects
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from gpudr._plotting.maps.colors import Palette

__all__ = ["biplot", "compare", "embedding", "interactive", "scree", "shepard"]


def embedding(
    Y: Data,
    color: Data = None,
    *,
    X: Data = None,
    components: Sequence[int] | None = None,
    labels: Data = None,
    palette: Palette | None = None,
    marker: Data = None,
    ellipses: Ellipses | bool | None = None,
    confidence: float = 0.95,
    hulls: bool = False,
    edges: Data = None,
    ax: Axes | None = None,
    title: str | None = None,
    discrete: bool | None = None,
    legend: bool = True,
    max_points: int | None = MOST_POINTS,
    **style: Any,
) -> Axes:
    """Draw an embedding in 1, 2 or 3 dimensions, with the same scale on every axis.

    The axes of an estimator are named for its method and share, and an `MDS` shows its stress.

    Parameters
    ----------
    Y : array of shape (n_samples, n_components), a fitted estimator, or what `procrustes` returns
    color : array of shape (n_samples,), a Matplotlib colour, RGB(A) rows, or None
        Classes get a legend, and values a colour bar. Missing entries are grey. Of more than
        40 classes, the smallest share one colour. Classes that are colours are drawn in them.
        If the points have names, a pandas Series or a dictionary is matched by name.
    X : array of shape (n_samples, n_features) or None, default=None
        Data for the estimator `Y` to transform. `PCA` needs them, since it keeps no embedding.
    components : one, two or three integers, or None, default=None
        Counted from 1, as on the axes. None is all of up to three; of more, the first two, or
        three if `ax` is 3-D.
    labels : array of shape (n_samples,), True or None
        Text for each point, drawn literally and where it covers no other. Empty and missing
        entries are left out, and so are those that find no room, as the picture then says. It
        is matched like `color`. True shows the points' names.
    palette : dict or None, default=None
        A colour for each class of `color`.
    marker : array of shape (n_samples,), a Matplotlib marker, or None
        A second grouping, of up to 12 classes, shown by shape. It is matched like `color`.
    ellipses : "se", "sd", True or None, default=None
        For each class of `color` with three points or more, as in vegan's `ordiellipse`. "se"
        (or True) is the confidence region of its mean; "sd" is where its points lie.
    confidence : float, default=0.95
        The probability within an ellipse, for normal points of known covariance.
    hulls : bool, default=False
        Whether to draw the convex hull of each class of `color`.
    edges : graph, array of shape (n_edges, 2), True or None
        A sparse or dense matrix, a networkx graph, or pairs of names or of row numbers. True is
        the `graph_` of an `Isomap`, or the graph that an `MDS` has laid out.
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
        the outliers, the labelled points, and some of every class. None, or a `picker`, draws all.
    **style
        For `Axes.scatter`, such as `s`, `alpha`, `cmap`, `vmin` and `vmax`.

    Returns
    -------
    Axes
        The one that was drawn on. Its markers are in the order of the rows, so the index of a
        pick is a row. Their attribute `rows` says which rows a sample holds.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import PCA, plot
    >>> iris = load_iris()
    >>> pca = PCA(2).fit(iris.data)
    >>> ax = plot.embedding(pca, iris.target_names[iris.target], X=iris.data, hulls=True)
    >>> ax.get_xlabel(), [text.get_text() for text in ax.get_legend().get_texts()]
    ('PC 1 (92.5%)', ['setosa', 'versicolor', 'virginica'])
    """
    pyplot()
    shown = read_coordinates(Y, X).shown(components, ax)
    look = look_of(
        shown,
        color,
        labels=labels,
        palette=palette,
        marker=marker,
        ellipses=ellipses,
        confidence=confidence,
        hulls=hulls,
        edges=edges,
        discrete=discrete,
        legend=legend,
        max_points=max_points,
        **style,
    )
    return show_map(shown, look, ax, title)


def biplot(
    model_or_Y: Data,
    variables: Data = None,
    color: Data = None,
    *,
    species: Data = None,
    max_variables: int | None = 20,
    max_p: float | None = None,
    X: Data = None,
    components: Sequence[int] = (1, 2),
    ax: Axes | None = None,
    title: str | None = None,
    **options: Any,
) -> Axes:
    """Draw a map with its variables: loadings, fitted variables, or species.

    All arrows are lengthened by one factor, which the picture gives.

    Parameters
    ----------
    model_or_Y : array of shape (n_samples, n_components), or a fitted estimator
    variables : table with a row for each point, what `fit_variables` returns, or None
        For a `PCA` with no `X`, its data. The arrows are then its `components_`, times their
        standard deviations if it whitens. Otherwise a table is fitted to the two components that
        are drawn: a numeric variable is an arrow of length √r², and a class is at its centroid.
        A result of `fit_variables` in more dimensions is projected, and the picture says so.
    color
        As in `embedding`.
    species : array of shape (n_samples, n_species) or None, default=None
        Abundances. Each species is drawn at its weighted average, as by vegan's `wascores`.
    max_variables : int or None, default=20
        Of more arrows the longest are drawn, and of more species the most abundant.
    max_p : float or None, default=None
        Leaves out the fitted variables that have a greater p-value.
    X, components, ax, title, **options
        As in `embedding`.

    Returns
    -------
    Axes

    References
    ----------
    - Gabriel (1971). The biplot graphic display of matrices with application to principal
      component analysis. Biometrika 58.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import PCA, plot
    >>> X = load_iris(as_frame=True).data
    >>> ax = plot.biplot(PCA().fit(X), X, max_variables=1)
    >>> ax.texts[0].get_text()
    'petal length (cm)'
    """
    pyplot()
    optional("textalloc", "plot")
    check_integer("max_variables", max_variables, optional=True)
    check_real("max_p", max_p, optional=True)
    pca = model_or_Y if has_loadings(model_or_Y) and (X is None or variables is None) else None
    if pca is None and variables is None and species is None:
        raise TypeError("A biplot needs variables or species. For the map alone, use embedding.")
    X = variables if pca is not None and X is None else X
    shown = read_coordinates(model_or_Y, X).shown(components, ax)
    marks = read_biplot(shown, pca, variables, species, max_variables, max_p)
    return show_map(shown, look_of(shown, color, **options), ax, title, marks)


def interactive(
    Y: Data,
    color: Data = None,
    *,
    hover: Data = None,
    X: Data = None,
    components: Sequence[int] | None = None,
    palette: Palette | None = None,
    discrete: bool | None = None,
    title: str | None = None,
    max_points: int | None = MOST_POINTS,
) -> plotly.graph_objects.Figure:
    """Draw a map in 2 or 3 dimensions, to zoom, turn and point at in a browser.

    It needs Plotly, from the `interactive` extra.

    Parameters
    ----------
    Y, color, X, components, palette, discrete, title
        As in `embedding`.
    hover : column, frame, dictionary of columns, or None
        Shown under the pointer, after the point's name (or row number) and its `color`. It is
        matched like `color`. Markup in it stays text.
    max_points : int or None, default=60000
        As in `embedding`, but only in 3-D, where more points are slow to turn without a GPU.

    Returns
    -------
    plotly.graph_objects.Figure
        Of WebGL traces, whose `customdata` are their rows.

    Examples
    --------
    >>> from gpudr import plot
    >>> figure = plot.interactive([[0, 0], [3, 4]], hover={"depth": [5, 7]})
    >>> figure.data[0].hovertext[1]
    'row 1<br>depth: 7'
    """
    optional("matplotlib", "interactive")  # for its colours
    check_integer("max_points", max_points, optional=True)
    shown = read_coordinates(Y, X).shown(components)
    n, names = len(shown.points), shown.sample_names
    colors = read_colors(color, n, names, discrete, palette)
    columns = [] if hover is None else read_columns(hover, n, names, "hover")
    return interactive_map(shown, colors, columns, title, max_points)


@public_call
def compare(
    X: Data,
    embeddings: Mapping[Any, Model] | Sequence[Model],
    color: Data = None,
    *,
    ax: Sequence[Axes] | np.ndarray | None = None,
    metric: MetricName | None = None,
    measures: Sequence[str] | None = None,
    n_neighbors: int = 5,
    max_measured: int | None = 5000,
    components: Sequence[int] | None = None,
    backend: Backend | None = None,
    **options: Any,
) -> Figure:
    """Draw embeddings of the same data side by side, each with figures of its quality.

    The figures are for the components that are drawn. Above them stands which distances they
    refer to: those of different distances cannot be compared.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or a table
        It is a table if `metric` is "precomputed", or if an estimator's is and it has that shape.
    embeddings : dict from title to array or fitted estimator, or a list of those
        An estimator without `embedding_`, such as `PCA`, transforms `X`.
    color
        As in `embedding`. All panels share one legend or colour bar.
    ax : sequence of Axes or None, default=None
        One for each embedding. A new figure if None.
    metric : str, callable or None, default=None
        None measures an estimator against its own distances, and an array against `X`. The
        stress and the residual variance of `Isomap` are then those of its geodesics. With a
        metric, every embedding is measured against those distances of `X`.
    measures : list of str or None, default=None
        Functions of `gpudr.metrics`. None is trustworthiness and continuity, unless pairs are
        missing; and stress, unless the method does not aim to keep distances. Stress is
        Stress-1, or the kind that an `MDS` has minimised.
    n_neighbors : int, default=5
        For trustworthiness and continuity. Lowered if there are too few points.
    max_measured : int or None, default=5000
        Of more points, a fixed sample of so many is measured, and the picture says so.
    backend : {"auto", "numpy", "cupy"} or None, default=None
    components, **options
        As in `embedding`, such as `labels`, `palette`, `hulls` or `s`. With ``edges=True``, a map
        that has no graph of its own shows that of the first which has one.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from sklearn.datasets import make_s_curve
    >>> from gpudr import PCA, Isomap, plot
    >>> X, t = make_s_curve(300, random_state=0)
    >>> figure = plot.compare(X, {"flat": PCA(2).fit(X), "unrolled": Isomap().fit(X)}, t)
    >>> figure.axes[1].get_title().splitlines()[:2]
    ['unrolled', 'Euclidean distances']
    """
    pyplot()
    check_integer("n_neighbors", n_neighbors)
    check_integer("max_measured", max_measured, 3, optional=True)
    measures = [measures] if isinstance(measures, str) else measures
    for measure in measures or ():
        check_choice("Each of measures", measure, MEASURES)
    named = read_embeddings(embeddings)
    axes = [] if ax is None else list(np.ravel(np.asarray(ax, object)))
    if ax is not None and len(axes) != len(named):
        raise ValueError(f"ax has {len(axes)} Axes, but there are {len(named)} embeddings.")
    given = read_data(X, metric, [item for _, item in named])
    maps = [
        each.shown(components, axes[at] if axes else None)
        for at, each in enumerate(read_maps(named, given))
    ]
    looks = looks_of(maps, color, **options)
    chosen = sample(given.n, max_measured or given.n, generator(None))
    judge = Judge(given, metric is None, measures, n_neighbors, chosen, backend)
    titles = [
        [str(key), *judge.lines(item, shown)]
        for (key, item), shown in zip(named, maps, strict=True)
    ]
    return show_panels(maps, titles, looks, axes)


def scree(model: Data, *, ax: Axes | None = None, title: str | None = None, **style: Any) -> Axes:
    """Draw how much each dimension adds, to choose `n_components`.

    Parameters
    ----------
    model : fitted `PCA`, `KernelPCA`, `ClassicalMDS` or `Isomap`, or a value for each dimension
        Shares of explained variance are drawn as bars with their running sum; Isomap's residual
        variance, or an array, as a line. Fit more components than you expect to keep.
        Where negative eigenvalues let the sum pass 100%, the picture says so.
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
    pyplot()
    spectrum = read_spectrum(model)
    ax = ax or new_axes()
    draw_scree(ax, spectrum, style)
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

    A faithful map lies on the diagonal, or on an `MDS`'s interval, spline or monotone fit. The
    legend gives the stress: an `MDS`'s own, and Stress-1 of the pairs that are drawn.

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
    pyplot()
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
    pairs = read_pairs(X, Y, metric, weights, max_pairs, generator(random_state), backend)
    own = X if isinstance(X, MDS) and (metric_mds, ties) == (X.metric_mds, X.ties) else None
    fit = fit_pairs(pairs, metric_mds, ties, model if metric is None else None)
    ax = ax or new_axes()
    draw_shepard(ax, pairs, fit, own, style)
    kind = "geodesic" if isinstance(X, Isomap) else "given"
    ax.set(xlabel=f"{kind} distance", ylabel="embedded distance")
    return titled(ax, title)
