"""Embeddings, labels and variances as the caller gives them, read onto the host."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.read import read, read_dense


def read_coordinates(
    Y: Any, X: Any = None, n: int | None = None, name: str = "Y"
) -> tuple[np.ndarray, list[str]]:
    """An embedding on the host, with a name for each axis."""
    if hasattr(Y, "fit"):
        check_is_fitted(Y)
        if not hasattr(Y, "embedding_") and (X is None or not hasattr(Y, "transform")):
            raise TypeError(
                f"{type(Y).__name__} keeps no embedding. Pass the result of its fit_transform."
            )
        Y = Y.embedding_ if hasattr(Y, "embedding_") else Y.transform(X)
    data = read(Y, name)
    columns = data.columns
    data = read_dense(to_host(data.values)[:, None] if len(data.shape) == 1 else data.values, name)
    if n is not None and data.shape[0] != n:
        raise ValueError(f"X has {n} samples, but {name} has {data.shape[0]}.")
    if columns is None or columns == list(range(len(columns))):
        columns = [f"component {k + 1}" for k in range(data.shape[1])]
    return HOST.asarray(data.values, np.float64), list(map(str, columns))


def read_embeddings(embeddings: Any) -> list[tuple[Any, Any]]:
    if not isinstance(embeddings, Mapping | list | tuple):
        raise TypeError(
            "embeddings must be a dict from title to embedding, or a list of embeddings; got "
            f"{type(embeddings).__name__}."
        )
    if not embeddings:
        raise ValueError("embeddings is empty. Give at least one.")
    if isinstance(embeddings, Mapping):
        return list(embeddings.items())
    return [
        (type(item).__name__ if hasattr(item, "fit") else f"embedding {k + 1}", item)
        for k, item in enumerate(embeddings)
    ]


def read_column(values: Any, n: int, name: str, rgb: bool = False) -> np.ndarray:
    """One entry of any type for each point, on the host."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # As objects, or NumPy would turn NaN among words into a word.
    array = np.array(values, object) if isinstance(values, list | tuple) else to_host(values)
    if array.shape in ((n,), (n, 1)):
        return array.reshape(n)
    if rgb and array.shape in ((n, 3), (n, 4)):
        return array
    raise ValueError(f"{name} must have an entry for each of {n} points; got shape {array.shape}.")


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def read_labels(labels: Any, n: int) -> dict[int, str]:
    entries = () if labels is None else read_column(labels, n, "labels").tolist()
    return {k: str(text) for k, text in enumerate(entries) if not is_missing(text) and text != ""}


def read_by_dimension(model: Any) -> tuple[np.ndarray, str]:
    values, kind = model, ""
    if hasattr(model, "fit"):
        check_is_fitted(model)
        if hasattr(model, "residual_variance"):
            values, kind = model.residual_variance(), "residual variance"
        elif hasattr(model, "explained_variance_ratio_"):
            values, kind = model.explained_variance_ratio_, "explained variance"
        else:
            raise TypeError(
                f"{type(model).__name__} has no variance by dimension. Pass a PCA, ClassicalMDS "
                "or Isomap, or a list such as the stress_ of fits in 1, 2, ... dimensions."
            )
    data = read(values, "model")
    if len(data.shape) != 1 or not data.shape[0]:
        raise ValueError(f"scree needs a value for each dimension; got shape {data.shape}.")
    return HOST.asarray(data.values, np.float64), kind
