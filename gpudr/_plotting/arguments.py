"""Embeddings, labels and variances as the caller gives them, read onto the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.inputs.names import Labels, as_text, match, own_names, positions_in
from gpudr._runtime.inputs.read import read, read_dense


class Coordinates(NamedTuple):
    """An embedding on the host."""

    points: np.ndarray
    axis_names: list[str]
    sample_names: np.ndarray | None


def read_coordinates(
    Y: Any, given: DistanceInput | None = None, name: str = "Y", order: Labels | None = None
) -> Coordinates:
    """In the `order` of these names, if it has names too. An estimator may transform `given`."""
    index = None
    if hasattr(Y, "fit"):
        check_is_fitted(Y)
        if hasattr(Y, "embedding_"):
            Y, index = Y.embedding_, getattr(Y, "sample_names_", None)
        elif given and hasattr(Y, "transform"):
            Y, index = Y.transform(given.argument), given.data.index
        else:
            raise TypeError(
                f"{type(Y).__name__} keeps no embedding. Pass the result of its fit_transform."
            )
    data = read(Y, name)
    if len(data.shape) == 1:
        data = Input(to_host(data.values)[:, None], name, index=data.index)
    data = read_dense(data if index is None else replace(data, index=index), name).matched_to(order)
    if given and data.shape[0] != given.n:
        raise ValueError(f"X has {given.n} samples, but {name} has {data.shape[0]}.")
    columns = own_names(data.columns)
    numbered = [f"component {k + 1}" for k in range(data.shape[1])]
    axis_names = numbered if columns is None else as_text(columns)
    return Coordinates(HOST.asarray(data.values, np.float64), axis_names, data.names)


def by_name(values: Any, names: Labels | None, owner: str) -> Any:
    """A pandas column, or a dictionary from name to value, in the order of the points' names."""
    if isinstance(values, Mapping):
        if names is None:
            raise ValueError(f"{owner} gives values by name, but the points have no names.")
        entries = list(values.values())
        order = positions_in(list(values), names, owner)
        return entries if order is None else [entries[at] for at in order]
    order = match(values.index, names, owner) if hasattr(values, "iloc") else None
    return values if order is None else values.iloc[order]


def style_by_name(style: dict[str, Any], names: Labels | None) -> dict[str, Any]:
    return {
        key: by_name(value, names, key) if hasattr(value, "iloc") else value
        for key, value in style.items()
    }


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


def read_labels(labels: Any, n: int, names: Labels | None) -> dict[int, str]:
    if labels is True and names is None:
        raise ValueError("labels=True shows the points' names, but they have none.")
    labels = (
        names if labels is True else None if labels is False else by_name(labels, names, "labels")
    )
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
