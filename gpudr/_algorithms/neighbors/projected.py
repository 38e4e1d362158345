"""Neighbours in many dimensions, where a few principal components rule out most pairs."""

from functools import cached_property

import numpy as np

from gpudr._algorithms.neighbors.base import Candidates
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._kernels.distances import products
from gpudr._kernels.neighbors.pruned import (
    STAGE_AXES,
    PrunedLists,
    Sketches,
    allowance,
    integer_error,
    sketch,
)
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import Array
from gpudr._tuning import neighbors as tuning


class ProjectedSearch(ProductSearch):
    """Among points on the host. If their variance is spread over all axes, as `ProductSearch`."""

    @cached_property
    def sketches(self) -> Sketches | None:
        axes = _principal_axes(self.X[:, : products.NORMS]) if self.symmetric else None
        return None if axes is None else sketch(self.X, axes, self.error[1])

    @property
    def order(self) -> np.ndarray | None:
        return self.sketches.order if self.sketches else None

    def runs(self, longest: int) -> list[slice]:
        return slices(self.n, tuning.PRUNED_TILE_SIDE) if self.sketches else super().runs(longest)

    def deficits(self, rows: np.ndarray, values: Array) -> Array:
        if self.sketches is None:
            return super().deficits(rows, values)
        errors = self.error[0], integer_error(self.points.n_features)
        return allowance.on(np)(values, self.X[rows, products.NORMS, None], *errors)

    def candidates(self, rows: np.ndarray, k: int) -> Candidates:
        if k > tuning.LONGEST_INSERTION_LIST or self.sketches is None:
            return super().candidates(rows, k)
        count = min(self.n, self.list_length(rows, k) + tuning.BRUTE_SPARE)
        order = self.sketches.order
        visited = self.visiting_order(rows)
        rows = rows[visited]
        positions = np.argsort(order)[rows]
        best = PrunedLists(self.sketches, positions, k, count, self.error[0])
        self.visit(lambda where: best.meet(*where), positions, "neighbours")
        cutoffs = best.cutoffs[: len(rows)]
        index = order[best.index]
        listed = best.values <= cutoffs[:, None]
        distances = np.full(index.shape, np.inf)
        tails = rows.repeat(listed.sum(axis=1))
        distances[listed] = self.exact(tails, index[listed], best.values[listed])
        back = np.argsort(visited)
        ranked = back[:, None], distances.argsort(axis=1)[back]
        lower_bounds = self.distances(cutoffs[back].astype(np.float64))
        return Candidates(index[ranked], distances[ranked], lower_bounds)


def _principal_axes(X: np.ndarray) -> np.ndarray | None:
    """Orthonormal columns near a sample's first axes, or None if those hold little variance."""
    sample = X[:: max(1, len(X) // tuning.PROJECTION_SAMPLE_ROWS)]
    sample = sample - sample.mean(axis=0)
    sample /= max(sample.max(), -sample.min(), np.finfo(np.float32).tiny)
    count = min(X.shape[1] // tuning.FEATURES_PER_AXIS, tuning.PROJECTED_AXES)
    count -= count % STAGE_AXES
    # One step of subspace iteration from some of the rows, and then the Rayleigh-Ritz vectors.
    start = sample[np.linspace(0, len(sample) - 1, count).astype(int)]
    basis = np.linalg.qr(((start @ sample.T) @ sample).T.astype(np.float64))[0]
    scores = sample @ basis.astype(np.float32)
    variances, rotation = np.linalg.eigh((scores.T @ scores).astype(np.float64))
    if variances.sum() <= tuning.PROJECTED_VARIANCE * np.vdot(sample, sample):
        return None
    return (basis @ rotation[:, ::-1]).astype(np.float32)
