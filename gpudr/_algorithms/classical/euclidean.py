"""Classical scaling of Euclidean points, which is their PCA."""

from dataclasses import dataclass, replace

import numpy as np

from gpudr._algorithms.classical.scaling import orient_scores
from gpudr._algorithms.eigen.ties import count_with_ties
from gpudr._algorithms.pairwise.compositions import transform_compositions
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pca.projection import Origin, origin_of, project
from gpudr._algorithms.pca.solvers import pca_work, principal_axes
from gpudr._runtime.devices.device import Array, Device, device_of, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import Seed

_BYTES_PER_SCORE = 48  # six copies in float64
_MAX_TIES = 4  # further axes that are scored, if their eigenvalues equal the last wanted one


@dataclass(frozen=True)
class EuclideanModel:
    points: FittedPoints | None
    origin: Origin
    W: np.ndarray
    goodness_of_fit: tuple[float, float]

    def transform_work(self, data: Input) -> float:
        return pca_work(data, self.W.shape[1])

    def transform(self, data: Input, device: Device) -> Array:
        return project(_coordinates(data, self.points, device), self.origin, self.W, device)


def fit_euclidean(
    data: Input, points: FittedPoints | None, n_components: int | None, device: Device, seed: Seed
) -> tuple[EuclideanModel, Array, np.ndarray, np.ndarray]:
    """The model, which keeps `points`, the embedding, its eigenvalues, and their shares.

    Without `n_components`, it has every axis that is not null.
    """
    n = data.shape[0]
    k = n_components or min(data.shape)
    job = f"{k:,} axes of {n:,} points"
    require_if_large(_BYTES_PER_SCORE * n * k, device, job, "Ask for fewer components")
    n_axes = min(k, *data.shape)
    data = _coordinates(data, points, device)
    axes = principal_axes(data, n_axes, device, seed)
    relative = axes.singular[: n_axes + _MAX_TIES] / (axes.singular[0] or 1.0)
    n_scored = count_with_ties(relative**2, n_axes)
    singular, V = axes.cleaned(n_scored, data.dtype)
    if n_components is None:
        k = n_axes = n_scored = max(1, int(np.count_nonzero(singular)))
    V = to_host(V[:, :n_scored])
    origin = origin_of(axes, data.dtype)
    scores = project(data, origin, V, device, checked=True)
    Y, rotation = orient_scores(scores, singular[:n_scored], k, data.dtype, device_of(scores))
    singular = np.pad(singular[:n_axes], (0, k - n_axes))
    ratios = (singular / (axes.total or 1.0)) ** 2
    with np.errstate(over="ignore"):
        Y = device_of(Y).asarray(Y, data.dtype)
        eigenvalues = np.square(singular).astype(data.dtype)
    explained = float(ratios.sum()) if ratios.any() else 1.0
    W = V @ to_host(rotation)
    model = EuclideanModel(points, origin, W, (explained, explained))
    return model, Y, eigenvalues, ratios


def _coordinates(data: Input, points: FittedPoints | None, device: Device) -> Input:
    """The rows whose Euclidean distances are those under the metric of `points`."""
    if points is None or not points.metric.compositional:
        return data
    rows = transform_compositions(data.values, points.metric, data.dtype, device)
    return replace(data, values=rows, device=device_of(rows))
