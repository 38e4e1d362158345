"""The one validation layer: from data as people hold it to an array of real numbers."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
import scipy.sparse as sp

from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, dtype_of, to_host
from gpudr._runtime.inputs import foreign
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
    columns: list[Any] | None = None
    index: list[Any] | None = None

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

    def restore(self, result: Array, dtype: Any = None) -> Array:
        """`result` as the kind of array that came in."""
        result = self.device.asarray(result, dtype or self.dtype)
        return result if self.wrap is None else self.wrap(result)

    def where(self, *position: int) -> str:
        """A position in words, with the caller's labels."""
        if len(position) == 1:
            return f"position {position[0]}"
        row, column = position
        if self.index is not None:
            row = self.index[row]
        if self.columns is not None:
            column = self.columns[column]
        return f"row {row!r}, column {column!r}"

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

    def refuse(self, value: float, *position: int) -> None:
        what = "NaN (a missing value)" if np.isnan(value) else "infinity"
        raise ValueError(
            f"Input {self.name} contains {what} at {self.where(*position)}. "
            "Drop or impute such values first."
        )


def read(X: Any, name: str = "X", *, lazy: bool = False, graph: bool = False) -> Input:
    """Any array, frame or nested list of real numbers. Masked and null entries become NaN.

    A sparse matrix's repeated entries are summed, but a `graph` keeps the shortest.
    """
    if isinstance(X, Input):
        return X
    if type(X) is np.ndarray:
        return _checked(Input(X, name))
    if type(X).__module__.startswith("cupyx.scipy.sparse"):
        return replace(read(X.get(), name, graph=graph), device=device_of(X.data))
    if sp.issparse(X):
        return _checked(Input(_canonical(X, name, graph), name))
    if hasattr(X, "columns") and hasattr(X, "dtypes"):
        return _frame(X, name)
    if compat.is_dask_array(X):
        if lazy and np.isnan(X.shape[1:]).any():  # columns that a lazy mask has chosen
            X = X.copy().compute_chunk_sizes()
        return _checked(Input(X, name)) if lazy else read(X.compute(), name)
    if isinstance(X, np.ma.MaskedArray):
        data = read(X.data, name)
        if np.ma.is_masked(X):
            data = replace(data, values=np.where(X.mask, data.dtype.type("nan"), data.values))
        return data
    if foreign.is_foreign(X):
        values, hand_back = foreign.view(X)
        return _checked(Input(values, name, device_of(values), hand_back))
    if not (input_device := device_of(X)).is_host:
        return _checked(Input(X, name, input_device))
    try:
        return _checked(Input(np.asarray(X), name))
    except ValueError as error:
        if "inhomogeneous" in str(error):
            raise ValueError(f"The rows of {name} differ in length.") from error
        raise


def read_points(X: Any, name: str = "X", *, min_rows: int = 1, lazy: bool = False) -> Input:
    """A table with one row for each point. The caller checks that it is finite."""
    data = read(X, name, lazy=lazy)
    shape = data.shape
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array for {name}, got shape {shape}. Reshape your data to "
            "(n_samples, n_features): reshape(-1, 1) for one feature, reshape(1, -1) for one "
            "sample, reshape(n_samples, -1) for images."
        )
    for count, noun, least in ((shape[0], "sample", min_rows), (shape[1], "feature", 1)):
        if count < least:
            raise ValueError(
                f"Found array with {count} {noun}(s) (shape={shape}) while a minimum of {least} "
                "is required."
            )
    return data


def read_dense(X: Any, name: str) -> Input:
    """A dense, finite table, such as an embedding."""
    data = read_points(X, name)
    if data.sparse:
        data = replace(data, values=data.device.asarray(data.values.toarray()))
    data.check_finite()
    return data


def check_labels(given: list[Any] | None, expected: list[Any] | None, what: str) -> None:
    """Refuse labels that show the data to be in another order, or to be other data."""
    if given is None or expected is None or len(given) != len(expected):
        return
    given, expected = list(map(str, given)), list(map(str, expected))
    unlabelled = list(map(str, range(len(given)))) in (given, expected)
    if given != expected and (not unlabelled or sorted(given) == sorted(expected)):
        at = next(i for i in range(len(given)) if given[i] != expected[i])
        raise ValueError(
            f"{what}: position {at} has the label {given[at]} where {expected[at]} is expected. "
            "Put the labels in the same order."
        )


