"""The one validation layer: from data as people hold it to an array of real numbers."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import array_api_compat as compat
import narwhals as nw
import numpy as np
import scipy.sparse as sp

from gpudr._runtime.devices.device import device_of, dtype_of, to_host
from gpudr._runtime.inputs import foreign
from gpudr._runtime.inputs.frames import collected, is_frame, read_frame
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.names import as_text
from gpudr._runtime.inputs.sparse import canonical, from_networkx
from gpudr._runtime.warn import warn

_DLPACK_HOST = (1, 3)  # plain and pinned host memory
_SAMPLED_SIDE = 256  # of the part of a square array that shows whether it is a table of distances
_SYMMETRY_ERROR = 1e-3  # relative, for that purpose


class UnreadableError(TypeError, ValueError):
    """An argument of a kind that holds no array."""


def read(X: Data, name: str = "X", *, lazy: bool = False, graph: bool = False) -> Input:
    """Any array, frame or nested list of real numbers. Masked and null entries become NaN.

    A sparse matrix's repeated entries are summed, but a `graph` keeps the shortest.
    """
    return X if isinstance(X, Input) else _checked(_view(X, name, lazy, graph))


def is_instance(X: Data, package: str, kind: str) -> bool:
    """Without importing the package, which an instance of its class has already done."""
    return package in sys.modules and isinstance(X, getattr(sys.modules[package], kind))


def _view(X: Any, name: str, lazy: bool, graph: bool) -> Input:
    if type(X) is np.ndarray:
        return Input(X, name)
    if sp.issparse(X):
        return Input(canonical(X, name, graph), name)
    if type(X).__module__.startswith("cupyx.scipy.sparse"):
        return Input(canonical(X.get(), name, graph), name, device_of(X.data))
    if isinstance(X, np.ma.MaskedArray):
        data = read(X.data, name)
        if not np.ma.is_masked(X):
            return data
        return replace(data, values=np.where(X.mask, data.dtype.type("nan"), data.values))
    if compat.is_dask_array(X):
        if lazy and np.isnan(X.shape[1:]).any():  # columns that a lazy mask has chosen
            X = X.copy().compute_chunk_sizes()
        return Input(X, name) if lazy else _view(X.compute(), name, lazy, graph)
    if foreign.is_foreign(X):
        values, hand_back = foreign.view(X)
        return Input(values, name, device_of(values), hand_back)
    if not device_of(X).is_host:
        return Input(X, name, device_of(X))
    X = collected(X)
    return _view_labelled(X, name, lazy, graph) or _view_by_protocol(X, name)


def _view_labelled(X: Any, name: str, lazy: bool, graph: bool) -> Input | None:
    if is_frame(X):
        return read_frame(X, name)
    if nw.dependencies.is_pandas_series(X):
        column = read_frame(X.to_frame(), name)
        values = column.values.toarray() if column.sparse else column.values
        return Input(values[:, 0], name, index=X.index)
    if is_instance(X, "xarray", "DataArray") and X.ndim in (1, 2):
        return _view(X.to_pandas(), name, lazy, graph)
    if is_instance(X, "anndata", "AnnData"):
        matrix = (X.to_memory() if X.isbacked else X).X
        header = sys.modules["pandas"].DataFrame(columns=X.var_names)
        data = _view(matrix, f"{name}.X", lazy, graph)
        return replace(data, columns=list(X.var_names), index=X.obs_names, frame=header)
    if type(X).__module__.startswith("skbio.stats.distance"):
        return Input(X.data, name, columns=X.ids, index=X.ids)
    if is_instance(X, "networkx", "Graph"):
        if not graph:
            raise UnreadableError(
                f"{name} is a graph. Use MDS(metric='shortest_path') or "
                "Isomap(metric='precomputed', n_neighbors=None), or pass its path lengths, "
                f"gpudr.shortest_path({name}), with metric='precomputed'."
            )
        return from_networkx(X, name)
    return None


def _view_by_protocol(X: Any, name: str) -> Input:
    has_dlpack = hasattr(X, "__dlpack__") and not hasattr(X, "__array__")
    if has_dlpack and X.__dlpack_device__()[0] in _DLPACK_HOST:
        return Input(np.from_dlpack(X), name)
    if has_dlpack or hasattr(X, "__cuda_array_interface__"):
        import cupy

        values = cupy.from_dlpack(X) if has_dlpack else cupy.asarray(X)
        return Input(values, name, device_of(values))
    if isinstance(X, str | bytes | os.PathLike):
        raise UnreadableError(
            f"{name} is a path or text, but gpudr reads no files. Load the file first, as with "
            "pandas.read_csv(path, index_col=0) or numpy.load(path)."
        )
    # NumPy would walk through anything that has a length, which can take for ever.
    is_array = hasattr(X, "__array__") or hasattr(X, "__array_interface__")
    if not (is_array or isinstance(X, Sequence | Number)):
        raise UnreadableError(
            f"{name} is of type {type(X).__name__}. Accepted are arrays (NumPy, CuPy, PyTorch, "
            "JAX, Dask, or any with DLPack or __cuda_array_interface__), nested lists, sparse "
            "matrices, data frames, AnnData, scikit-bio's DistanceMatrix and networkx graphs."
        )
    try:
        return Input(np.asarray(X), name)
    except ValueError as error:
        if "inhomogeneous" in str(error):
            raise ValueError(f"The rows of {name} differ in length.") from error
        raise


def read_points(X: Data, name: str = "X", *, min_rows: int = 1, lazy: bool = False) -> Input:
    """One row of features for each point. The caller checks that they are finite."""
    data = read(X, name, lazy=lazy)
    _check_not_distances(data)
    return check_rows(data, min_rows)


def check_rows(data: Input, min_rows: int = 1) -> Input:
    shape = data.shape
    name = data.name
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


def read_dense(X: Data, name: str) -> Input:
    """A dense, finite table, such as an embedding."""
    data = check_rows(read(X, name))
    if data.sparse:
        data = replace(data, values=data.device.asarray(data.values.toarray()))
    data.check_finite()
    return data


def _check_not_distances(data: Input) -> None:
    # scikit-bio's matrices share one tuple of names between rows and columns.
    is_declared = data.index is not None and data.index is data.columns
    if not (is_declared or _looks_like_distances(data)):
        return
    problem = (
        f"{data.name} is a table of distances, but its rows would be taken for features. Use "
        "ClassicalMDS, MDS or Isomap, and pass metric='precomputed'."
    )
    has_equal_labels = data.names is not None and set(as_text(data.names)) == set(
        as_text(data.columns or ())
    )
    if is_declared or has_equal_labels:
        raise ValueError(f"{problem} If its rows are features after all, pass a bare array.")
    warn(problem.replace(" is a table", " looks like a table").replace("would be", "are"))


def _looks_like_distances(data: Input) -> bool:
    """Square, symmetric and zero on the diagonal, judged by some of its points."""
    n = data.shape[0] if data.shape else 0
    if data.shape != (n, n) or n < 3 or data.sparse or data.lazy:
        return False
    rows = columns = np.arange(0, n, -(-n // _SAMPLED_SIDE))
    if data.names is not None and data.columns is not None:  # the columns may be in another order
        position = {label: at for at, label in enumerate(as_text(data.columns))}
        columns = np.array([position.get(str(data.names[row]), row) for row in rows])
    with data.device.current():
        sample = data.device.take(data.device.take(data.values, rows), columns, axis=1)
    sample = np.nan_to_num(to_host(sample).astype(np.float64), nan=0, posinf=0)
    rounding = _SYMMETRY_ERROR * np.median(sample[sample > 0]) if (sample > 0).any() else -1
    with np.errstate(over="ignore"):
        is_symmetric = (np.abs(sample - sample.T) <= rounding + _SYMMETRY_ERROR * sample).all()
    return bool(is_symmetric and sample.min() >= -rounding and sample.diagonal().max() <= rounding)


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


def _text_message(data: Input, value: object, position: tuple[int, ...]) -> str:
    return (
        f"{data.name} holds {value!r} at {data.where(*position)}, but real numbers are needed. "
        "Drop or encode that column."
    )
