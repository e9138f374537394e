"""Transcoder for Avro. A schema is compiled to a program, which one kernel interprets.

Bytes, fixed and map types, and logical types other than timestamps, are not supported.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from stream_pca.decoding.vectorized.timestamps import ISO_PATTERN, MONTH_STARTS
from stream_pca.decoding.vectorized.tokenizer import CONSTANT_NULL
from stream_pca.decoding.vectorized.transcoders.base import (
    FALSE_TEXT,
    MAX_MESSAGE_BYTES,
    SIGNATURE,
    TRUE_TEXT,
    Transcoder,
    transcode_group,
    widen_float32,
    write_byte,
    write_float,
    write_integer,
    write_literal,
    write_string,
)
from stream_pca.jit.compiler import entry_point, inlined_kernel, kernel
from stream_pca.jit.words import load_word, store_word
from stream_pca.records import wire

# A program is a sequence of int64: each opcode, followed by its operands.
_END, _DOUBLE, _FLOAT, _LONG, _STRING, _BOOLEAN = range(6)
_LITERAL = 6  # length, up to 8 bytes of text
_TIMESTAMP = 7  # microseconds per unit
_BRANCH = 8  # count, and that many addresses, of which the message selects one
_JUMP = 9  # address
_ARRAY = 10  # precedes _NEXT_ITEM, and resets its counter
_NEXT_ITEM = 11  # the address after the array, the count of items that remain in the block

_PRIMITIVES = {"double": _DOUBLE, "float": _FLOAT, "long": _LONG, "int": _LONG}
_PRIMITIVES |= {"string": _STRING, "boolean": _BOOLEAN}
_MICROSECONDS_PER_UNIT = {"timestamp-millis": 1000, "timestamp-micros": 1}
_CONNECT_TYPE_PREFIXES = ("org.apache.kafka.connect.data.", "io.debezium.time.")
_MAX_PROGRAM_LENGTH = 2**18
_MICROSECONDS_PER_DAY = 86_400 * 10**6
_QUOTE, _COMMA, _OPEN, _CLOSE, _DOT, _Z = b'",[].Z'


@kernel
def _write_timestamp(text: Any, position: int, value: int, unit: int) -> int:
    """Write the text that msgspec gives for the datetime that fastavro gives."""
    if not 0 <= value < MONTH_STARTS[-1] * _MICROSECONDS_PER_DAY // unit:
        return -1
    days, microseconds = divmod(value * unit, _MICROSECONDS_PER_DAY)
    seconds, microseconds = divmod(microseconds, 10**6)
    month = days * 4800 // 146_097  # 400 years have this many months and days
    month += days >= MONTH_STARTS[month + 1]
    month -= days < MONTH_STARTS[month]
    end = write_literal(text, position, ISO_PATTERN)
    write_integer(text, position + 1, 1970 + month // 12, 4)
    day = days - MONTH_STARTS[month] + 1
    fields = month % 12 + 1, day, seconds // 3600, seconds // 60 % 60, seconds % 60
    for index in range(len(fields)):
        write_integer(text, position + 6 + 3 * index, fields[index], 2)
    if microseconds:
        end = write_integer(text, write_byte(text, end, _DOT), microseconds, 6)
    return write_byte(text, write_byte(text, end, _Z), _QUOTE)


@inlined_kernel
def _read_float32(data: Any, offset: int) -> Any:
    bits = 0
    for index in range(4):
        bits |= int(np.int64(data[offset + index])) << 8 * index
    return widen_float32(bits)


@kernel
def _transcode_message(
    data: Any, offset: int, end: int, program: Any, text: Any, position: int
) -> int:
    limit, address = position + MAX_MESSAGE_BYTES, 0
    while offset <= end and 0 <= position < limit:
        opcode, operand = program[np.uint64(address)], program[np.uint64(address + 1)]
        address += 1
        if opcode == _LITERAL:
            store_word(text, position, program[np.uint64(address + 1)])
            position, address = position + operand, address + 2
        elif opcode == _DOUBLE and offset + 8 <= end:
            position, offset = write_float(text, position, load_word(data, offset)), offset + 8
        elif opcode == _FLOAT and offset + 4 <= end:
            position, offset = write_float(text, position, _read_float32(data, offset)), offset + 4
        elif opcode == _JUMP:
            address = operand
        elif opcode == _NEXT_ITEM and program[address + 1]:
            program[address + 1] -= 1
            address += 2
        elif opcode == _ARRAY:
            position, program[address + 2] = write_byte(text, position, _OPEN), 0
        elif opcode == _BOOLEAN and offset < end:
            position = write_literal(text, position, TRUE_TEXT if data[offset] else FALSE_TEXT)
            offset += 1
        elif opcode == _END:
            return position if offset == end else -1
        else:
            value, offset = wire.read_varint(data, offset, end)
            if opcode == _LONG:
                position = write_integer(text, position, value, 1)
            elif opcode == _STRING and 0 <= value <= end - offset:
                position = write_string(text, position, limit, data, offset, value)
                offset += value
            elif opcode == _BRANCH and 0 <= value < operand:
                address = program[address + 1 + value]
            elif opcode == _TIMESTAMP:
                position, address = _write_timestamp(text, position, value, operand), address + 1
            elif opcode == _NEXT_ITEM and value > 0:
                program[address + 1] = value - 1
                address += 2
            elif opcode == _NEXT_ITEM and value == 0:
                position -= text[position - 1] == _COMMA
                position, address = write_byte(text, position, _CLOSE), operand
            else:
                return -1
    return -1


@entry_point(SIGNATURE)
def _transcode_avro(messages: Any, program: Any, text: Any, bounds: Any) -> Any:
    return transcode_group(_transcode_message, messages, program, text, bounds)


class _UnsupportedSchemaError(Exception):
    pass


def _is_converted_by_value(node: dict[str, Any]) -> bool:
    """`apply_schema` decodes Kafka Connect's decimals and dates, but only marks its timestamps."""
    is_record = node["type"] == "record"
    name = str(node.get("name" if is_record else "connect.name"))
    return name.startswith(_CONNECT_TYPE_PREFIXES) and (is_record or not name.endswith("Timestamp"))


