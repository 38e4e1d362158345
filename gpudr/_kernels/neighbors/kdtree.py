"""A k-d tree (Friedman, Bentley and Finkel 1977) under a p-norm, for the CPU alone.

Node 1 is the root, and node i has the children 2i and 2i + 1. The leaves are filled from the
left, and hold their points as columns, so that a leaf's distances take a few vector instructions.
Distances are left as sums of powers.
"""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpudr._kernels.distances.dense import ABSOLUTE, LARGEST, POWERS, SQUARES, add_coordinate
from gpudr._kernels.jit.forms import cpu_kernel, readonly, shared
from gpudr._kernels.neighbors.top_k import insert
from gpudr._runtime.blocks import even_length, map_blocks, slices
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import neighbors as tuning

LEAF = 32  # points
_SAMPLE = 32  # points from which a node's widest axis is estimated
_DEPTH = 64
_TINY = float(np.finfo(np.float64).tiny)  # lets points at distance zero tie
_GOLDEN = 0.6180339887498949  # its multiples pick pivots with no regard to any order in the data
_MIXED = -1  # the label of a node whose points have several


@shared
def _add_square(total: float, gap: float, p: float) -> float:
    return add_coordinate(SQUARES, total, gap, 0.0, p)


@shared
def _add_absolute(total: float, gap: float, p: float) -> float:
    return add_coordinate(ABSOLUTE, total, gap, 0.0, p)


@shared
def _add_largest(total: float, gap: float, p: float) -> float:
    return add_coordinate(LARGEST, total, gap, 0.0, p)


@shared
def _add_power(total: float, gap: float, p: float) -> float:
    return add_coordinate(POWERS, total, gap, 0.0, p)


_add = _add_power  # a search is specialized to one of these
_BY_ORDER = {1.0: _add_absolute, 2.0: _add_square, math.inf: _add_largest}


class Labels(NamedTuple):
    """A query passes over the points and the nodes that have its own label."""

    points: np.ndarray
    nodes: np.ndarray


class Found(NamedTuple):
    indices: np.ndarray  # a row for each query
    values: np.ndarray  # infinite in unfilled places
    counts: np.ndarray  # of the points that were taken, or would have been in a longer row
    work: int  # nodes that were visited


