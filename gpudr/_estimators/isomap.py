import math
from collections.abc import Callable
from typing import Literal, Self, TypeVar, get_args

from sklearn.utils import Tags

from gpudr._algorithms.graph.build import Disconnected, NeighborRule
from gpudr._algorithms.graph.geodesics import Geodesics, PathMethod
from gpudr._algorithms.graph.input import edges_into
from gpudr._algorithms.isomap import IsomapModel, fit_isomap
from gpudr._algorithms.neighbors.base import require_fewer
from gpudr._algorithms.pairwise.input import DistanceInput, read_distance_input, with_order
from gpudr._algorithms.pairwise.metrics import MetricName, MetricParams
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.quality import residuals
from gpudr._algorithms.tables.validation import Absent
from gpudr._estimators.proximity import ProximityEstimator, landmark_count
from gpudr._kernels.csr import CsrArray
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array, Device
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    generator,
)
from gpudr._tuning import runtime as tuning

T = TypeVar("T")
EigenSolver = Literal["auto", "arpack", "dense"]
NeighborsAlgorithm = Literal["auto", "brute", "kd_tree", "ball_tree"]


class Isomap(ProximityEstimator[IsomapModel]):
    """Classical scaling of the distances along a neighbour graph.

    Exact by default, in memory linear in the number of points.

    Parameters
    ----------
    n_neighbors : int or None, default=5
        Neighbours of each point. Among distances that are equal to the input's rounding, the
        lower index wins. None if `radius` is given, or to use every stored edge of a sparse graph.
    radius : float or None, default=None
        Join all points within this distance instead.
    n_components : int, default=2
        The number of dimensions of the map.
    eigen_solver, tol, max_iter, neighbors_algorithm
        Checked as in scikit-learn, and otherwise ignored: the result is always converged.
    path_method : {"auto", "relax", "D", "FW"}, default="auto"
        Multi-source relaxation, Dijkstra or Floyd-Warshall. All give the same distances.
    n_jobs : int or None, default=None
        Threads. None is every core that the process may use.
    metric : str or callable, default="minkowski"
        See `pairwise_distances`. "precomputed" takes a table as `MDS` does, with infinity for no
        edge; or a graph (sparse, networkx, or a list of some pairs) of the candidate edges.
    p : float, default=2
        The order of the Minkowski metric.
    metric_params : dict or None, default=None
        The metric's own parameters.
    n_landmarks : int or None, default=None
        Approximate, in time linear in n, from the geodesics of so many points.
    disconnected : {"connect", "raise"}, default="connect"
        Join a split graph by a minimum spanning tree, with a warning, or refuse it. The same
        holds for a new point with no neighbour within `radius`.
    prune_shortcuts : bool, default=False
        Drop the edges that cut across the sheet, as noise and stray points make them: those
        whose ends share few neighbours and are otherwise many hops apart. The graph stays whole.
        Noise needs 8 neighbours or more, and a closed curve may be cut where it is thin.
        `transform` likewise drops the neighbours that are many hops from a new point's nearest.
    random_state : int, RandomState or None, default=None
        Chooses the landmarks and the eigensolver's start. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,)
    dist_matrix_ : array of shape (n_samples, n_samples)
        The geodesics, computed when first read.
    graph_ : scipy.sparse.csr_array of shape (n_samples, n_samples)
        A copy of the undirected graph that was used, after joining and pruning. A stored zero is
        an edge.
    sample_names_ : array of shape (n_samples,)
        Only if the rows of `X` had names.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        Only if `X` had columns named by strings.
    backend_ : str
        What the fit ran on.

    References
    ----------
    - Tenenbaum, de Silva and Langford (2000). A global geometric framework for nonlinear
      dimensionality reduction. Science 290.
    - de Silva and Tenenbaum (2004). Sparse multidimensional scaling using landmark points.
    - Balasubramanian and Schwartz (2002). The Isomap algorithm and topological stability.
      Science 295.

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
        eigen_solver: EigenSolver = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: PathMethod = "auto",
        neighbors_algorithm: NeighborsAlgorithm = "auto",
        n_jobs: int | None = None,
        metric: MetricName = "minkowski",
        p: float = 2,
        metric_params: MetricParams | None = None,
        n_landmarks: int | None = None,
        disconnected: Disconnected = "connect",
        prune_shortcuts: bool = False,
        random_state: RandomState = None,
        backend: Backend | None = None,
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
        self.prune_shortcuts = prune_shortcuts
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
        check_choice("eigen_solver", self.eigen_solver, get_args(EigenSolver))
        check_real("tol", self.tol)
        check_integer("max_iter", self.max_iter, optional=True)
        check_choice("path_method", self.path_method, get_args(PathMethod))
        check_choice("neighbors_algorithm", self.neighbors_algorithm, get_args(NeighborsAlgorithm))
        check_real("p", self.p, 1)
        check_choice("disconnected", self.disconnected, get_args(Disconnected))
        check_flag("prune_shortcuts", self.prune_shortcuts)

    def _neighbor_rule(self, given: DistanceInput) -> NeighborRule:
        k = self.n_neighbors
        if k is None and self.radius is None:
            if not given.is_graph:
                raise ValueError("Neither n_neighbors nor radius is provided. Give one of them.")
            return NeighborRule(None, math.inf, self.disconnected)
        if k is not None and not given.is_graph:
            require_fewer(k, given.n)
        return NeighborRule(k, self.radius, self.disconnected)

    @public_call
    def fit(self, X: Data, y: object = None) -> Self:
        """Embed `X`.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or a precomputed matrix
        y : ignored

        Returns
        -------
        self
        """
        self._check_parameters()
        params = with_order(self.metric, self.p, self.metric_params)
        given = read_distance_input(X, self.metric, params, graph=True)
        rule = self._neighbor_rule(given)
        n_landmarks = landmark_count(self.n_landmarks, given.n, self.n_components)
        rng = generator(self.random_state)
        with self._job(given.data, given.work(tuning.GEODESIC_WORK)) as device:
            model, scaling = fit_isomap(
                given,
                rule,
                self.prune_shortcuts,
                self.n_components,
                n_landmarks,
                self.path_method,
                rng,
                device,
            )
            self._commit_embedding(
                given,
                device,
                model,
                scaling.embedding,
                eigenvalues_=given.data.restore(scaling.eigenvalues),
                _table=None,  # the graph is all that is needed of it
            )
        return self

    def transform(self, X: Data) -> Array:
        """Place new points by their geodesics, which enter the graph at their neighbours.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)
            After a precomputed fit, the distances to the fitted points, (n_queries, n_samples).
            They may be sparse. A fitted graph, or named rows of it, comes back as `embedding_`.

        Returns
        -------
        array of shape (n_queries, n_components)
        """
        return self._transform(X, absent="inf")

    def _read_new_rows(self, X: Data, absent: Absent) -> Input:
        data = super()._read_new_rows(X, absent)
        if self._model.points or not data.sparse:
            return data
        return edges_into(self._model.graph, self._point_labels(), data, X)

    def reconstruction_error(self) -> float:
        """How far the map's inner products are from those of the geodesics, as in scikit-learn.

        Returns
        -------
        float
            ``|K(D) - K(D_fit)| / n``. With landmarks, over the pairs of landmarks.
        """
        return self._measure(residuals.reconstruction_error)

    def residual_variance(self) -> Array:
        """1 - r² of geodesic against embedded distance. With landmarks, over their own pairs.

        Returns
        -------
        array of shape (n_components,)
            For the first 1, 2, ... dimensions.
        """
        values = self._measure(residuals.residual_variance)
        return self._input.restore(values)

    @property
    def dist_matrix_(self) -> Array:
        self._check_fitted()
        return self._square("dist_matrix_", self._model.geodesics)

    @property
    def graph_(self) -> CsrArray:
        self._check_fitted()
        return self._model.graph.astype(self._input.dtype, copy=True)

    def _distances(self, device: Device) -> DistanceSource:
        # For a sample of rows, which a plan for all sources would not repay.
        graph = self._model.graph
        n_sources = max(tuning.SAMPLED_DISTANCES // graph.shape[0], tuning.SAMPLED_SOURCES)
        return Geodesics(graph, "auto", min(n_sources, graph.shape[0]), device)

    @public_call
    def _measure(self, measure: Callable[[Passes, Array], T]) -> T:
        self._check_fitted()
        with self._job(self._input, len(self._embedding) ** 2 * tuning.GEODESIC_WORK) as device:
            return self._model.measure(measure, self._embedding, device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
