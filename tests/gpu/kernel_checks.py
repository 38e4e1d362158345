"""Each GPU kernel against an independent answer, and a record of what is launched."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import kneighbors_graph
from support import assert_close

from gpudr._algorithms.classical.double_centering import Squares
from gpudr._kernels import panel_product
from gpudr._kernels.distances import dense, symmetry
from gpudr._kernels.jit import forms
from gpudr._kernels.jit.primitives import WARP
from gpudr._kernels.neighbors import top_k
from gpudr._kernels.paths import gpu
from gpudr._kernels.paths import select as routes
from gpudr._kernels.paths.contraction import contract
from gpudr._kernels.paths.sources import Sources
from gpudr._kernels.stress import isotonic
from gpudr._kernels.stress import panel as stress
from gpudr._runtime.devices.device import HOST, device_of, to_host

DTYPES = ["float32", "float64"]
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


class Argument(NamedTuple):
    dtype: str
    ndim: int | None = None  # None for a scalar
    contiguous: bool = True

    @classmethod
    def of(cls, value):
        if device_of(value).is_gpu:
            return cls(value.dtype.name, value.ndim, value.flags.c_contiguous)
        assert isinstance(value, np.generic), "CuPy would cut a Python scalar to 32 bits"
        return cls(value.dtype.name)


class Launch(NamedTuple):
    kernel: forms.GpuKernel
    threads: int
    arguments: tuple[Argument, ...]

    @property
    def name(self):
        return self.kernel.function.__name__


@contextmanager
def recorded_launches():
    """Yields a set, which gains each distinct launch of one of gpudr's own kernels."""
    launches = set()
    launch = forms.GpuKernel.launch

    def record(kernel, blocks, threads, arguments):
        assert threads % WARP == 0
        launches.add(Launch(kernel, threads, tuple(map(Argument.of, arguments))))
        launch(kernel, blocks, threads, arguments)

    with mock.patch.object(forms.GpuKernel, "launch", record):
        yield launches


def linked(n, tails, heads, lengths, directed=False):
    if not directed:
        tails, heads, lengths = np.r_[tails, heads], np.r_[heads, tails], np.r_[lengths, lengths]
    return sp.csr_array((lengths, (tails, heads)), shape=(n, n))


def chain(lengths):
    n = len(lengths) + 1
    return linked(n, np.arange(n - 1), np.arange(1, n), lengths)


def neighbors(X, k):
    graph = sp.csr_array(kneighbors_graph(X, k, mode="distance"))
    return graph.maximum(graph.T)


def solver(device, graph, hierarchy):
    """An engine, and the graph in its numbering."""
    if not hierarchy:
        return gpu.GpuRelaxation(graph, device), graph
    built = contract(graph)
    return gpu.GpuPhast(built, device), routes._renumbered(graph, built.order)


def check_paths(device, graph, dtype, hierarchy, starts, count=None):
    """Each row of `starts` holds the vertices from which one lane sets out."""
    solve, graph = solver(device, graph.astype(dtype), hierarchy)
    n, (lanes, width) = graph.shape[0], starts.shape
    lead = np.random.default_rng(1).random(starts.shape).astype(dtype) * (width > 1)
    seeds = Sources(width * np.arange(lanes + 1), starts.ravel(), lead.ravel())
    result = to_host(solve(seeds, count or n))
    expected = dijkstra(graph, indices=starts.ravel()).reshape(lanes, width, n) + lead[..., None]
    assert result.dtype == dtype
    assert_allclose(result, expected.min(axis=1)[:, :count], rtol=TOLERANCE[dtype])


def check_product(device, dtype, n, rows, width, by_column=False, shift=0.0, vectors_dtype=None):
    """The diagonal is not zero, and entries beyond the panel's last row must not be read."""
    rng = np.random.default_rng(0)
    D = rng.random((n, n)).astype(dtype)
    D += D.T
    V = rng.normal(size=(n, width))
    S = np.zeros((n, n))
    S[rows, : rows.stop] = (D * (D + 2 * shift))[rows, : rows.stop]
    S[: rows.start, rows] = S[rows, : rows.start].T
    D[:, rows.stop :] = np.nan
    panel = device.asarray(D[rows].T.copy()).T if by_column else device.asarray(D[rows])
    out = device.full((n, width), 1.0)
    vectors = device.asarray(V, vectors_dtype or dtype)
    panel_product.multiply_panel(panel, rows, vectors, out, Squares(shift=shift), device)
    assert_close(out, 1 + S @ V, TOLERANCE[vectors_dtype or dtype])


