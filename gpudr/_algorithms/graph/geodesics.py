"""Geodesics: the lengths of shortest paths in a graph, as a source of distances."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpudr._algorithms.pairwise.source import Distances, Step
from gpudr._kernels.array_ops import put_rows
from gpudr._kernels.paths import select
from gpudr._kernels.paths.sources import Seeds
from gpudr._runtime.blocks import each, slices, threads_at
from gpudr._runtime.devices.device import Array, Place
from gpudr._runtime.job import progress

METHODS = ("auto", "relax", "D", "FW")


def geodesics(
    graph: Any, method: str, sources: int, place: Place, directed: bool = False
) -> "Geodesics":
    """Paths in a CSR graph, by a method fit for so many sources."""
    if method == "auto":
        method = select.choose_method(graph, sources, directed, place)
    return Geodesics(select.plan(graph, method, directed, place), graph.dtype, place, graph)


class Geodesics(Distances):
    """Inside, vertices are numbered as the engine likes; only panels show that numbering."""

    def __init__(self, plan: select.Plan, dtype: np.dtype, place: Place, graph: Any = None) -> None:
        super().__init__(len(plan.order), dtype, place)
        self.graph = graph  # which a cluster's workers do without
        self.plan, self.position = plan, np.argsort(plan.order)
        self.engine = select.engine(plan, dtype, place)
        self.table = self.engine.table
        self._later: list[Array] = []
        self.in_place, self.by_column = self.table is not None, plan.method == "relax"
        # A hierarchy's sweep is as quick as reading from memory.
        self.worth_keeping = self.table is None and plan.hierarchy is None

    def in_float64(self) -> Distances:
        # Planned again, since a hierarchy's shortcuts were summed in float32.
        graph = self.graph.astype(np.float64)
        return geodesics(graph, self.plan.method, self.n, self.place, self.plan.directed)

    def recipe(self) -> Callable[[Place], Distances] | None:
        return None if self.in_place else partial(Geodesics, self.plan, self.dtype)

    @cached_property
    def height(self) -> int:
        if self.plan.method == "relax":
            return self.engine.batch
        return super().height

    def _solve(self, seeds: Seeds, count: int) -> Array:
        parts = slices(len(seeds), self.engine.batch)
        if len(parts) == 1:
            return self.place.put(self.engine.solve(seeds, count))
        blocks = each(
            lambda part: self.engine.solve(seeds[part], count), parts, self.engine.place, "paths"
        )
        return self.place.put(self.engine.place.xp.concat(blocks))

    def keep_all(self) -> None:
        """By symmetry, each stored panel holds final rows of the tiles of all earlier ones.

        They are found in waves from the last, so that what each knows is the same in every run.
        """
        if self._store is not None:
            return
        super().keep_all()
        if self._store is None or not self.engine.reuses:
            return
        panels, turn = self.panels(), 2 * threads_at(self.place)
        try:
            with progress("paths") as report:
                for wave in reversed(slices(len(panels), turn * (1 + len(panels) // (16 * turn)))):
                    self._later = each(self.panel, panels[wave], self.place, "paths") + self._later
                    report(1 - (wave.start / len(panels)) ** 2)
        finally:
            self._later = []

    def _panel(self, rows: slice) -> Array:
        if self.in_place:
            return self.table[rows, :]
        seeds = Seeds.at(np.arange(rows.start, rows.stop), self.dtype)
        if self._later:
            return self.engine.solve(seeds, rows.stop, [panel[:, rows] for panel in self._later])
        return self._solve(seeds, rows.stop)

    def rows(self, index: Any) -> Array:
        return self.matrix(np.arange(self.n)[index])

    def matrix(self, index: np.ndarray | None = None) -> Array:
        if self.plan.method == "FW" and index is None:
            return self.table  # which is in the graph's own order
        if self.in_place:
            chosen = self.position if index is None else self.position[index]
            return self.place.take(self.place.take(self.table, chosen), self.position, axis=1)
        starts = self.position if index is None else self.position[index]
        order = np.argsort(starts, kind="stable")
        columns = slice(None) if (np.diff(self.position) == 1).all() else self.position
        in_order = partial(self.place.take, index=columns, axis=1)
        return self._map(Seeds.at(starts[order], self.dtype), order, in_order, self.n, self.dtype)

    def map(self, entries: Any, function: Callable[[Array], Array], width: int) -> Array:
        """`function` of the distances, in `plan.order`, from points with these edges (CSR)."""
        order = np.argsort(self.position[entries.indices[entries.indptr[:-1]]], kind="stable")
        entries = entries[order]
        seeds = Seeds(entries.indptr, self.position[entries.indices], entries.data)
        return self._map(seeds, order, function, width, np.float64)

    def _map(
        self,
        seeds: Seeds,
        order: np.ndarray,
        function: Callable[[Array], Array],
        width: int,
        dtype: Any,
    ) -> Array:
        """Seeds come sorted, so that near ones share a batch; `order` has their rows."""
        out = self.place.empty((len(order), width), dtype)

        def fill(part: slice) -> None:
            put_rows(out, order[part], function(self._solve(seeds[part], self.n)), self.place)

        length = self.engine.batch if self.engine.place == self.place else self.height
        each(fill, slices(len(order), length), self.place, "paths")
        return out

    def fold(
        self, step: Step, shape: tuple[int, ...], *args: Any, stage: str, reuse: bool = False
    ) -> Array:
        """The first argument and the result have a row for each vertex."""
        renumbered = self.place.take(args[0], self.plan.order)
        out = super().fold(step, shape, renumbered, *args[1:], stage=stage, reuse=reuse)
        return self.place.take(out, self.position)
