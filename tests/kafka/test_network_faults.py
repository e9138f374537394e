"""Exactly-once processing when requests and responses are late, duplicated or lost."""

import asyncio
import contextlib
import os
import urllib.error
import urllib.request

import numpy as np
import pandas
import pytest

from stream_pca import StreamingPCA
from stream_pca.local_broker.broker import HOST, find_free_ports
from tests import kafka_client as kafka
from tests.batch_pca import make_correlated_rows
from tests.kafka.fault_campaign import run_fault_campaign
from tests.kafka.fault_injection_worker import PROGRAM
from tests.kafka.fault_proxy import Api, FaultProxy
from tests.kafka.load import WORKER_OPTIONS
from tests.pipelines import PipelineFixture
from tests.processes import run_cli


class LateEndTxn:
    """Delivers an EndTxn during the next transaction of its transactional id.

    It arrives after the request `after` (the outputs or the offsets) and before the other one.
    Its connection is dropped, unless `is_duplicate` also lets the original through.
    """

    def __init__(self, proxy, transactional_id, after, *, is_duplicate=False):
        self._proxy, self._id, self._after = proxy, transactional_id.encode(), after
        self._is_duplicate, self._withheld = is_duplicate, None
        self.delivered = asyncio.Event()
        proxy.handle_request = self._handle_request

    async def _handle_request(self, request):
        if self._id in request.frame[:300] and not self.delivered.is_set():
            if self._withheld is None and request.api_key == Api.END_TXN:
                self._withheld = request
                if not self._is_duplicate:
                    request.link.disconnect()
                    return
            elif self._withheld and request.api_key == self._after:
                request.response_hook = self._deliver
            elif self._withheld and request.api_key in (Api.PRODUCE, Api.TXN_OFFSET_COMMIT):
                # A new producer's FindCoordinator can be queued behind this request.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.delivered.wait(), 1)
        request.forward()

    async def _deliver(self):
        await self._proxy.deliver(self._withheld)
        self.delivered.set()


def drop_end_txn(proxy, *, is_applied):
    """Drop the connection at the next EndTxn, after or before the broker receives it."""
    dropped_requests = []

    async def handle_request(request):
        if request.api_key != Api.END_TXN or dropped_requests:
            request.forward()
            return
        dropped_requests.append(request)
        if is_applied:
            await proxy.deliver(request)
        request.link.disconnect()

    proxy.handle_request = handle_request
    return dropped_requests


@pytest.mark.parametrize("transaction_version", [1, 2])
def test_late_end_txn_does_not_commit_part_of_a_transaction(bootstrap, topic, transaction_version):
    pipeline, is_duplicate = PipelineFixture(bootstrap, topic), transaction_version == 2
    with (
        FaultProxy(bootstrap, None if transaction_version == 2 else 4) as proxy,
        pipeline.run_worker(*WORKER_OPTIONS, "-b", proxy.bootstrap),
    ):
        for after in Api.PRODUCE, Api.TXN_OFFSET_COMMIT:
            fault = LateEndTxn(proxy, f"{pipeline.name}.route.0", after, is_duplicate=is_duplicate)
            for _ in range(2):
                pipeline.send(make_correlated_rows(100, 8, len(pipeline.rows)))
                pipeline.read_records("scores", len(pipeline.rows))
            assert fault.delivered.is_set()
        pipeline.send(make_correlated_rows(100, 8, len(pipeline.rows)))
        pipeline.assert_exactly_once()


def test_model_command_and_replay_apply_once_when_end_txn_is_lost(bootstrap, topic, tmp_path):
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(5000, 8)
    pipeline.send(rows)
    with FaultProxy(bootstrap, max_end_txn_version=4) as proxy:

        def run_through_proxy(*words, name=None):
            result = run_cli(*words, *pipeline.get_cli_arguments(name), "-b", proxy.bootstrap)
            assert result.returncode == 0, result.stderr
            return result.stdout

        with pipeline.run_worker(*WORKER_OPTIONS):
            for reply_count, action, is_applied in (1, "freeze", True), (2, "resume", False):
                dropped_requests = drop_end_txn(proxy, is_applied=is_applied)
                run_through_proxy("model", action)
                assert dropped_requests
                assert len(pipeline.read_records("replies")) == reply_count

        name = f"{topic}.replay"
        fault = LateEndTxn(proxy, f"{name}.replay", Api.PRODUCE)
        assert "5,000 scores" in run_through_proxy("replay", "-k", 3, name=name)
        assert fault.delivered.is_set()
        pipeline.assert_exactly_once(name=name)

        dropped_requests, path = drop_end_txn(proxy, is_applied=True), tmp_path / "scores.csv"
        run_through_proxy("replay", "-k", 3, "--scores", path, name=f"{topic}.file")
    assert dropped_requests
    expected = StreamingPCA(n_components=3).update_many(rows).scores
    np.testing.assert_allclose(pandas.read_csv(path)[["pc1", "pc2", "pc3"]], expected, atol=1e-9)


def test_stalled_worker_reports_it_and_recovers_from_silent_connections(bootstrap, topic):
    pipeline, (port,) = PipelineFixture(bootstrap, topic), find_free_ports(1)

    def get_page(path):
        try:
            response = urllib.request.urlopen(f"http://{HOST}:{port}/{path}")
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def get_metric(name):
        lines = get_page("metrics")[1].splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(name))

    async def drop_produce(request):
        request.link.disconnect() if request.api_key == Api.PRODUCE else request.forward()

    env = {"SILENCE_TIMEOUT_SECONDS": 2, "MAX_STALL_SECONDS": 4}
    with FaultProxy(bootstrap) as proxy:
        options = *WORKER_OPTIONS, "-b", proxy.bootstrap, "--http", f"{HOST}:{port}"
        with pipeline.run_worker(*options, program=PROGRAM, env=env):
            proxy.handle_request = drop_produce
            pipeline.send(make_correlated_rows(100, 8))
            kafka.wait_until(lambda: get_metric('stream_pca_lag_messages{stage="route"}') == 100)
            kafka.wait_until(lambda: get_page("healthz")[0] == 503)
            assert get_metric("stream_pca_stalled_seconds") > 4
            proxy.handle_request = proxy.forward_request
            pipeline.read_records("scores", 100)
            proxy.silence_open_connections()
            pipeline.send(make_correlated_rows(100, 8, seed=1))
            pipeline.assert_exactly_once()
            kafka.wait_until(lambda: get_page("healthz") == (200, "ok\n"))


def test_random_network_faults_with_kills(bootstrap, topic):
    pipeline, seed = PipelineFixture(bootstrap, topic, 2), int(os.environ.get("FAULT_SEED", 0))
    counts, _, _ = run_fault_campaign(pipeline, seed, 30, worker_count=1, transaction_version=2)
    assert counts["kill"] and counts["late request"]
