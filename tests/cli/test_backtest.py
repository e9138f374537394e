"""`fit --alerts`, and the file of known events."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stream_pca.cli.commands.fit import command
from stream_pca.demo.plant import SENSOR_NAMES
from stream_pca.errors import InvalidInputError, InvalidOptionsError
from stream_pca.files.events import Event, read_events
from tests.engine.test_alarms import make_mode_rows
from tests.model.detection.support import create_model, make_plant_rows

ROWS = make_plant_rows(2000, (1000, 1100, 8, 2.2), (1500, 1550, 3, 2.2))


@pytest.fixture
def run_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(rows, *arguments, **columns):
        pd.DataFrame(rows, columns=SENSOR_NAMES).assign(**columns).to_csv("rows.csv", index=False)
        arguments = ["rows.csv", "-k", "3", "--alerts", *arguments]
        return CliRunner().invoke(command, arguments, catch_exceptions=False).stdout

    return run


def test_alarms_are_listed_and_scored_against_rows(run_fit, tmp_path):
    (tmp_path / "events.csv").write_text("start,end\n1001,1101\n1800,1900\n")
    output = run_fit(ROWS, "--events", "events.csv", "--scores", "scores.csv")
    expected = create_model().update_many(ROWS)
    raised, cleared = (alarm.row + 1 for alarm in expected.alarms[:2])
    assert "Alarms: 2 (2 fault)" in output
    assert f"fault raised at row {raised}, cleared at row {cleared}: coolant_flow_m3h\n" in output
    assert output.endswith(
        f"Events found: 1 of 2\n  rows 1001 to 1101: found after {raised - 1001} rows (fault)\n"
        f"  rows 1800 to 1900: missed\nFalse alarms: 1\nMedian delay: {raised - 1001} rows\n"
    )
    np.testing.assert_allclose(pd.read_csv("scores.csv")["anomaly_score"], expected.anomaly_score)


def test_events_and_baseline_in_event_time(run_fit, tmp_path):
    times = pd.date_range("2026-03-01", periods=2000, freq="min")
    events = [
        {"start": str(times[a]), "end": str(times[b])} for a, b in [(1000, 1100), (1500, 1550)]
    ]
    (tmp_path / "events.json").write_text(json.dumps(events))
    with pytest.raises(InvalidOptionsError, match="add --time-field"):
        run_fit(ROWS, "--events", "events.json")
    output = run_fit(
        ROWS, "--events", "events.json", "--time-field", "at", "--baseline", "12h", at=times
    )
    assert "Events found: 2 of 2" in output
    alarms = create_model(baseline=720).update_many(ROWS).alarms
    delay_seconds = 30 * (alarms[0].row - 1000 + alarms[2].row - 1500)
    assert output.endswith(f"False alarms: 0\nMedian delay: {delay_seconds} s\n")


def test_saved_model_is_backtested_frozen(run_fit):
    assert "baseline is not complete" in run_fit(ROWS[:400])
    assert "Alarms: 0" in run_fit(ROWS[:900], "--save", "model.state")
    output = run_fit(ROWS[900:], "--model", "model.state", "--alarm-run", "20")
    assert "fault raised at row 121" in output


@pytest.mark.parametrize("names", [("off", "a", "b"), (0, 1, 2)])
def test_modes(run_fit, names):
    rows, modes = make_mode_rows(names)
    options = "--mode-field", "state", "--skip-modes", str(names[0]), "--scores", "scores.csv"
    output = run_fit(rows, *options, state=modes)
    assert f"Alarms: 1 (1 fault)\n  fault in mode {names[2]} raised at row 350" in output
    assert pd.read_csv("scores.csv")["pc1"][400:].isna().tolist() == [
        m == names[0] for m in modes[400:]
    ]


@pytest.mark.parametrize(
    "text",
    [
        "start,end\n5,9\n",
        "\ufeffStart; End ;note\r\n5;9;a, b\r\n\r\n",
        "5\t9",
        "[[5, 9, [0, 1]]]",
        '{"start_row": 5, "stop": 9.0}\n',
    ],
)
def test_event_file_formats(tmp_path, text):
    (path := tmp_path / "events").write_text(text)
    assert read_events(path) == [Event(5, 9, False, None)]


@pytest.mark.parametrize(
    "text", ["a,b\n1,2", "9,5", "5,2026-01-01", "start,end\nsoon,5", "[1]", "[", "[[null, {}]]"]
)
def test_invalid_event_file_is_rejected(tmp_path, text):
    (path := tmp_path / "events").write_text(text)
    with pytest.raises(InvalidInputError, match="--events"):
        read_events(path)
