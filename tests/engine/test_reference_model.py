"""Random commands, schemas, restarts and option changes, against a plain reference model.

The reference stores the rows that each model has learned, and batch PCA of them is the oracle.
"""

import json
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from stream_pca import StreamingPCA
from tests.batch_pca import assert_is_batch_pca, make_correlated_rows, project_rows
from tests.engine.harness import Engine

NAMES = list("abcd")
KEYS = ["pump", "fan", "valve"]
BASELINE, ALARM_RUN = 12, 2
FILE_ROWS = make_correlated_rows(40, 4, seed=1)


def make_model_files():
    options = {"n_components": 2, "baseline": BASELINE, "confidence": 0.6}
    fitted = StreamingPCA(**options).fit(FILE_ROWS)
    kernel_model = StreamingPCA(**options, kernel="rbf", kernel_features=16).fit(FILE_ROWS)
    return {
        "state": fitted.to_bytes(),
        "projection": fitted.snapshot().to_json().encode(),
        "kernel": kernel_model.to_bytes(),  # conflicts with the pipeline's `missing`
        "wrong-width": StreamingPCA(**options).fit(FILE_ROWS[:, :3]).to_bytes(),
        "invalid": b"invalid",
    }


@dataclass
class Learner:
    rows: list = field(default_factory=list)
    is_frozen: bool = False


@dataclass
class ReferenceModel:
    learner: Learner = field(default_factory=Learner)
    previous: Learner | None = None
    names: list | None = None
    pinned_rows: list | None = None
    is_alarm_raised: bool = False
    run_length: int = 0  # consecutive rows whose outlier flag differs from `is_alarm_raised`
    last_seen_ms: int = 0

    def add_message(self, message):
        if isinstance(message, dict):
            self.names = self.names or list(message)
            message = [message[name] for name in self.names]
        if not self.learner.is_frozen:
            self.learner.rows.append(message)
        return message

    def update_alarm(self, is_outlier):
        self.run_length = self.run_length + 1 if is_outlier != self.is_alarm_raised else 0
        if self.run_length == ALARM_RUN:
            self.is_alarm_raised, self.run_length = is_outlier, 0

    def replace_learner(self, learner):
        self.learner, self.previous = learner, self.learner
        if self.pinned_rows is None:
            self.is_alarm_raised, self.run_length = False, 0

    def apply_command(self, action, file_name):
        """Return whether the command succeeds."""
        if action == "pin":
            if len(self.learner.rows) <= 2:
                return False
            self.pinned_rows = list(self.learner.rows)
        elif action == "unpin":
            self.pinned_rows = None
        elif action in ("freeze", "resume"):
            self.learner.is_frozen = action == "freeze"
        elif action == "reset" and self.learner.rows:
            self.replace_learner(Learner())
        elif action == "undo-reset":
            if self.previous is None:
                return False
            self.replace_learner(self.previous)
        elif action == "load" and file_name == "state":
            self.replace_learner(Learner(FILE_ROWS.tolist()))
        elif action == "load" and file_name == "projection":
            self.pinned_rows, self.is_alarm_raised, self.run_length = FILE_ROWS.tolist(), False, 0
        elif action == "load":
            return False
        return True


