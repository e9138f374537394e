"""Builds and launches the Kafka Streams peer. Requires a JDK and Maven."""

import subprocess
import uuid
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests import kafka_client
from tests.processes import BackgroundProcess

SOURCE_DIRECTORY = Path(__file__).parent


@cache
def build_classpath(output_directory):
    classpath_file = output_directory / "classpath.txt"
    maven = "mvn", "--quiet", "--file", SOURCE_DIRECTORY / "pom.xml", "dependency:build-classpath"
    subprocess.run([*maven, f"-Dmdep.outputFile={classpath_file}"], check=True)
    classpath = f"{classpath_file.read_text()}:{output_directory}"
    source = SOURCE_DIRECTORY / "StreamsPeer.java"
    subprocess.run(["javac", "-cp", classpath, "-d", output_directory, source], check=True)
    return classpath


@contextmanager
def launch_kafka_streams(harness, topic, d, k):
    """Yield the running process and the name of its output topic."""
    classpath = build_classpath(harness.directory)
    java = "java", f"-Djava.io.tmpdir={harness.directory}", "-cp", classpath, "StreamsPeer"
    output = f"{topic}.{uuid.uuid4().hex[:6]}"
    kafka_client.create_topic(harness.bootstrap, output)
    with BackgroundProcess(harness.bootstrap, topic, output, d, k, program=java) as program:
        yield program, output
    harness.delete_topics(output)
