"""Migration of version 1 journal records and checkpoints, as decoded MessagePack, to version 2.

Version 1 stored most structures as arrays. The key lists here give their order and never change.
"""

from typing import Any

import msgspec

Document = dict[str, Any]

_ADMISSION_KEYS = ("now_ms", "max_models", "max_bytes")
_RECORD_KEYS = {
    0: (
        "rows",
        (
            "admission", "partitions", "offsets", "row_indices", "timestamps", "times_ms",
            "schema_codes", "schemas", "model_codes", "models", "value_size", "values", "keys",
            "tracing_headers", "passthrough_fields",
        ),
    ),
    1: ("command", ("id", "action", "model", "payload", "number")),
    2: ("reply", ("version", "error", "payload")),
    3: ("chunk", ("id", "count", "data")),
}  # fmt: skip
_ENTRY_KEYS = (
    "schema", "model", "version_base", "inference", "pinned_model", "pinned_version",
    "previous_model", "open_alert", "last_seen_ms", "n_bytes", "source_partition",
)  # fmt: skip
_INFERENCE_KEYS = ("accepted_count", "absent_counts", "extra_counts", "candidate_schemas")


def _add_keys(keys: tuple[str, ...], values: list[Any]) -> Document:
    return dict(zip(keys, values, strict=True))


def migrate_journal_record(fields: list[Any]) -> Document:
    record_type, keys = _RECORD_KEYS[fields[0]]
    record = {"type": record_type, **_add_keys(keys, fields[1:])}
    if record_type == "rows":
        admission = _add_keys(_ADMISSION_KEYS, record["admission"])
        record["admission"] = admission | {"has_shard_voting": False}
    return _migrate_command(record) if record_type == "command" else record


def _migrate_command(command: Document) -> Document:
    action, payload, number = command["action"], command["payload"], command["number"]
    if action in ("seed", "part"):
        is_warm_up = action == "seed"
        return {"type": "partial", "shard": number, "model": payload, "is_warm_up": is_warm_up}
    if action == "merged":
        return {"type": "merged", "version": number, "projection": payload}
    return command | {"keeps_alarm": False}


def migrate_checkpoint(document: Document) -> Document:
    """Migrate a partition's snapshot, or a replay's, which has one per partition in `learners`."""
    if "learners" in document:
        snapshots = {key: migrate_checkpoint(value) for key, value in document["learners"].items()}
        return document | {"learners": snapshots}
    shard = coordinator = None
    if document["sharding"]:
        shard, coordinator = _migrate_sharding(msgspec.msgpack.decode(document["sharding"]))
    return {
        "store": {
            "entries": {name: _migrate_entry(entry) for name, entry in document["slots"].items()},
            "first_version": document["first_version"],
            "version_high_watermark": document["top_version"],
            "logged_messages": document["noted"],
        },
        "chunks": document["chunks"],
        "progress": {"partition_count": 0, "read_through_ms": {}},
        "stage": None,
        "shard": shard,
        "coordinator": coordinator,
    }


def _migrate_entry(fields: list[Any]) -> Document:
    entry = _add_keys(_ENTRY_KEYS, fields)
    if entry["inference"] is not None:
        entry["inference"] = _add_keys(_INFERENCE_KEYS, entry["inference"])
    alert = entry.pop("open_alert")
    return entry | {"peak_model_bytes": 0, "open_alerts": {"fault": alert} if alert else {}}


def _migrate_sharding(sharding: Document) -> tuple[Document, Document]:
    shard = {
        "buffered_records": sharding["held"],
        "inference": _add_keys(_INFERENCE_KEYS, [0, {}, {}, []]),
        "has_agreed_schema": False,
        "is_schema_final": False,
        "is_awaiting_decision": False,
    }
    coordinator = {
        "parts": sharding["parts"],
        "part_row_counts": {},  # derived from `parts` on restore, like `schema`
        "schema": None,
        "schema_votes": {},
        "is_schema_final": sharding["pinned"],
        "is_initialized": sharding["seeded"],
        "version_base": sharding["base"],
        "is_pinned": sharding["pinned"],
    }
    return shard, coordinator
