"""`notify` and `alarms` against the real broker, a local webhook and the real Alertmanager."""

import json
import shutil
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.request import urlopen

import pytest
import yaml
from click.testing import CliRunner

from stream_pca.cli.main import main
from stream_pca.local_broker.broker import find_free_ports
from tests.brokers import skip_unless
from tests.deploy.files import DEPLOY
from tests.http_server import serve_http
from tests.kafka_client import read_all, wait_until
from tests.monitor.output_topics import BASE_TIMESTAMP_MS, INJECTION_STRINGS, make_alert
from tests.processes import BackgroundProcess


class Webhook:
    def __init__(self):
        self.status = 200
        self.bodies, self.headers, self.rejected_count = [], [], 0

    def create_handler(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (status := webhook.status) == 200:
                    webhook.headers.append(self.headers)
                    webhook.bodies.append(body)
                else:
                    webhook.rejected_count += 1
                self.send_response(status)
                self.send_header("Location", self.path)
                self.end_headers()

            def log_message(self, *_):
                pass

        return Handler

    def wait_for_events(self, count):
        wait_until(lambda: len(self.bodies) >= count)
        return [(body["id"], body["state"]) for body in self.bodies]


def run_alarms(output_topics, *words):
    result = CliRunner().invoke(main, ["alarms", *words, *output_topics.flags])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_webhook_delivery_survives_outages_restarts_and_shelves(output_topics):
    webhook = Webhook()
    output_topics.create_topics().produce_alerts(
        make_alert(model="old"), b"not an alert", make_alert(id="a", kind="drift", started_at=5)
    )
    with serve_http(webhook.create_handler()) as url:

        def start_notify():
            variables = {
                "STREAM_PCA_WEBHOOK": f"{url}/s3cr3t-path?token=s3cr3t",
                "STREAM_PCA_HEADER": "Authorization: Bearer s3cr3t",
            }
            flags = *output_topics.flags, "--dashboard-url", "https://pca.example/x/"
            return BackgroundProcess("--verbose", "notify", *flags, env=variables)

        with start_notify() as first:
            (old_id, _), _ = webhook.wait_for_events(2)
            webhook.status = 302
            output_topics.produce_alerts(
                make_alert("updated", id="a", kind="drift"), make_alert("cleared", "old")
            )
            first.wait_for_log("answered with status 302")
        # The block's end killed the process during the outage.
        webhook.status = 200
        with start_notify() as second:
            expected = [(old_id, "raised"), ("a", "raised"), ("a", "updated"), (old_id, "cleared")]
            assert webhook.wait_for_events(4) == expected

            assert "shelved until" in run_alarms(output_topics, "shelve", "a", "1h")
            output_topics.produce_alerts(
                make_alert("cleared", id="a", kind="drift"),
                make_alert(id="b", kind="drift"),
                make_alert("cleared", id="b", kind="drift"),
                make_alert(id="c", kind="drift"),
                make_alert(id="d"),
            )
            expected += [("a", "cleared"), ("d", "raised")]
            assert webhook.wait_for_events(6) == expected
            run_alarms(output_topics, "shelve", "c", "0s")
            assert webhook.wait_for_events(7) == [*expected, ("c", "raised")]
            assert second.terminate() == 0

    assert "s3cr3t" not in first.log() + second.log()
    assert {headers["Authorization"] for headers in webhook.headers} == {"Bearer s3cr3t"}
    assert len({headers["Idempotency-Key"] for headers in webhook.headers}) == 7
    old, drift = webhook.bodies[:2]
    assert (old["kind"], old["severity"], old["started_at"]) == (
        "fault",
        "critical",
        BASE_TIMESTAMP_MS,
    )
    assert json.loads(make_alert(id="a", kind="drift", started_at=5)).items() <= drift.items()
    assert (drift["severity"], drift["sensors"]) == ("info", ["flow", "temp"])
    assert drift["link"] == "https://pca.example/x/#model=default&alarm=a"


@contextmanager
def run_alertmanager(directory, port, webhook_url):
    executable = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    skip_unless(executable, "Alertmanager is not installed; .ci/run installs it")
    directory.mkdir()
    config = yaml.safe_load((DEPLOY / "monitoring" / "alertmanager.yml").read_text())
    for receiver in config["receivers"]:
        receiver["webhook_configs"] = [{"url": webhook_url}]
    (directory / "config.yml").write_text(json.dumps(config))
    with BackgroundProcess(
        f"--config.file={directory / 'config.yml'}",
        f"--storage.path={directory}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
        program=[executable],
    ):
        yield


def test_alertmanager_holds_exactly_the_open_unshelved_alarms(output_topics, tmp_path):
    (port,), webhook = find_free_ports(1), Webhook()

    def wait_for_alerts(*alarm_ids):
        def get_alerts():
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/api/v2/alerts") as response:
                alerts = {alert["labels"]["alarm_id"]: alert for alert in json.load(response)}
                return alerts.keys() == set(alarm_ids) and alerts

        return wait_until(get_alerts)

    output_topics.create_topics().produce_alerts(
        make_alert(model="pump-7", id="a", started_at=BASE_TIMESTAMP_MS),
        make_alert(model=INJECTION_STRINGS[3], id="b", kind="drift", started_at=2**62),
        make_alert(id="c", kind="silent", features=[]),
    )
    flags = *output_topics.flags, "--alertmanager", f"http://user:s3cr3t@127.0.0.1:{port}"
    with serve_http(webhook.create_handler()) as url, BackgroundProcess("notify", *flags) as notify:
        notify.wait_for_log("retrying")
        with run_alertmanager(tmp_path / "first", port, url):
            alerts = wait_for_alerts("a", "b", "c")
            severities = [alerts[key]["labels"]["severity"] for key in "abc"]
            assert severities == ["critical", "info", "warning"]
            assert alerts["a"]["startsAt"] == "2023-11-14T22:13:20.000Z"
            assert alerts["a"]["generatorURL"].endswith("#model=pump-7&alarm=a")
            wait_until(lambda: len(webhook.bodies) == 3)
            pages = {body["commonLabels"]["model"]: body for body in webhook.bodies}
            assert pages["pump-7"]["commonAnnotations"]["sensors"] == "flow, temp"
            assert [pages[name]["receiver"] for name in ("pump-7", INJECTION_STRINGS[3])] == [
                "on-call",
                "notices",
            ]

            output_topics.produce_alerts(make_alert("cleared", id="c", kind="silent"))
            wait_for_alerts("a", "b")
            run_alarms(output_topics, "shelve", "b", "1d")
            wait_for_alerts("a")
        with run_alertmanager(tmp_path / "second", port, url):
            run_alarms(output_topics, "ack", "a", "--user", "night shift")
            assert wait_for_alerts("a")["a"]["annotations"]["acknowledged_by"] == "night shift"
    assert "s3cr3t" not in notify.log()


def test_alarms_are_listed_with_their_actions(output_topics):
    output_topics.create_topics().produce_alerts(
        make_alert(id="a"),
        make_alert("cleared", id="a"),
        make_alert(model=INJECTION_STRINGS[3], id="b"),
    )
    rejected = CliRunner().invoke(main, ["alarms", "ack", "a", "absent", *output_topics.flags])
    assert rejected.exit_code == 1 and "no alarm with the id 'absent'" in rejected.output
    run_alarms(output_topics, "ack", "b", "--user", "night shift", "--note", "valve ordered")
    run_alarms(output_topics, "shelve", "b", "2h", "--user", "day shift")

    _, open_line, cleared_line = run_alarms(output_topics, "list").splitlines()
    assert "acknowledged by night shift (valve ordered), shelved until" in open_line
    assert open_line.isprintable() and cleared_line.split()[:4] == [
        "a",
        "cleared",
        "fault",
        "default",
    ]
    shelved = json.loads(run_alarms(output_topics, "list", "--json", "--state", "shelved"))
    assert shelved["shelf"]["until"] - shelved["shelf"]["created_at"] == 7_200_000
    assert (
        json.loads(run_alarms(output_topics, "list", "--json", "--state=unacknowledged"))["id"]
        == "a"
    )

    # The stored format.
    records = read_all(output_topics.bootstrap, output_topics.names.alarm_actions)
    assert records[0].key() == b"ack/b"
    assert json.loads(records[0].value()) | {"created_at": 0} == {
        "action": "ack",
        "format": 1,
        "alarm_id": "b",
        "created_at": 0,
        "user": "night shift",
        "note": "valve ordered",
    }
    assert json.loads(records[1].value()).keys() == {
        "action", "format", "model", "kind", "until", "created_at", "user", "note",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "no receiver was given"),
        (["--webhook", "s3cr3t"], "--webhook must be a URL"),
        (["--webhook", "http://127.0.0.1:s3cr3t/"], "--webhook must be a URL"),
        (["--webhook", "http://127.0.0.1:1/", "--header", "Bearer s3cr3t"], "--header must be"),
    ],
)
def test_invalid_receiver_options_do_not_echo_their_values(flags, message):
    result = CliRunner().invoke(main, ["notify", "-b", "127.0.0.1:1", "-t", "x", *flags])
    assert result.exit_code == 1 and message in result.output and "s3cr3t" not in result.output
