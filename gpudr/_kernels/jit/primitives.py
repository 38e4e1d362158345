"""What a kernel may call, in plain Python. Each target replaces these with its own, by name."""

import math
from typing import Any

from gpudr._runtime.devices.device import Array

WARP = 32
ROW_BYTES = 512  # of one vertex's lanes on the CPU: eight AVX-512 registers
VECTORS = 16  # the product takes a multiple of so many
INTEGERS = 32  # and so does `integer_product`

cuda: Any = None  # cupyx.jit, inside a GPU kernel
# These exist on the CPU alone (see `simd`).
load_half: Any = None  # of the lanes that `load` takes
store: Any = None
prefetch: Any = None
any_less: Any = None
VECTOR_BYTES: Any = None  # the most that `load_vectors` takes
load_vectors: Any = None
add_product: Any = None
integer_product: Any = None
add_into: Any = None  # an array, which may be of a wider type


def sqrt(x: Array) -> Array:
    return math.sqrt(x)


def fabs(x: Array) -> Array:
    return abs(x)


def minimum(a: Array, b: Array) -> Array:
    return b if b < a else a


def maximum(a: Array, b: Array) -> Array:
    return b if b > a else a


def differs(a: Array, b: Array) -> Array:
    """1 or 0."""
    return a != b


def load(tile: Array, at: Array) -> Array:
    """One lane on a GPU thread; on the CPU, all the lanes from `at` on (see `simd`)."""
    return tile[at]
