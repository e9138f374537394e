"""Stored acknowledgements and shelves decode completely."""

import msgspec

from stream_pca.kafka.operations.alarm_actions import decode_action
from tests.project import ROOT


def test_version_1_actions():
    lines = (ROOT / "tests/fixtures/alarm-actions-1.jsonl").read_bytes().splitlines()
    acknowledgement, shelf = actions = list(map(decode_action, lines))
    assert (acknowledgement.alarm_id, shelf.model, shelf.kind) == ("b", "pump", "drift")
    assert list(map(msgspec.json.encode, actions)) == lines
