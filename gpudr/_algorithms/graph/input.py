"""An argument that is a graph, whose distances are the lengths of its shortest paths."""

from dataclasses import dataclass

import numpy as np

from gpudr._algorithms.graph.adjacency import read_edges, undirected
from gpudr._algorithms.graph.connect import DisconnectedError, components_of, require_finite_paths
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.pairwise.input import DistanceInput, read_distance_input
from gpudr._algorithms.pairwise.metrics import MetricName, MetricParams
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.tables.labelled import read_table
from gpudr._kernels.csr import Graph
from gpudr._runtime.devices.device import Device
from gpudr._runtime.inputs.input import Data
from gpudr._tuning import runtime as tuning


@dataclass(kw_only=True)
class GraphInput(DistanceInput):
    graph: Graph  # undirected and connected

    @property
    def pair_cost(self) -> float:
        return tuning.GEODESIC_WORK

    def source(
        self, device: Device, missing: bool = False, points: FittedPoints | None = None
    ) -> DistanceSource:
        return Geodesics(self.graph, "auto", self.n, device)


def is_shortest_path(metric: object) -> bool:
    return isinstance(metric, str) and metric == "shortest_path"


def read_distances_or_graph(
    X: Data, metric: MetricName, params: MetricParams | None
) -> DistanceInput:
    """As `read_distance_input`, with the metric "shortest_path" too."""
    if not is_shortest_path(metric):
        return read_distance_input(X, metric, params)
    if params:
        raise ValueError(f"The shortest_path metric has no parameters; got {params!r}.")
    data = read_table(X, kind="directed graph")
    n = data.shape[0] if data.shape else 0
    if data.shape != (n, n) or n < 2:
        raise ValueError(
            "With metric='shortest_path', X must be a graph: a square matrix of two vertices or "
            f"more, or a networkx graph; got shape {data.shape}."
        )
    with data.device.current():
        edges = read_edges(data, zero_is_edge=isinstance(X, np.ma.MaskedArray))
    graph = undirected(edges, n, data.dtype)
    count, labels = components_of(graph)
    if count > 1:
        raise DisconnectedError(
            f"The graph has {count:,} connected components: no path joins {data.row(0)} and "
            f"{data.row(int(np.argmax(labels != labels[0])))}. Add edges between the components, "
            "or fit each by itself."
        )
    require_finite_paths(graph)
    return GraphInput(data, None, n, X, graph=graph)
