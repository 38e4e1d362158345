"""Kernel functions, for a block of pairs of points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import additive_chi2_kernel, pairwise_kernels

from gpudr._algorithms.pairwise.blocks import Block, block_distances
from gpudr._algorithms.pairwise.metrics import Metric, MetricParams, densified
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._algorithms.pairwise.source import Index
from gpudr._algorithms.units import max_abs
from gpudr._kernels.csr import row_view
from gpudr._kernels.exponential import decay_minus_one
from gpudr._runtime.devices.device import HOST, Array, Device, device_of, to_host

KernelName = Literal[
    "linear",
    "poly",
    "polynomial",
    "rbf",
    "laplacian",
    "sigmoid",
    "cosine",
    "chi2",
    "additive_chi2",
    "precomputed",
]

_MULTIPLIED_DEGREES = range(1, 9)  # for which products are far quicker than a general power
_NARROW = 1e-3  # of the polynomial's argument, under which its variation is kept apart from it
CHI2_KERNELS = "chi2", "additive_chi2"


@dataclass(frozen=True)
class Kernel:
    name: KernelName | Callable[..., float]
    gamma: float
    degree: float
    coef0: float
    params: MetricParams  # of a callable
    expanded: bool = False  # about the first fitted point: see `_expanded_polynomial`

    @property
    def is_linear(self) -> bool:
        """Whether its feature space is that of the points, or of their directions."""
        return self.name in ("linear", "cosine")

    @property
    def is_polynomial(self) -> bool:
        return self.name in ("poly", "polynomial")

    @property
    def on_host(self) -> bool:
        return callable(self.name) or self.name in CHI2_KERNELS

    @property
    def metric(self) -> Metric:
        """For which the points are prepared."""
        special = {"laplacian": "manhattan", "cosine": "cosine"}
        return Metric(special.get(str(self.name), "sqeuclidean"))

    @property
    def constant(self) -> float:
        """What `kernel_block` leaves out, so that a wide kernel's variation keeps its digits."""
        return 1.0 if self.name in ("rbf", "laplacian", "chi2") else 0.0

    def suited_to(self, X: Array) -> "Kernel":
        """Expanded, if it is a polynomial that is nearly constant over these points."""
        if not self.is_polynomial or self.coef0 < 0 or sp.issparse(X):
            return self
        xp = device_of(X).xp
        first, low, high = (
            to_host(row).astype(np.float64)
            for row in (X[0, :], xp.min(X, axis=0), xp.max(X, axis=0))
        )
        with np.errstate(all="ignore"):
            variation = self.gamma * np.sum((high - low) ** 2)
            argument = self.gamma * first @ first + self.coef0
        return replace(self, expanded=bool(variation < _NARROW * argument))


def kernel_block(
    kernel: Kernel, A: PreparedPoints, rows: Index, B: PreparedPoints, columns: slice
) -> Array:
    """From some of A's points to a run of B's, without the kernel's `constant`."""
    with np.errstate(all="ignore"):
        if kernel.name in ("rbf", "laplacian"):
            distances = block_distances(A, rows, B, columns, A.dtype)
            return decay_minus_one(distances, kernel.gamma, A.device, A.n * B.n)
        block = _of_pairs if kernel.on_host else _of_inner_products
        values = block(kernel, A, rows, B, columns)
    if not math.isfinite(max_abs(values, device_of(values))):
        raise ValueError(
            f"The kernel {kernel.name!r} has values that are not finite in {A.dtype}. Rescale X, "
            "or check the kernel's parameters: a negative number has no fractional power."
        )
    return values


def coordinates(points: PreparedPoints) -> Array:
    """Those whose inner products a kernel takes. A zero row has no direction, and stays zero."""
    return points.unscaled[:, :-1] if points.metric.name == "cosine" else points.unscaled


def _of_pairs(
    kernel: Kernel, A: PreparedPoints, rows: Index, B: PreparedPoints, columns: slice
) -> np.ndarray:
    if callable(kernel.name):
        X, Y = _host_rows(A, rows), _host_rows(B, columns)
        return pairwise_kernels(X, Y, kernel.name, **kernel.params)
    values = Block(A, rows, B, columns).in_strips(_additive_chi2)
    return np.expm1(kernel.gamma * values) if kernel.name == "chi2" else values


def _additive_chi2(block: Block) -> np.ndarray:
    X, Y = _host_rows(block.A, block.rows), _host_rows(block.B, block.columns)
    return additive_chi2_kernel(densified(X, HOST, None), densified(Y, HOST, None))


def _host_rows(points: PreparedPoints, index: Index) -> Array:
    X = device_of(points.original).take(points.original, index)
    return (X if sp.issparse(X) else to_host(X)).astype(points.dtype)


def _of_inner_products(
    kernel: Kernel, A: PreparedPoints, rows: Index, B: PreparedPoints, columns: slice
) -> Array:
    device = A.device
    X = device.take(coordinates(A), rows)
    Y = coordinates(B)
    if kernel.expanded:
        return _expanded_polynomial(kernel, X, Y[columns, :], Y[0, :], device)
    # SciPy would copy a transposed factor, so that is the smaller one.
    values = (row_view(Y, columns) @ X.T).T.toarray(order="C") if A.sparse else X @ Y[columns, :].T
    if kernel.is_linear:
        return values
    values *= kernel.gamma
    values += kernel.coef0
    if kernel.name == "sigmoid":
        return device.xp.tanh(values)
    if kernel.degree in _MULTIPLIED_DEGREES:
        return math.prod([values] * (int(kernel.degree) - 1), start=values)
    return values**kernel.degree


def _expanded_polynomial(kernel: Kernel, X: Array, Y: Array, m: Array, device: Device) -> Array:
    """K(x, y) - K(x, m) - K(m, y) + K(m, m), which centring cannot tell from K.

    Far from the origin, or under a large `coef0`, those terms nearly cancel. So, with a the
    argument at (m, m), that at (x, y) is written as a (1 + s(x)) (1 + s(y)) (1 + t(x, y)).
    """
    xp = device.xp

    def power_minus_one(s: Array) -> Array:
        near = xp.expm1(kernel.degree * xp.log1p(s))
        return xp.where(s > -1, near, (1 + s) ** kernel.degree - 1)

    a = kernel.gamma * (m @ m) + kernel.coef0
    rate = kernel.gamma / a
    X = X - m
    Y = Y - m
    s_x = rate * (X @ m)[:, None]
    s_y = rate * (Y @ m)
    t = (rate * (X @ Y.T) - s_x * s_y) / ((1 + s_x) * (1 + s_y))
    g_x = power_minus_one(s_x)
    g_y = power_minus_one(s_y)
    return a**kernel.degree * (g_x * g_y + (1 + g_x) * (1 + g_y) * power_minus_one(t))
