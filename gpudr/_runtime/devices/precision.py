"""Full float32 products on a GPU, whatever ``CUPY_TF32`` asks for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.Lock()
_replaced: list[int] = []  # the compute type that each running job found; the first is the user's


@contextmanager
def full_precision() -> Iterator[None]:
    """TF32 keeps 10 bits of a factor, which voids every error bound here.

    CuPy has one compute type for the whole process, so the last job to leave restores it.
    """
    from cupy._core import _routines_linalg as linalg

    with _lock:
        _replaced.append(linalg.get_compute_type(np.float32))
        linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_DEFAULT)
    try:
        yield
    finally:
        with _lock:
            linalg.set_compute_type(np.float32, _replaced.pop())
