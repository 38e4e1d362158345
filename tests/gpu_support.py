"""The GPU path without a GPU: stand-in device arrays, a simulator, and a compiler for kernels."""

import ast
import importlib
import inspect
import operator
import os
import pkgutil
import random
import re
import sys
from collections import Counter, defaultdict
from contextlib import nullcontext
from functools import cache, partial
from io import StringIO
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple
from unittest import mock

import array_api_compat.numpy as numpy_xp
import numpy as np
import pytest

import gpudr
from gpudr._kernels import jit
from gpudr._runtime import backend


def all_kernels():
    names = [module.name for module in pkgutil.walk_packages(gpudr.__path__, "gpudr.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    found = (value for module in modules for value in vars(module).values())
    return {kernel.function.__name__: kernel for kernel in found if type(kernel) is jit.GpuKernel}


# ---- arrays that keep CuPy's distance from NumPy


class Device:
    """Like CuPy's, it compares by number and has no hash."""

    id = 0

    def __eq__(self, other):
        return isinstance(other, Device)

    def __repr__(self):
        return "<simulated device>"


class DeviceArray:
    """It mixes with scalars and its own kind only. Reductions stay on the device."""

    __array_ufunc__ = __hash__ = None
    device = Device()
    downloads: list[int]  # the size of every read by the host, which would wait for a real GPU

    def __init__(self, values):
        self._values = np.asarray(values)

    def __array_namespace__(self, api_version=None):
        return NAMESPACE

    def __array__(self, *args, **kwargs):
        raise TypeError("A device array was converted to NumPy implicitly.")

    def _read(self):
        self.downloads.append(self._values.size)
        return self._values.copy()

    def __dlpack__(self, **options):
        return self._read().__dlpack__(**options)

    def __bool__(self):
        return bool(self._read())

    def __int__(self):
        return int(self._read())

    def __float__(self):
        return float(self._read())

    def __len__(self):
        return len(self._values)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "itemsize", "strides", "T", "mT"):
            return _to_device(getattr(self._values, name))
        if name in ("ravel", "copy"):
            return partial(_on_device, getattr(self._values, name))
        raise AttributeError(name)


def _to_device(result):
    if isinstance(result, tuple):
        return tuple(map(_to_device, result))
    return DeviceArray(result) if isinstance(result, np.ndarray | np.generic) else result


def _operand(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A host array was mixed with device arrays.")
    if isinstance(value, list | tuple):
        return type(value)(map(_operand, value))
    return value._values if isinstance(value, DeviceArray) else value


def _on_device(function, *args, **options):
    with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        return _to_device(function(*_operand(args), **options))


def _operator(name):
    return lambda *args: _on_device(getattr(np.ndarray, name), *args)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
):
    for _side in ("", "r", "i"):
        setattr(DeviceArray, f"__{_side}{_name}__", _operator(f"__{_side}{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem", "setitem"):
    setattr(DeviceArray, f"__{_name}__", _operator(f"__{_name}__"))


def _rubbish(shape, dtype=np.float64):
    """Fresh memory, filled so that using it shows."""
    kind = np.dtype(dtype).kind
    return np.full(
        shape, np.nan if kind == "f" else np.iinfo(dtype).min if kind == "i" else 1, dtype
    )


class _Namespace(ModuleType):
    def __init__(self, name, source):
        super().__init__(name)
        self._source = source

    def __getattr__(self, name):
        value = _rubbish if name == "empty" else getattr(self._source, name)
        if isinstance(value, ModuleType):
            return _Namespace(name, value)
        if isinstance(value, type) or not callable(value):
            return value

        def call(*args, device=None, **options):
            if name == "asarray" and isinstance(args[0], np.ndarray):
                args = DeviceArray(args[0].copy("K")), *args[1:]
            return _on_device(value, *args, **options)

        return call


NAMESPACE = _Namespace("cupy", numpy_xp)


class OutOfMemoryError(MemoryError):
    pass


class SimulatedGpu:
    """Until `patch` is undone, gpudr finds a GPU, whose kernels run in the simulator."""

    def __init__(self, patch, *, check_races=False, seed=0):
        self.place = backend.Place(NAMESPACE, DeviceArray.device, "cupy")
        self.check_races, self.random = check_races, random.Random(seed)
        self.launches = set()  # of (kernel's name, threads, argument types)
        self.reads = Counter()  # by the name of a kernel's argument
        self.downloads = []
        device = type("Device", (nullcontext,), {"mem_info": (1 << 32, 1 << 32)})
        pool = SimpleNamespace(free_bytes=int, get_limit=int, free_all_blocks=lambda: None)
        cupy = SimpleNamespace(
            cuda=SimpleNamespace(
                Device=device, memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
            ),
            empty=NAMESPACE.empty,
            get_default_memory_pool=lambda: pool,
            ndarray=type("ndarray", (), {}),
        )
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setitem(sys.modules, "cupyx", SimpleNamespace(errstate=lambda **_: nullcontext()))
        patch.setattr(backend, "gpu_problem", lambda: None)
        patch.setattr(DeviceArray, "downloads", self.downloads, raising=False)
        patch.setattr(jit.GpuKernel, "launch", lambda *args: self._launch(*args))

    def _launch(self, kernel, blocks, threads, args):
        assert 0 < blocks < 2**31
        assert threads in range(jit.WARP, 1025, jit.WARP)
        args = _operand(args)
        self.launches.add((kernel.function.__name__, threads, tuple(map(Argument.of, args))))
        launch = Launch(kernel, threads, args, self.random, self.check_races)
        for block in self.random.sample(range(blocks), blocks):
            launch.run(block)
        self.reads.update({memory.name: memory.reads for memory in launch.arrays})


# ---- the simulator: a thread is a generator, which pauses wherever threads must meet


class KernelError(AssertionError):
    """Undefined behaviour on a real GPU."""


# A kernel's arrays that it reads while they change, by design. Writes must still never collide.
_READ_WHILE_WRITTEN = {("_relax_gpu", "tile")}


class Memory:
    """An array as a kernel sees it: one element at a time, and no wrapping of indices."""

    def __init__(self, name, values, launch):
        self.name, self.values, self.launch, self.reads = name, values, launch, 0
        self.accesses = defaultdict(list) if launch.check_races else None
        self.tolerant = (launch.name, name) in _READ_WHILE_WRITTEN

    @property
    def shape(self):
        return tuple(map(np.int64, self.values.shape))

    def _check(self, index, kind, value=None):
        index = index if type(index) is tuple else (index,)
        if len(index) != self.values.ndim or min(index) < 0:  # NumPy checks the upper bounds
            raise IndexError(f"{self.name}{list(index)}")
        if self.accesses is not None and not (self.tolerant and kind == "read"):
            self._check_race(index, kind, value)

    def _check_race(self, index, kind, value):
        now, earlier = self.launch.now, self.accesses[index]
        # Threads may share a read, an atomic, or a write of one and the same value.
        for other, when in earlier if len(earlier) and kind != "read" else earlier[:1]:
            if other != (kind, value) and not when.precedes(now):
                raise KernelError(f"Race on {self.name}{list(index)}: {other[0]}, then {kind}.")
        if kind == "read":
            earlier.append(((kind, value), now))
        else:
            earlier[:] = [((kind, value), now)]

    def __getitem__(self, index):
        self._check(index, "read")
        self.reads += 1
        return self.values[index]

    def __setitem__(self, index, value):
        self._check(index, "write", value)
        self.values[index] = value

    def atomic(self, combine, index, value):
        self._check(index, "atomic")
        old = self.values[index]
        self.values[index] = combine(old, value)
        return old


class Moment(NamedTuple):
    block: int
    thread: int
    barriers: int  # that the block has passed
    meetings: int  # that the warp has had, of those that order memory

    def precedes(self, later):
        if self.block != later.block:
            return False
        same_warp = self.thread // jit.WARP == later.thread // jit.WARP
        return (
            self.thread == later.thread
            or self.barriers < later.barriers
            or (same_warp and self.meetings < later.meetings)
        )


class _Pauses(ast.NodeTransformer):
    """``cuda.syncthreads()`` becomes ``yield ("syncthreads", its line)``, and so on."""

    def visit_Call(self, node):
        self.generic_visit(node)
        name = getattr(node.func, "attr", "")
        if name not in ("syncthreads", "syncwarp", "shfl_xor_sync"):
            return node
        where = ast.Constant(name), ast.Constant(node.lineno)
        return ast.Yield(ast.Tuple([*where, *node.args], ast.Load()))


@cache
def _as_generator(kernel):
    lines, first = inspect.getsourcelines(kernel.function)
    tree = ast.increment_lineno(ast.parse("".join(lines)), first - 1)
    definition = _Pauses().visit(tree).body[0]
    definition.decorator_list = []
    definition.body += ast.parse("yield from ()").body
    return compile(ast.fix_missing_locations(tree), inspect.getsourcefile(kernel.function), "exec")


def _in_python(body):
    return body.rebound({"sqrt": np.sqrt}, _in_python)


class Launch:
    """Runs blocks one by one. Warps, and the threads of each, take turns in a random order."""

    def __init__(self, kernel, threads, args, order, check_races):
        self.name, self.threads = kernel.function.__name__, threads
        self.order, self.check_races = order, check_races
        names = inspect.signature(kernel.function).parameters
        self.args = [
            Memory(name, value, self) if isinstance(value, np.ndarray) else value
            for name, value in zip(names, args, strict=True)
        ]
        self.arrays = [value for value in self.args if isinstance(value, Memory)]
        self.cuda = SimpleNamespace(
            blockDim=SimpleNamespace(x=np.uint32(threads)),
            blockIdx=SimpleNamespace(),
            threadIdx=SimpleNamespace(),
            shared_memory=self._shared_memory,
            atomic_add=lambda memory, *rest: memory.atomic(operator.add, *rest),
            atomic_exch=lambda memory, *rest: memory.atomic(lambda old, new: new, *rest),
        )
        scope = _in_python(kernel).__globals__ | {"cuda": self.cuda}
        exec(_as_generator(kernel), scope)
        self.start = scope[self.name]

    def _shared_memory(self, dtype, size):
        line = sys._getframe(1).f_lineno
        if line not in self.shared:
            self.shared[line] = Memory("shared", _rubbish(size, dtype), self)
        return self.shared[line]

    def run(self, block):
        self.block, self.barriers, self.shared = block, 0, {}
        self.cuda.blockIdx.x = np.uint32(block)
        threads = [self.start(*self.args) for _ in range(self.threads)]
        warps = [self._warp(threads, first) for first in range(0, self.threads, jit.WARP)]
        with np.errstate(over="raise"):  # of 32-bit offsets, above all
            while True:
                running, barriers = list(warps), set()
                while running:
                    warp = self.order.choice(running)
                    if barrier := next(warp):
                        barriers.add(barrier)
                        running.remove(warp)
                if len(barriers) > 1:
                    raise KernelError(f"The warps of a block wait at different places: {barriers}")
                if barriers == {_END}:
                    return
                self.barriers += 1

    def _warp(self, threads, first):
        """Yields the barrier at which the warp waits for the block, or None between steps."""
        members, meetings = list(range(jit.WARP)), 0
        replies, requests = [None] * jit.WARP, [None] * jit.WARP
        while True:
            turn = self.order.randrange(jit.WARP)
            for member in (members[turn:] + members[:turn])[:: 1 if turn % 2 else -1]:
                thread = first + member
                self.cuda.threadIdx.x = _THREAD_NUMBERS[thread]
                if self.check_races:
                    self.now = Moment(self.block, thread, self.barriers, meetings)
                try:
                    requests[member] = threads[thread].send(replies[member])
                except StopIteration:
                    requests[member] = _END
            if len(places := {request[:2] for request in requests}) > 1:
                raise KernelError(f"The threads of a warp wait at different places: {places}")
            kind, replies = requests[0][0], [None] * jit.WARP
            if kind == "shfl_xor_sync":
                assert requests[0][2] == 0xFFFFFFFF
                replies = [requests[member ^ requests[member][4]][3] for member in members]
            meetings += kind == "syncwarp"
            yield requests[0] if kind in ("syncthreads", "end") else None


_END = ("end", 0)
_THREAD_NUMBERS = list(np.arange(1024, dtype=np.uint32))


# ---- compiling with no driver, through CuPy's private API


class Argument(NamedTuple):
    dtype: str
    ndim: int | None = None  # None for a scalar
    contiguous: bool = True

    @classmethod
    def of(cls, value):
        if isinstance(value, np.ndarray):
            return cls(value.dtype.name, value.ndim, value.flags.c_contiguous)
        assert isinstance(value, np.generic), "CuPy would cut a Python scalar to 32 bits"
        return cls(value.dtype.name)


def nvrtc_or_skip():
    try:
        importlib.import_module("cupy.cuda.compiler")._get_nvrtc_version()
        assert _cuda_headers(), "the CUDA runtime's headers are absent"
    except Exception as error:
        if os.environ.get("GPUDR_REQUIRE_NVRTC"):
            pytest.fail(f"NVRTC was demanded, but {error}")
        pytest.skip("CuPy or NVRTC is not installed")


def _cuda_headers():
    from cuda.pathfinder import find_nvidia_header_directory

    return find_nvidia_header_directory("cudart")


def translate(kernel, arguments, small):
    """CuPy's result for these arguments. Arrays that are not `small` get 64-bit offsets."""
    import cupy
    from cupyx.jit import _compile, _cuda_types

    types = [
        _cuda_types.Scalar(dtype) if ndim is None else _cuda_types.CArray(dtype, ndim, flat, small)
        for dtype, ndim, flat in arguments
    ]
    raw = kernel.compiled
    with (  # what a shuffle would ask the driver
        mock.patch.object(cupy._core, "_get_warpsize", return_value=jit.WARP),
        mock.patch.object(cupy._core, "_full_mask", return_value=2**jit.WARP - 1),
    ):
        attributes = ['extern "C"', "__global__"]
        return _compile.transpile(raw._func, attributes, raw._mode, types, _cuda_types.void)


def build(translations):
    """An sm_90 cubin that holds them all, and the registers that a thread of each needs."""
    import cupy
    from cupy.cuda.compiler import _NVRTCProgram

    # One program, because reading CuPy's headers takes longer than compiling a kernel.
    headers = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "float16.cuh")
    parts = [f"#include <cupy/{header}>" for header in headers]
    for number, result in enumerate(translations):
        code = result.code.replace(f" {result.func_name}(", f" variant{number}(")
        parts.append(f"namespace scope{number} {{\n{code}\n}}")
    include = Path(cupy.__file__).parent / "_core" / "include"
    folders = include, *sorted((include / "cupy" / "_cccl").glob("*/")), _cuda_headers()
    options = (
        *translations[0].options,
        *(f"-I{folder}" for folder in folders),
        *("-arch=sm_90", "-ftz=true", "--device-as-default-execution-space"),
        "--ptxas-options=-v",
    )
    log = StringIO()
    cubin = _NVRTCProgram("\n".join(parts), "kernels.cu", method="cubin").compile(options, log)[0]
    return cubin, list(map(int, re.findall(r"Used (\d+) registers", log.getvalue())))
