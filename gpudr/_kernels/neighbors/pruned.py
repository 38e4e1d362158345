"""Lists of nearest points, for which principal components rule out most pairs. For the CPU alone.

Split each point into its projection p and a residual of length r. Then x·y ≤ p·q + r s, which gives
a lower bound on their squared distance. The bound rises with each stage of axes. A point meets a
panel of others at once, and leaves it at the first stage that rules them all out.

A pair that passes every stage gets a closer bound from all its coordinates, rounded to 16-bit
integers. That enters the lists, unless the pair is so close that it needs a product in float32.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudr._kernels.distances import products
from gpudr._kernels.jit.forms import cpu_kernel, readonly, shared
from gpudr._kernels.jit.primitives import (
    INTEGERS,
    ROW_BYTES,
    add_product,
    any_less,
    fabs,
    integer_product,
    load_half,
    minimum,
    store,
)
from gpudr._kernels.neighbors.kdtree import spatial_order
from gpudr._kernels.neighbors.top_k import TopK, insert
from gpudr._runtime.blocks import map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array
from gpudr._runtime.memory import aligned_zeros, block_length
from gpudr._tuning import neighbors as tuning

# These are compiled in, and the cache of compiled code watches only the kernels' files.
PANEL = ROW_BYTES // 2 // 4  # points: the float32 lanes of `load_half`
STAGE_AXES = 16
_STAGE = STAGE_AXES + 2  # its scores; its residual; and the one before, to take that back
_ZEROS = np.zeros(PANEL, np.float32)
_LENGTH = 32_000  # of a point in steps, so that int16 holds coordinates and int32 their products
_INTEGER_BLUR = 0.02  # of a squared distance: the most that integers may take from a listed one
_CUTOFF_ERRORS = 3  # bounds on a value's error, by which a list looks beyond its k-th
_MEASURED_FRACTION = 0.6  # of a tile, beyond which one product is quicker than single pairs


class Sketches(NamedTuple):
    """Of points. Their squared norms are shortened by all that rounding could add to a bound."""

    X: np.ndarray  # augmented
    integers: np.ndarray  # the coordinates, in each point's own step
    steps: np.ndarray
    norms: np.ndarray
    order: np.ndarray  # that keeps close points together; the next two are in it
    projections: np.ndarray  # rows of the stages, and then a norm
    panels: np.ndarray  # the same as columns, times the factors that they have in a bound


def integer_error(d: int) -> float:
    """Of a squared distance, relative to the two squared norms: half a step along every axis."""
    return 1.1 * math.sqrt(d) / _LENGTH


@shared
def allowance(kth: Array, norm: Array, fine: float, coarse: float) -> Array:
    """About the most by which a list's values near `kth` fall short, from these relative errors."""
    size = _CUTOFF_ERRORS * (fabs(kth) + fabs(norm))
    return fine * size + minimum(coarse * size, _INTEGER_BLUR * fabs(kth))


