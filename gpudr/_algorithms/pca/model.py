"""A fitted PCA: what it keeps besides its public attributes, and the maps that follow from both."""

from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.pca.centering import ShiftedData, device_for
from gpudr._algorithms.pca.graded import smallest_positive
from gpudr._algorithms.pca.probabilistic import ProbabilisticPCA
from gpudr._algorithms.pca.projection import Origin, origin_of, project
from gpudr._algorithms.pca.result import Components, PrincipalAxes
from gpudr._algorithms.pca.solvers import pca_work
from gpudr._algorithms.pca.summaries import Resumable, Scale
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.job import job
from gpudr._runtime.memory import require_if_large
from gpudr._tuning import pca as tuning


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
            graded = GradedAxes(origin_of(axes, dtype), to_host(kept.vectors), kept.std)
        return cls(axes.mean(dtype)[1], axes.column_std * axes.scale, axes.summary, graded)


@dataclass(frozen=True)
class PCAMap:
    """Built for each call from the public attributes, so that a flipped component takes effect."""

    components: Array
    mean: Array
    scale: Scale
    singular_values: Array
    n_samples: int
    noise_variance: float
    whiten: bool
    model: PCAModel

    def linear_map(self) -> tuple[Origin, np.ndarray]:
        """The scores are ((X - origin) / scale) W."""
        W = self._axes()
        if self.whiten:
            std = self._std()
            W = W / np.where(std > 0, std, np.inf)
        return self._origin(), W

    def inverse_work(self, scores: Input) -> float:
        k, d = self.components.shape
        return scores.shape[0] * d * (tuning.WORK_PER_ENTRY + k / tuning.BLAS_SPEEDUP)

    def inverse_transform(self, scores: Input, device: Device) -> Array:
        n, k = scores.shape
        W = HOST.asarray(self.components, np.float64) * self.scale
        if self.whiten:
            W = W * self._std()[:, None]
        device = device_for(smallest_positive(self.model.column_std), scores.dtype, device)
        d = W.shape[1]
        task = f"A dense result of {n:,} x {d:,}"
        require_if_large(n * d * scores.dtype.itemsize, device, task, "Pass fewer rows at a time")
        Z = ShiftedData(scores.values, np.zeros(k), 1.0, scores.dtype, device)
        return Z.affine(W, self.mean)

    def density_work(self, data: Input) -> float:
        k, d = self.components.shape
        return data.shape[0] * d * (tuning.DENSITY_WORK_PER_ENTRY + k)

    def gaussian(self, device: Device) -> ProbabilisticPCA:
        axes = device.asarray(self._axes())
        return ProbabilisticPCA(self._origin(), axes, self._std(), self.noise_variance, device)

    def _origin(self) -> Origin:
        if self.model.graded:
            return self.model.graded.origin._replace(scale=self.scale)
        return Origin(
            HOST.asarray(self.mean), self.model.mean_error, self.model.column_std, scale=self.scale
        )

    def _axes(self) -> np.ndarray:
        if self.model.graded:
            return self.model.graded.W
        return HOST.asarray(self.components, np.float64).T

    def _std(self) -> np.ndarray:
        if self.model.graded:
            return self.model.graded.std
        # From singular values, whose squares could leave float32's range.
        return HOST.asarray(self.singular_values, np.float64) / np.sqrt(max(self.n_samples - 1, 1))


@public_call
def transform_rows(origin: Origin, W: np.ndarray, backend: Backend | None, data: Input) -> Array:
    """The scores of a batch of rows, or of a chunk of a Dask array."""
    work = pca_work(data, W.shape[1])
    with job(backend, data.device, work, host_bound=data.sparse, dtype=data.dtype) as device:
        return data.restore(project(data, origin, W, device))
