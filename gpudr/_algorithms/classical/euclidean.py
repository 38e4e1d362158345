"""Classical scaling of Euclidean points, which is their PCA."""

from typing import Any

import numpy as np

from gpudr._algorithms.classical.scaling import orient_scores
from gpudr._algorithms.pca.projection import origin_of, project
from gpudr._algorithms.pca.solvers import principal_axes
from gpudr._runtime.devices.device import Array, Device, device_of, to_host
from gpudr._runtime.inputs.read import Input
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import Seed


def euclidean_scaling(
    data: Input, k: int, device: Device, seed: Seed
) -> tuple[Array, np.ndarray, np.ndarray, dict[str, Any]]:
    """The embedding, its eigenvalues, their shares, and the arguments of `project`."""
    n = data.shape[0]
    require_if_large(48 * n * k, device, f"{k:,} axes of {n:,} points", "Ask for fewer components")
    found = min(k, *data.shape)
    axes = principal_axes(data, found, device, seed)
    # Further axes, in case their eigenvalues equal the last wanted one.
    found = int(np.sum(axes.singular[: found + 4] >= axes.singular[found - 1] * (1 - 5e-6)))
    singular, V = axes.cleaned(found, data.dtype)
    V, origin = to_host(V), origin_of(axes, data.dtype)
    scores = project(data, W=V, device=device, checked=True, **origin)
    Y, turn = orient_scores(scores, singular[:found], k, data.dtype, device_of(scores))
    singular = np.pad(singular[: min(k, found)], (0, max(0, k - found)))
    shares = (singular / (axes.total or 1.0)) ** 2
    with np.errstate(over="ignore"):
        Y = device_of(Y).asarray(Y, data.dtype)
        values = np.square(singular).astype(data.dtype)
    return Y, values, shares, origin | {"W": V @ to_host(turn)}
