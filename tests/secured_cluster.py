"""A real broker with a listener for each authentication method, and a local OAuth server."""

import base64
import json
import ssl
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, unquote

import trustme
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from stream_pca.local_broker.broker import HOST, find_free_ports
from tests.brokers import create_local_broker
from tests.http_server import serve_http
from tests.kafka_client import TIMEOUT, build_client_config

# With characters that a shell, a URL, a properties file or SCRAM treats specially.
PASSWORD = "s3cr3t p=ss,#:%+&word"
TRUSTED_USER = "operator"  # may do anything; every other user has only what ACLs grant
USERS = (TRUSTED_USER, "worker", "sender", "viewer", "owner", "stranger")

_PROTOCOLS = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
_SECURITY = "org.apache.kafka.common.security"


def _base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenIssuer:
    """Grants signed JWTs by client credentials. A token's audience is the scope asked for."""

    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)
        self.lifetime = 3600
        self.down = False
        self.granted = 0

    def build_key_set(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256)
        key = {"kty": "RSA", "kid": "1", "alg": "RS256", "n": _base64url(modulus), "e": "AQAB"}
        return json.dumps({"keys": [key]})

    def _sign_token(self, subject, audience):
        now = int(time.time())
        claims = {"sub": subject, "aud": audience, "iss": "tests", "iat": now}
        parts = [{"alg": "RS256", "kid": "1"}, claims | {"exp": now + self.lifetime}]
        signed = ".".join(_base64url(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{signed}.{_base64url(signature)}"

    def handle_token_request(self, authorization, form):
        login = base64.b64decode(authorization.removeprefix("Basic ")).decode()
        client, secret = map(unquote, login.split(":"))
        if self.down:
            return 503, {}
        if secret != PASSWORD or form["grant_type"] != ["client_credentials"]:
            return 401, {"error": "invalid_client", "error_description": f"not {secret}"}
        self.granted += 1
        token = self._sign_token(client, form["scope"][0])
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}

    def create_handler(self):
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
                status, body = issuer.handle_token_request(self.headers["Authorization"], form)
                self.send_response(status)
                self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
                self.end_headers()
                self.wfile.write(data)

        return Handler


@dataclass
class SecuredCluster:
    directory: Path
    open_address: str  # plaintext, and allowed everything
    ports: dict
    issuer: TokenIssuer
    token_url: str

    def address(self, listener):
        return f"{HOST}:{self.ports[listener]}"

    def file(self, name):
        return str(self.directory / name)

    def tls(self):
        return {"security.protocol": "SSL", "ssl.ca.location": self.file("ca.pem")}

    def mutual_tls(self, name="client"):
        return self.tls() | {
            "ssl.certificate.location": self.file(f"{name}.pem"),
            "ssl.key.location": self.file(f"{name}.key"),
            "ssl.key.password": PASSWORD,
        }

    def login(self, mechanism="SCRAM-SHA-512", user=TRUSTED_USER):
        properties = self.tls() | {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism}
        if mechanism != "OAUTHBEARER":
            return properties | {"sasl.username": user, "sasl.password": PASSWORD}
        return properties | {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self.token_url,
            "sasl.oauthbearer.client.id": user,
            "sasl.oauthbearer.client.secret": PASSWORD,
            "sasl.oauthbearer.scope": "kafka",
            "sasl.oauthbearer.extensions": "logicalCluster=one,identityPoolId=two",
            "https.ca.location": self.file("ca.pem"),
        }


def _export_pkcs8(certificate, password=None):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encryption = (
        serialization.BestAvailableEncryption(password.encode())
        if password
        else serialization.NoEncryption()
    )
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )


def _write_certificates(directory):
    """Return the server's certificate, which is valid for 127.0.0.1 but not for localhost."""
    ca, other_ca = trustme.CA(), trustme.CA()
    ca.cert_pem.write_to_path(directory / "ca.pem")
    other_ca.cert_pem.write_to_path(directory / "other-ca.pem")
    for name, issuer in (("client", ca), ("other-client", other_ca)):
        client = issuer.issue_cert("client.test", common_name=TRUSTED_USER)
        client.cert_chain_pems[0].write_to_path(directory / f"{name}.pem")
        (directory / f"{name}.key").write_bytes(_export_pkcs8(client, PASSWORD))
    server = ca.issue_cert(HOST)
    (directory / "server.pem").write_bytes(
        _export_pkcs8(server) + server.cert_chain_pems[0].bytes()
    )
    return server


def _build_broker_properties(directory):
    protocols = _PROTOCOLS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
    plain = f'{_SECURITY}.plain.PlainLoginModule required user_{TRUSTED_USER}="{PASSWORD}";'
    scram = f"{_SECURITY}.scram.ScramLoginModule required;"
    oauth = {
        "sasl.jaas.config": f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required;",
        "sasl.server.callback.handler.class": f"{_SECURITY}.oauthbearer"
        ".OAuthBearerValidatorCallbackHandler",
        "connections.max.reauth.ms": 3_600_000,  # so a connection ends with its token
    }
    return {
        "listener.security.protocol.map": ",".join(f"{k}:{v}" for k, v in protocols.items()),
        "num.network.threads": 1,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": f"User:ANONYMOUS;User:{TRUSTED_USER}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.clear.scram-sha-256.sasl.jaas.config": scram,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.login.plain.sasl.jaas.config": plain,
        "listener.name.login.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram,
        **{f"listener.name.login.oauthbearer.{key}": value for key, value in oauth.items()},
        "sasl.oauthbearer.jwks.endpoint.url": (directory / "keys.json").as_uri(),
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "tests",
    }


def _add_scram_users(address):
    admin = AdminClient(build_client_config(address))
    for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
        info = ScramCredentialInfo(mechanism, 4096)
        users = [UserScramCredentialUpsertion(user, info, PASSWORD.encode()) for user in USERS]
        for added in admin.alter_user_scram_credentials(users).values():
            added.result(TIMEOUT)


@contextmanager
def secured_cluster(directory):
    https = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _write_certificates(directory).configure_cert(https)
    issuer = TokenIssuer()
    (keys := directory / "keys.json").write_text(issuer.build_key_set())
    ports = dict(zip(_PROTOCOLS, find_free_ports(len(_PROTOCOLS)), strict=True))
    broker = create_local_broker(
        directory / "broker",
        _build_broker_properties(directory),
        listeners=ports,
        java_options=(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}",),
    )
    with broker, serve_http(issuer.create_handler(), https) as url:
        _add_scram_users(broker.bootstrap)
        yield SecuredCluster(directory, broker.bootstrap, ports, issuer, f"{url}/token")
