"""A vector of LANES floats, as a type for Numba's kernels, with +, - and *.

Numba vectorises a plain loop well, but not the loop around it, and it cannot keep an array in registers.
A sum held in one of these stays in two registers for a whole loop.

    total = splat(0)
    for row in range(rows):
        total += load(table, row * width + column, count)  # `count` columns at once, up to LANES
"""

from __future__ import annotations

import operator
from typing import Any, Callable

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
LANES = 32 if "+avx512f" in _FEATURES else 16

_INT32 = ir.IntType(32)
_FLOATS, _MASK = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(1), LANES)
_ALIGNMENT = 4  # in bytes: any float may be a vector's first


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"vector{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _FLOATS)


def _define(python_operators: list[Callable[[Any, Any], Any]], instruction: str) -> None:
    def typer(context: Any) -> Any:
        return lambda a, b: _VECTOR if a == b == _VECTOR else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])  # a * b + c may become one instruction

    for python_operator in python_operators:
        type_callable(python_operator)(typer)
        lower_builtin(python_operator, _VectorType, _VectorType)(emit)


_define([operator.add, operator.iadd], "fadd")
_define([operator.sub], "fsub")
_define([operator.mul], "fmul")


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first_lane = ir.Constant(ir.VectorType(_INT32, LANES), [0] * LANES)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INT32(0)), empty, first_lane)


def _address(context: Any, builder: Any, array_type: Any, array: Any, place: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [place])


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _first_lanes(builder: Any, count: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))
    return builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, _INT32)))


def _call_masked(builder: Any, action: str, result: Any, *arguments: Any) -> Any:
    name = f"llvm.masked.{action}.v{LANES}f32.p0v{LANES}f32"
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), arguments)


@intrinsic
def splat(typing_context: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _VECTOR(types.float32), lambda context, builder, signature, arguments: _repeat(builder, arguments[0])


@intrinsic
def splat_at(typing_context: Any, array: Any, place: Any) -> Any:
    """`array.flat[place]` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, array, *arguments)))

    return (_VECTOR(array, types.intp), emit) if _is_floats(array) else None


@intrinsic
def load(typing_context: Any, array: Any, place: Any, count: Any) -> Any:
    """`array.flat[place : place + count]`, cut to LANES or filled up with zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, array, *arguments[:2]), _FLOATS.as_pointer())
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(builder.icmp_signed(">=", arguments[2], arguments[2].type(LANES)), True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=_ALIGNMENT), result)
            with part:
                mask, zeros = _first_lanes(builder, arguments[2]), ir.Constant(_FLOATS, None)
                builder.store(_call_masked(builder, "load", _FLOATS, pointer, _INT32(_ALIGNMENT), mask, zeros), result)
        return builder.load(result)

    return (_VECTOR(array, types.intp, types.intp), emit) if _is_floats(array) else None


@intrinsic
def store(typing_context: Any, array: Any, place: Any, count: Any, vector: Any) -> Any:
    """Write the first `count` lanes of `vector` into `array.flat`, from `place` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, array, *arguments[:2]), _FLOATS.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", arguments[2], arguments[2].type(LANES)), True) as (whole, part):
            with whole:
                builder.store(arguments[3], pointer, align=_ALIGNMENT)
            with part:
                mask = _first_lanes(builder, arguments[2])
                _call_masked(builder, "store", ir.VoidType(), arguments[3], pointer, _INT32(_ALIGNMENT), mask)
        return context.get_dummy_value()

    return (types.none(array, types.intp, types.intp, _VECTOR), emit) if _is_floats(array) else None


def _selection(comparison: str) -> Any:
    def select(typing_context: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), emit

    return intrinsic(select)


# where_greater(a, b, chosen, otherwise) is np.where(a > b, chosen, otherwise).
where_greater, where_equal = _selection(">"), _selection("==")
