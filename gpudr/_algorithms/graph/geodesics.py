"""Geodesics: the lengths of shortest paths in a graph, as a source of distances."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.source import DistanceSource, Step
from gpudr._kernels.array_ops import put_rows
from gpudr._kernels.paths import select
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import map_blocks, slices, threads_at
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.job import progress

METHODS = ("auto", "relax", "D", "FW")


def geodesics(
    graph: Any, method: str, sources: int, device: Device, directed: bool = False
) -> "Geodesics":
    """Paths in a CSR graph, by a method fit for so many sources."""
    if method == "auto":
        method = select.select_method(graph, sources, directed, device)
    return Geodesics(select.plan(graph, method, directed, device), graph.dtype, device, graph)


class Geodesics(DistanceSource):
    """Inside, vertices are numbered as the engine likes; only panels show that numbering."""

    def __init__(
        self, plan: select.Plan, dtype: np.dtype, device: Device, graph: Any = None
    ) -> None:
        super().__init__(len(plan.order), dtype, device)
        self.graph = graph  # which a cluster's workers do without
        self.plan, self.position = plan, np.argsort(plan.order)
        self.engine = select.engine(plan, dtype, device)
        self.table = self.engine.table
        self._later: list[Array] = []
        self.is_view, self.by_column = self.table is not None, plan.method == "relax"
        # A hierarchy's sweep is as quick as reading from memory.
        self.worth_caching = self.table is None and plan.hierarchy is None

    def in_float64(self) -> DistanceSource:
        # Planned again, since a hierarchy's shortcuts were summed in float32.
        graph = self.graph.astype(np.float64)
        return geodesics(graph, self.plan.method, self.n, self.device, self.plan.directed)

    def recipe(self) -> Callable[[Device], DistanceSource] | None:
        return None if self.is_view else partial(Geodesics, self.plan, self.dtype)

    @cached_property
    def height(self) -> int:
        if self.plan.method == "relax":
            return self.engine.batch
        return super().height

    def _solve(self, seeds: Sources, count: int) -> Array:
        parts = slices(len(seeds), self.engine.batch)
        if len(parts) == 1:
            return self.device.asarray(self.engine.solve(seeds, count))
        blocks = map_blocks(
            lambda part: self.engine.solve(seeds[part], count), parts, self.engine.device, "paths"
        )
        return self.device.asarray(self.engine.device.xp.concat(blocks))

    def keep_all(self) -> None:
        """By symmetry, each stored panel holds final rows of the tiles of all earlier ones.

        They are found in waves from the last, so that what each knows is the same in every run.
        """
        if self._store is not None:
            return
        super().keep_all()
        if self._store is None or not self.engine.reuses:
            return
        panels, turn = self.panels(), 2 * threads_at(self.device)
        try:
            with progress("paths") as report:
                for wave in reversed(slices(len(panels), turn * (1 + len(panels) // (16 * turn)))):
                    self._later = (
                        map_blocks(self.panel, panels[wave], self.device, "paths") + self._later
                    )
                    report(1 - (wave.start / len(panels)) ** 2)
        finally:
            self._later = []

    def _panel(self, rows: slice) -> Array:
        if self.is_view:
            return self.table[rows, :]
        seeds = Sources.at(np.arange(rows.start, rows.stop), self.dtype)
        if self._later:
            return self.engine.solve(seeds, rows.stop, [panel[:, rows] for panel in self._later])
        return self._solve(seeds, rows.stop)

    def rows(self, index: Any) -> Array:
        return self.matrix(np.arange(self.n)[index])

    def matrix(self, index: np.ndarray | None = None) -> Array:
        if self.plan.method == "FW" and index is None:
            return self.table  # which is in the graph's own order
        if self.is_view:
            chosen = self.position if index is None else self.position[index]
            return self.device.take(self.device.take(self.table, chosen), self.position, axis=1)
        starts = self.position if index is None else self.position[index]
        order = np.argsort(starts, kind="stable")
        columns = slice(None) if (np.diff(self.position) == 1).all() else self.position
        in_order = partial(self.device.take, index=columns, axis=1)
        return self._map(Sources.at(starts[order], self.dtype), order, in_order, self.n, self.dtype)

    def map(self, entries: Any, function: Callable[[Array], Array], width: int) -> Array:
        """`function` of the distances, in `plan.order`, from points with these edges (CSR)."""
        order = np.argsort(self.position[entries.indices[entries.indptr[:-1]]], kind="stable")
        entries = entries[order]
        seeds = Sources(entries.indptr, self.position[entries.indices], entries.data)
        return self._map(seeds, order, function, width, np.float64)

    def _map(
        self,
        seeds: Sources,
        order: np.ndarray,
        function: Callable[[Array], Array],
        width: int,
        dtype: Any,
    ) -> Array:
        """Seeds come sorted, so that near ones share a batch; `order` has their rows."""
        out = self.device.empty((len(order), width), dtype)

        def fill(part: slice) -> None:
            put_rows(out, order[part], function(self._solve(seeds[part], self.n)), self.device)

        length = self.engine.batch if self.engine.device == self.device else self.height
        map_blocks(fill, slices(len(order), length), self.device, "paths")
        return out

    def fold(
        self, step: Step, shape: tuple[int, ...], *args: Any, stage: str, reuse: bool = False
    ) -> Array:
        """The first argument and the result have a row for each vertex."""
        renumbered = self.device.take(args[0], self.plan.order)
        out = super().fold(step, shape, renumbered, *args[1:], stage=stage, reuse=reuse)
        return self.device.take(out, self.position)
