"""No input raises, and the vectorized decoder equals decoding each message individually."""

import json
import random
import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_pca.decoding import decoder as decoder_module
from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.document_decoder import DocumentDecoder
from stream_pca.decoding.options import InputOptions
from tests.decoding.helpers import decode_batch, decode_individually, encode_message

OPTIONS = [
    {},
    {"fields": ("a", "b")},
    {"fields": ("v",), "pass_fields": ("id", "b")},
    {"fields": ("a*", "v.*"), "model_by": "key"},
    {"model_by": "id", "time_field": "ts"},
    {"fields": ("ts", "a", "_"), "time_field": "ts", "pass_fields": ("a",)},
]
KEYS = """a b a1 v id ts values embedding fields name tags timestamp metrics op after before
    schema payload scale value __deleted é a.b"""
TEMPLATES = [
    "[%,%,%]",
    "[%, %]",
    "[[%,%],[%,%]]",
    '{"values":[%,%,%],"id":%,"ts":%}',
    '{"id": %, "ts": %, "a": %, "b": %}',
    '{"id":%,"v":[%,%],"b":%,"ts":%}',
    '{"id":%,"v":[[%],[%]],"ts":%}',
    '[{"id":%,"ts":%,"a":%},{"id":%,"ts":%,"a":%}]',
    '{"fields":{"a":%,"b":%},"name":%,"tags":{"id":%,"ts":%},"timestamp":%}',
    '{"metrics":[{"fields":{"a":%},"name":"m","timestamp":%},{"fields":{"a":%},"name":"m"}]}',
    '{"before":%,"after":{"id":%,"a":%,"b":{"scale":%,"value":%}},"op":"c","ts":%}',
    '{"after":{"a":%,"id":%},"op":%,"ts":%}',
    '{"schema":%,"payload":%}',
    '{"a":%,"__deleted":%}',
]
NUMBERS = ["1", "-2.5", "3e2", "0", "null", "NaN", "1700000000", "1700000000123456789", "1E-400"]
EDGE_CASE_VALUES = rf"""01 1. - 1e999 1.2.3 -Infinity true false "" "d" "c" "12" "007" "1e"
    "nan" "true" "text" "é" "\u0031" "\u0064" "\ud800" "a\"b" "\x" "2023-11-14T00:00:00Z" "BNI="
    [] {{}} [1] {"9" * 25} 0.{"1" * 70} "{"x" * 31}\\" "{"1" * 40}x" nul 1null""".split()
MUTATIONS = [
    b"",
    b"\0",
    b"\x01",
    b"\x04",
    b"\xff",
    b"\xc3",
    *(bytes([c]) for c in b'[]{},:"\\ \n1e-='),
]


@pytest.fixture(scope="module")
def decoders():
    """A decoder for batches and another for single messages, kept so that plans are reused."""
    return [[Decoder(InputOptions(**options)) for _ in range(2)] for options in OPTIONS]


def assert_paths_agree(batched, single, values, keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder_module, "_MIN_VECTORIZED_BYTES", 2**40)
        expected = decode_individually(single, values, keys)
    rows, failures, n_skipped = decode_batch(batched, values, keys)
    assert (rows, failures, n_skipped) == expected
    decoded_indices = {row.message for row in rows} | {
        failure.message_index for failure in failures
    }
    assert len(values) - len(decoded_indices) <= n_skipped
    return rows


def mutate_message(message, rng):
    index = rng.randrange(len(message) + 1)
    return message[:index] + rng.choice(MUTATIONS) + message[index + rng.choice([0, 1, 1, 99]) :]


def generate_messages(template, rng, count):
    """Yield messages that mostly share a template and differ in their values."""
    n_placeholders = template.count("%")
    fixed_values = [
        rng.choice(EDGE_CASE_VALUES) if rng.random() < 0.2 else None for _ in range(n_placeholders)
    ]
    for _ in range(count):
        values = [value or rng.choice(NUMBERS) for value in fixed_values]
        if n_placeholders and rng.random() < 0.4:
            values[rng.randrange(n_placeholders)] = rng.choice(EDGE_CASE_VALUES)
        message = (template.replace("%", "%s") % tuple(values)).encode()
        yield mutate_message(message, rng) if rng.random() < 0.1 else message


def shuffle_with_keys(values, rng):
    values = [*values, None]
    rng.shuffle(values)
    return values, rng.choices([b"k1", b"k2", None], [5, 5, 1], k=len(values))


@pytest.mark.parametrize("seed", range(8))
def test_decoders_agree_on_edge_case_values(decoders, seed):
    rng = random.Random(seed)
    n_rows = 0
    for pair in decoders:
        values = [
            message for template in TEMPLATES for message in generate_messages(template, rng, 16)
        ]
        n_rows += len(assert_paths_agree(*pair, *shuffle_with_keys(values, rng)))
    assert n_rows > 100


