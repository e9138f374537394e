"""Static checks of the deployment files."""

import json
import re
import sys
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from stream_pca.local_broker.distribution import KAFKA_VERSION
from tests.deploy.files import DEPLOY, compose_services, manifests, run_tool
from tests.processes import run_cli
from tests.project import ROOT


def test_the_dockerfile_passes_hadolint_and_copies_existing_files():
    run_tool("hadolint", DEPLOY / "Dockerfile")
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M)
    copied = {name.rstrip("/") for names in copies for name in names.split()}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M))
    assert [name for name in copied if not (ROOT / name).exists()] == []


def test_the_image_compiles_every_cached_kernel():
    fewest_signatures = (
        "import gc, numba, runpy, sys; runpy.run_path(sys.argv[1]);"
        "kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher];"
        "print(sorted(len(k.signatures) for k in kernels if k.stats.cache_path)[0])"
    )
    result = run_cli(
        "-c", fewest_signatures, DEPLOY / "image" / "load-kernels.py", program=[sys.executable]
    )
    assert result.stdout.split() == ["1"], result.stderr


def test_the_workflow_passes_actionlint():
    run_tool("actionlint", ROOT / ".github" / "workflows" / "ci.yml")


def test_compose_binds_to_loopback_and_can_scale_workers():
    services = compose_services()
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert not {"ports", "container_name"} & services["worker"].keys()
    kafka = services["kafka"]
    assert kafka["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert kafka["environment"]["KAFKA_LOG_DIRS"] == kafka["volumes"][0]["target"]


@pytest.mark.parametrize(
    "kind", ["ConfigMap", "Deployment", "Notify", "PodDisruptionBudget", "Service"]
)
def test_the_manifests_meet_the_schemas_of_kubernetes(kind):
    kubernetes_validate.validate(manifests("base")[kind], "1.34", strict=True)


def test_the_workers_selectors_exclude_notify():
    built = manifests("base")
    worker, notify = (
        built[key]["spec"]["template"]["metadata"]["labels"] for key in ("Deployment", "Notify")
    )
    selectors = [
        built[key]["spec"]["selector"]["matchLabels"]
        for key in ("Deployment", "PodDisruptionBudget")
    ]
    assert [*selectors, built["Service"]["spec"]["selector"]] == [worker] * 3
    assert not worker.items() <= notify.items()


def test_the_manifests_name_this_release():
    (container,) = manifests("base")["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"].endswith(f":{version('stream-pca')}")


def test_the_scaler_watches_the_pipeline_that_the_workers_run():
    built = manifests("autoscaled")
    settings = built["ConfigMap"]["data"]
    servers, name = settings["STREAM_PCA_BOOTSTRAP_SERVER"], settings["STREAM_PCA_NAME"]
    triggers = [trigger["metadata"] for trigger in built["ScaledObject"]["spec"]["triggers"]]
    assert [(t["bootstrapServers"], t["consumerGroup"], t["topic"]) for t in triggers] == [
        (servers, name, settings["STREAM_PCA_TOPIC"]),
        (servers, name, f"{name}.journal"),
    ]


def test_systemd_accepts_the_unit(tmp_path):
    text = (DEPLOY / "systemd" / "stream-pca@.service").read_text()
    unit = tmp_path / "stream-pca@sensors.service"
    unit.write_text(text.replace("/opt/stream-pca/bin/stream-pca", sys.executable))
    run_tool("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit)


def test_alert_rules_pass_promtool_tests():
    run_tool("promtool", "test", "rules", ROOT / "tests" / "deploy" / "alerts_test.yml")


def test_the_dashboards_queries_are_promql(tmp_path):
    panels = json.loads((DEPLOY / "monitoring" / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"query{index}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for index, query in enumerate(queries)
    ]
    (file := tmp_path / "rules.yml").write_text(
        yaml.dump({"groups": [{"name": "q", "rules": rules}]})
    )
    assert f"{len(queries)} rules found" in run_tool("promtool", "check", "rules", file)
