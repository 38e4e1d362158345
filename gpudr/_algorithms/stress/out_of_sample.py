"""New points on a fitted map: each goes where its own stress is least."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.pairwise.points import FittedPoints, cross_distances
from gpudr._algorithms.stress.dissimilarities import DUPLICATE, FAR, Weighting, power_weights
from gpudr._algorithms.stress.initialization import center_of, unit_columns
from gpudr._algorithms.stress.newton import NewPoints
from gpudr._algorithms.stress.transformations.base import Curve
from gpudr._algorithms.units import in_units, unit_for
from gpudr._kernels.array_ops import c_contiguous
from gpudr._kernels.csr import Graph
from gpudr._kernels.subnormal import cast
from gpudr._runtime.blocks import even_length, slices, stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, dtype_of, to_host
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import block_length
from gpudr._runtime.parameters import generator
from gpudr._tuning import runtime
from gpudr._tuning import stress as tuning

_ASIDE = 0.1  # of its distance, by which a new point starts away from the nearest one
_TIED = 1e-6  # relative, within which a dissimilarity lies on a step of the curve
_ABOVE_ZERO = 1e-300  # since ratings may have a step at zero
_PREFERENCE = 1e-9  # of the stress, by which a later start must win
# Of the map's size.
_BLURRED = 1e-3  # from which a distance's rounding would mislead
_ARRIVED = 1e-6  # the last step
_ARRIVED_ON_SAMPLE = 1e-3
_ARRIVED_IN_LARGE_MAP = 1e-4  # whose stress is so smooth that this step leaves about its square
_SAME_MINIMUM = 1e-2


@dataclass(frozen=True)
class StressModel:
    points: FittedPoints | None  # None if the distances were precomputed
    dtype: np.dtype
    embedding: np.ndarray
    unit: float
    typical: float  # the usual dissimilarity, in that unit, against which duplicates are judged
    weighting: Weighting
    curve: Curve | None  # from that unit to the map's; None if disparities are dissimilarities
    landmarks: np.ndarray | None = None
    graph: Graph | None = None  # if the distances are the lengths of its paths

    def disparities(self, dissimilarities: np.ndarray) -> np.ndarray:
        """What the map's distances should be, for dissimilarities in the input's unit."""
        if self.curve is None:
            return dissimilarities
        return _along_curve(np.asarray(dissimilarities, np.float64) / self.unit, self.curve)

    @cached_property
    def _anchors(self) -> tuple[FittedPoints | None, np.ndarray]:
        """The points that new ones are measured from, and their places."""
        if self.landmarks is None:
            return self.points, self.embedding
        return self.points and self.points.take(self.landmarks), self.embedding[self.landmarks]

    @cached_property
    def _aside(self) -> np.ndarray:
        """A direction that favors no axis.

        That of landmarks turns with them, since the fit turns its map after placing the rest.
        """
        places = self._anchors[1]
        n, k = places.shape
        direction = generator(None).standard_normal((k,))
        if self.landmarks is not None:
            U, _, Vt = np.linalg.svd(places - center_of(places, HOST), full_matrices=False)
            direction = generator(None).standard_normal((n,)) @ U @ Vt
        return unit_columns(direction)

    @cached_property
    def _zero(self) -> float:
        """The dissimilarity up to which two points are one. A rating of zero does not say that."""
        if self.curve is not None and self.points is None:
            x, y = self.curve
            if (y[x == 0][1:] > _SAME_MINIMUM * y[-1]).any():
                return -np.inf
        return DUPLICATE * self.typical

    def _sample_size(self, n: int) -> int | None:
        """Of `n` anchors, so many are enough to look for a new point's minima."""
        if n >= tuning.LARGE_MAP:
            return tuning.SAMPLED_POINTS
        is_many = self.landmarks is not None and n >= tuning.MANY_LANDMARKS
        return tuning.SAMPLED_LANDMARKS if is_many else None

    def transform_work(self, data: Input) -> float:
        return data.shape[0] * len(self._anchors[1]) * runtime.STRESS_TRANSFORM_WORK

    def transform(self, data: Input, device: Device) -> Array:
        """After the fit of a graph, `data` is sparse, and each row has an edge."""
        points, places = self._anchors
        n, k = places.shape
        require_embedding(n, k, 3 * k, device)  # the map's second moments
        unit = self.unit if self.curve is None else unit_for(self.curve[1][-1])
        if self.graph is not None:
            longest = _block_length(len(self.embedding), k, device)

            def vertices(paths: Array, embedding: Array) -> Array:
                whole_map = _FittedMap(embedding, unit, None, self._aside, device)
                blocks = (paths[rows, :] for rows in slices(paths.shape[0], longest))
                return device.xp.concat([self._embed(each, whole_map, device) for each in blocks])

            geodesics = Geodesics(self.graph, "auto", data.shape[0], device)
            edges = data.values.astype(self.graph.dtype)
            return geodesics.map_new_points(edges, vertices, device.asarray(self.embedding))
        cross = cross_distances(data.values, points, self.dtype, device)
        fitted_map = _FittedMap(
            device.asarray(places), unit, self._sample_size(n), self._aside, device
        )

        def block(rows: slice) -> Array:
            distances = cross.rows(rows)
            if cross.n > n:  # a table's rows hold the other points too
                distances = device.take(distances, self.landmarks, axis=1)
            return self._embed(distances, fitted_map, device)

        length = even_length(cross.m, _block_length(cross.n, k, device), device)
        return stack_blocks(block, (cross.m, k), np.float64, length, device, "transform")

    def _embed(self, distances: Array, fitted_map: "_FittedMap", device: Device) -> Array:
        """From their `distances` to the map's points, where NaN is unknown."""
        xp = device.xp
        dissimilarities = in_units(cast(distances, np.float64, device), self.unit)
        weights = None
        gaps = dissimilarities
        if xp.isnan(xp.max(dissimilarities)):
            known = ~xp.isnan(dissimilarities)
            if not xp.all(xp.any(known, axis=1)):
                raise ValueError(
                    "A new point has no known distance. Give at least one in each row of X."
                )
            weights = device.asarray(known, np.float64)
            gaps = xp.where(known, dissimilarities, np.inf)
        nearest = fitted_map.nearest(gaps, self._zero)
        if self.weighting:
            weights = power_weights(dissimilarities, self.weighting, self.typical, device)
            weights = xp.where(xp.any(weights > 0, axis=1, keepdims=True), weights, 1.0)
        targets = _Targets(dissimilarities, None, weights)
        if self.curve is not None:
            on_curve = _on_curve(to_host(dissimilarities), self.curve)
            middle, slack = (
                None if each is None else in_units(device.asarray(each), fitted_map.unit)
                for each in on_curve
            )
            targets = _Targets(middle, slack, weights)
        return fitted_map.place(targets, nearest, float(np.finfo(dtype_of(distances)).eps))


