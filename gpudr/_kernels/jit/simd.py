"""The CPU's primitives, among them a run of an array that stays in vector registers.

A loop over lanes would store its running result after every step. As one LLVM vector it is
split into whatever registers the processor has, and is stored once at the end.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

from gpudr._kernels.jit import primitives

# Numba does not annotate these.
Context: TypeAlias = Any  # of typing or of code generation
NumbaType: TypeAlias = Any
Intrinsic: TypeAlias = tuple[Signature, Callable[..., ir.Value]]  # and what emits its code


class Lanes(types.Type):
    def __init__(self, dtype: NumbaType, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Context, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _pointer(
    context: Context,
    builder: ir.IRBuilder,
    array_type: NumbaType,
    args: list[ir.Value],
    lanes: Lanes,
) -> ir.Value:
    array = context.make_array(array_type)(context, builder, args[0])
    if context.enable_boundscheck:  # by NUMBA_BOUNDSCHECK, when the kernel is compiled
        for lane in (0, lanes.count - 1):
            at = builder.add(args[1], args[1].type(lane))
            cgutils.do_boundscheck(context, builder, at, array.nitems)
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(array.data, [args[1]]), vector.as_pointer())


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value, like: ir.Value) -> ir.Value:
    index = ir.IntType(32)
    first = builder.insert_element(like.type(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, like.type.count)(None))


def _loader(count: Callable[[NumbaType], int]) -> object:
    @intrinsic
    def load(typing: Context, array: NumbaType, at: NumbaType) -> Intrinsic:
        lanes = Lanes(array.dtype, count(array.dtype))

        def emit(
            context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
        ) -> ir.Value:
            return builder.load(_pointer(context, builder, array, args, lanes), align=4)

        return lanes(array, types.int64), emit

    return load


@intrinsic
def _store(typing: Context, array: NumbaType, at: NumbaType, lanes: NumbaType) -> Intrinsic:
    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        builder.store(args[2], _pointer(context, builder, array, args, lanes), align=4)

    return types.none(array, types.int64, lanes), emit


@intrinsic
def _prefetch(typing: Context, array: NumbaType, at: NumbaType) -> Intrinsic:
    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To read, into the second-level cache, as data.
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(2), word(1)])

    return types.none(array, types.int64), emit


@intrinsic
def _any_less(typing: Context, a: NumbaType, b: NumbaType) -> Intrinsic:
    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        mask = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.count))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(a, b), emit


@intrinsic
def _minimum(typing: Context, a: NumbaType, b: NumbaType) -> Intrinsic:
    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return a(a, b), emit


@intrinsic
def _plus(typing: Context, lanes: NumbaType, scalar: NumbaType) -> Intrinsic:
    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        return builder.fadd(args[0], _broadcast(builder, args[1], args[0]))

    return lanes(lanes, lanes.dtype), emit


@intrinsic
def _add_product(
    typing: Context, total: NumbaType, lanes: NumbaType, scalar: NumbaType
) -> Intrinsic:
    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        product = builder.fmul(args[1], _broadcast(builder, args[2], args[1]), flags=("contract",))
        return builder.fadd(args[0], product, flags=("contract",))

    return lanes(total, lanes, lanes.dtype), emit


@intrinsic
def _add_into(typing: Context, array: NumbaType, at: NumbaType, lanes: NumbaType) -> Intrinsic:
    wide = Lanes(array.dtype, lanes.count)

    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        pointer = _pointer(context, builder, array, args, wide)
        known = builder.load(pointer, align=4)
        builder.store(builder.fadd(known, builder.fpext(args[2], known.type)), pointer, align=4)

    return types.none(array, types.int64, lanes), emit


@intrinsic
def _integer_product(typing: Context, A: NumbaType, i: NumbaType, j: NumbaType) -> Intrinsic:
    """Of two rows of int16. LLVM's own vectors for such a loop are only half as long."""
    lanes = Lanes(types.int16, primitives.INTEGERS)
    word = ir.IntType(32)
    terms, sums = (ir.VectorType(word, count) for count in (lanes.count, lanes.count // 2))

    def emit(
        context: Context, builder: ir.IRBuilder, _: Signature, args: list[ir.Value]
    ) -> ir.Value:
        width = builder.extract_value(context.make_array(A)(context, builder, args[0]).shape, 1)
        total = cgutils.alloca_once_value(builder, sums(None))

        def run(row: ir.Value, axis: ir.Value) -> ir.Value:
            at = builder.add(builder.mul(row, width), axis)
            pointer = _pointer(context, builder, A, [args[0], at], lanes)
            return builder.sext(builder.load(pointer, align=2), terms)

        steps = width.type(0), width, width.type(lanes.count)
        with cgutils.for_range_slice(builder, *steps) as (axis, _count):
            products = builder.mul(run(args[1], axis), run(args[2], axis))
            # Adding adjacent products is one instruction.
            even, odd = (sums(list(range(first, lanes.count, 2))) for first in (0, 1))
            pairs = builder.add(
                *(builder.shuffle_vector(products, products, at) for at in (even, odd))
            )
            builder.store(builder.add(builder.load(total), pairs), total)
        name = f"llvm.vector.reduce.add.v{sums.count}i32"
        add_up = cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, [sums]), name)
        return builder.call(add_up, [builder.load(total)])

    return types.int32(A, types.int64, types.int64), emit


# Numba compares the signatures of an overload and its implementation, annotations included.
_add: Any = _plus
overload(operator.add)(lambda a, b: (lambda a, b: _add(a, b)) if isinstance(a, Lanes) else None)

# The product's sums must stay in registers, and only AVX-512 has room for all of them.
_FEATURES = numba.config.CPU_FEATURES or get_host_cpu_features()  # type: ignore[attr-defined]
_VECTOR_BYTES = 128 if "+avx512f" in _FEATURES else 64

PRIMITIVES = {
    "sqrt": math.sqrt,
    "fabs": abs,
    "minimum": _minimum,
    "maximum": max,
    "differs": numba.njit(inline="always")(primitives.differs),
    "load": _loader(lambda dtype: primitives.ROW_BYTES * 8 // dtype.bitwidth),
    "load_half": _loader(lambda dtype: primitives.ROW_BYTES * 4 // dtype.bitwidth),
    "VECTOR_BYTES": _VECTOR_BYTES,
    "load_vectors": _loader(lambda t: min(primitives.VECTORS, _VECTOR_BYTES * 8 // t.bitwidth)),
    "prefetch": _prefetch,
    "store": _store,
    "any_less": _any_less,
    "add_product": _add_product,
    "add_into": _add_into,
    "integer_product": _integer_product,
}
