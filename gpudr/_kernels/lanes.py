"""The CPU's primitives, among them a row of lanes that stays in vector registers.

A loop over lanes would store its running minimum after every edge. As one LLVM vector it is
split into whatever registers the processor has, and is stored once for each vertex.
"""

import math
import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from . import jit


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, jit.ROW_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    tile = context.make_array(signature.args[0])(context, builder, args[0])
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(tile.data, [args[1]]), vector.as_pointer())


@intrinsic
def load(typing: Any, tile: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=4)

    return Lanes(tile.dtype)(tile, types.int64), emit


@intrinsic
def store(typing: Any, tile: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args), align=4)

    return types.none(tile, types.int64, lanes), emit


@intrinsic
def any_less(typing: Any, a: Any, b: Any) -> Any:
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
def _add(typing: Any, lanes: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = ir.IntType(32)
        first = builder.insert_element(args[0].type(ir.Undefined), args[1], index(0))
        everywhere = ir.VectorType(index, lanes.count)(None)
        return builder.fadd(args[0], builder.shuffle_vector(first, first, everywhere))

    return lanes(lanes, lanes.dtype), emit


# Numba compares the signatures of an overload and its implementation, annotations included.
overload(operator.add)(lambda a, b: (lambda a, b: _add(a, b)) if isinstance(a, Lanes) else None)

PRIMITIVES = {
    "sqrt": math.sqrt,
    "fabs": abs,
    "minimum": _minimum,
    "maximum": max,
    "differs": numba.njit(inline="always")(jit.differs),
    "load": load,
    "store": store,
    "any_less": any_less,
}
