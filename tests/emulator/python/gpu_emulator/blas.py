"""cuBLAS, on NumPy. Arguments come in the order of the C functions."""

import ctypes
from functools import partial

import numpy as np

from . import native
from .views import DTYPES, PRECISIONS, matrices, matrix, record, require, vector

_handles = []
_TF32_COMPUTE = 77  # CUBLAS_COMPUTE_32F_FAST_TF32
_TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH
_MATRIX_COMPUTE = {68: "f", 69: "f", 77: "f", 70: "d", 71: "d"}  # by cublasComputeType_t


def create(out):
    _handles.append({"PointerMode": 0, "MathMode": 0})
    native.put(out, len(_handles))


def _modes(handle):
    return _handles[handle - 1]


def set_mode(name, handle, mode):
    _modes(handle)[name] = mode


def get_mode(name, handle, out):
    native.put(out, _modes(handle)[name], ctypes.c_int)


def _scalar(handle, address, dtype, use="r"):
    if _modes(handle)["PointerMode"]:  # scalars are on the device
        return vector(address, dtype, 1, use)
    return np.frombuffer((ctypes.c_char * np.dtype(dtype).itemsize).from_address(address), dtype)


def _operands(operation, address, dtype, rows, columns, leading, *batch):
    require(operation in (0, 1, 2), "no such operation")
    if operation == 0:
        return matrices(address, dtype, rows, columns, leading, "r", *batch)
    transposed = matrices(address, dtype, columns, rows, leading, "r", *batch).mT
    return transposed.conj() if operation == 2 else transposed


def _factors(handle, tf32, *factors):
    """As a product sees them: TF32 keeps 10 of float32's 23 bits of mantissa."""
    if factors[0].dtype != "f" or not (tf32 or _modes(handle)["MathMode"] == _TF32_MATH):
        return factors
    last_bit = np.uint32(1 << 13)
    return [((F.view("u4") + last_bit // 2) & ~(last_bit - 1)).view("f") for F in factors]


@np.errstate(all="ignore")
def _multiply(handle, op_a, op_b, m, n, k, alpha, beta, compute, count, a, b, c, tf32=False):
    """C = alpha A B + beta C. Each of a, b and c is (address, dtype, leading, batch stride)."""
    alpha, beta = (_scalar(handle, address, compute)[0] for address in (alpha, beta))
    A = _operands(op_a, *a[:2], m, k, a[2], count, a[3])
    B = _operands(op_b, *b[:2], k, n, b[2], count, b[3])
    C = matrices(*c[:2], m, n, c[2], "rw" if beta else "w", count, c[3])
    A, B = _factors(handle, tf32, A, B)
    result = np.matmul(B.mT, A.mT, dtype=compute).mT
    if alpha != 1:
        result *= alpha
    C[...] = result + beta * C if beta else result


def _compute_type(number, data):
    """Numbers below 64 are those of data types, which old code passes."""
    real = DTYPES[number] if number < 64 else _MATRIX_COMPUTE[number]
    return np.result_type(real, "F") if DTYPES[data].kind == "c" else np.dtype(real)


def gemm(dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    operands = (a, dtype, lda, 0), (b, dtype, ldb, 0), (c, dtype, ldc, 0)
    _multiply(handle, op_a, op_b, m, n, k, alpha, beta, dtype, 1, *operands)
    record(f"gemm_{dtype}", 2 * m * n * k)


def gemm_batched(dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
    for x, y, z in zip(*(vector(each, "u8", count).tolist() for each in (a, b, c)), strict=True):
        operands = (x, dtype, lda, 0), (y, dtype, ldb, 0), (z, dtype, ldc, 0)
        _multiply(handle, op_a, op_b, m, n, k, alpha, beta, dtype, 1, *operands)
    record(f"gemm_batched_{dtype}", 2 * m * n * k * count)


def gemm_ex(*arguments):
    a, b, beta, c = arguments[7:10], arguments[10:13], arguments[13], arguments[14:17]
    gemm_strided_ex(*arguments[:7], *a, 0, *b, 0, beta, *c, 0, 1, *arguments[17:])


def gemm_strided_ex(*arguments):
    a, b, beta, c = arguments[7:11], arguments[11:15], arguments[15], arguments[16:20]
    (m, n, k), count, compute = arguments[3:6], arguments[20], _compute_type(arguments[21], c[1])
    operands = [(address, DTYPES[number], *layout) for address, number, *layout in (a, b, c)]
    _multiply(*arguments[:7], beta, compute, count, *operands, arguments[21] == _TF32_COMPUTE)
    record(f"gemm{'_batched' * (count > 1)}_{DTYPES[c[1]]}", 2 * m * n * k * count)


@np.errstate(all="ignore")
def geam(dtype, handle, op_a, op_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
    total = None
    for factor, operation, address, leading in (alpha, op_a, a, lda), (beta, op_b, b, ldb):
        if factor := _scalar(handle, factor, dtype)[0]:  # or else the matrix is not read
            term = factor * _operands(operation, address, dtype, m, n, leading)[0]
            total = term if total is None else total + term
    matrix(c, dtype, m, n, ldc, "w")[...] = 0 if total is None else total
    record(f"geam_{dtype}", m * n)


@np.errstate(all="ignore")
def syrk(dtype, handle, upper, operation, n, k, alpha, a, lda, beta, c, ldc):
    alpha, beta = (_scalar(handle, address, dtype)[0] for address in (alpha, beta))
    require(ldc >= max(1, n), f"leading dimension {ldc} for {n} rows")
    (A,) = _factors(handle, False, _operands(operation, a, dtype, n, k, lda)[0])
    for j, column in enumerate(alpha * (A @ A.T)):
        start, stop = (0, j + 1) if upper else (j, n)
        address = c + (j * ldc + start) * dtype.itemsize
        out = vector(address, dtype, stop - start, "rw" if beta else "w")
        out[:] = column[start:stop] + (beta * out if beta else 0)
    record(f"syrk_{dtype}", n * n * k)


@np.errstate(all="ignore")
def dot(dtype, handle, n, x, step_x, y, step_y, out):
    result = vector(x, dtype, n, step=step_x) @ vector(y, dtype, n, step=step_y)
    _scalar(handle, out, dtype, "w")[0] = result
    record(f"dot_{dtype}", 2 * n)


FUNCTIONS = {
    "cublasCreate": create,
    "cublasGetVersion": lambda handle, out: native.put(out, 130000, ctypes.c_int),
    "cublasGemmEx": gemm_ex,
    "cublasSgemmEx": lambda *arguments: gemm_ex(*arguments, 68, 0),
    "cublasGemmStridedBatchedEx": gemm_strided_ex,
}
for _mode in "PointerMode", "MathMode":
    FUNCTIONS[f"cublasSet{_mode}"] = partial(set_mode, _mode)
    FUNCTIONS[f"cublasGet{_mode}"] = partial(get_mode, _mode)
for _letter, _dtype in PRECISIONS.items():
    for _routine in gemm, geam, syrk, dot:
        FUNCTIONS[f"cublas{_letter}{_routine.__name__}"] = partial(_routine, _dtype)
    FUNCTIONS[f"cublas{_letter}gemmBatched"] = partial(gemm_batched, _dtype)
