"""Keys of the components topic, and chunking of messages that exceed one record."""

import msgspec

# A broker's default limit on a batch is 1,048,588 bytes.
MAX_RECORD_BYTES = 1_000_000
# JSON escaping can double a chunk's text.
_CHUNK_CHARACTERS = MAX_RECORD_BYTES // 2 - 1000
_NON_ASCII_CHUNK_CHARACTERS = _CHUNK_CHARACTERS // 2
# Model ids contain no control characters, so a model's key cannot collide with a derived key.
_SEPARATOR = b"\x1f"
_CHUNK_INFIX = _SEPARATOR + b"part" + _SEPARATOR
_HISTORY_INFIX = _SEPARATOR + b"history" + _SEPARATOR


# The names of `Head` and `Part` are titles in the published JSON Schemas.
class Head(msgspec.Struct):
    """The value under a model's key when its message is split into `parts` further records."""

    model: str
    version: int
    parts: int


class Part(msgspec.Struct):
    """A slice of a components message's JSON text. All parts precede their head."""

    version: int
    part: int
    text: str


class _HeadOrMessage(msgspec.Struct):
    version: int
    parts: int = 0


def is_latest(key: bytes) -> bool:
    """Return whether `key` holds a model's latest version, not a pinned version or a chunk."""
    return _SEPARATOR not in key


def build_pinned_key(model: str, version: int) -> bytes:
    return _SEPARATOR.join([model.encode(), b"pinned", b"%d" % version])


def build_history_prefix(model: str) -> bytes:
    """A recorded version's key is this prefix, then its event time in Unix milliseconds."""
    return model.encode() + _HISTORY_INFIX


def is_history(key: bytes) -> bool:
    return _HISTORY_INFIX in key


def build_chunk_key(key: bytes, index: int) -> bytes:
    return key + _CHUNK_INFIX + b"%d" % index


def count_max_chunks(message_bytes: int) -> int:
    """Return the most chunks that a message of up to `message_bytes` can have."""
    if message_bytes <= MAX_RECORD_BYTES:
        return 0
    return message_bytes // _NON_ASCII_CHUNK_CHARACTERS + 1


def split_message(
    key: bytes, message: bytes, model: str, version: int
) -> list[tuple[bytes, bytes]]:
    """Return the (key, value) records of one components message."""
    if len(message) + len(key) <= MAX_RECORD_BYTES:
        return [(key, message)]
    text = message.decode()
    step = _CHUNK_CHARACTERS if text.isascii() else _NON_ASCII_CHUNK_CHARACTERS
    records = [
        (build_chunk_key(key, index), msgspec.json.encode(Part(version, index, text[i : i + step])))
        for index, i in enumerate(range(0, len(text), step))
    ]
    return [*records, (key, msgspec.json.encode(Head(model, version, len(records))))]


class ChunkReassembler:
    """Reassembles messages from the components topic's records, given in order."""

    def __init__(self) -> None:
        self._pending_parts: dict[bytes, dict[int, Part]] = {}

    def add(self, key: bytes, value: bytes | None) -> bytes | None:
        """Return the message that this record completes, if any."""
        if value is None:
            return None
        if _CHUNK_INFIX in key:
            part = msgspec.json.decode(value, type=Part)
            self._pending_parts.setdefault(key.partition(_CHUNK_INFIX)[0], {})[part.part] = part
            return None
        head = msgspec.json.decode(value, type=_HeadOrMessage)
        pending_parts = self._pending_parts.pop(key, {})
        if not head.parts:
            return value
        parts = [pending_parts.get(index) for index in range(head.parts)]
        texts = [part.text for part in parts if part and part.version == head.version]
        # Compaction can remove an old head's parts before the head. A newer head then follows.
        return "".join(texts).encode() if len(texts) == head.parts else None
