"""What a fitted PCA keeps besides its public attributes."""

from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.pca.projection import Origin, origin_of
from gpudr._algorithms.pca.result import Components, PrincipalAxes
from gpudr._algorithms.pca.summaries import Resumable
from gpudr._runtime.devices.device import to_host


@dataclass(frozen=True)
class GradedAxes:
    """Beside huge values, the axes need more digits and range than the attributes have."""

    origin: Origin
    W: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class PCAModel:
    mean_error: np.ndarray  # what the dtype of `mean_` leaves out
    column_std: np.ndarray
    summary: Resumable | None  # None if no rows can be added
    graded: GradedAxes | None

    @classmethod
    def of(cls, axes: PrincipalAxes, kept: Components, dtype: np.dtype) -> "PCAModel":
        graded = None
        if axes.tail is not None:
            graded = GradedAxes(origin_of(axes, dtype), to_host(kept.vectors), kept.deviations)
        return cls(axes.mean(dtype)[1], axes.spread, axes.state, graded)
