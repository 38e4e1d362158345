"""An argument that gives distances: points with a metric, or a precomputed table."""

from dataclasses import dataclass
from typing import Any

from gpudr._algorithms.pairwise.metrics import Metric, fitted_metric, read_metric
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.precomputed import read_precomputed, table_side
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._runtime.devices.device import Device
from gpudr._runtime.inputs.read import Input, check_labels, read, read_points


@dataclass
class DistanceInput:
    data: Input
    metric: Metric | None  # None if precomputed
    n: int

    @property
    def points(self) -> Input | None:
        return self.data if self.metric else None

    @property
    def pair_cost(self) -> float:
        """Operations for one distance, for the choice of a backend."""
        return self.metric.pair_cost(self.data.values) if self.metric else 6

    @property
    def host_bound(self) -> bool:
        return self.metric is not None and self.metric.host_bound(self.data.values)

    def source(self, device: Device, missing: bool = False) -> DistanceSource:
        if self.metric is None:
            return read_precomputed(self.data, device, missing=missing)
        return PointDistances(self.data.values, self.metric, self.data.dtype, device)

    def weights(self, weights: Any, device: Device) -> DistanceSource | None:
        """A table with a weight for each of these pairs."""
        if weights is None:
            return None
        data = read(weights, "weights")
        table = read_precomputed(data, device, weights=True)
        if table.n != self.n:
            raise ValueError(f"weights has pairs of {table.n} points, but X has {self.n}.")
        if self.metric is None:
            check_labels(data.columns, self.data.columns, "The labels of weights and X differ")
        return table


def with_order(metric: Any, p: float, params: Any) -> Any:
    """The metric's parameters, with Isomap's `p` among them if it applies."""
    applies = metric in ("minkowski", "p") and isinstance(params, dict | None)
    return {"p": p} | (params or {}) if applies else params


def read_distance_input(
    X: Any, metric: Any, params: dict[str, Any] | None, sparse: bool = False
) -> DistanceInput:
    if isinstance(metric, str) and metric == "precomputed":
        data = read(X)
        return DistanceInput(data, None, table_side(data, sparse))
    parsed, data = read_metric(metric, params), read_points(X, min_rows=2)
    data.check_finite()
    return DistanceInput(data, fitted_metric(parsed, data.values), data.shape[0])
