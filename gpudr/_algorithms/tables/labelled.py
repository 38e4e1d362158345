"""A labelled table is read by its labels, so that its rows and columns come in one order."""

from dataclasses import replace
from typing import Any, Literal

import narwhals as nw
import numpy as np

from gpudr._algorithms.tables.pair_lists import PairList, as_pair_list, numbered, without_repeats
from gpudr._kernels.csr import Graph, holds_every_edge
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.inputs.frames import collected, is_frame
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.names import Labels, as_array, as_text, own_names, positions_in
from gpudr._runtime.inputs.read import check_rows, read
from gpudr._runtime.inputs.sparse import from_edges
from gpudr._runtime.memory import require_if_large

# A graph may be sparse, and so may a list that leaves pairs out. Only a directed one is asymmetric.
# A kernel's diagonal is not zero.
TableKind = Literal["distances", "kernel", "graph", "directed graph"]

_DIAGONAL_ERROR = 1e-3  # of the usual entry


def read_table(X: Data, name: str = "X", kind: TableKind = "distances") -> Input:
    """Square or condensed. Named points come in the order in which their names first appear."""
    X = collected(X)
    is_small_kernel = kind == "kernel" and getattr(X, "shape", None) == (3, 3)
    if pairs := as_pair_list(X, name, not is_small_kernel, "graph" in kind):
        return _from_pairs(pairs, name, kind)
    data = _read_wide(X, name, kind)
    if len(data.shape) == 1 and data.columns is None:
        return replace(data, index=None)  # a Series' labels are not those of points
    if data.index is None or data.columns is None:
        return replace(data, index=data.columns if len(set(data.shape)) == 1 else None)
    rows, columns = as_text(data.index), as_text(data.columns)
    if rows == columns:
        return data
    if set(rows) == set(columns):
        return _by_labels(data, kind)
    is_square = len(rows) == len(columns)
    has_names = data.names is not None or own_names(data.columns) is not None
    if not has_names or set(rows).isdisjoint(columns) or (is_square and _has_zero_diagonal(data)):
        # One side has no names, or has them in another spelling, as R's read.csv leaves them.
        return replace(data, index=data.columns) if data.names is None and is_square else data
    return _by_labels(data, kind)


def read_new_rows(
    X: Data, labels: list[Labels | None], kind: TableKind = "distances", graph: Graph | None = None
) -> Input:
    """Distances from new points, with their columns in the fitted order.

    `labels` are those of the fitted table's columns and of its rows, if spelled otherwise.
    A list has a row for each first name or, if it is that of the fitted `graph`, for each name.
    """
    X = collected(X)
    known = [each for each in labels if each is not None]
    # Three columns of numbers are the distances to three fitted points, if there are three.
    is_wide = bool(known) and getattr(X, "shape", ())[1:] == (len(known[0]),)
    if known and (pairs := as_pair_list(X, "X", not is_wide, "graph" in kind)):
        return _rows_from_pairs(pairs, known[-1], kind, graph)
    data = check_rows(_read_wide(X, "X", kind))
    if not known or data.columns is None:
        return data
    header = set(as_text(data.columns))
    fitted = next((each for each in known if header >= set(as_text(each))), known[0])
    both_named = own_names(fitted) is not None and own_names(data.columns) is not None
    if not both_named and header != set(as_text(fitted)):
        return data
    order = positions_in(data.columns, fitted, "The header of X")
    values = data.values if order is None else data.device.take(data.values, order, axis=1)
    return replace(data, values=values, columns=fitted, frame=None)


def _rows_from_pairs(
    pairs: PairList, fitted: Labels, kind: TableKind, graph: Graph | None
) -> Input:
    first, second, distances = pairs.first, pairs.second, pairs.distances
    if graph is not None and _is_list_of(graph, fitted, pairs):
        first, second = np.c_[first, second].ravel(), np.c_[second, first].ravel()
        distances = distances.repeat(2)
    names, (i,) = numbered(pairs.names[first].tolist())
    columns, (j,) = numbered(pairs.names[second].tolist())
    j = _numbers_among(fitted, columns)[j]
    if kind != "directed graph":  # where the shortest counts
        i, j, distances = without_repeats(i, j, distances, names, as_array(fitted), "X")
    values = _assembled(i, j, distances, (len(names), len(fitted)), kind)
    return Input(values, "X", columns=fitted, index=names)


def _is_list_of(graph: Graph, fitted: Labels, pairs: PairList) -> bool:
    """Names alone cannot tell, since new points may be numbered afresh."""
    if set(as_text(pairs.names)) != set(as_text(fitted)):
        return False
    vertices = _numbers_among(fitted, pairs.names)
    ends = vertices[pairs.first], vertices[pairs.second]
    return holds_every_edge(from_edges(*ends, pairs.distances, graph.shape), graph)


