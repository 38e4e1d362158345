"""The choice of a shortest-path engine, and of the vertex numbering that it runs best on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, reverse_cuthill_mckee

from gpudr._kernels.jit.forms import select_form
from gpudr._kernels.paths.all_pairs import eliminate, floyd_warshall, via_sources
from gpudr._kernels.paths.contraction import Hierarchy, contract
from gpudr._kernels.paths.dijkstra import Dijkstra
from gpudr._kernels.paths.gpu import gpu_solver
from gpudr._kernels.paths.phast import Phast
from gpudr._kernels.paths.relaxation import PortableRelaxation, Relaxation, lane_count
from gpudr._runtime.config import setting
from gpudr._runtime.devices.device import HOST, Array, Device
from gpudr._runtime.job import progress
from gpudr._runtime.memory import block_length, fits

_CONTRACT = 200  # vertices for each unit of mean degree from which a hierarchy repays its cost


@dataclass(frozen=True)
class Plan:
    """What is worked out once for a graph, on the host."""

    method: str
    order: np.ndarray  # the old number of each vertex
    graph: Any = None  # renumbered
    hierarchy: Hierarchy | None = None
    directed: bool = False


@dataclass(frozen=True)
class Engine:
    solve: Callable[..., Array]  # from `batch` rows of seeds to the first so many vertices
    batch: int
    device: Device  # where it runs
    table: Array = None  # all the distances, if it only looks them up
    reuses: bool = False  # whether `solve` gains from rows that are known already


def select_method(graph: Any, sources: int, directed: bool, device: Device) -> str:
    """What "auto" means for so many sources."""
    n, kind = graph.shape[0], select_form(device, graph.shape[0] ** 2)
    if kind == "portable" and not device.is_host:
        return "relax"
    if sources * 20 < n and sources < 2048:  # scattered sources share no work
        return "D"
    if kind == "portable":
        if 3 * sources < n or setting("client") or not fits(24 * n * n, device):
            return "D"
        return "elimination" if not directed else "FW" if 4 * graph.nnz > n * n else "D"
    return "D" if directed and _reach(graph) < n / 16 else "relax"  # whose tile has every vertex


def _reach(graph: Any) -> float:
    """About how many vertices a source can get to."""
    sample = np.linspace(0, graph.shape[0] - 1, 5).astype(int)
    return sum(len(breadth_first_order(graph, v, return_predecessors=False)) for v in sample) / 5


def plan(graph: Any, method: str, directed: bool, device: Device) -> Plan:
    n = graph.shape[0]
    # A cluster's workers may run the portable form where this process would not.
    if method == "relax" and "portable" in (select_form(device, n * n), select_form(HOST, n * n)):
        order = np.argsort(-np.bincount(graph.indices, minlength=n), kind="stable")
    elif method == "relax":
        order = reverse_cuthill_mckee(graph, symmetric_mode=not directed)
        repays = not directed and n * n > _CONTRACT * graph.nnz
        if repays and (hierarchy := contract(_renumbered(graph, order))):
            return Plan(method, order[hierarchy.order], hierarchy=hierarchy)
        order = _compact_batches(Dijkstra(graph), order, lane_count(graph.dtype))
    elif method == "elimination" or (
        method == "D" and not directed and select_form(HOST, n * n) == "cpu"
    ):
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    else:
        return Plan(method, np.arange(n), graph, directed=directed)
    return Plan(method, order, _renumbered(graph, order), directed=directed)


def engine(plan: Plan, dtype: np.dtype, device: Device) -> Engine:
    n = len(plan.order)
    if plan.method in ("FW", "elimination"):
        table = floyd_warshall(plan.graph, device) if plan.method == "FW" else eliminate(plan.graph)
        batch = block_length(device, 8 * n, 1 << 18)
        return Engine(lambda seeds, count: via_sources(seeds, table, device), batch, device, table)
    if plan.method == "D":
        search = Dijkstra(plan.graph)
        # Small, so that threads can share a few landmarks; but a directed search may end at once.
        size = 1 << (23 if not search.fused else 21 if plan.directed else 18)
        batch = block_length(HOST, n * dtype.itemsize, size)
        return Engine(search.distances, batch, HOST)
    kind = select_form(device, n * n)
    if kind == "gpu":
        solve, batch = gpu_solver(plan.graph, plan.hierarchy, dtype, device)
        return Engine(solve, batch, device)
    if kind == "cpu":
        solve = Phast(plan.hierarchy) if plan.hierarchy else Relaxation(plan.graph)
        return Engine(solve, lane_count(dtype), device, reuses=not plan.hierarchy)
    batch = block_length(device, n * dtype.itemsize)
    return Engine(PortableRelaxation(plan.graph, device), batch, device)


def _renumbered(graph: Any, order: np.ndarray) -> Any:
    graph = graph[order]
    graph.indices = np.argsort(order).astype(graph.indices.dtype)[graph.indices]
    graph.has_sorted_indices = False
    return graph


def _compact_batches(search: Dijkstra, order: np.ndarray, size: int) -> np.ndarray:
    """An order in which each run of `size` vertices lies close together in the graph."""
    taken, batches, count = np.zeros(len(order), np.bool_), [], 0
    with progress("batches") as report:
        for seed in order:
            if not taken[seed]:
                room = size - count % size
                batch = search.settle(np.array([seed]), np.zeros(1), skip=taken, limit=room)
                taken[batch] = True
                batches.append(batch)
                count += len(batch)
                report(count / len(order))
    return np.concatenate(batches).astype(np.int64)
