"""The choice of PCA's solver."""

from collections.abc import Collection
from enum import Enum, auto

from gpudr._runtime.devices.device import Device
from gpudr._runtime.memory import fits

SPARE_VECTORS = 16  # that a block solver carries besides the wanted ones, in effect
SQUARE_BYTES = 32  # for each entry of a symmetric matrix and its decomposition

# The shorter side over the number of vectors, from which block Krylov ...
_KRYLOV_APPLIES = 6  # ... has room for its basis
_KRYLOV_FASTER = 100  # ... beats a dense decomposition
_SPARSE_KRYLOV_FASTER = 50  # the same for sparse data, in steps of Lanczos for each vector
_SMALL_ENTRIES = 1 << 14  # up to which an SVD takes no longer than the Gram matrix

# Lanczos needs (a + b k) rows for its basis, and at least (a + b k) steps.
_LANCZOS_ROOM = 50, 8
_LANCZOS_STEPS = 10, 3

# Rough nanoseconds, beside 1 for each stored entry in a product.
_NS_PER_PAIR = 3  # of entries in one row, in a sparse matrix's square
_NS_PER_SQUARE_ENTRY = 15
_NS_PER_CUBE_ENTRY = 0.1  # in `eigh`
_NS_PER_STEP = 25_000
_NS_PER_BASIS_ENTRY = 0.5


class Solver(Enum):
    COVARIANCE = auto()
    GRAM = auto()
    SVD = auto()
    KRYLOV = auto()
    LANCZOS = auto()


def select_solver(
    shape: tuple[int, int], k: int, nnz: int | None, device: Device, failed: Collection[Solver] = ()
) -> Solver:
    """The quickest solver for `k` axes that has not `failed`, as LANCZOS and GRAM may.

    Products serve for a few axes if the square matrix on the shorter side is slow to decompose
    or too large. `nnz` is None for dense data.
    """
    n, d = shape
    side = min(shape)
    vectors = k + SPARE_VECTORS
    krylov_applies = side > _KRYLOV_APPLIES * vectors
    krylov_is_faster = side > _KRYLOV_FASTER * vectors
    if nnz is not None:
        steps = lanczos_steps(shape, k, nnz)
        has_room = side > _LANCZOS_ROOM[0] + _LANCZOS_ROOM[1] * k
        has_time = steps > _LANCZOS_STEPS[0] + _LANCZOS_STEPS[1] * k
        if has_room and has_time and Solver.LANCZOS not in failed:
            return Solver.LANCZOS
        krylov_is_faster = steps > _SPARSE_KRYLOV_FASTER * vectors
    if krylov_applies and (krylov_is_faster or not fits(SQUARE_BYTES * side * side, device)):
        return Solver.KRYLOV
    if d <= n:
        return Solver.COVARIANCE
    if n * d > _SMALL_ENTRIES and k < n and Solver.GRAM not in failed:
        return Solver.GRAM
    return Solver.KRYLOV if krylov_applies else Solver.SVD


def lanczos_steps(shape: tuple[int, int], k: int, nnz: int) -> int:
    """Steps that take as long as to form and decompose the square matrix of sparse data."""
    side = min(shape)
    forming = _NS_PER_PAIR * nnz**2 / max(shape)
    solving = side * side * (_NS_PER_SQUARE_ENTRY + _NS_PER_CUBE_ENTRY * side)
    return int((forming + solving) / (nnz + _NS_PER_STEP + _NS_PER_BASIS_ENTRY * side * k))
