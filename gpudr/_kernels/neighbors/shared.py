"""How many neighbours the two ends of an edge have in common."""

import numpy as np
import scipy.sparse as sp

from gpudr._kernels.csr import Graph, unsigned
from gpudr._kernels.jit.forms import cpu_kernel, readonly, select_form
from gpudr._runtime.blocks import even_length, stack_blocks
from gpudr._runtime.devices.device import HOST, Array
from gpudr._runtime.memory import block_length


def count_shared(graph: Graph, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """It is quickest if equal tails are side by side, and have more neighbours than their heads."""
    n = graph.shape[0]
    fused = select_form(HOST, n**2) == "cpu"
    pattern = sp.csr_array((np.ones(graph.nnz, bool), graph.indices, graph.indptr), graph.shape)

    def count(edges: slice) -> np.ndarray:
        if not fused:
            return pattern[tails[edges]].multiply(pattern[heads[edges]]).sum(axis=1)
        ends = (readonly(each[edges].astype(np.uint32)) for each in (tails, heads))
        return _shared_cpu(*unsigned(pattern), *ends)

    longest = len(tails) if fused else block_length(HOST, 32 * np.diff(graph.indptr).max())
    length = even_length(len(tails), longest, HOST)
    return stack_blocks(count, tails.shape, np.int32, length, HOST, "pruning")


@cpu_kernel()
def _shared_cpu(indptr: Array, indices: Array, tails: Array, heads: Array) -> Array:
    counts = np.empty(len(tails), np.int32)
    marked_by = np.full(len(indptr), len(indptr), np.uint32)
    for edge in range(len(tails)):
        tail = tails[edge]
        head = heads[edge]
        if edge == 0 or tail != tails[edge - 1]:
            for at in range(indptr[tail], indptr[tail + 1]):
                marked_by[indices[at]] = tail
        count = 0
        for at in range(indptr[head], indptr[head + 1]):
            count += marked_by[indices[at]] == tail
        counts[edge] = count
    return counts
