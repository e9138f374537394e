"""Generates JSON Schemas and an AsyncAPI document. Its argument is the output directory."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from stream_pca.records import chunking, messages

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MESSAGE_TYPES_BY_TOPIC: dict[str, dict[str, type]] = {
    "scores": {"score": messages.Score},
    "components": {
        "components": messages.Components,
        "components-head": chunking.Head,
        "components-part": chunking.Part,
    },
    "alerts": {"alert": messages.Alert},
}
_REQUIRED_ERROR_HEADERS = [
    messages.ERROR_TOPIC,
    messages.ERROR_PARTITION,
    messages.ERROR_OFFSET,
    messages.ERROR_KIND,
    messages.ERROR_CAUSE,
]


def _build_asyncapi() -> dict[str, Any]:
    types = {
        name: message_type
        for topic_messages in _MESSAGE_TYPES_BY_TOPIC.values()
        for name, message_type in topic_messages.items()
    }
    payloads, schemas = msgspec.json.schema_components(
        list(types.values()), ref_template="#/components/schemas/{name}"
    )
    payload_by_name = dict(zip(types, payloads, strict=True))
    messages_by_topic: dict[str, dict[str, dict[str, Any]]] = {
        topic: {name: {"payload": payload_by_name[name]} for name in topic_messages}
        for topic, topic_messages in _MESSAGE_TYPES_BY_TOPIC.items()
    }
    optional_headers = [messages.ERROR_ROW, messages.TRUNCATED, messages.REBUILT]
    headers = {name: {"type": "string"} for name in _REQUIRED_ERROR_HEADERS + optional_headers}
    messages_by_topic["dead-letters"] = {
        "dead-letter": {
            "summary": "The original record, with the cause in its headers.",
            "contentType": "application/octet-stream",
            "headers": {
                "type": "object",
                "properties": headers,
                "required": _REQUIRED_ERROR_HEADERS,
            },
        }
    }
    observation = {
        "summary": "An array of numbers, an object with one under `values`, or named numbers.",
        "payload": {"type": ["array", "object"]},
    }
    channels = {
        "input": {
            "address": "{topic}",
            "parameters": {"topic": {"description": "The input topic."}},
            "messages": {"observation": observation},
        }
    }
    for topic, topic_messages in messages_by_topic.items():
        channels[topic] = {
            "address": f"{{name}}.{topic}",
            "parameters": {"name": {"description": "The pipeline; by default TOPIC.pca."}},
            "messages": topic_messages,
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "stream-pca worker", "version": version("stream-pca")},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": {
            topic: {
                "action": "send" if topic in messages_by_topic else "receive",
                "channel": {"$ref": f"#/channels/{topic}"},
            }
            for topic in channels
        },
        "components": {"schemas": schemas},
    }


def build_documents() -> dict[str, str]:
    """Return each document's text by file name."""
    files = {
        f"{name}.schema.json": {"$schema": _DIALECT, **msgspec.json.schema(message_type)}
        for topic_messages in _MESSAGE_TYPES_BY_TOPIC.values()
        for name, message_type in topic_messages.items()
    }
    files["asyncapi.json"] = _build_asyncapi()
    return {name: json.dumps(document, indent=2) + "\n" for name, document in files.items()}


if __name__ == "__main__":
    for name, text in build_documents().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
