"""Embeddings as the caller gives them, read onto the host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpudr._algorithms.graph.input import read_distances_or_graph
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._ordination import read_map
from gpudr._plotting.models import Model, axis_names, last_step, own_metric
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.frames import is_frame
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.names import Labels, as_text, own_names
from gpudr._runtime.inputs.read import read, read_points

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Coordinates(NamedTuple):
    """An embedding on the host."""

    points: np.ndarray
    axis_names: list[str]
    sample_names: np.ndarray | None
    model: Model  # the estimator whose `embedding_` this is
    components: list[int]  # of the whole embedding, counted from 0

    def shown(self, components: Sequence[int] | None, ax: Axes | None = None) -> Coordinates:
        """The one, two or three components that are drawn."""
        k = self.points.shape[1]
        if components is None:
            is_solid = k == 3 if ax is None else ax.name == "3d"
            chosen = list(range(min(k, 3 if is_solid else 2)))
        else:
            chosen = _read_components(components, k)
        if ax is not None and (ax.name == "3d") != (len(chosen) == 3):
            kind = "3-D" if ax.name == "3d" else "flat"
            raise ValueError(f"ax is {kind}, but there are {len(chosen)} component(s) to draw.")
        names = [self.axis_names[at] for at in chosen]
        return self._replace(points=self.points[:, chosen], axis_names=names, components=chosen)


def _read_components(components: Sequence[int], k: int) -> list[int]:
    numbers = np.atleast_1d(components)
    is_list = numbers.dtype.kind in "iu" and numbers.ndim == 1 and 1 <= len(numbers) <= 3
    if not is_list or numbers.min() < 1 or numbers.max() > k or len(set(numbers)) < len(numbers):
        raise ValueError(
            f"components must be up to three different numbers from 1 to {k}, counted as on the "
            f"axes; got {components!r}."
        )
    return (numbers - 1).tolist()


def read_coordinates(
    Y: Model | Data, X: Data = None, name: str = "Y", order: Labels | None = None
) -> Coordinates:
    """In the `order` of these names, if it has names too. An estimator transforms a given `X`."""
    model = last_step(Y) if hasattr(Y, "fit") else None
    if X is not None:
        data = _transformed(Y, X, name)
    elif model is None or hasattr(model, "embedding_"):
        data = read_map(Y if model is None else model, name)
    else:
        check_is_fitted(Y)
        raise TypeError(
            f"{type(model).__name__} keeps no embedding. Pass its data too, as X=..., or else the "
            "result of its fit_transform."
        )
    data = data.matched_to(order)
    k, columns = data.shape[1], own_names(data.columns)
    if model is not None:
        names = axis_names(model, k)
    else:
        names = [f"component {at + 1}" for at in range(k)] if columns is None else as_text(columns)
    points = HOST.asarray(data.values, np.float64)
    return Coordinates(points, names, data.names, model if X is None else None, list(range(k)))


def _transformed(model: Model, X: Data, name: str) -> Input:
    if not hasattr(model, "transform") or not hasattr(model, "fit"):
        raise TypeError(f"X is for an estimator to transform, but {name} is not one that can.")
    return replace(read_map(model.transform(X), name), index=_row_labels(X))


def _row_labels(X: Data) -> Labels | None:
    # A pipeline may take columns that are not numbers.
    return getattr(X, "index", None) if is_frame(X) else read(X, lazy=True).index


def distances_seen_by(model: Model | Data, X: Data) -> DistanceInput:
    """Those of `X` after a pipeline's other steps and a PCA's scaling, in the model's metric."""
    step = last_step(model)
    if isinstance(model, Pipeline) and len(model) > 1:
        X = replace(read(model[:-1].transform(X)), index=_row_labels(X))
    if hasattr(step, "scale_"):
        data, weights = read_points(X), 1 / to_host(step.scale_)
        values = (
            data.values.multiply(weights).tocsr() if data.sparse else to_host(data.values) * weights
        )
        X = Input(values, "X", index=data.index)
    return read_distances_or_graph(X, *own_metric(step))


def read_embeddings(embeddings: Data) -> list[tuple[object, Model | Data]]:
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
        (type(last_step(item)).__name__ if hasattr(item, "fit") else f"embedding {k + 1}", item)
        for k, item in enumerate(embeddings)
    ]
