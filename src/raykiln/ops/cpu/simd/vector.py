"""The vector type, its operators, and the pieces of LLVM code that the intrinsics share."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

LANES = 16
"""The working width: one cache line of floats."""

Vec = Any
"""For annotations: a vector inside a kernel."""

INT32 = ir.IntType(32)
ELEMENTS = {types.float32: ir.FloatType(), types.int32: INT32, types.boolean: ir.IntType(1)}
_FAST = ("contract", "nsz", "arcp")


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(name=f"{element}x{lanes}")

    @property
    def llvm(self) -> Any:
        return ir.VectorType(ELEMENTS[self.element], self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def call_llvm(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments)


def shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(list(order)))


def widen(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    """A scalar in every lane; a vector as it is."""
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, kind.element)
    first = builder.insert_element(kind.llvm(ir.Undefined), scalar, INT32(0))
    return shuffle(builder, first, first, [0] * kind.lanes)


def operands(context: Any, builder: Any, given: Any, values: Any) -> list[Any]:
    kind = vector_among(given)
    return [widen(context, builder, *pair, kind) for pair in zip(values, given, strict=True)]


def vector_among(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _define_operator(functions: list[Any], emit: Callable[..., Any], compares: bool) -> None:
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, _keywords: Any) -> Any:
            kind = vector_among(arguments)
            if kind is None:
                return None
            result = VectorType(types.boolean, kind.lanes) if compares else kind
            return signature(result, *arguments)

    def lower(context: Any, builder: Any, called: Any, values: Any) -> Any:
        is_float = vector_among(called.args).element == types.float32
        return emit(builder, is_float, *operands(context, builder, called.args, values))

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
