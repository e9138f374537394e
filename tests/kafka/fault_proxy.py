"""A TCP proxy on loopback that injects faults into Kafka requests and responses, by API key."""

import asyncio
import contextlib
import random
import struct
import threading
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial

from stream_pca.local_broker.broker import HOST


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    LIST_OFFSETS = 2
    METADATA = 3
    OFFSET_FETCH = 9
    FIND_COORDINATOR = 10
    JOIN_GROUP = 11
    HEARTBEAT = 12
    SYNC_GROUP = 14
    API_VERSIONS = 18
    DELETE_RECORDS = 21
    INIT_PRODUCER_ID = 22
    ADD_PARTITIONS_TO_TXN = 24
    ADD_OFFSETS_TO_TXN = 25
    END_TXN = 26
    TXN_OFFSET_COMMIT = 28


_MAX_TIMED_DELAY_SECONDS = 0.15  # a later request waits for its client's next write instead
TRANSACTION_APIS = (Api.PRODUCE, *(api for api in Api if api >= Api.INIT_PRODUCER_ID))


@dataclass
class Link:
    """One client connection, and its connection to the broker."""

    client: asyncio.StreamWriter
    broker: asyncio.StreamWriter
    pending: dict = field(default_factory=dict)  # requests, by correlation id
    is_silent: bool = False

    def disconnect(self):
        self.client.transport.abort()
        self.broker.transport.abort()


@dataclass
class ProxiedRequest:
    link: Link
    frame: bytes
    response_hook: object = None  # a coroutine function, awaited before the response is forwarded

    @property
    def api_key(self):
        return int.from_bytes(self.frame[4:6])

    @property
    def client_id(self):
        return self.frame[14 : 14 + int.from_bytes(self.frame[12:14])]

    def forward(self):
        self.link.pending[self.frame[8:12]] = self
        self.link.broker.write(self.frame)


async def _read_frame(reader):
    size = await reader.readexactly(4)
    return size + await reader.readexactly(int.from_bytes(size))


class FaultProxy:
    """Proxies a one-broker cluster. `handle_request(request)` decides what happens to each request.

    With `max_end_txn_version=4`, the broker appears to predate transaction version 2.
    """

    def __init__(self, bootstrap, max_end_txn_version=None):
        host, port = bootstrap.rsplit(":", 1)
        self._broker_address = host, int(port)
        self._max_end_txn_version = max_end_txn_version
        self._tasks = set()
        self.links = []
        self.handle_request = self.forward_request

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0))
        self._port = self._server.sockets[0].getsockname()[1]
        self.bootstrap = f"{HOST}:{self._port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        async def shut_down():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def forward_request(self, request):
        request.forward()

    def silence_open_connections(self):
        for link in list(self.links):
            link.is_silent = True

    def spawn(self, coroutine):
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    async def deliver(self, request):
        """Send a request on a connection of its own, and discard the response."""
        reader, writer = await asyncio.open_connection(*self._broker_address)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            writer.write(request.frame)
            await _read_frame(reader)

    async def _serve(self, client_reader, client_writer):
        broker_reader, broker_writer = await asyncio.open_connection(*self._broker_address)
        self.links.append(link := Link(client_writer, broker_writer))
        self.spawn(self._forward_responses(link, broker_reader))
        try:
            with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
                while not client_writer.is_closing():
                    request = ProxiedRequest(link, await _read_frame(client_reader))
                    if not link.is_silent:
                        await self.handle_request(request)
        finally:
            self.links.remove(link)
            link.disconnect()

    async def _forward_responses(self, link, reader):
        with contextlib.suppress(OSError, EOFError):
            while True:
                frame = await _read_frame(reader)
                request = link.pending.pop(frame[4:8])
                if request.response_hook:
                    await request.response_hook()
                if not link.is_silent and not link.client.is_closing():
                    link.client.write(self._rewrite_response(request.api_key, frame))
        if not link.is_silent:
            link.disconnect()

    def _rewrite_response(self, api_key, frame):
        if api_key in (Api.METADATA, Api.FIND_COORDINATOR):
            host, port = self._broker_address
            return frame.replace(*(host.encode() + p.to_bytes(4) for p in (port, self._port)))
        if api_key == Api.API_VERSIONS and self._max_end_txn_version is not None:
            start = frame.index(struct.pack(">hh", Api.END_TXN, 0), 8) + 4
            return frame[:start] + self._max_end_txn_version.to_bytes(2) + frame[start + 2 :]
        return frame


