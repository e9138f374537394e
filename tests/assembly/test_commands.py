"""`fit`, `send --dry-run` and `simulate` with readings."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stream_pca.cli.main import main
from tests.assembly.readings import make_readings, pivot_readings
from tests.assembly.test_shapes import SCANS, format_kepware, format_metric, format_opc_ua
from tests.batch_pca import assert_is_batch_pca
from tests.project import read_doc

READINGS = make_readings(0, 120, jitter_ms=900)
TAG_FLAGS = "--interval 1s --tag-field tag"


@pytest.fixture(autouse=True)
def use_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def invoke(arguments, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(arguments), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output if exit_code else result.stdout


def write_lines(messages):
    with open("tags.jsonl", "w") as file:
        file.writelines(json.dumps(message) + "\n" for message in messages)


@pytest.mark.parametrize("aggregate", ["last", "mean"])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_fit_of_an_export_sorted_by_tag_equals_pandas(suffix, aggregate):
    frame = pd.DataFrame(READINGS).sort_values("tag")
    frame.to_csv("tags.csv", index=False)
    frame.to_parquet("tags.parquet", index=False)
    write_lines(frame.to_dict("records"))
    flags = f"{TAG_FLAGS} --aggregate {aggregate} --json --scores scores.csv"
    expected = pivot_readings(READINGS, aggregate)
    assert_is_batch_pca(json.loads(invoke(f"fit tags.{suffix} -k 2 {flags}")), expected.to_numpy())
    assert pd.read_csv("scores.csv").time.tolist() == expected.index.tolist()


def test_fit_applies_quality_fields_and_a_stored_model():
    readings = make_readings(1, 120, bad_fraction=0.03)
    frame = pd.DataFrame(readings)
    frame.assign(value=frame.value.where(frame.quality > 0, 1e9)).to_csv("tags.csv", index=False)
    flags = f"{TAG_FLAGS} --quality-field quality --good-quality 192"
    invoke(f"fit tags.csv -k 1 {flags} --fields temp,l*,flow --save model.state")
    invoke(f"fit tags.csv {flags} --model model.state --scores scores.csv")
    missing_counts = pivot_readings(readings)[["temp", "level", "flow"]].isna().sum(axis=1)
    is_scored = missing_counts.to_numpy() <= 1
    assert missing_counts.any()
    np.testing.assert_array_equal(
        pd.read_csv("scores.csv").filled[is_scored], missing_counts[is_scored]
    )


def test_fit_with_lateness_skips_and_reports_late_readings(caplog):
    pd.DataFrame([*READINGS, READINGS[0] | {"value": 1e6}]).to_csv("tags.csv", index=False)
    message = json.loads(invoke(f"fit tags.csv -k 2 {TAG_FLAGS} --lateness 1s --json"))
    assert_is_batch_pca(message, pivot_readings(READINGS).to_numpy())
    assert (
        f"1 readings exceed --lateness, and were skipped (the first is line {len(READINGS) + 2})"
        in caplog.text
    )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("tag,value\na,1.5\nb,2.5\n", "", "add --time-field"),
        ("tag,ts,value\na,1,1.5\n,2,2.5\n", "", "line 3: --tag-field 'tag' holds"),
        ("tag,ts,value\na,1,1.5\n", "--fields b", "no readings of the selected features"),
        ('{"tag":"a","ts":1,"value":1.5}\n{"tag":"a","ts":2}\n', "", "line 2: the reading has no"),
    ],
)
def test_fit_names_the_invalid_reading(text, flags, message, tmp_path):
    (tmp_path / "tags").write_text(text)
    assert message in invoke(f"fit tags -k 1 {TAG_FLAGS} {flags}", exit_code=1)


@pytest.mark.parametrize(
    ("messages", "suggestion"),
    [
        (READINGS, "--interval DURATION --tag-field 'tag' --value-field 'value'"),
        (map(format_kepware, SCANS), "--tag-field 'values.*.id' --value-field 'values.*.v'"),
        (map(format_opc_ua, SCANS), "--tag-field 'Messages.*.Payload.*'"),
        (map(format_metric, READINGS), "--interval DURATION"),
        ([{r["tag"]: r["value"]} for r in READINGS], "--interval DURATION"),
        ([{"symbol": r["tag"], "price": r["value"]} for r in READINGS], "--tag-field 'symbol'"),
    ],
)
def test_dry_run_suggests_the_options(messages, suggestion):
    write_lines(messages)
    assert suggestion in invoke("send tags.jsonl --dry-run")


def test_dry_run_shows_assembled_rows_and_late_readings():
    write_lines([*READINGS, READINGS[0]])
    lines = invoke(f"send tags.jsonl --dry-run {TAG_FLAGS} --time-field ts --show 2").splitlines()
    values = ", ".join(f"{tag}={value}" for tag, value in pivot_readings(READINGS).iloc[1].items())
    assert lines[2] == f"row 1: {values}; at 2023-11-14T22:13:21.000Z"
    assert lines[3].startswith(f"message {len(READINGS)}: dead letter (late)")
    row_count = len(pivot_readings(READINGS))
    assert lines[4] == f"{len(READINGS) + 1} messages: {row_count} rows, 1 dead letter, 0 skipped"


def test_simulated_tags_give_the_simulated_rows():
    invoke("simulate --csv rows.csv --rows 50")
    invoke("simulate --csv tags.csv --rows 50 --tags")
    message = json.loads(invoke(f"fit tags.csv -k 3 {TAG_FLAGS} --json"))
    assert_is_batch_pca(message, pd.read_csv("rows.csv")[message["features"]].to_numpy())


DOCUMENTED_SHAPES = re.findall(
    r"```(json|csv)\n(.*?)```\n\n```\n(--.*?)\n```", read_doc("assembly.md"), re.DOTALL
)


@pytest.mark.parametrize(("suffix", "text", "flags"), DOCUMENTED_SHAPES)
def test_documented_shape_gives_one_row(suffix, text, flags, tmp_path):
    assert len(DOCUMENTED_SHAPES) == 8
    (tmp_path / f"tags.{suffix}").write_text(text)
    _, row, totals = invoke(f"send tags.{suffix} --dry-run --interval 1s {flags}").splitlines()
    assert "=21.5" in row and "=4.25" in row and row.endswith("at 2026-01-01T00:00:00.000Z")
    assert totals.endswith(": 1 row, 0 dead letters, 0 skipped")


def test_documented_commands_run():
    commands = re.findall(r"^stream-pca (.*)", read_doc("assembly.md"), re.MULTILINE)
    assert "600 observations of 12 features" in [invoke(command) for command in commands][-1]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_fit_with_interval_requires_the_tag_field_of_a_long_table(suffix):
    pd.DataFrame(READINGS).to_csv("tags.csv", index=False)
    write_lines(READINGS)
    assert "--tag-field 'tag'" in invoke(f"fit tags.{suffix} -k 1 --interval 1s", exit_code=1)


@pytest.mark.parametrize("flags", ["--interval 1s", "--difference --fields bid,ask"])
def test_fit_combines_rows_of_several_symbols_only_if_they_are_declared_as_labels(flags):
    frame = pd.DataFrame(READINGS).rename(columns={"tag": "symbol", "value": "bid"})
    frame.assign(ask=frame.bid**2).to_csv("ticks.csv", index=False)
    assert "--tag-field 'symbol'" in invoke(f"fit ticks.csv -k 1 {flags}", exit_code=1)
    invoke(f"fit ticks.csv -k 1 {flags} --labels symbol")
