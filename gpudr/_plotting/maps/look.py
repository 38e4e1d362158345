"""How the points of a map are to look: the options that every map takes, read and checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import scipy.sparse as sp

from gpudr._estimators.isomap import Isomap
from gpudr._estimators.mds import MDS
from gpudr._plotting.arguments import Coordinates
from gpudr._plotting.canvas import Style, optional
from gpudr._plotting.maps.colors import Classes, Colors, as_classes, read_colors
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.metadata import as_entries, by_name, is_missing, read_column
from gpudr._runtime.inputs.names import Labels, match, own_names, positions_in
from gpudr._runtime.inputs.read import is_instance, read
from gpudr._runtime.parameters import check_choice, check_flag, check_integer, check_real
from gpudr._tuning import plots as tuning

if TYPE_CHECKING:
    from gpudr._plotting.maps.colors import Palette

Ellipses = Literal["se", "sd"]

SHAPES = "o^sDvPX<>*ph"  # all filled, and those easiest to tell apart first


@dataclass(frozen=True)
class Look:
    colors: Colors
    shapes: Classes | None
    texts: dict[int, str]  # by row
    ellipses: Ellipses | None
    confidence: float
    hulls: bool
    edges: np.ndarray | None  # pairs of rows
    legend: bool
    max_points: int | None
    style: Style


def look_of(
    shown: Coordinates,
    color: Data,
    *,
    labels: Data = None,
    palette: Palette | None = None,
    marker: Data = None,
    ellipses: Ellipses | bool | None = None,
    confidence: float = 0.95,
    hulls: bool = False,
    edges: Data = None,
    discrete: bool | None = None,
    legend: bool = True,
    max_points: int | None = tuning.MOST_POINTS,
    **style: Any,
) -> Look:
    """`plot.embedding` explains the options."""
    n, names = len(shown.points), shown.sample_names
    check_choice("ellipses", ellipses, (None, "se", "sd", True, False))
    check_real("confidence", confidence)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does; got {confidence!r}.")
    check_flag("hulls", hulls)
    check_flag("legend", legend)
    check_integer("max_points", max_points, optional=True)
    if color is not None and "c" in style:
        raise TypeError("c is another name for color. Give one of them.")
    colors = read_colors(style.pop("c", color), n, names, discrete, palette, style.get("cmap"))
    if colors.classes:
        style.pop("cmap", None)
    elif ellipses or hulls:
        raise ValueError("Ellipses and hulls are drawn round classes. Give those as color.")
    shapes = _read_shapes(marker, n, names)
    if shapes is None and marker is not None:
        style["marker"] = marker
    return Look(
        colors,
        shapes,
        _read_labels(labels, n, names),
        "se" if ellipses is True else ellipses or None,
        confidence,
        hulls,
        None if edges is None or edges is False else _read_edges(edges, shown),
        legend,
        None if style.get("picker") else max_points,  # a pick's index must be its row
        {
            key: by_name(value, names, key) if hasattr(value, "iloc") else value
            for key, value in style.items()
        },
    )


def looks_of(maps: list[Coordinates], color: Data, **options: Any) -> list[Look]:
    """With ``edges=True``, each map shows its own graph, or else the first that there is."""
    with_graphs = [at for at, shown in enumerate(maps) if _own_graph(shown) is not None]
    looks = [look_of(maps[min(with_graphs, default=0)], color, **options)] * len(maps)
    if options.get("edges") is True:
        for at in with_graphs[1:]:
            looks[at] = replace(looks[at], edges=_read_edges(True, maps[at]))
    return looks


def _own_graph(shown: Coordinates) -> sp.csr_array | None:
    return shown.model._model.graph if isinstance(shown.model, MDS | Isomap) else None


def _read_shapes(marker: Data, n: int, names: Labels | None) -> Classes | None:
    """None for what Matplotlib takes as one marker: a name, a tuple, a path or its vertices."""
    is_column = not isinstance(marker, tuple) and len(np.shape(as_entries(marker))) == 1
    if not (isinstance(marker, Mapping) or is_column):
        return None
    column = read_column(marker, n, names, "marker")
    factor = column.factor()
    shapes = as_classes(factor, column.title, len(factor.levels))
    if len(shapes.names) > len(SHAPES):
        raise ValueError(
            f"marker has {len(shapes.names)} classes, and only {len(SHAPES)} shapes can be told "
            "apart. Merge some, or show them by color."
        )
    return shapes


def _read_labels(labels: Data, n: int, names: Labels | None) -> dict[int, str]:
    if labels is None or labels is False:
        return {}
    optional("textalloc", "plot")
    if labels is True and names is None:
        raise ValueError("labels=True shows the points' names, but they have none.")
    entries = read_column(names if labels is True else labels, n, names, "labels").entries.tolist()
    return {k: str(text) for k, text in enumerate(entries) if not is_missing(text) and text != ""}


def _read_edges(edges: Any, shown: Coordinates) -> np.ndarray:
    """Each edge once, and no loops."""
    n, names = len(shown.points), shown.sample_names
    if edges is True:
        graph = _own_graph(shown)
        if graph is None:
            raise ValueError(
                "edges=True draws the graph_ of an Isomap, or the graph that an MDS has laid out. "
                "Pass the graph itself."
            )
        own = getattr(shown.model, "sample_names_", None)
        edges = Input(graph, "edges", columns=own, index=own)
    is_graph = isinstance(edges, Input) or is_instance(edges, "networkx", "Graph")
    shape = (n, n) if is_graph or sp.issparse(edges) else np.shape(edges)
    if shape != (n, n) and (shape == (0,) or shape[1:] in ((2,), (3,))):  # a third is the length
        pairs = _edges_of_list(as_entries(edges).reshape(-1, shape[-1] or 2)[:, :2], n, names)
    else:
        pairs = _edges_of_matrix(read(edges, "edges", graph=True), n, names)
    pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]].astype(np.int64), axis=1)
    return np.column_stack(np.divmod(np.unique(pairs[:, 0] * n + pairs[:, 1]), n))


def _edges_of_matrix(graph: Input, n: int, names: Labels | None) -> np.ndarray:
    matrix: Any = graph.values if graph.sparse else as_entries(graph.values)
    if len(graph.shape) == 2 and (order := match(graph.index, names, "edges")) is not None:
        columns = match(graph.columns, names, "edges")
        matrix = matrix[order][:, order if columns is None else columns]
    if matrix.shape != (n, n):
        raise ValueError(
            f"edges must be pairs of points, or a graph of {n} vertices; got shape {graph.shape}."
        )
    # In a sparse matrix a stored zero is an edge, between equal points.
    ends = (
        matrix.tocoo().coords if graph.sparse else np.nonzero(np.isfinite(matrix) & (matrix != 0))
    )
    return np.column_stack(ends)


def _edges_of_list(pairs: np.ndarray, n: int, names: Labels | None) -> np.ndarray:
    """Of names or of row numbers. Numbers are names if the points' names are numbers."""
    ends = np.array(pairs.ravel().tolist())
    if ends.dtype.kind == "f" and all(map(float.is_integer, ends)):  # beside their lengths
        ends = ends.astype(np.int64)
    own = own_names(names)
    if own is not None and (ends.dtype.kind not in "iu" or np.array(list(own)).dtype.kind in "iu"):
        distinct, codes = np.unique(ends, return_inverse=True)
        rows = positions_in(own, distinct, "The map")
        return (codes if rows is None else rows[codes]).reshape(-1, 2)
    if ends.size and (ends.dtype.kind not in "iu" or ends.min() < 0 or ends.max() >= n):
        raise ValueError(f"edges must hold the points' names, or row numbers from 0 to {n - 1}.")
    return ends.reshape(-1, 2)
