"""The graph that remains during a contraction, in rows that can grow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel
from gpudr._runtime.blocks import map_blocks, slices, threads_at
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import paths as tuning


@dataclass(frozen=True)
class RemainingGraph:
    """Vertex v has the edges ``start[v]:stop[v]``, with room to grow up to ``start[v + 1]``.

    Edges to removed vertices stay in a row until it is full, but do not count in its `degree`.
    """

    vertices: np.ndarray  # their numbers in the whole graph
    start: np.ndarray
    stop: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    degree: np.ndarray
    is_removed: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """With no room yet."""
        n = graph.shape[0]
        start = graph.indptr.astype(np.uint64)
        edges = graph.indices.astype(np.uint32), np.require(graph.data, requirements=["C", "W"])
        degree = np.diff(start).view(np.int64)
        return cls(
            np.arange(n, dtype=np.uint32), start, start[1:], *edges, degree, np.zeros(n, bool)
        )

    @property
    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.start, self.stop, self.indices, self.weights

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.weights.nbytes

    def compacted(self) -> Self:
        """Without the removed vertices, so that it stays in cache, and with new room."""
        kept = np.flatnonzero(~self.is_removed)
        number = np.cumsum(~self.is_removed, dtype=np.uint32) - np.uint32(1)
        degree = self.degree[kept]
        room = (tuning.ROW_SLACK * degree).astype(np.int64) + greatest_degree(degree)
        start, indices, weights = self.copy_rows(kept, room, number, self.is_removed)
        stop = start[:-1] + degree.view(np.uint64)
        return type(self)(
            self.vertices[kept], start, stop, indices, weights, degree, np.zeros(len(kept), bool)
        )

    def copy_rows(
        self, rows: np.ndarray, room: np.ndarray, number: np.ndarray, is_left_out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their starts, their neighbors by `number`, and their weights, with `room` for each."""
        start = np.zeros(len(rows) + 1, np.uint64)
        np.cumsum(room.view(np.uint64), out=start[1:])
        indices = np.empty(start[-1], np.uint32)
        weights = np.empty(start[-1], self.weights.dtype)

        def copy(block: slice) -> None:
            new = start[block], indices, weights
            _copy_rows(*self.rows, rows[block], number, is_left_out, *new)

        map_blocks(copy, blocks_for(len(rows), len(indices)), HOST, "hierarchy")
        return start, indices, weights


def greatest_degree(degree: np.ndarray) -> int:
    """Of a vertex that a round may remove. Every row has room for so many shortcuts."""
    return 1 + int(tuning.GREATEST_DEGREE * degree.mean())


def blocks_for(count: int, work: int) -> list[slice]:
    """Of `count` rows, which take so many edges to be read."""
    threads = min(threads_at(HOST), 1 + work // tuning.THREAD_EDGES)
    n_blocks = 1 if threads == 1 else tuning.BLOCKS_PER_THREAD * threads
    return slices(count, -(-count // max(n_blocks, work // tuning.STEP_EDGES)))


@cpu_kernel()
def _copy_rows(
    start: Array,
    stop: Array,
    indices: Array,
    weights: Array,
    rows: Array,
    number: Array,
    is_left_out: Array,
    new_start: Array,
    new_indices: Array,
    new_weights: Array,
) -> None:
    """An edge that is left out is written too, to spare a branch, so its row needs room for it."""
    for row in range(len(rows)):
        end = new_start[row]
        for e in range(start[rows[row]], stop[rows[row]]):
            u = indices[e]
            new_indices[end] = number[u]
            new_weights[end] = weights[e]
            end += np.uint64(not is_left_out[u])
