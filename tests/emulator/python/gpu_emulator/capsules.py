"""Points CuPy's CUDA calls at the emulator.

CuPy takes every CUDA function from a table of capsules, `__pyx_capi__`, in a module of
cuda-bindings or nvmath. A capsule holds the function's address and is named by its C signature.
"""

import ctypes
import re
import sys
from ctypes import c_byte, c_char_p, c_int, c_int64, c_uint64, c_void_p, py_object
from functools import partial

from . import native

_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_redirect = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)
NOTHING = native.library.emu_do_nothing  # in C, so it can be called while Python shuts down


def replace_runtime(module):
    _replace(module, {}, failure=801)


def replace_driver(module):
    from . import modules

    _replace(module, modules.FUNCTIONS | {"cuModuleUnload": NOTHING}, failure=801)


def replace_blas(module):
    from . import blas, solver

    idle = dict.fromkeys(["cublasDestroy", "cublasSetStream"], NOTHING)
    _replace(module, blas.FUNCTIONS | solver.FUNCTIONS | idle, failure=7, aloud=True)


def replace_solver(module):
    from . import solver

    idle = ["cusolverDnDestroy", "cusolverDnSetStream", "cusolverDnDestroyParams"]
    _replace(module, solver.FUNCTIONS | dict.fromkeys(idle, NOTHING), failure=3, aloud=True)


def replace_absent(module):
    """Sparse matrices can be built and copied, but no more."""
    idle = [f"cusparse{verb}MatDescr" for verb in ("Create", "Destroy")]
    _replace(module, dict.fromkeys(idle, NOTHING), failure=999, aloud=True)


def _replace(module, functions, failure, aloud=False):
    """`aloud` is for libraries whose exceptions in CuPy have no room for a message."""

    def report(name, why, *_):
        message = f"{name}: {why}"
        if aloud:
            print(f"gpu-emulator: {message}", file=sys.stderr)
        return native.fail(failure, message.encode())

    def call(name, *arguments):
        try:
            functions[name](*arguments)
        except BaseException as error:  # ctypes would print it and go on
            return report(name, f"{type(error).__name__}: {error}")
        return 0

    for name, capsule in module.__pyx_capi__.items():
        if functions.get(name) is NOTHING:
            address = native.address_of(NOTHING)
        elif name in functions:
            address = native.address_of(partial(call, name), c_int, _argument_types(capsule))
        elif hasattr(native.library, name):
            address = native.address_of(getattr(native.library, name))
        elif _name_of(capsule).startswith(b"char const *"):  # the text for a status
            address = native.address_of(native.last_error)
        else:
            address = native.address_of(partial(report, name, "not emulated"), c_int)
        _redirect(capsule, address)


def _argument_types(capsule):
    def kind(declared):
        if re.search(r"\*|Handle|Params|Info_t|Stream|CUmodule|size_t", declared):
            return c_uint64
        if re.search("int64|long|LONG", declared):
            return c_int64
        return c_byte if "char" in declared else c_int

    return list(map(kind, _name_of(capsule).decode().partition("(")[2].split(",")))