def _numbers_among(fitted: Labels, names: Labels) -> np.ndarray:
    order = positions_in(fitted, names, "The fitted table")
    return np.arange(len(names)) if order is None else order


def _read_wide(X: Any, name: str, kind: TableKind) -> Input:
    """A frame's first column names its rows if it holds names, as in a frame that has no index."""
    if not is_frame(X) or X.shape[1] < 2:
        return read(X, name, graph="graph" in kind)
    first, rest = _split_first_column(X)
    has_names = first.dtype in (nw.String, nw.Categorical)
    if first.dtype.is_integer() and X.shape[1] == X.shape[0] + 1:  # numbers as names
        has_names = set(as_text(first.to_list())) == set(as_text(nw.from_native(rest).columns))
    data = replace(read(rest, name), index=first.to_list()) if has_names else read(X, name)
    if data.sparse and "graph" not in kind:  # unlike a sparse matrix's, its zeros are zeros
        return replace(data, values=data.values.toarray())
    return data


def _split_first_column(X: Any) -> tuple[nw.Series[Any], Any]:
    if nw.dependencies.is_pandas_dataframe(X):
        return nw.from_native(X.iloc[:, 0], series_only=True), X.iloc[:, 1:]
    frame = nw.from_native(X, eager_only=True)
    return frame.get_column(frame.columns[0]), frame.drop(frame.columns[0]).to_native()


def _has_zero_diagonal(data: Input) -> bool:
    """Or an empty one. A pivot has distances there, since its rows and columns are offset."""
    diagonal = np.abs(np.nan_to_num(data.values.diagonal()))
    edges = np.r_[data.values[0, :], data.values[:, 0]] if not data.sparse else data.values.data
    edges = edges[(edges > 0) & (edges < np.inf)]
    return bool(diagonal.max() <= _DIAGONAL_ERROR * (np.median(edges) if len(edges) else 0))


def _by_labels(data: Input, kind: TableKind) -> Input:
    assert data.index is not None
    assert data.columns is not None
    labels = [*data.index, *data.columns]
    names, (numbers,) = numbered(labels)
    rows, columns = numbers[: len(data.index)], numbers[len(data.index) :]
    for side, at in (("rows", rows), ("columns", columns)):
        if (counts := np.bincount(at)).max() > 1:
            raise ValueError(
                f"The {side} of {data.name} repeat the name '{names[counts.argmax()]}'."
            )
    n = len(names)
    if data.sparse:
        entries = data.values.tocoo()
        values = from_edges(rows[entries.row], columns[entries.col], entries.data, (n, n))
    else:
        values = _blank((n, n), data.dtype).T  # so that each column is one run of memory
        values[: len(rows), columns] = data.values  # the rows' names come first, in their order
        if kind != "directed graph":
            _blank_unused_side(values)
    return Input(values, data.name, columns=list(names), index=names)


def _blank_unused_side(values: np.ndarray) -> None:
    """If every pair is on one side only, zeros may fill the other, as they do a triangle."""
    if ((values[0, 1:] > 0) & (values[1:, 0] > 0)).any():  # a full table shows at once
        return
    filled = values > 0
    if not np.triu(filled & filled.T, 1).any():
        values[filled.T & (values == 0)] = np.nan


def _from_pairs(pairs: PairList, name: str, kind: TableKind) -> Input:
    names, i, j = pairs.names, pairs.first, pairs.second
    n = len(names)
    if kind == "directed graph":
        values = from_edges(i, j, pairs.distances, (n, n))
    else:
        low, high = np.minimum(i, j), np.maximum(i, j)
        i, j, distances = without_repeats(low, high, pairs.distances, names, names, name)
        apart = i != j
        is_complete = np.count_nonzero(apart) == n * (n - 1) // 2
        i, j = np.r_[i, j[apart]], np.r_[j, i[apart]]
        distances = np.r_[distances, distances[apart]]
        values = _assembled(i, j, distances, (n, n), "distances" if is_complete else kind)
    if isinstance(values, np.ndarray) and kind != "kernel":
        np.fill_diagonal(values, np.nan_to_num(values.diagonal()))
    return Input(values, name, columns=list(names), index=names)


def _assembled(
    i: np.ndarray, j: np.ndarray, distances: np.ndarray, shape: tuple[int, int], kind: TableKind
) -> Any:
    if "graph" in kind:
        is_edge = distances != np.inf
        return from_edges(i[is_edge], j[is_edge], distances[is_edge], shape)
    values = _blank(shape, distances.dtype)
    values[i, j] = distances
    return values


def _blank(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    table = f"A table of {shape[0]:,} x {shape[1]:,} named points"
    instead = "Use fewer points or, if most pairs are absent, Isomap"
    require_if_large(shape[0] * shape[1] * dtype.itemsize, HOST, table, instead)
    return np.full(shape, np.nan, dtype)
