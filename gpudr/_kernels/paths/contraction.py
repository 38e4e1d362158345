"""A contraction hierarchy (Geisberger et al. 2008) of an undirected graph, built on the host.

Vertices are removed in rounds, and shortcuts keep the distances between those that remain.
Every shortest path then climbs from its start to later rounds and descends to its end, so that
one sweep up and one down find all distances, with no search and no revisit.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel
from gpudr._kernels.paths.remaining import RemainingGraph, greatest_degree
from gpudr._kernels.paths.shortcuts import Round, remove_some
from gpudr._runtime.devices.device import HOST, Array
from gpudr._runtime.job import progress
from gpudr._runtime.memory import fits
from gpudr._tuning import paths as tuning


@dataclass(frozen=True)
class Hierarchy:
    """Vertices are renumbered so that every upward edge leads to a lower number."""

    order: np.ndarray  # the old number of each vertex
    upward: Graph
    level: np.ndarray  # every upward edge leads to a higher level


def contract(graph: Graph, budget: float = math.inf) -> Hierarchy | None:
    """The hierarchy, or None once it is forecast to read more edges than `budget`."""
    remaining = RemainingGraph.of(graph)
    rounds: list[Round] = []
    work = 0.0
    trial = max(tuning.TRIAL_SHARE * budget, tuning.TRIAL_WORK)
    with progress("hierarchy") as report:
        while not remaining.is_removed.all():
            remaining = remaining.compacted()
            # A hub's row is read for each of its neighbors, so one round may exceed the budget.
            hubs = remaining.degree[remaining.degree > greatest_degree(remaining.degree)]
            if work + hubs @ hubs > max(budget, trial):
                return None
            rounds.append(remove_some(remaining))
            latest = rounds[-1]
            work += latest.work
            forecast = work + work_ahead(rounds[-tuning.FORECAST_ROUNDS :][0], latest)
            # A thick sheet begins as a solid does, so the first forecasts are not believed.
            if forecast > budget and work > trial:
                return None
            if latest.n_edges > 2 * graph.nnz and not fits(remaining.nbytes, HOST):
                return None
            report(work / (forecast or 1))
    del remaining  # the largest arrays
    return _numbered(rounds)


def work_ahead(earlier: Round, latest: Round) -> float:
    """About how many edges the remaining rounds will read.

    As vertices go, the mean degree grows as a power that rises with the data's dimension, until
    the graph is dense. Most of the work is done at about that point.
    """
    if not latest.n_edges or earlier is latest:
        return 0.0
    growth = max(latest.degree / earlier.degree, 1)
    power = math.log(growth) / math.log(earlier.n_vertices / latest.n_vertices)
    sparseness = max(tuning.DENSE_SHARE * latest.n_vertices / latest.degree, 1)
    shrinkage = sparseness ** (1 / (1 + power))  # of the vertex count, until the graph is dense
    work_per_vertex = latest.work / len(latest.removed)
    return (
        latest.n_vertices * work_per_vertex * max(shrinkage ** (tuning.WORK_POWER * power - 1), 1)
    )


def _numbered(rounds: list[Round]) -> Hierarchy:
    """Put each vertex just before the first one that needs it, so that sweeps stay in cache."""
    removed = np.concatenate([each.removed for each in rounds])
    n = len(removed)
    rank = np.empty(n, np.uint32)
    rank[removed] = np.arange(n)
    indptr = np.r_[0, np.cumsum(np.concatenate([each.counts for each in rounds]))]
    indices = rank[np.concatenate([each.neighbors for each in rounds])]
    weights = np.concatenate([each.weights for each in rounds])
    first_use = _depth_first_positions(indptr, indices)
    level = np.zeros(n, np.int64)
    _propagate_upward(indptr, indices, first_use, level)
    order = np.argsort(first_use * (level.max() + 1) - level)
    position = np.empty(n, np.int32)
    position[order] = np.arange(n)
    upward = sp.csr_array((weights, position[indices], indptr), shape=(n, n))[order]
    return Hierarchy(removed[order], upward, level[order])


@cpu_kernel()
def _depth_first_positions(indptr: Array, indices: Array) -> Array:
    """In the tree that joins each vertex to its nearest higher neighbor, which is its first.

    Subtrees are compact, so this order fills the graph as a Hilbert curve fills a square.
    Vertices come in the order of their removal, and vertex n is the parent of the roots.
    """
    n = len(indptr) - 1
    parent = np.full(n, n)
    size = np.ones(n + 1, np.int64)
    for v in range(n):
        if indptr[v] < indptr[v + 1]:
            parent[v] = indices[indptr[v]]
        size[parent[v]] += size[v]
    position = np.empty(n, np.int64)
    next_child = np.zeros(n + 1, np.int64)
    for v in range(n - 1, -1, -1):
        position[v] = next_child[parent[v]]
        next_child[parent[v]] += size[v]
        next_child[v] = position[v] + 1
    return position


@cpu_kernel()
def _propagate_upward(indptr: Array, indices: Array, first_use: Array, level: Array) -> None:
    """A vertex is needed no later than any below it, and lies on a higher level."""
    for v in range(len(level)):
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            first_use[u] = min(first_use[u], first_use[v])
            level[u] = max(level[u], level[v] + 1)
