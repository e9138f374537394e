"""Operations on unsigned 64-bit words for Numba. Loads and stores do not check bounds."""

from typing import Any

from llvmlite import ir

from stream_pca.jit.compiler import intrinsic, types

_WORD, _DOUBLE_WORD = ir.IntType(64), ir.IntType(128)


def _get_word_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _WORD.as_pointer())


@intrinsic
def load_word(_typing: Any, data: Any, offset: Any) -> Any:
    """Return the bytes `data[offset : offset + 8]` as a little-endian word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_word_pointer(context, builder, data, *args), align=1)

    return types.uint64(data, types.int64), emit


@intrinsic
def store_word(_typing: Any, data: Any, offset: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_word_pointer(context, builder, data, *args[:2]), align=1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.uint64), emit


@intrinsic
def multiply_high(_typing: Any, left: Any, right: Any) -> Any:
    """Return the upper word of the 128-bit product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.mul(*(builder.zext(word, _DOUBLE_WORD) for word in args))
        return builder.trunc(builder.lshr(product, _DOUBLE_WORD(64)), _WORD)

    return types.uint64(types.uint64, types.uint64), emit


@intrinsic
def count_leading_zeros(_typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit


@intrinsic
def swap_bytes(_typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bswap(args[0])

    return types.uint64(types.uint64), emit
