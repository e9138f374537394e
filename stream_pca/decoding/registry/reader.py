"""Fetches schemas from a Schema Registry for messages with a schema id in a prefix or header."""

import logging
import math
import re
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from stream_pca.decoding.errors import InvalidRecordError, format_parser_error
from stream_pca.decoding.options import InputOptions, RegistrySettings
from stream_pca.errors import InvalidOptionsError, needs_extra
from stream_pca.records.column_operations import factorize_column, select_headers
from stream_pca.records.columns import ByteColumn, HeaderColumn
from stream_pca.records.decoded_rows import DecoderUnavailableError
from stream_pca.records.record_batch import Headers
from stream_pca.records.row_batch import group_indices

with needs_extra("registry", "--format registry"):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    from stream_pca.decoding.registry.protobuf import create_protobuf_parser
    from stream_pca.decoding.registry.schemas import (
        AvroParser,
        BodyParser,
        create_json_parser,
    )

if TYPE_CHECKING:
    from stream_pca.decoding.vectorized.transcoders.base import Transcoder

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 3.0
RETRY_DELAY_SECONDS = 0.5
# A replica may not have a new schema yet, so an unknown id is retried for a grace period. There is
# at most one grace period for each TTL, or a stream of invalid ids would block valid messages.
UNKNOWN_ID_GRACE_SECONDS = 10.0
UNKNOWN_ID_TTL_SECONDS = 60.0
_UNKNOWN_ID_DELAY_SECONDS = 0.02
_MAX_SCHEMAS = 1000
_SCHEMA_NOT_FOUND = 40403
_SCHEMA_ID_HEADER = "__value_schema_id"
_PREFIX_BYTES = {0: 5, 1: 17}  # by magic byte: it is followed by a 32-bit id or by a GUID


