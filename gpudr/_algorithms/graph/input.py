"""An argument that is a graph, whose distances are the lengths of its shortest paths."""

from dataclasses import dataclass, replace

import numpy as np

from gpudr._algorithms.graph.adjacency import as_matrix, read_edges, undirected
from gpudr._algorithms.graph.connect import DisconnectedError, components_of, require_finite_paths
from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.pairwise.input import DistanceInput, read_distance_input
from gpudr._algorithms.pairwise.metrics import MetricName, MetricParams
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.tables.labelled import read_table
from gpudr._kernels.csr import CsrArray, Graph, holds_every_edge
from gpudr._runtime.devices.device import Device
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.names import Labels, as_text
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


def read_graph(X: Data, name: str, min_vertices: int) -> Input:
    data = read_table(X, name, "directed graph")
    n = data.shape[0] if data.shape else 0
    if data.shape != (n, n) or n < min_vertices:
        raise ValueError(
            f"{name} must be a graph with {min_vertices} or more vertices: a square matrix, a "
            f"networkx graph, or a list of edges; got shape {data.shape}. A list whose vertices "
            "are numbers must be a frame."
        )
    return data


def read_distances_or_graph(
    X: Data, metric: MetricName, params: MetricParams | None
) -> DistanceInput:
    """As `read_distance_input`, with the metric "shortest_path" too."""
    if not is_shortest_path(metric):
        return read_distance_input(X, metric, params)
    if params:
        raise ValueError(f"The shortest_path metric has no parameters; got {params!r}.")
    data = read_graph(X, "X", min_vertices=2)
    n = data.shape[0]
    graph = undirected(read_edges(data, X), n, data.dtype)
    count, labels = components_of(graph)
    if count > 1:
        raise DisconnectedError(
            f"The graph has {count:,} connected components: no path joins {data.row(0)} and "
            f"{data.row(int(np.argmax(labels != labels[0])))}. Add edges between the components, "
            "or fit each by itself."
        )
    require_finite_paths(graph)
    return GraphInput(data, None, n, X, graph=graph)


def edges_into(graph: Graph, labels: list[Labels | None], data: Input, X: Data) -> Input:
    """The edges by which each row of `data` enters a fitted graph, whose vertices have `labels`.

    A row that is one of those vertices gains an edge of length zero to itself.
    """
    edges = read_edges(data, X)
    own = _own_vertices(graph, labels, data, edges)
    rows = np.flatnonzero(own >= 0)
    loops = Edges(rows, own[rows], np.zeros(len(rows)))
    edges = concat_edges([edges.where(own[edges.tails] != edges.heads), loops])
    matrix = as_matrix(edges, (len(own), graph.shape[0]), data.dtype)
    degrees = np.diff(matrix.indptr)
    if not degrees.all():
        row = data.row(int(degrees.argmin()))
        raise DisconnectedError(f"In X, {row} has no edge to the graph.")
    return replace(data, values=matrix)


def _own_vertices(
    graph: Graph, labels: list[Labels | None], data: Input, edges: Edges
) -> np.ndarray:
    """The vertex that each row is, or -1. Edges alone cannot tell: two leaves may have the same."""
    m, n = data.shape
    if m == n and holds_every_edge(as_matrix(edges, (n, n), graph.dtype), graph):
        return np.arange(n)
    if data.names is None:
        return np.full(m, -1)
    number = {
        name: at for each in labels if each is not None for at, name in enumerate(as_text(each))
    }
    own = np.array([number.get(name, -1) for name in as_text(data.names)])
    # New points may be numbered afresh, so a row must also have one of its namesake's edges.
    namesakes = _lengths_in(graph, own[edges.tails], edges.heads)
    is_shared = namesakes == edges.lengths.astype(graph.dtype)
    own[np.setdiff1d(edges.tails, edges.tails[is_shared])] = -1
    return own


def _lengths_in(graph: CsrArray, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    return graph[tails, heads] if len(tails) else np.empty(0)  # SciPy's would be sparse
