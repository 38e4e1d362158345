"""The public functions for distances, neighbours and paths."""

from typing import Any, get_args

import numpy as np

from gpudr._algorithms.graph.adjacency import as_matrix, read_edges, undirected
from gpudr._algorithms.graph.build import directed_graph
from gpudr._algorithms.graph.geodesics import Geodesics, PathMethod
from gpudr._algorithms.graph.input import read_graph
from gpudr._algorithms.neighbors.base import require_fewer
from gpudr._algorithms.neighbors.select import search_in
from gpudr._algorithms.pairwise.domain import check_points
from gpudr._algorithms.pairwise.input import is_precomputed, read_distance_input
from gpudr._algorithms.pairwise.metrics import MetricName, fitted_metric, read_metric
from gpudr._algorithms.pairwise.points import PointDistances
from gpudr._algorithms.tables.labelled import read_table
from gpudr._algorithms.tables.precomputed import check_new_rows, read_precomputed, table_side
from gpudr._kernels.csr import CsrArray
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Array, to_host
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Data
from gpudr._runtime.inputs.names import check_order
from gpudr._runtime.inputs.read import check_rows, read, read_points
from gpudr._runtime.job import job
from gpudr._runtime.memory import require
from gpudr._runtime.parameters import check_choice, check_flag, check_integer
from gpudr._tuning import runtime as tuning


