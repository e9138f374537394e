"""The crash simulation with readings, against pandas and against a replay."""

import json
import random

import pytest

from stream_pca.engine.inline_pipeline import InlinePipeline
from stream_pca.engine.outputs import dead_letters
from stream_pca.engine.storage import checkpoint
from stream_pca.records.record_batch import RecordCollector
from tests.assembly.readings import START_MS, make_readings, pivot_readings
from tests.assembly.stage_driver import TAG_OPTIONS
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.engine.harness import (
    Engine,
    decode_slices,
    iter_output_records,
    make_batch,
    make_factory,
)
from tests.engine.test_simulation import N_PARTITIONS, Simulation

MACHINES = ("machine 0", "machine 1", "machine 2")


def distribute(messages, seed):
    rng, inputs = random.Random(seed), [[] for _ in range(N_PARTITIONS)]
    for message in messages:
        inputs[rng.random() < 0.25].append(message)
    return inputs


def run_simulation(seed, options, inputs):
    simulation = Simulation(seed, options)
    simulation.inputs, simulation.send_command = inputs, lambda partition: None
    simulation.run()
    return simulation


def group_by_model(score_values):
    scores = sorted(map(json.loads, score_values), key=lambda score: score["version"])
    return {m: [score for score in scores if score["model"] == m] for m in MACHINES}


def replay_scores(factory, inputs):
    """Read the last partition first, in small batches."""
    pipeline, out = InlinePipeline(factory, None, N_PARTITIONS), RecordCollector()
    for partition, messages in reversed(list(enumerate(inputs))):
        for start in range(0, len(messages), 40):
            batch = make_batch(messages[start : start + 40], None, start, partition)
            for input_slice in decode_slices(factory.settings, batch):
                pipeline.route_slice(input_slice, 0, out)
    pipeline.finish(0, out, flush=True)
    return [value for stream, _, _, value, _ in iter_output_records(out) if stream == "scores"]


@pytest.mark.parametrize("seed", range(30))
def test_each_reading_is_in_one_row_or_one_dead_letter(seed, monkeypatch):
    monkeypatch.setattr(checkpoint, "_PART_BYTES", 4000)
    readings = make_readings(seed, 25, MACHINES, jitter_ms=1000)
    inputs = distribute(readings, seed)
    inputs[0] += [readings[0] | {"value": 1e6}, b"junk"]
    options = TAG_OPTIONS | {"model_by": "machine", "aggregate": "mean"}
    simulation = run_simulation(seed, options, inputs)

    header_maps = [dict(headers) for _, _, headers in simulation.get_records("dead_letters")]
    kinds = [headers["__connect.errors.exception.class.name"] for headers in header_maps]
    assert sorted(kinds) == [b"late", b"unreadable"]
    scores = group_by_model(value for _, value, _ in simulation.get_records("scores"))
    components = {key: value for key, value, _ in simulation.get_records("components")}
    for machine in MACHINES:
        expected = pivot_readings([r for r in readings if r["machine"] == machine], "mean")
        assert [score["time"] for score in scores[machine]] == expected.index.tolist()
        assert_is_batch_pca(json.loads(components[machine.encode()]), expected.to_numpy())
    assert simulation.n_crashes


@pytest.mark.parametrize("seed", range(12))
def test_order_dependent_worker_equals_replay(seed):
    options = [{"difference": True}, {"window": 20}, {"alerts": True, "baseline": 20}][seed % 3]
    messages = [
        {"machine": MACHINES[index % 3], "ts": START_MS + index, "values": row}
        for index, row in enumerate(make_correlated_rows(150, 4, seed).tolist())
    ]
    inputs = distribute(messages, seed)
    simulation = run_simulation(seed, options | {"model_by": "machine", "time_field": "ts"}, inputs)
    scores = group_by_model(value for _, value, _ in simulation.get_records("scores"))
    assert scores == group_by_model(replay_scores(simulation.factory, inputs))
    assert sum(map(len, scores.values())) == len(messages)
    if "window" in options:
        for machine_scores in scores.values():
            times = [score["time"] for score in machine_scores]
            assert times == sorted(times)


def test_held_row_keeps_its_dead_letter_until_the_original_is_fetched():
    factory, out = make_factory(n_components=1, log_returns=True), RecordCollector()
    pipeline = InlinePipeline(factory, None, 2)
    for batch in make_batch([[1.5, -1.5]]), make_batch([[1.5, 2.5], b"junk"], partition=1):
        for input_slice in decode_slices(factory.settings, batch):
            pipeline.route_slice(input_slice, 0, out)
            dead_letters.write_from_batch(out, "input", input_slice.records)
    assert out.counts["dead_letters"] == 1
    assert dead_letters.get_required_offsets(out) == {(0, 0)}


def test_model_is_batch_pca_from_the_row_in_which_the_slowest_tag_starts():
    first_seconds = {"flow": 0, "level": 0, "pressure": 7, "temp": 300}
    readings = make_readings(0, 700)
    readings = [r for r in readings if r["ts"] >= START_MS + 1000 * first_seconds[r["tag"]]]
    engine = Engine(n_components=2, **TAG_OPTIONS).feed(readings, batch_size=500)
    for now_ms in (2 * START_MS, 3 * START_MS):
        engine.report_progress(now_ms)
    expected = pivot_readings(readings)
    assert [score["time"] for score in engine.read_messages("scores")] == expected.index.tolist()
    assert engine.get_components()["features"] == expected.columns.tolist()
    assert_is_batch_pca(engine.get_components(), expected.dropna().to_numpy())