def sketch(X: np.ndarray, axes: np.ndarray, absolute_error: float) -> Sketches:
    """Of augmented points, whose products have this error."""
    n = len(X)
    d, count = axes.shape
    norms = X[:, products.NORMS].copy()
    squares = np.abs(norms) + 2 * absolute_error
    steps = np.sqrt(squares) / _LENGTH
    integers = aligned_zeros((n, d + -d % INTEGERS), HOST, np.int16)
    stages = np.zeros((n, count // STAGE_AXES, _STAGE), np.float32)
    # Bounds the rounding of a projection relative to its point, and then that of the products.
    margins = 5 * math.sqrt(count) * (d + 2) * 2.0**-24 * squares + 2 * absolute_error
    ceilings = (norms + margins)[:, None]

    def fill(rows: slice) -> None:
        scores = (X[rows, :d] @ axes).reshape(-1, stages.shape[1], STAGE_AXES)
        explained = np.einsum("isa,isa->is", scores, scores).cumsum(axis=1)
        residuals = np.sqrt(np.maximum(ceilings[rows] - explained, 0))
        stages[rows, :, :-2] = scores
        stages[rows, :, -2] = residuals
        stages[rows, 1:, -1] = residuals[:, :-1]
        scaled = X[rows, :d] * (1 / steps[rows, None])
        integers[rows, :d] = np.rint(scaled, out=scaled)

    map_blocks(fill, slices(n, block_length(HOST, 8 * d)), HOST, "neighbours")
    order = spatial_order(stages[:, 0, : tuning.ORDERING_AXES].astype(np.float64))
    projections = np.c_[stages.reshape(n, -1), norms - margins][np.pad(order, (0, -n % PANEL))]
    projections[n:, -1] = np.inf  # the last panel is filled up with points that are never near
    of_stage = [-2] * (_STAGE - 1) + [2]
    factors = np.array(of_stage * stages.shape[1] + [1], np.float32)[:, None]
    panels = np.multiply(projections.reshape(-1, PANEL, len(factors)).mT, factors, order="C")
    norms -= integer_error(d) * squares
    return Sketches(*map(readonly, (X, integers, steps, norms, order, projections, panels.ravel())))


class PrunedLists(TopK):
    """For the points at these `positions` in the sketches' order, the positions of their nearest.

    No point that is missing from a list is nearer than its cutoff, which lies beyond the `k`-th
    value by its `allowance` for the relative `error` of float32 products, and that of integers.
    """

    def __init__(
        self, sketches: Sketches, positions: np.ndarray, k: int, count: int, error: float
    ) -> None:
        super().__init__(len(positions), count, np.float32, HOST, math.inf)
        self.sketches = sketches
        self.positions = readonly(positions)
        self.cutoffs = np.full(len(positions) + PANEL, np.inf, np.float32)
        self.rule = k, error, integer_error(sketches.X.shape[1] - 2)

    def meet(self, rows: slice, columns: slice, mirrored: bool) -> None:
        """As `offer`, with no tile given. The columns must begin with a panel."""
        X, order = self.sketches.X, self.sketches.order
        triangle = len(self.positions) == len(order) and rows == columns
        lists = self.values, self.index, self.cutoffs, self.rule
        tile = rows.start, rows.stop, columns.start, columns.stop, mirrored or triangle, triangle
        rest = slice(_meet_cpu(*self.sketches, self.positions, *lists, *tile), columns.stop)
        if rest.start < rest.stop:
            squares = products.squared_distances(X[order[self.positions[rows]]], X[order[rest]])
            self.offer(squares, rows, rest, mirrored)
            for run in (rows, rest) if mirrored else (rows,):
                norms = X[order[self.positions[run]], products.NORMS]
                _lower_cutoff.on(np)(self.values, self.cutoffs, self.rule, run, norms)


@shared
def _lower_cutoff(
    values: Array, cutoffs: Array, rule: tuple[int, float, float], row: int, norm: Array
) -> None:
    k, fine, coarse = rule
    kth = values[row, k - 1]
    beyond = kth + allowance(kth, norm, fine, coarse)
    cutoffs[row] = np.minimum(np.minimum(cutoffs[row], values[row, -1]), beyond)


@cpu_kernel(sums=True)
def _meet_cpu(
    X: Array,
    integers: Array,
    steps: Array,
    norms: Array,
    order: Array,
    projections: Array,
    panels: Array,
    positions: Array,
    values: Array,
    index: Array,
    cutoffs: Array,
    rule: tuple[int, float, float],
    top: int,
    bottom: int,
    left: int,
    right: int,
    mirrored: bool,
    triangle: bool,
) -> int:
    """Returns the column at which it stopped: sooner, if too few pairs are ruled out."""
    d = X.shape[1] - 2
    width = projections.shape[1]
    last = values.shape[1] - 1
    closed = np.full(PANEL, -np.inf, np.float32)
    bounds = np.empty(PANEL, np.float32)
    passed = np.empty(PANEL + 1, np.uint64)
    measured = np.int64(0)
    for first in range(left, right, PANEL):
        if not triangle and measured > _MEASURED_FRACTION * (first - left) * (bottom - top):
            return first
        of_columns = cutoffs[first : first + PANEL] if mirrored else closed
        panel = panels[first * width : (first + PANEL) * width]
        # Upward, since in a triangle the nearest rows are the last.
        for i in range((min(first + PANEL, bottom) if triangle else bottom) - 1, top - 1, -1):
            at = np.uint64(positions[i])
            if not _passes_stages(projections, at, panel, cutoffs[i], of_columns, bounds):
                continue
            count = np.uint64(0)
            for lane in range(np.uint64(max(0, i - first) if triangle else 0), np.uint64(PANEL)):
                passed[count] = np.uint64(first) + lane
                count += np.uint64(bounds[lane] < max(cutoffs[i], of_columns[lane]))
            measured += np.int64(count)
            a = np.uint64(order[at])
            for slot in range(count):
                j = np.int64(passed[slot])
                b = np.uint64(order[passed[slot]])
                twice = 2.0 * integer_product(integers, a, b) * steps[a] * steps[b]
                square = np.float32(norms[a] + norms[b] - twice)
                if square >= max(cutoffs[i], of_columns[j - first]):
                    continue
                if X[a, d] + X[b, d] - twice > (1 + _INTEGER_BLUR) * square:
                    product = np.float32(0)
                    for axis in range(d):
                        product += X[a, axis] * X[b, axis]
                    square = X[a, d] + X[b, d] - np.float32(2) * product
                if square < cutoffs[i]:
                    insert(values, index, i, last, square, j)
                    _lower_cutoff(values, cutoffs, rule, i, X[a, d])
                if mirrored and i != j and square < cutoffs[j]:
                    insert(values, index, j, last, square, i)
                    _lower_cutoff(values, cutoffs, rule, j, X[b, d])
    return right


@shared
def _passes_stages(
    projections: Array, at: int, panel: Array, cutoff: float, of_columns: Array, bounds: Array
) -> bool:
    """Whether a point's bound from any in a panel stays below a cutoff. If so, writes `bounds`."""
    norm = projections.shape[1] - 1
    total = load_half(panel, norm * PANEL) + projections[at, norm]
    for start in range(0, norm, _STAGE):
        for entry in range(_STAGE):
            factor = projections[at, np.uint64(start + entry)]
            total = add_product(total, load_half(panel, (start + entry) * PANEL), factor)
        of_row = load_half(_ZEROS, 0) + cutoff
        if not (any_less(total, of_row) or any_less(total, load_half(of_columns, 0))):
            return False
    store(bounds, 0, total)
    return True