def _block_length(n: int, k: int, device: Device) -> int:
    """A new point takes a row of distances, and a few Hessians for each start."""
    return block_length(device, 8 * (n + 16 * k * k), tuning.TRANSFORM_BLOCK_BYTES)


def _on_curve(dissimilarities: np.ndarray, curve: Curve) -> tuple[np.ndarray, np.ndarray | None]:
    """The disparities. If the curve has steps, they lie half way up, with that much slack."""
    x, y = curve
    if not ((np.diff(x) == 0) & (np.diff(y) > _TIED * y[-1])).any():
        return _along_curve(dissimilarities, curve), None
    low = _along_curve(dissimilarities * (1 - _TIED), curve)
    high = _along_curve(dissimilarities * (1 + _TIED) + _ABOVE_ZERO, curve)
    return (low + high) / 2, np.nan_to_num(high - low, copy=False) / 2


def _along_curve(dissimilarities: np.ndarray, curve: Curve) -> np.ndarray:
    """Beyond the fitted range, in proportion."""
    x, y = curve
    beyond = np.maximum(dissimilarities / (x[-1] or 1.0), 1)
    return np.where(dissimilarities == 0, 0, np.interp(dissimilarities, x, y) * beyond)


class _Minima(NamedTuple):
    rows: np.ndarray  # the new point that each belongs to
    starts: np.ndarray  # 0, 1 or 2
    y: Array
    stress: np.ndarray


class _Targets(NamedTuple):
    """As in `NewPoints`, but NaN where unknown."""

    disparities: Array
    slack: Array | None
    weights: Array | None


class _Nearest(NamedTuple):
    index: Array  # of each new point's nearest fitted one
    is_same: np.ndarray  # whether the two are one point, which keeps its fitted place


