"""Installs in clean environments outside the checkout, by the declared version ranges alone."""

import json
import os
import shutil
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from tests import kafka_client as kafka
from tests.batch_pca import assert_is_batch_pca
from tests.brokers import skip_unless
from tests.deploy.files import DEPLOY, run_tool
from tests.processes import BackgroundProcess, run_cli
from tests.project import ROOT

# Each may have to download every dependency, and one compiles the kernels.
pytestmark = pytest.mark.timeout(600)

ROWS = np.random.default_rng(0).normal(size=(40, 3)) * [3, 2, 1]
MESSAGES = [json.dumps(dict(zip("abc", row, strict=True))) for row in ROWS.tolist()]
IS_ROOT = os.geteuid() == 0
# Root runs the image's worker as another user, who must be able to reach this Python.
PYTHON = os.environ.get("STREAM_PCA_TEST_PYTHON", Path(sys.executable).resolve())
GENERIC_CPU = {"NUMBA_CPU_NAME": "generic"}


@pytest.fixture(scope="module")
def directory():
    """Open to every user, which pytest's own directories are not."""
    with tempfile.TemporaryDirectory(prefix="stream-pca-install-") as name:
        Path(name).chmod(0o755)
        np.savetxt(Path(name, "rows.csv"), ROWS, delimiter=",", header="a,b,c", comments="")
        yield Path(name)


@pytest.fixture(scope="module")
def wheel(directory):
    run_tool("uv", "build", "--quiet", "--out-dir", directory)  # by way of a source distribution
    (built,) = directory.glob("*.whl")
    return built


def install_requirement(requirement, prefix):
    run_tool("uv", "venv", "--no-project", "--python", PYTHON, prefix)
    run_tool("uv", "pip", "install", "--python", prefix, requirement, timeout=500)
    return prefix


@pytest.fixture(scope="module")
def image(directory, wheel):
    """What deploy/Dockerfile puts in /opt/stream-pca, for one class of CPU."""
    prefix = install_requirement(wheel, directory / "image")
    shutil.copytree(DEPLOY / "image", prefix / "bin", dirs_exist_ok=True)
    for script, *args in (["prune"], ["compile-kernels", "generic"]):
        result = run_cli(*args, program=[prefix / "bin" / script], cwd=directory, timeout=500)
        assert result.returncode == 0, result.stderr
    return prefix


def assert_fit_works(**run_options):
    result = run_cli("fit", "rows.csv", "-k", 2, "--json", **run_options)
    assert result.returncode == 0, result.stderr
    assert_is_batch_pca(json.loads(result.stdout), ROWS)


def assert_worker_works(bootstrap, topic, **run_options):
    """Returns its log."""
    kafka.create_topic(bootstrap, topic)
    kafka.produce(bootstrap, topic, MESSAGES, compression_type="zstd")
    with BackgroundProcess(
        "worker", "-b", bootstrap, "-t", topic, "-k", 2, **run_options
    ) as worker:
        worker.wait_for_log("ready", timeout=300)
        scores = kafka.wait_for(bootstrap, f"{topic}.pca.scores", len(ROWS))
        assert len(json.loads(scores[-1].value())["scores"]) == 2
        assert worker.terminate() == 0
    return worker.log()


def test_wheel_holds_every_file_of_the_package_and_the_licence(wheel):
    packed = set(zipfile.ZipFile(wheel).namelist())
    sources = (path for path in (ROOT / "stream_pca").rglob("*") if path.is_file())
    expected = {str(path.relative_to(ROOT)) for path in sources if "__pycache__" not in path.parts}
    assert {"stream_pca/py.typed", "stream_pca/local_broker/kafka_jars.txt"} <= expected
    assert any(name.startswith("stream_pca/monitor/web/static/") for name in expected)
    assert {name for name in packed if ".dist-info/" not in name} == expected
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in packed)


def test_wheel_runs_fit_and_names_a_missing_extra(directory, image):
    cache = GENERIC_CPU | {"NUMBA_CACHE_DIR": image / "kernels"}
    run_options = {"program": [image / "bin" / "stream-pca"], "cwd": directory, "env": cache}
    assert_fit_works(**run_options)
    assert run_cli("--version", **run_options).stdout.split()[-1] == version("stream-pca")
    result = run_cli("broker", "--port", 0, "--data-dir", "data", **run_options)
    assert result.returncode == 1
    assert "pip install '.[broker]'" in result.stderr


def test_images_worker_runs_read_only_and_compiles_nothing(directory, image, bootstrap, topic):
    skip_unless(sys.platform == "linux", "the image's scripts are for Linux")
    # Only directories: uv links the files to its cache, which other environments share.
    directories = [directory, *(path for path in directory.rglob("*") if path.is_dir())]
    user = {"user": 10001, "group": 10001, "extra_groups": []} if IS_ROOT else {}
    with tempfile.TemporaryDirectory(prefix="stream-pca-shm-") as writable:
        Path(writable).chmod(0o1777)
        env = GENERIC_CPU | {"NUMBA_CACHE_DIR": f"{writable}/kernels", "NUMBA_DEBUG_CACHE": 1}
        env |= {"HOME": directory, "XDG_CACHE_HOME": directory}
        entrypoint = [image / "bin" / "entrypoint"]
        try:
            for path in directories:
                path.chmod(0o555)
            log = assert_worker_works(
                bootstrap, topic, program=entrypoint, cwd=directory, env=env, **user
            )
        finally:
            for path in directories:
                path.chmod(0o755)
    assert "[cache] data loaded" in log
    assert "[cache] data saved" not in log


def test_install_from_a_git_url_runs_fit_and_a_worker(directory, image, bootstrap, topic):
    skip_unless((ROOT / ".git").exists(), "this is not a git checkout")
    prefix = install_requirement(f"git+{ROOT.as_uri()}", directory / "from-git")
    # Spares a second compilation. Numba ignores these unless their sources are the same.
    for kernels in (image / "kernels").iterdir():
        package = kernels.name.rpartition("_")[0]
        (package_directory,) = prefix.glob(f"lib/*/site-packages/stream_pca/**/{package}")
        shutil.copytree(kernels, package_directory / "__pycache__")

    run_options = {"program": [prefix / "bin" / "stream-pca"], "cwd": directory, "env": GENERIC_CPU}
    assert_fit_works(**run_options)
    assert_worker_works(bootstrap, topic, **run_options)