class RegistryReader:
    def __init__(self, settings: RegistrySettings, options: InputOptions) -> None:
        self._client = _get_client(settings)
        self._legacy, self._model_fields = options.uses_legacy_rules, options.model_fields
        urls = _remove_credentials(settings.schema_registry or "")
        self._description = f"the Schema Registry at {urls}"
        self._parsers: dict[bytes, BodyParser | str] = {}  # by prefix; text is an error message
        self._transcoders: dict[bytes, Transcoder | None] = {}  # by prefix
        self._unknown_since: dict[bytes, float] = {}  # by prefix: when the registry answered 404
        self._grace_start = -math.inf
        self._is_retry = False
        self._last_error = ""
        self._next_request_time = 0.0

    def prepare_messages(
        self, values: Sequence[bytes | None], headers: Sequence[Headers] | None
    ) -> Sequence[bytes | None]:
        """Return `values` with any schema id from `headers` prefixed, and fetch their schemas.

        Raises DecoderUnavailableError.
        """
        if headers is not None:
            id_headers = select_headers(HeaderColumn.from_items(headers), [_SCHEMA_ID_HEADER])
            if not id_headers.encoded.is_all_null:
                values = list(map(_prefix_header_id, values, id_headers, strict=True))
        values = ByteColumn.from_items(values)
        prefixes = {prefix for prefix, _ in _group_by_prefix(values)}
        if len(self._parsers) > _MAX_SCHEMAS:
            self._parsers = {key: self._parsers[key] for key in prefixes & self._parsers.keys()}
            self._transcoders = {}
        start = time.monotonic()
        if not self._is_retry:  # or a batch with many unknown ids might never complete
            oldest = start - UNKNOWN_ID_TTL_SECONDS
            self._unknown_since = {k: t for k, t in self._unknown_since.items() if t > oldest}
        self._is_retry = True
        for prefix in sorted(prefixes - self._parsers.keys() - self._unknown_since.keys()):
            if time.monotonic() < self._next_request_time:
                raise DecoderUnavailableError(self._last_error)
            if time.monotonic() > start + TIMEOUT_SECONDS:  # fetched schemas stay cached
                raise DecoderUnavailableError(f"still fetching schemas from {self._description}")
            self._load_parser(prefix)
        self._is_retry = False
        return values

    def group_bodies(
        self, values: ByteColumn
    ) -> Iterator[tuple[Transcoder, ByteColumn, NDArray[np.intp]]]:
        """Yield each schema that has a transcoder, with its messages' bodies and indices."""
        for prefix, indices in _group_by_prefix(values):
            parser = self._parsers.get(prefix)
            if isinstance(parser, AvroParser) and prefix not in self._transcoders:
                from stream_pca.decoding.vectorized.transcoders.avro import create_transcoder

                self._transcoders[prefix] = create_transcoder(
                    parser.schema, parser.named_types, parser.convert_document, self._model_fields
                )
            if transcoder := self._transcoders.get(prefix):
                starts, lengths = values.starts[indices], values.lengths[indices]
                bodies = ByteColumn(values.buffer, starts + len(prefix), lengths - len(prefix))
                yield transcoder, bodies, indices

    def parse_message(self, message: bytes) -> Any:
        """Parse one of the values that `prepare_messages` returned."""
        if (prefix := _get_prefix(message)) is None:
            cause = f"the message does not start with a schema id, and has no {_SCHEMA_ID_HEADER}"
            raise InvalidRecordError("unreadable", cause)
        parser = self._parsers.get(prefix)
        if parser is None:
            cause = f"the registry has no schema {_get_schema_id(prefix)}"
            raise InvalidRecordError("unknown-schema", cause)
        if isinstance(parser, str):
            cause = f"schema {_get_schema_id(prefix)} cannot be used: {parser}"
            raise InvalidRecordError("unreadable", cause)
        return parser(message[len(prefix) :])

    def _load_parser(self, prefix: bytes) -> None:
        try:
            schema = self._fetch_schema(_get_schema_id(prefix))
            references = {} if schema.schema_type == "JSON" else self._fetch_references(schema, {})
        except SchemaRegistryError as error:
            # A registry without GUIDs answers 404 with a generic error code.
            if error.error_code == _SCHEMA_NOT_FOUND or (prefix[0] and error.error_code == 404):
                self._handle_unknown_id(prefix)
                return
            status = error.http_status_code
            hint = ": check --schema-registry-auth" if status in (401, 403) else ""
            raise self._record_failure(f"answered HTTP {status}{hint}") from None
        except Exception as error:  # the network, TLS, or a malformed response
            # The error's text may quote a header or a URL, so only its type is reported.
            reason = type(error).__name__
            reason = "certificate not trusted" if "CERTIFICATE" in str(error) else reason
            raise self._record_failure(f"gave no usable answer ({reason})") from None
        self._parsers[prefix] = _create_parser(schema, references, self._legacy)

    def _fetch_schema(self, schema_id: int | UUID) -> Any:
        # "serialized" selects a binary descriptor for Protobuf, and has no effect on other types.
        if isinstance(schema_id, UUID):
            return self._client.get_schema_by_guid(str(schema_id), fmt="serialized")
        return self._client.get_schema(schema_id, fmt="serialized")

    def _fetch_references(self, schema: Any, texts: dict[str, str]) -> dict[str, str]:
        """Add the transitive references of `schema` to `texts` by name, in dependency order."""
        for reference in schema.references or ():
            if reference.name not in texts:
                version = self._client.get_version(
                    reference.subject, reference.version, deleted=True, fmt="serialized"
                )
                self._fetch_references(version.schema, texts)
                texts[reference.name] = version.schema.schema_str
        return texts

    def _handle_unknown_id(self, prefix: bytes) -> None:
        now, schema_id = time.monotonic(), _get_schema_id(prefix)
        if now > self._grace_start + UNKNOWN_ID_TTL_SECONDS:
            self._grace_start = now
        if now < self._grace_start + UNKNOWN_ID_GRACE_SECONDS:
            raise self._record_failure(f"has no schema {schema_id} yet")
        if not self._unknown_since:
            logger.warning(
                "No schema %s in %s: its messages are dead letters", schema_id, self._description
            )
        self._unknown_since[prefix] = now
        time.sleep(_UNKNOWN_ID_DELAY_SECONDS)

    def _record_failure(self, reason: str) -> DecoderUnavailableError:
        self._last_error = f"{self._description} {reason}"
        self._next_request_time = time.monotonic() + RETRY_DELAY_SECONDS
        return DecoderUnavailableError(self._last_error)