class _FittedMap:
    def __init__(
        self,
        embedding: Array,
        unit: float,
        n_sampled: int | None,
        aside: np.ndarray,
        device: Device,
    ) -> None:
        xp = device.xp
        self.unit = unit
        self.center = center_of(embedding, device)
        Y = in_units(embedding - self.center, unit)
        self.device = device
        self.Y = Y
        self.by_axis = c_contiguous(Y.T, device)
        self.radii = xp.max(xp.abs(Y), axis=1)
        self.farthest = float(xp.max(self.radii))
        usual = float(np.median(to_host(self.radii)))
        has_far_points = self.farthest > FAR * usual > 0
        self.size = usual if has_far_points else float(xp.sqrt(xp.mean(Y * Y)))
        self.aside = device.asarray(_ASIDE * aside)
        self.sample = None
        if n_sampled:
            self.sample = np.sort(generator(None).choice(Y.shape[0], n_sampled, replace=False))

    def nearest(self, gaps: Array, zero: float) -> _Nearest:
        """A table may put a point at `zero` from several that lie apart, so it is none of them."""
        xp = self.device.xp
        index = xp.argmin(gaps, axis=1)
        is_same = to_host(xp.take_along_axis(gaps, index[:, None], axis=1))[:, 0] <= zero
        if is_same.any():
            rows = np.flatnonzero(is_same)
            at_zero = self.device.take(gaps, rows) <= zero
            for axis in xp.unstack(self.by_axis):
                place = xp.take(axis, self.device.take(index, rows))
                is_apart = xp.abs(axis - place[:, None]) > _SAME_MINIMUM * self.size
                is_same[rows] &= ~to_host(xp.any(is_apart & at_zero, axis=1))
        return _Nearest(index, is_same)

    def place(self, targets: _Targets, nearest: _Nearest, eps: float) -> Array:
        """(m, k), from disparities of relative error `eps`."""
        return self._centered_places(targets, *nearest, eps) * self.unit + self.center

    def _centered_places(
        self, targets: _Targets, nearest: Array, is_fitted: np.ndarray, eps: float
    ) -> Array:
        device = self.device
        xp = device.xp
        disparities, slack, weights = targets
        gap = xp.take_along_axis(disparities, nearest[:, None], axis=1)
        gap = xp.where(device.asarray(is_fitted)[:, None], 0.0, gap)
        if self.farthest * eps > _BLURRED * self.size:
            reach = xp.maximum(gap + xp.take(self.radii, nearest)[:, None], self.size)
            is_sharp = device.asarray(self.radii * eps <= _BLURRED * reach, np.float64)
            if weights is None:
                weights = is_sharp
            else:  # if most points are duplicates, the sharp ones may all have no weight
                sharp = weights * is_sharp
                weights = xp.where(xp.any(sharp > 0, axis=1, keepdims=True), sharp, weights)
        if weights is not None:
            disparities = xp.where(weights > 0, disparities, 0.0)
        if self.farthest == 0:  # any direction will do
            weights = xp.ones_like(disparities) if weights is None else weights
            mean = xp.sum(weights * disparities, axis=1) / xp.sum(weights, axis=1)
            return mean[:, None] * device.eye(self.Y.shape[1])[0, :]
        n = self.Y.shape[0]
        points = NewPoints(self.by_axis, disparities, slack, weights, self.size, n, device)
        # On top of a point, or in the plane of a flat map, no force shows the way out.
        beside_nearest = xp.take(self.Y, nearest, axis=0) + gap * self.aside
        return _lowest(self._search(points, beside_nearest, is_fitted), device)

    def _search(self, points: NewPoints, first: Array, is_fitted: np.ndarray) -> list[_Minima]:
        # A sample stands for the map only if all of its points count alike.
        on_sample = ~is_fitted & (self.sample is not None)
        if points.weights is not None:
            on_sample &= to_host(self.device.xp.all(points.weights == 1, axis=1))
        found = []
        if is_fitted.any():
            rows = np.flatnonzero(is_fitted)
            zeros = np.zeros_like(rows)
            found.append(_Minima(rows, zeros, self.device.take(first, rows), zeros))
        if not (is_fitted | on_sample).all():
            rows = np.flatnonzero(~(is_fitted | on_sample))
            found.append(_from_three_starts(points, first, rows, _ARRIVED))
        if self.sample is not None and on_sample.any():
            sample = points.unweighted_sample(self.sample)
            rough = _from_three_starts(sample, first, np.flatnonzero(on_sample), _ARRIVED_ON_SAMPLE)
            found.append(_refine_distinct(points, rough))
        return found


def _from_three_starts(
    points: NewPoints, first: Array, rows: np.ndarray, tolerance: float
) -> _Minima:
    """Stress has local minima, chiefly mirror images of each other."""
    xp = points.device.xp
    starts = xp.concat([points.device.take(first, rows), points.trilaterate(rows)])
    y, stress = points.minimize(starts, np.tile(rows, 2), tolerance)
    mirrored, mirrored_stress = points.minimize(-y[: len(rows), :], rows, tolerance)
    return _Minima(
        np.tile(rows, 3),
        np.repeat(np.arange(3), len(rows)),
        xp.concat([y, mirrored]),
        np.concatenate([stress, mirrored_stress]),
    )


def _refine_distinct(points: NewPoints, rough: _Minima) -> _Minima:
    """Most starts meet in one minimum. Only the whole map can say which of the others is lowest."""
    device = points.device
    xp = device.xp
    y = xp.reshape(rough.y, (3, -1, rough.y.shape[1]))
    gaps = to_host(xp.linalg.vector_norm(y[:, None, ...] - y, axis=-1))
    has_met = (gaps <= _SAME_MINIMUM * points.size) & np.tri(3, k=-1, dtype=bool)[:, :, None]
    distinct = np.flatnonzero(~has_met.any(axis=1))
    rows = rough.rows[distinct]
    ends = points.minimize(device.take(rough.y, distinct), rows, _ARRIVED_IN_LARGE_MAP)
    return _Minima(rows, rough.starts[distinct], *ends)


def _lowest(found: list[_Minima], device: Device) -> Array:
    """Each new point's place."""
    rows = np.concatenate([minima.rows for minima in found])
    stress = np.concatenate([minima.stress * (1 + _PREFERENCE * minima.starts) for minima in found])
    order = np.lexsort((stress, rows))
    firsts = np.unique(rows[order], return_index=True)[1]
    return device.take(device.xp.concat([minima.y for minima in found]), order[firsts])