def _canonical(X: Any, name: str, graph: bool) -> Any:
    """CSR with sorted indices and no repeated entry, leaving the caller's matrix as it is."""
    if X.ndim != 2:
        return X.toarray()
    if X.format in ("csr", "csc", "bsr"):
        try:  # SciPy's constructors do not look at the indices, and kernels trust them
            copy.copy(X).check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"{name} is a malformed sparse matrix: {error}.") from None
    X = sp.csr_array(X)
    if X.has_canonical_format:
        return X
    X = X.sorted_indices()
    if graph:
        _keep_shortest(X)
    X.sum_duplicates()
    return X


def _keep_shortest(X: sp.csr_array) -> None:
    """Of parallel edges, the first becomes the shortest and the rest zero, ready to be summed."""
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    is_new = (np.diff(rows, prepend=-1) != 0) | (np.diff(X.indices, prepend=-1) != 0)
    shortest = np.fmin.reduceat(X.data, np.flatnonzero(is_new))
    X.data[:] = 0
    X.data[is_new] = shortest


def _frame(X: Any, name: str) -> Input:
    columns, dtypes, pandas = list(X.columns), list(X.dtypes), hasattr(X, "iloc")
    kinds = set(dtypes)
    for dtype in kinds:
        # pandas' object columns may hold numbers, so `_checked` looks at their entries.
        numeric = dtype.kind in "biuf" if pandas else dtype.is_numeric()
        if not numeric and str(dtype) not in ("object", "Boolean"):
            raise ValueError(
                f"Column {columns[dtypes.index(dtype)]!r} of {name} has dtype {dtype}, but real "
                "numbers are needed. Drop or encode it, or make it the index if it names rows."
            )
    names = {str(dtype).lower() for dtype in kinds}
    uniform = len(kinds) == 1 and isinstance(dtypes[0], np.dtype)
    if pandas and not uniform and "object" not in names:
        values = X.to_numpy(np.float32 if names == {"float32"} else np.float64, na_value=np.nan)
    else:
        values = X.to_numpy()
    square = pandas and len(X) == len(columns)
    return _checked(Input(values, name, columns=columns, index=list(X.index) if square else None))


def _checked(data: Input) -> Input:
    """Refuse whatever is not real numbers."""
    dtype = dtype_of(data.values)
    kind = dtype.kind
    if kind == "c":
        raise ValueError(
            f"Complex data not supported: {data.name} has dtype {dtype}. Pass the real and "
            "imaginary parts as separate columns."
        )
    if kind == "O" and data.values.ndim in (1, 2):
        return replace(data, values=_from_objects(data))
    if kind in "US" and data.values.ndim in (1, 2):  # one word turns a whole list into text
        for position, value in np.ndenumerate(data.values):
            if not value.lstrip("+-" if kind == "U" else b"+-")[:1].isdigit():
                raise ValueError(_text_message(data, value.item(), position))
    if kind not in "biuf":
        raise ValueError(f"{data.name} must be an array of real numbers, but has dtype {dtype}.")
    return data


def _from_objects(data: Input) -> np.ndarray:
    numbers = np.empty(data.shape)
    for position, value in np.ndenumerate(data.values):
        if isinstance(value, str | bytes | complex):
            raise ValueError(_text_message(data, value, position))
        if value is None or (not isinstance(value, Number) and str(value) == "<NA>"):
            value = np.nan
        try:
            numbers[position] = float(value)
        except TypeError as error:
            raise TypeError(f"{data.name}, {data.where(*position)}: {error}") from None
    return numbers


def _text_message(data: Input, value: Any, position: tuple[int, ...]) -> str:
    return (
        f"{data.name} holds {value!r} at {data.where(*position)}, but real numbers are needed. "
        "Drop or encode that column."
    )
