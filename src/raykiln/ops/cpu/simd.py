"""Explicit SIMD for Numba: vectors of any width, which LLVM maps to AVX-512, AVX2 or NEON.

Vectors take + - * / & | ^ << >> and comparisons, with each other or with a scalar. Memory is
addressed by a flat index into a C-contiguous array, and checked only under NUMBA_BOUNDSCHECK=1.
A `lanes` argument must be a compile-time constant.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from raykiln.ops.cpu.jit import CHECKED

LANES = 16
"""The working width: one cache line of floats."""
WIDE_REGISTERS = bool(llvmlite.binding.get_host_cpu_features().get("avx512f"))

Vec = Any
"""For annotations: a vector inside a kernel."""

_INT = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: _INT, types.boolean: ir.IntType(1)}
_FAST = ("contract", "nsz", "arcp")


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(name=f"{element}x{lanes}")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(_ELEMENTS[self.element], self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], flags: Any = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, fastmath=flags)


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(list(order)))


def _widen(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    """A scalar in every lane; a vector as it is."""
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, kind.element)
    first = builder.insert_element(kind.llvm(ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, first, first, [0] * kind.lanes)


def _operands(context: Any, builder: Any, given: Any, values: Any) -> list[Any]:
    kind = _vector_among(given)
    return [_widen(context, builder, *pair, kind) for pair in zip(values, given, strict=True)]


def _vector_among(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _define_operator(functions: list[Any], emit: Callable[..., Any], compares: bool) -> None:
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, _keywords: Any) -> Any:
            kind = _vector_among(arguments)
            if kind is None:
                return None
            result = VectorType(types.boolean, kind.lanes) if compares else kind
            return signature(result, *arguments)

    def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
        is_float = _vector_among(called.args).element == types.float32
        return emit(builder, is_float, *_operands(context, builder, called.args, values))

    for function in functions:
        infer_global(function)(type("Typing", (Typing,), {"key": function}))
        for pair in itertools.product((VectorType, types.Number), repeat=2):
            if VectorType in pair:
                lower_builtin(function, *pair)(lower)


def _define_arithmetic(name: str, on_floats: str, on_integers: str) -> None:
    def emit(builder: Any, is_float: bool, a: Any, b: Any) -> Any:
        if is_float:
            return getattr(builder, on_floats)(a, b, flags=_FAST)
        return getattr(builder, on_integers)(a, b)

    _define_operator([getattr(operator, f"__{i}{name}__") for i in ("", "i")], emit, False)


def _define_comparison(function: Any, symbol: str) -> None:
    def emit(builder: Any, is_float: bool, a: Any, b: Any) -> Any:
        if not is_float:
            return builder.icmp_signed(symbol, a, b)
        # As in Python, NaN is unequal to everything, and neither less nor greater.
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    _define_operator([function], emit, True)


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_arithmetic("truediv", "fdiv", "")
_define_arithmetic("and", "", "and_")
_define_arithmetic("or", "", "or_")
_define_arithmetic("xor", "", "xor")
_define_arithmetic("lshift", "", "shl")
_define_arithmetic("rshift", "", "lshr")
_define_comparison(operator.lt, "<")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ne, "!=")


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    view = context.make_array(kind)(context, builder, array)
    if CHECKED:
        below = builder.icmp_signed("<", index, index.type(0))
        above = builder.icmp_signed(">", builder.add(index, index.type(count)), view.nitems)
        with cgutils.if_unlikely(builder, builder.or_(below, above)):
            context.call_conv.return_user_exc(builder, IndexError, ("SIMD access out of bounds",))
    return builder.gep(view.data, [index])


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    kind = VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], kind.lanes)
        return builder.load(builder.bitcast(pointer, kind.llvm.as_pointer()), align=4)

    return kind(array, types.intp, lanes), emit


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], vector.lanes)
        builder.store(values[2], builder.bitcast(pointer, vector.llvm.as_pointer()), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def read(_typing: Any, array: Any, index: Any) -> Any:
    """One element, without the test for a negative index that array[index] pays."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], 1))

    return array.dtype(array, types.intp), emit


@intrinsic
def gather(_typing: Any, array: Any, indices: Any) -> Any:
    kind = VectorType(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        result = kind.llvm(ir.Undefined)
        for lane in map(_INT, range(kind.lanes)):
            index = builder.zext(builder.extract_element(values[1], lane), cgutils.intp_t)
            element = builder.load(_address(context, builder, array, values[0], index, 1))
            result = builder.insert_element(result, element, lane)
        return result

    return kind(array, indices), emit


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading a cache line. It is a hint, so any index is safe."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic(prefer_literal=True)
def splat(_typing: Any, scalar: Any, lanes: Any) -> Any:
    kind = VectorType(types.float32, lanes.literal_value)

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return _widen(context, builder, values[0], scalar, kind)

    return kind(scalar, lanes), emit


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, called.args[1:], values[1:]))

    return _vector_among((chosen, otherwise))(mask, chosen, otherwise), emit


