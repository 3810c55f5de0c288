"""Functions of vectors in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raykiln.ops.cpu.simd.vector import (
    VectorType,
    call_llvm,
    operands,
    shuffle,
    vector_among,
    widen,
)


@intrinsic(prefer_literal=True)
def broadcast(_typing: Any, scalar: Any, lanes: Any) -> Any:
    kind = VectorType(types.float32, lanes.literal_value)

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return widen(context, builder, values[0], scalar, kind)

    return kind(scalar, lanes), emit


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
        return builder.select(values[0], *operands(context, builder, called.args[1:], values[1:]))

    return vector_among((chosen, otherwise))(mask, chosen, otherwise), emit


def _bound(symbol: str) -> Any:
    def typed(_typing: Any, vector: Any, limit: Any) -> Any:
        def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
            a, b = operands(context, builder, called.args, values)
            return builder.select(builder.fcmp_ordered(symbol, a, b), a, b)

        return vector(vector, limit), emit

    return intrinsic(typed)


# Both give `limit` where the vector is NaN.
at_least = _bound(">")
at_most = _bound("<")


def _unary(result: Callable[[Any], Any], build: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic of one vector: `result(its type)`, computed by `build(builder, it, type)`."""

    def typed(_typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
            return build(builder, values[0], context.get_value_type(called.return_type))

        return result(vector)(vector), emit

    return intrinsic(typed)


def _elementwise(name: str) -> Any:
    return _unary(
        lambda kind: kind,
        lambda builder, v, out: call_llvm(builder, f"llvm.{name}.v{out.count}f32", out, [v]),
    )


def _of(element: Any) -> Callable[[Any], Any]:
    return lambda kind: VectorType(element, kind.lanes)


def _half(which: int) -> Any:
    return _unary(
        lambda kind: VectorType(kind.element, kind.lanes // 2),
        lambda builder, v, out: shuffle(
            builder, v, v, range(which * out.count, (which + 1) * out.count)
        ),
    )


def _sum_by_halves(builder: Any, v: Any, _out: Any) -> Any:
    """In a fixed order. LLVM's own sum can round one way when compiled, and another when cached."""
    while (half := v.type.count // 2) > 0:
        low, high = (shuffle(builder, v, v, range(first, first + half)) for first in (0, half))
        v = builder.fadd(low, high)
    return builder.extract_element(v, ir.IntType(32)(0))


absolute = _elementwise("fabs")
floor = _elementwise("floor")
sqrt = _elementwise("sqrt")
to_int = _unary(_of(types.int32), lambda builder, v, out: builder.fptosi(v, out))
to_float = _unary(_of(types.float32), lambda builder, v, out: builder.sitofp(v, out))
bits_to_float = _unary(_of(types.float32), lambda builder, v, out: builder.bitcast(v, out))
float_to_bits = _unary(_of(types.int32), lambda builder, v, out: builder.bitcast(v, out))
low_half = _half(0)
high_half = _half(1)
total = _unary(lambda kind: kind.element, _sum_by_halves)
mask_bits = _unary(
    lambda _: types.int64,
    lambda builder, v, out: builder.zext(builder.bitcast(v, ir.IntType(v.type.count)), out),
)


@intrinsic
def join(_typing: Any, low: Any, high: Any) -> Any:
    def emit(_context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return shuffle(builder, values[0], values[1], range(2 * low.lanes))

    return VectorType(low.element, 2 * low.lanes)(low, high), emit


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of an integer."""

    def emit(_context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


def picker(order: Any) -> Any:
    """An intrinsic that makes a new vector of the lanes numbered in `order`."""
    return _unary(
        lambda kind: VectorType(kind.element, len(order)),
        lambda builder, v, _out: shuffle(builder, v, v, order),
    )
