from datetime import date

import numpy as np
import pytest

from stream_pca.decoding.times import to_epoch_ms
from stream_pca.model.inputs.field_names import is_metadata_name, match_patterns

LABELS = """id ID _id sensor_id deviceId userID meta.id uuid ts ts_ms @timestamp TimeStamp
    timestamp_ns time Time time_ms event_time eventTime meta.time created_at createdAt date
    trade_date label class index row_number serial_no faultNumber status_code __lsn seq"""
FEATURES = """humidity width response_time_ms cycle_time uptime runtime valid grid fluid_level
    id_fan_speed heat_index reynolds_number update_rate xmeas_1 BC_10YEAR volts timeout tsunami
    sensor_1 sensor.temp device.battery keystrokes x y température 温度 ms"""


def test_metadata_names_match_whole_words():
    assert [name for name in LABELS.split() if not is_metadata_name(name)] == []
    assert [name for name in FEATURES.split() if is_metadata_name(name)] == []


def test_match_patterns_keeps_order_without_duplicates():
    names = ["t2", "flow [l/s]", "t1", "T3", "a*", "ab"]
    assert match_patterns(names, ["t1", "flow [l*", "t?", "absent"]) == ["t1", "flow [l/s]", "t2"]
    assert match_patterns(names, ["a*"]) == ["a*"]


@pytest.mark.parametrize(
    "value",
    [
        1700000000.123,
        1700000000123,
        1700000000123456,
        1700000000123456789,
        np.int64(1700000000123),
        "1700000000.123",
        "1700000000123999999",
        "2023-11-14T22:13:20.123Z",
        "2023-11-14 22:13:20.123456789",
        "2023-11-15T00:13:20.123+02:00",
    ],
)
def test_all_time_formats_give_same_milliseconds(value):
    assert to_epoch_ms(value) == 1700000000123


def test_dates_and_whole_seconds():
    midnight = 1699920000000
    assert {to_epoch_ms(v) for v in ("2023-11-14", "20231114", date(2023, 11, 14), 1699920000)} == {
        midnight
    }


@pytest.mark.parametrize(
    "value", [None, True, "", "noon", float("nan"), float("inf"), 10**400, [1]]
)
def test_invalid_time_is_rejected(value):
    with pytest.raises(ValueError, match="not a time"):
        to_epoch_ms(value)


@pytest.mark.parametrize(
    ("text", "date_order"),
    [
        ("11/14/2023 22:13:20", None),
        ("11/14/23 10:13:20 PM", None),
        ("14.11.2023 22:13:20.000", None),
        ("14-Nov-23 22:13:20", None),
        ("November 14, 2023 22:13:20", None),
        ("2023/11/14 22:13:20", "dmy"),
        ("23/11/14 22:13:20", "ymd"),
    ],
)
def test_local_date_formats(text, date_order):
    assert to_epoch_ms(text, date_order) == 1700000000000


def test_ambiguous_date_needs_date_order():
    with pytest.raises(ValueError, match="--date-order"):
        to_epoch_ms("01/02/2024")
    assert to_epoch_ms("01/02/2024", "dmy") == to_epoch_ms("2024-02-01")
    assert to_epoch_ms("01/02/2024", "mdy") == to_epoch_ms("2024-01-02")
    with pytest.raises(ValueError, match="order dmy"):
        to_epoch_ms("12/29/2000", "dmy")
