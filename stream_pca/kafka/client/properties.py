"""Parses and validates Kafka client properties, which have librdkafka's names.

Any value may be a secret, so no error message quotes one.
"""

import difflib
import logging
import re
from collections.abc import Mapping

from stream_pca.errors import InvalidOptionsError

logger = logging.getLogger(__name__)

# The allowed values of each key. An empty tuple allows any value.
SUPPORTED_PROPERTIES: dict[str, tuple[str, ...]] = {
    "bootstrap.servers": (),
    "client.id": (),
    "compression.type": ("none", "gzip", "snappy", "lz4", "zstd"),
    "connections.max.idle.ms": (),
    "metadata.max.age.ms": (),
    "security.protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "ssl.ca.location": (),
    "ssl.ca.pem": (),
    "ssl.certificate.location": (),
    "ssl.key.location": (),
    "ssl.key.password": (),
    "ssl.endpoint.identification.algorithm": ("https", "none"),
    "sasl.mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"),
    "sasl.username": (),
    "sasl.password": (),
    "sasl.oauthbearer.method": ("oidc",),
    "sasl.oauthbearer.token.endpoint.url": (),
    "sasl.oauthbearer.client.id": (),
    "sasl.oauthbearer.client.secret": (),
    "sasl.oauthbearer.scope": (),
    "sasl.oauthbearer.extensions": (),
    "https.ca.location": (),
}

_ALIASES = {
    "compression.codec": "compression.type",
    "metadata.broker.list": "bootstrap.servers",
    "sasl.mechanisms": "sasl.mechanism",
}

# Common in vendors' sample files, and either fixed by exactly-once delivery or without effect.
_IGNORED = re.compile(
    r"acks|auto\.offset\.reset|batch\.size|client\.dns\.lookup|enable\.(auto\.commit|idempotence)"
    r"|group\.id|isolation\.level|(key|value)\.(de)?serializer|linger\.ms|retries"
    r"|(request|session)\.timeout\.ms|socket\.keepalive\.enable|transactional\.id"
    r"|schema\.registry\..*|basic\.auth\..*"
)

_UNSUPPORTED_REASONS = {
    r"sasl\.jaas\.config": "is for Java clients: set sasl.username and sasl.password instead",
    r"ssl\.truststore\..*": "is for Java clients: export the CA with `keytool -exportcert -rfc`"
    " and set ssl.ca.location to that PEM file",
    r"ssl\.keystore\..*": "names a key store, which only PEM files can replace here: convert it"
    " with `openssl pkcs12` and set ssl.certificate.location and ssl.key.location",
    r"sasl\.(login|client)\..*": "is for Java clients: for OAuth, set"
    " sasl.oauthbearer.token.endpoint.url, .client.id and .client.secret instead",
    r"ssl\.(certificate|key)\.pem": "is not supported: put the PEM text in a file, and set"
    " ssl.certificate.location and ssl.key.location",
    r"sasl\.kerberos\..*": "is for Kerberos, which is not supported: use SCRAM, OAuth or TLS",
    r"enable\.ssl\.certificate\.verification": "cannot be set, because certificates are always"
    " verified: set ssl.ca.location to the CA that signed the broker's",
}


def parse_property(text: str, source: str) -> tuple[str, str]:
    """Split `key=value`, and normalize the key."""
    key, equals, value = text.partition("=")
    key = key.strip().lower()
    if not equals or not re.fullmatch(r"[a-z][a-z0-9._-]*", key):
        raise InvalidOptionsError(f"{source} is not a Kafka property: write key=value")
    return _ALIASES.get(key, key), value.strip()


def parse_properties_file(text: str, name: str) -> dict[str, str]:
    """Parse `key=value` lines, comments, and the continuation lines of sasl.jaas.config."""
    properties: dict[str, str] = {}
    pending = ""
    for line_number, line in enumerate([*text.splitlines(), ""], 1):
        line = pending + line.strip()
        pending = ""
        if not line or line.startswith(("#", "!")):
            continue
        if line.endswith("\\") and line.startswith("sasl.jaas.config"):
            pending = line[:-1]  # in any other value a backslash may end a password
        else:
            properties.update([parse_property(line, f"line {line_number} of {name}")])
    return properties


def validate_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the effective properties, with keys and enumerated values normalized."""
    result = {}
    for raw_key, value in properties.items():
        key = _ALIASES.get(raw_key, raw_key)
        if key in SUPPORTED_PROPERTIES:
            result[key] = _normalize_choice(key, value) if SUPPORTED_PROPERTIES[key] else value
        elif _IGNORED.fullmatch(key):
            logger.warning("The Kafka property %s is ignored: stream-pca does not use it", key)
        else:
            raise InvalidOptionsError(_describe_unsupported_key(key))
    return result


def _normalize_choice(key: str, value: str) -> str:
    for choice in SUPPORTED_PROPERTIES[key]:
        if choice.lower() == (value.lower() or "none"):
            return choice
    raise InvalidOptionsError(f"{key} must be {' or '.join(SUPPORTED_PROPERTIES[key])}")


def _describe_unsupported_key(key: str) -> str:
    for pattern, reason in _UNSUPPORTED_REASONS.items():
        if re.fullmatch(pattern, key):
            return f"{key} {reason}"
    if similar := difflib.get_close_matches(key, SUPPORTED_PROPERTIES, n=1, cutoff=0.8):
        return f"{key} is not a Kafka property that stream-pca takes: did you mean {similar[0]}?"
    # A key without a dot may be part of a password, so it is not quoted.
    label = key if "." in key else "a key with no dot"
    return f"{label} is not a Kafka property that stream-pca takes: docs/security.md lists them"
