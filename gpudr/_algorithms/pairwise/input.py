"""An argument that gives distances: points with a metric, or a precomputed table."""

from dataclasses import dataclass

from gpudr._algorithms.pairwise.domain import check_points
from gpudr._algorithms.pairwise.metrics import (
    Metric,
    MetricName,
    MetricParams,
    fitted_metric,
    read_metric,
)
from gpudr._algorithms.pairwise.outliers import Subset
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.tables.labelled import read_table
from gpudr._algorithms.tables.precomputed import read_precomputed, table_side
from gpudr._algorithms.tables.validation import Absent
from gpudr._runtime.devices.device import Device
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.names import match
from gpudr._runtime.inputs.read import read_points


@dataclass
class DistanceInput:
    data: Input
    metric: Metric | None  # None if precomputed
    n: int
    argument: Data = None  # as the caller gave it
    absent: Absent = None  # what the method takes for a pair with no distance

    @property
    def points(self) -> Input | None:
        return self.data if self.metric else None

    @property
    def pair_cost(self) -> float:
        """Operations for one distance, for the choice of a backend."""
        return self.metric.pair_cost(self.data.values) if self.metric else 6

    def work(self, per_pair: float, n_landmarks: int | None = None) -> float:
        """Operations for a method that spends so many on a pair, besides its distance."""
        return self.n * (n_landmarks or self.n) * (per_pair + self.pair_cost)

    @property
    def host_bound(self) -> bool:
        return self.metric is not None and self.metric.host_bound(self.data.values)

    @property
    def is_graph(self) -> bool:
        return self.metric is None and self.data.sparse

    def own_points(self) -> FittedPoints | None:
        """A copy for a model, safe from what the caller does to theirs. None for a table."""
        data = self.data
        if self.metric is None:
            return None
        if data.sparse:
            return FittedPoints(data.values.astype(data.dtype), self.metric)
        return FittedPoints(data.device.copy(data.values, data.dtype), self.metric)

    def source(
        self, device: Device, missing: bool = False, points: FittedPoints | None = None
    ) -> DistanceSource:
        """The distances: of a model's own `points`, if given, which then keep what is prepared."""
        if self.metric is None:
            return read_precomputed(self.data, device, absent="nan" if missing else self.absent)
        points = points or FittedPoints(self.data.values, self.metric)
        return points.distances(self.data.dtype, device)

    def weights(self, weights: Data, device: Device) -> DistanceSource | None:
        """A table with a weight for each of these pairs."""
        if weights is None:
            return None
        is_listed = getattr(getattr(weights, "index", None), "nlevels", 1) > 1  # by two names
        if getattr(weights, "shape", None) == (self.n,) and self.n > 3 and not is_listed:
            raise ValueError(
                "weights has an entry for each point, but needs one for each pair, such as "
                "numpy.outer(weights, weights)."
            )
        data = read_table(weights, "weights")
        table = read_precomputed(data, device, weights=True)
        order = match(data.index, self.data.index, "weights")
        if order is not None:
            return Subset(table, order)
        if table.n != self.n:
            raise ValueError(f"weights has pairs of {table.n} points, but X has {self.n}.")
        return table


def is_precomputed(metric: object) -> bool:
    return isinstance(metric, str) and metric == "precomputed"


def with_order(metric: MetricName, p: float, params: MetricParams | None) -> MetricParams | None:
    """The metric's parameters, with Isomap's `p` among them if it applies."""
    applies = metric in ("minkowski", "p") and isinstance(params, dict | None)
    return {"p": p} | (params or {}) if applies else params


def read_distance_input(
    X: Data, metric: MetricName, params: MetricParams | None, graph: bool = False
) -> DistanceInput:
    """With `graph`, a precomputed matrix may be sparse, and infinity in it is no edge."""
    if is_precomputed(metric):
        data = read_table(X, kind="graph" if graph else "distances")
        return DistanceInput(data, None, table_side(data, graph), X, "inf" if graph else None)
    parsed = read_metric(metric, params)
    data = read_points(X, min_rows=2)
    check_points(data, parsed)
    return DistanceInput(data, fitted_metric(parsed, data), data.shape[0], X)
