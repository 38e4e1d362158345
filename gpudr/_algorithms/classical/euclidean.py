"""Classical scaling of Euclidean points, which is their PCA."""

from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.classical.scaling import orient_scores
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pca.projection import Origin, origin_of, project
from gpudr._algorithms.pca.solvers import pca_work, principal_axes
from gpudr._runtime.devices.device import Array, Device, device_of, to_host
from gpudr._runtime.inputs.read import Input
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import Seed


@dataclass(frozen=True)
class EuclideanModel:
    points: FittedPoints | None
    origin: Origin
    W: np.ndarray
    goodness_of_fit: tuple[float, float]

    def transform_work(self, data: Input) -> float:
        return pca_work(data, self.W.shape[1])

    def transform(self, data: Input, device: Device) -> Array:
        return project(data, self.origin, self.W, device)


def fit_euclidean(
    given: DistanceInput, k: int, device: Device, seed: Seed
) -> tuple[EuclideanModel, Array, np.ndarray, np.ndarray]:
    """The model, the embedding, its eigenvalues, and their shares of the trace."""
    data = given.data
    n = data.shape[0]
    require_if_large(48 * n * k, device, f"{k:,} axes of {n:,} points", "Ask for fewer components")
    found = min(k, *data.shape)
    axes = principal_axes(data, found, device, seed)
    # Further axes, in case their eigenvalues equal the last wanted one.
    found = int(np.sum(axes.singular[: found + 4] >= axes.singular[found - 1] * (1 - 5e-6)))
    singular, V = axes.cleaned(found, data.dtype)
    V, origin = to_host(V), origin_of(axes, data.dtype)
    scores = project(data, origin, V, device, checked=True)
    Y, turn = orient_scores(scores, singular[:found], k, data.dtype, device_of(scores))
    singular = np.pad(singular[: min(k, found)], (0, max(0, k - found)))
    shares = (singular / (axes.total or 1.0)) ** 2
    with np.errstate(over="ignore"):
        Y = device_of(Y).asarray(Y, data.dtype)
        values = np.square(singular).astype(data.dtype)
    fit = float(shares.sum()) if shares.any() else 1.0
    return (
        EuclideanModel(given.own_points(), origin, V @ to_host(turn), (fit, fit)),
        Y,
        values,
        shares,
    )
