"""Principal axes, exact for data of every shape.

Tall data goes through its scatter matrix, wide data through its Gram matrix, and large square or
sparse data through products alone. Squaring hides axes that are far weaker than the first, so
each route looks at the data again for those, and is then as accurate as an SVD. Even an SVD loses
them beside huge values, which are therefore kept apart: see `graded`.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import norm

from gpudr._algorithms.pca import graded, incremental
from gpudr._algorithms.pca.centering import ShiftedData, shift_data
from gpudr._algorithms.pca.result import PrincipalAxes, Solver
from gpudr._algorithms.pca.routes.elimination import solve_by_elimination
from gpudr._algorithms.pca.routes.moments import WEAK, OutOfRangeError, stand_out_from_columns
from gpudr._algorithms.pca.routes.products import solve_by_products
from gpudr._algorithms.pca.routes.select import Problem, bytes_needed, select_solver
from gpudr._algorithms.pca.routes.square import solve_covariance, solve_gram
from gpudr._algorithms.pca.routes.svd import solve_svd
from gpudr._algorithms.pca.standardize import standardize_data, standardized_axes
from gpudr._algorithms.pca.summaries import Summary
from gpudr._runtime.config import Backend
from gpudr._runtime.devices.device import Device
from gpudr._runtime.devices.recovery import public_call
from gpudr._runtime.inputs.input import Input
from gpudr._runtime.job import job
from gpudr._runtime.memory import require_if_large
from gpudr._runtime.parameters import Seed
from gpudr._tuning import pca as tuning

# Of the largest singular value: above the first, an SVD leaves six digits; above so many of the
# data's roundings, no axis passes for rounding.
_RESOLVED = 1e-10
_ROUNDINGS = 100
_HARMLESS = 1e-7  # the same for nine digits


def pca_work(data: Input, k: int | None = None) -> float:
    """Operations for all axes, or for the scores on `k`."""
    if data.sparse:
        return data.values.nnz * (k or tuning.SPARSE_FIT_PRODUCTS)
    n, d = data.shape
    products = min(n, d) if k is None else k
    return n * d * (tuning.WORK_PER_ENTRY + products / tuning.BLAS_SPEEDUP)


def principal_axes(
    data: Input, k: int, device: Device, seed: Seed, standardize: bool = False
) -> PrincipalAxes:
    """At least the `k` leading axes. The sums that it takes anyway show bad values."""
    with np.errstate(all="ignore"):
        for from_all_rows in (False, True):
            try:
                if standardize:
                    Z = standardize_data(data.values, data.dtype, device)
                else:
                    Z = shift_data(data.values, data.dtype, device, from_all_rows)
                axes = _solve(Z, k, seed)
            except OutOfRangeError:
                data.check_finite()
            else:
                return _guard_against_huge_values(axes, data, k, device, seed)
        return summary_axes(incremental.summarize_rows(data), data.dtype, device, standardize)


def summary_axes(
    summary: Summary, dtype: np.dtype, device: Device, standardize: bool
) -> PrincipalAxes:
    """All axes of the rows that were summarized."""
    if standardize:
        return standardized_axes(summary, dtype, device)
    return incremental.axes_of(summary, device)


@public_call
def summarize(data: Input, backend: Backend | None, standardize: bool) -> Summary | None:
    """A batch of rows, or a chunk of a Dask array. With `standardize`, no column is negligible."""
    n, d = data.shape
    if n == 0:
        return None
    with job(
        backend, data.device, pca_work(data), host_bound=data.sparse, dtype=data.dtype
    ) as device:
        if n > tuning.ROWS_PER_COLUMN * d:
            summary = principal_axes(data, d, device, 0, standardize).summary
            if summary:
                return incremental.as_summary(summary)
        data.check_finite()
        return incremental.summarize_rows(data)


def _solve(Z: ShiftedData, k: int, seed: Seed) -> PrincipalAxes:
    nnz = Z.X.nnz if Z.sparse else None
    problem = Problem(Z.n, Z.d, k, Z.device, nnz, Z.dtype.itemsize)
    solvers: dict[Solver, Callable[[], PrincipalAxes | None]] = {
        Solver.COVARIANCE: partial(solve_covariance, Z, k),
        Solver.GRAM: partial(solve_gram, Z, k),
        Solver.SVD: partial(solve_svd, Z),
        Solver.LANCZOS: partial(solve_by_products, Z, problem, Solver.LANCZOS, seed),
        Solver.KRYLOV: partial(solve_by_products, Z, problem, Solver.KRYLOV, seed),
    }
    task = f"{k:,} components of a {Z.n:,} x {Z.d:,} matrix"
    failed: list[Solver] = []
    while True:
        solver = select_solver(problem, failed)
        require_if_large(bytes_needed(solver, problem), Z.device, task, "Ask for fewer components")
        if axes := solvers[solver]():
            return axes
        failed.append(solver)


def _guard_against_huge_values(
    axes: PrincipalAxes, data: Input, k: int, device: Device, seed: Seed
) -> PrincipalAxes:
    """These `axes` or, if huge values may have drowned the weak ones, axes found afresh."""
    weakest = axes.singular[max(k, 1) - 1]
    largest = axes.singular[0]
    residual = math.hypot(norm(axes.singular[k:]), axes.residual_norm)
    has_residual = k < min(data.shape)
    if has_residual:  # the variance that is left counts too
        weakest = min(weakest, residual)
    if weakest > math.sqrt(WEAK) * largest:
        return axes
    # A merely large column, such as one with a code for "missing", leaves the other axes their
    # digits.
    if weakest > _HARMLESS * largest and stand_out_from_columns(
        (axes.singular[:k] / largest) ** 2,
        axes.vectors[:, :k],
        (residual / largest) ** 2 if has_residual else None,
        axes.n * (axes.column_std / largest) ** 2,
        WEAK,
    ):
        return axes
    sizes = graded.sampled_sizes(data.values) / axes.scale
    if not graded.is_graded(axes.column_std, sizes):
        return axes
    longest_jacobi_side = max(tuning.JACOBI_SIDE, tuning.JACOBI_SIDE_PER_AXIS * k)
    if min(data.shape) > longest_jacobi_side or axes.summary is None:
        if eliminated := solve_by_elimination(data, k, axes.scale, sizes, seed):
            return eliminated
        resolved = max(_RESOLVED, _ROUNDINGS * float(np.finfo(data.dtype).eps))
        if weakest > resolved * largest:
            return axes
    try:
        summary = incremental.summarize_rows(data)
        return summary_axes(summary, data.dtype, device, standardize=np.ndim(axes.scale) > 0)
    except MemoryError as error:
        column = data.column_label(int(axes.column_std.argmax()))
        raise MemoryError(
            f"{data.name} has huge values, as in column {column}, and "
            "memory_limit leaves no room to keep them apart from the rest. Drop or rescale "
            "them, or raise the limit with gpudr.set_config(memory_limit=...)."
        ) from error
