"""The choice of a route to shortest paths, and the plan and engine that carry it out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, reverse_cuthill_mckee

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import select_form
from gpudr._kernels.paths.all_pairs import eliminate, floyd_warshall, via_sources
from gpudr._kernels.paths.contraction import Hierarchy, contract
from gpudr._kernels.paths.dijkstra import Dijkstra
from gpudr._kernels.paths.gpu import gpu_solver
from gpudr._kernels.paths.phast import Phast
from gpudr._kernels.paths.relaxation import (
    PortableRelaxation,
    Relaxation,
    compact_batches,
)
from gpudr._runtime.config import setting
from gpudr._runtime.devices.device import HOST, Array, Device
from gpudr._runtime.memory import block_length, fits
from gpudr._tuning import paths as tuning
from gpudr._tuning.gpu import BUDGET_AGAINST_GPU, THREAD_DEPTH, UNNOTICED_BUDGET

PathMethod = Literal["auto", "relax", "D", "FW"]


class Route(Enum):
    DIJKSTRA = auto()  # one source at a time, on the host
    FLOYD_WARSHALL = auto()  # a table of all pairs
    ELIMINATION = auto()  # the same table of a small undirected graph, with no compiled code
    RELAXATION = auto()  # a batch of sources at a time; by PHAST, if the plan has a hierarchy
    PORTABLE_RELAXATION = auto()  # in an order that suits whole-array steps too


def select_route(
    graph: Graph, method: PathMethod, n_sources: int, directed: bool, device: Device
) -> Route:
    n = graph.shape[0]
    compiled = select_form(device, n * n) != "portable"
    # A cluster's workers may run the portable form where this process would not.
    compiled_everywhere = compiled and select_form(HOST, n * n) != "portable"
    relaxation = Route.RELAXATION if compiled_everywhere else Route.PORTABLE_RELAXATION
    if method != "auto":
        return {"relax": relaxation, "D": Route.DIJKSTRA, "FW": Route.FLOYD_WARSHALL}[method]
    if not compiled and not device.is_host:
        return relaxation
    scattered = n_sources * tuning.SCATTERED_SOURCES < n
    if scattered and (directed or n_sources < tuning.MANY_SOURCES):
        stays_on_gpu = device.is_gpu and not directed and not _is_thread(graph, False)
        return relaxation if stays_on_gpu else Route.DIJKSTRA
    if compiled:
        # Relaxation visits every vertex, and a search only those that it reaches. Along a thread,
        # with no hierarchy, it does so again for each source that lies behind the others.
        if directed and (_mean_reach(graph) < tuning.LEAST_REACH * n or _is_thread(graph, True)):
            return Route.DIJKSTRA
        return relaxation
    table_repays = n_sources * tuning.TABLE_SOURCES >= n and not setting("client")
    if not table_repays or not fits(tuning.TABLE_BYTES_PER_PAIR * n * n, device):
        return Route.DIJKSTRA
    if not directed:
        return Route.ELIMINATION
    return Route.FLOYD_WARSHALL if graph.nnz > tuning.DENSE_EDGE_SHARE * n * n else Route.DIJKSTRA


def hierarchy_budget(graph: Graph, route: Route, method: PathMethod, n_sources: int) -> float:
    """The work for which a hierarchy of an undirected graph beats `route`; 0 if it cannot."""
    n = graph.shape[0]
    replaces_route = route is Route.RELAXATION or (route is Route.DIJKSTRA and method == "auto")
    if not replaces_route or select_form(HOST, n * n) != "cpu":
        return 0.0
    if route is Route.DIJKSTRA:
        rate = tuning.BUDGET_AGAINST_DIJKSTRA
    elif fits(n_sources * n * graph.dtype.itemsize / 2, HOST):
        rate = tuning.BUDGET_AGAINST_RELAXATION
    else:
        rate = tuning.BUDGET_AGAINST_UNSTORED
    budget = rate * n_sources * graph.nnz
    flat_sheet = tuning.LEAST_HIERARCHY_WORK * graph.nnz**2 / n * math.cbrt(n)
    return budget if budget > flat_sheet else 0.0


def _is_symmetric(graph: Graph) -> bool:
    """Compared array by array, since SciPy's operators drop the edges of length zero."""
    mirror = graph.T.tocsr()
    names = "indptr", "indices", "data"
    return all(np.array_equal(getattr(graph, name), getattr(mirror, name)) for name in names)


def _is_thread(graph: Graph, directed: bool) -> bool:
    """Whether paths have far more edges than in a sheet. Each would cost a GPU a launch."""
    # Edges are followed both ways. A symmetric graph needs no transpose for that.
    order, parents = breadth_first_order(graph, 0, directed=not directed)
    vertex = order[-1]
    for _ in range(THREAD_DEPTH * math.isqrt(graph.shape[0])):
        if (vertex := parents[vertex]) < 0:
            return False
    return True