@public_call
def pairwise_distances(
    X: Data,
    Y: Data = None,
    metric: MetricName = "euclidean",
    *,
    backend: Backend | None = None,
    **params: Any,
) -> Array:
    """The distance from each row of `X` to each row of `Y`, or of `X`.

    Parameters
    ----------
    X : array of shape (m, n_features), dense or sparse
    Y : array of shape (n, n_features) or None
    metric : str or callable, default="euclidean"
        On every backend: euclidean (l2), sqeuclidean, manhattan (l1, cityblock), chebyshev,
        minkowski, cosine, correlation, braycurtis, jaccard, hamming, haversine, and for abundances
        hellinger and aitchison, as in vegan. SciPy's other metrics, weighted ones and callables
        run on the host. "precomputed" checks a table and returns it square.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".
    **params
        The metric's own, such as `p`, or aitchison's `pseudocount`, which is added to every value;
        and `n_jobs`, the number of threads.

    Returns
    -------
    array of shape (m, n), of the kind of `X`

    Examples
    --------
    >>> from gpudr import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    n_jobs = params.pop("n_jobs", None)
    if is_precomputed(metric):
        return _checked_table(X, Y, backend)
    parsed, data = read_metric(metric, params), read_points(X)
    other = data if Y is None or Y is X else read_points(Y, "Y")
    (m, d), n = data.shape, other.shape[0]
    if other.shape[1] != d:
        raise ValueError(f"X has {d} features and Y has {other.shape[1]}; they must be equal.")
    check_order(other.columns, data.columns, "The columns of Y differ from those of X")
    for each in {id(data): data, id(other): other}.values():
        check_points(each, parsed)
    dtype = np.result_type(data.dtype, other.dtype)
    size, work = m * n * dtype.itemsize, m * n * parsed.pair_cost(other.values)
    host_bound = parsed.host_bound(other.values)
    with job(backend, data.device, work, n_jobs, host_bound=host_bound, dtype=dtype) as device:
        what = f"A {m:,} x {n:,} matrix of distances"
        require(size, device, what, "Compute it for some rows of X at a time")
        points = PointDistances(other.values, fitted_metric(parsed, other), dtype, device)
        matrix = points.symmetric_matrix() if other is data else points.matrix_from(data.values)
        return data.restore(matrix, dtype)


def _checked_table(X: Data, Y: Data, backend: Backend | None) -> Array:
    if Y is not None:
        data = check_rows(read(X))
        return data.restore(check_new_rows(data).values)
    data = read_table(X)
    with job(backend, data.device, table_side(data) ** 2) as device:
        return data.restore(read_precomputed(data, device).matrix())


@public_call
def kneighbors_graph(
    X: Data,
    n_neighbors: int,
    *,
    metric: MetricName = "euclidean",
    backend: Backend | None = None,
    **params: Any,
) -> CsrArray:
    """The distances from each point to its exact nearest neighbours, itself left out.

    ``Isomap(n_neighbors=k, metric="precomputed")`` makes of it, for any k up to `n_neighbors`, the
    map that it makes of `X`, if the graph of k neighbours is connected.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), dense or sparse; or a precomputed matrix
    n_neighbors : int
    metric : str or callable, default="euclidean"
        As for `Isomap`.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".
    **params
        The metric's own, such as `p`; and `n_jobs`, the number of threads.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_samples, n_samples)
        Each row is stored nearest first, and a stored zero is a neighbour. Distances that differ
        only by the rounding of `X` are stored as equal, and the lower index comes first.

    Examples
    --------
    >>> from gpudr import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [3]], 1).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 2., 0.]])
    """
    check_integer("n_neighbors", n_neighbors)
    n_jobs = params.pop("n_jobs", None)
    given = read_distance_input(X, metric, params, graph=True)
    require_fewer(n_neighbors, given.n)
    data = given.data
    work = given.work(tuning.NEIGHBOR_WORK)
    host_bound = given.host_bound or given.is_graph
    with job(backend, data.device, work, n_jobs, host_bound=host_bound, dtype=data.dtype) as device:
        return directed_graph(search_in(given, n_neighbors, device), n_neighbors, data.dtype)


@public_call
def shortest_path(
    graph: Data,
    *,
    method: PathMethod = "auto",
    directed: bool = True,
    indices: Data = None,
    backend: Backend | None = None,
) -> Array:
    """The lengths of the shortest paths in a graph whose weights are zero or more.

    Parameters
    ----------
    graph : array of shape (n, n), sparse or dense; a networkx graph; or a list of edges
        As in SciPy: every stored entry of a sparse matrix is an edge, zeros included; in a dense
        one, zero, infinity and NaN mean no edge; in a masked one, the mask does. Of repeated
        entries the shortest counts, except that SciPy sums those of the COO format. In a list,
        an edge is two names and its length, which is 1 if left out.
    method : {"auto", "relax", "D", "FW"}, default="auto"
        Multi-source relaxation, Dijkstra or Floyd-Warshall.
    directed : bool, default=True
        If False, an edge may be used either way.
    indices : int, array of int or None, default=None
        The sources; all vertices if None.
    backend : {"auto", "numpy", "cupy"} or None, default=None
        Where to compute. None is the setting of `gpudr.set_config`, and else "auto".

    Returns
    -------
    array of shape (n, n) or ``(*indices.shape, n)``, with infinity where there is no path

    Examples
    --------
    >>> from gpudr import shortest_path
    >>> shortest_path([[0, 1, 0], [0, 0, 2], [0, 0, 0]], indices=0)
    array([0., 1., 3.])
    """
    check_choice("method", method, get_args(PathMethod))
    check_flag("directed", directed)
    data = read_graph(graph, "graph", min_vertices=1)
    n = data.shape[0]
    sources = np.arange(n) if indices is None else to_host(indices)
    if sources.size and (
        sources.dtype.kind not in "iu" or sources.min() < -n or sources.max() >= n
    ):
        raise ValueError(f"indices must be integers from {-n} to {n - 1}; got {indices!r}.")
    size = sources.size * n * data.dtype.itemsize
    with (
        job(
            backend, data.device, sources.size * n * tuning.GEODESIC_WORK, dtype=data.dtype
        ) as device,
        np.errstate(over="ignore"),  # a path too long for the dtype is infinite, as in SciPy
    ):
        what = f"A {sources.size:,} x {n:,} matrix of paths"
        require(size, device, what, "Ask for some rows with indices")
        edges = read_edges(data, graph)
        if directed:
            matrix = as_matrix(edges.where(edges.tails != edges.heads), (n, n), data.dtype)
        else:
            matrix = undirected(edges, n, data.dtype)
        paths = Geodesics(matrix, method, sources.size, device, directed)
        rows = paths.matrix(None if indices is None else sources.ravel().astype(np.int64) % n)
        return data.restore(device.xp.reshape(rows, (*sources.shape, n)))
