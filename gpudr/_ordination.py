"""The public functions that start from a finished map."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpudr._algorithms.ordination.procrustes import align
from gpudr._algorithms.ordination.variables import Regression, centroids
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, Input
from gpudr._runtime.inputs.metadata import read_variables
from gpudr._runtime.inputs.names import Labels, as_text
from gpudr._runtime.inputs.read import is_instance, read, read_dense
from gpudr._runtime.job import job
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import RandomState, check_flag, check_integer, generator

_COPIES = 3  # of the numeric variables, in float64, while they are standardised


@dataclass(frozen=True)
class Procrustes:
    """The result of `procrustes`."""

    embedding: Array
    rotation: Array
    scale: float
    translation: Array
    residuals: Array
    disparity: float
    sample_names: np.ndarray | None


@dataclass(frozen=True)
class FittedVariables:
    """The result of `fit_variables`."""

    names: list[str]
    directions: Array
    r2: Array
    p_values: Array | None
    centroids: dict[str, dict[Any, Array]]


@public_call
def procrustes(
    target: Data, moved: Data, *, scale: bool = True, backend: Backend | None = None
) -> Procrustes:
    """Turn, mirror, scale and shift one map so that it lies as near as it can to another.

    Parameters
    ----------
    target, moved : arrays of shape (n_samples, n_components), or fitted estimators
        If the rows of both have names, those of `moved` are put in the order of `target`. If
        one has fewer components, it is taken to lie flat in the space of the other.
    scale : bool, default=True
        If False, `moved` keeps its size.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Returns
    -------
    Procrustes
        `embedding` is ``scale * moved @ rotation + translation``, and `residuals` is each of its
        points' distance from the target. Both are pandas objects if a map was one.
        `disparity` is SciPy's, and vegan's symmetric sum of squares: from 0 for equal shapes to
        1, whatever `scale` is. `sample_names` are the rows' names, or None.

    References
    ----------
    - Schönemann (1966). A generalized solution of the orthogonal Procrustes problem.
      Psychometrika 31.
    - Gower (1975). Generalized Procrustes analysis. Psychometrika 40.

    Examples
    --------
    >>> from gpudr import procrustes
    >>> fit = procrustes([[0, 0], [2, 0], [0, 4]], [[1, 1], [1, 2], [3, 1]])
    >>> round(fit.scale, 9), round(fit.disparity, 9)
    (2.0, 0.0)
    """
    check_flag("scale", scale)
    fixed = read_map(target, "target")
    moving = read_map(moved, "moved").matched_to(fixed.index)
    n, k = fixed.shape
    if moving.shape[0] != n:
        raise ValueError(f"target has {n} points, but moved has {moving.shape[0]}.")
    with job(backend, fixed.device, n * k * moving.shape[1]) as device:
        A, B = (device.asarray(data.values, np.float64) for data in (fixed, moving))
        fit = align(A, B, scale, device)
        embedding, residuals = fixed.restore(fit.embedding), fixed.restore(fit.residuals)
        rotation, translation = fixed.restore(fit.rotation), fixed.restore(fit.translation)
    named = fixed if fixed.names is not None or moving.index is None else moving
    if _is_pandas(target) or _is_pandas(moved):
        columns = fixed.columns if embedding.shape[1] == k else None
        embedding = _labelled(embedding, named.index, columns)
        residuals = _labelled(residuals, named.index)
    return Procrustes(
        embedding, rotation, fit.scale, translation, residuals, fit.disparity, named.names
    )


@public_call
def fit_variables(
    Y: Data,
    variables: Data,
    *,
    permutations: int = 0,
    random_state: RandomState = None,
    backend: Backend | None = None,
) -> FittedVariables:
    """Find how each variable runs across a map, as vegan's `envfit` does.

    Parameters
    ----------
    Y : array of shape (n_samples, n_components), or a fitted estimator
        All its components are used, where `envfit` takes the first two. On nearly as many as
        there are points, any variable has an r² near 1.
    variables : frame, dictionary of columns, array of shape (n_samples, n_variables), or column
        Text, booleans and categoricals are classes. If its rows and those of `Y` both have
        names, they are matched by them. No entry may be missing.
    permutations : int, default=0
        Random orders of the rows, for the p-values.
    random_state : int, RandomState or None, default=None
        Chooses them. None is a fixed seed.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Returns
    -------
    FittedVariables
        `names` lists the numeric variables, then the categorical ones. `directions` has a unit
        row for each numeric one, along which it rises fastest. `r2` is the share of a numeric
        variable's variance that the map explains, or of the map's that a categorical one does.
        `p_values` is None without permutations. These three are pandas objects if `variables`
        was one. ``centroids[name][level]`` is the mean position of a class.

    References
    ----------
    - Jongman, ter Braak and van Tongeren (1995). Data Analysis in Community and Landscape
      Ecology. Cambridge University Press.

    Examples
    --------
    >>> from gpudr import fit_variables
    >>> Y = [[0, 0], [1, 0], [0, 1], [1, 1]]
    >>> fit = fit_variables(Y, {"pH": [5, 8, 9, 12], "soil": ["clay", "clay", "peat", "peat"]})
    >>> fit.directions.round(2), fit.r2.round(2), fit.centroids["soil"]["peat"]
    (array([[0.6, 0.8]]), array([1. , 0.5]), array([0.5, 1. ]))
    """
    check_integer("permutations", permutations, 0)
    rng = generator(random_state)
    data = read_map(Y, "Y")
    n, k = data.shape
    numeric, factors = read_variables(variables, n, data.names, "variables")
    count = numeric.shape[1]
    names = [*as_text(range(count) if numeric.columns is None else numeric.columns), *factors]
    if not names:
        raise ValueError("variables has no column.")
    with job(backend, data.device, n * k * len(names) * (1 + permutations)) as device:
        what = f"A fit of {count:,} variables to {n:,} points"
        require_if_large(8 * _COPIES * n * count, device, what, "Fit some of them at a time")
        values = numeric.values.toarray() if numeric.sparse else numeric.values
        points, values = (device.asarray(each, np.float64) for each in (data.values, values))
        eps = float(np.finfo(data.dtype).eps)
        regression = Regression(points, eps, values, list(factors.values()), device)
        observed = regression.r2(np.arange(n)[None])[0, :]
        p_values = regression.p_values(observed, permutations, rng)
        directions, r2, p_values = map(data.restore, (regression.directions(), observed, p_values))
        means = {}
        for name, factor in factors.items():
            rows = data.restore(centroids(points, factor))
            means[name] = {level: rows[at, :] for at, level in enumerate(factor.levels)}
    if _is_pandas(variables):
        directions = _labelled(directions, names[:count], data.columns)
        r2, p_values = _labelled(r2, names), _labelled(p_values, names)
    return FittedVariables(names, directions, r2, p_values if permutations else None, means)


def read_map(Y: Any, name: str) -> Input:
    """Coordinates, or those that an estimator or `procrustes` has found, with the rows' names."""
    names = None
    if isinstance(Y, Procrustes):
        Y, names = Y.embedding, Y.sample_names
    elif hasattr(Y, "fit"):
        check_is_fitted(Y)
        if not hasattr(Y, "embedding_"):
            raise TypeError(
                f"{type(Y).__name__} keeps no embedding. Pass the result of its fit_transform."
            )
        Y, names = Y.embedding_, getattr(Y, "sample_names_", None)
    data = read(Y, name)
    if len(data.shape) == 1:
        data = replace(data, values=data.values[:, None])
    return read_dense(data if names is None else replace(data, index=names), name)


def _is_pandas(X: Data) -> bool:
    return is_instance(X, "pandas", "DataFrame") or is_instance(X, "pandas", "Series")


def _labelled(values: Array, index: Labels | None, columns: Labels | None = None) -> Data:
    pandas, values = sys.modules["pandas"], to_host(values)
    if values.ndim == 1:
        return pandas.Series(values, index)
    return pandas.DataFrame(values, index, columns)
