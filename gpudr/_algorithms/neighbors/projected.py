"""Neighbours in many dimensions, where a few principal components rule out most pairs.

Split each point into its projection p and a residual of length r. Then x·y ≤ p·q + r s, so the
short points [p, r] give lower bounds on squared distances, at a fraction of the cost. Only the
pairs whose bound could enter a list of neighbours are measured in full.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.neighbors.brute import Tile
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._kernels.distances import products
from gpudr._kernels.neighbors.kdtree import spatial_order
from gpudr._kernels.neighbors.refine import refine
from gpudr._kernels.neighbors.top_k import TopK
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import HOST
from gpudr._runtime.memory import block_length
from gpudr._tuning import neighbors as tuning


class Projection(NamedTuple):
    points: np.ndarray  # augmented
    order: np.ndarray  # that keeps close points together, so that lists fill with good ones first


class ProjectedSearch(ProductSearch):
    """Among points on the host. If their variance is spread over all axes, as `ProductSearch`."""

    @cached_property
    def projection(self) -> Projection | None:
        axes = _principal_axes(self.X[:, : products.NORMS]) if self.symmetric else None
        if axes is None:
            return None
        d, count = axes.shape
        # Bounds the rounding of a projection relative to its point, and then that of the products.
        error = 5 * math.sqrt(count) * (d + 2) * 2.0**-24
        absolute = 2 * self.error[1]

        def project(rows: slice) -> np.ndarray:
            projected = self.X[rows, :d] @ axes
            norms = self.X[rows, products.NORMS]
            margin = error * np.abs(norms) + absolute
            residuals = np.sqrt(np.maximum(norms + margin - np.vecdot(projected, projected), 0))
            return products.augmented(np.c_[projected, residuals], norms - margin)

        length = block_length(HOST, 4 * d)
        points = stack_blocks(project, (self.n, count + 3), np.float32, length, HOST, "neighbours")
        return Projection(points, spatial_order(points[:, : tuning.ORDERING_AXES].astype(float)))

    @property
    def order(self) -> np.ndarray | None:
        return self.projection.order if self.projection else None

    def offer(self, best: TopK, rows: np.ndarray, where: Tile) -> None:
        if self.projection is None:
            return super().offer(best, rows, where)
        points, order = self.projection
        i, j = rows[where.rows], order[where.columns]
        row_limits, column_limits = best.limits(*where)
        step = tuning.REFINING_SAMPLE_STEP
        sample = products.squared_distances(points[i[::step]], points[j])
        open_pairs = (sample < row_limits[::step, None]) | (sample < column_limits)
        if np.count_nonzero(open_pairs) > tuning.REFINED_FRACTION * sample.size:
            tile = products.squared_distances(self.X[i], self.X[j])
        else:
            tile = products.squared_distances(points[i], points[j])
            refine(tile, self.X, i, j, row_limits, column_limits)
        return best.offer(tile, *where)


def _principal_axes(X: np.ndarray) -> np.ndarray | None:
    """Orthonormal columns near a sample's first axes, or None if those hold little variance."""
    sample = X[:: max(1, len(X) // tuning.PROJECTION_SAMPLE_ROWS)]
    sample = sample - sample.mean(axis=0)
    sample /= max(np.abs(sample).max(), np.finfo(np.float32).tiny)
    count = min(X.shape[1] // tuning.FEATURES_PER_AXIS, tuning.PROJECTED_AXES)
    # One step of subspace iteration, and then the Rayleigh-Ritz vectors.
    start = np.random.default_rng(0).standard_normal((len(sample), count), np.float32)
    basis = np.linalg.qr((sample.T @ (sample @ (sample.T @ start))).astype(np.float64))[0]
    scores = sample @ basis.astype(np.float32)
    variances, rotation = np.linalg.eigh((scores.T @ scores).astype(np.float64))
    if variances.sum() <= tuning.PROJECTED_VARIANCE * np.vdot(sample, sample):
        return None
    return (basis @ rotation[:, ::-1]).astype(np.float32)
