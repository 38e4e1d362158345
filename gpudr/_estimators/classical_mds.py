from dataclasses import replace
from typing import Self, get_args

from gpudr._algorithms.classical.corrections import Correction, additive_constant
from gpudr._algorithms.classical.euclidean import EuclideanModel, fit_euclidean
from gpudr._algorithms.classical.fit import ClassicalModel, fit_classical
from gpudr._algorithms.pairwise.input import read_distance_input
from gpudr._algorithms.pairwise.metrics import MetricName, MetricParams
from gpudr._algorithms.pca.solvers import pca_work
from gpudr._estimators.proximity import ProximityEstimator, landmark_count
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.parameters import RandomState, check_choice, check_integer, generator
from gpudr._tuning import runtime as tuning


class ClassicalMDS(ProximityEstimator[EuclideanModel | ClassicalModel]):
    """Classical multidimensional scaling, or principal coordinates analysis.

    Euclidean points go through PCA. Other distances are visited in blocks, and only the
    leading eigenpairs are found.

    Parameters
    ----------
    n_components : int or None, default=2
        The number of dimensions of the map. An axis whose eigenvalue is not positive is zero.
        None keeps every positive axis, at a cost of n³ unless the points are Euclidean.
    metric : str or callable, default="euclidean"
        See `pairwise_distances`. "precomputed" takes a square matrix, one triangle of it, a
        condensed vector, or a labelled table or list of pairs.
    metric_params : dict or None, default=None
        The metric's own parameters.
    correction : {"lingoes", "cailliez"} or None, default=None
        Make the distances Euclidean with the least constant c, as ``sqrt(d² + 2c)`` or ``d + c``.
    n_landmarks : int or None, default=None
        Approximate, in time linear in n, from the distances to so many points.
    random_state : int, RandomState or None, default=None
        Chooses the landmarks and the eigensolver's start. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,)
    explained_variance_ratio_ : array of shape (n_components,)
        Each eigenvalue over the trace; with landmarks, in their own table.
    additive_constant_ : float
        The correction's c, or 0.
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
    - Torgerson (1958). Theory and Methods of Scaling. Wiley.
    - Gower (1968). Adding a point to vector diagrams in multivariate analysis. Biometrika 55.
    - Lingoes (1971), Psychometrika 36, and Cailliez (1983), Psychometrika 48: the corrections.
    - de Silva and Tenenbaum (2004). Sparse multidimensional scaling using landmark points.

    Examples
    --------
    >>> from gpudr import ClassicalMDS
    >>> ClassicalMDS(metric="precomputed").fit([3, 4, 5]).eigenvalues_.round(3)
    array([12.964,  3.703])
    """

    def __init__(
        self,
        n_components: int | None = 2,
        *,
        metric: MetricName = "euclidean",
        metric_params: MetricParams | None = None,
        correction: Correction | None = None,
        n_landmarks: int | None = None,
        random_state: RandomState = None,
        backend: Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.correction = correction
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.backend = backend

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
        k = self.n_components
        check_integer("n_components", k, optional=True)
        check_choice("correction", self.correction, (None, *get_args(Correction)))
        given = read_distance_input(X, self.metric, self.metric_params)
        data = given.data
        rng = generator(self.random_state)
        if k is None and self.n_landmarks is not None:
            raise ValueError("With n_landmarks, n_components must be a number; got None.")
        n_landmarks = landmark_count(self.n_landmarks, given.n, k or 1)
        model: EuclideanModel | ClassicalModel
        is_euclidean = given.metric is not None and given.metric.is_euclidean
        work = given.work(tuning.CLASSICAL_WORK, n_landmarks)
        with self._job(data, pca_work(data) if is_euclidean else work, given.host_bound) as device:
            if is_euclidean:
                points = given.own_points()
                model, Y, eigenvalues, ratios = fit_euclidean(data, points, k, device, rng)
                constant = 0.0
            else:
                model, scaling = fit_classical(given, k, n_landmarks, self.correction, rng, device)
                Y, eigenvalues, ratios = scaling.embedding, scaling.eigenvalues, scaling.shares
                constant = additive_constant(scaling.gower.squares)
            self._commit_embedding(
                given,
                device,
                model,
                Y,
                eigenvalues_=data.restore(eigenvalues),
                explained_variance_ratio_=data.restore(ratios),
                additive_constant_=constant,
            )
        return self

    def transform(self, X: Data) -> Array:
        """Place new points by Gower's formula.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)
            After a precomputed fit, the distances to the fitted points, (n_queries, n_samples).

        Returns
        -------
        array of shape (n_queries, n_components)
        """
        return self._transform(X)

    @public_call
    def goodness_of_fit(self) -> tuple[float, float]:
        """R's two measures of how much of the spectrum the map keeps.

        Unless the points are Euclidean this needs the whole spectrum, at a cost of n³ (with
        landmarks, that of their own table).

        Returns
        -------
        tuple of two floats
            The kept eigenvalues over all absolute ones, and over the positive ones.
        """
        self._check_fitted()
        model = self._model
        if isinstance(model, EuclideanModel):
            return model.goodness_of_fit
        fit = model.goodness_of_fit
        if fit is None:
            with self._job(self._input, len(model.gower.weights) ** 3) as device:
                fit = model.measure_goodness_of_fit(self._distances(device))
            self._model = replace(model, goodness_of_fit=fit)
        return fit

    @property
    def dissimilarity_matrix_(self) -> Array:
        return self._dissimilarity_matrix()
