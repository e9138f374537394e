"""Runs the commands and variables of the deployment files, as processes on a real broker.

Only the addresses, paths and credentials are changed, to ones on this machine's loopback.
"""

import json
import re
import shlex
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from stream_pca.local_broker.broker import QUICK_JVM, LocalBroker, find_free_ports
from tests import kafka_client as kafka
from tests.deploy.files import DEPLOY, compose_services, manifests
from tests.processes import BackgroundProcess, run_cli
from tests.project import find_doc_command, read_doc, run_kafka_tool
from tests.secured_cluster import PASSWORD, TRUSTED_USER


def remap_addresses(text, ports):
    """Replace each address in `text` with loopback and the port that `ports` maps it to."""
    address = r"(?:kafka|alertmanager|0\.0\.0\.0|127\.0\.0\.1):(\d{4,5})"
    return re.sub(address, lambda match: f"127.0.0.1:{ports[int(match[1])]}", text)


def get_http_body(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.read().decode()
    except OSError:
        return None


def wait_for_health_check(process, check):
    def is_healthy():
        assert process.process.poll() is None, process.log()
        return check()

    kafka.wait_until(is_healthy, 180)


class Service:
    """A service of the Compose file. Like a container, it has its HTTP port to itself."""

    def __init__(self, name, kafka_ports):
        (self.http_port,) = find_free_ports(1)
        ports = kafka_ports | dict.fromkeys((8000, 8050), self.http_port)
        definition = json.loads(remap_addresses(json.dumps(compose_services()[name]), ports))
        self.command = definition["command"]
        self.variables = definition.get("environment")
        self.healthcheck = definition.get("healthcheck", {}).get("test", [])[1:]

    def start(self, stack):
        self.process = stack.enter_context(BackgroundProcess(*self.command, env=self.variables))
        return self

    def wait_until_healthy(self):
        assert self.healthcheck[0] == "python"
        check = [sys.executable, *self.healthcheck[1:]]
        wait_for_health_check(self.process, lambda: get_http_body(self.http_port, "/healthz"))
        wait_for_health_check(self.process, lambda: run_cli(program=check).returncode == 0)


def create_compose_broker(service, ports, data_dir):
    properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in service.variables.items()
        if name != "KAFKA_LOG_DIRS"
    }
    return LocalBroker(ports[9092], data_dir, properties, java_options=QUICK_JVM)


def assert_monitoring_metrics_exist(exposition):
    families = text_string_to_metric_families(exposition)
    samples = [sample for family in families for sample in family.samples]
    text = "".join(path.read_text() for path in (DEPLOY / "monitoring").iterdir())
    named = re.findall(r"(stream_pca_\w+)(\{.*?\})?", text.replace('\\"', '"'))
    assert named
    for name, selector in named:
        labels = dict(re.findall(r'(\w+)="([^$"]+)"', selector)).items()
        assert any(s.name == name and labels <= s.labels.items() for s in samples), name + selector


def test_compose_with_three_workers(tmp_path):
    ports = dict(zip((9092, 9093, 19092), find_free_ports(3), strict=True))
    host_address = f"127.0.0.1:{ports[9092]}"
    with ExitStack() as stack:
        broker = Service("kafka", ports)
        stack.enter_context(create_compose_broker(broker, ports, tmp_path))
        run_kafka_tool(*Service("topic", ports).command)
        assert run_kafka_tool(*broker.healthcheck).split() == ["sensors"]
        plant = Service("plant", ports).start(stack)
        workers = [Service("worker", ports).start(stack) for _ in range(3)]
        for worker in workers:
            worker.wait_until_healthy()
        dashboard = Service("dashboard", ports).start(stack)
        dashboard.wait_until_healthy()

        (receiver_port,) = find_free_ports(1)  # nothing listens there
        notify = Service("notify", ports | {9093: receiver_port}).start(stack)
        notify.wait_until_healthy()
        notify.process.wait_for_log("ready")

        scores = kafka.wait_for(host_address, "sensors.pca.scores", 100)
        assert len(json.loads(scores[-1].value())["scores"]) == 3
        assert "<html" in get_http_body(dashboard.http_port, "/")
        assert_monitoring_metrics_exist(
            "".join(get_http_body(each.http_port, "/metrics") for each in (workers[0], notify))
        )
        services = [plant, dashboard, notify, *workers]
        for service in services:
            service.process.process.terminate()
        assert [service.process.wait() for service in services] == [0] * len(services)