def _bound(symbol: str) -> Any:
    def typed(_typing: Any, vector: Any, limit: Any) -> Any:
        def emit(context: Any, builder: Any, called: Any, values: Any) -> Any:
            a, b = _operands(context, builder, called.args, values)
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


def _elementwise(name: str, flags: tuple[str, ...] = ()) -> Any:
    return _unary(
        lambda kind: kind,
        lambda builder, v, out: _call(builder, f"llvm.{name}.v{out.count}f32", out, [v], flags),
    )


def _of(element: Any) -> Callable[[Any], Any]:
    return lambda kind: VectorType(element, kind.lanes)


def _half(which: int) -> Any:
    return _unary(
        lambda kind: VectorType(kind.element, kind.lanes // 2),
        lambda builder, v, out: _shuffle(
            builder, v, v, range(which * out.count, (which + 1) * out.count)
        ),
    )


absolute = _elementwise("fabs")
floor = _elementwise("floor")
sqrt = _elementwise("sqrt")
to_int = _unary(_of(types.int32), lambda builder, v, out: builder.fptosi(v, out))
to_float = _unary(_of(types.float32), lambda builder, v, out: builder.sitofp(v, out))
bits_to_float = _unary(_of(types.float32), lambda builder, v, out: builder.bitcast(v, out))
low_half, high_half = _half(0), _half(1)
total = _unary(
    lambda kind: kind.element,
    lambda builder, v, out: _call(
        builder, f"llvm.vector.reduce.fadd.v{v.type.count}f32", out, [out(-0.0), v], ("reassoc",)
    ),
)
mask_bits = _unary(
    lambda _: types.int64,
    lambda builder, v, out: builder.zext(builder.bitcast(v, ir.IntType(v.type.count)), out),
)


@intrinsic
def join(_typing: Any, low: Any, high: Any) -> Any:
    def emit(_context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], values[1], range(2 * low.lanes))

    return VectorType(low.element, 2 * low.lanes)(low, high), emit


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of an integer."""

    def emit(_context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


def _suffix(kind: VectorType) -> str:
    return f"v{kind.lanes}{_ELEMENTS[kind.element].intrinsic_name}"


def picker(order: Any) -> Any:
    """An intrinsic that makes a new vector of the lanes numbered in `order`."""
    return _unary(
        lambda kind: VectorType(kind.element, len(order)),
        lambda builder, v, _out: _shuffle(builder, v, v, order),
    )


@intrinsic
def load_floats(_typing: Any, array: Any, index: Any) -> Any:
    """LANES floats, from float32 or from the bits of float16, which Numba knows as uint16."""
    kind = VectorType(types.float32, LANES)
    stored = ir.VectorType(ir.HalfType(), LANES) if array.dtype == types.uint16 else kind.llvm

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], LANES)
        loaded = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=2)
        return loaded if stored == kind.llvm else builder.fpext(loaded, kind.llvm)

    return kind(array, types.intp), emit


@intrinsic
def gather_where(_typing: Any, mask: Any, array: Any, indices: Any, otherwise: Any) -> Any:
    """array[indices] in the lanes of `mask`. The other lanes touch no memory."""
    kind = VectorType(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        chosen, offsets = values[0], values[2]
        for lane in map(_INT, range(kind.lanes) if CHECKED else ()):
            with builder.if_then(builder.extract_element(chosen, lane)):
                index = builder.sext(builder.extract_element(offsets, lane), cgutils.intp_t)
                _address(context, builder, array, values[1], index, 1)
        data = context.make_array(array)(context, builder, values[1]).data
        pointers = builder.gep(data, [offsets], source_etype=_ELEMENTS[kind.element])
        pointers.type = ir.VectorType(data.type, kind.lanes)
        rest = _widen(context, builder, values[3], otherwise, kind)
        name = f"llvm.masked.gather.{_suffix(kind)}.v{kind.lanes}p0"
        return _call(builder, name, kind.llvm, [pointers, _INT(4), chosen, rest])

    return kind(mask, array, indices, otherwise), emit


@intrinsic
def store_packed(_typing: Any, mask: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store the lanes of `mask` side by side, and return the index after the last."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[1], values[2], vector.lanes)
        name = f"llvm.masked.compressstore.{_suffix(vector)}"
        _call(builder, name, ir.VoidType(), [values[3], pointer, values[0]])
        bits = builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), cgutils.intp_t)
        return builder.add(values[2], builder.ctpop(bits))

    return types.intp(mask, array, types.intp, vector), emit


@intrinsic
def raise_to(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """An atomic maximum of positive float32s, which are ordered as their bits are."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], 1)
        bits = builder.bitcast(values[2], _INT)
        builder.atomic_rmw("max", builder.bitcast(pointer, _INT.as_pointer()), bits, "monotonic")

    return types.void(array, types.intp, types.float32), emit
