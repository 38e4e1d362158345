"""Stand-ins for the kernels that CuPy's wheel holds as machine code: sorts and random numbers."""

import math

import cupy
import numpy as np

from .views import record, vector


def _rows(address, dtype, shape, use):
    return vector(address, dtype, math.prod(shape), use).reshape(shape)


def _order(rows, descending):
    if descending:
        raise NotImplementedError("Descending sorts are not emulated.")
    record("sort")
    return np.argsort(rows, kind="stable")


def sort(dtype, data, scratch, shape, descending=False):
    rows = _rows(data, dtype, shape, "rw")
    rows[...] = np.take_along_axis(rows, _order(rows, descending), -1)


def argsort(dtype, indices, data, scratch, shape, descending=False):
    _rows(indices, np.intp, shape, "w")[...] = _order(_rows(data, dtype, shape, "r"), descending)


class Generator:
    """`cupy.random.default_rng`, with NumPy's numbers."""

    def __init__(self, seed=None):
        self._source = np.random.default_rng(seed)

    def __getattr__(self, name):
        draw = getattr(self._source, name)
        return lambda *arguments, **options: cupy.asarray(draw(*arguments, **options))