structures = st.recursive(
    st.just("%"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5)
    ),
    max_leaves=10,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(structures, st.integers(0, 2**32))
def test_decoders_agree_on_random_structures(decoders, structure, seed):
    rng = random.Random(seed)
    template = json.dumps(structure, ensure_ascii=False).replace('"%"', "%")
    values, keys = shuffle_with_keys(generate_messages(template, rng, 14), rng)
    for pair in decoders:
        assert_paths_agree(*pair, values, keys)


SAMPLES = {
    "csv": [b"1.5,2,-3e2", b"1,2,3\r\n", b'1,"2",\n4,5,6\n'],
    "influx": [b'cpu,id=a\\ b a=1.5,b=2i,v=3,c="x\\"y",ts=5 1700000000\ncpu a=1'],
    "msgpack": [
        msgspec.msgpack.encode(document)
        for document in (
            [1.5, None, 3],
            {"a": 1.5, "b": b"x", "id": "m", "ts": 5, "v": [1, 2], 7: {(1,): 2}},
            {"a": 1, "id": msgspec.msgpack.Ext(1, b"x"), "ts": 1, "v": [1]},
            {"schema": {"fields": [{"field": "a", "type": "string"}]}, "payload": {"a": None}},
        )
    ],
    "float32": [struct.pack("<4f", 1, 2, 3, 4), struct.pack("<2f", 1, 2), b"[1, 2.5]"],
}


@pytest.mark.parametrize("format_name", SAMPLES)
def test_decoders_agree_on_corrupt_non_json_messages(format_name):
    rng = random.Random(format_name)
    choices = {
        "csv": [{}, OPTIONS[5]],
        "float32": [{}, {"width": 2, "model_by": "key"}, {"fields": ("a", "b")}],
    }
    for options in choices.get(format_name, OPTIONS[:5]):
        values = [rng.randbytes(rng.randrange(20)) for _ in range(100)]
        for message in rng.choices(SAMPLES[format_name], k=300):
            for _ in range(rng.randrange(3)):
                message = mutate_message(message, rng)
            values.append(message)
        decoder = Decoder(InputOptions(format=format_name, **options))
        assert assert_paths_agree(decoder, decoder, *shuffle_with_keys(values, rng))


@pytest.mark.parametrize(
    "pair",
    [
        (b"[1,2", b"3]"),
        (b"[1],[2]", b"[3"),
        (b'{"a":1,"s":"x', b'"}'),
        (b'{"a":1,"s":"x\\', b'","b":2}'),
        (b"[1,2]\0[3,4]", b"[1,,2]"),
        (b"\x04\x02\0\0\0", b"[\x01,\x01]"),
    ],
)
def test_tokens_do_not_cross_message_boundaries(pair):
    values = [b"[7,8]", *pair] * 6
    rows, failures, _ = decode_batch(Decoder(InputOptions()), values, [None] * 18)
    assert [(row.message, row.values) for row in rows] == [
        (index, [7, 8]) for index in range(0, 18, 3)
    ]
    assert len(failures) == 12


def test_large_batch_is_decoded_bit_exactly():
    bits = np.random.default_rng(2).integers(0, 2**64, (300, 768), np.uint64)
    table = np.nan_to_num(bits.view(np.float64))
    values = [
        msgspec.json.encode({"id": index, "values": row})
        for index, row in enumerate(table.tolist())
    ]
    rows = Decoder(InputOptions(model_by="id")).decode(values, [None] * 300)
    assert rows.values.tobytes() == table.tobytes()
    assert rows.models == list(map(str, range(300)))


@pytest.mark.parametrize("template", [TEMPLATES[index] for index in (0, 2, 3, 4, 7, 8, 9)])
def test_invalid_message_does_not_disable_vectorized_decoding(template, monkeypatch):
    individual_calls, decode = [], DocumentDecoder.decode
    monkeypatch.setattr(
        DocumentDecoder, "decode", lambda *args: individual_calls.append(1) or decode(*args)
    )
    values = [template.replace("%", str(index)).encode() for index in range(100)]
    values[40] = template.replace("%", "1e999").encode()
    values[60] = encode_message("text")
    rows = Decoder(InputOptions()).decode(values, [None] * 100)
    assert len(set(rows.message_indices.tolist())) == 99
    assert len(individual_calls) == 2


@pytest.mark.parametrize("unit", [b"1[1]", b"NaN1", b'"\xc3\xa9"', b"1,", b'"\\'])
def test_worst_case_messages_fit_scan_buffers(unit):
    largest = (unit * 2**20)[: 2**20 - 1]
    values = [largest[:-64], b"[1]", largest, *[b"[1]"] * 11]
    rows = Decoder(InputOptions()).decode(values, [None] * len(values))
    assert rows.message_indices.tolist() == [1, *range(3, 14)]
    assert rows.values.tolist() == [1] * 12
