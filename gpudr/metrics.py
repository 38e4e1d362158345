"""Measures of how well an embedding keeps its data. All take memory linear in the points."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpudr._algorithms.graph.input import read_distances_or_graph
from gpudr._algorithms.neighbors.select import brute_search_among, search_among
from gpudr._algorithms.pairwise.input import DistanceInput
from gpudr._algorithms.pairwise.metrics import Metric, MetricName, MetricParams
from gpudr._algorithms.pairwise.passes import Passes
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.pairwise.source import DistanceSource
from gpudr._algorithms.quality import residuals
from gpudr._algorithms.quality import trustworthiness as ranks
from gpudr._algorithms.stress.dissimilarities import Weighting
from gpudr._algorithms.stress.fit import stress_of_map
from gpudr._algorithms.stress.transformations.monotone import TieRule
from gpudr._algorithms.stress.transformations.select import (
    TransformationName,
    select_transformation,
)
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data, naming_rows_of
from gpudr._runtime.inputs.read import read_dense
from gpudr._runtime.job import job
from gpudr._runtime.parameters import check_flag, check_integer

__all__ = ["continuity", "residual_variance", "stress", "trustworthiness"]


@public_call
def trustworthiness(
    X: Data,
    X_embedded: Data,
    *,
    n_neighbors: int = 5,
    metric: MetricName = "euclidean",
    metric_params: MetricParams | None = None,
    backend: Backend | None = None,
) -> float:
    """Whether the embedding's neighbours are neighbours in the data, from 0 to 1.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or a table if `metric` is "precomputed"
    X_embedded : array of shape (n_samples, n_components)
        If its rows and those of `X` both have names, they are matched by them.
    n_neighbors : int, default=5
        Less than half of `n_samples`. Equal distances rank by index.
    metric : str or callable, default="euclidean"
        For `X`, which with "shortest_path" is a graph. The embedding's distances are Euclidean.
    metric_params : dict or None, default=None
        The metric's own, such as `p` or `pseudocount`.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Returns
    -------
    float

    References
    ----------
    - Venna and Kaski (2001). Neighborhood preservation in nonlinear projection methods. ICANN.

    Examples
    --------
    >>> import numpy as np
    >>> from gpudr.metrics import trustworthiness
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> trustworthiness(X, 2 * X)
    1.0
    """
    with _both(X, X_embedded, metric, metric_params, backend) as (_, given, embedded):
        return _rank_measure(given, embedded, n_neighbors)


@public_call
def continuity(
    X: Data,
    X_embedded: Data,
    *,
    n_neighbors: int = 5,
    metric: MetricName = "euclidean",
    metric_params: MetricParams | None = None,
    backend: Backend | None = None,
) -> float:
    """Whether the data's neighbours stay neighbours: `trustworthiness` the other way round.

    Parameters
    ----------
    X, X_embedded, n_neighbors, metric, metric_params, backend
        As in `trustworthiness`.

    Returns
    -------
    float

    References
    ----------
    - Venna and Kaski (2006). Local multidimensional scaling. Neural Networks 19.

    Examples
    --------
    >>> from gpudr.metrics import continuity
    >>> continuity([[0], [1], [3], [7], [15]], [[0], [1], [3], [7], [-1]], n_neighbors=1) < 1
    True
    """
    with _both(X, X_embedded, metric, metric_params, backend) as (_, given, embedded):
        return _rank_measure(embedded, given, n_neighbors)


@public_call
def stress(
    X: Data,
    X_embedded: Data,
    *,
    metric: MetricName = "euclidean",
    metric_params: MetricParams | None = None,
    normalized: bool = False,
    weights: Data = None,
    metric_mds: bool = True,
    transformation: TransformationName = "ratio",
    weighting: Weighting = None,
    ties: TieRule = "primary",
    backend: Backend | None = None,
) -> float:
    """The sum over pairs of w (d - δ)², for embedded d and given δ: the `stress_` of `gpudr.MDS`.

    Parameters
    ----------
    X, X_embedded, metric, metric_params, backend
        As in `trustworthiness`. NaN in a table is a missing pair.
    normalized : bool, default=False
        Return Kruskal's Stress-1, the root of the stress over the sum of w d².
    weights, metric_mds, transformation, weighting, ties
        As in `gpudr.MDS`. A transformation is fitted to this embedding, and replaces δ. Non-metric
        stress takes memory for every pair.

    Returns
    -------
    float

    References
    ----------
    - Kruskal (1964). Multidimensional scaling by optimizing goodness of fit to a nonmetric
      hypothesis. Psychometrika 29.

    Examples
    --------
    >>> from gpudr.metrics import stress
    >>> stress([[0, 0], [3, 4]], [[0], [3]])
    4.0
    """
    check_flag("normalized", normalized)
    family = select_transformation(metric_mds, transformation, ties, weighting)
    both = _both(X, X_embedded, metric, metric_params, backend, missing=True)
    with both as (given, source, embedded):
        table = given.weights(weights, source.device)
        return stress_of_map(source, table, weighting, embedded, family, normalized)


@public_call
def residual_variance(
    X: Data,
    X_embedded: Data,
    *,
    metric: MetricName = "euclidean",
    metric_params: MetricParams | None = None,
    backend: Backend | None = None,
) -> float:
    """1 - r² of the given distances against the embedded ones.

    For geodesic distances, use `gpudr.Isomap.residual_variance`.

    Parameters
    ----------
    X, X_embedded, metric, metric_params, backend
        As in `trustworthiness`.

    Returns
    -------
    float

    Examples
    --------
    >>> from gpudr.metrics import residual_variance
    >>> round(residual_variance([[0], [1], [3]], [[0], [2], [6]]), 9)
    0.0
    """
    with _both(X, X_embedded, metric, metric_params, backend) as (_, given, embedded):
        return float(residuals.residual_variance(Passes(given, reuse=False), embedded.X)[-1])


def _rank_measure(ranking: DistanceSource, neighbors: DistanceSource, k: int) -> float:
    check_integer("n_neighbors", k)
    if 2 * k >= ranking.n:
        raise ValueError(f"n_neighbors ({k}) should be less than n_samples / 2 ({ranking.n / 2}).")
    return ranks.trustworthiness(brute_search_among(ranking), search_among(neighbors), k)


@contextmanager
def _both(
    X: Data,
    X_embedded: Array,
    metric: MetricName,
    params: MetricParams | None,
    backend: Backend | None,
    missing: bool = False,
) -> Iterator[tuple[DistanceInput, DistanceSource, PointDistances]]:
    given = read_distances_or_graph(X, metric, params)
    embedded = read_dense(X_embedded, "X_embedded").matched_to(given.data.index)
    if embedded.shape[0] != given.n:
        raise ValueError(f"X has {given.n} samples, but X_embedded has {embedded.shape[0]}.")
    with (
        naming_rows_of(given.data),
        job(
            backend,
            given.data.device,
            given.n**2 * given.pair_cost,
            host_bound=given.host_bound,
            dtype=given.data.dtype,
        ) as device,
    ):
        yield (
            given,
            given.source(device, missing),
            PointDistances(embedded.values, Metric("euclidean"), np.dtype(np.float64), device),
        )
