from typing import Any, Self

import numpy as np

from gpudr._algorithms.classical.corrections import CORRECTIONS, additive_constant
from gpudr._algorithms.classical.euclidean import euclidean_scaling
from gpudr._algorithms.classical.gower import Gower
from gpudr._algorithms.classical.landmarks import landmarks_at, scale_distances
from gpudr._algorithms.classical.lost_axes import explain_lost_axes
from gpudr._algorithms.classical.scaling import goodness_of_fit, require_embedding, whole_spectrum
from gpudr._algorithms.pairwise.input import read_distance_input
from gpudr._algorithms.pairwise.metrics import Metric
from gpudr._algorithms.pairwise.points import CrossDistances, PointDistances
from gpudr._algorithms.pca.projection import project
from gpudr._algorithms.pca.solvers import pca_work
from gpudr._estimators.base import unpacked
from gpudr._estimators.proximity import ProximityEstimator, landmark_count
from gpudr._runtime.blocks import stack_blocks
from gpudr._runtime.devices.device import Array, Device, device_of
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.parameters import check_choice, check_integer, generator


class ClassicalMDS(ProximityEstimator):
    """Classical multidimensional scaling, or principal coordinates analysis.

    Euclidean points go through PCA. Other distances are visited in blocks, and only the
    leading eigenpairs are found.

    Parameters
    ----------
    n_components : int, default=2
        An axis whose eigenvalue is not positive is zero.
    metric : str or callable, default="euclidean"
        See `pairwise_distances`. "precomputed" takes a square matrix, one triangle of it, a
        frame, or a condensed vector.
    metric_params : dict or None, default=None
    correction : {"lingoes", "cailliez"} or None, default=None
        Make the distances Euclidean with the least constant c, as ``sqrt(d² + 2c)`` or ``d + c``.
    n_landmarks : int or None, default=None
        Approximate, in time linear in n, from the distances to so many points.
    random_state : int, RandomState or None, default=None
        Chooses the landmarks and the eigensolver's start. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None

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
    n_features_in_, feature_names_in_, backend_

    Examples
    --------
    >>> from gpudr import ClassicalMDS
    >>> ClassicalMDS(metric="precomputed").fit([3, 4, 5]).eigenvalues_.round(3)
    array([12.964,  3.703])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        correction: str | None = None,
        n_landmarks: int | None = None,
        random_state: Any = None,
        backend: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.correction = correction
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.backend = backend

    @public_call
    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed `X`, of shape (n_samples, n_features) or a precomputed matrix."""
        k = self.n_components
        check_integer("n_components", k)
        check_choice("correction", self.correction, CORRECTIONS)
        given, rng = (
            read_distance_input(X, self.metric, self.metric_params),
            generator(self.random_state),
        )
        data, n = given.data, given.n
        count = landmark_count(self.n_landmarks, n, k)
        euclidean = given.metric == Metric("euclidean")
        operations = pca_work(data) if euclidean else n * (count or n) * (30 + given.pair_cost)
        with self._job(data, operations, given.host_bound) as device:
            source, model, cache = self._source(given, device)
            if euclidean:
                require_embedding(n, k, 3, device)
                Y, values, shares, model["linear"] = euclidean_scaling(data, k, device, rng)
                constant, model["fit"] = 0.0, (float(shares.sum()) if shares.any() else 1.0,) * 2
            else:
                scaling, landmarks = scale_distances(source, k, count, self.correction, rng)
                scaling = explain_lost_axes(scaling, source, given.points)
                Y, values, shares = scaling.embedding, scaling.eigenvalues, scaling.shares
                constant = additive_constant(scaling.gower.squares)
                spectrum = scaling.spectrum
                model["fit"] = None if spectrum is None else goodness_of_fit(spectrum, k)
                model["gower"], model["shares"] = scaling.gower.state(), shares
                model["landmarks"] = landmarks.index if landmarks else None
            self._commit_embedding(
                X,
                given,
                device,
                Y,
                model,
                cache,
                eigenvalues_=data.restore(values),
                explained_variance_ratio_=data.restore(shares),
                additive_constant_=constant,
            )
        return self

    @public_call
    def transform(self, X: Any) -> Array:
        """Place new points by Gower's formula.

        After a precomputed fit, `X` holds distances to the fitted points, (n_queries, n_samples).
        """
        data, model = self._read_new_rows(X), self._model
        (m, d), k = data.shape, self._n_features_out
        if "linear" in model:
            with self._job(data, pca_work(data, k), data.sparse) as device:
                return self._output(data, project(data, device=device, **model["linear"]))
        with self._job(data, m * len(model["gower"]["weights"]) * (10 + d)) as device:
            gower, index = Gower.from_state(model["gower"], device), model["landmarks"]
            dtype = np.dtype(np.float64 if gower.in_float64 else model["dtype"])
            anchors = self._anchors(dtype, device)
            crossing = CrossDistances(
                data.values, anchors.cloud if anchors else None, dtype, device
            )

            def block(rows: slice) -> Array:
                distances = crossing.rows(rows)
                if model["metric"] is None and index is not None:
                    distances = device.take(distances, index, axis=1)
                return gower.part(distances, gower.weights, device) + gower.offset

            return self._output(
                data, stack_blocks(block, (m, k), np.float64, crossing.height, device, "transform")
            )

    @public_call
    def goodness_of_fit(self) -> tuple[float, float]:
        """R's two ratios: the kept eigenvalues over all absolute ones, and over the positive ones.

        Unless the points are Euclidean this needs the whole spectrum, at a cost of n³ (with
        landmarks, that of their own table).
        """
        kind, model = self._kind, self._model
        if model["fit"] is None:
            index = model["landmarks"]
            with self._job(kind, len(model["gower"]["weights"]) ** 3) as device:
                source = self._fitted_source(device)
                if index is not None:
                    source = landmarks_at(source, index).table()
                spectrum = whole_spectrum(source, Gower.from_state(model["gower"], device).squares)
            shares = spectrum[: len(model["shares"])] / (spectrum.sum() or 1.0)
            if not np.allclose(shares, model["shares"][: len(shares)], rtol=1e-3, atol=1e-6):
                raise ValueError("The precomputed matrix has changed since the fit. Fit again.")
            model["fit"] = goodness_of_fit(spectrum, self._n_features_out)
        return model["fit"]

    @property
    def dissimilarity_matrix_(self) -> Array:
        return self._dissimilarities()

    def _anchors(self, dtype: np.dtype, device: Device) -> PointDistances | None:
        """The points that Gower's formula measures from."""
        model = self._model
        if model["metric"] is None:
            return None
        if model["landmarks"] is None and dtype == model["dtype"]:
            return self._points(device)

        def build() -> PointDistances:
            X, index = unpacked(model["points"]), model["landmarks"]
            X = X if index is None else device_of(X).take(X, index)
            return PointDistances(X, Metric(**model["metric"]), dtype, device)

        return self._cached("anchors", device, build)
