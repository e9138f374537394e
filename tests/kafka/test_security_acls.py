"""The commands over SASL_SSL, with only the ACLs that docs/security.md lists."""

import json

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from stream_pca.local_broker.broker import find_free_ports
from tests import kafka_client as kafka
from tests.processes import BackgroundProcess, run_cli
from tests.project import find_doc_command, parse_markdown_table, read_doc, run_kafka_tool
from tests.secured_cluster import PASSWORD

PAGE = read_doc("security.md")
OPERATIONS = {name.replace("_", ""): value for name, value in AclOperation.__members__.items()}


class Tenant:
    """One pipeline on the secured broker, and a user for each of its roles."""

    def __init__(self, secured, topic, directory):
        self.secured, self.topic, self.directory = secured, topic, directory
        self.name = f"{topic}.pca"
        self.admin = AdminClient(kafka.build_client_config(secured.open_address))

    def substitute_names(self, name):
        return name.replace("NAME", self.name).replace("TOPIC", self.topic)

    def grant(self, without=()):
        bindings = [
            AclBinding(
                ResourceType[resource.upper().replace("-", "_")],
                self.substitute_names(name),
                ResourcePatternType["PREFIXED" if name.endswith(".") else "LITERAL"],
                f"User:{role}",
                "*",
                OPERATIONS[operation.upper()],
                AclPermissionType.ALLOW,
            )
            for role, resource, name, operations in parse_markdown_table(PAGE, "| Role | Resource")
            for operation in operations.split(", ")
            if operation not in without and resource not in without
        ]
        for created in self.admin.create_acls(bindings).values():
            created.result(kafka.TIMEOUT)

    def run_documented_command(self, tool):
        words = find_doc_command(PAGE, tool)
        address = self.secured.open_address
        run_kafka_tool(
            *(w.replace("localhost:9092", address).replace("sensors", self.topic) for w in words)
        )

    def build_flags(self, role):
        properties = self.secured.login(user=role)
        properties["bootstrap.servers"] = self.secured.address("LOGIN")
        file = self.directory / f"{role}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        return "--command-config", file, "-t", self.topic

    def run(self, role, *words):
        result = run_cli("--verbose", *words, *self.build_flags(role))
        assert result.returncode == 0, result.stderr
        assert "s3cr3t" not in result.stdout + result.stderr
        return result.stdout

    def start_worker(self, *options):
        return BackgroundProcess(
            "--verbose", "worker", *self.build_flags("worker"), "-k", 1, *options
        )

    def send(self, count):
        rows = "".join(f"{index % 7},{index * index % 11}\n" for index in range(count))
        (file := self.directory / "rows.csv").write_text(f"a,b\n{rows}")
        self.run("sender", "send", file)

    def read(self, stream, count=0):
        return kafka.wait_for(self.secured.open_address, f"{self.name}.{stream}", count, 120)

    def journal_is_trimmed(self):
        firsts = {
            TopicPartition(f"{self.name}.journal", i): OffsetSpec.earliest() for i in range(8)
        }
        return any(first.result().offset for first in self.admin.list_offsets(firsts).values())


@pytest.fixture
def tenant(secured, topic, tmp_path):
    return Tenant(secured, topic, tmp_path)


def test_documented_acls_suffice_and_no_secret_is_stored(tenant):
    tenant.grant(without=["Create"])
    tenant.run_documented_command("kafka-acls.sh")  # gives the worker its Create
    kafka.create_topic(tenant.secured.open_address, tenant.topic)
    tenant.send(50)
    with tenant.start_worker("--alerts") as worker:
        assert len(tenant.read("scores", 50)) == 50
        tenant.run("worker", "model", "freeze")
        assert json.loads(tenant.run("viewer", "model", "export"))["n_observations"] == 50
        assert json.loads(tenant.run("viewer", "status", "--json"))["workers"] == 1
        assert tenant.run("viewer", "alarms", "list").startswith("ID ")
        # A note would mean that an ACL prevents the diagnosis.
        assert " live " in (line := tenant.run("viewer", "watch", "--once")) and "note=" not in line
        receiver = f"http://127.0.0.1:{find_free_ports(1)[0]}"
        with BackgroundProcess(
            "notify", *tenant.build_flags("worker"), "--webhook", receiver
        ) as notify:
            notify.wait_for_log("ready")
        assert worker.terminate() == 0
    assert "s3cr3t" not in worker.log()
    assert tenant.journal_is_trimmed()

    for name, *_ in parse_markdown_table(PAGE, "| Topic | Partitions"):
        for message in tenant.read(name.removeprefix("NAME.")):
            assert PASSWORD.encode() not in (message.value() or b"")
    assert "uthoriz" not in worker.log()
    assert "Deleted 9 topics" in tenant.run("owner", "delete", "--yes")


def test_precreated_topics_need_no_create_acl(tenant):
    tenant.grant(without=["Create"])
    kafka.create_topic(tenant.secured.open_address, tenant.topic)
    kafka.produce(tenant.secured.open_address, tenant.topic, [b"[1, 2]"])
    result = run_cli("worker", *tenant.build_flags("worker"), "-k", 1)
    assert result.returncode == 1
    assert "docs/security.md" in result.stderr.splitlines()[-1]

    tenant.run_documented_command("kafka-topics.sh")
    for name, partitions, settings in parse_markdown_table(PAGE, "| Topic | Partitions"):
        if name != "NAME.journal":
            count = 1 if partitions == "as the input" else int(partitions.split()[-1])
            config = dict(setting.split("=") for setting in settings.split())
            kafka.create_topic(
                tenant.secured.open_address, tenant.substitute_names(name), count, **config
            )
    with tenant.start_worker("--alerts") as worker:
        assert len(tenant.read("scores", 1)) == 1
        assert worker.terminate() == 0
    assert "should have" not in worker.log()


@pytest.mark.parametrize(
    ("omitted_resource", "expected"),
    [("group", "consumer group"), ("transactional-id", "transactional id")],
)
def test_missing_acl_stops_the_worker_with_one_error_line(tenant, omitted_resource, expected):
    tenant.grant(without=[omitted_resource])
    kafka.create_topic(tenant.secured.open_address, tenant.topic)
    result = run_cli("worker", *tenant.build_flags("worker"), "-k", 1, timeout=60)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert expected in result.stderr.splitlines()[-1]


def test_wrong_password_prints_one_error_line(tenant):
    wrong = {"STREAM_PCA_X_SASL_PASSWORD": "wr0ng"}
    result = run_cli("worker", *tenant.build_flags("worker"), "-k", 1, env=wrong)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.endswith("refused the SCRAM-SHA-512 login: check sasl.username and sasl.password")