def assert_worker_scores_and_stops(worker, secured, topic):
    kafka.produce(secured.open_address, topic, [b"[1, 2, 3, 4]"])
    wait_for_health_check(worker, lambda: "ready" in worker.log())
    assert len(kafka.wait_for(secured.open_address, f"{topic}.pca.scores", 1)) == 1
    assert kafka.read_all(secured.open_address, f"{topic}.pca.alerts") == []
    assert worker.terminate() == 0


def test_the_kubernetes_deployment(secured, topic):
    built = manifests("autoscaled")
    (container,) = built["Deployment"]["spec"]["template"]["spec"]["containers"]
    config_map, secret = container["envFrom"]
    assert config_map["configMapRef"]["name"] == built["ConfigMap"]["metadata"]["name"]
    _, _, _, _, name, *entries = find_doc_command(
        read_doc("deployment.md"), "kubectl create secret"
    )
    assert secret["secretRef"]["name"] == name
    keys = [entry.split("=")[1] for entry in entries]
    assert [ref["key"] for ref in built["TriggerAuthentication"]["spec"]["secretTargetRef"]] == keys

    values = TRUSTED_USER, PASSWORD, Path(secured.file("ca.pem")).read_text()
    variables = dict(zip(keys, values, strict=True))
    for key, value in built["ConfigMap"]["data"].items():
        value = value.replace("kafka.example.com:9093", secured.address("LOGIN"))
        variables[key] = value.replace("sensors", topic)
    (declared,), (port,) = container["ports"], find_free_ports(1)
    args = [remap_addresses(arg, {declared["containerPort"]: port}) for arg in container["args"]]
    kafka.create_topic(secured.open_address, topic)

    with BackgroundProcess(*args, env=variables) as worker:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert request["port"] == declared["name"]
            wait_for_health_check(worker, lambda path=request["path"]: get_http_body(port, path))
        assert_worker_scores_and_stops(worker, secured, topic)

    (notify,) = built["Notify"]["spec"]["template"]["spec"]["containers"]
    assert (notify["envFrom"], notify["image"]) == (container["envFrom"], container["image"])
    args = [remap_addresses(arg, {declared["containerPort"]: port}) for arg in notify["args"]]
    variables["STREAM_PCA_ALERTMANAGER"] = f"http://127.0.0.1:{find_free_ports(1)[0]}"
    with BackgroundProcess(*args, env=variables) as process:
        process.wait_for_log("ready")
        assert get_http_body(port, notify["livenessProbe"]["httpGet"]["path"])
        assert process.terminate() == 0


def test_the_systemd_unit(secured, topic, tmp_path):
    unit = (DEPLOY / "systemd" / "stream-pca@.service").read_text()
    (credential,) = re.findall(r"^LoadCredential=(.+?):", unit, re.M)
    (command,) = re.findall(r"^ExecStart=\S+ (.+)", unit, re.M)
    config = remap_addresses(
        (DEPLOY / "systemd" / "sensors.toml").read_text(), {8000: find_free_ports(1)[0]}
    )
    for example, real in {
        "kafka.example.com:9093": secured.address("LOGIN"),
        '"sensors"': f'"{topic}"',
        '"worker"': f'"{TRUSTED_USER}"',
        "CHANGE-ME": PASSWORD,
        "# ssl.": "ssl.",
        "/etc/stream-pca/ca.pem": secured.file("ca.pem"),
    }.items():
        config = config.replace(example, real)
    (tmp_path / credential).write_text(config)
    kafka.create_topic(secured.open_address, topic)

    with BackgroundProcess(
        *(word.replace("%d", str(tmp_path)) for word in shlex.split(command))
    ) as worker:
        assert_worker_scores_and_stops(worker, secured, topic)
