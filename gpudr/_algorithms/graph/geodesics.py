"""Geodesics: the lengths of shortest paths in a graph, as a source of distances."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from gpudr._algorithms.pairwise.source import DistanceSource, Index, Recipe
from gpudr._kernels.array_ops import put_rows
from gpudr._kernels.csr import Graph
from gpudr._kernels.paths.select import PathMethod, Plan, make_engine, make_plan
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import map_blocks, slices, threads_at
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.panels import LastPanels, PanelCache, PanelSource, panel_height
from gpudr._tuning import paths as tuning


class Geodesics(DistanceSource):
    """Paths in a graph, by a method that suits so many sources."""

    def __init__(
        self,
        graph: Graph,
        method: PathMethod,
        n_sources: int,
        device: Device,
        directed: bool = False,
    ) -> None:
        self.graph = graph
        self.n = graph.shape[0]
        self.dtype = graph.dtype
        self.device = device
        self._method = method
        self._n_sources = n_sources
        self.plan = make_plan(graph, method, n_sources, directed, device)
        self._renumbered = RenumberedGeodesics(self.plan, device)
        self._position = np.argsort(self.plan.order)  # each vertex's number in the engine
        self.worth_caching = self._renumbered.worth_caching

    def reordered(self) -> tuple[PanelSource, np.ndarray]:
        return self._renumbered, self.plan.order

    def in_float64(self) -> DistanceSource:
        # Planned again, since a hierarchy's shortcuts were summed in float32.
        return self._recipe_for(self.graph.astype(np.float64))(self.device)

    def recipe(self) -> Recipe | None:
        return None if self._renumbered.is_view else self._recipe_for(self.graph)

    def _recipe_for(self, graph: Graph) -> Recipe:
        return partial(Geodesics, graph, self._method, self._n_sources, directed=self.plan.directed)

    def rows(self, index: Index) -> Array:
        return self.matrix(np.arange(self.n)[index])

    def matrix(self, index: np.ndarray | None = None) -> Array:
        take = self.device.take
        table = self._renumbered.engine.table
        is_renumbered = (np.diff(self._position) != 1).any()
        if table is not None and index is None and not is_renumbered:
            return table
        starts = self._position if index is None else self._position[index]
        in_order = partial(take, index=self._position if is_renumbered else slice(None), axis=1)
        if table is not None:
            return in_order(take(table, starts))
        order = np.argsort(starts, kind="stable")
        return self._map(Sources.at(starts[order], self.dtype), order, in_order, self.n, self.dtype)

    def map_new_points(
        self, edges: Graph, function: Callable[[Array, Array], Array], weights: Array
    ) -> Array:
        """``function(distances, weights)`` for blocks of points that have these edges.

        `weights` has a row for each vertex. It is renumbered, which spares doing so to the blocks.
        """
        weights = self.device.take(weights, self.plan.order)
        first_neighbors = edges.indices[edges.indptr[:-1]]
        order = np.argsort(self._position[first_neighbors], kind="stable")
        edges = edges[order]
        sources = Sources(edges.indptr, self._position[edges.indices], edges.data)
        width = weights.shape[1]
        return self._map(sources, order, lambda rows: function(rows, weights), width, np.float64)

    def _map(
        self,
        sources: Sources,
        order: np.ndarray,
        function: Callable[[Array], Array],
        width: int,
        dtype: DTypeLike,
    ) -> Array:
        """Sources come sorted, so that near ones share a batch; `order` has their rows."""
        paths = self._renumbered
        engine = paths.engine
        out = self.device.empty((len(order), width), dtype)

        def fill(block: slice) -> None:
            distances = paths.solve(sources[block], self.n)
            put_rows(out, order[block], function(distances), self.device)

        length = engine.batch if engine.device == self.device else paths.height
        map_blocks(fill, slices(len(order), length), self.device, "paths")
        return out


class RenumberedGeodesics(PanelSource):
    """In the engine's own order of the vertices, in which a panel is one batch of sources."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan = plan
        self.n = len(plan.order)
        self.dtype = plan.graph.dtype
        self.device = device
        self.engine = make_engine(plan, device)
        self.is_view = self.engine.table is not None
        self.by_column = self.engine.by_column
        self.worth_caching = not (self.is_view or self.engine.as_quick_as_memory)
        self.worth_caching_in_part = self.engine.reuses

    def recipe(self) -> Callable[[Device], PanelSource] | None:
        return None if self.is_view else partial(RenumberedGeodesics, self.plan)

    def rough(self) -> PanelSource:
        """Sweeps of a hierarchy wait for memory, so they are twice as quick in float32."""
        return self._in_float32 if self.plan.hierarchy and self.dtype == np.float64 else self

    @cached_property
    def _in_float32(self) -> PanelSource:
        return RenumberedGeodesics(self.plan.in_float32(), self.device)

    @cached_property
    def height(self) -> int:
        return self.engine.batch if self.by_column else panel_height(self, self.is_view)

    def solve(self, sources: Sources, count: int) -> Array:
        """The distances to the first `count` vertices."""
        engine = self.engine

        def batch(block: slice) -> Array:
            return engine.solve(sources[block], count)

        if len(sources) <= engine.batch:
            return self.device.asarray(engine.solve(sources, count))
        blocks = map_blocks(batch, slices(len(sources), engine.batch), engine.device, "paths")
        return self.device.asarray(engine.device.xp.concat(blocks))

    def _sources(self, rows: slice) -> Sources:
        return Sources.at(np.arange(rows.start, rows.stop), self.dtype)

    def panel(self, rows: slice) -> Array:
        if self.is_view:
            return self.engine.table[rows, :]
        return self.solve(self._sources(rows), rows.stop)

    def prefill(self, cache: PanelCache) -> None:
        """By symmetry, a stored panel holds final distances for the sources of earlier ones."""

        def find(rows: slice, known: LastPanels) -> Array:
            return self.engine.solve(self._sources(rows), rows.stop, known)

        if self.engine.reuses:
            least = 2 * threads_at(self.device)
            cache.fill_from_last(find, least * (1 + len(self.panels()) // (tuning.WAVES * least)))
