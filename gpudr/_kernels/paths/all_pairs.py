"""All shortest paths at once, in a dense table."""

from functools import partial
from typing import Any

import numpy as np

from gpudr._kernels.csr import row_of, row_view
from gpudr._kernels.jit.forms import cpu_kernel, load, select_form, store
from gpudr._kernels.paths.relaxation import lane_count, relaxed
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._runtime.job import progress
from gpudr._runtime.memory import block_length, require


def _direct(graph: Any, rows: slice) -> np.ndarray:
    """The lengths of the paths of one edge or none."""
    edges = row_view(graph, rows)
    block = np.full(edges.shape, np.inf, graph.dtype)
    block[row_of(edges), edges.indices] = edges.data
    np.fill_diagonal(block[:, rows], 0)
    return block


def floyd_warshall(graph: Any, device: Device) -> Array:
    """A block of rows stays in cache while a block of pivots passes over it."""
    n, xp, size = graph.shape[0], device.xp, graph.dtype.itemsize
    require(n * n * size, device, f"Floyd-Warshall on {n:,} points", "Use the method 'auto'")
    lanes = lane_count(graph.dtype)
    fused = select_form(device, n * n) == "cpu" and n >= lanes
    height = -(-n // 4) if fused else block_length(device, n * size, 1 << 18)
    D = stack_blocks(
        partial(_direct, graph),
        (n, n),
        graph.dtype,
        block_length(device, n * size),
        device,
        "paths",
    )

    def shorten(rows: slice, pivots: slice) -> None:
        if fused and rows != pivots:
            _shorten_cpu(D.ravel(), n, rows.start, rows.stop, pivots.start, pivots.stop, lanes)
            return
        block = D[rows, :]
        for k in range(pivots.start, pivots.stop):
            via = block[k - rows.start, :] if rows == pivots else D[k, :]
            block = xp.minimum(block, block[:, k, None] + via)
        D[rows, :] = block

    with progress("paths") as report:
        for pivots in slices(n, 32):
            shorten(pivots, pivots)
            rest = [*slices(pivots.start, height), *slices(n, height, pivots.stop)]
            map_blocks(partial(shorten, pivots=pivots), rest, device, "paths")
            report(pivots.stop / n)
    return D


@cpu_kernel()
def _shorten_cpu(
    D: Array, n: int, top: int, bottom: int, first: int, last: int, lanes: int
) -> None:
    """The pivots' rows hold every way through the pivots, so their order does not matter."""
    for group in range(top, bottom, 32):
        for strip in range(0, n, lanes):
            left = min(strip, n - lanes)  # the last strip overlaps, which does no harm
            for i in range(group, min(group + 32, bottom)):
                best = load(D, i * n + left)
                for k in range(first, last):
                    best = relaxed(best, D, k * n + left, D[np.uint64(i * n + k)])
                store(D, i * n + left, best)


@np.errstate(invalid="ignore")  # BLAS may multiply infinity by its own padding
def eliminate(graph: Any) -> np.ndarray:
    """Gaussian elimination with (min, +) for (+, x), for a small undirected graph on the host.

    In Cuthill-McKee order a vertex's later neighbours lie in a narrow band, so this needs no
    compiled code to beat a search from every vertex.
    """
    n = graph.shape[0]
    D = _direct(graph, slice(0, n))
    ends = np.maximum.accumulate(n - np.isfinite(D)[:, ::-1].argmax(axis=1)).tolist()
    for run in slices(n, 16):
        # NumPy is several times quicker on whole rows of a copy, and at w + w' as a product.
        span = slice(run.start, ends[run.stop - 1])
        window = D[span, span].copy()
        factors = np.ones((3, len(window)), D.dtype)
        for v in range(run.stop - run.start):
            factors[1], later = window[v], window[v + 1 :]
            np.minimum(later, factors[:2, v + 1 :].T @ factors[1:], out=later)
        D[span, span] = window
    for v in range(n - 2, -1, -1):
        ways, rows = D[v, v + 1 : ends[v], None], D[v + 1 : ends[v], v + 1 :]
        if rows.size < 8000:  # too few to repay leaving out those that have no way
            rows = rows + ways
        else:
            near = (ways < np.inf).nonzero()[0]
            rows = rows[near]
            rows += ways[near]
        D[v + 1 :, v] = np.minimum.reduce(rows, out=D[v, v + 1 :], initial=np.inf)
    return D


def via_sources(seeds: Sources, table: Array, device: Device) -> Array:
    """For each search, the least of ``offset + table[vertex]`` over its seeds."""
    best, (starts, stops) = None, (seeds.first[:-1], seeds.first[1:])
    # A search with fewer seeds repeats its last.
    e = np.minimum(np.arange((stops - starts).max())[:, None] + starts, stops - 1)
    vertices, offsets = (
        device.asarray(seeds.vertices[e]),
        device.asarray(seeds.offsets[e], dtype_of(table)),
    )
    for s in range(len(e)):
        way = device.take(table, vertices[s, :])
        way += offsets[s, :, None]
        best = way if best is None else device.xp.minimum(best, way)
    return best
