"""Access tokens for SASL OAUTHBEARER, by OAuth's client credentials grant."""

import base64
import logging
import re
import ssl
import time
from urllib.parse import quote

import aiohttp
import msgspec
from aiokafka.abc import AbstractTokenProvider

from stream_pca.errors import InvalidOptionsError

logger = logging.getLogger(__name__)

_RENEWAL_FRACTION = 0.8  # of a token's lifetime, as in other Kafka clients
_TIMEOUT = aiohttp.ClientTimeout(total=6)


class TokenError(ConnectionError):
    """The token request failed. It is an OSError, so that a running client retries."""


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Shared by all clients of a connection, on any thread, so it is bound to no event loop."""

    def __init__(
        self,
        url: str,
        client_id: str,
        client_secret: str,
        scope: str | None,
        extensions: str,
        tls: ssl.SSLContext,
    ) -> None:
        if not re.match(r"https?://[^/@]+(/|$)", url):
            raise InvalidOptionsError(
                "sasl.oauthbearer.token.endpoint.url must be https://HOST/PATH, with no user in it"
            )
        pairs = [pair.strip().split("=", 1) for pair in extensions.split(",") if pair.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise InvalidOptionsError("sasl.oauthbearer.extensions must be name=value,name=value")
        self._url, self._tls, self._extensions = url, tls, dict(pairs)
        # RFC 6749, 2.3.1: each half is URL-encoded first.
        login = f"{quote(client_id, safe='')}:{quote(client_secret, safe='')}"
        self._headers = {"Authorization": "Basic " + base64.b64encode(login.encode()).decode()}
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._token = ""
        self._renew_at = self._expires_at = 0.0

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        # The wall clock, because a token also ages while the machine sleeps.
        now = time.time()
        if now >= self._renew_at:
            try:
                grant = await self._request_token()
            except TokenError as error:
                if self._token:
                    logger.warning("Cannot renew the OAuth token: %s", error)
                if time.time() >= self._expires_at:
                    raise
            else:
                self._token = grant.access_token
                self._expires_at = now + grant.expires_in
                self._renew_at = now + grant.expires_in * _RENEWAL_FRACTION
        return self._token

    async def _request_token(self) -> _Grant:
        # aiohttp's errors contain the request's headers, so they are neither shown nor chained.
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
                session.post(
                    self._url,
                    data=self._form,
                    headers=self._headers,
                    ssl=self._tls,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status == 200:
                    return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
                failure = f"answered HTTP {response.status}"
                properties = "sasl.oauthbearer.client.id, .client.secret and .scope"
        except aiohttp.ClientConnectorCertificateError:
            failure, properties = "has a certificate that cannot be verified", "https.ca.location"
        except aiohttp.ClientError, TimeoutError:
            failure, properties = "cannot be reached", "sasl.oauthbearer.token.endpoint.url"
        except msgspec.DecodeError:
            failure, properties = "sent no access_token", "sasl.oauthbearer.token.endpoint.url"
        raise TokenError(f"the OAuth token endpoint {failure}: check {properties}")
