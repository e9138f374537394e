"""Alarms, tuning and backtests on the real broker."""

import json

from tests.engine.test_alarms import make_messages
from tests.kafka_client import wait_until
from tests.model.detection.support import make_plant_rows
from tests.pipelines import PipelineFixture


def test_alarms_tuning_and_backtest_across_a_kill(bootstrap, topic, tmp_path):
    rows = make_plant_rows(1500, (700, 1500, 8, 3), (1200, 1300, 3, 3))
    messages = [json.dumps(message) for message in make_messages(rows)]
    pipeline = PipelineFixture(bootstrap, topic)
    options = "-k", 3, "--alerts", "--time-field", "time", "--journal-partitions", 2

    def list_states(kind):
        return [alert["state"] for alert in pipeline.read("alerts") if alert["kind"] == kind]

    pipeline.produce(messages[:900])
    with pipeline.launch(*options, "--silent-after", "1s"):
        pipeline.read_records("scores", 900)
        assert "alarm_run=40" in pipeline.run_command("config", "set", "alarm_run=40").stdout
        wait_until(lambda: list_states("silent") == ["raised"])
    with pipeline.run_worker():
        assert (
            json.loads(pipeline.run_command("config", "show", "--json").stdout)["alarm_run"] == 40
        )
        assert "confidence must be" in pipeline.get_error_line("config", "set", "confidence=2")
        pipeline.run_command("model", "accept")
        pipeline.produce(messages[900:])
        assert all(score["outlier"] is not None for score in pipeline.read("scores", 1500)[500:])
    assert list_states("fault") == ["raised", "cleared"] * 2
    assert list_states("drift") == list_states("silent")[:2] == ["raised", "cleared"]
    second = [alert for alert in pipeline.read("alerts") if alert["kind"] == "fault"][2]
    assert (second["outliers"], second["features"][0]["feature"]) == (40, "pump_current_a")

    (events := tmp_path / "events.csv").write_text("start,end\n700,800\n1200,1300\n")
    replay = pipeline.run_command("replay", *options, "--events", events, name=f"{topic}.backtest")
    assert "Events found: 2 of 2" in replay.stdout
    assert "fault raised at offset 703" in replay.stdout
