"""Every kernel as machine code for real cards, through CuPy's private API."""

import importlib
import pkgutil
import re
from io import StringIO
from pathlib import Path

import numpy as np
import pytest
from kernel_checks import (
    DTYPES,
    chain,
    check_fold,
    check_paths,
    check_pooling,
    check_product,
    check_selection,
    check_stress,
    check_strip,
    recorded_launches,
)

import gpudr
from gpudr._kernels.distances import dense
from gpudr._kernels.jit import forms

ARCHITECTURES = {"T4": "sm_75", "H100": "sm_90"}


def all_kernels():
    names = [module.name for module in pkgutil.walk_packages(gpudr.__path__, "gpudr.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    found = (value for module in modules for value in vars(module).values())
    return {kernel.function.__name__ for kernel in found if type(kernel) is forms.GpuKernel}


def launches(device, dtype):
    """What the wrappers pass, with each layout in which their callers can hand them arrays."""
    with recorded_launches() as recorded:
        for hierarchy in (False, True):
            check_paths(device, chain(np.ones(2)), dtype, hierarchy, np.array([[0]]))
        check_paths(device, chain(np.ones(999)), dtype, True, np.array([[0]]))  # has wide levels
        for by_column in (False, True):
            check_product(device, dtype, 5, slice(1, 3), 2, by_column)
        for whole_rows in (False, True):
            check_stress(device, dtype, 2, 5, slice(1, 3), True, whole_rows)
        check_pooling(device, dtype, 2000)
        check_strip(device, dtype, 5, slice(1, 3))
        check_selection(device, dtype, 6, 2, 3)
        for columns in (slice(None), slice(1, 3)):
            check_fold(device, dtype, dense.SQUARES, 2, columns, columns)
    return sorted(recorded, key=lambda launch: (launch.name, str(launch.arguments)))


def translate(launch, small):
    """CuPy's C++ for this launch. Arrays that are not `small` get 64-bit offsets."""
    from cupyx.jit import _compile, _cuda_types

    types = [
        _cuda_types.Scalar(dtype) if ndim is None else _cuda_types.CArray(dtype, ndim, flat, small)
        for dtype, ndim, flat in launch.arguments
    ]
    raw = launch.kernel.compiled
    attributes = ['extern "C"', "__global__"]
    return _compile.transpile(raw._func, attributes, raw._mode, types, _cuda_types.void)


def build(translations, architecture):
    """A cubin that holds them all, and the registers that a thread of each needs."""
    import cupy
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda.compiler import _NVRTCProgram

    # One program, because reading CuPy's headers takes longer than compiling a kernel.
    headers = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "float16.cuh")
    parts = [f"#include <cupy/{header}>" for header in headers]
    for number, result in enumerate(translations):
        code = result.code.replace(f" {result.func_name}(", f" variant{number}(")
        parts.append(f"namespace scope{number} {{\n{code}\n}}")
    include = Path(cupy.__file__).parent / "_core" / "include"
    runtime = find_nvidia_header_directory("cudart")
    folders = include, *sorted((include / "cupy" / "_cccl").glob("*/")), runtime
    options = (
        *translations[0].options,
        *(f"-I{folder}" for folder in folders),
        *(f"-arch={architecture}", "-ftz=true", "--device-as-default-execution-space"),
        "--ptxas-options=-v",
    )
    log = StringIO()
    cubin = _NVRTCProgram("\n".join(parts), "kernels.cu", method="cubin").compile(options, log)[0]
    return cubin, list(map(int, re.findall(r"Used (\d+) registers", log.getvalue())))


def test_every_kernel_is_launched_by_these_tests(device):
    assert {launch.name for launch in launches(device, "float32")} == all_kernels()


@pytest.mark.parametrize("card", ARCHITECTURES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_kernel_compiles(device, dtype, card):
    recorded = launches(device, dtype)
    translations = [translate(launch, small) for launch in recorded for small in (True, False)]
    cubin, registers = build(translations, ARCHITECTURES[card])
    assert cubin.startswith(b"\x7fELF")
    assert len(registers) == len(translations)
    # A block that wants more registers than a multiprocessor has compiles, but cannot launch.
    assert max(registers) * max(launch.threads for launch in recorded) <= 65_536


@pytest.mark.parametrize(("dtype", "other"), [("float64", "float"), ("float32", "double")])
def test_kernels_compute_in_the_precision_of_their_data(device, dtype, other):
    for launch in launches(device, dtype):
        assert {a.dtype for a in launch.arguments if a.dtype in DTYPES} == {dtype}
        code = translate(launch, True).code
        assert not re.findall(rf".*\b{other}\b.*", code), launch.name
