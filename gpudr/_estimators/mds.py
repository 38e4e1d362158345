from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpudr._algorithms.classical.scaling import require_embedding
from gpudr._algorithms.pairwise.input import read_distance_input
from gpudr._algorithms.stress.dissimilarities import Dissimilarities
from gpudr._algorithms.stress.fit import minimize_stress
from gpudr._algorithms.stress.ordinal import TIES, require_ordinal
from gpudr._algorithms.stress.out_of_sample import embed_new_points
from gpudr._algorithms.stress.solvers import SOLVERS
from gpudr._estimators.proximity import ProximityEstimator
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import HOST, Array
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.read import read, read_dense
from gpudr._runtime.memory import block_length
from gpudr._runtime.parameters import check_choice, check_flag, check_integer, check_real
from gpudr._runtime.warn import warn


class MDS(ProximityEstimator):
    """Multidimensional scaling by stress: metric, weighted, Sammon's or non-metric.

    Parameters
    ----------
    n_components : int, default=2
    metric_mds : bool, default=True
        If False, keep only the order of the distances. The map's root mean square distance is
        then about 1, as in scikit-learn.
    n_init : int, default=1
        Random starts, of which the best is kept. Only with ``init="random"``.
    init : {"classical_mds", "random"}, default="classical_mds"
    max_iter : int, default=300
    verbose : int, default=0
    eps : float, default=1e-6
        Stop when an iteration lowers the stress by less than this share of the sum of squared
        distances. Near a perfect fit, L-BFGS goes on while the stress still falls quickly.
    n_jobs : int or None, default=None
        Threads. None is every core that the process may use.
    random_state : int, RandomState or None, default=None
        For ``init="random"``.
    metric : str or callable, default="euclidean"
        See `pairwise_distances`. "precomputed" takes a square matrix, one triangle of it, a
        frame, or a condensed vector. NaN there is a missing pair, and a zero is a distance.
    metric_params : dict or None, default=None
    normalized_stress : bool or "auto", default="auto"
        Report Stress-1 instead of raw stress. "auto" does so for non-metric MDS.
    solver : {"lbfgs", "smacof"}, default="lbfgs"
        L-BFGS needs fewer passes; SMACOF gives scikit-learn's iterates. Stress never rises.
    weighting : "sammon" or None, default=None
        Weigh each pair by the inverse of its distance. `stress_` is then Sammon's error.
    ties : {"primary", "secondary"}, default="primary"
        In non-metric MDS, whether equal distances are free to differ, or should stay equal.
    backend : {"auto", "numpy", "cupy"} or None, default=None

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    stress_ : float
    stress_per_point_ : array of shape (n_samples,)
        Each point's part of `stress_`, in proportion to the raw stress of its pairs.
    n_iter_ : int
    dissimilarity_matrix_ : array of shape (n_samples, n_samples)
        Computed when first read. A precomputed one is the caller's own, and is not pickled.
    n_features_in_, feature_names_in_, backend_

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
        n_init: int = 1,
        init: str = "classical_mds",
        max_iter: int = 300,
        verbose: int = 0,
        eps: float = 1e-6,
        n_jobs: int | None = None,
        random_state: Any = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        normalized_stress: bool | str = "auto",
        solver: str = "lbfgs",
        weighting: str | None = None,
        ties: str = "primary",
        backend: str | None = None,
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
        self.weighting = weighting
        self.ties = ties
        self.backend = backend

    def _check_parameters(self) -> None:
        for name in ("n_components", "n_init", "max_iter"):
            check_integer(name, getattr(self, name))
        check_flag("metric_mds", self.metric_mds)
        check_choice("init", self.init, ("classical_mds", "random"))
        if not isinstance(self.verbose, bool):
            check_integer("verbose", self.verbose, 0)
        check_real("eps", self.eps)
        check_choice("normalized_stress", self.normalized_stress, ("auto", True, False))
        check_choice("solver", self.solver, tuple(SOLVERS))
        check_choice("weighting", self.weighting, (None, "sammon"))
        check_choice("ties", self.ties, TIES)
        if self.weighting and not self.metric_mds:
            raise ValueError(
                "weighting='sammon' uses the distances' sizes, so it needs metric_mds=True."
            )

    @public_call
    def fit(self, X: Any, y: Any = None, init: Any = None, weights: Any = None) -> Self:
        """Embed `X`, of shape (n_samples, n_features) or a precomputed matrix.

        `init`, of shape (n_samples, n_components), replaces the start. `weights` has one for
        each pair, in any form that a precomputed matrix may take; zero means missing.
        """
        self._check_parameters()
        given = read_distance_input(X, self.metric, self.metric_params)
        data = given.data
        if not self.metric_mds:
            require_ordinal(given.n)
        normalized = (
            not self.metric_mds if self.normalized_stress == "auto" else self.normalized_stress
        )
        with self._job(data, given.n**2 * (300 + given.pair_cost)) as device:
            source, model, cache = self._source(given, device, missing=True)
            targets = Dissimilarities(
                source,
                given.weights(weights, device),
                sammon=self.weighting == "sammon",
                wide=not self.metric_mds,  # or the rounding of sums would break ties
            )
            solution = minimize_stress(
                targets,
                self.n_components,
                self._starts(given.n, init, targets.extent * targets.unit),
                ties=None if self.metric_mds else self.ties,
                normalized=bool(normalized),
                solver=self.solver,
                max_iter=self.max_iter,
                eps=self.eps,
                verbose=self.verbose,
            )
            if not solution.converged:
                warn(
                    f"Stress was still falling after max_iter={self.max_iter} iterations. "
                    "Raise max_iter or eps.",
                    ConvergenceWarning,
                )
            self._commit_embedding(
                X,
                given,
                device,
                solution.embedding,
                model | {"placing": solution.placing},
                cache,
                stress_=solution.stress,
                stress_per_point_=data.restore(solution.per_point),
                n_iter_=solution.iterations,
            )
        return self

    def _starts(self, n: int, init: Any, extent: float) -> Iterable[Array] | None:
        shape = n, self.n_components
        if init is None:
            rng = check_random_state(self.random_state)
            random = (extent * rng.uniform(size=shape) for _ in range(self.n_init))
            return random if self.init == "random" else None
        start = read_dense(init, "init")
        if start.shape != shape:
            raise ValueError(
                f"init must have shape (n_samples, n_components) = {shape}; got {start.shape}."
            )
        if self.n_init != 1:
            warn(
                f"Explicit initial positions passed: performing one start instead of {self.n_init}."
            )
        return [HOST.asarray(start.values, np.float64)]

    def fit_transform(self, X: Any, y: Any = None, init: Any = None, weights: Any = None) -> Array:
        """Fit, and return `embedding_`."""
        self.fit(X, init=init, weights=weights)
        return self._output(self._kind, read(self.embedding_).values)

    @public_call
    def transform(self, X: Any) -> Array:
        """Place each new point where its own stress against the fitted map is least.

        After a precomputed fit, `X` holds distances to the fitted points, (n_queries, n_samples),
        with NaN for those that are unknown.
        """
        data, model = self._read_new_rows(X, missing=True), self._model
        shape = data.shape[0], self._n_features_out
        with self._job(data, shape[0] * self._n * 500) as device:
            crossing = self._crossing(data, model["metric"] and self._points(device), device)
            Y = device.asarray(model["embedding"])

            def block(rows: slice) -> Array:
                return embed_new_points(crossing.rows(rows), Y, device, **model["placing"])

            # The moments of the map's points, and each new point's Hessians.
            require_embedding(self._n, shape[1], 3 * shape[1], device)
            length = block_length(device, 32 * (self._n + 2 * shape[1] ** 2), 1 << 21)
            return self._output(
                data, stack_blocks(block, shape, np.float64, length, device, "transform")
            )

    @property
    def dissimilarity_matrix_(self) -> Array:
        return self._dissimilarities()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.pairwise
        return tags


def smacof(
    dissimilarities: Any,
    *,
    metric: bool = True,
    n_components: int = 2,
    init: Any = None,
    n_init: int = 1,
    n_jobs: int | None = None,
    max_iter: int = 300,
    verbose: int = 0,
    eps: float = 1e-6,
    random_state: Any = None,
    return_n_iter: bool = False,
    normalized_stress: bool | str = "auto",
    backend: str | None = None,
) -> tuple[Any, ...]:
    """Minimise stress by majorisation, with scikit-learn's signature and iterates.

    The arguments are those of `MDS`, with `metric` for its `metric_mds`. The start is random
    unless `init` is given, whose width then replaces `n_components`. Ties are secondary.

    Returns
    -------
    embedding : array of shape (n_samples, n_components)
    stress : float
    n_iter : int, only with `return_n_iter`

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
