"""Graphs as CSR matrices on the host, in which a stored zero is an edge."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from gpudr._algorithms.neighbors.edges import Edges, concat_edges, to_edges
from gpudr._kernels.csr import CsrArray
from gpudr._runtime.blocks import slices
from gpudr._runtime.devices.device import HOST, to_host
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.memory import block_length, require_if_large

_BYTES_PER_EDGE = 120  # of a dense graph: its list of edges, and the copies that a search makes


def read_edges(data: Input, argument: Data) -> Edges:
    """A graph as SciPy reads it. Infinity and NaN are no edge, and nor is a dense zero, unless
    the caller's `argument` has a mask to say which are.
    """
    zero_is_edge = isinstance(argument, np.ma.MaskedArray)
    with data.device.current():
        edges = to_edges(data.values) if data.sparse else _dense_edges(data, zero_is_edge)
    negative = np.flatnonzero(edges.lengths < 0)
    if len(negative):
        i, j, length = (field[negative[0]].item() for field in edges)
        raise ValueError(
            f"{data.name} has the negative weight {length:g} at {data.where(i, j)}. Weights must "
            "be zero or more; scipy.sparse.csgraph.johnson takes negative ones."
        )
    return edges.where(np.isfinite(edges.lengths))


def _dense_edges(data: Input, zero_is_edge: bool) -> Edges:
    xp = data.device.xp
    m, n = data.shape
    blocks: list[Edges] = []
    count = 0
    for rows in slices(m, block_length(data.device, 8 * n)):
        block = data.device.asarray(data.values[rows, :], np.float64)
        stored = (block < np.inf) & ((block != 0) | zero_is_edge)
        i, j, lengths = map(to_host, (*xp.nonzero(stored), block[stored]))
        blocks.append(Edges(i + rows.start, j, lengths))
        count += len(i)
        job = f"A graph of {count:,} edges or more"
        require_if_large(_BYTES_PER_EDGE * count, HOST, job, "Keep only the short edges")
    return concat_edges(blocks)


def as_matrix(edges: Edges, shape: tuple[int, int], dtype: DTypeLike) -> CsrArray:
    """No edge may occur twice. Rounding below zero is cut off: a search would never end."""
    ends = np.asarray(edges.tails, np.int32), np.asarray(edges.heads, np.int32)
    return sp.csr_array((np.maximum(edges.lengths, 0, dtype=dtype), ends), shape=shape)


def undirected(edges: Edges, n: int, dtype: DTypeLike) -> CsrArray:
    """Each edge both ways, at the lesser of its two lengths, and no loops."""
    loops = edges.tails == edges.heads
    edges = edges.where(~loops) if loops.any() else edges
    graph = as_matrix(edges, (n, n), np.float64)
    graph.data += 0.0  # which turns -0 into 0
    # SciPy's maximum drops zeros. Non-negative floats are ordered as their bits, so reverse those.
    graph.data = _reverse_order(graph.data.view(np.int64))
    graph = graph.maximum(graph.T)
    graph.data = _reverse_order(graph.data).view(np.float64).astype(dtype, copy=False)
    return graph


def _reverse_order(codes: np.ndarray) -> np.ndarray:
    return np.subtract(np.iinfo(np.int64).max, codes, out=codes)
