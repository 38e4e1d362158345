"""Lists of (name, name, distance), read in time and memory that are linear in their length."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import narwhals as nw
import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.tables.agreement import LISTED_PAIRS, Rounding, refuse_disagreements
from gpudr._runtime.inputs.frames import is_frame, is_number
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.inputs.metadata import is_missing
from gpudr._runtime.inputs.names import as_array, own_names, quoted
from gpudr._runtime.inputs.read import read

_SAMPLED = 1024  # distances, from which their rounding is judged
_MOST_COLUMNS = 32  # of a frame that may have been meant as a list of pairs


@dataclass(frozen=True)
class PairList:
    """Pair e is at `distances[e]` from ``names[first[e]]`` to ``names[second[e]]``."""

    names: np.ndarray
    first: np.ndarray
    second: np.ndarray
    distances: np.ndarray


def as_pair_list(X: Any, name: str, numbers_as_names: bool, graph: bool) -> PairList | None:
    """None unless `X` holds rows of two names and a distance, or is indexed by two names."""
    if isinstance(X, list) and X and isinstance(X[0], tuple | list) and _is_named_pair(X[0]):
        first, second, *rest = map(list, zip(*X, strict=True))
        distances = rest[0] if rest else _unit_lengths(len(X), name, graph)
        return _pair_list(first, second, distances, name)
    is_series = nw.dependencies.is_pandas_series(X)
    if is_series or (nw.dependencies.is_pandas_dataframe(X) and X.shape[1] == 1):
        labels = X.index
        if len(labels) and isinstance(labels[0], tuple) and len(labels[0]) == 2:
            if labels.nlevels == 1:
                labels = sys.modules["pandas"].MultiIndex.from_tuples(labels)
            first, second = (labels.get_level_values(level).tolist() for level in (0, 1))
            return _pair_list(first, second, X, name)
        if is_series and len(labels) and isinstance(labels[0], str):
            raise ValueError(
                f"{name} has one label for each distance, which does not tell its two points. "
                "Index it by two names, or pass a bare array in scipy.spatial.distance's order."
            )
    if not is_frame(X) or not 2 <= X.shape[1] <= _MOST_COLUMNS:
        return None
    frame = nw.from_native(_with_distinct_columns(X), eager_only=True)
    if frame.shape[1] == 2:  # numbers may be points, or a table of two
        numbers_as_names = numbers_as_names and graph and len(frame) != 2
    names = _name_columns(frame, name, numbers_as_names)
    if names is None:
        return None
    first, second = (frame.get_column(column).to_list() for column in names)
    if frame.shape[1] == 2:
        return _pair_list(first, second, _unit_lengths(len(frame), name, graph), name)
    return _pair_list(first, second, frame.drop(names).to_native(), name)


def _pair_list(first: list[object], second: list[object], distances: Data, name: str) -> PairList:
    names, (i, j) = numbered(first, second)
    is_nameless = np.fromiter(map(is_missing, names), bool, len(names))
    if is_nameless.any():
        row = (is_nameless[i] | is_nameless[j]).argmax()
        raise ValueError(f"{name} has a pair without a name, in row {row}.")
    data = read(distances, name)
    return PairList(names, i, j, np.asarray(data.values, data.dtype).ravel())


def _is_named_pair(row: Sequence[object]) -> bool:
    return len(row) in (2, 3) and isinstance(row[0], str) and isinstance(row[1], str)


def _unit_lengths(count: int, name: str, graph: bool) -> np.ndarray:
    if not graph:
        raise ValueError(
            f"{name} lists pairs without distances. Add those as a third column or, for the edges "
            "of a graph, use MDS(metric='shortest_path')."
        )
    return np.ones(count)


def _with_distinct_columns(X: Any) -> Any:
    if not nw.dependencies.is_pandas_dataframe(X):
        return X
    return X.set_axis([str(at) for at in range(X.shape[1])], axis=1)


def _name_columns(frame: nw.DataFrame[Any], name: str, numbers_as_names: bool) -> list[str] | None:
    schema = frame.schema
    text = [
        column for column, dtype in schema.items() if not is_number(dtype) and dtype != nw.Object
    ]
    if len(text) == 2 and len(schema) > 3:
        raise ValueError(
            f"{name} looks like a list of pairs, but has {len(schema)} columns. Keep three: the "
            "two names and the distance."
        )
    if len(schema) > 3:
        return None
    if len(text) == 2:
        return text
    first_two = schema.names()[:2]
    if text or not numbers_as_names or not all(schema[column].is_integer() for column in first_two):
        return None
    # Numbers as names. A table of whole numbers has named rows, or a zero diagonal.
    if frame.shape == (3, 3) and not np.diagonal(frame.to_numpy()).any():
        return None
    index = own_names(nw.maybe_get_index(frame))
    return None if index is not None and index.dtype.kind not in "iu" else first_two


def numbered(*ends: list[object]) -> tuple[np.ndarray, np.ndarray]:
    """The names in the order in which they first appear, and for each end its names' numbers."""
    seen: dict[object, int] = defaultdict(count().__next__)
    labels = chain.from_iterable(zip(*ends, strict=True))
    codes = np.fromiter(map(seen.__getitem__, labels), np.int64, len(ends) * len(ends[0]))
    by_text: dict[str, object] = {}  # 7 and "7" are one point
    for label in seen:
        by_text.setdefault(str(label), label)
    position = {text: at for at, text in enumerate(by_text)}
    numbers = np.array([position[str(label)] for label in seen], np.int64)
    return as_array(list(by_text.values())), numbers[codes].reshape(-1, len(ends)).T


def without_repeats(
    i: np.ndarray,
    j: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    name: str,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each (i, j) once, at the middle of its entries, which must agree. NaN is no entry."""
    known = np.flatnonzero(~np.isnan(distances))
    keys = (i * len(columns) + j)[known]
    order = np.argsort(keys, kind="stable")
    keys, distances = keys[order], distances[known[order]]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    i, j = np.divmod(keys[starts], len(columns))
    if len(starts) == len(keys):
        return i, j, distances
    low = np.minimum.reduceat(distances, starts)
    high = np.maximum.reduceat(distances, starts)
    differ = np.flatnonzero(low != high)
    rounding = Rounding(distances[evenly(len(distances), _SAMPLED)])
    with np.errstate(all="ignore"):
        wrong = differ[rounding.disagree(low[differ], high[differ], rounding.scale or 1.0)]
    if len(wrong):
        pairs = [
            f"{quoted(rows[i[e]])} and {quoted(columns[j[e]])} have both {low[e]:g} and {high[e]:g}"
            for e in wrong[: LISTED_PAIRS + 1]
        ]
        remedy = "Correct such pairs, or keep one distance for each."
        refuse_disagreements(f"In {name}, {len(wrong):,} pair(s) disagree:", pairs, remedy)
    low[differ] += (high[differ] - low[differ]) / 2
    return i, j, low
