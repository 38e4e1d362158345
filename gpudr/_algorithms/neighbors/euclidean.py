"""Euclidean neighbours, from lower bounds that float32 matrix products give."""

import numpy as np

from gpudr._algorithms.neighbors.brute import FARTHEST, MetricSearch
from gpudr._algorithms.pairwise.pairs import out_of_range, paired_sums, scaled_distances
from gpudr._algorithms.pairwise.prepared import FLOAT32_BOX, PreparedPoints
from gpudr._algorithms.pairwise.source import Index
from gpudr._kernels.distances import products
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array, to_host
from gpudr._runtime.memory import block_length
from gpudr._tuning.runtime import SMALL_BLOCK_BYTES

_CAST_ERROR = 1e-6  # relative, of a bound that is rounded to float32


class ProductSearch(MetricSearch):
    """Tile values are squared distances of prepared points, less a bound on their error."""

    def __init__(self, queries: PreparedPoints, points: PreparedPoints) -> None:
        super().__init__(queries, points)
        self.dtype = np.dtype(np.float32)
        self.X = queries.augment_float32()
        # Fitted points keep their copy only once new points have come.
        self.Y = self.X if self.symmetric else points.augmented_float32

    def _arithmetic_error(self) -> float:
        return 0.0

    def forget(self) -> None:
        del self.X, self.Y

    def tile(self, rows: Index, columns: slice) -> Array:
        return products.squared_distances(self.device.take(self.X, rows), self.Y[columns, :])

    def distances(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            distances = self.points.true_distances(np.maximum(values, 0))
        return np.where(np.isfinite(values), np.minimum(distances, FARTHEST), np.inf)

    def values(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.points.raw_distances(distances)

    def value_interval(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the tile values that might stand for distances from `low` to `high`."""
        relative, absolute = self.points.float32_error
        values = np.minimum(self.values(low), 2 * FLOAT32_BOX**2)
        norms = np.maximum(HOST.asarray(self.X[:, products.NORMS], np.float64)[:, None], 0)
        norms /= 1 - relative
        # No point at that distance has a greater squared norm.
        other_norms = (np.sqrt(norms) + np.sqrt(values)) ** 2
        least = values - 2 * relative * (norms + other_norms) - 4 * absolute
        maybe_clipped = other_norms > FLOAT32_BOX**2 / 2
        most = np.minimum(self.values(high), np.finfo(self.dtype).max / 2) * (1 + _CAST_ERROR)
        return np.where(maybe_clipped, -np.inf, least), most

    def exact(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> np.ndarray:
        queries, points = self.queries, self.points

        def distances(block: slice) -> np.ndarray:
            with np.errstate(over="ignore"):
                squares = to_host(paired_sums(queries, i[block], points, j[block]))
                if not (points.extreme and points.metric.degree):
                    return points.true_distances(squares)
                lost = out_of_range(squares)
                out = points.true_distances(squares)
            out[lost] = scaled_distances(queries, i[block][lost], points, j[block][lost])
            return np.minimum(out, FARTHEST)

        blocks = slices(len(i), block_length(self.device, 64, SMALL_BLOCK_BYTES))
        return np.concatenate([[], *map_blocks(distances, blocks, self.device, "neighbours")])
