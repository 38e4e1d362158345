from typing import Any, Literal, Self, get_args

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from gpudr._algorithms.graph.geodesics import Geodesics
from gpudr._algorithms.graph.input import edges_into, is_shortest_path, read_distances_or_graph
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.metrics import MetricName, MetricParams
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.stress.descents import Init, StressOptions
from gpudr._algorithms.stress.dissimilarities import Weighting
from gpudr._algorithms.stress.fit import fit_stress
from gpudr._algorithms.stress.out_of_sample import StressModel
from gpudr._algorithms.stress.solvers import SolverName
from gpudr._algorithms.stress.transformations.monotone import TieRule
from gpudr._algorithms.stress.transformations.select import (
    TransformationName,
    select_transformation,
)
from gpudr._algorithms.tables.labelled import read_new_rows
from gpudr._algorithms.tables.validation import Absent
from gpudr._estimators.proximity import ProximityEstimator, landmark_count
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import HOST, Array, Device
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.read import read_dense
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_integer,
    check_real,
)
from gpudr._runtime.warn import warn
from gpudr._tuning import runtime as tuning


class MDS(ProximityEstimator[StressModel]):
    """Multidimensional scaling by stress: metric, weighted or non-metric, of points or a graph.

    Parameters
    ----------
    n_components : int, default=2
        The number of dimensions of the map.
    metric_mds : bool, default=True
        If False, keep only the order of the distances. The map's root mean square distance is
        then about 1, as in scikit-learn.
    n_init : int or "auto", default="auto"
        "auto" searches for the lowest minimum, among the classical start and annealed ones. 1 is
        one descent, and k adds k - 1 annealed starts, or with ``init="random"`` takes k random
        ones. "auto" is 1 with that, with a given start, with SMACOF, if `max_iter` is under 30,
        or with over 7 components, where local minima are rare.
    init : {"classical_mds", "random"}, default="classical_mds"
        The start.
    max_iter : int, default=300
        The most iterations of one descent.
    verbose : int, default=0
        1 prints how each descent ends, and 2 the stress of each iteration too.
    eps : float, default=1e-6
        Stop when an iteration lowers the stress by less than this share of the sum of squared
        distances. Near a perfect fit, L-BFGS goes on while the stress still falls quickly.
    n_jobs : int or None, default=None
        Threads. None is every core that the process may use.
    random_state : int, RandomState or None, default=None
        For random starts and landmarks. Unless ``init="random"``, None is a fixed seed.
    metric : str or callable, default="euclidean"
        See `pairwise_distances`. "precomputed" takes a square matrix, one triangle of it, a
        condensed vector, or a labelled table or list of pairs. NaN there is a missing pair, and
        a zero is a distance. "shortest_path" takes a connected graph, as `shortest_path` does,
        and fits the lengths of its paths, which may use an edge either way.
    metric_params : dict or None, default=None
        The metric's own parameters.
    normalized_stress : bool or "auto", default="auto"
        Report Stress-1 instead of raw stress. "auto" does so if a transformation is fitted.
    solver : {"lbfgs", "smacof"}, default="lbfgs"
        L-BFGS needs fewer passes; SMACOF gives scikit-learn's iterates. Stress never rises.
    transformation : {"ratio", "interval", "spline"}, default="ratio"
        The map's distances should be δ, a + bδ, or a rising quadratic spline of δ with two inner
        knots at quantiles. A fitted curve is never negative, and keeps the mean square of δ.
    weighting : {"sammon", "elastic"} or None, default=None
        Weigh each pair by 1 / δ, when `stress_` is Sammon's error, or by 1 / δ², as in graph
        drawing. Duplicates get no weight.
    ties : {"primary", "secondary"}, default="primary"
        In non-metric MDS, whether equal distances are free to differ, or should stay equal.
    n_landmarks : int or None, default=None
        Fit so many random points, and place the rest as `transform` does: an approximation, in
        time linear in the points. `stress_` then covers only the pairs of landmarks.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        Centered and turned to its principal axes, unless a start was given or SMACOF used.
    stress_ : float
    stress_per_point_ : array of shape (n_samples,)
        Each point's part of `stress_`, in proportion to the raw stress of its pairs.
    n_iter_ : int
        Of the descent that won.
    dissimilarity_matrix_ : array of shape (n_samples, n_samples)
        Computed when first read. A precomputed one is the caller's own, and is not pickled.
    sample_names_ : array of shape (n_samples,)
        Only if the rows of `X` had names.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        Only if `X` had columns named by strings.
    backend_ : str
        What the fit ran on.

    References
    ----------
    - Kruskal (1964). Multidimensional scaling by optimizing goodness of fit to a nonmetric
      hypothesis. Psychometrika 29.
    - Sammon (1969). A nonlinear mapping for data structure analysis. IEEE Transactions on
      Computers C-18.
    - Ramsay (1988). Monotone regression splines in action. Statistical Science 3.
    - Zheng, Pawar and Goodman (2019). Graph drawing by stochastic gradient descent. IEEE
      Transactions on Visualization and Computer Graphics 25.
    - Borg and Groenen (1997). Modern Multidimensional Scaling. Springer.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import MDS
    >>> MDS().fit(load_iris().data).stress_ < 111.2
    True
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric_mds: bool = True,
        n_init: int | Literal["auto"] = "auto",
        init: Init = "classical_mds",
        max_iter: int = 300,
        verbose: int = 0,
        eps: float = 1e-6,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        metric: MetricName = "euclidean",
        metric_params: MetricParams | None = None,
        normalized_stress: bool | Literal["auto"] = "auto",
        solver: SolverName = "lbfgs",
        transformation: TransformationName = "ratio",
        weighting: Weighting = None,
        ties: TieRule = "primary",
        n_landmarks: int | None = None,
        backend: Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.metric_mds = metric_mds
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.verbose = verbose
        self.eps = eps
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.metric = metric
        self.metric_params = metric_params
        self.normalized_stress = normalized_stress
        self.solver = solver
        self.transformation = transformation
        self.weighting = weighting
        self.ties = ties
        self.n_landmarks = n_landmarks
        self.backend = backend

    def _check_parameters(self) -> None:
        check_integer("n_components", self.n_components)
        check_integer("max_iter", self.max_iter)
        if isinstance(self.n_init, str):
            check_choice("n_init", self.n_init, ("auto",))
        else:
            check_integer("n_init", self.n_init)
        if isinstance(self.metric, bool | np.bool_):
            raise ValueError(
                f"metric names the distance, as in scikit-learn 1.8. For metric={self.metric} of "
                f"older code, write metric_mds={self.metric}."
            )
        check_choice("init", self.init, get_args(Init))
        if not isinstance(self.verbose, bool):
            check_integer("verbose", self.verbose, 0)
        check_real("eps", self.eps)
        check_choice("normalized_stress", self.normalized_stress, ("auto", True, False))
        check_choice("solver", self.solver, get_args(SolverName))

    def _options(self, n: int) -> StressOptions:
        transformation = select_transformation(
            self.metric_mds, self.transformation, self.ties, self.weighting
        )
        normalized = self.normalized_stress
        return StressOptions(
            k=self.n_components,
            transformation=transformation,
            weighting=self.weighting,
            normalized=not transformation.keeps_units if normalized == "auto" else bool(normalized),
            init=self.init,
            n_init=self.n_init,
            n_landmarks=landmark_count(self.n_landmarks, n, self.n_components),
            random_state=self.random_state,
            solver=self.solver,
            max_iter=self.max_iter,
            eps=self.eps,
            verbose=self.verbose,
        )

    @public_call
    def fit(self, X: Data, y: object = None, init: Data = None, weights: Data = None) -> Self:
        """Embed `X`.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or a precomputed matrix
        y : ignored
        init : array of shape (n_samples, n_components) or None, default=None
            Replaces the start.
        weights : table or None, default=None
            One for each pair, in any form that a precomputed matrix may take. Zero, NaN or
            no entry is a missing pair.

        Returns
        -------
        self
        """
        self._check_parameters()
        given = read_distances_or_graph(X, self.metric, self.metric_params)
        options = self._options(given.n)
        if options.n_landmarks and weights is not None:
            raise ValueError("n_landmarks cannot be used with weights. Leave one of them out.")
        start = None if init is None else self._read_start(init, given)
        self._warn_of_one_start(start)
        work = given.work(tuning.STRESS_WORK, options.n_landmarks)
        if given.n < tuning.THREADED_STRESS_POINTS and given.pair_cost < tuning.STRESS_WORK:
            work = min(work, tuning.THREADED_WORK)
        with self._job(given.data, work) as device:
            model, solution = fit_stress(given, weights, start, options, device)
            if not solution.converged:
                warn(
                    f"Stress was still falling after max_iter={self.max_iter} iterations. "
                    "Raise max_iter or eps.",
                    ConvergenceWarning,
                )
            self._commit_embedding(
                given,
                device,
                model,
                model.embedding.copy(),
                stress_=solution.stress,
                stress_per_point_=given.data.restore(solution.per_point),
                n_iter_=solution.iterations,
            )
        return self

    def _warn_of_one_start(self, start: np.ndarray | None) -> None:
        instead = f"performing one start instead of {self.n_init}"
        if self.n_init in (1, "auto"):
            return
        if start is not None:
            warn(f"Explicit initial positions passed: {instead}.")
        elif self.solver == "smacof" and self.init != "random":
            warn(f"SMACOF takes more starts only with init='random': {instead}.")

    def _read_start(self, init: Data, given: DistanceInput) -> np.ndarray:
        start = read_dense(init, "init").matched_to(given.data.index)
        shape = given.n, self.n_components
        if start.shape != shape:
            raise ValueError(
                f"init must have shape (n_samples, n_components) = {shape}; got {start.shape}."
            )
        return HOST.asarray(start.values, np.float64)

    def fit_transform(
        self, X: Data, y: object = None, init: Data = None, weights: Data = None
    ) -> Array:
        """Fit, and return `embedding_`.

        Parameters
        ----------
        X, y, init, weights
            As in `fit`.

        Returns
        -------
        array of shape (n_samples, n_components)
        """
        return self.fit(X, init=init, weights=weights)._fitted_embedding()

    def transform(self, X: Data) -> Array:
        """Place each new point where its own stress against the fitted map is least.

        A point at distance zero from a fitted one takes its place, unless zero is a primary tie
        of a non-metric fit.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)
            After a precomputed fit, the distances to the fitted points, (n_queries, n_samples).
            NaN is an unknown distance. After that of a graph, the new vertices' edges to the
            fitted ones, in the same shape. The fitted graph, or named rows of it, comes back as
            `embedding_`.

        Returns
        -------
        array of shape (n_queries, n_components)
        """
        return self._transform(X, absent="nan")

    def _read_new_rows(self, X: Data, absent: Absent) -> Input:
        graph = self._model.graph
        if graph is None:
            return super()._read_new_rows(X, absent)
        labels = self._point_labels()
        data = read_new_rows(X, labels, "directed graph", graph)
        self._check_columns(data)
        return edges_into(graph, labels, data, X)

    @property
    def dissimilarity_matrix_(self) -> Array:
        self._check_fitted()
        if self._model.graph is None:
            return self._dissimilarity_matrix()
        return self._square("dissimilarity_matrix_", self._distances)

    def _distances(self, device: Device) -> DistanceSource:
        graph = self._model.graph
        if graph is None:
            return super()._distances(device)
        return Geodesics(graph, "auto", graph.shape[0], device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.pairwise
        tags.input_tags.pairwise |= is_shortest_path(self.metric)
        return tags


def smacof(
    dissimilarities: Data,
    *,
    metric: bool = True,
    n_components: int = 2,
    init: Data = None,
    n_init: int = 1,
    n_jobs: int | None = None,
    max_iter: int = 300,
    verbose: int = 0,
    eps: float = 1e-6,
    random_state: RandomState = None,
    return_n_iter: bool = False,
    normalized_stress: bool | Literal["auto"] = "auto",
    backend: Backend | None = None,
) -> tuple[Any, ...]:
    """Minimise stress by majorisation, with scikit-learn's signature and iterates.

    Parameters
    ----------
    dissimilarities : a precomputed matrix
    metric : bool, default=True
        `MDS`'s `metric_mds`. Ties are secondary.
    init : array of shape (n_samples, n_components) or None, default=None
        The start, whose width replaces `n_components`. None is random.
    return_n_iter : bool, default=False
    n_init : int, default=1
        Random starts, of which the best is kept.
    n_components, n_jobs, max_iter, verbose, eps, random_state, normalized_stress, backend
        As in `MDS`.

    Returns
    -------
    embedding : array of shape (n_samples, n_components)
    stress : float
    n_iter : int
        Only with `return_n_iter`.

    References
    ----------
    - de Leeuw (1977). Applications of convex analysis to multidimensional scaling.

    Examples
    --------
    >>> from gpudr import smacof
    >>> Y, stress = smacof([3, 4, 5], random_state=0)
    >>> Y.shape, stress < 1e-3
    ((3, 2), True)
    """
    mds = MDS(
        n_components if init is None else read_dense(init, "init").shape[1],
        metric_mds=metric,
        n_init=n_init,
        init="random",
        max_iter=max_iter,
        verbose=verbose,
        eps=eps,
        n_jobs=n_jobs,
        random_state=random_state,
        metric="precomputed",
        normalized_stress=normalized_stress,
        solver="smacof",
        ties="secondary",
        backend=backend,
    ).fit(dissimilarities, init=init)
    return (mds.embedding_, mds.stress_, mds.n_iter_)[: 3 if return_n_iter else 2]
