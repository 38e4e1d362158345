"""The hot loops. Each file holds a loop's forms and the choice between them.

The portable form is array API code, and is the specification. A fused form is the same
arithmetic compiled by Numba or by ``cupyx.jit``.
"""
