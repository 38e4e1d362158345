from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from gpudr._algorithms.pca import incremental
from gpudr._algorithms.pca.centering import ShiftedData, device_for
from gpudr._algorithms.pca.graded import finest
from gpudr._algorithms.pca.model import PCAModel
from gpudr._algorithms.pca.probabilistic import ProbabilisticPCA
from gpudr._algorithms.pca.projection import Origin, project
from gpudr._algorithms.pca.result import PrincipalAxes, kept_components
from gpudr._algorithms.pca.solvers import pca_work, principal_axes, summarize
from gpudr._estimators.base import Estimator
from gpudr._runtime.config import Backend
from gpudr._runtime.dask.arrays import map_rows, reduce_rows
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.read import Data, Input, read, read_points
from gpudr._runtime.job import job
from gpudr._runtime.memory import require
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    seed_of,
)


class PCA(Estimator[PCAModel]):
    """Principal component analysis, exact for data of every shape.

    Takes dense, sparse, memory-mapped and Dask arrays, and never copies one whole unless most
    of its components are wanted.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count; the share of variance to exceed, between 0 and 1; Minka's estimate; or all.
    whiten : bool, default=False
        Scale each score to variance 1. An axis with no variance scores 0.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer
        Checked as in scikit-learn, and otherwise ignored: the input is never changed, and
        the result is always converged.
    random_state : int, RandomState or None, default=None
        Starts the iterative solver of large data. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of (n_components,)
    unexplained_variance_ratio_ : float
        1 minus the kept share of the variance.
    mean_ : array of shape (n_features,)
    noise_variance_ : float
    n_components_, n_samples_ : int
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        Only if `X` had columns named by strings.
    backend_ : str
        What the fit ran on.

    References
    ----------
    - Tipping and Bishop (1999). Probabilistic principal component analysis. Journal of the Royal
      Statistical Society B 61.
    - Minka (2000). Automatic choice of dimensionality for PCA. NIPS 13.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpudr import PCA
    >>> pca = PCA(3).fit(load_iris().data)
    >>> print(f"{pca.unexplained_variance_ratio_:.4%}")
    0.5212%
    """

    components_: Array
    explained_variance_: Array
    singular_values_: Array
    mean_: Array
    noise_variance_: float
    n_samples_: int

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: RandomState = None,
        backend: Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.backend = backend

    def _needed_axes(self, n: float, d: int) -> int:
        """Check the parameters, and say how many axes they need."""
        check_flag("copy", self.copy)
        check_flag("whiten", self.whiten)
        solvers = "auto", "full", "covariance_eigh", "arpack", "randomized"
        check_choice("svd_solver", self.svd_solver, solvers)
        check_real("tol", self.tol)
        if self.iterated_power != "auto":
            check_integer("iterated_power", self.iterated_power, 0)
        check_integer("n_oversamples", self.n_oversamples)
        normalizers = "auto", "QR", "LU", "none"
        check_choice("power_iteration_normalizer", self.power_iteration_normalizer, normalizers)
        wanted: Any = self.n_components
        most = int(min(n, d))
        if wanted == "mle" and n < d:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
        if (
            isinstance(wanted, Integral)
            and not isinstance(wanted, bool)
            and 0 <= int(wanted) <= most
        ):
            return int(wanted)
        if (
            wanted is None
            or wanted == "mle"
            or (isinstance(wanted, Real) and 0 < float(wanted) < 1)
        ):
            return most
        raise ValueError(
            f"n_components={wanted!r} must be between 0 and min(n_samples, n_features)={most}, "
            "a share of the variance strictly between 0 and 1, 'mle' or None."
        )

    @public_call
    def fit(self, X: Data, y: object = None) -> Self:
        """Find the principal axes of `X`, of shape (n_samples, n_features)."""
        self._fit(X, read_points(X, min_rows=2, lazy=True))
        return self

    @public_call
    def fit_transform(self, X: Data, y: object = None) -> Array:
        """Fit, and return what `transform` would."""
        data = read_points(X, min_rows=2, lazy=True)
        fitted = object.__new__(type(self))  # so that an interrupt leaves this one as it was
        fitted.__dict__ = dict(vars(self))
        scores = fitted._fit(X, data, scoring=True)
        self.__dict__ = fitted.__dict__
        return scores

    def _fit(self, X: Data, data: Input, scoring: bool = False) -> Array | None:
        if data.lazy:
            self._add_rows(X, data, None, whole=True)
            return self._transform(data) if scoring else None
        k, seed = self._needed_axes(*data.shape), seed_of(self.random_state)
        with self._job(data, pca_work(data), data.sparse) as device:
            self._finish(X, data, device, principal_axes(data, k, device, seed))
            if not scoring:
                return None
            with np.errstate(over="ignore"):
                scores = project(data, *self._linear(self.whiten), device, checked=True)
                return self._output(data, scores)

    @public_call
    def partial_fit(self, X: Data, y: object = None) -> Self:
        """Add rows. The result equals one `fit` on all rows so far, whatever the batches.

        Until there are `n_components` rows, there are as many components as rows.
        """
        if not hasattr(self, "components_"):
            self._add_rows(X, read_points(X, lazy=True), None)
            return self
        data = self._read_new(X, lazy=True)
        if self._model.summary is None:
            raise ValueError(
                "This fit of wide, large or sparse data found only the leading axes, so rows "
                "cannot be added to it. Use partial_fit for the first rows too."
            )
        names = {key: value for key, value in vars(self).items() if key == "feature_names_in_"}
        self._add_rows(X, data, incremental.as_summary(self._model.summary), **names)
        return self

    def _add_rows(
        self, X: Data, data: Input, before: Any, whole: bool = False, **names: Any
    ) -> None:
        d = data.shape[1]
        self._needed_axes(np.inf, d)
        of_rows: Callable[[Input], Any] = partial(summarize, backend=self.backend)
        added = reduce_rows(data, of_rows, incremental.merge) if data.lazy else of_rows(data)
        with self._job(data, 10 * d**3) as device:
            summary: Any = incremental.merge(before, added)
            if whole:
                self._needed_axes(summary.n, d)
            self._finish(X, data, device, incremental.axes_of(summary, device), **names)

    def _finish(
        self, X: Data, data: Input, device: Device, axes: PrincipalAxes, **names: Any
    ) -> None:
        kept = kept_components(axes, self.n_components, data.dtype)
        with np.errstate(over="ignore"):
            self._commit(
                X,
                data,
                device,
                PCAModel.of(axes, kept, data.dtype),
                components_=data.restore(to_host(kept.vectors).T.copy()),
                explained_variance_=data.restore(kept.deviations**2),
                explained_variance_ratio_=data.restore(kept.shares),
                unexplained_variance_ratio_=kept.unexplained_share,
                singular_values_=data.restore(kept.singular),
                noise_variance_=data.dtype.type(np.square(kept.noise_deviation)),
                mean_=data.restore(axes.mean(data.dtype)[0]),
                n_components_=len(kept.singular),
                n_samples_=axes.n,
                **names,
            )

    @public_call
    def transform(self, X: Data) -> Array:
        """The scores of `X`. Those of a Dask array are lazy."""
        return self._transform(self._read_new(X, lazy=True))

    def _transform(self, data: Input) -> Array:
        scores = partial(_scores, self.backend, *self._linear(self.whiten))
        if data.lazy:
            return map_rows(data, scores, self._n_features_out)
        return self._output(data, scores(data))

    def _linear(self, whiten: bool) -> tuple[Origin, np.ndarray]:
        """From the public attributes where it can be, so that a flipped component takes effect."""
        model = self._model
        if model.graded:
            origin, W = model.graded.origin, model.graded.W
        else:
            origin = Origin(HOST.asarray(self.mean_), model.mean_error, model.column_std)
            W = _host(self.components_).T
        if whiten:
            deviations = self._deviations()
            W = W / np.where(deviations > 0, deviations, np.inf)
        return origin, W

    @public_call
    def inverse_transform(self, X: Data) -> Array:
        """The points, in the original space, that have the scores `X`."""
        self._check_fitted()
        data, k = read(X), self.components_.shape[0]
        if len(data.shape) != 2 or data.shape[1] != k:
            raise ValueError(
                f"X must have one column for each of {k} components; got shape {data.shape}."
            )
        data.check_finite()
        W = _host(self.components_)
        if self.whiten:
            W = W * self._deviations()[:, None]
        with self._job(data, data.shape[0] * W.shape[1] * (2 + k / 16)) as device:
            device = device_for(finest(self._model.column_std), data.dtype, device)
            Z = ShiftedData(data.values, np.zeros(k), 1.0, data.dtype, device)
            return data.restore(Z.affine(W, self.mean_))

    def get_covariance(self) -> Array:
        """The covariance of the probabilistic PCA model, (n_features, n_features)."""
        return self._square(ProbabilisticPCA.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, or its pseudo-inverse if it is singular."""
        return self._square(ProbabilisticPCA.precision)

    @public_call
    def score_samples(self, X: Data) -> Array:
        """The log-likelihood of each row under the probabilistic PCA model."""
        data = self._read_new(X)
        data.check_finite()
        with self._job(data, data.shape[0] * data.shape[1] * (10 + self._n_features_out)) as device:
            origin = self._linear(whiten=False)[0]
            shift = np.zeros_like(origin.mean) if data.sparse else origin.mean
            rest = device.asarray((origin.mean - shift) + origin.mean_error)
            Z = ShiftedData(data.values, shift, 1.0, data.dtype, device)
            return data.restore(self._gaussian(device).log_density(Z, rest, origin.tail))

    def score(self, X: Data, y: object = None) -> float:
        """The mean of `score_samples`."""
        return float(_host(self.score_samples(X)).mean())

    def _deviations(self) -> np.ndarray:
        if self._model.graded:
            return self._model.graded.std
        # From singular values, whose squares could leave float32's range.
        return _host(self.singular_values_) / np.sqrt(max(self.n_samples_ - 1, 1))

    def _gaussian(self, device: Device) -> ProbabilisticPCA:
        axes = device.asarray(self._linear(whiten=False)[1])
        return ProbabilisticPCA(axes, self._deviations(), float(self.noise_variance_), device)

    @public_call
    def _square(self, matrix: Callable[[ProbabilisticPCA], Array]) -> Array:
        self._check_fitted()
        kind, d = self._input, self.n_features_in_
        with self._job(kind, 0) as device:
            require(24 * d * d, device, f"A matrix of {d:,} features", "Use score_samples")
            return kind.restore(matrix(self._gaussian(device)))

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0]


def _host(array: Array) -> np.ndarray:
    return HOST.asarray(array, np.float64)


@public_call
def _scores(backend: Backend | None, origin: Origin, W: np.ndarray, data: Input) -> Array:
    k = W.shape[1]
    with job(
        backend, data.device, pca_work(data, k), host_bound=data.sparse, dtype=data.dtype
    ) as device:
        return data.restore(project(data, origin, W, device))