def _prefix_header_id(value: bytes | None, headers: Headers) -> bytes | None:
    """The header's value has the same encoding as a prefix, so the two forms become one."""
    schema_id = dict(headers).get(_SCHEMA_ID_HEADER)
    return value if value is None or not schema_id else schema_id + value


def _group_by_prefix(values: ByteColumn) -> Iterator[tuple[bytes, NDArray[np.intp]]]:
    """Yield each valid prefix with the indices of the messages that start with it."""
    if not len(indices := np.flatnonzero(values.lengths > 0)):
        return
    buffer, starts, lengths = values.take(indices).arrays
    prefix_lengths = np.where(buffer[starts] == 0, _PREFIX_BYTES[0], _PREFIX_BYTES[1])
    codes, heads = factorize_column(ByteColumn(buffer, starts, np.minimum(lengths, prefix_lengths)))
    for code, members in group_indices(codes):
        if prefix := _get_prefix(heads[code] or b""):
            yield prefix, indices[members]


def _get_prefix(message: bytes) -> bytes | None:
    length = _PREFIX_BYTES.get(message[0])
    if length is None or len(message) < length:
        return None
    # Registries answer an id outside this range with errors that would look like an outage.
    is_valid = message[0] == 1 or 0 < int.from_bytes(message[1:length]) < 2**31
    return message[:length] if is_valid else None


def _get_schema_id(prefix: bytes) -> int | UUID:
    return UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:])


def _create_parser(schema: Any, references: dict[str, str], legacy: bool) -> BodyParser | str:
    """Return the parser for `schema`, or the reason why it cannot be used."""
    schema_type = str(schema.schema_type or "AVRO")
    try:
        if schema_type == "AVRO":
            return AvroParser(schema.schema_str, list(references.values()), legacy)
        if schema_type == "JSON":
            return create_json_parser(schema.schema_str, legacy)
        if schema_type == "PROTOBUF":
            return create_protobuf_parser(schema.schema_str, references)
    except Exception as error:  # a schema is untrusted input, and may fail in any way
        return format_parser_error(error)
    return f"its type is {schema_type[:20]!r}; only Avro, JSON Schema and Protobuf are supported"


def _remove_credentials(urls: str) -> str:
    return re.sub(r"(?<=://)(?:(?!://).)*@", "", urls)


@lru_cache(maxsize=4)
def _get_client(settings: RegistrySettings) -> Any:
    """Return the client, whose connection pool the decoders of all partitions share."""
    urls = settings.schema_registry or ""
    if not urls.startswith(("http://", "https://")):
        raise InvalidOptionsError(
            "--format registry needs --schema-registry, an http:// or https:// URL"
        )
    # The HTTP client logs its URLs, so credentials are moved from the URL to the auth setting.
    url_credentials = re.search(r"(?<=://)((?:(?!://).)*)@", urls)
    config = {
        "url": _remove_credentials(urls),
        "timeout": TIMEOUT_SECONDS,
        "max.retries": 0,
        "basic.auth.user.info": settings.schema_registry_auth
        or (url_credentials and unquote(url_credentials[1])),
        "ssl.ca.location": settings.schema_registry_ca,
        "ssl.certificate.location": settings.schema_registry_certificate,
        "ssl.key.location": settings.schema_registry_key,
    }
    try:
        return SchemaRegistryClient(
            {key: value for key, value in config.items() if value is not None}
        )
    except (ValueError, OSError) as error:
        raise InvalidOptionsError(
            f"the --schema-registry options cannot be used: {error}"
        ) from None
