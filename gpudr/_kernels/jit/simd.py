"""The CPU's primitives, among them a run of an array that stays in vector registers.

A loop over lanes would store its running result after every step. As one LLVM vector it is
split into whatever registers the processor has, and is stored once at the end.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from gpudr._kernels.jit import primitives as forms


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _pointer(context: Any, builder: Any, array_type: Any, args: Any, lanes: Lanes) -> Any:
    array = context.make_array(array_type)(context, builder, args[0])
    if context.enable_boundscheck:  # by NUMBA_BOUNDSCHECK, when the kernel is compiled
        for lane in (0, lanes.count - 1):
            at = builder.add(args[1], args[1].type(lane))
            cgutils.do_boundscheck(context, builder, at, array.nitems)
    vector = context.get_value_type(lanes)
    return builder.bitcast(builder.gep(array.data, [args[1]]), vector.as_pointer())


def _spread(builder: Any, scalar: Any, like: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(like.type(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, like.type.count)(None))


def _loader(count: Callable[[Any], int]) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, at: Any) -> Any:
        lanes = Lanes(array.dtype, count(array.dtype))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_pointer(context, builder, array, args, lanes), align=4)

        return lanes(array, types.int64), emit

    return load


@intrinsic
def _store(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, array, args, lanes), align=4)

    return types.none(array, types.int64, lanes), emit


@intrinsic
def _prefetch(typing: Any, array: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To read, into the second-level cache, as data.
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(2), word(1)])

    return types.none(array, types.int64), emit


@intrinsic
def _any_less(typing: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(a.count))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(a, b), emit


@intrinsic
def _minimum(typing: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return a(a, b), emit


@intrinsic
def _plus(typing: Any, lanes: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], _spread(builder, args[1], args[0]))

    return lanes(lanes, lanes.dtype), emit


@intrinsic
def _add_product(typing: Any, total: Any, lanes: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[1], _spread(builder, args[2], args[1]), flags=("contract",))
        return builder.fadd(args[0], product, flags=("contract",))

    return lanes(total, lanes, lanes.dtype), emit


# Numba compares the signatures of an overload and its implementation, annotations included.
_add: Any = _plus
overload(operator.add)(lambda a, b: (lambda a, b: _add(a, b)) if isinstance(a, Lanes) else None)

PRIMITIVES = {
    "sqrt": math.sqrt,
    "fabs": abs,
    "minimum": _minimum,
    "maximum": max,
    "differs": numba.njit(inline="always")(forms.differs),
    "load": _loader(lambda dtype: forms.ROW_BYTES * 8 // dtype.bitwidth),
    "load_vectors": _loader(lambda dtype: forms.VECTORS),
    "prefetch": _prefetch,
    "store": _store,
    "any_less": _any_less,
    "add_product": _add_product,
}
