"""What is known of the points besides their features: columns of numbers or of classes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.frames import collected, is_frame
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.names import Labels, match, positions_in
from gpudr._runtime.inputs.read import read


class Factor(NamedTuple):
    """Classes, in the order of a categorical column's categories and else in natural order."""

    levels: list[Any]
    codes: np.ndarray  # positions in `levels`, or -1 where missing


@dataclass(frozen=True)
class Column:
    """An entry of any type for each point, on the host."""

    entries: np.ndarray
    title: str | None = None
    categories: Sequence[object] | None = None

    @cached_property
    def is_numeric(self) -> bool:
        """Booleans and categoricals are not."""
        if self.categories is not None or self.entries.dtype.kind not in "iufO":
            return False
        if self.entries.dtype.kind != "O":
            return True
        known = (entry for entry in self.entries if not is_missing(entry))
        return all(isinstance(entry, Real) and not isinstance(entry, bool) for entry in known)

    def numbers(self, owner: str) -> np.ndarray:
        return HOST.asarray(read(self.entries, owner).values, np.float64)

    def factor(self) -> Factor:
        if self.entries.dtype.kind == "O":
            seen: dict[object, int] = {}
            codes = np.array([seen.setdefault(entry, len(seen)) for entry in self.entries])
            found = list(seen)
        else:
            distinct, codes = np.unique(self.entries, return_inverse=True)
            found = list(distinct) if distinct.dtype.kind in "mM" else distinct.tolist()
        known = [k for k, item in enumerate(found) if not is_missing(item)]
        if self.categories is None:
            known.sort(key=lambda k: _natural(found[k]))
        else:
            rank = {item: k for k, item in enumerate(self.categories)}
            known.sort(key=lambda k: rank[found[k]])
        renumbered = np.full(len(found), -1)
        renumbered[known] = np.arange(len(known))
        return Factor([found[k] for k in known], renumbered[codes])


def is_missing(value: object) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _natural(name: object) -> tuple[int, Any]:
    """A key that puts numbers first, and "type 2" before "type 10"."""
    if isinstance(name, Real):
        return 0, name
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def by_name(values: Any, names: Labels | None, owner: str) -> Data:
    """pandas rows, or a dictionary from name to value, in the order of the points' names."""
    if isinstance(values, Mapping):
        if names is None:
            raise ValueError(f"{owner} gives values by name, but the points have no names.")
        entries = list(values.values())
        order = positions_in(list(values), names, owner)
        return entries if order is None else [entries[at] for at in order]
    order = match(values.index, names, owner) if hasattr(values, "iloc") else None
    return values if order is None else values.iloc[order]


def as_entries(values: Data) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # As objects, or NumPy would turn NaN among words into a word.
    return np.array(values, object) if isinstance(values, list | tuple) else to_host(values)


def read_column(values: Data, n: int, names: Labels | None, owner: str) -> Column:
    values = by_name(values, names, owner)
    entries = as_entries(values)
    if entries.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{owner} must have an entry for each of {n} points; got shape {entries.shape}."
        )
    title = getattr(values, "name", None)
    dtype: Any = getattr(values, "dtype", None)
    is_categorical = type(dtype).__name__ in ("CategoricalDtype", "Enum")  # pandas, polars
    return Column(
        entries.reshape(n),
        None if title in (None, "") else str(title),
        list(dtype.categories) if is_categorical else None,
    )


def read_columns(table: Any, n: int, names: Labels | None, owner: str) -> list[Column]:
    """Of a frame or of a dictionary of columns; or else the one column that `table` is."""
    if nw.dependencies.is_pandas_dataframe(table):
        table = by_name(table, names, owner)
        named, names = table.items(), None
    elif is_frame(table):
        named = ((each.name, each.to_native()) for each in nw.from_native(table).iter_columns())
    elif isinstance(table, Mapping) and all(np.shape(each) for each in table.values()):
        named = table.items()
    else:
        return [read_column(table, n, names, owner)]
    return [
        replace(read_column(values, n, names, f"{owner}[{title!r}]"), title=str(title))
        for title, values in named
    ]


def read_variables(
    table: Data, n: int, names: Labels | None, owner: str
) -> tuple[Input, dict[str, Factor]]:
    """The numeric columns, which are finite, and the categorical ones, which are complete."""
    table = collected(table)
    factors: dict[str, Factor] = {}
    if isinstance(table, Mapping) or is_frame(table) or len(np.shape(table)) == 1:
        columns = read_columns(table, n, names, owner)
        numeric = [column for column in columns if column.is_numeric]
        for column in (each for each in columns if not each.is_numeric):
            if column.title in factors:
                raise ValueError(f"The columns of {owner} repeat the name {column.title!r}.")
            factors[column.title or "0"] = column.factor()
        values = np.reshape([column.numbers(owner) for column in numeric], (len(numeric), n)).T
        data = Input(values, owner, columns=[each.title or "0" for each in numeric], index=names)
    else:
        data = read_rows(table, n, names, owner)
    data.check_finite()
    for title, factor in factors.items():
        if factor.codes.min() < 0:
            replace(data, columns=[title]).refuse(np.nan, int(factor.codes.argmin()), 0)
    return data, factors


def read_rows(table: Data, n: int, names: Labels | None, owner: str) -> Input:
    """A row of numbers for each point."""
    data = read(table, owner).matched_to(names)
    if len(data.shape) != 2 or data.shape[0] != n:
        raise ValueError(f"{owner} must have a row for each of {n} points; got shape {data.shape}.")
    return data
