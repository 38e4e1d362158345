"""The graph that remains during a contraction, in rows that can grow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpudr._kernels.csr import Graph
from gpudr._kernels.jit.forms import cpu_kernel
from gpudr._runtime.blocks import map_blocks, slices, threads_at
from gpudr._runtime.devices.device import HOST, Array
from gpudr._tuning import paths as tuning

EdgeArrays = tuple[np.ndarray, np.ndarray]  # indices and weights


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
    spare: EdgeArrays  # for the next copy of the edges: fresh pages are slow

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """With no room yet."""
        n = graph.shape[0]
        start = graph.indptr.astype(np.uint64)
        edges = graph.indices.astype(np.uint32), graph.data.copy()
        degree = np.diff(start).view(np.int64)
        vertices = np.arange(n, dtype=np.uint32)
        spare = _new_edges(0, graph.dtype)
        return cls(vertices, start, start[1:], *edges, degree, np.zeros(n, bool), spare)

    @property
    def rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.start, self.stop, self.indices, self.weights

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.indices, self.weights, *self.spare))

    def compacted(self) -> Self:
        """Without the removed vertices, so that it stays in cache, and with new room.

        This graph must not be used again.
        """
        kept = np.flatnonzero(~self.is_removed)
        number = np.cumsum(~self.is_removed, dtype=np.uint32) - np.uint32(1)
        degree = self.degree[kept]
        room = (tuning.ROW_SLACK * degree).astype(np.int64) + greatest_degree(degree)
        size = int(room.sum())
        edges = self.spare if size <= len(self.spare[0]) else _new_edges(size, self.weights.dtype)
        start = self._copy(kept, room, number, self.is_removed, edges)
        stop = start[:-1] + degree.view(np.uint64)
        is_removed = np.zeros(len(kept), bool)
        spare = self.indices, self.weights
        return type(self)(self.vertices[kept], start, stop, *edges, degree, is_removed, spare)

    def edges_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many each has, their ends as numbered in the whole graph, and their weights."""
        counts = (self.stop[rows] - self.start[rows]).view(np.int64)
        edges = _new_edges(int(counts.sum()), self.weights.dtype)
        self._copy(rows, counts, self.vertices, np.zeros_like(self.is_removed), edges)
        return counts, *edges

    def _copy(
        self,
        rows: np.ndarray,
        room: np.ndarray,
        number: np.ndarray,
        is_left_out: np.ndarray,
        out: EdgeArrays,
    ) -> np.ndarray:
        """With `room` for each, and with their neighbors by `number`. Returns their starts."""
        start = np.zeros(len(rows) + 1, np.uint64)
        np.cumsum(room.view(np.uint64), out=start[1:])

        def copy(block: slice) -> None:
            _copy_rows(*self.rows, rows[block], number, is_left_out, start[block], *out)

        map_blocks(copy, blocks_for(len(rows), int(start[-1])), HOST, "hierarchy")
        return start


def _new_edges(count: int, dtype: np.dtype) -> EdgeArrays:
    return np.empty(count, np.uint32), np.empty(count, dtype)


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
