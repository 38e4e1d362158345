"""Isomap (Tenenbaum, de Silva and Langford 2000): classical scaling of geodesic distances."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.landmarks import Landmarks, landmarks_at, scale_distances
from gpudr._algorithms.classical.lost_axes import explain_lost_axes
from gpudr._algorithms.classical.scaling import Scaling
from gpudr._algorithms.graph.build import NeighborRule, entry_edges, neighbor_graph
from gpudr._algorithms.graph.geodesics import Geodesics, PathMethod
from gpudr._algorithms.graph.shortcuts import Hops
from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.precomputed import SparseGraphSearch
from gpudr._algorithms.neighbors.select import search_across, search_in
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.points import FittedPoints, cross_distances
from gpudr._kernels.csr import Graph
from gpudr._kernels.paths.all_pairs import via_sources
from gpudr._kernels.paths.sources import Sources
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import HOST, Array, Device, DeviceCache
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.memory import block_length
from gpudr._tuning import runtime as tuning

T = TypeVar("T")


def fit_isomap(
    distance_input: DistanceInput,
    rule: NeighborRule,
    prune_shortcuts: bool,
    n_components: int,
    n_landmarks: int | None,
    method: PathMethod,
    rng: np.random.Generator,
    device: Device,
) -> tuple["IsomapModel", Scaling]:
    points = distance_input.own_points()
    search = search_in(distance_input, rule.k, device, points)
    graph, hops = neighbor_graph(search, rule, prune_shortcuts, distance_input.data.dtype)
    search.forget()
    geodesics = Geodesics(graph, method, n_landmarks or distance_input.n, device)
    scaling, landmarks = scale_distances(geodesics, n_components, n_landmarks, None, rng)
    scaling = explain_lost_axes(scaling, geodesics, distance_input.points)

    cache = DeviceCache()
    if landmarks:
        cache.store("landmarks", device, landmarks)
    elif method == "auto":  # a model must not hold Floyd-Warshall's table
        cache.store(graph.dtype, device, geodesics)
    index = landmarks.index if landmarks else None
    return IsomapModel(points, graph, rule, scaling.gower.on(HOST), index, hops, cache), scaling


@dataclass(frozen=True)
class IsomapModel:
    points: FittedPoints | None  # None if the distances were precomputed
    graph: Graph
    rule: NeighborRule
    gower: Gower
    landmarks: np.ndarray | None
    hops: Hops | None  # if shortcuts were pruned
    _cache: DeviceCache = field(default_factory=DeviceCache)

    def geodesics(self, device: Device, dtype: np.dtype | None = None) -> Geodesics:
        graph = self.graph.astype(dtype or self.graph.dtype, copy=False)
        build = partial(Geodesics, graph, "auto", graph.shape[0], device)
        return self._cache.get(graph.dtype, device, build)

    def _landmark_rows(self, index: np.ndarray, device: Device) -> Landmarks:
        def build() -> Landmarks:
            graph = self.graph.astype(self.gower.dtype_for(self.graph.dtype), copy=False)
            return landmarks_at(Geodesics(graph, "auto", len(index), device), index)

        return self._cache.get("landmarks", device, build)

    def transform_work(self, data: Input) -> float:
        n_features = data.shape[1] if self.points else 0
        return data.shape[0] * self.graph.shape[0] * (tuning.GEODESIC_WORK + n_features)

    def transform(self, data: Input, device: Device) -> Array:
        """A new point is one more source, whose paths start at its neighbors."""
        dtype = self.graph.dtype
        if data.sparse and not self.points:
            search: NeighborSearch = SparseGraphSearch(data.values, self.rule.k, own=False)
        else:
            search = search_across(cross_distances(data.values, self.points, dtype, device))
        gower = self.gower.on(device)
        edges = entry_edges(search, self.rule, self.hops, dtype)
        edges = edges.astype(gower.dtype_for(dtype), copy=False)
        if self.landmarks is not None:
            return _triangulate(self._landmark_rows(self.landmarks, device), edges, gower)
        geodesics = self.geodesics(device, edges.dtype)
        return gower.offset + geodesics.map_new_points(edges, gower.part, gower.weights)

    def measure(self, measure: Callable[[Passes, Array], T], Y: np.ndarray, device: Device) -> T:
        """A measure of the map `Y` against the geodesics: of the landmarks, if there are any."""
        if self.landmarks is not None:
            table = self._landmark_rows(self.landmarks, device).table()
            return measure(Passes(table, reuse=False), Y[self.landmarks])
        with Passes(self.geodesics(device), reuse=False, spread=True) as passes:
            return measure(passes, Y)


def _triangulate(landmarks: Landmarks, edges: Graph, gower: Gower) -> Array:
    device = landmarks.device
    sources = Sources.of(edges)
    shape = len(sources), gower.weights.shape[1]

    def coordinates(rows: Array, weights: Array, new: slice) -> Array:
        return gower.part(via_sources(sources[new], rows.T, device), weights)

    Y = gower.offset
    for run, rows in landmarks:
        length = block_length(device, 8 * rows.shape[0], tuning.SMALL_BLOCK_BYTES)
        block = partial(coordinates, rows, gower.weights[run, :])
        Y = Y + stack_blocks(block, shape, np.float64, length, device, "triangulation")
    return Y
