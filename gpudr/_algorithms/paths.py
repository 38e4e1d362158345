"""Geodesics: the lengths of shortest paths in a graph, as a source of distances."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._kernels import routes
from .._kernels.dense import put_rows
from .._runtime.backend import Array, Place
from .._runtime.blocks import each, slices, stack
from .._runtime.job import progress
from .._runtime.memory import block_length, fits, require
from .distances import Distances, Step

METHODS = ("auto", "relax", "D", "FW")
_SMALL = 750  # a table of this side is a few megabytes, and makes `transform` a lookup


def geodesics(
    graph: Any, method: str, sources: int, place: Place, directed: bool = False
) -> "Geodesics":
    """Paths in a CSR graph, by a method fit for so many sources."""
    n = graph.shape[0]
    if method == "auto":
        method = routes.choose_method(graph, sources, place)
    if method == "FW":
        return Geodesics(
            routes.Plan(method, np.arange(n)), graph.dtype, place, floyd_warshall(graph, place)
        )
    return Geodesics(routes.plan(graph, method, directed, place), graph.dtype, place)


class Geodesics(Distances):
    """Inside, vertices are numbered as the engine likes; only panels show that numbering."""

    def __init__(
        self, plan: routes.Plan, dtype: np.dtype, place: Place, table: Array = None
    ) -> None:
        super().__init__(len(plan.order), dtype, place)
        self.plan, self.table, self.position = plan, table, np.argsort(plan.order)
        # A hierarchy's sweep is as quick as reading from memory.
        self.worth_keeping = table is None and plan.hierarchy is None
        self.by_column = plan.method == "relax"
        if table is None:
            self.engine = routes.engine(plan, dtype, place)
        else:
            self._look_up()

    def _look_up(self) -> None:
        solve = partial(_through_table, self.table, self.place)
        self.engine = routes.Engine(
            solve, block_length(self.place, 8 * self.n, 1 << 19), self.place
        )

    def tabulate_if_small(self) -> None:
        if (
            self.table is None
            and self.n < _SMALL
            and fits(2 * self.n**2 * self.dtype.itemsize, self.place)
        ):
            solve = partial(self._from_vertices, count=self.n)
            self.table = stack(solve, (self.n,) * 2, self.dtype, self.height, self.place, "paths")
            self.worth_keeping, self.height = False, self.n
            self._look_up()

    def recipe(self) -> Callable[[Place], Distances] | None:
        return None if self.plan.method == "FW" else partial(Geodesics, self.plan, self.dtype)

    @cached_property
    def height(self) -> int:
        return self.engine.batch if self.plan.method == "relax" else super().height

    def _from_vertices(self, vertices: Any, count: int) -> Array:
        if self.table is not None:
            return self.place.take(self.table, vertices)
        starts = (
            np.arange(vertices.start, vertices.stop) if isinstance(vertices, slice) else vertices
        )
        return self._solve(self._seeds(starts), count)

    def _solve(self, seeds: Any, count: int) -> Array:
        parts = slices(seeds.shape[0], self.engine.batch)
        if len(parts) == 1:
            return self.place.put(self.engine.solve(seeds, count))
        blocks = each(
            lambda part: self.engine.solve(seeds[part], count), parts, self.engine.place, "paths"
        )
        return self.place.put(self.engine.place.xp.concat(blocks))

    def _seeds(self, starts: np.ndarray) -> Any:
        m = len(starts)
        return sp.csr_array((np.zeros(m, self.dtype), starts, np.arange(m + 1)), shape=(m, self.n))

    def _panel(self, rows: slice) -> Array:
        return self._from_vertices(rows, rows.stop)

    def rows(self, index: Any) -> Array:
        return self.matrix(np.arange(self.n)[index])

    def matrix(self, index: np.ndarray | None = None) -> Array:
        if index is None and self.plan.method == "FW":
            return self.table
        seeds = self._seeds(np.arange(self.n) if index is None else index)
        return self.map(
            seeds, lambda block: self.place.take(block, self.position, axis=1), self.n, self.dtype
        )

    def map(self, seeds: Any, function: Callable[[Array], Array], width: int, dtype: Any) -> Array:
        """`function` of the distances from each row of `seeds`, with columns in `plan.order`."""
        seeds = sp.csr_array((seeds.data, self.position[seeds.indices], seeds.indptr), seeds.shape)
        # Rows that start near each other share a batch.
        order = np.argsort(seeds.indices[seeds.indptr[:-1]], kind="stable")
        out = self.place.empty((len(order), width), dtype)

        def fill(part: slice) -> None:
            put_rows(
                out, order[part], function(self._solve(seeds[order[part]], self.n)), self.place
            )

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


def through(seeds: Any, table: Array, place: Place) -> Array:
    """For each row of `seeds`, the least of ``seeds[u] + table[u]`` over its entries u."""
    best = None
    for s in range(np.diff(seeds.indptr).max()):
        e = np.minimum(seeds.indptr[:-1] + s, seeds.indptr[1:] - 1)
        way = place.take(table, seeds.indices[e])
        way += place.put(seeds.data[e, None])
        best = way if best is None else place.xp.minimum(best, way)
    return best


def _through_table(table: Array, place: Place, seeds: Any, count: int) -> Array:
    return through(seeds, table, place)


def floyd_warshall(graph: Any, place: Place) -> Array:
    """A block of rows stays in cache while a block of pivots passes over it."""
    n, xp, dtype = graph.shape[0], place.xp, graph.dtype
    require(
        n * n * dtype.itemsize, place, f"Floyd-Warshall on {n:,} points", "Use the method 'auto'"
    )
    height = block_length(place, n * dtype.itemsize, 1 << 18)

    def direct(rows: slice) -> np.ndarray:
        edges = graph[rows].tocoo()
        block = np.full(edges.shape, np.inf, dtype)
        block[edges.row, edges.col] = edges.data
        np.fill_diagonal(block[:, rows], 0)
        return block

    def shorten(rows: slice, pivots: slice) -> None:
        block = D[rows, :]
        for k in range(pivots.start, pivots.stop):
            via = block[k - rows.start, :] if rows == pivots else D[k, :]
            block = xp.minimum(block, block[:, k, None] + via)
        D[rows, :] = block

    D = stack(direct, (n, n), dtype, height, place, "paths")
    with progress("paths") as report:
        for pivots in slices(n, 32):
            shorten(pivots, pivots)
            rest = [*slices(pivots.start, height), *slices(n, height, pivots.stop)]
            each(partial(shorten, pivots=pivots), rest, place, "paths")
            report(pivots.stop / n)
    return D
