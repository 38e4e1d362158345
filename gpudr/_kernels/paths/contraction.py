"""A contraction hierarchy of an undirected graph, built on the host.

Vertices are removed in rounds, and shortcuts keep the distances between those that remain.
Every shortest path then climbs from its start to later rounds and descends to its end, so that
one sweep up and one down finds all distances, with no search and no revisit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpudr._kernels.jit.forms import cpu_kernel
from gpudr._kernels.paths.dijkstra import csr_arrays
from gpudr._runtime.devices.device import Array
from gpudr._runtime.job import progress

_CANDIDATES = 0.3  # the share of vertices, those of lowest degree, that a round may remove
_GROWTH = 1.6  # graphs of three or more dimensions outgrow this many times their edges at once


@dataclass(frozen=True)
class Hierarchy:
    """Vertices are renumbered so that every upward edge leads to a lower number."""

    order: np.ndarray  # the old number of each vertex
    upward: Any  # CSR
    level: np.ndarray  # the round that removed each vertex


def contract(graph: Any) -> Hierarchy | None:
    """The hierarchy, or None if its shortcuts would cost more than they save."""
    n = graph.shape[0]
    first, heads, weights = csr_arrays(graph)
    names = np.arange(n)
    direct = np.full(n, np.inf, weights.dtype)
    rounds = []
    with progress("hierarchy") as report:
        while len(names):
            if len(heads) > _GROWTH * graph.nnz:
                return None
            degree = np.diff(first)
            by_degree = np.argsort(np.minimum(degree, 65535).astype(np.uint16), kind="stable")
            gone = _independent(first, heads, by_degree[: 1 + int(_CANDIDATES * len(names))])
            needed = np.ones(len(heads), np.bool_)
            _drop_detours(first, heads, weights, gone, direct, needed)
            up = np.flatnonzero(np.repeat(gone, degree) & needed)
            tails = np.searchsorted(first, up, side="right") - 1
            rounds.append((names[gone], names[tails], names[heads[up]], weights[up]))

            room = len(heads) + 1 + int((np.bincount(tails) ** 2).sum())
            names = names[~gone]
            rest = np.zeros(len(names) + 1, np.uint32), np.empty(room, np.uint32)
            lengths = np.empty(room, weights.dtype)
            renamed = (np.cumsum(~gone) - 1).astype(np.uint32)
            _bypass(first, heads, weights, needed, gone, renamed, direct, *rest, lengths)
            first, heads, weights = rest[0], rest[1][: rest[0][-1]], lengths[: rest[0][-1]]
            report(1 - len(heads) / (_GROWTH * graph.nnz + 1))
    return _numbered(n, rounds)


def _numbered(n: int, rounds: list[Any]) -> Hierarchy:
    """Put each vertex just before the first one that needs it, so that sweeps stay in cache."""
    level, needed_at = np.empty(n, np.int64), np.arange(n)
    for number, (gone, tails, heads, _) in enumerate(rounds):
        level[gone] = number
        np.minimum.at(needed_at, heads, needed_at[tails])
    order = np.lexsort((-level, needed_at))
    position = np.argsort(order)
    _, tails, heads, weights = map(np.concatenate, zip(*rounds, strict=True))
    upward = sp.csr_array((weights, (position[tails], position[heads])), shape=(n, n))
    return Hierarchy(order, upward, level[order])


@cpu_kernel()
def _independent(first: Array, heads: Array, candidates: Array) -> Array:
    """Greedily, candidates of which no two are neighbours."""
    chosen = np.zeros(len(first) - 1, np.bool_)
    blocked = np.zeros(len(first) - 1, np.bool_)
    for v in candidates:
        if not blocked[v]:
            chosen[v] = True
            for e in range(first[v], first[v + 1]):
                blocked[heads[e]] = True
    return chosen


@cpu_kernel()
def _drop_detours(
    first: Array, heads: Array, weights: Array, tested: Array, direct: Array, needed: Array
) -> None:
    """An edge is not needed if two others make a shorter way. `direct` is scratch, all inf."""
    for v in range(len(tested)):
        if tested[v]:
            for e in range(first[v], first[v + 1]):
                direct[heads[e]] = weights[e]
            for e in range(first[v], first[v + 1]):
                for f in range(first[heads[e]], first[heads[e] + 1]):
                    if direct[heads[f]] + weights[f] < weights[e]:
                        needed[e] = False
                        break
            for e in range(first[v], first[v + 1]):
                direct[heads[e]] = np.inf


@cpu_kernel()
def _bypass(
    first: Array,
    heads: Array,
    weights: Array,
    needed: Array,
    gone: Array,
    renamed: Array,
    direct: Array,
    new_first: Array,
    new_heads: Array,
    new_weights: Array,
) -> None:
    """The graph without the vertices `gone`, with a shortcut for each way through one."""
    count = np.uint64(0)
    for a in range(len(gone)):
        if gone[a]:
            continue
        start = count
        direct[a] = 0  # so that no loop is added
        for e in range(first[a], first[a + 1]):
            v = heads[e]
            # An edge that stays is a way of one step; `lo` to `hi` are the last steps.
            lo, hi, before = np.uint64(e), np.uint64(e + 1), weights[e] - weights[e]
            if gone[v]:
                lo, hi, before = np.uint64(first[v]), np.uint64(first[v + 1]), weights[e]
                used = False
                for f in range(lo, hi):
                    used |= (heads[f] == a) & needed[f]
                if not used:
                    continue
            for f in range(lo, hi):
                if needed[f]:
                    b = heads[f]
                    new_heads[count] = b
                    through = before + weights[f]  # which is no way at all if it overflows
                    count += np.uint64((direct[b] == np.inf) & (through < np.inf))
                    direct[b] = through if through < direct[b] else direct[b]
        direct[a] = np.inf
        for k in range(start, count):
            b = new_heads[k]
            new_heads[k], new_weights[k] = renamed[b], direct[b]
            direct[b] = np.inf
        new_first[renamed[a] + 1] = count
