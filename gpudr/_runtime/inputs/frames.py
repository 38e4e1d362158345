"""Data frames of every library, through narwhals."""

import sys
from dataclasses import replace
from typing import Any, NoReturn

import narwhals as nw
import numpy as np

from gpudr._runtime.config import setting
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.sparse import canonical


def is_frame(X: Data) -> bool:
    if nw.dependencies.is_pandas_dataframe(X):  # narwhals refuses repeated column names
        return True
    return isinstance(nw.from_native(X, pass_through=True), nw.DataFrame)


def collected(X: Any) -> Any:
    """A lazy frame is computed. Anything else comes back as it is."""
    if hasattr(X, "__dask_graph__"):
        return X.compute(scheduler=setting("client"))
    if nw.dependencies.is_pandas_dataframe(X):
        return X
    frame = nw.from_native(X, pass_through=True)
    return frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else X


def is_number(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def read_frame(X: Any, name: str) -> Input:
    """Null entries become NaN."""
    if nw.dependencies.is_pandas_dataframe(X):
        return _read_pandas(X, name)
    frame = nw.from_native(X, eager_only=True)
    for column, dtype in frame.schema.items():
        if not is_number(dtype):
            _refuse_column(name, column, dtype)
    is_single = set(frame.schema.dtypes()) == {nw.Float32}
    values = frame.select(nw.all().cast(nw.Float32 if is_single else nw.Float64)).to_numpy()
    return Input(values, name, columns=frame.columns, index=nw.maybe_get_index(frame), frame=X)


def _read_pandas(X: Any, name: str) -> Input:
    """pandas alone has sparse and object columns, and one block to view without a copy."""
    dtypes = set(X.dtypes)
    for dtype in dtypes:
        # Object columns may hold numbers, so their entries are looked at later.
        if dtype.kind not in "biuf" and not _is_object(dtype):
            _refuse_column(name, X.columns[list(X.dtypes).index(dtype)], dtype)
    data = Input(None, name, columns=list(X.columns), index=X.index, frame=X)
    pandas = sys.modules["pandas"]
    is_single = all(dtype.type is np.float32 for dtype in dtypes)
    floats = np.float32 if is_single else np.float64
    fills = [dtype.fill_value for dtype in dtypes if isinstance(dtype, pandas.SparseDtype)]
    if any(pandas.isna(fill) for fill in fills) and X.isna().any(axis=None):
        raise ValueError(
            f"{name} is a sparse frame whose empty entries stand for NaN. If they are zeros, pass "
            f"{name}.fillna(0); if they are missing, drop or impute them."
        )
    if fills and all(fill == 0 for fill in fills):
        matrix = X.astype(pandas.SparseDtype(floats, 0)).sparse.to_coo()
        return replace(data, values=canonical(matrix, name, graph=False))
    is_plain = len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype)
    if is_plain or any(map(_is_object, dtypes)):
        return replace(data, values=X.to_numpy())
    return replace(data, values=X.to_numpy(floats, na_value=np.nan))


def _is_object(dtype: object) -> bool:
    return dtype == np.dtype(object)


def _refuse_column(name: str, column: object, dtype: object) -> NoReturn:
    raise ValueError(
        f"Column {column!r} of {name} has dtype {dtype}, but real numbers are needed. Drop or "
        "encode it, or make it the index if it names rows."
    )
