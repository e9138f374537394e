"""Numba intrinsics on 32-byte vectors, which LLVM lowers to the target's SIMD instructions.

There are no bounds checks: each buffer needs BLOCK bytes of padding after its last used offset.
"""

from typing import Any

from llvmlite import ir

from stream_pca.jit.compiler import inlined_kernel, intrinsic, types

BLOCK = 32

_BYTE = ir.IntType(8)
_BYTES = ir.VectorType(_BYTE, BLOCK)


def _get_block_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _BYTES.as_pointer())


def _broadcast_byte(builder: Any, number: Any) -> Any:
    lane = ir.IntType(32)
    first_lane = builder.insert_element(_BYTES(None), builder.trunc(number, _BYTE), lane(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(lane, BLOCK)(None))


def _emit_range_mask(builder: Any, pointer: Any, low: Any, high: Any) -> Any:
    distance = builder.sub(builder.load(pointer, align=1), _broadcast_byte(builder, low))
    is_in_range = builder.icmp_unsigned(
        "<=", distance, _broadcast_byte(builder, builder.sub(high, low))
    )
    return builder.zext(builder.bitcast(is_in_range, ir.IntType(BLOCK)), ir.IntType(64))


@intrinsic
def match_byte(_typing: Any, data: Any, offset: Any, byte: Any) -> Any:
    """Return a mask whose bit i is set if data[offset + i] == byte."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_block_pointer(context, builder, data, args[0], args[1])
        return _emit_range_mask(builder, pointer, args[2], args[2])

    return types.int64(data, types.int64, types.int64), emit


@intrinsic
def match_range(_typing: Any, data: Any, offset: Any, low: Any, high: Any) -> Any:
    """Return a mask whose bit i is set if low <= data[offset + i] <= high."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_block_pointer(context, builder, data, args[0], args[1])
        return _emit_range_mask(builder, pointer, args[2], args[3])

    return types.int64(data, types.int64, types.int64, types.int64), emit


@intrinsic
def copy_block(_typing: Any, target: Any, target_offset: Any, source: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(
            _get_block_pointer(context, builder, source, args[2], args[3]), align=1
        )
        builder.store(
            block, _get_block_pointer(context, builder, target, args[0], args[1]), align=1
        )
        return context.get_dummy_value()

    return types.none(target, types.int64, source, types.int64), emit


@intrinsic
def find_first_set(_typing: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit, or BLOCK if `mask` is 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(builder.or_(args[0], args[0].type(1 << BLOCK)), ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def count_set_bits(_typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit


@inlined_kernel
def copy_blocks(target: Any, target_offset: int, source: Any, start: int, stop: int) -> int:
    """Copy `source[start:stop]`, rounded up to whole blocks. Return its end offset in `target`."""
    copy_block(target, target_offset, source, start)
    n_copied = BLOCK
    while n_copied < stop - start:
        copy_block(target, target_offset + n_copied, source, start + n_copied)
        n_copied += BLOCK
    return target_offset + stop - start
