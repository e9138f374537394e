"""The docs' examples run as printed, and their references hold."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from stream_pca.cli.commands.worker import command as worker_command
from stream_pca.formats.schemas import build_documents
from stream_pca.local_broker.broker import QUICK_JVM
from stream_pca.local_broker.distribution import build_java_command
from tests import kafka_client as kafka
from tests.batch_pca import make_correlated_rows
from tests.brokers import skip_unless
from tests.engine.harness import Engine
from tests.processes import BackgroundProcess, build_environment, run_cli
from tests.project import ROOT, read_doc

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TOPICS = re.compile(r"(?:(?<=-t )|(?<=--name )|(?<=--topic ))(sensors|documents|prices)\b")


def find_code_blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def run_doc_examples(bootstrap, topic, tmp_path, monkeypatch):
    """Run a page's blocks in order, with its topics renamed to this test's own."""
    monkeypatch.chdir(tmp_path)
    env = {"STREAM_PCA_BOOTSTRAP_SERVER": bootstrap}

    @contextmanager
    def run(text, waits_for_workers=True):
        names, outputs = {}, []
        with ExitStack() as stack:
            for language, code in find_code_blocks(text):
                if language == "python":
                    exec(code, names)
                    continue
                code = TOPICS.sub(topic, code).replace("localhost:9092", bootstrap)
                for line in code.replace("\\\n", "").splitlines():
                    program, *arguments = shlex.split(line, comments=True)
                    if program == "stream-pca" and arguments[-1] == "&" and not waits_for_workers:
                        stack.enter_context(BackgroundProcess(*arguments[:-1], env=env))
                    elif program == "stream-pca" and arguments[-1] == "&":
                        stack.enter_context(
                            BackgroundProcess(*arguments[:-1], env=env)
                        ).wait_for_log("ready")
                    elif program == "stream-pca":
                        result = run_cli(*arguments, env=env)
                        assert result.returncode == 0, result.stderr
                        outputs.append(result.stdout)
            yield names, outputs

    return run


def test_readme_and_replay_examples(run_doc_examples):
    with run_doc_examples((ROOT / "README.md").read_text() + read_doc("replay.md")) as (_, outputs):
        assert "3,000 scores" in outputs[-1] and Path("history.parquet").exists()


def test_plant_guide(run_doc_examples, bootstrap, topic):
    with run_doc_examples(read_doc("guide-plant.md")) as (_, outputs):
        alert, *_ = kafka.wait_for(bootstrap, f"{topic}.pca.alerts", 1)
        tag_alert, *_ = kafka.wait_for(bootstrap, f"{topic}.tags.pca.alerts", 1)
    for record in (alert, tag_alert):
        assert json.loads(record.value())["features"][0]["feature"] == "coolant_flow_m3h"
    assert "coolant_flow_m3h" in outputs[-4] and outputs[-1].startswith("12 features")


def test_embeddings_guide(run_doc_examples, bootstrap, topic):
    with run_doc_examples(read_doc("guide-embeddings.md"), waits_for_workers=False) as (
        names,
        outputs,
    ):
        stored = kafka.wait_for(bootstrap, f"{topic}.v1.scores", 2000)
    scores = [np.frombuffer(record.value(), np.int8) for record in stored]
    np.testing.assert_array_equal(scores, names["compressed"])
    assert [record.key().decode() for record in stored] == names["documents"]["id"].to_pylist()
    assert "Recommended" in outputs[0] and "pinned version loses" in outputs[-4]
    expected = names["encode_vectors"](names["vectors"], dict(np.load("v2.npz")))
    assert np.corrcoef(names["moved"].ravel(), expected.ravel())[0, 1] > 0.97


def test_markets_guide(run_doc_examples):
    with run_doc_examples(read_doc("guide-markets.md"), waits_for_workers=False) as (names, _):
        assert names["model"].components_[0].min() > 0
        assert len(Path("factors.csv").read_text().splitlines()) == 1001
        assert len(Path("bars.csv").read_text().splitlines()) == 181
    recorded = json.loads(Path("then.json").read_text())
    # Epoch-aligned weeks end on a Wednesday.
    assert np.datetime64(recorded["time"], "ms") == np.datetime64("2023-03-08")
    assert recorded["n_observations"] == np.searchsorted(names["days"], np.datetime64("2023-03-08"))


@pytest.mark.parametrize("name", ["library.md", "choosing-a-model.md", "detection.md"])
def test_python_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in find_code_blocks(read_doc(name)):
        if language == "python":
            exec(code, names)
    assert names["model"].n_samples_seen_ > 0


def test_kcat_and_the_java_console_clients(bootstrap, topic):
    skip_unless(shutil.which("kcat"), "kcat is not installed")
    java = {
        "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
        "kafka-console-consumer.sh": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    }
    code = TOPICS.sub(topic, find_code_blocks(read_doc("messages.md"))[-1][1]).replace(
        "localhost:9092", bootstrap
    )
    for script, main_class in java.items():
        code = code.replace(
            script, shlex.join(map(str, build_java_command(main_class, *QUICK_JVM)))
        )
    kafka.create_topic(bootstrap, topic)
    with BackgroundProcess("worker", "-b", bootstrap, "-t", topic, "-k", 1) as worker:
        worker.wait_for_log("ready")
        output = subprocess.check_output(
            ["bash", "-ec", code], env=build_environment(), timeout=120
        )
    scores = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    assert [score["offset"] for score in scores] == [0, 1, 0, 1]


def test_links_resolve():
    for path in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            linked = path.parent / target if target else path
            assert linked.exists(), f"{path.name}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{path.name}: {target}#{anchor}"


def test_every_worker_option_is_in_the_reference():
    flags = [max(param.opts, key=len) for param in worker_command.params]
    assert [flag for flag in flags if not re.search(f"{flag}[` ]", read_doc("options.md"))] == []


def test_help_has_examples_and_loads_nothing_heavy():
    script = """
