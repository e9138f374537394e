import os
import pty
import re
import shlex
import signal
import subprocess
from contextlib import suppress

from stream_pca.local_broker.broker import find_free_ports
from tests.monitor.output_topics import INJECTION_STRINGS, make_alert, make_components, make_score
from tests.processes import STREAM_PCA, BackgroundProcess, build_environment, run_cli


def parse_events(output):
    """Return (event, fields) for each line of `output`."""
    lines = [shlex.split(line) for line in output.splitlines()]
    return [(event, dict(pair.split("=", 1) for pair in pairs)) for _, event, *pairs in lines]


def produce_injection_strings(output_topics):
    model = INJECTION_STRINGS[2]
    output_topics.create_topics().produce_components(
        make_components(model, INJECTION_STRINGS), make_components("other")
    )
    output_topics.produce_scores([make_score(model), make_score(model, spe=50, outlier=True)])
    output_topics.produce_alerts(make_alert(model=model, features=INJECTION_STRINGS[3:]))
    output_topics.produce_dead_letters(INJECTION_STRINGS[2], INJECTION_STRINGS[3], [b"\x1b[2J"])


def test_piped_output_reports_events_and_peaks(output_topics):
    output_topics.create_topics().produce_components(
        make_components(), make_components("other", k=1, limits=None)
    )
    output_topics.produce_scores([make_score(t2=400, outlier=True), *[make_score()] * 5000])
    output_topics.produce_alerts(make_alert())
    output_topics.produce_dead_letters("width", "3 values, not 2", [b"[1,2,3]"] * 2)
    with BackgroundProcess("watch", *output_topics.flags) as watch:
        watch.wait_for_log(" live ")
        output_topics.produce_alerts(
            make_alert("cleared", outliers=25), make_alert(offset=99), make_alert("cleared")
        )
        watch.wait_for_log("alarm-cleared", count=2)
        watch.signal(signal.SIGINT)
        assert watch.wait() == 0
    (raised, alarm), (dead_letter_event, dead_letter_fields), (live, status), *later = parse_events(
        watch.log()
    )
    assert (raised, dead_letter_event, live) == ("alarm-raised", "dead-letters", "live")
    assert alarm["features"].startswith("flow 12.5 (expected 3.25, 75%)")
    assert dead_letter_fields == {"kind": "width", "count": "2", "latest": "3 values, not 2"}
    assert status == {
        "rate": "0",
        "lag": "-",
        "journal": "-",
        "models": "2",
        "alarms": "1",
        "dead_letters": "2",
        "model": "default",
        "n": "1000",
        "spectrum": "50.0%,25.0%",
        "t2": "400/9",
        "spe": "0.5/2",
        "outliers": "1",
    }
    alarms = [event for event, _ in later if event != "live"]
    assert alarms == ["alarm-cleared", "alarm-raised", "alarm-cleared"]

    *_, (_, other) = parse_events(
        run_cli("watch", *output_topics.flags, "--once", "--model", "other").stdout
    )
    assert (other["model"], other["spectrum"], other["t2"]) == ("other", "50.0%", "-/-")


def test_injection_strings_cannot_forge_a_line(output_topics):
    produce_injection_strings(output_topics)
    output = run_cli("watch", *output_topics.flags, "--once").stdout
    assert [event for event, _ in parse_events(output)] == ["alarm-raised", "dead-letters", "live"]
    assert parse_events(output)[2][1]["model"] == INJECTION_STRINGS[2]
    assert output.replace("\n", "").isprintable()


def test_terminal_screen_escapes_injection_strings(output_topics):
    produce_injection_strings(output_topics)
    master_fd, slave_fd = pty.openpty()
    size = {"TERM": "xterm", "COLUMNS": 160, "LINES": 30}
    command = [*STREAM_PCA, "watch", *output_topics.flags, "--once"]
    subprocess.run(command, stdout=slave_fd, env=build_environment(size), check=True, timeout=60)
    os.close(slave_fd)
    output = b""
    with suppress(OSError), open(master_fd, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            output += chunk
    # Remove the renderer's own escape sequences: colors, cursor control and line erasure.
    text = re.sub(r"\x1b\[([\d;]*m|\?25[hl]|2K|1A)|\r|\n", "", output.decode())
    assert text.isprintable()
    for expected in (
        "PC2",
        "Σ  75.0%",
        "limit 9",
        "RAISED",
        INJECTION_STRINGS[2],
        r"\x1b]0;injected\x07",
    ):
        assert expected in text


def test_unreachable_broker_prints_one_error_line():
    result = run_cli("watch", "-b", f"127.0.0.1:{find_free_ports(1)[0]}", "-t", "sensors")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "cannot reach Kafka" in result.stderr
