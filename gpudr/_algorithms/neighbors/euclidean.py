"""Euclidean neighbours, from lower bounds that float32 matrix products give."""

import math

import numpy as np
from numpy.typing import DTypeLike

from gpudr._algorithms.neighbors.base import ExitBounds
from gpudr._algorithms.neighbors.brute import FARTHEST, ComponentTable, MetricSearch
from gpudr._algorithms.pairwise.pairs import out_of_range, paired_sums, scaled_distances
from gpudr._algorithms.pairwise.prepared import FLOAT32_BOX, PreparedPoints
from gpudr._algorithms.pairwise.source import Index
from gpudr._kernels.distances import products
from gpudr._kernels.neighbors.top_k import segment_minima
from gpudr._runtime.blocks import even_length, map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning import neighbors as tuning
from gpudr._tuning.runtime import SMALL_BLOCK_BYTES

_CONVERSION_ERROR = 1e-12  # relative, between distances and tile values


class ProductSearch(MetricSearch):
    """Tile values are squared distances of prepared points, less a bound on their error."""

    def __init__(
        self, queries: PreparedPoints, points: PreparedPoints, dtype: DTypeLike = np.float32
    ) -> None:
        super().__init__(queries, points)
        self.dtype = np.dtype(dtype)
        self.error = points.product_error(self.dtype)
        self.recomputing_error = max(_CONVERSION_ERROR, 16 * float(np.finfo(dtype).eps))
        self.X = queries.bounding_factor(self.dtype)
        # Fitted points keep their copy only once new points have come.
        self.Y = self.X if self.symmetric else points.float32_factor
        self._buffer = products.TileBuffer()

    def among(self, points: PreparedPoints) -> MetricSearch:
        return ProductSearch(points, points, self.dtype)

    def for_joining(self) -> MetricSearch:
        """In float64, if float32 would blur which points of distant components are closest."""
        sample = np.arange(0, self.n, math.ceil(self.n / tuning.SPACING_SAMPLE_ROWS))
        i, j = (sample[at] for at in np.triu_indices(len(sample), 1))
        squares = to_host(self._squares(i, j))
        along_an_axis = squares[squares > 0].min(initial=np.inf) / self.points.n_features
        largest_norm = float(self.device.xp.max(self.X[:, products.NORMS]))
        sharp = self.error[0] ** 2 * largest_norm < tuning.JOINING_BLUR**2 * along_an_axis
        return self if sharp else ProductSearch(self.points, self.points, np.float64)

    def exit_bounds(self) -> list[ExitBounds]:
        return [_SeparationTable(self), *super().exit_bounds()]

    def tile(self, rows: Index, columns: slice) -> Array:
        return products.squared_distances(self.device.take(self.X, rows), self.Y[columns, :])

    def passing_tile(self, rows: Index, columns: slice) -> Array:
        return self._buffer.squared_distances(self.device.take(self.X, rows), self.Y[columns, :])

    def deficits(self, rows: np.ndarray, values: Array) -> Array:
        return 2 * self.error[0] * self.device.take(self.X, rows)[:, products.NORMS, None]

    def distances(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            distances = self.points.true_distances(np.maximum(values, 0))
        return np.where(np.isfinite(values), np.minimum(distances, FARTHEST), np.inf)

    def values(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.points.raw_distances(distances)

    def value_interval(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the tile values that might stand for distances from `low` to `high`."""
        relative, absolute = self.error
        values = np.minimum(self.values(low), 2 * FLOAT32_BOX**2)
        norms = np.maximum(HOST.asarray(self.X[:, products.NORMS], np.float64)[:, None], 0)
        norms /= 1 - relative
        # No point at that distance has a greater squared norm.
        other_norms = (np.sqrt(norms) + np.sqrt(values)) ** 2
        least = values - 2 * relative * (norms + other_norms) - 4 * absolute
        maybe_clipped = other_norms > FLOAT32_BOX**2 / 2
        most = np.minimum(self.values(high), np.finfo(self.dtype).max / 2) * (
            1 + self.recomputing_error
        )
        return np.where(maybe_clipped, -np.inf, least), most

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._true_distances(i, j, to_host(self._squares(i, j)))

    def rank(self, rows: np.ndarray, index: Array, values: Array) -> tuple[np.ndarray, np.ndarray]:
        xp = self.device.xp
        i = rows.repeat(index.shape[1])
        squares = xp.reshape(self._squares(i, xp.reshape(index, (-1,))), index.shape)
        filled = xp.isfinite(values)
        if self.points.extreme:  # squares may be out of range, so only the host can order them
            xp = np
            index, squares, filled = map(to_host, (index, squares, filled))
            squares = self._true_distances(i, index.ravel(), squares.ravel()).reshape(index.shape)
        keys = xp.where(filled, squares, np.inf)
        order = xp.argsort(keys, axis=1)
        index, keys = (to_host(xp.take_along_axis(each, order, axis=1)) for each in (index, keys))
        if self.points.extreme:
            return index, keys
        return index, np.where(keys < np.inf, self.points.true_distances(keys.copy()), np.inf)

    def _squares(self, i: Array, j: Array) -> Array:
        def squares(block: slice) -> Array:
            with np.errstate(over="ignore"):
                return paired_sums(self.queries, i[block], self.points, j[block])

        length = block_length(self.device, 64, SMALL_BLOCK_BYTES)
        return stack_blocks(squares, i.shape, np.float64, length, self.device, "neighbours")

    def _true_distances(self, i: np.ndarray, j: np.ndarray, squares: np.ndarray) -> np.ndarray:
        points = self.points
        if not (points.extreme and points.metric.degree):
            return points.true_distances(squares)
        lost = out_of_range(squares)
        with np.errstate(over="ignore"):
            distances = points.true_distances(squares)
        distances[lost] = scaled_distances(self.queries, i[lost], points, j[lost])
        return np.minimum(distances, FARTHEST)


class _SeparationTable(ComponentTable):
    """Lower bounds from one pivot in each component. They are close if components lie far apart.

    Along the line from pivot a to pivot b, x lies (|x - b|² - |x - a|²) / (2 |a - b|) short of the
    middle. So does y from the other side, and the sum of the two is at most |x - y|.
    """

    search: ProductSearch
    fewest_points = tuning.SEPARATED_COMPONENT_POINTS

    def build(self, labels: np.ndarray) -> Array:
        search = self.search
        device = search.device
        xp = device.xp
        relative, absolute = search.error
        pivots = device.take(search.X, self.representatives)
        count = pivots.shape[0]

        def at_most(squares: Array, norms: Array, other_norms: Array) -> Array:
            # Twice the error would do for the product. The rest covers the sums below.
            return xp.abs(squares) + 3 * relative * xp.abs(norms + other_norms) + 8 * absolute

        def excesses(rows: slice) -> Array:
            X = device.take(search.X, self.order[rows])
            squares = products.squared_distances(X, pivots)
            own = xp.take_along_axis(squares, device.asarray(labels[rows, None], np.int64), axis=1)
            own = at_most(own, X[:, products.NORMS, None], device.take(norms, labels[rows]))
            return squares * (1 - search.recomputing_error) - own

        norms = pivots[:, products.NORMS, None]
        longest = block_length(device, 8 * (count + pivots.shape[1]))
        length = even_length(search.n, longest, device)
        table = stack_blocks(excesses, (search.n, count), search.dtype, length, device, "joining")
        least = segment_minima(table.T, np.flatnonzero(np.diff(labels, prepend=-1)), device)
        apart = xp.sqrt(at_most(products.squared_distances(pivots, pivots), norms, norms.T))

        def finish(rows: slice) -> None:
            gaps = xp.maximum(table[rows, :] + device.take(least, labels[rows]), 0.0)
            table[rows, :] = (gaps / (2 * device.take(apart, labels[rows]))) ** 2

        map_blocks(finish, slices(search.n, length), device, "joining")
        return table
