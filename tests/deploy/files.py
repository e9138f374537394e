"""The deployment files, as their own tools read them."""

import json
import shutil
import sys
from functools import cache
from pathlib import Path

import yaml

from tests.brokers import skip_unless
from tests.processes import run_cli
from tests.project import ROOT

DEPLOY = ROOT / "deploy"


def run_tool(name, *args, **keywords):
    """A program's output. It may be on the PATH, or beside this Python."""
    path = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    skip_unless(path, f"{name} is not installed; .ci/run installs it")
    result = run_cli(*args, program=[path], cwd=ROOT, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@cache
def compose_services():
    return json.loads(run_tool("docker-compose", "config", "--format", "json"))["services"]


@cache
def manifests(overlay):
    """Each resource of a kustomization, by kind. The Deployment of `notify` is "Notify"."""
    built = run_tool("kustomize", "build", DEPLOY / "kubernetes" / overlay)
    return {
        "Notify" if resource["metadata"]["name"].endswith("-notify") else resource["kind"]: resource
        for resource in yaml.safe_load_all(built)
    }
