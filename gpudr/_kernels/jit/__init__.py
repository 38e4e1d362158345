"""Compilation: the only users of Numba's and CuPy's internals."""