def _mean_reach(graph: Graph) -> float:
    """About how many vertices a source can get to."""
    sample = np.linspace(0, graph.shape[0] - 1, tuning.REACH_SAMPLES).astype(int)
    reached = [breadth_first_order(graph, v, return_predecessors=False) for v in sample]
    return sum(map(len, reached)) / len(sample)


@dataclass(frozen=True)
class Plan:
    """What is worked out once for a graph, on the host."""

    route: Route
    order: np.ndarray  # the old number of each vertex
    graph: Graph  # renumbered; of a hierarchy, the upward edges
    directed: bool
    hierarchy: Hierarchy | None = None

    def in_float32(self) -> "Plan":
        # SciPy's own `astype` would sort each row, and the shortest edge must stay first.
        edges = self.graph.data.astype(np.float32), self.graph.indices, self.graph.indptr
        graph = sp.csr_array(edges, shape=self.graph.shape)
        hierarchy = self.hierarchy and replace(self.hierarchy, upward=graph)
        return replace(self, graph=graph, hierarchy=hierarchy)


def make_plan(
    graph: Graph, method: PathMethod, n_sources: int, directed: bool, device: Device
) -> Plan:
    """The route, and the numbering of the vertices that it runs best on."""
    n = graph.shape[0]
    directed = directed and not _is_symmetric(graph)
    route = select_route(graph, method, n_sources, directed, device)
    compiled_search = route is Route.DIJKSTRA and select_form(HOST, n * n) == "cpu"
    if route is Route.PORTABLE_RELAXATION:
        order = np.argsort(-np.bincount(graph.indices, minlength=n), kind="stable")
    elif route in (Route.RELAXATION, Route.ELIMINATION) or (compiled_search and not directed):
        order = reverse_cuthill_mckee(graph, symmetric_mode=not directed)
    else:
        return Plan(route, np.arange(n), graph, directed)
    graph = _renumbered(graph, order)
    budget = 0.0 if directed else hierarchy_budget(graph, route, method, n_sources)
    if device.is_gpu:
        budget = min(budget, max(BUDGET_AGAINST_GPU * n_sources * graph.nnz, UNNOTICED_BUDGET))
    hierarchy = contract(graph, budget) if budget else None
    if hierarchy:
        return Plan(Route.RELAXATION, order[hierarchy.order], hierarchy.upward, directed, hierarchy)
    if route is Route.RELAXATION:
        batches = compact_batches(graph, hubs_last=device.is_host and not directed)
        return Plan(route, order[batches], _renumbered(graph, batches), directed)
    return Plan(route, order, graph, directed)


def _renumbered(graph: Graph, order: np.ndarray) -> Graph:
    rows = graph[order]
    position = np.empty(len(order), rows.indices.dtype)
    position[order] = np.arange(len(order))
    indices = position[rows.indices]
    return sp.csr_array((rows.data, indices, rows.indptr), shape=graph.shape)


@dataclass(frozen=True)
class Engine:
    """A plan at work on a device."""

    solve: Callable[..., Array]  # (sources, count): their distances to the first `count` vertices
    batch: int  # the most sources that `solve` takes
    device: Device  # where it runs
    table: Array = None  # all the distances, if it only looks them up
    by_column: bool = False  # whether its distances lie by columns, in a tile
    reuses: bool = False  # whether `solve` gains from rows that are known already
    as_quick_as_memory: bool = False  # whether storing its distances would gain nothing


def make_engine(plan: Plan, device: Device) -> Engine:
    graph = plan.graph
    n = graph.shape[0]
    row_bytes = n * graph.dtype.itemsize
    if plan.route in (Route.FLOYD_WARSHALL, Route.ELIMINATION):
        banded = plan.route is Route.ELIMINATION
        table = eliminate(graph) if banded else floyd_warshall(graph, device)
        batch = block_length(device, 8 * n, tuning.TABLE_BLOCK_BYTES)
        return Engine(lambda sources, _: via_sources(sources, table, device), batch, device, table)
    if plan.route is Route.DIJKSTRA:
        search = Dijkstra(graph)
        size = tuning.DIRECTED_SEARCH_BYTES if plan.directed else tuning.SEARCH_BYTES
        batch = block_length(HOST, row_bytes, size if search.fused else tuning.SCIPY_SEARCH_BYTES)
        return Engine(search.distances, batch, HOST)
    form = select_form(device, n * n)
    if form == "gpu":
        solve, batch = gpu_solver(graph, plan.hierarchy, graph.dtype, device)
        return Engine(solve, batch, device, by_column=True)
    if form == "cpu" and plan.hierarchy:
        sweep = Phast(plan.hierarchy)
        return Engine(sweep, sweep.lanes, device, by_column=True, as_quick_as_memory=True)
    if form == "cpu":
        relax = Relaxation(graph)
        return Engine(relax, relax.lanes, device, by_column=True, reuses=True)
    batch = block_length(device, row_bytes)
    return Engine(PortableRelaxation(graph, device), batch, device, by_column=True)
