"""An argument after it has been read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, TypeAlias

import array_api_compat as compat
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, Device, dtype_of, to_host
from gpudr._runtime.inputs.names import Labels, match, own_names, quoted
from gpudr._runtime.memory import block_length

# An argument as people hold it: an array of any library, a frame, a nested list. `read` checks it.
Data: TypeAlias = object


@dataclass(frozen=True)
class Input:
    """An argument, viewed without a copy wherever it can be. Its values are not yet cast."""

    values: Array  # dense at `device`, SciPy CSR, or lazy
    name: str
    device: Device = HOST
    wrap: Callable[[Array], Array] | None = None  # from `device` to the caller's library
    columns: Labels | None = None
    index: Labels | None = None  # the rows' labels, which may be mere positions
    frame: object = None  # that has these columns, for scikit-learn's check of their names

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @cached_property
    def dtype(self) -> np.dtype:
        """The dtype of results."""
        given = dtype_of(self.values)
        return np.dtype(np.float32 if given.kind == "f" and given.itemsize == 4 else np.float64)

    @cached_property
    def sparse(self) -> bool:
        return sp.issparse(self.values)

    @cached_property
    def lazy(self) -> bool:
        return compat.is_dask_array(self.values)

    def restore(self, result: Array, dtype: DTypeLike | None = None) -> Array:
        """`result` as the kind of array that came in."""
        result = self.device.asarray(result, dtype or self.dtype)
        return result if self.wrap is None else self.wrap(result)

    @cached_property
    def names(self) -> np.ndarray | None:
        """The rows' own names, if they have any."""
        return own_names(self.index)

    def matched_to(self, names: Labels | None) -> "Input":
        """With its rows in the order of these names, if both sides have names."""
        rows = match(self.index, names, self.name)
        if rows is None:
            return self
        return replace(self, values=self.device.take(self.values, rows), index=names)

    def row_label(self, at: int) -> str:
        return quoted(at if self.index is None else self.index[at])

    def column_label(self, at: int) -> str:
        return quoted(at if self.columns is None else self.columns[at])

    def row(self, at: int) -> str:
        """A row in words, with the caller's label."""
        return f"row {self.row_label(at)}"

    def where(self, *position: int) -> str:
        """An entry in words, with the caller's labels."""
        if len(position) == 1:
            return f"position {position[0]}"
        row, column = position
        return f"{self.row(row)}, column {self.column_label(column)}"

    def check_finite(self) -> None:
        """Name the first NaN or infinity, if there is one."""
        if self.sparse:
            if not np.isfinite(self.values.data).all():
                entries = self.values.tocoo()
                at = np.flatnonzero(~np.isfinite(entries.data))[0]
                self.refuse(entries.data[at], int(entries.row[at]), int(entries.col[at]))
        elif dtype_of(self.values).kind == "f":
            xp = self.device.xp
            for rows in slices(self.shape[0], block_length(self.device, 8 * self.shape[1])):
                with self.device.current():
                    finite = bool(xp.all(xp.isfinite(self.values[rows, :])))
                if not finite:
                    block = to_host(self.values[rows, :])
                    row, column = map(int, np.argwhere(~np.isfinite(block))[0])
                    self.refuse(block[row, column], rows.start + row, column)

    def refuse(self, value: float, *position: int) -> NoReturn:
        what = "NaN (a missing value)" if np.isnan(value) else "infinity"
        raise ValueError(
            f"Input {self.name} contains {what} at {self.where(*position)}. "
            "Drop or impute such values first."
        )


_subject: ContextVar[Input | None] = ContextVar("gpudr_subject", default=None)


@contextmanager
def naming_rows_of(data: Input) -> Iterator[None]:
    """Lets the algorithms, which know points only by position, name them in their messages."""
    token = _subject.set(data)
    try:
        yield
    finally:
        _subject.reset(token)


def row_label(at: int, n: int) -> str:
    """The caller's label of one of `n` points. Those of a sample have only their positions."""
    data = _subject.get()
    return data.row_label(at) if data and data.shape[0] == n else str(at)
