import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal, Self, get_args

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpudr._algorithms.kernel_pca.fit import KernelModel, fit_kernel_pca, kernel_work
from gpudr._algorithms.kernel_pca.functions import CHI2_KERNELS, Kernel, KernelName
from gpudr._algorithms.kernel_pca.inverse import learn_inverse, preimages, require_inverse
from gpudr._algorithms.kernel_pca.precomputed import read_kernel_table
from gpudr._algorithms.pairwise.input import is_precomputed
from gpudr._algorithms.pairwise.metrics import MetricParams
from gpudr._algorithms.pairwise.points import FittedPoints
from gpudr._algorithms.tables.labelled import read_new_rows
from gpudr._algorithms.tables.precomputed import with_both_triangles
from gpudr._estimators.base import EmbeddingEstimator
from gpudr._kernels.subnormal import cast
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array, Device, device_of
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.read import read, read_dense, read_points
from gpudr._runtime.parameters import (
    RandomState,
    check_choice,
    check_flag,
    check_integer,
    check_real,
    generator,
)

EigenSolver = Literal["auto", "dense", "arpack", "randomized"]


class KernelPCA(EmbeddingEstimator[KernelModel]):
    """Kernel principal component analysis, exact, in memory that is linear in n.

    The kernel's matrix is visited in blocks, and is stored only if it fits. The linear and
    cosine kernels go through PCA.

    Parameters
    ----------
    n_components : int or None, default=None
        None keeps every axis whose eigenvalue is not zero, at a cost of n³ for most kernels.
        Asking for an axis whose eigenvalue is clearly negative is an error.
    kernel : str or callable, default="linear"
        "linear", "poly" (or "polynomial"), "rbf", "laplacian", "sigmoid", "cosine", "chi2",
        "additive_chi2", "precomputed", or a function of two rows. The χ² kernels and functions
        are computed on the host.
    gamma : float or None, default=None
        The kernel's coefficient. None is 1 / n_features.
    degree : float, default=3
        Of the polynomial kernel.
    coef0 : float, default=1
        The constant term of the polynomial and sigmoid kernels.
    kernel_params : dict or None, default=None
        Keyword arguments for a callable kernel.
    alpha : float, default=1.0
        The ridge of the regression that learns the inverse transform.
    fit_inverse_transform : bool, default=False
        Whether to learn `inverse_transform`. That takes an n x n matrix, and is refused if it
        does not fit.
    eigen_solver, tol, max_iter, iterated_power
        As in scikit-learn, and without effect: the solver is always exact.
    remove_zero_eig : bool, default=False
        Whether to leave out the axes whose eigenvalue is zero.
    random_state : int, RandomState or None, default=None
        Chooses the eigensolver's start. None is a fixed seed.
    copy_X : bool, default=True
        If False, the model refers to `X`, which must then stay as it is.
    n_jobs : int or None, default=None
        Threads. None is every core that the process may use.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : array of shape (n_components,)
        Of the centred kernel matrix, falling.
    explained_variance_ratio_ : array of shape (n_components,)
        Each eigenvalue over that matrix's trace: its share of the variance in the feature space.
        Absent if negative eigenvalues, as of a sigmoid kernel, put a share outside 0 to 1.
    eigenvectors_ : array of shape (n_samples, n_components)
        The largest entry of each is positive. That of a zero eigenvalue is zero.
    gamma_ : float
    X_fit_ : array of shape (n_samples, n_features)
        A precomputed matrix is the caller's own, and is not pickled.
    dual_coef_ : array of shape (n_samples, n_features)
    X_transformed_fit_ : array of shape (n_samples, n_components)
        These two only with `fit_inverse_transform`.
    sample_names_ : array of shape (n_samples,)
        Only if the rows of `X` had names.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features_in_,)
        Only if `X` had columns named by strings.
    backend_ : str
        What the fit ran on.

    References
    ----------
    - Schölkopf, Smola and Müller (1998). Nonlinear component analysis as a kernel eigenvalue
      problem. Neural Computation 10.
    - Bakır, Weston and Schölkopf (2004). Learning to find pre-images. NIPS 16.

    Examples
    --------
    >>> from gpudr import KernelPCA
    >>> KernelPCA(kernel="rbf").fit([[0], [1], [3]]).eigenvalues_.round(3)
    array([1.111, 0.632])
    """

    dual_coef_: Array
    X_transformed_fit_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: KernelName | Callable[..., float] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: MetricParams | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: EigenSolver = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | Literal["auto"] = "auto",
        remove_zero_eig: bool = False,
        random_state: RandomState = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        backend: Backend | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.backend = backend

    @public_call
    def fit(self, X: Data, y: object = None) -> Self:
        """Find the principal axes of `X` in the kernel's feature space.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or a precomputed kernel matrix
            One triangle of that, with its diagonal, will do.
        y : ignored

        Returns
        -------
        self
        """
        self._check_parameters()
        rng = generator(self.random_state)
        precomputed = is_precomputed(self.kernel)
        data = read_kernel_table(X) if precomputed else read_points(X, min_rows=2)
        n, n_features = data.shape
        gamma = 1 / n_features if self.gamma is None else self.gamma
        numbers = float(gamma), float(self.degree), float(self.coef0)
        kernel = Kernel(self.kernel, *numbers, dict(self.kernel_params or {}))
        fitted: dict[str, object] = {"gamma_": gamma, "_table": data if precomputed else None}
        with self._kernel_job(kernel, data, n) as device:
            if self.fit_inverse_transform:
                require_inverse(n, n_features, device)
            points = None if precomputed else self._own_points(data, kernel)
            k = self.n_components
            keep_null = not self.remove_zero_eig
            model, axes = fit_kernel_pca(kernel, data, points, k, keep_null, rng, device)
            Y = axes.embedding
            if self.fit_inverse_transform:
                coefficients = learn_inverse(kernel, Y, data.values, self.alpha, device)
                fitted["dual_coef_"] = data.restore(coefficients)
                fitted["X_transformed_fit_"] = data.restore(device.copy(Y, data.dtype))
            with np.errstate(over="ignore"):
                fitted["embedding_"] = data.restore(cast(Y, data.dtype, device_of(Y)))
                fitted["eigenvalues_"] = data.restore(axes.eigenvalues)
            fitted["eigenvectors_"] = data.restore(axes.eigenvectors)
            if axes.shares_are_valid:
                fitted["explained_variance_ratio_"] = data.restore(axes.shares)
            self._commit(data, device, model, **fitted)
        return self

    def _check_parameters(self) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, get_args(KernelName))
        if not isinstance(self.kernel_params, dict | None):
            raise ValueError(f"kernel_params must be a dictionary; got {self.kernel_params!r}.")
        check_integer("n_components", self.n_components, optional=True)
        check_real("gamma", self.gamma, optional=True)
        check_real("coef0", self.coef0, -math.inf)
        for name in ("degree", "alpha", "tol"):
            check_real(name, getattr(self, name))
        for name in ("gamma", "degree", "coef0", "alpha"):
            if getattr(self, name) in (math.inf, -math.inf):
                raise ValueError(f"{name} must be finite; got {getattr(self, name)}.")
        for name in ("fit_inverse_transform", "remove_zero_eig", "copy_X"):
            check_flag(name, getattr(self, name))
        check_choice("eigen_solver", self.eigen_solver, get_args(EigenSolver))
        check_integer("max_iter", self.max_iter, optional=True)
        if self.iterated_power != "auto":
            check_integer("iterated_power", self.iterated_power, 0)
        if self.fit_inverse_transform and is_precomputed(self.kernel):
            raise ValueError("Cannot fit_inverse_transform with a precomputed kernel.")
        if self.fit_inverse_transform and self.kernel in CHI2_KERNELS:
            raise ValueError(
                "Cannot fit_inverse_transform with a χ² kernel: it would be taken of the map, "
                "which has negative values."
            )

    def _kernel_job(self, kernel: Kernel, data: Input, n: int) -> AbstractContextManager[Device]:
        return self._job(data, kernel_work(kernel, data, n), kernel.on_host or data.sparse)

    def _own_points(self, data: Input, kernel: Kernel) -> FittedPoints:
        data.check_finite()
        if data.sparse:
            return FittedPoints(data.values.astype(data.dtype, copy=self.copy_X), kernel.metric)
        keep = data.device.copy if self.copy_X else data.device.asarray
        return FittedPoints(keep(data.values, data.dtype), kernel.metric)

    @public_call
    def transform(self, X: Data) -> Array:
        """Project new points on the axes.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)
            After a precomputed fit, the kernel's values with the fitted points.

        Returns
        -------
        array of shape (n_queries, n_components)
        """
        self._check_fitted()
        model = self._model
        if model.points:
            data = read_points(X)
        else:
            data = read_new_rows(X, self._point_labels())
            # New points' zeros may fill a triangle too, if the kernel vanishes at a distance.
            whole = with_both_triangles(data, is_kernel=True)
            data = whole if whole is not data and model.is_fitted_table(whole) else data
        data.check_finite()
        self._check_columns(data)
        with self._kernel_job(model.kernel, data, self.embedding_.shape[0]) as device:
            Y = model.transform(data, device)
            return self._output(data, cast(Y, data.dtype, device_of(Y)))

    @public_call
    def inverse_transform(self, X: Data) -> Array:
        """Approximate points that have these coordinates, by the learned regression.

        Parameters
        ----------
        X : array of shape (n_queries, n_components)
            Columns named kernelpca0, kernelpca1... are read by name.

        Returns
        -------
        array of shape (n_queries, n_features)
        """
        if "dual_coef_" not in vars(self):
            raise NotFittedError("inverse_transform needs a fit with fit_inverse_transform=True.")
        data = read_dense(X, "X")
        Y = read(self.X_transformed_fit_).values
        n, k = Y.shape
        if data.shape[1] != k:
            raise ValueError(f"X has {data.shape[1]} columns, but the model has {k} components.")
        data = self._in_order_of_components(data)
        kernel = self._model.kernel
        coefficients = read(self.dual_coef_).values
        work = data.shape[0] * n * (k + coefficients.shape[1])
        with self._job(data, work, kernel.on_host) as device:
            return data.restore(preimages(kernel, data.values, Y, coefficients, device))

    @property
    def X_fit_(self) -> Array:
        self._check_fitted()
        points = self._model.points
        fitted = self._input if points else self._callers_table()
        values = points.X if points else fitted.values
        return values if fitted.wrap is None else fitted.wrap(values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags
