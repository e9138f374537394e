"""Fails if Faust or aiokafka removes a method that an adapter overrides.

Private names that the adapters only call need no test here: every worker test exercises them.
"""

import inspect
import subprocess
import sys

import aiokafka.consumer.fetcher
import pytest

from stream_pca.kafka.adapters import connections, consumers, faust_transport, producers

EXPECTED_OVERRIDES = {
    faust_transport._Thread: "_create_worker_consumer verify_event_path _fetch_records",
    faust_transport._Consumer: "_new_consumer_thread _to_message _wait_next_records perform_seek "
    "resume_partitions stop_flow",
    faust_transport._Producer: "_settings_auth _new_producer",
    faust_transport._Transport: "Consumer Producer",
    faust_transport._Tables: "on_start",
    faust_transport.BatchApp: "_new_transport _new_producer_transport _create_directories "
    "on_rebalance_end",
    consumers._Fetcher: "_get_actions_per_node",
    connections._Connection: "connect _handle_frame",
    connections.ResilientClient: "bootstrap close get_random_node send _metadata_update _get_conn",
    connections._TransactionManager: "increment_sequence_number",
    producers._ApiVersionsRequestV3: "parse_response_header",
}


@pytest.mark.parametrize("subclass", EXPECTED_OVERRIDES)
def test_overrides_match_their_base_methods(subclass):
    (base,) = subclass.__bases__
    for name in EXPECTED_OVERRIDES[subclass].split():
        original, override = getattr(base, name), vars(subclass)[name]
        if inspect.isfunction(override):
            assert inspect.iscoroutinefunction(override) == inspect.iscoroutinefunction(original)
            parameters, original_parameters = (
                inspect.signature(function).parameters.keys() - {"no_hint"}
                for function in (override, original)
            )
            assert len(parameters) == len(original_parameters), name


def test_fetcher_reads_the_limits_that_the_adapter_sets():
    source = inspect.getsource(aiokafka.consumer.fetcher)
    for usage in "_fetch_max_wait_ms,", "_max_partition_fetch_bytes)", "_fetch_max_bytes,":
        assert f"self.{usage}" in source


def test_importing_the_adapters_does_not_patch_aiokafka():
    script = """
import sys, aiokafka, aiokafka.admin
def list_globals():
    names = [name for name in sys.modules if name.startswith("aiokafka")]
    return {(name, k): id(v) for name in names for k, v in vars(sys.modules[name]).items()}
before = list_globals()
import stream_pca.kafka.operations.model_reader, stream_pca.kafka.adapters.producers
assert before.items() <= list_globals().items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
