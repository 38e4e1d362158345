"""Kernel PCA (Schölkopf, Smola and Müller 1998): the top eigenpairs of J K J, where J centres."""

import math
from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.classical.euclidean import fit_euclidean
from gpudr._algorithms.classical.scaling import classical_scaling, pad_axes
from gpudr._algorithms.kernel_pca.functions import Kernel, coordinates
from gpudr._algorithms.kernel_pca.matrix import InnerProducts, KernelMatrix
from gpudr._algorithms.kernel_pca.precomputed import KernelTable, checked_table, table_times
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.pca.projection import Origin, project
from gpudr._algorithms.pca.solvers import pca_work
from gpudr._algorithms.units import max_abs, unit_for
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.warn import warn
from gpudr._tuning import runtime as tuning

FLOAT64 = np.dtype(np.float64)

# Shares of the largest eigenvalue, by the precision of the matrix. They are scikit-learn's.
_NULL = {"float64": 1e-12, "float32": 2e-7}
_CLEARLY_NEGATIVE = {"float64": 1e-5, "float32": 5e-3}

_MOSTLY_ROUNDING = 1e-3  # the largest eigenvalue's error, from which a fit warns
_SAME_AXIS = 1e-2  # of its extent, within which an axis has come back
_FLOAT32_RANGE = 1e12  # either way from 1, of gamma and of the kernel's values


@dataclass(frozen=True)
class Projection:
    """A point's coordinates are linear in its kernel values with the fitted points."""

    weights: np.ndarray  # (n, k)
    offset: np.ndarray  # (k,)
    dtype: np.dtype  # in which those values are computed


@dataclass(frozen=True)
class LinearProjection:
    """With a linear kernel they are linear in its features."""

    origin: Origin
    W: np.ndarray


@dataclass(frozen=True)
class KernelModel:
    kernel: Kernel
    points: FittedPoints | None  # None if the kernel was precomputed
    projection: Projection | LinearProjection

    def transform(self, data: Input, device: Device) -> Array:
        projection = self.projection
        if isinstance(projection, LinearProjection):
            features = _features(self.kernel, data, device)
            return project(features, projection.origin, projection.W, device, checked=True)
        weights = device.asarray(projection.weights)
        if self.points is None:
            Y = table_times(data.values, weights, device)
        else:
            matrix = KernelMatrix(self.kernel, self.points, projection.dtype, device)
            Y = matrix.new_rows_times(data.values, weights)
        return Y + device.asarray(projection.offset)

    def is_fitted_table(self, data: Input) -> bool:
        """Whether it gives the first axis back. That is u√λ, and its weights are u / √λ."""
        assert isinstance(self.projection, Projection)
        weights = self.projection.weights[:, :1]
        if data.shape != (len(weights), len(weights)):
            return False
        with data.device.current():
            axis = to_host(self.transform(data, data.device))[:, :1]
        errors = np.abs(axis * np.sum(weights * weights) - weights)
        return bool(np.all(errors <= _SAME_AXIS * max_abs(weights, HOST)))


@dataclass(frozen=True)
class KernelAxes:
    embedding: Array
    eigenvalues: np.ndarray
    shares: np.ndarray  # of the trace of J K J

    @property
    def shares_are_valid(self) -> bool:
        """Negative eigenvalues can leave a trace that is negative, or under the first one."""
        return bool(np.all((self.shares >= 0) & (self.shares <= 1 + _MOSTLY_ROUNDING)))

    @property
    def eigenvectors(self) -> Array:
        """From the map, since the eigenvalues may overflow. A null axis stays zero."""
        device = device_of(self.embedding)
        U = self.embedding / (max_abs(self.embedding, device) or 1.0)
        lengths = device.xp.sqrt(device.xp.sum(U * U, axis=0))
        return U / device.xp.where(lengths > 0, lengths, 1.0)


def kernel_work(kernel: Kernel, data: Input, n: int) -> float:
    """Operations for the kernel's values from these rows to `n` points, and for their use."""
    if kernel.is_linear:
        return pca_work(data)
    pair_cost = 0 if kernel.name == "precomputed" else kernel.metric.pair_cost(data.values)
    return data.shape[0] * n * (tuning.CLASSICAL_WORK + pair_cost)


