"""Each point's nearest neighbours, on the configured Dask cluster."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._runtime.blocks import slices
from gpudr._runtime.config import setting
from gpudr._runtime.devices.device import Array, Device, to_host
from gpudr._tuning import neighbors as tuning

SearchType = Callable[[PreparedPoints, PreparedPoints], NeighborSearch]
Select = Callable[[PreparedPoints], SearchType]


def worth_spreading(points: PreparedPoints) -> bool:
    """In very few dimensions, a tree finds neighbours as quickly as they could be sent."""
    large = points.n >= tuning.SPREAD_POINTS and points.n_features > tuning.TREE_FEATURES
    return large and setting("client") is not None


def spread_nearest(search: NeighborSearch, points: PreparedPoints, k: int, select: Select) -> Edges:
    """As ``search.nearest(k)``. Each worker selects its own search, and a task has close rows."""
    from gpudr._runtime.dask.spread import Spread

    X = points.original if sp.issparse(points.original) else to_host(points.original)
    build = partial(_build, X, points.metric, points.dtype, select)
    workers = Spread(setting("client"), points.n, points.dtype, build)
    length = min(tuning.SPREAD_ROWS, math.ceil(points.n / tuning.SPREAD_TASKS))
    order = search.visiting_order(np.arange(points.n))
    tasks = [np.sort(order[run]) for run in slices(points.n, length)]
    try:
        edges = concat_edges(workers.map(partial(_nearest, k), tasks, "neighbours"))
    finally:
        workers.release()
    return edges.where(np.argsort(edges.tails, kind="stable"))


def _build(
    X: Array, metric: Metric, dtype: np.dtype, select: Select, device: Device
) -> NeighborSearch:
    points = PreparedPoints(X, metric, dtype, device)
    return select(points)(points, points)


def _nearest(k: int, search: NeighborSearch, rows: np.ndarray) -> Edges:
    return search.nearest(k, rows)
