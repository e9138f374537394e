"""--mode-field with --interval."""

import pandas as pd
import pytest
from click.testing import CliRunner

from stream_pca.cli.commands.fit import command
from stream_pca.demo.plant import SENSOR_NAMES
from stream_pca.errors import InvalidOptionsError
from tests.engine.test_alarms import START_MS, create_engine
from tests.model.detection.support import make_plant_rows

OPTIONS = {"interval": "1s", "mode_field": "state", "skip_modes": ("0",), "baseline": 100}
MODES = [1] * 150 + [0] * 30 + [2] * 150 + [1] * 70


def make_messages(has_tag_field):
    """The mode is reported only when it changes, and first before any other tag."""
    rows, updates = make_plant_rows(len(MODES), (350, 370, 8, 6)), [(-1, {"state": 1})]
    for index, (row, mode) in enumerate(zip(rows, MODES, strict=True)):
        if index and mode != MODES[index - 1]:
            updates.append((index, {"state": mode}))
        values = (row * [0, 1, 1.3][mode]).tolist()
        updates.append((index, dict(zip(SENSOR_NAMES, values, strict=True))))
    if not has_tag_field:
        return [{"time": START_MS + 1000 * index} | values for index, values in updates]
    return [
        {"time": START_MS + 1000 * index, "tag": tag, "value": value}
        for index, values in updates
        for tag, value in values.items()
    ]


@pytest.mark.parametrize("fields", [(), tuple(SENSOR_NAMES)])
@pytest.mark.parametrize("tag_field", ["tag", None])
def test_mode_is_held_between_readings(tag_field, fields):
    messages, outputs = make_messages(tag_field), []
    for batch_size in 5000, 97:
        engine = create_engine(tag_field=tag_field, fields=fields, **OPTIONS)
        engine.feed(messages[: len(messages) // 2], batch_size=batch_size)
        engine.save_checkpoint().restart()
        engine.feed(messages[len(messages) // 2 :], batch_size=batch_size)
        outputs.append((engine.read_messages("scores"), engine.read_messages("alerts")))
    assert outputs[0] == outputs[1]
    scores, alerts = outputs[0]
    assert [score["fields"]["state"] for score in scores[:390]] == MODES[:390]
    assert [s["scores"] is None for s in scores[50:390]] == [mode == 0 for mode in MODES[50:390]]
    assert (alerts[0]["mode"], alerts[0]["features"][0]["feature"]) == ("1", SENSOR_NAMES[8])
    assert alerts[0]["started_at"] == START_MS + 350_000


@pytest.mark.parametrize("fields", [(), tuple(SENSOR_NAMES)])
@pytest.mark.parametrize(
    ("tag_field", "values"), [("tag", {"tag": "state", "value": "run"}), (None, {"state": "run"})]
)
def test_text_mode_is_dead_letter(tag_field, values, fields):
    engine = create_engine(tag_field=tag_field, fields=fields, **OPTIONS)
    engine.feed([{"time": START_MS} | values | {SENSOR_NAMES[0]: 1.5}])
    assert engine.get_rejections() == [(0, "non-numeric")]


@pytest.mark.parametrize("options", [{"aggregate": "mean"}, {"skip_modes": ("off",)}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(InvalidOptionsError, match=r"--aggregate last|not a number"):
        create_engine(**OPTIONS | options).feed([{"time": START_MS, "state": 1}])


@pytest.mark.parametrize("tag_arguments", [["--tag-field", "tag"], []])
def test_fit_reads_mode_tag(tmp_path, monkeypatch, tag_arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)
    pd.DataFrame(make_messages(tag_arguments)).to_csv("tags.csv", index=False)
    arguments = ["tags.csv", "-k", "3", "--alerts", "--interval", "1s", "--baseline", "100"]
    arguments += ["--scores", "scores.csv"]
    arguments += ["--mode-field", "state", "--skip-modes", "0", *tag_arguments]
    output = CliRunner().invoke(command, arguments, catch_exceptions=False).stdout
    assert "Alarms: 1 (1 fault)\n  fault in mode 1 raised at row 35" in output
    assert pd.read_csv("scores.csv")["state"].tolist() == MODES
