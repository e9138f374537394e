"""Named features that join or end while a pipeline runs."""

import numpy as np
import pytest

from stream_pca import StreamingPCA
from tests.assembly.readings import START_MS
from tests.assembly.stage_driver import TAG_OPTIONS
from tests.engine.harness import Engine, name_rows
from tests.model.covariance.helpers import make_gaussian_rows, make_spiked_spectrum

ROWS = make_gaussian_rows(1400, make_spiked_spectrum(5, 2))


def make_growing_messages():
    messages = name_rows(ROWS[:600], "abcd")
    messages += [row | {"e": None, "note": None} for row in name_rows(ROWS[600:620], "abcd")]
    return messages + [row | {"note": "checked"} for row in name_rows(ROWS[620:])]


def test_new_name_joins_with_add_features():
    messages = make_growing_messages()
    engine = Engine(n_components=2, add_features=True).feed(messages).publish()
    model = engine.entries["default"].model
    assert model.features == tuple("abcde") and model.n_learned == len(ROWS)
    np.testing.assert_allclose(model.get_covariance(), np.cov(ROWS.T), rtol=0.03)
    assert engine.read_messages("components")[-1]["features"] == list("abcde")

    restarted = Engine(n_components=2, add_features=True).feed(messages[:640], batch_size=7)
    restarted.save_checkpoint().feed(messages[640:700]).restart().feed(messages[700:])
    assert restarted.read_messages("scores") == engine.read_messages("scores")


@pytest.mark.parametrize("add_features", [False, True], ids=["default", "pinned"])
def test_new_name_is_ignored(add_features):
    messages = make_growing_messages()
    engine = Engine(n_components=2, add_features=add_features).feed(messages[:550])
    if add_features:
        engine.send_command("pin")
    assert engine.feed(messages[550:]).entries["default"].schema == tuple("abcd")
    assert len(engine.read_messages("scores")) == len(ROWS)


@pytest.mark.parametrize("batch_size", [9, 1400])
def test_rows_are_accepted_again_after_most_names_have_ended(batch_size):
    messages = name_rows(ROWS[:600]) + name_rows(ROWS[600:700], "ab")
    scores = Engine(n_components=2).feed(messages, batch_size=batch_size).read_messages("scores")
    assert [score["offset"] for score in scores] == [*range(600), *range(630, 700)]


@pytest.mark.parametrize("start_row", [1, 30, 200, 600])
@pytest.mark.parametrize("fields", [(), ("?",)], ids=["selected", "pattern"])
def test_late_tag_joins_without_a_restart(start_row, fields):
    rows = ROWS[:800].copy()
    rows[:start_row, 0] = np.nan
    readings = [
        {"tag": tag, "ts": START_MS + 1000 * index, "value": value}
        for index, row in enumerate(name_rows(rows))
        for tag, value in row.items()
        if value == value
    ]
    engines = [
        Engine(n_components=2, add_features=True, fields=fields, **TAG_OPTIONS) for _ in range(2)
    ]
    for engine, batch_size in zip(engines, (97, 5000), strict=True):
        engine.feed(readings, batch_size=batch_size)
    assert engines[0].read_messages("scores") == engines[1].read_messages("scores")
    model = engines[0].entries["default"].model
    assert model.features == tuple("bcdea") and model.n_learned == 798  # two intervals are open
    expected = StreamingPCA(2).fit(np.roll(rows[:798], -1, axis=1)).get_covariance()
    np.testing.assert_allclose(model.get_covariance(), expected, rtol=1e-6)
