"""Converts validated client properties into aiokafka's TLS and SASL arguments."""

import logging
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_pca.errors import InvalidOptionsError

logger = logging.getLogger(__name__)

_OAUTH = "sasl.oauthbearer."


def build_security_options(properties: Mapping[str, str]) -> dict[str, Any]:
    protocol = properties.get("security.protocol", "PLAINTEXT")
    options: dict[str, Any] = {"security_protocol": protocol}
    for key in properties:
        # Ignoring them would send data or a password unencrypted.
        if key.startswith("sasl.") and "SASL" not in protocol:
            raise InvalidOptionsError(
                f"{key} has no effect over {protocol}: set security.protocol=SASL_SSL"
            )
        if key.startswith("ssl.") and "SSL" not in protocol:
            raise InvalidOptionsError(
                f"{key} has no effect over {protocol}: set security.protocol to SSL or SASL_SSL"
            )
    if "SSL" in protocol:
        options["ssl_context"] = _create_broker_context(properties)
    if "SASL" in protocol:
        options |= _build_sasl_options(properties)
    return options


def _require_property(properties: Mapping[str, str], key: str, required_by: str) -> str:
    if not properties.get(key):
        raise InvalidOptionsError(
            f"{required_by} needs {key}: set it with -X or in --command-config"
        )
    return properties[key]


def _build_sasl_options(properties: Mapping[str, str]) -> dict[str, Any]:
    mechanism = _require_property(properties, "sasl.mechanism", "SASL")
    if mechanism != "OAUTHBEARER":
        return {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": _require_property(properties, "sasl.username", mechanism),
            "sasl_plain_password": _require_property(properties, "sasl.password", mechanism),
        }
    from stream_pca.kafka.client.oauth import TokenProvider

    token_provider = TokenProvider(
        url=_require_property(properties, _OAUTH + "token.endpoint.url", mechanism),
        client_id=_require_property(properties, _OAUTH + "client.id", mechanism),
        client_secret=_require_property(properties, _OAUTH + "client.secret", mechanism),
        scope=properties.get(_OAUTH + "scope"),
        extensions=properties.get(_OAUTH + "extensions", ""),
        tls=_create_ssl_context(properties, "https.ca"),
    )
    return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": token_provider}


def _require_readable_path(properties: Mapping[str, str], key: str) -> Path:
    path = Path(properties[key]).expanduser()
    if "-----BEGIN" in properties[key]:
        raise InvalidOptionsError(
            f"{key} holds PEM text: put that in a file, and give the file's path"
        )
    try:
        if not path.is_dir():
            path.open("rb").close()
    except OSError as error:
        raise InvalidOptionsError(f"cannot read {key} {path}: {error.strerror}") from None
    return path


def _create_ssl_context(properties: Mapping[str, str], ca: str) -> ssl.SSLContext:
    """Verify certificates and host names against the CA at key prefix `ca`, or the system's."""
    # create_default_context would reject CAs that other clients accept.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if f"{ca}.pem" in properties:
            context.load_verify_locations(cadata=properties[f"{ca}.pem"])
        elif properties.get(f"{ca}.location", "probe") == "probe":
            context.load_default_certs()
        elif (path := _require_readable_path(properties, f"{ca}.location")).is_dir():
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except InvalidOptionsError:
        raise
    except ssl.SSLError, TypeError, ValueError:
        key = f"{ca}.pem" if f"{ca}.pem" in properties else f"{ca}.location"
        raise InvalidOptionsError(
            f"{key} holds no PEM certificate: export one from a JKS or PKCS #12 store with"
            " `keytool -exportcert -rfc`"
        ) from None
    return context


def _create_broker_context(properties: Mapping[str, str]) -> ssl.SSLContext:
    context = _create_ssl_context(properties, "ssl.ca")
    if properties.get("ssl.endpoint.identification.algorithm") == "none":
        logger.warning(
            "Brokers' host names are not verified: any certificate from the CA is accepted"
        )
        context.check_hostname = False
    if "ssl.key.location" in properties or "ssl.certificate.location" in properties:
        _require_property(properties, "ssl.certificate.location", "ssl.key.location")
        certificate = _require_readable_path(properties, "ssl.certificate.location")
        has_key = "ssl.key.location" in properties
        key = _require_readable_path(properties, "ssl.key.location") if has_key else None
        try:
            # With password=None, OpenSSL would prompt at the terminal.
            context.load_cert_chain(certificate, key, properties.get("ssl.key.password", ""))
        except OSError:
            raise InvalidOptionsError(
                f"cannot load the client certificate {certificate}: it and ssl.key.location must"
                " be a matching pair in PEM, and an encrypted key needs its ssl.key.password"
            ) from None
    return context
