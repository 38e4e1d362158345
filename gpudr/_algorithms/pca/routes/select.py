"""The choice of PCA's route, from estimates of each one's time."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gpudr._algorithms.eigen.lanczos import basis_size
from gpudr._algorithms.pca.result import Solver
from gpudr._runtime.devices.device import HOST, Device
from gpudr._runtime.memory import fits
from gpudr._tuning import pca as tuning

RESUMABLE_FEATURES = 1600  # up to which the manual lets `partial_fit` follow a fit of tall data
_SQUARE_BYTES = 32  # for each entry of a symmetric matrix and its decomposition
_KRYLOV_BYTES = 200  # for each entry of a block: the basis, its image and their temporaries
_AXIS_BYTES = 16  # for each entry of the axes
_SVD_BYTES = 48  # for each entry of the data


@dataclass(frozen=True)
class Problem:
    """`k` axes of an n x d matrix. `nnz` is None for dense data."""

    n: int
    d: int
    k: int
    device: Device
    nnz: int | None = None
    itemsize: int = 8

    @property
    def side(self) -> int:
        """Of the square matrix."""
        return min(self.n, self.d)

    @property
    def width(self) -> int:
        """Of a block of Lanczos vectors."""
        return dense_width(self.k) if self.nnz is None else tuning.SPARSE_WIDTH


def select_solver(problem: Problem, failed: Collection[Solver] = ()) -> Solver:
    """The quickest solver that has not `failed`, as LANCZOS and GRAM may.

    Products serve for a few axes if the square matrix on the shorter side is slow or too large.
    """
    p = problem
    has_room = p.side > tuning.KRYLOV_APPLIES * (p.k + tuning.SPARE_VECTORS)
    if has_room and not fits(_SQUARE_BYTES * p.side**2, p.device):
        return Solver.KRYLOV
    must_resume = p.nnz is None and p.d <= min(p.n, RESUMABLE_FEATURES)
    may_try = has_room and not must_resume and Solver.LANCZOS not in failed
    if may_try and steps_instead_of_square(p) > tuning.LANCZOS_MARGIN * usual_steps(p.k, p.width):
        return Solver.LANCZOS
    if p.d <= p.n:
        return Solver.COVARIANCE
    if p.n * p.d > tuning.SVD_ENTRIES and Solver.GRAM not in failed:
        return Solver.GRAM
    return Solver.KRYLOV if has_room else Solver.SVD


def dense_width(k: int) -> int:
    """Wide enough for BLAS to be quick, and narrow beside `k`."""
    return tuning.WIDTH_UNIT * math.ceil(math.sqrt(max(k, 1) / tuning.AXES_FOR_ONE_UNIT))


def usual_steps(k: int, width: int) -> float:
    """That Lanczos takes where the spectrum decays. A flat one takes several times as many."""
    return tuning.STEPS_AT_LEAST + tuning.VECTORS_PER_AXIS * (k + tuning.SPARE_VECTORS) / width


def steps_instead_of_square(problem: Problem) -> int:
    """Lanczos steps on the data that take as long as to form and solve its square matrix."""
    p = problem
    precision = p.itemsize / 8
    if p.nnz is None:
        forming = precision * tuning.NS_PER_TERM * p.n * p.d * p.side
        forming += tuning.NS_PER_SUMMED_ENTRY * p.n * p.d * p.side / tuning.SCATTER_ROWS
        product = 2 * precision * _product_ns(p.n * p.d, p.width)
        step = product + _basis_ns(p.d, p.k, p.width, p.device)
    else:
        forming = min(_sparse_square_ns(p.n, p.d, p.nnz), _densified_square_ns(p.n, p.d))
        step = tuning.NS_PER_STORED_ENTRY * p.nnz * p.width + _basis_ns(p.side, p.k, p.width, HOST)
    steps = (forming + _eigh_ns(p.side)) / step
    # On the square matrix, Lanczos may have cheaper steps. Their number falls with the root of
    # the block's width.
    steps_for_one = math.sqrt(p.width / dense_width(p.k))
    saving = step - steps_for_one * _square_step_ns(p.side, p.k, p.device)
    return int(min(steps, forming / saving) if saving > 0 else steps)


def steps_instead_of_eigh(side: int, k: int, device: Device) -> int:
    """Lanczos steps on a square matrix that take as long as to decompose it; 0 if too few."""
    steps = int(_eigh_ns(side) / _square_step_ns(side, k, device))
    return steps if steps > tuning.SQUARE_MARGIN * usual_steps(k, dense_width(k)) else 0


def squares_sooner_dense(n: int, d: int, nnz: int) -> bool:
    """Whether sparse data is so full that BLAS squares it sooner, block by dense block."""
    return _densified_square_ns(n, d) < _sparse_square_ns(n, d, nnz)


def bytes_needed(solver: Solver, problem: Problem) -> int:
    p = problem
    axes = _AXIS_BYTES * p.k * p.d
    if solver in (Solver.LANCZOS, Solver.KRYLOV):
        length = p.d if p.nnz is None else p.side
        return _KRYLOV_BYTES * (p.k + tuning.SPARE_VECTORS // 2) * length + axes
    if solver is Solver.SVD:
        return _SVD_BYTES * p.n * p.d
    return _SQUARE_BYTES * p.side**2 + axes


def _product_ns(entries: int, width: int) -> float:
    return entries * (tuning.NS_PER_READ + 2 * tuning.NS_PER_TERM * width)


def _basis_ns(length: int, k: int, width: int, device: Device) -> float:
    """A step's own work: two products with a basis that is half full, and its overhead."""
    overhead = tuning.NS_PER_VECTOR * width if device == HOST else tuning.NS_PER_DEVICE_STEP
    return overhead + _product_ns(
        length * (basis_size(k, width) + tuning.QR_PRODUCTS * width), width
    )


def _square_step_ns(side: int, k: int, device: Device) -> float:
    return _product_ns(side * side, dense_width(k)) + _basis_ns(side, k, dense_width(k), device)


def _eigh_ns(side: int) -> float:
    return side * side * (tuning.NS_PER_SQUARE_ENTRY + tuning.NS_PER_CUBE_ENTRY * side)


def _sparse_square_ns(n: int, d: int, nnz: int) -> float:
    return tuning.NS_PER_PAIR * nnz**2 / max(n, d)


def _densified_square_ns(n: int, d: int) -> float:
    return n * d * (tuning.NS_PER_DENSIFIED_ENTRY + tuning.NS_PER_TERM * min(n, d))
