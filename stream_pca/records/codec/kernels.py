"""The compiled form of the loops in `wire`. Importing this module loads Numba."""

from typing import Any

from numba.core import cgutils
from numba.extending import overload, register_jitable

from stream_pca.jit.compiler import entry_point, intrinsic, types
from stream_pca.records import wire

INPUT_BYTES = types.Array(types.uint8, 1, "C", readonly=True)
INPUT_INTEGERS = types.Array(types.int64, 1, "C", readonly=True)
BYTE_COLUMN = types.Tuple([INPUT_BYTES, INPUT_INTEGERS, INPUT_INTEGERS])
_HELPER_OPTIONS: Any = {"_nrt": False, "forceinline": True}


@intrinsic
def _memcpy(_typing: Any, target: Any, position: Any, source: Any, start: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target_data = context.make_array(target)(context, builder, args[0]).data
        source_data = context.make_array(source)(context, builder, args[2]).data
        pointers = builder.gep(target_data, [args[1]]), builder.gep(source_data, [args[3]])
        cgutils.raw_memcpy(builder, *pointers, args[4], 1)
        return context.get_dummy_value()

    return types.none(target, types.int64, source, types.int64, types.int64), emit


def _implement_copy_bytes(*_: Any) -> Any:
    return lambda target, position, source, start, length: _memcpy(
        target, position, source, start, length
    )


overload(wire.copy_bytes, jit_options=_HELPER_OPTIONS, strict=False)(_implement_copy_bytes)
for _helper in (
    wire.read_varint,
    wire.read_field,
    wire.skip_headers,
    wire.get_varint_size,
    wire.write_varint,
    wire.write_field,
):
    register_jitable(**_HELPER_OPTIONS)(_helper)


parse_records = entry_point((INPUT_BYTES, *[types.int64[:, ::1]] * 2))(wire.parse_records)
write_records = entry_point(
    (types.uint8[::1], *[types.int64] * 5, INPUT_INTEGERS, *[BYTE_COLUMN] * 3)
)(wire.write_records)