class Scenario:
    def __init__(self, seed):
        self.rng, self.files = random.Random(seed), make_model_files()
        self.engine = Engine(
            n_components=2,
            model_by="key",
            journal_partitions=1,
            baseline=BASELINE,
            alarm_run=ALARM_RUN,
            alerts=True,
            detector="pca",
            silent_after="never",
            learn="all",
            standardize=False,
            confidence=0.6,
            missing=(-9999.0,),
        )
        self.models, self.pinned_messages, self.max_versions = {}, {}, {}
        self.now_ms, self.max_models, self.expiry_ms = 0, len(KEYS), None

    def send_rows(self):
        rng, engine, key = self.rng, self.engine, self.rng.choice(KEYS)
        rows = make_correlated_rows(rng.randint(1, 15), 4, rng.randrange(10**6)) * rng.choice(
            [1, 1, 9]
        )
        messages = [
            dict(rng.sample(list(zip(NAMES, row, strict=True)), 4)) if rng.random() < 0.4 else row
            for row in rows.tolist()
        ]
        score_count, rejection_count = len(engine.records["scores"]), len(engine.get_rejections())
        if key not in self.models and len(self.models) < self.max_models:
            self.models[key] = ReferenceModel()
        model = self.models.get(key)
        # A row of the wrong length is rejected only once a model has an outvoting row count.
        invalid_messages = [[1.5] * 3] if model and len(model.learner.rows) > BASELINE else []
        batch = [*invalid_messages, *messages]
        engine.feed(batch, [key] * len(batch), rng.choice([1, 4, None]), self.now_ms)
        scores = [json.loads(value) for _, value, _ in engine.records["scores"][score_count:]]
        assert len(scores) == (len(messages) if model else 0)
        assert len(engine.get_rejections()) - rejection_count == len(batch) - len(scores)
        for message, score in zip(messages, scores, strict=False):
            row, model.last_seen_ms = model.add_message(message), self.now_ms
            if score["outlier"] is not None:
                model.update_alarm(score["outlier"])
            if model.pinned_rows is not None:
                assert score["version"] == self.pinned_messages[key]["version"]
                expected = project_rows(self.pinned_messages[key], np.array([row]))[0]
                np.testing.assert_allclose(score["scores"], expected, atol=1e-8)

    def send_command(self):
        rng, key = self.rng, self.rng.choice(KEYS)
        actions = ["pin", "unpin", "unpin", "freeze", "resume", "resume", "reset", "undo-reset"]
        if (model := self.models.get(key)) is None:
            assert "no model" in self.engine.send_command(rng.choice(actions), key).error
            return
        action, file_name = rng.choice([*actions, "load", "load"]), rng.choice(list(self.files))
        reply = self.engine.send_command(action, key, self.files[file_name], self.now_ms)
        assert (reply.error is None) == model.apply_command(action, file_name), reply.error
        if reply.error is not None:
            return
        model.last_seen_ms = self.now_ms
        if action == "pin" or (action, file_name) == ("load", "projection"):
            pinned_key = f"{key}\x1fpinned\x1f{reply.version}".encode()
            message = json.loads(self.engine.read_compacted_components()[pinned_key])
            assert_is_batch_pca(message, np.array(model.pinned_rows))
            self.pinned_messages[key] = message
        if action in ("pin", "unpin") and not self.engine.entries[key].scorer.baseline_complete:
            model.is_alarm_raised, model.run_length = False, 0  # no limits, so no alarm

    def restart(self):
        rng = self.rng
        self.max_models, self.expiry_ms = rng.choice([2, 3]), rng.choice([None, 8000])
        self.engine.restart(
            max_models=self.max_models,
            expire_after="8s" if self.expiry_ms else "never",
            publish_every=rng.choice([0, 0, 3]),
        )

    def report_progress(self):
        self.engine.report_progress(self.now_ms)
        for key, model in list(self.models.items()):
            idle_ms = self.now_ms - model.last_seen_ms
            if self.expiry_ms and idle_ms > self.expiry_ms and model.pinned_rows is None:
                del self.models[key]

    def check_outputs(self):
        latest = self.engine.publish().read_compacted_components()
        alerts = self.engine.read_messages("alerts")
        for key in KEYS:
            model, states = self.models.get(key), [a["state"] for a in alerts if a["model"] == key]
            assert states == (["raised", "cleared"] * len(states))[: len(states)]
            assert len(states) % 2 == bool(model and model.is_alarm_raised)
            if model is None or not (model.learner.rows or model.pinned_rows):
                assert key.encode() not in latest
                continue
            message = json.loads(latest[key.encode()])
            assert message["features"] == model.names
            assert message["frozen"] == model.learner.is_frozen
            assert message["alarm"] == model.is_alarm_raised
            assert (message["pinned"] is None) == (model.pinned_rows is None)
            assert message["version"] >= self.max_versions.get(key, 0)
            self.max_versions[key] = message["version"]
            if len(model.learner.rows) > 3:
                assert_is_batch_pca(message, np.array(model.learner.rows))


@pytest.mark.parametrize("seed", range(40))
def test_engine_matches_reference_model(seed):
    scenario = Scenario(seed)
    weights = {
        scenario.send_rows: 8,
        scenario.send_command: 7,
        scenario.restart: 2,
        scenario.engine.save_checkpoint: 1,
        scenario.report_progress: 2,
        scenario.check_outputs: 4,
    }
    for step in scenario.rng.choices(list(weights), list(weights.values()), k=100):
        scenario.now_ms += 1000
        step()
    scenario.check_outputs()