class RandomFaults:
    """Injects the faults that `schedule` draws from a seed, each into the next request of its API.

    The seed fixes the sequence of faults; which request each one hits depends on timing.
    """

    KINDS = (
        "delay request", "delay response", "drop request", "drop response", "late request",
        "duplicate request", "silence request", "silence response",
    )  # fmt: skip
    _WEIGHTS = (2, 2, 2, 2, 6, 4, 0.5, 0.5)

    def __init__(self, proxy, seed, late_duplicates=True):
        self._proxy, self._rng, self._late_duplicates = proxy, random.Random(seed), late_duplicates
        self.scheduled = []
        self.is_enabled = True
        self._withheld = {}  # by client id
        self._delivering_clients = set()
        self.injected = Counter()  # by (kind, API)
        proxy.handle_request = self._handle_request

    def schedule(self, count):
        """Replace the faults that have not yet been injected with `count` new ones."""
        scheduled = []
        for _ in range(count):
            api = self._rng.choice(TRANSACTION_APIS if self._rng.random() < 0.7 else list(Api))
            (kind,) = self._rng.choices(self.KINDS, self._WEIGHTS)
            scheduled.append((api, kind, self._rng.uniform(0.02, 0.4)))
        self.scheduled = scheduled

    async def _deliver_withheld(self, client_id):
        for request in self._withheld.pop(client_id, []):
            await self._proxy.deliver(request)
        self._delivering_clients.discard(client_id)

    async def _interleave_withheld(self, write):
        """Deliver a client's withheld requests between the first and second of its next writes."""
        if write.client_id in self._delivering_clients:
            await asyncio.sleep(0.1)
        elif write.client_id in self._withheld:
            self._delivering_clients.add(write.client_id)
            write.response_hook = partial(self._deliver_withheld, write.client_id)

    async def _handle_request(self, request):
        scheduled = self.scheduled
        fault = next((fault for fault in scheduled if fault[0] == request.api_key), None)
        if fault is None or not self.is_enabled:
            if request.api_key in (Api.PRODUCE, Api.TXN_OFFSET_COMMIT):
                await self._interleave_withheld(request)
            request.forward()
            return
        scheduled.remove(fault)
        (api, kind, delay), link = fault, request.link
        self.injected[kind, api] += 1

        async def deliver_late():
            if delay < _MAX_TIMED_DELAY_SECONDS:
                await asyncio.sleep(delay)
                await self._proxy.deliver(request)
            else:
                # A timer seldom hits the few milliseconds in which a transaction is half written.
                self._withheld.setdefault(request.client_id, []).append(request)
                await asyncio.sleep(4 * delay)
                await self._deliver_withheld(request.client_id)

        async def apply_fault():
            if kind.startswith("delay"):
                await asyncio.sleep(delay)
            elif kind.startswith("silence"):
                link.is_silent = True
            elif kind.startswith(("drop", "late")):
                link.disconnect()

        if kind.endswith("response"):
            request.response_hook = apply_fault
        else:
            await apply_fault()
        if kind == "duplicate request" and not self._late_duplicates:
            await self._proxy.deliver(request)
        elif kind in ("late request", "duplicate request"):
            self._proxy.spawn(deliver_late())
        if not link.is_silent and not link.client.is_closing():
            request.forward()
