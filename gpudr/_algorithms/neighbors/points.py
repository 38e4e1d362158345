"""Neighbours among points, by way of smaller searches where the data allows.

Surplus copies of a point are left out, and groups that lie far apart are searched one by one.
"""

from functools import cached_property, partial

import numpy as np

from gpudr._algorithms.neighbors.base import ExitBounds, NeighborSearch
from gpudr._algorithms.neighbors.edges import Edges, concat_edges
from gpudr._algorithms.neighbors.euclidean import ProductSearch
from gpudr._algorithms.neighbors.islands import find_islands
from gpudr._algorithms.neighbors.spread import Select, spread_nearest, worth_spreading
from gpudr._algorithms.neighbors.ties import ties_between
from gpudr._algorithms.pairwise.prepared import PreparedPoints
from gpudr._tuning import neighbors as tuning


class PointSearch(NeighborSearch):
    def __init__(self, queries: PreparedPoints, points: PreparedPoints, select: Select) -> None:
        self.queries = queries
        self.points = points
        self.m, self.n = queries.n, points.n
        self.device = points.device
        self.select = select
        self.ties = ties_between(queries, points)

    @cached_property
    def direct(self) -> NeighborSearch:
        """Among all the points."""
        return self.select(self.points)(self.queries, self.points)

    @cached_property
    def distinct(self) -> tuple[np.ndarray, NeighborSearch]:
        """The first copy of each point, if there are many more, and the search among those."""
        members = self._first_copies(1)
        if members is None:
            return np.arange(self.n), self.direct.for_joining()
        return members, self._among(members).direct.for_joining()

    def forget(self) -> None:
        for name in ("direct", "distinct"):
            vars(self).pop(name, None)

    def _first_copies(self, k: int) -> np.ndarray | None:
        copies = self.points.copies
        if copies is None or np.count_nonzero(copies.rank >= k) < tuning.SURPLUS_COPIES:
            return None
        return np.flatnonzero(copies.rank < k)

    def _among(self, members: np.ndarray) -> "PointSearch":
        """Fitted points keep their order, and so their ties."""
        points = self.points.take(members)
        if self.queries is self.points:
            return PointSearch(points, points, self.select)
        X = self.queries.original
        queries = PreparedPoints(X, points.metric, points.dtype, self.device, points)
        return PointSearch(queries, points, self.select)

    def nearest(self, k: int, rows: np.ndarray | None = None) -> Edges:
        # Only the first k copies of a point can be anyone's neighbours.
        members = self._first_copies(k)
        if members is None:
            return self._nearest_by_island(k) if rows is None else self.direct.nearest(k, rows)
        rows = np.arange(self.m) if rows is None else rows
        edges = self._among(members)._nearest_by_island(k)
        proxies = rows
        if self.queries is self.points and self.points.copies:
            proxies = np.searchsorted(members, self.points.copies.first[rows])
        heads = members[edges.heads.reshape(-1, k)[proxies]]
        return Edges(rows.repeat(k), heads.ravel(), edges.lengths.reshape(-1, k)[proxies].ravel())

    def _nearest_by_island(self, k: int) -> Edges:
        """An island has its own center, so float32 products keep their digits there."""
        search = self.direct
        islands = find_islands(search) if isinstance(search, ProductSearch) else []
        if not islands:
            return self._nearest_directly(k)
        found = []
        unproved = np.ones(self.n, bool)
        for members, gap in islands:
            if len(members) >= k:
                island = self._among(members)
                nested = len(members) <= tuning.NESTED_ISLAND_FRACTION * self.n
                find = island._nearest_by_island if nested else island._nearest_directly
                tails, heads, lengths = find(k)
                proved = search.ties.window(lengths.reshape(-1, k).max(axis=1))[1] < gap
                unproved[members[proved]] = False
                found.append(Edges(members[tails], members[heads], lengths).where(proved[tails]))
        if unproved.any():
            found.append(search.nearest(k, np.flatnonzero(unproved)))
        edges = concat_edges(found)
        return edges.where(np.argsort(edges.tails, kind="stable"))

    def _nearest_directly(self, k: int) -> Edges:
        if self.queries is self.points and worth_spreading(self.points):
            return spread_nearest(self.direct, self.points, k, self.select)
        return self.direct.nearest(k)

    def within(self, radius: float) -> Edges:
        return self.direct.within(radius)

    # Copies of a point are in one component, and ties go to the first of them.

    def nearest_in_other_component(self, rows: np.ndarray, labels: np.ndarray) -> Edges:
        members, search = self.distinct
        rows = np.flatnonzero(np.isin(members, rows, kind="table"))
        tails, heads, lengths = search.nearest_in_other_component(rows, labels[members])
        return Edges(members[tails], members[heads], lengths)

    def exit_bounds(self) -> list[ExitBounds]:
        members, search = self.distinct

        def bounds(of_members: ExitBounds, labels: np.ndarray) -> np.ndarray:
            out = np.full(self.n, np.inf)
            out[members] = of_members(labels[members])
            return out

        return [partial(bounds, each) for each in search.exit_bounds()]
