"""Every documented message shape gives the same rows, on the reference and vectorized paths."""

import json
from itertools import groupby

import numpy as np
import pytest

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions
from stream_pca.errors import InvalidOptionsError
from tests.assembly.readings import TAGS, make_readings, pivot_readings
from tests.assembly.stage_driver import QUALITY_OPTIONS, TAG_OPTIONS, StageDriver

READINGS = make_readings(0, 120, bad_fraction=0.05)
GOOD_READINGS = [reading for reading in READINGS if reading["quality"]]
SCANS = [list(scan) for _, scan in groupby(READINGS, lambda reading: reading["ts"] // 500)]
KEPWARE = {"tag_field": "values.*.id", "value_field": "values.*.v"}


def format_kepware(scan):
    values = [{"id": r["tag"], "v": r["value"], "q": r["quality"] > 0, "t": r["ts"]} for r in scan]
    return {"timestamp": scan[-1]["ts"], "values": values}


def format_sparkplug(scan):
    metrics = [
        {"name": r["tag"], "timestamp": r["ts"], "dataType": "Double", "value": r["value"]}
        for r in scan
        if r["quality"]
    ]
    return {"timestamp": scan[0]["ts"], "metrics": metrics, "seq": 3} if metrics else None


def format_opc_ua(scan):
    payload = {
        r["tag"]: {"SourceTimestamp": f"{np.datetime64(r['ts'], 'ms')}Z"}
        | ({"Value": r["value"]} if r["quality"] else {"StatusCode": {"Code": 2147483648}})
        for r in scan
    }
    return {"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 1, "Payload": payload}]}


def format_metric(reading):
    fields = {reading["tag"]: reading["value"], "Quality": "OK" if reading["quality"] else "Bad"}
    tags = {"id": f"ns=1;s={reading['tag']}"}
    return {"name": "opcua", "fields": fields, "tags": tags, "timestamp": reading["ts"]}


SHAPES = {
    "tags": (READINGS, READINGS, TAG_OPTIONS | QUALITY_OPTIONS),
    "csv": (
        [f"{r['ts']},{r['tag']},{r['value']},{r['quality']}".encode() for r in READINGS],
        READINGS,
        TAG_OPTIONS
        | QUALITY_OPTIONS
        | {"format": "csv", "fields": ("ts", "tag", "value", "quality")},
    ),
    "kepware": (
        list(map(format_kepware, SCANS)),
        READINGS,
        KEPWARE
        | {"time_field": "values.*.t", "quality_field": "values.*.q", "good_quality": ("true",)},
    ),
    "sparkplug": (
        list(map(format_sparkplug, SCANS)),
        GOOD_READINGS,
        {"tag_field": "metrics.*.name", "time_field": "metrics.*.timestamp"},
    ),
    "opc-ua": (
        list(map(format_opc_ua, SCANS)),
        READINGS,
        {
            "tag_field": "Messages.*.Payload.*",
            "value_field": "Messages.*.Payload.*.Value",
            "time_field": "Messages.*.Payload.*.SourceTimestamp",
            "quality_field": "Messages.*.Payload.*.StatusCode.Code",
            "good_quality": ("0",),
        },
    ),
    "telegraf": (
        list(map(format_metric, READINGS)),
        READINGS,
        {"fields": TAGS, "quality_field": "Quality", "good_quality": ("ok",)},
    ),
    "ticks": (
        [{"symbol": r["tag"], "price": str(r["value"]), "ts": r["ts"]} for r in GOOD_READINGS],
        GOOD_READINGS,
        {"tag_field": "symbol", "value_field": "price", "time_field": "ts"},
    ),
    "keyed-ticks": (
        [{r["tag"]: r["value"], "ts": r["ts"]} for r in GOOD_READINGS],
        GOOD_READINGS,
        {"time_field": "ts"},
    ),
}


def decode(messages, **options):
    values = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    return Decoder(InputOptions(**options)).decode(values, [None] * len(values))


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("shape", SHAPES)
def test_shape_gives_the_rows_of_pandas(shape, batch_size):
    messages, readings, options = SHAPES[shape]
    driver = StageDriver(**{"interval": "1s"} | options).feed(messages, batch_size=batch_size)
    assert not driver.get_rejections()
    driver.finish().assert_rows(pivot_readings(readings))


@pytest.mark.parametrize("shape", sorted(SHAPES.keys() - {"csv"}))
def test_common_shape_creates_no_object_for_a_message(shape, monkeypatch):
    messages, _, options = SHAPES[shape]
    monkeypatch.delattr(Decoder, "_decode_individually")
    assert len(decode(list(filter(None, messages)) * 4, **{"interval": "1s"} | options))


@pytest.mark.parametrize("copies", [1, 20])
def test_telegraf_series_are_distinct_features_of_each_host(copies):
    lines = [
        b"cpu,host=%b,cpu=cpu0 usage=1.5 1700000000000000000",
        b"cpu,host=%b,cpu=cpu1 usage=2.5 1700000000000000000",
        b"mem,host=%b used=3.5 1700000000000000000",
        b"disk,host=%b,path=/ used=4.5 1700000000000000000",
        b"system,host=%b load1=5.5,load5=6.5 1700000000000000000",
        b'system,host=%b n_users=7i,uptime_format="2 days" 1700000000000000000',
    ]
    driver = StageDriver(interval="10s", format="influx", model_by="host")
    driver.feed([line % host for host in (b"web1", b"web2") for line in lines] * copies).finish()
    names = "cpu.cpu0.usage cpu.cpu1.usage mem.used disk./.used system.load1 system.load5"
    expected = dict(zip(names.split(), np.arange(1.5, 7), strict=True)) | {"system.n_users": 7}
    assert [rows[0][2] for rows in driver.rows.values()] == [expected] * 2


@pytest.mark.parametrize("copies", [1, 20])
def test_invalid_reading_is_one_failure_and_unselected_tag_is_skipped(copies):
    tags = [("t1", 1.5), ("t2", "open"), (None, 2), ("note", "text"), ("t" * 600, 3)]
    message = {"timestamp": 1700000000, "values": [{"id": tag, "v": value} for tag, value in tags]}
    rows = decode([message] * copies, interval="1s", fields=("t?",), **KEPWARE)
    assert rows.schemas == [("t1",)] and rows.values.tolist() == [1.5] * copies
    expected = [(1, "non-numeric"), (2, "no-features"), (4, "too-large")]
    assert [failure[1:3] for failure in rows.failures] == expected * copies
    assert rows.n_skipped == copies


@pytest.mark.parametrize("copies", [1, 20])
def test_equivalent_spellings_of_a_tag_and_a_quality_match(copies):
    pairs = [("d\u00e9bit", 192), ("de\u0301bit", "192.0"), ("d\u00e9bit  ", 192.0)]
    messages = [{"tag": tag, "ts": 1, "value": 1.5, "quality": quality} for tag, quality in pairs]
    rows = decode(messages * copies, **TAG_OPTIONS, **QUALITY_OPTIONS)
    assert rows.schemas == [("d\u00e9bit",)] and rows.values.tolist() == [1.5] * 3 * copies


@pytest.mark.parametrize("copies", [1, 20])
def test_tag_list_without_interval_is_one_row_matched_by_name(copies):
    tag_lists = [["aa", "bb", "cc"], ["cc", "aa", "bb"], ["aa", "aa"], ["bb"]]
    value_by_tag = {"aa": 1.5, "bb": 2.5, "cc": 3.5}
    messages = [{"values": [{"id": t, "v": value_by_tag[t]} for t in tags]} for tags in tag_lists]
    rows = decode(messages * copies, **KEPWARE)
    assert rows.schemas == [("aa", "bb", "cc"), ("bb",)]
    assert rows.values.tolist() == [1.5, 2.5, 3.5, 1.5, 2.5, 3.5, 2.5] * copies
    assert [failure[:3] for failure in rows.failures[:1]] == [(2, -1, "ambiguous")]
    assert len(rows.failures) == copies


@pytest.mark.parametrize("copies", [1, 20])
def test_model_by_fields_gives_distinct_ids(copies):
    pairs = [("north", 1), ("north", 2), ("a,b", "c"), ("a", "b,c"), ("north", None)]
    messages = [{"site": site, "line": line, "x": 1.5, "y": 2.5} for site, line in pairs]
    rows = decode(messages * copies, model_by="site,line")
    assert rows.models == ["north,1", "north,2", "a\\,b,c", "a,b\\,c"] * copies
    assert rows.schemas == [("x", "y")]
    assert [failure.kind for failure in rows.failures] == ["no-model"] * copies
    assert decode([{"a,b": "m", "x": 1.5}], model_by="a,b", feature_selection="names").models == [
        "m"
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tag_field": "tag"}, "--tag-field needs --interval"),
        ({"lateness": "1s"}, "--lateness needs --interval"),
        ({"interval": "1s", "quality_field": "q"}, "--quality-field needs --good-quality"),
        ({"interval": "1s", "pass_fields": ("id",)}, "a row has many messages"),
        (KEPWARE | {"time_field": "other.*.t"}, "must step through the same list"),
        ({"model_by": "key,site"}, "the message key alone"),
    ],
)
def test_invalid_options_name_the_remedy(options, message):
    with pytest.raises(InvalidOptionsError, match=message):
        decode([], **options)