def fit_kernel_pca(
    kernel: Kernel,
    data: Input,
    points: FittedPoints | None,
    k: int | None,
    keep_null: bool,
    rng: np.random.Generator,
    device: Device,
) -> tuple[KernelModel, KernelAxes]:
    """`k` axes, or all. Those whose eigenvalue is zero are left out, unless `keep_null`."""
    n, n_features = data.shape
    k = k and min(k, n)
    # PCA's dense axes of very wide, sparse points would be larger than the kernel's matrix.
    if kernel.is_linear and not (data.sparse and (k or n) * n_features > n * n):
        features = _features(kernel, data, device)
        pca, Y, eigenvalues, shares = fit_euclidean(features, None, k, device, rng)
        count = int(np.sum(shares > _NULL["float64"] * shares[0]))
        k = k if k and keep_null else count
        linear = LinearProjection(pca.origin, pad_axes(pca.W[:, :count], k))
        axes = KernelAxes(*(pad_axes(each[..., :count], k) for each in (Y, eigenvalues, shares)))
        return KernelModel(kernel, points, linear), axes

    source: KernelTable | KernelMatrix
    if points is None:
        source = checked_table(data, device)
    else:
        kernel = kernel.suited_to(points.X)
        source = KernelMatrix(kernel, points, data.dtype, device)
    if source.dtype != FLOAT64 and not _suits_float32(kernel, source.extent):
        source = source.in_float64()
    squares = InnerProducts.of(source.diagonal(), unit_for(source.extent))
    with Passes(source, spread=True) as passes:
        scaling = classical_scaling(passes, k or n, rng, squares)
    # The kernel of float32 points is computed again in float64, if a weak axis needs that.
    count = _count_positive(scaling.eigenvalues, source, data.dtype if points is None else FLOAT64)
    scaling = scaling.leading(count, k if k and keep_null else count)
    gower = scaling.gower
    projection = Projection(
        to_host(gower.squares.without_constant(gower.weights)),
        to_host(gower.offset),
        FLOAT64 if gower.in_float64 else source.dtype,
    )
    axes = KernelAxes(scaling.embedding, scaling.eigenvalues, scaling.shares)
    return KernelModel(kernel, points, projection), axes


def _features(kernel: Kernel, data: Input, device: Device) -> Input:
    """The points in the feature space of a linear kernel, where kernel PCA is PCA."""
    if kernel.name == "linear":
        return data
    directions = coordinates(PreparedPoints(data.values, kernel.metric, FLOAT64, device))
    return Input(directions, data.name, device_of(directions))


def _suits_float32(kernel: Kernel, extent: float) -> bool:
    sizes = extent * extent, kernel.gamma
    return not kernel.expanded and all(1 / _FLOAT32_RANGE < x < _FLOAT32_RANGE for x in sizes)


def _count_positive(eigenvalues: np.ndarray, source: DistanceSource, precision: np.dtype) -> int:
    """Refuses eigenvalues that overflow or are clearly negative, and warns if all are noise."""
    largest = float(eigenvalues[0])
    if not math.isfinite(largest):
        raise ValueError("The kernel's eigenvalues are beyond the range of float64. Rescale X.")
    count = int(np.sum(eigenvalues > _NULL[precision.name] * max(largest, 0)))
    if eigenvalues.min() < -_CLEARLY_NEGATIVE[precision.name] * abs(largest):
        raise ValueError(
            f"There are significant negative eigenvalues: the kernel is not positive "
            f"semidefinite, and only {count} of the {len(eigenvalues)} largest are positive. Ask "
            "for no more components than that or, for a table of distances, use ClassicalMDS."
        )
    rounding = float(np.finfo(precision).eps) * math.sqrt(source.n) * source.extent * source.extent
    if rounding > _MOSTLY_ROUNDING * largest:
        warn(
            "The kernel's values differ only in their last digits, so the axes are inexact or "
            "zero. Standardise X, or change gamma."
        )
    return count