def check_strip(device, dtype, n, rows):
    D = np.random.default_rng(0).random((n, n)).astype(dtype)
    in_strip = np.tri(n, k=-1, dtype=bool)[rows]
    expected = np.maximum(D, D.T)[rows][in_strip].max(), np.abs(D - D.T)[rows][in_strip].max()
    np.fill_diagonal(D, np.nan)
    assert symmetry.quick_strip(device.asarray(D), rows, device) == expected
    for entry in (rows.stop - 1, 0), (0, rows.stop - 1):
        for value in -1, -0.0, np.inf, np.nan, -np.nan:
            wrong = D.copy()
            wrong[entry] = value
            assert symmetry.quick_strip(device.asarray(wrong), rows, device) is None


def check_stress(device, dtype, k, n, rows, weighted, whole_rows=False):
    rng = np.random.default_rng(0)
    Y, tables = rng.normal(size=(k, n)), rng.random((2, n, n))
    Y[:, rows.stop - 1] = Y[:, 0]  # coincident points
    tables[1] *= tables[1] > 0.3
    tables = (np.tril(tables, -1) + np.tril(tables, -1).mT).astype(dtype)
    results = []
    for where, kind in ((device, dtype), (HOST, "float64")):
        panel = where.asarray(tables, kind)[:, rows, : n if whole_rows else rows.stop]
        out, weights = where.full((k + 2, n), 1.0), panel[1] if weighted else None
        stress.stress_panel(
            panel[0], weights, rows, where.asarray(Y.astype(dtype), kind), out, where
        )
        results.append(to_host(out))
    assert_close(results[0][:-1], results[1][:-1], TOLERANCE[dtype])
    # The forms share this sum among the points in different ways.
    assert_allclose(results[0][-1].sum(), results[1][-1].sum(), rtol=TOLERANCE[dtype])


def check_pooling(device, dtype, count, noise=1.0):
    rng = np.random.default_rng(0)
    values = (np.linspace(0, 1, count) + noise * rng.random(count)).astype(dtype)
    weights = (0.5 + rng.random(count)).astype(dtype)
    pools = isotonic.pool_violators(device.asarray(values), device.asarray(weights), 0, device)
    fitted = isotonic_regression(pools[0] / pools[1], weights=pools[1]).x
    expected = isotonic_regression(values, weights=weights).x
    assert_close(np.repeat(fitted, pools[2].astype(int)), expected, TOLERANCE[dtype])
    return pools.shape[1]


def check_selection(device, dtype, n, count, side):
    values = squareform(pdist(np.random.default_rng(0).integers(0, 9, (n, 2)))).astype(dtype)
    values[3, 2:] = values[2:, 3] = np.inf
    best, table = top_k.TopK(n, count, dtype, device, n * n), device.asarray(values)
    blocks = [slice(start, min(start + side, n)) for start in range(0, n, side)]
    for position, rows in enumerate(blocks):
        for columns in blocks[: position + 1]:
            best.offer(table[rows, columns].copy(), rows, columns, rows != columns)
    kept, index = to_host(best.values), to_host(best.index)
    assert_array_equal(kept, np.sort(values, axis=1)[:, :count])
    for row, found in enumerate(np.isfinite(kept)):
        assert_array_equal(values[row, index[row, found]], kept[row, found])
        assert len(set(index[row, found])) == found.sum()


FOLDS = {
    dense.SQUARES: lambda a, b: ((a - b) ** 2).sum(axis=0),
    dense.ABSOLUTE: lambda a, b: abs(a - b).sum(axis=0),
    dense.LARGEST: lambda a, b: abs(a - b).max(axis=0),
    dense.UNEQUAL: lambda a, b: (a != b).sum(axis=0),
    dense.SUMS: lambda a, b: abs(a + b).sum(axis=0),
    dense.POWERS: lambda a, b: (abs(a - b) ** 1.5).sum(axis=0),
    dense.WHOLE_POWERS: lambda a, b: (abs(a - b) ** 5).sum(axis=0),
}


def check_fold(device, dtype, kind, d, rows, columns):
    points = np.random.default_rng(0).integers(-4, 5, (d, 19)).astype(dtype) / 3
    there = device.asarray(points)
    p = 5 if kind == dense.WHOLE_POWERS else 1.5
    result = dense.coordinate_sums(kind, there[:, rows], there[:, columns], p, dtype, device, 1)
    assert result.dtype == dtype
    expected = FOLDS[kind](points[:, rows, None], points[:, None, columns])
    assert_close(result, expected, TOLERANCE[dtype])
