"""All shortest paths at once, in a dense table."""

from functools import partial

import numpy as np

from gpudr._kernels.csr import Graph, row_of, row_view
from gpudr._kernels.jit.forms import cpu_kernel, select_form
from gpudr._kernels.jit.primitives import load, store
from gpudr._kernels.paths.relaxation import lane_count, relaxed
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import map_blocks, slices, stack_blocks
from gpudr._runtime.devices.device import Array, Device, dtype_of
from gpudr._runtime.job import progress
from gpudr._runtime.memory import block_length, require
from gpudr._tuning import paths as tuning

_GROUP = 32  # rows that stay in cache while the strips of the pivots' rows pass over them


def _direct(graph: Graph, rows: slice) -> np.ndarray:
    """The lengths of the paths of one edge or none."""
    edges = row_view(graph, rows)
    block = np.full(edges.shape, np.inf, graph.dtype)
    block[row_of(edges), edges.indices] = edges.data
    np.fill_diagonal(block[:, rows], 0)
    return block


def floyd_warshall(graph: Graph, device: Device) -> Array:
    """Floyd (1962), in blocks: some rows stay in cache while some pivots pass over them."""
    n = graph.shape[0]
    row_bytes = n * graph.dtype.itemsize
    require(n * row_bytes, device, f"Floyd-Warshall on {n:,} points", "Use the method 'auto'")
    lanes = lane_count(graph.dtype)
    fused = select_form(device, n * n) == "cpu" and n >= lanes
    if fused:
        height = -(-n // tuning.FLOYD_WARSHALL_BLOCKS)
    else:
        height = block_length(device, row_bytes, tuning.TABLE_BLOCK_BYTES)
    length = block_length(device, row_bytes)
    D = stack_blocks(partial(_direct, graph), (n, n), graph.dtype, length, device, "paths")

    def shorten(rows: slice, pivots: slice) -> None:
        if fused and rows != pivots:
            _shorten_cpu(D.ravel(), n, rows.start, rows.stop, pivots.start, pivots.stop, lanes)
            return
        block = D[rows, :]
        for k in range(pivots.start, pivots.stop):
            via = block[k - rows.start, :] if rows == pivots else D[k, :]
            block = device.xp.minimum(block, block[:, k, None] + via)
        D[rows, :] = block

    with progress("paths") as report:
        for pivots in slices(n, tuning.PIVOTS):
            shorten(pivots, pivots)
            others = [*slices(pivots.start, height), *slices(n, height, pivots.stop)]
            map_blocks(partial(shorten, pivots=pivots), others, device, "paths")
            report(pivots.stop / n)
    return D


@cpu_kernel()
def _shorten_cpu(
    D: Array, n: int, top: int, bottom: int, first: int, last: int, lanes: int
) -> None:
    """The pivots' rows hold every path through the pivots, so their order does not matter."""
    for group in range(top, bottom, _GROUP):
        for strip in range(0, n, lanes):
            left = min(strip, n - lanes)  # the last strip overlaps, which does no harm
            for i in range(group, min(group + _GROUP, bottom)):
                best = load(D, i * n + left)
                for k in range(first, last):
                    best = relaxed(best, D, k * n + left, D[np.uint64(i * n + k)])
                store(D, i * n + left, best)


@np.errstate(invalid="ignore")  # BLAS may multiply infinity by its own padding
def eliminate(graph: Graph) -> np.ndarray:
    """Gaussian elimination with (min, +) for (+, x), for a small undirected graph on the host.

    In Cuthill-McKee order a vertex's later neighbors lie in a narrow band, so this needs no
    compiled code to beat a search from every vertex.
    """
    n = graph.shape[0]
    D = _direct(graph, slice(0, n))
    # One past the last column of the band, in each row.
    ends = np.maximum.accumulate(n - np.isfinite(D)[:, ::-1].argmax(axis=1)).tolist()
    for pivots in slices(n, tuning.ELIMINATED_AT_ONCE):
        # NumPy is several times quicker on whole rows of a copy, and at w + w' as a product.
        span = slice(pivots.start, ends[pivots.stop - 1])
        window = D[span, span].copy()
        factors = np.ones((3, len(window)), D.dtype)
        for v in range(pivots.stop - pivots.start):
            factors[1] = window[v]
            later = window[v + 1 :]
            np.minimum(later, factors[:2, v + 1 :].T @ factors[1:], out=later)
        D[span, span] = window
    # Back substitution: a path to a later vertex starts with an edge to a later neighbor.
    for v in range(n - 2, -1, -1):
        edges = D[v, v + 1 : ends[v], None]
        rows = D[v + 1 : ends[v], v + 1 :]
        if rows.size < tuning.SPARSE_SUBSTITUTION:
            rows = rows + edges
        else:
            neighbors = (edges < np.inf).nonzero()[0]
            rows = rows[neighbors]
            rows += edges[neighbors]
        D[v + 1 :, v] = np.minimum.reduce(rows, out=D[v, v + 1 :], initial=np.inf)
    return D


def via_sources(sources: Sources, table: Array, device: Device) -> Array:
    """For each search, the least of ``offset + table[vertex]`` over its sources."""
    starts = sources.indptr[:-1]
    stops = sources.indptr[1:]
    # A search with fewer sources repeats its last.
    entries = np.minimum(np.arange((stops - starts).max())[:, None] + starts, stops - 1)
    vertices = device.asarray(sources.vertices[entries])
    offsets = device.asarray(sources.offsets[entries], dtype_of(table))
    best = None
    for s in range(len(entries)):
        through = device.take(table, vertices[s, :])
        through += offsets[s, :, None]
        best = through if best is None else device.xp.minimum(best, through)
    return best
