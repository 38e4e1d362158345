"""Arrays and launches too large to emulate whole, for tests of offsets beyond 32 bits."""

import math
import weakref
from contextlib import contextmanager
from ctypes import c_uint64

import cupy
import numpy as np

from . import native


class _Addresses:
    def __init__(self, size):
        self.first = native.reserve_addresses(size)
        if not self.first:
            raise MemoryError("The emulator has run out of addresses.")
        weakref.finalize(self, native.release, self.first)


def empty(shape, dtype, rows=slice(None), columns=slice(None)):
    """A matrix with memory behind these rows and columns only. The rest is out of bounds."""
    itemsize = np.dtype(dtype).itemsize
    size = math.prod(shape) * itemsize
    addresses = _Addresses(size)
    columns = range(shape[1])[columns]
    for row in range(shape[0])[rows]:
        offset = (row * shape[1] + columns.start) * itemsize
        native.provide(addresses.first + offset, len(columns) * itemsize)
    memory = cupy.cuda.UnownedMemory(addresses.first, size, addresses)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


@contextmanager
def last_blocks(count):
    """Every launch runs only its last `count` blocks."""
    limit = c_uint64.in_dll(native.library, "emu_last_blocks")
    earlier = limit.value
    limit.value = count
    try:
        yield
    finally:
        limit.value = earlier
