from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Literal, Self, cast, get_args

import numpy as np

from gpudr._algorithms.pca import incremental
from gpudr._algorithms.pca.model import PCAMap, PCAModel, transform_rows
from gpudr._algorithms.pca.probabilistic import ProbabilisticPCA
from gpudr._algorithms.pca.projection import project
from gpudr._algorithms.pca.result import NComponents, PrincipalAxes, select_components
from gpudr._algorithms.pca.solvers import pca_work, principal_axes, summarize, summary_axes
from gpudr._algorithms.pca.summaries import Summary
from gpudr._estimators.base import Estimator
from gpudr._runtime.config import Backend
from gpudr._runtime.dask.arrays import map_rows, reduce_rows
from gpudr._runtime.devices.device import HOST, Array, Device, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.read import read, read_points
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    seed_of,
)

SvdSolver = Literal["auto", "full", "covariance_eigh", "arpack", "randomized"]
Normalizer = Literal["auto", "QR", "LU", "none"]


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
    scale : bool, default=False
        Divide each column by its standard deviation (with n - 1, as R's ``prcomp`` does), which
        gives the axes of the correlation matrix. A constant column stays zero, and sparse data
        stays sparse. The components and variances are those of the scaled columns, whereas
        `mean_`, `inverse_transform`, `score` and `get_covariance` are in the data's own units.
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
    scale_ : array of shape (n_features,)
        Only with `scale`: each column's divisor, which is 1 for a constant one.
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
        n_components: NComponents = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        scale: bool = False,
        svd_solver: SvdSolver = "auto",
        tol: float = 0.0,
        iterated_power: int | Literal["auto"] = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: Normalizer = "auto",
        random_state: RandomState = None,
        backend: Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.scale = scale
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.backend = backend

    def _check_parameters(self, n: float, d: int) -> int:
        """Also say how many axes they need, of data with this shape."""
        check_flag("copy", self.copy)
        check_flag("whiten", self.whiten)
        check_flag("scale", self.scale)
        check_choice("svd_solver", self.svd_solver, get_args(SvdSolver))
        check_real("tol", self.tol)
        if self.iterated_power != "auto":
            check_integer("iterated_power", self.iterated_power, 0)
        check_integer("n_oversamples", self.n_oversamples)
        normalizers = get_args(Normalizer)
        check_choice("power_iteration_normalizer", self.power_iteration_normalizer, normalizers)
        wanted = self.n_components
        most = int(min(n, d))
        if wanted == "mle" and n < d:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
        in_range = isinstance(wanted, Real) and 0 <= float(wanted) <= most
        if in_range and isinstance(wanted, Integral) and not isinstance(wanted, bool):
            return int(wanted)
        is_share = isinstance(wanted, Real) and 0 < float(wanted) < 1
        if is_share or wanted is None or wanted == "mle":
            return most
        raise ValueError(
            f"n_components={wanted!r} must be between 0 and min(n_samples, n_features)={most}, "
            "a share of the variance strictly between 0 and 1, 'mle' or None."
        )

    @public_call
    def fit(self, X: Data, y: object = None) -> Self:
        """Find the principal axes.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Dense, sparse, memory-mapped or Dask.
        y : ignored

        Returns
        -------
        self : PCA
        """
        self._fit(read_points(X, min_rows=2, lazy=True))
        return self

    @public_call
    def fit_transform(self, X: Data, y: object = None) -> Array:
        """Fit, and return what `transform` would.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Dense, sparse, memory-mapped or Dask.
        y : ignored

        Returns
        -------
        scores : array of shape (n_samples, n_components)
        """
        data = read_points(X, min_rows=2, lazy=True)
        fitted = object.__new__(type(self))  # so that an interrupt leaves this one as it was
        fitted.__dict__ = dict(vars(self))
        scores = fitted._fit(data, with_scores=True)
        self.__dict__ = fitted.__dict__
        return scores

    @public_call
    def partial_fit(self, X: Data, y: object = None) -> Self:
        """Add rows. The result equals one `fit` on all rows so far, whatever the batches.

        Until there are `n_components` rows, there are as many components as rows.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Dense, sparse, memory-mapped or Dask.
        y : ignored

        Returns
        -------
        self : PCA
        """
        if not hasattr(self, "components_"):
            data = read_points(X, lazy=True)
            self._fit_summary(data, self._summarize(data))
            return self
        data = self._read_new(X, lazy=True)
        if self._model.summary is None:
            raise ValueError(
                "This fit of wide, large or sparse data found only the leading axes, so rows "
                "cannot be added to it. Use partial_fit for the first rows too."
            )
        names = {key: value for key, value in vars(self).items() if key == "feature_names_in_"}
        earlier = incremental.as_summary(self._model.summary)
        self._fit_summary(data, self._summarize(data), earlier, **names)
        return self

    @public_call
    def transform(self, X: Data) -> Array:
        """Project on the principal axes.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Dense, sparse, memory-mapped or Dask.

        Returns
        -------
        scores : array of shape (n_samples, n_components)
            Those of a Dask array are lazy.
        """
        return self._transform(self._read_new(X, lazy=True))

    @public_call
    def inverse_transform(self, X: Data) -> Array:
        """The points, in the original space, that have these scores.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)
            Scores, as `transform` returns them. Columns named pca0, pca1... are read by name.

        Returns
        -------
        points : array of shape (n_samples, n_features)
        """
        self._check_fitted()
        scores = read(X)
        k = self._n_features_out
        if len(scores.shape) != 2 or scores.shape[1] != k:
            raise ValueError(
                f"X must have one column for each of {k} components; got shape {scores.shape}."
            )
        scores.check_finite()
        scores = self._in_order_of_components(scores)
        pca = self._map()
        with self._job(scores, pca.inverse_work(scores)) as device:
            return scores.restore(pca.inverse_transform(scores, device))

    def get_covariance(self) -> Array:
        """The covariance of the probabilistic PCA model.

        Returns
        -------
        covariance : array of shape (n_features, n_features)
        """
        return self._model_matrix(ProbabilisticPCA.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, or its pseudo-inverse if it is singular.

        Returns
        -------
        precision : array of shape (n_features, n_features)
        """
        return self._model_matrix(ProbabilisticPCA.precision)

    @public_call
    def score_samples(self, X: Data) -> Array:
        """The log-likelihood of each row under the probabilistic PCA model.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Dense or sparse.

        Returns
        -------
        log_likelihood : array of shape (n_samples,)
        """
        data = self._read_new(X)
        data.check_finite()
        pca = self._map()
        with self._job(data, pca.density_work(data)) as device:
            return data.restore(pca.gaussian(device).log_density(data))

    def score(self, X: Data, y: object = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Dense or sparse.
        y : ignored

        Returns
        -------
        log_likelihood : float
        """
        return float(HOST.asarray(self.score_samples(X), np.float64).mean())

    def _fit(self, data: Input, with_scores: bool = False) -> Array | None:
        if data.lazy:
            summary = self._summarize(data)
            self._check_parameters(summary.n, data.shape[1])  # the rows are only now counted
            self._fit_summary(data, summary)
            return self._transform(data) if with_scores else None
        k = self._check_parameters(*data.shape)
        seed = seed_of(self.random_state)
        with self._job(data, pca_work(data), data.sparse) as device:
            self._commit_axes(data, device, principal_axes(data, k, device, seed, self.scale))
            if not with_scores:
                return None
            with np.errstate(over="ignore"):
                scores = project(data, *self._map().linear_map(), device, checked=True)
                return self._output(data, scores)

    def _summarize(self, data: Input) -> Summary:
        self._check_parameters(np.inf, data.shape[1])
        of_rows = partial(summarize, backend=self.backend, standardize=self.scale)
        summary = reduce_rows(data, of_rows, incremental.merge) if data.lazy else of_rows(data)
        return cast(Summary, summary)  # None is only for an empty chunk

    def _fit_summary(
        self,
        data: Input,
        summary: Summary,
        earlier: Summary | None = None,
        **names: object,
    ) -> None:
        with self._job(data, incremental.axes_work(data.shape[1])) as device:
            whole = incremental.merge(earlier, summary) or summary
            axes = summary_axes(whole, data.dtype, device, self.scale)
            self._commit_axes(data, device, axes, **names)

    def _commit_axes(
        self, data: Input, device: Device, axes: PrincipalAxes, **names: object
    ) -> None:
        kept = select_components(axes, self.n_components, data.dtype)
        scale = {"scale_": data.restore(axes.scale)} if self.scale else {}
        with np.errstate(over="ignore"):
            self._commit(
                data,
                device,
                PCAModel.of(axes, kept, data.dtype),
                components_=data.restore(to_host(kept.vectors).T.copy()),
                explained_variance_=data.restore(kept.variance),
                explained_variance_ratio_=data.restore(kept.variance_ratio),
                unexplained_variance_ratio_=kept.unexplained_ratio,
                singular_values_=data.restore(kept.singular),
                noise_variance_=data.dtype.type(kept.noise_variance),
                mean_=data.restore(axes.mean(data.dtype)[0]),
                n_components_=len(kept.singular),
                n_samples_=axes.n,
                **scale,
                **names,
            )

    def _map(self) -> PCAMap:
        return PCAMap(
            self.components_,
            self.mean_,
            HOST.asarray(self.scale_, np.float64) if hasattr(self, "scale_") else 1.0,
            self.singular_values_,
            self.n_samples_,
            float(self.noise_variance_),
            self.whiten,
            self._model,
        )

    def _transform(self, data: Input) -> Array:
        transform = partial(transform_rows, *self._map().linear_map(), self.backend)
        if data.lazy:
            return map_rows(data, transform, self._n_features_out)
        return self._output(data, transform(data))

    @public_call
    def _model_matrix(self, matrix: Callable[[ProbabilisticPCA], Array]) -> Array:
        self._check_fitted()
        with self._job(self._input, 0) as device:
            return self._input.restore(matrix(self._map().gaussian(device)))

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0]
