"""Vectors to and from arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raykiln.ops.cpu.jit import CHECKED
from raykiln.ops.cpu.simd.target import HALF_FLOATS, WIDE_REGISTERS
from raykiln.ops.cpu.simd.vector import ELEMENTS, INT32, LANES, VectorType, call_llvm, widen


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
def store_where(_typing: Any, mask: Any, array: Any, index: Any, vector: Any) -> Any:
    """The other lanes are written too, with the floats that they held."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[1], values[2], vector.lanes)
        pointer = builder.bitcast(pointer, vector.llvm.as_pointer())
        merged = builder.select(values[0], values[3], builder.load(pointer, align=4))
        if not WIDE_REGISTERS:
            # Or LLVM would make it AVX2's masked store, which is very slow on AMD's processors.
            name = f"llvm.arithmetic.fence.{_suffix(vector)}"
            merged = call_llvm(builder, name, vector.llvm, [merged])
        builder.store(merged, pointer, align=4)

    return types.void(mask, array, types.intp, vector), emit


@intrinsic
def read(_typing: Any, array: Any, index: Any) -> Any:
    """One element, without the test for a negative index that array[index] pays."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], 1))

    return array.dtype(array, types.intp), emit


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading a cache line. It is a hint, so any index is safe."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, INT32(0), INT32(2), INT32(1)]
        )

    return types.void(array, types.intp), emit


def _suffix(kind: VectorType) -> str:
    return f"v{kind.lanes}{ELEMENTS[kind.element].intrinsic_name}"


def _widen_halves(builder: Any, bits: Any) -> Any:
    """float32s from the bits of float16s."""
    floats = ir.VectorType(ir.FloatType(), LANES)
    if HALF_FLOATS:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), LANES)), floats)
    words = ir.VectorType(INT32, LANES)
    # This puts the sign, the exponent and the fraction in their places, and a product then mends
    # the exponent's bias. Infinities and NaN come out as large numbers.
    shifted = builder.shl(builder.sext(bits, words), words([13] * LANES))
    placed = builder.and_(shifted, words([~0x7000_0000] * LANES))
    return builder.fmul(builder.bitcast(placed, floats), floats([2.0**112] * LANES))


@intrinsic
def load_floats(_typing: Any, array: Any, index: Any) -> Any:
    """LANES floats, from float32 or from the bits of float16, which Numba knows as uint16."""
    kind = VectorType(types.float32, LANES)
    stored = ir.VectorType(ir.IntType(16), LANES) if array.dtype == types.uint16 else kind.llvm

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], LANES)
        loaded = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=2)
        return loaded if stored == kind.llvm else _widen_halves(builder, loaded)

    return kind(array, types.intp), emit


def _gather_by_lane(builder: Any, data: Any, offsets: Any, kind: VectorType) -> Any:
    gathered = kind.llvm(ir.Undefined)
    for lane in map(INT32, range(kind.lanes)):
        value = builder.load(builder.gep(data, [builder.extract_element(offsets, lane)]))
        gathered = builder.insert_element(gathered, value, lane)
    return gathered


@intrinsic
def gather_where(_typing: Any, mask: Any, array: Any, indices: Any, otherwise: Any) -> Any:
    """array[indices] in the lanes of `mask`. The other lanes' indices may be anything."""
    kind = VectorType(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        chosen, offsets = values[0], values[2]
        for lane in map(INT32, range(kind.lanes) if CHECKED else ()):
            with builder.if_then(builder.extract_element(chosen, lane)):
                index = builder.sext(builder.extract_element(offsets, lane), cgutils.intp_t)
                _address(context, builder, array, values[1], index, 1)
        view = context.make_array(array)(context, builder, values[1])
        rest = widen(context, builder, values[3], otherwise, kind)
        if not WIDE_REGISTERS:
            # LLVM would branch on each lane. Here the idle lanes read the first element instead.
            spare = cgutils.alloca_once(builder, ELEMENTS[kind.element])
            data = builder.select(cgutils.is_null(builder, view.nitems), spare, view.data)
            safe = builder.select(chosen, offsets, offsets.type(None))
            return builder.select(chosen, _gather_by_lane(builder, data, safe, kind), rest)
        pointers = builder.gep(view.data, [offsets], source_etype=ELEMENTS[kind.element])
        pointers.type = ir.VectorType(view.data.type, kind.lanes)
        name = f"llvm.masked.gather.{_suffix(kind)}.v{kind.lanes}p0"
        return call_llvm(builder, name, kind.llvm, [pointers, INT32(4), chosen, rest])

    return kind(mask, array, indices, otherwise), emit


def _pack_by_lane(builder: Any, mask: Any, pointer: Any, vector: Any) -> None:
    """With no branch: every lane is stored, and the next overwrites one that was not wanted."""
    for lane in map(INT32, range(vector.type.count)):
        builder.store(builder.extract_element(vector, lane), pointer)
        is_kept = builder.zext(builder.extract_element(mask, lane), cgutils.intp_t)
        pointer = builder.gep(pointer, [is_kept])


@intrinsic
def store_packed(_typing: Any, mask: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store the lanes of `mask` side by side, and return the index after the last.

    There must be room for all the lanes. What follows the last may be overwritten.
    """

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[1], values[2], vector.lanes)
        if WIDE_REGISTERS:
            name = f"llvm.masked.compressstore.{_suffix(vector)}"
            call_llvm(builder, name, ir.VoidType(), [values[3], pointer, values[0]])
        else:
            _pack_by_lane(builder, values[0], pointer, values[3])
        bits = builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), cgutils.intp_t)
        return builder.add(values[2], builder.ctpop(bits))

    return types.intp(mask, array, types.intp, vector), emit


@intrinsic
def raise_to(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """An atomic maximum of positive float32s, which are ordered as their bits are."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], 1)
        bits = builder.bitcast(values[2], INT32)
        builder.atomic_rmw("max", builder.bitcast(pointer, INT32.as_pointer()), bits, "monotonic")

    return types.void(array, types.intp, types.float32), emit


@intrinsic
def take_ticket(_typing: Any, counter: Any) -> Any:
    """counter[0], raised by one atomically. Threads share out work with it, and need no GIL."""

    def emit(context: Any, builder: Any, _called: Any, values: Any) -> Any:
        pointer = _address(context, builder, counter, values[0], cgutils.intp_t(0), 1)
        return builder.atomic_rmw("add", pointer, pointer.type.pointee(1), "monotonic")

    return counter.dtype(counter), emit