class _SchemaCompiler:
    def __init__(self, named_types: dict[str, Any], model_fields: tuple[str, ...]) -> None:
        self._named_types, self._model_fields = named_types, model_fields
        self.program: list[int] = []

    def add_type(self, node: Any, field_name: str = "") -> None:
        program = self.program
        if len(program) > _MAX_PROGRAM_LENGTH:
            raise _UnsupportedSchemaError
        if isinstance(node, list):  # a union
            # A missing number shares the template of a present one.
            is_number = len(node) == 2 and any(
                option in ("double", "float", "long", "int") for option in node
            )
            self._add_branches(
                [b"null" if is_number and o == "null" else o for o in node], field_name
            )
            return
        if isinstance(node, bytes):  # a constant JSON text
            self._add_literal(node)
            return
        if isinstance(node, str):
            node = self._named_types.get(node, {"type": node})
        kind = node["type"]
        if "logicalType" in node:
            unit = _MICROSECONDS_PER_UNIT.get(node["logicalType"].removesuffix("-or-integer"))
            # As a model id, a datetime has another text than in JSON.
            is_model_field = any(path.endswith(field_name) for path in self._model_fields or ".")
            if kind != "long" or not unit or is_model_field:
                raise _UnsupportedSchemaError
            program += [_TIMESTAMP, unit]
        elif _is_converted_by_value(node):
            raise _UnsupportedSchemaError
        elif kind in _PRIMITIVES:
            program.append(_PRIMITIVES[kind])
        elif kind == "null":
            self._add_literal(bytes([CONSTANT_NULL]))
        elif kind == "enum":
            self._add_branches(list(map(msgspec.json.encode, node["symbols"])), field_name)
        elif kind == "record":
            for index, field in enumerate(node["fields"]):
                self._add_literal(
                    (b"," if index else b"{") + msgspec.json.encode(field["name"]) + b":"
                )
                self.add_type(field["type"], field["name"])
            self._add_literal(b"}" if node["fields"] else b"{}")
        elif kind == "array":
            loop_start = len(program) + 1
            program += [_ARRAY, _NEXT_ITEM, 0, 0]
            self.add_type(node["items"])
            self._add_literal(b",")
            program += [_JUMP, loop_start]
            program[loop_start + 1] = len(program)
        else:
            raise _UnsupportedSchemaError

    def _add_literal(self, text: bytes) -> None:
        for start in range(0, len(text), 8):
            part = text[start : start + 8]
            self.program += [_LITERAL, len(part), int.from_bytes(part, "little", signed=True)]

    def _add_branches(self, options: list[Any], field_name: str) -> None:
        program, jump_operands = self.program, []
        program += [_BRANCH, len(options), *[0] * len(options)]
        for table_index, option in enumerate(options, len(program) - len(options)):
            program[table_index] = len(program)
            self.add_type(option, field_name)
            program += [_JUMP, 0]
            jump_operands.append(len(program) - 1)
        for index in jump_operands:
            program[index] = len(program)


def create_transcoder(
    schema: Any,
    named_types: dict[str, Any],
    apply_schema: Callable[[Any], Any],
    model_fields: tuple[str, ...],
) -> Transcoder | None:
    """Compile a non-recursive schema that fastavro has parsed. Return None if it is unsupported."""
    compiler = _SchemaCompiler(named_types, model_fields)
    try:
        compiler.add_type(schema)
    except _UnsupportedSchemaError, RecursionError, TypeError, AttributeError:
        return None
    program = np.array([*compiler.program, _END, 0], np.int64)
    return Transcoder(_transcode_avro, program, is_binary=True, convert_document=apply_schema)
