"""The choice of PCA's route."""

from collections.abc import Collection

from gpudr._algorithms.pca.result import Solver
from gpudr._runtime.devices.device import Device
from gpudr._runtime.memory import fits
from gpudr._tuning import pca as tuning

_SQUARE_BYTES = 32  # for each entry of a symmetric matrix and its decomposition
_KRYLOV_BYTES = 200  # for each entry of a block: the basis, its image and their temporaries
_SVD_BYTES = 48  # for each entry of the data


def select_solver(
    shape: tuple[int, int], k: int, nnz: int | None, device: Device, failed: Collection[Solver] = ()
) -> Solver:
    """The quickest solver for `k` axes that has not `failed`, as LANCZOS and GRAM may.

    Products serve for a few axes if the square matrix on the shorter side is slow to decompose
    or too large. `nnz` is None for dense data.
    """
    n, d = shape
    side = min(shape)
    vectors = k + tuning.SPARE_VECTORS
    krylov_applies = side > tuning.KRYLOV_APPLIES * vectors
    krylov_is_faster = side > tuning.KRYLOV_FASTER * vectors
    if nnz is not None:
        steps = lanczos_steps(shape, k, nnz)
        has_room = side > tuning.LANCZOS_ROOM[0] + tuning.LANCZOS_ROOM[1] * k
        has_time = steps > tuning.LANCZOS_STEPS[0] + tuning.LANCZOS_STEPS[1] * k
        if has_room and has_time and Solver.LANCZOS not in failed:
            return Solver.LANCZOS
        krylov_is_faster = steps > tuning.SPARSE_KRYLOV_FASTER * vectors
    if krylov_applies and (krylov_is_faster or not fits(_SQUARE_BYTES * side * side, device)):
        return Solver.KRYLOV
    if d <= n:
        return Solver.COVARIANCE
    if n * d > tuning.SVD_ENTRIES and k < n and Solver.GRAM not in failed:
        return Solver.GRAM
    return Solver.KRYLOV if krylov_applies else Solver.SVD


def lanczos_steps(shape: tuple[int, int], k: int, nnz: int) -> int:
    """Steps that take as long as to form and decompose the square matrix of sparse data."""
    side = min(shape)
    forming = tuning.NS_PER_PAIR * nnz**2 / max(shape)
    solving = side * side * (tuning.NS_PER_SQUARE_ENTRY + tuning.NS_PER_CUBE_ENTRY * side)
    step = nnz + tuning.NS_PER_STEP + tuning.NS_PER_BASIS_ENTRY * side * k
    return int((forming + solving) / step)


def bytes_needed(solver: Solver, n: int, d: int, k: int) -> int:
    side = min(n, d)
    if solver is Solver.KRYLOV:
        return _KRYLOV_BYTES * (k + tuning.SPARE_VECTORS // 2) * d
    if solver is Solver.LANCZOS:
        return 8 * side * (4 * k + 50) + 32 * k * d + 24 * n
    if solver is Solver.SVD:
        return _SVD_BYTES * n * d
    return _SQUARE_BYTES * side * side + 16 * k * d
