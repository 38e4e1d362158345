"""Other starts than the classical one, by stochastic gradient descent on a sample of the points.

As in Zheng, Pawar and Goodman (2019), the steps start long and noisy, so that whole clusters can
pass each other, and then cool. Here all points step together, against a growing batch of pivots.
"""

from functools import cached_property

import numpy as np

from gpudr._algorithms.pairwise.outliers import evenly
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.transformations.base import Curve
from gpudr._kernels.stress.annealing import stochastic_steps
from gpudr._kernels.stress.panel import stress_panel
from gpudr._runtime.blocks import map_blocks, slices, threads_at
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._tuning import stress as tuning

# The steps would magnify the last bits of the table, which differ with the units and the backend.
# So it is rounded to a few bits, after a factor that keeps simple ratios from lying half way.
_DROPPED_BITS = 18  # of float32's 24
_IRRATIONAL = 0.7390851332151607
_CURVE_KNOTS = 32
_SAMPLED_ROWS = 16
_PANELS = 8  # at least, so that little more than a triangle leaves the device
_TILT = 1e-2  # over all the sample, so that of equally near points the first is the nearest


class Sample:
    """Some points' disparities and any weights: square tables on the host, of values near 1."""

    def __init__(
        self, dissimilarities: Dissimilarities, index: np.ndarray, curve: Curve | None
    ) -> None:
        self.dissimilarities = dissimilarities
        self.index = index
        some = dissimilarities
        if len(index) < some.n or some.dtype != np.float64:
            some = dissimilarities.subset(index, float64=True)
        layers = _rounded_tables(some)
        self.disparities = layers[0]
        self.weights = layers[1] if some.weighted else None
        self.unit = some.typical * (some.unit / dissimilarities.unit) / _IRRATIONAL
        if curve is not None:
            values = np.unique(layers[0, evenly(some.n, _SAMPLED_ROWS)])
            x = np.r_[values[evenly(len(values), _CURVE_KNOTS)], layers[0].max()].astype(np.float64)
            y = _rounded((_IRRATIONAL * np.interp(x * self.unit, *curve)).astype(np.float32))
            layers[0] = np.interp(layers[0], x, y)
            np.fill_diagonal(layers[0], 0)
            self.unit = 1 / _IRRATIONAL

    @cached_property
    def _nearest(self) -> np.ndarray:
        return nearest_in_sample(self.dissimilarities, self.index)[0]

    def extend(self, Y: np.ndarray) -> np.ndarray:
        """A start for all the points, (n, k): each lies on its nearest one in this map."""
        return Y.T[self._nearest].astype(np.float64) * self.unit

    def stress(self, Y: np.ndarray) -> float:
        k, m = Y.shape
        axes = np.zeros((max(k, 2), self.dissimilarities.n), np.float32)  # the job's size
        axes[:k, :m] = Y
        sums = np.zeros((len(axes) + 2, axes.shape[1]))
        stress_panel(self.disparities, self.weights, slice(0, m), axes, sums, HOST)
        return float(sums[-2].sum()) / 2

    def anneal(self, k: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Maps from random starts, (count, k, m). A larger count adds to those of a smaller."""
        m = len(self.disparities)
        # A batch's noise falls with the root of its size, so this cools evenly.
        steps = np.clip(tuning.STEPS_PER_POINT * m, *tuning.ANNEALING_STEPS)
        noise = np.linspace(tuning.FIRST_BATCH**-0.5, (tuning.LAST_BATCH * m) ** -0.5, steps)
        sizes = np.clip(np.rint(noise**-2).astype(np.int64), 1, m)
        sizes = np.r_[sizes, np.full(tuning.SETTLING_STEPS, m)]
        bounds = np.r_[0, np.cumsum(sizes)]
        etas = (tuning.BATCH_PULL / sizes).astype(np.float32)
        Y = np.empty((count, k, m), np.float32)
        pivots = np.empty((count, bounds[-1]), np.int64)
        for at in range(count):
            Y[at] = rng.random((k, m)) - 0.5
            # Rounds of all the points, which end with the last step.
            rounds = np.tile(np.arange(m), (-(-bounds[-1] // m), 1))
            pivots[at] = rng.permuted(rounds, axis=1).ravel()[-bounds[-1] :]

        pairs = self.dissimilarities.n**2
        tables = self.disparities, self.weights

        def run(maps: slice) -> None:
            stochastic_steps(Y[maps], *tables, pivots[maps], bounds, etas, pairs)

        map_blocks(run, slices(count, -(-count // threads_at(HOST))), HOST, "annealing")
        return Y


def _rounded_tables(some: Dissimilarities) -> np.ndarray:
    """The layers of a panel, whole, and each over its usual value."""
    device = some.device
    usual = [some.typical or 1.0]
    if some.weighted:
        weights = to_host(some.panel(slice(max(0, some.n - _SAMPLED_ROWS), some.n))[1, ...])
        usual.append(np.median(weights[weights > 0]) if weights.any() else 1.0)
    factors = device.asarray(_IRRATIONAL / np.array(usual)[:, None, None])
    layers = np.empty((some.n_layers, some.n, some.n), np.float32)

    def fill(rows: slice) -> None:
        panel = device.asarray(some.panel(rows)[..., : rows.stop] * factors, np.float32)
        layers[:, rows, : rows.stop] = to_host(panel)
        layers[:, : rows.start, rows] = layers[:, rows, : rows.start].mT

    height = min(some.height, max(tuning.PORTABLE_ROWS, some.n // _PANELS))
    map_blocks(fill, slices(some.n, height), device, "sample")
    return _rounded(layers)


def _rounded(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.int32)
    bits += 1 << (_DROPPED_BITS - 1)
    bits &= -1 << _DROPPED_BITS
    return values


def stratified_sample(
    dissimilarities: Dissimilarities, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Each cluster gets its due share, since shares decide how clusters are best arranged.

    The points are sorted by the nearest of some random ones, and taken at even steps.
    """
    n = dissimilarities.n
    if size >= n:
        return np.arange(n)
    centers = rng.choice(n, min(n, tuning.STRATA), replace=False)
    precise = dissimilarities
    if precise.dtype != np.float64:
        precise = Dissimilarities(precise.original, precise.weights, None, float64=True)
    cells, distances = nearest_in_sample(precise, centers)
    levels = _rounded((distances * (_IRRATIONAL / (precise.typical or 1.0))).astype(np.float32))
    order = np.lexsort((rng.random(n), levels, cells))
    return np.sort(order[(2 * np.arange(size) + 1) * n // (2 * size)])


def nearest_in_sample(
    dissimilarities: Dissimilarities, index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the position in `index` of the nearest one, and about their distance."""
    device = dissimilarities.device
    xp = device.xp
    tilts = 1 + np.linspace(0, _TILT, len(index))[:, None]

    def search(block: slice) -> tuple[np.ndarray, np.ndarray]:
        rows = dissimilarities.rows(index[block]) * device.asarray(
            tilts[block], dissimilarities.dtype
        )
        if dissimilarities.weighted:
            rows = xp.where(xp.isnan(rows), np.inf, rows)
        return to_host(xp.min(rows, axis=0)), to_host(xp.argmin(rows, axis=0)) + block.start

    blocks = slices(len(index), dissimilarities.height)
    least, nearest = np.full(dissimilarities.n, np.inf), np.zeros(dissimilarities.n, np.int64)
    for group in slices(len(blocks), 2 * threads_at(device)):  # so that few results wait
        for distances, positions in map_blocks(search, blocks[group], device, "sample"):
            nearest = np.where(distances < least, positions, nearest)
            least = np.minimum(distances, least)
    return nearest, least
