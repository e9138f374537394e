"""HTTP receivers. A URL and its headers may hold secrets, so errors name only host and port."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import ClassVar

import aiohttp
import msgspec
from yarl import URL

from stream_pca.errors import InvalidOptionsError, UnavailableError
from stream_pca.kafka.pipeline.scheduling import get_time_ms
from stream_pca.monitor.notify.payloads import PayloadBuilder
from stream_pca.monitor.state.alarms import Alarm, AlarmEvent

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=10)
_ALERTS_PER_REQUEST = 200
_ALERTMANAGER_PATH = "/api/v2/alerts"


class DeliveryError(UnavailableError):
    """The receiver did not answer with a 2xx status."""


def parse_http_url(text: str, flag: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise InvalidOptionsError(f"{flag} must be a URL that starts with http:// or https://")


class Receiver(ABC):
    name: ClassVar[str]

    def __init__(self, url: str, headers: Mapping[str, str], payloads: PayloadBuilder) -> None:
        self._url, self._payloads = parse_http_url(url, f"--{self.name}"), payloads
        self._headers = {"Content-Type": "application/json", **headers}
        if self._url.user is not None and "authorization" in map(str.lower, headers):
            raise InvalidOptionsError(
                f"--{self.name} has a user name and --header sets Authorization: give only one"
            )
        self.description = f"{self.name} at {self._url.host}:{self._url.port}"

    @abstractmethod
    async def send_event(self, event: AlarmEvent) -> None: ...

    @abstractmethod
    async def send_open_alarms(self, alarms: Sequence[Alarm]) -> None:
        """Called periodically, for a receiver that loses its state when it restarts."""

    async def _post(self, url: URL, body: object, headers: Mapping[str, str] = {}) -> None:
        try:
            async with aiohttp.request(
                "POST",
                url,
                data=msgspec.json.encode(body),
                headers={**self._headers, **headers},
                timeout=_REQUEST_TIMEOUT,
                allow_redirects=False,  # a redirect turns POST into GET, and forwards the headers
            ) as response:
                status = response.status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The error's text can contain the URL.
            raise DeliveryError(f"{self.description} failed ({type(error).__name__})") from None
        if not 200 <= status < 300:
            raise DeliveryError(f"{self.description} answered with status {status}")


class WebhookReceiver(Receiver):
    name = "webhook"

    async def send_event(self, event: AlarmEvent) -> None:
        key = "-".join(map(str, (event.alarm.id, *event.record_id)))
        if event.resent_at is not None:
            key += f"-{event.resent_at}"
        body = self._payloads.build_webhook_body(event)
        await self._post(self._url, body, {"Idempotency-Key": key})

    async def send_open_alarms(self, alarms: Sequence[Alarm]) -> None:
        """A webhook receives only changes."""


class AlertmanagerReceiver(Receiver):
    name = "alertmanager"

    async def send_event(self, event: AlarmEvent) -> None:
        await self.send_open_alarms([event.alarm])

    async def send_open_alarms(self, alarms: Sequence[Alarm]) -> None:
        prefix = self._url.path.rstrip("/").removesuffix(_ALERTMANAGER_PATH)
        url = self._url.with_path(prefix + _ALERTMANAGER_PATH, keep_query=True)
        for chunk in batched(alarms, _ALERTS_PER_REQUEST, strict=False):
            now_ms = get_time_ms()
            alerts = [self._payloads.build_alertmanager_alert(alarm, now_ms) for alarm in chunk]
            await self._post(url, alerts)
