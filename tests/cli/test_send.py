import json
import logging
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stream_pca.cli.main import main
from stream_pca.files import line_reader
from stream_pca.kafka.operations import sender
from tests.files.file_samples import NAMES, format_csv, prepend_column, replace_line, save_file
from tests.kafka_client import create_topic, produce, read_all, wait_for

X = np.random.default_rng(0).normal(size=(60, 4))
PLAIN = format_csv(X)
IDS = [f"{n % 13:03}" for n in range(60)]
LABELLED = prepend_column(PLAIN, ["id", *IDS])


@pytest.fixture
def send(bootstrap, topic, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(line_reader, "CHUNK_BYTES", 1000)
    caplog.set_level(logging.INFO)

    def send(content, *flags, exit_code=0):
        file = [] if content is None else [str(save_file(tmp_path, content))]
        arguments = ["send", *file, "-b", bootstrap, "-t", topic, *flags]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return send


def read_documents(bootstrap, topic):
    return [json.loads(message.value()) for message in read_all(bootstrap, topic)]


def test_named_rows_are_sent_in_order_to_one_partition(send, bootstrap, topic, caplog):
    output = send(replace_line(LABELLED, 61, "007,1,,NaN,4"), "--partitions", "3")
    assert f"Sent 60 rows to {topic}" in output
    assert f"{topic} is a new topic with 3 partition" in caplog.text
    messages = read_all(bootstrap, topic)
    assert [(m.partition(), m.offset()) for m in messages] == [(0, n) for n in range(60)]
    rows = [*X[:59].tolist(), [1, None, None, 4]]
    assert [json.loads(message.value()) for message in messages] == [
        dict(zip(("id", *NAMES), (label, *row), strict=True))
        for label, row in zip(IDS, rows, strict=True)
    ]


def test_unnamed_rows_are_arrays_and_keep_their_labels(send, bootstrap, topic):
    send(format_csv(X, ()))
    send("a,1.5,2.5\nb,3,4\n")
    send(PLAIN, "--fields", "flow", "--rows-per-message", "50")
    *arrays, first, second, fifty, ten = read_documents(bootstrap, topic)
    assert arrays == X.tolist()
    assert [first, second] == [{"x0": "a", "values": [1.5, 2.5]}, {"x0": "b", "values": [3, 4]}]
    assert (len(fifty), fifty + ten) == (50, [{"flow": value} for value in X[:, 1]])


def test_numeric_label_logs_warning(send, bootstrap, topic, caplog):
    frame = pd.DataFrame({"plant": [3, 3], "op": ["a", None], "temp": [1.5, None]})
    send(frame.to_parquet(), "--labels", "plant")
    assert "needs --fields to ignore the numbers in plant\n" in caplog.text
    assert read_documents(bootstrap, topic) == [
        {"plant": 3, "op": "a", "temp": 1.5},
        {"plant": 3, "temp": None},
    ]


def test_json_lines_are_sent_unchanged(send, bootstrap, topic):
    lines = ['{"m": {"k": 7, "t": 1700000000},  "a": 1.50}', '{"m": {"k": "é", "t": 5}, "a": NaN}']
    send("\r\n\r\n".join(lines), "--key", "m.k", "--time-field", "m.t")
    assert [(m.value(), m.key(), m.timestamp()[1]) for m in read_all(bootstrap, topic)] == [
        (lines[0].encode(), b"7", 1_700_000_000_000),
        (lines[1].encode(), "é".encode(), 5000),
    ]


def test_key_partitioning_matches_java_producer(send, bootstrap, topic):
    create_topic(bootstrap, topic, 5)
    send(LABELLED, "--key", "ID")
    produce(bootstrap, topic, [b"other client"] * 13, keys=IDS[:13], partitioner="murmur2")
    messages = read_all(bootstrap, topic)
    assert len({(message.key(), message.partition()) for message in messages}) == 13
    assert len({message.partition() for message in messages}) > 2
    temps_of_key = [json.loads(m.value())["temp"] for m in messages if b'"003"' in m.value()]
    assert temps_of_key == X[3::13, 0].tolist()


def test_spread_is_round_robin(send, bootstrap, topic):
    send(PLAIN, "--spread", "--partitions", "4")
    temps = [document["temp"] for document in read_documents(bootstrap, topic)]
    assert temps == X[:, 0].reshape(-1, 4).T.ravel().tolist()


def test_binary_rows_are_packed_across_chunks(send, bootstrap, topic):
    output = send(LABELLED, "--format", "float32", "--rows-per-message", "25")
    assert "60 rows in 3 messages" in output
    expected = [X[start : start + 25].astype("<f4").tobytes() for start in (0, 25, 50)]
    assert [message.value() for message in read_all(bootstrap, topic)] == expected


def test_rows_older_than_retention_are_rejected(send, bootstrap, topic):
    dated = "date,a\n1990-01-02,1\n1990-01-03T00:00:00.5+01:00,2\n"
    create_topic(bootstrap, topic, retention_ms=86_400_000)
    assert "line 2" in (output := send(dated, "--time-field", "date", exit_code=1))
    assert "retention.ms" in output
    assert read_all(bootstrap, topic) == []

    send(dated, "--time-field", "date", "-t", f"{topic}-new")
    times = [message.timestamp()[1] for message in read_all(bootstrap, f"{topic}-new")]
    assert times == [631_238_400_000, 631_321_200_500]
    send(dated, "--time-field", "date", "-t", f"{topic}-new")  # which passes the check itself


def test_invalid_file_sends_nothing(send, bootstrap, topic):
    create_topic(bootstrap, topic, max_message_bytes=2000)
    for content, flags, message in [
        (replace_line(PLAIN, 61, "1,2,x,4"), [], "line 61: 'x' in column 'level'"),
        (replace_line(PLAIN, 61, "1,inf,3,4"), [], "line 61: inf in column 'flow'"),
        (replace_line(PLAIN, 61, "1,1e60,3,4"), ["--format=float32"], "not a finite float32"),
        (replace_line(LABELLED, 61, ",1,2,3,4"), ["--key=id"], "line 61: no value for --key"),
        (replace_line(LABELLED, 61, "x" * 3000 + ",1,2,3,4"), [], "line 61: its message has 3,0"),
        ("[1, 2]\n" * 500 + "[1,\n", [], "line 501: not JSON"),
        ("date,a\n1969-12-31,1\n", ["--time-field=date"], "before 1970"),
        (PLAIN, ["--key=nothing"], "--key: column 'nothing' not found"),
        (PLAIN, ["--key=temp", "--spread"], "give one of them"),
        (PLAIN, ["--key=temp", "--rows-per-message=2"], "one key"),
        (PLAIN, ["--partitions=2"], "has 1 partition"),
        (None, [], "no file was given"),
    ]:
        assert message in send(content, *flags, exit_code=1)
    assert read_all(bootstrap, topic) == []


def test_rate_limits_rows_per_second(send, bootstrap, topic, monkeypatch):
    class Clock:
        now, time = 0.0, time.time

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(sender, "time", clock := Clock())
    send(PLAIN, "--rate", "10")
    assert clock.now == pytest.approx(5.9)
    assert len(read_all(bootstrap, topic)) == 60


def test_pipe_rows_are_sent_as_they_arrive(bootstrap, topic):
    command = [sys.executable, "-m", "stream_pca", "send", "-", "-b", bootstrap, "-t", topic]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        process.stdin.write(b"a,b\n1.5,2\n3,")
        wait_for(bootstrap, topic, 1)
        process.stdin.write(b"4\n")
        wait_for(bootstrap, topic, 2)
        _, errors = process.communicate(b"5,x\n", timeout=60)
    assert process.returncode == 1
    assert b"line 4: 'x'" in errors
    assert b"(2 rows were sent before)" in errors
    assert read_documents(bootstrap, topic) == [{"a": 1.5, "b": 2}, {"a": 3, "b": 4}]


def test_dry_run_previews_file_or_topic_without_sending(send, bootstrap, topic):
    output = send("id,temp,flow\n7,1.5,2.25\n", "--dry-run")
    assert all(part in output for part in ("temp", "1.5", "flow", "2.25"))
    assert "2.25" in send("a,b\n1.5,2.25\n", "--dry-run", "--format=float32")
    assert "does not exist" in send(None, "--dry-run", exit_code=1)

    create_topic(bootstrap, topic)
    produce(bootstrap, topic, [b'{"m": {"a": 7.5}, "b": 8.5}', b"oops", b'{"m": {"a": 9.5}}'])
    output = send(None, "--dry-run", "--fields=m.*", "--show=2")
    assert all(part in output for part in ("m.a", "7.5", "not JSON"))
    assert not any(part in output for part in ("8.5", "9.5"))


def test_dry_run_selects_features_from_more_messages_than_it_shows(send):
    lines = "".join(json.dumps({"n": n, "T": row[0], "on": True}) + "\n" for n, row in enumerate(X))
    output = send(lines, "--dry-run", "--show=2")
    assert "1 feature: T (in 2 rows)" in output
    assert "not used (a counter or clock): n" in output


def test_newest_first_file_is_sent_oldest_first_with_markers_as_null(send, bootstrap, topic):
    send(
        "date,a,b\n2024-01-03,3.5,Bad\n2024-01-02,-999,2\n2024-01-01,1.5,1\n", "--missing=Bad,-999"
    )
    assert [list(document.values()) for document in read_documents(bootstrap, topic)] == [
        ["2024-01-01", 1.5, 1],
        ["2024-01-02", None, 2],
        ["2024-01-03", 3.5, None],
    ]