def spatial_order(points: np.ndarray) -> np.ndarray:
    """The points from the first leaf to the last. Each node is split along its widest axis."""
    n = len(points)
    order = np.arange(n)
    keys = np.empty(n)
    size = LEAF << ((n - 1) // LEAF).bit_length()
    while size > LEAF:
        nodes = math.ceil(n / size)
        split = partial(_split_nodes, readonly(points), order, keys, size)
        map_blocks(split, slices(nodes, even_length(n, n, HOST) // size or 1), HOST, "neighbours")
        size //= 2
    return order


def _split_nodes(points: Array, order: Array, keys: Array, size: int, nodes: slice) -> None:
    run = slice(nodes.start * size, nodes.stop * size)
    _split_cpu(points, order[run], keys[run], size)


class KDTree:
    def __init__(self, points: np.ndarray, p: float) -> None:
        n = len(points)
        self.p = float(p)
        self.order = spatial_order(points)
        self.first_leaf = 1 << ((n - 1) // LEAF).bit_length()
        # The last leaf is filled up with copies of its last point.
        self.padded = np.pad(self.order, (0, -n % LEAF), mode="edge").reshape(-1, LEAF)
        self.leaves = readonly(points.take(self.padded, axis=0).transpose(0, 2, 1))
        lower = self._up_the_tree(self.leaves.min(axis=2), np.minimum, np.inf)
        upper = self._up_the_tree(self.leaves.max(axis=2), np.maximum, -np.inf)
        self.boxes = readonly(np.stack([lower, upper], axis=1))

    def _up_the_tree(self, of_leaves: np.ndarray, combine: np.ufunc, empty: float) -> np.ndarray:
        out = np.full((2 * self.first_leaf, *of_leaves.shape[1:]), empty, of_leaves.dtype)
        out[self.first_leaf :][: len(of_leaves)] = of_leaves
        level = self.first_leaf
        while level > 1:
            children = out[level : 2 * level]
            out[level // 2 : level] = combine(children[::2], children[1::2])
            level //= 2
        return out

    @cached_property
    def typical_work(self) -> float:
        """The nodes that a search for a few neighbours of one of the points visits."""
        queries = self.leaves[:: math.ceil(len(self.leaves) / tuning.PROBES), :, 0]
        limits = np.full(len(queries), np.inf)
        k = tuning.PROBE_NEIGHBORS
        return self.search(queries, k, limits, k=k).work / len(queries)

    def labeled(self, labels: np.ndarray) -> Labels:
        of_points = labels.astype(np.int64)[self.padded]
        least = self._up_the_tree(of_points.min(axis=1), np.minimum, len(labels))
        most = self._up_the_tree(of_points.max(axis=1), np.maximum, _MIXED)
        return Labels(of_points.ravel(), np.where(least == most, least, _MIXED))

    def search(
        self,
        queries: np.ndarray,
        width: int,
        limits: np.ndarray,
        *,
        k: int = 0,
        slack: float = 1.0,
        labels: tuple[np.ndarray, Labels] | None = None,
        by_label: bool = False,
    ) -> Found:
        """Up to `width` points below each query's limit, which `limits` may hold `by_label`.

        With `k`, they are the nearest, in order, and the limit falls in place to `slack` times
        the k-th value. `labels` are those of the queries, and of the tree.
        """
        m = len(queries)
        found = np.zeros((m, width), np.int64), np.full((m, width), np.inf), np.zeros(m, np.int64)
        none = np.empty(0, np.int64)
        own, (of_points, of_nodes) = labels or (none, (none, none))
        kernel = _search_cpu.specialized(_add=_BY_ORDER.get(self.p, _add_power))
        tree = self.leaves, self.boxes, readonly(self.order), self.p
        labeling = readonly(own.astype(np.int64)), readonly(of_points), readonly(of_nodes)
        work = kernel(readonly(queries), *tree, *labeling, limits, by_label, k, slack, *found)
        return Found(*found, work)


@cpu_kernel()
def _split_cpu(points: Array, order: Array, keys: Array, size: int) -> None:
    """In each run of `size` points, put the lower half first, by Hoare's selection."""
    for start in range(0, len(order), size):
        stop = min(start + size, len(order))
        middle = start + size // 2
        if middle >= stop:
            break
        widest = 0
        width = -1.0
        for axis in range(points.shape[1]):
            least = np.inf
            most = -np.inf
            for at in range(start, stop, max(1, (stop - start) // _SAMPLE)):
                least = min(least, points[order[at], axis])
                most = max(most, points[order[at], axis])
            if most - least > width:
                widest = axis
                width = most - least
        for at in range(start, stop):
            keys[at] = points[order[at], widest]
        low = start
        high = stop - 1
        while low < high:
            pivot = keys[low + int((low + 2 * high) * _GOLDEN % 1 * (high - low))]
            i = low
            j = high
            while i <= j:
                while keys[i] < pivot:
                    i += 1
                while keys[j] > pivot:
                    j -= 1
                if i <= j:
                    keys[i], keys[j] = keys[j], keys[i]
                    order[i], order[j] = order[j], order[i]
                    i += 1
                    j -= 1
            if j < middle:
                low = i
            if middle < i:
                high = j


@cpu_kernel()
def _search_cpu(
    queries: Array,
    leaves: Array,
    boxes: Array,
    order: Array,
    p: float,
    query_labels: Array,
    point_labels: Array,
    node_labels: Array,
    limits: Array,
    by_label: bool,
    k: int,
    slack: float,
    index: Array,
    values: Array,
    counts: Array,
) -> int:
    first_leaf = len(boxes) // 2
    labeled = len(query_labels) > 0
    # A stack of the nodes that wait, with their distances.
    nodes = np.empty(_DEPTH, np.int64)
    gaps = np.empty(_DEPTH)
    sums = np.empty(LEAF)
    work = 0
    for q in range(len(queries)):
        label = query_labels[q] if labeled else 0
        owner = label if by_label else q
        bound = limits[owner]
        nodes[0] = 1
        gaps[0] = 0.0
        waiting = 1
        last = -1
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            if gaps[waiting] >= bound or (labeled and node_labels[node] == label):
                continue
            work += 1
            if node < first_leaf:
                child = np.uint64(2 * node)
                sibling = np.uint64(2 * node + 1)
                left = 0.0
                right = 0.0
                for axis in range(queries.shape[1]):
                    x = queries[q, axis]
                    nearest = min(max(x, boxes[child, 0, axis]), boxes[child, 1, axis])
                    left = _add(left, x - nearest, p)
                    nearest = min(max(x, boxes[sibling, 0, axis]), boxes[sibling, 1, axis])
                    right = _add(right, x - nearest, p)
                # The nearer child goes on top.
                nodes[waiting] = 2 * node + (left <= right)
                gaps[waiting] = max(left, right)
                nodes[waiting + 1] = 2 * node + (left > right)
                gaps[waiting + 1] = min(left, right)
                waiting += 2
                continue
            leaf = np.uint64(node - first_leaf)
            for j in range(LEAF):
                sums[j] = 0.0
            for axis in range(queries.shape[1]):
                x = queries[q, axis]
                for j in range(leaves.shape[2]):
                    sums[j] = _add(sums[j], x - leaves[leaf, axis, j], p)
            hits = 0
            for j in range(LEAF):
                hits += sums[j] < bound
            start = (node - first_leaf) * LEAF
            for j in range(min(LEAF, len(order) - start) if hits else 0):
                if sums[j] >= bound or (labeled and point_labels[start + j] == label):
                    continue
                if k:
                    last = min(last + 1, values.shape[1] - 1)
                    insert(values, index, q, last, sums[j], order[start + j])
                    bound = min(bound, values[q, -1], slack * values[q, k - 1] + _TINY)
                    while last >= k and values[q, last] > bound:  # the rest is room for ties
                        values[q, last] = np.inf
                        last -= 1
                elif counts[q] < values.shape[1]:
                    values[q, counts[q]] = sums[j]
                    index[q, counts[q]] = order[start + j]
                counts[q] += 1
        if by_label:  # threads may overwrite each other's value, but any of them is valid
            bound = min(limits[label], slack * values[q, k - 1] + _TINY)
        limits[owner] = bound
    return work