import sys, click
from stream_pca.cli.main import main
def walk(command):
    context = click.Context(command)
    assert "Example" in command.get_help(context), command.name
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        walk(command.get_command(context, name))
walk(main)
print(*sorted({"numpy", "numba", "faust", "aiokafka", "rich", "pyarrow"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"\n"


def test_the_schemas_are_current_and_real_messages_meet_them():
    stored = {path.name: path.read_text() for path in (ROOT / "docs" / "schemas").iterdir()}
    assert stored == build_documents()
    rows = make_correlated_rows(600, 4)
    engine = Engine(n_components=2, alerts=True).feed([*rows.tolist(), (rows[:20] + 99).tolist()])
    engine.send_command("pin")
    wide = Engine(n_components=120).feed(make_correlated_rows(130, 600).tolist())
    wide.publish()
    *slices, head = wide.read_messages("components")
    outputs = [
        json.loads(code)
        for language, code in find_code_blocks(read_doc("messages.md"))
        if language == "json"
    ]
    messages = {
        "score": [outputs[0], *engine.read_messages("scores")[::20]],
        "components": [outputs[1], *engine.read_messages("components")],
        "alert": [outputs[2], engine.read_messages("alerts")[0]],
        "components-head": [head],
        "components-part": slices,
    }
    for name, examples in messages.items():
        schema = json.loads(stored[f"{name}.schema.json"])
        for example in examples:
            jsonschema.validate(example, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(examples[0] | {"version": "one"}, schema)


def test_the_asyncapi_document_meets_the_specification():
    directory = skip_unless(
        os.environ.get("ASYNCAPI_SPECS"), "ASYNCAPI_SPECS does not name @asyncapi/specs"
    )
    specification = json.loads(Path(directory, "schemas", "3.0.0-without-$id.json").read_text())
    validator = jsonschema.Draft7Validator(specification)
    document = build_documents()["asyncapi.json"]
    validator.validate(json.loads(document))
    assert not validator.is_valid(json.loads(document.replace('"send"', '"sends"')))
