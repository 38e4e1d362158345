from typing import Any, Self

import numpy as np

from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.landmarks import Landmarks, landmarks_at, scale_distances
from gpudr._algorithms.classical.lost_axes import explain_lost_axes
from gpudr._algorithms.graph.build import entry_edges, neighbor_graph
from gpudr._algorithms.graph.geodesics import METHODS, Geodesics, geodesics
from gpudr._algorithms.isomap import extend, extend_by_landmarks
from gpudr._algorithms.neighbors.base import NeighborSearch
from gpudr._algorithms.neighbors.brute import MatrixSearch
from gpudr._algorithms.neighbors.precomputed import SparseGraphSearch
from gpudr._algorithms.neighbors.select import search_among, select_search
from gpudr._algorithms.pairwise.input import read_distance_input, with_order
from gpudr._algorithms.pairwise.precomputed import check_new_rows
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.quality import residuals
from gpudr._estimators.base import cache_key, packed, unpacked
from gpudr._estimators.proximity import ProximityEstimator, landmark_count
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.read import Input, read
from gpudr._runtime.parameters import check_choice, check_integer, check_real, generator


class Isomap(ProximityEstimator):
    """Classical scaling of the distances along a neighbour graph.

    Exact by default, in memory linear in the number of points.

    Parameters
    ----------
    n_neighbors : int or None, default=5
        Neighbours of each point. Ties go to the lower index. None if `radius` is given, or to
        use every stored edge of a sparse precomputed graph.
    radius : float or None, default=None
        Join all points within this distance instead.
    n_components : int, default=2
    eigen_solver, tol, max_iter, neighbors_algorithm
        Checked as in scikit-learn, and otherwise only hints: the result is always converged.
    path_method : {"auto", "relax", "D", "FW"}, default="auto"
        Multi-source relaxation, Dijkstra or Floyd-Warshall. All give the same distances.
    n_jobs : int or None, default=None
        Threads. None is every core that the process may use.
    metric : str or callable, default="minkowski"
        See `pairwise_distances`. "precomputed" takes a square matrix, a frame, a condensed
        vector, or a sparse matrix whose stored entries are the candidate edges.
    p : float, default=2
        The order of the Minkowski metric.
    metric_params : dict or None, default=None
    n_landmarks : int or None, default=None
        Approximate, in time linear in n, from the geodesics of so many points.
    disconnected : {"connect", "raise"}, default="connect"
        Join a split graph by a minimum spanning tree, with a warning, or refuse it. The same
        holds for a new point with no neighbour within `radius`.
    random_state : int, RandomState or None, default=None
        Chooses the landmarks and the eigensolver's start. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,)
    dist_matrix_ : array of shape (n_samples, n_samples)
        The geodesics, computed when first read.
    n_features_in_, feature_names_in_, backend_

    Examples
    --------
    >>> from sklearn.datasets import make_s_curve
    >>> from gpudr import Isomap
    >>> X, _ = make_s_curve(500, noise=0.1, random_state=42)
    >>> isomap = Isomap(n_neighbors=10).fit(X)
    >>> isomap.embedding_.shape, bool(isomap.residual_variance()[1] < 0.01)
    ((500, 2), True)
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = None,
        n_components: int = 2,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: str = "auto",
        neighbors_algorithm: str = "auto",
        n_jobs: int | None = None,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        disconnected: str = "connect",
        random_state: Any = None,
        backend: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.n_components = n_components
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.path_method = path_method
        self.neighbors_algorithm = neighbors_algorithm
        self.n_jobs = n_jobs
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.disconnected = disconnected
        self.random_state = random_state
        self.backend = backend

    def _check_parameters(self) -> None:
        check_integer("n_neighbors", self.n_neighbors, optional=True)
        check_real("radius", self.radius, optional=True)
        if self.n_neighbors is not None and self.radius is not None:
            raise ValueError(
                "Both n_neighbors and radius are provided. For a radius graph, use "
                f"Isomap(radius={self.radius}, n_neighbors=None)."
            )
        check_integer("n_components", self.n_components)
        check_choice("eigen_solver", self.eigen_solver, ("auto", "arpack", "dense"))
        check_real("tol", self.tol)
        check_integer("max_iter", self.max_iter, optional=True)
        check_choice("path_method", self.path_method, METHODS)
        algorithms = "auto", "brute", "kd_tree", "ball_tree"
        check_choice("neighbors_algorithm", self.neighbors_algorithm, algorithms)
        check_real("p", self.p, 1)
        check_choice("disconnected", self.disconnected, ("connect", "raise"))

    @public_call
    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed `X`, of shape (n_samples, n_features) or a precomputed matrix."""
        self._check_parameters()
        params = with_order(self.metric, self.p, self.metric_params)
        data = read(X, graph=self.metric == "precomputed")
        given = read_distance_input(data, self.metric, params, sparse=True)
        n, rng = given.n, generator(self.random_state)
        is_graph = given.metric is None and data.sparse
        every_edge = self.n_neighbors is None and self.radius is None
        if every_edge and not is_graph:
            raise ValueError("Neither n_neighbors nor radius is provided. Give one of them.")
        if self.n_neighbors is not None and self.n_neighbors >= n and not is_graph:
            raise ValueError(
                f"Expected n_neighbors < n_samples, but n_neighbors = {self.n_neighbors} and "
                f"n_samples = {n}. Lower n_neighbors."
            )
        count = landmark_count(self.n_landmarks, n, self.n_components)
        rule: dict[str, Any] = {
            "k": self.n_neighbors,
            "radius": np.inf if every_edge else self.radius,
            "disconnected": self.disconnected,
        }
        with self._job(data, n * n * (100 + given.pair_cost)) as device:
            if is_graph:
                search: NeighborSearch = _stored(
                    check_new_rows(data, sparse=True), self.n_neighbors, own=True
                )
                model: dict[str, Any] = {"metric": None, "points": None}
                cache: dict[Any, Any] = {}
            else:
                source, model, cache = self._source(given, device)
                cache.pop("table", None)
                search = search_among(source)
            graph = neighbor_graph(search, dtype=data.dtype, **rule)
            search.forget()
            paths = geodesics(graph, self.path_method, count or n, device)
            scaling, landmarks = scale_distances(paths, self.n_components, count, None, rng)
            scaling = explain_lost_axes(scaling, paths, given.points)
            if landmarks:
                cache[cache_key("landmarks", device)] = landmarks
            elif self.path_method == "auto":
                cache[cache_key("paths", device)] = paths
            model |= {"graph": packed(graph), "rule": rule, "gower": scaling.gower.state()}
            model["landmarks"] = landmarks.index if landmarks else None
            eigenvalues = data.restore(scaling.eigenvalues)
            self._commit_embedding(
                X, given, device, scaling.embedding, model, cache, eigenvalues_=eigenvalues
            )
        return self

    @public_call
    def transform(self, X: Any) -> Array:
        """Place new points by their geodesics, which enter the graph at their neighbours.

        After a precomputed fit, `X` holds distances to the fitted points, (n_queries, n_samples).
        """
        data = self._read_new_rows(X, sparse=True)
        model, m = self._model, data.shape[0]
        with self._job(data, m * self._n * (100 + data.shape[1] * bool(model["metric"]))) as device:
            if model["metric"]:
                crossing = self._crossing(data, self._points(device), device)
                search: NeighborSearch = select_search(crossing.new, crossing.cloud)
            elif data.sparse:
                search = _stored(data, model["rule"]["k"], own=False)
            else:
                search = MatrixSearch(self._crossing(data, None, device), m)
            seeds = entry_edges(search, dtype=np.dtype(model["dtype"]), **model["rule"])
            gower = Gower.from_state(model["gower"], device)
            seeds = seeds.astype(np.float64) if gower.in_float64 else seeds
            if model["landmarks"] is None:
                return self._output(
                    data, extend(self._paths(device, gower.in_float64), seeds, gower)
                )
            return self._output(data, extend_by_landmarks(self._landmarks(device), seeds, gower))

    def reconstruction_error(self) -> float:
        """``|K(D) - K(D_fit)| / n``, as in scikit-learn. With landmarks, over those alone."""
        return self._measure(residuals.reconstruction_error)

    def residual_variance(self) -> Array:
        """1 - r² of geodesic against embedded distance, in the first 1, 2, ... dimensions.

        With landmarks, over the pairs of landmarks.
        """
        return self._kind.restore(self._measure(residuals.residual_variance))

    @property
    def dist_matrix_(self) -> Array:
        return self._square("dist_matrix_", self._paths)

    @public_call
    def _measure(self, measure: Any) -> Any:
        # The geodesics of a small graph are at hand, and threads would only cost.
        with self._job(self._kind, self._n**2 * (100 if self._n > 700 else 4)) as device:
            Y, index = self._model["embedding"], self._model["landmarks"]
            source: DistanceSource = (
                self._paths(device) if index is None else self._landmarks(device).table()
            )
            with source:
                return measure(source, Y if index is None else Y[index])

    def _paths(self, device: Device, in_float64: bool = False) -> Geodesics:
        def build() -> Geodesics:
            return geodesics(self._graph(in_float64), "auto", self._n, device)

        return self._cached("float64 paths" if in_float64 else "paths", device, build)

    def _landmarks(self, device: Device) -> Landmarks:
        def build() -> Landmarks:
            graph = self._graph(Gower.from_state(self._model["gower"], device).in_float64)
            index = self._model["landmarks"]
            return landmarks_at(geodesics(graph, "auto", len(index), device), index)

        return self._cached("landmarks", device, build)

    def _graph(self, in_float64: bool) -> Array:
        graph = unpacked(self._model["graph"])
        return graph.astype(np.float64) if in_float64 else graph

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _stored(data: Input, k: int | None, own: bool) -> NeighborSearch:
    search = SparseGraphSearch(data.values, own)
    if k is not None:
        search.require_neighbors(k)
    return search
