"""The checkout's own docs and deployment files, for the tests that run what they say."""

import re
import shlex
from pathlib import Path

from stream_pca.local_broker.broker import QUICK_JVM
from stream_pca.local_broker.distribution import build_java_command
from tests.processes import run_cli

ROOT = Path(__file__).parents[1]

_KAFKA_TOOLS = {"kafka-acls.sh": "AclCommand", "kafka-topics.sh": "TopicCommand"}


def read_doc(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def parse_markdown_table(text, header):
    """The rows of the Markdown table whose first line starts with `header`, without backticks."""
    lines = text[text.index(header) :].split("\n\n")[0].replace("`", "").splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def find_doc_command(text, start):
    """The words of the one command in a page that begins with `start`."""
    (line,) = re.findall(rf"^{re.escape(start)}.*", text.replace("\\\n", ""), re.MULTILINE)
    return shlex.split(line)


def run_kafka_tool(script, *args):
    """What one of the scripts in Kafka's bin/ does."""
    main_class = f"org.apache.kafka.tools.{_KAFKA_TOOLS[Path(script).name]}"
    result = run_cli(*args, program=build_java_command(main_class, *QUICK_JVM))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
