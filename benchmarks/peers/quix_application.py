"""The Quix Streams settings that its peers share."""

import tempfile

from quixstreams import Application

from benchmarks.peers.loop import CONSUMER, PRODUCER


def create_application(bootstrap, group):
    return Application(
        bootstrap,
        consumer_group=group,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1,
        state_dir=tempfile.mkdtemp(),
        consumer_extra_config=CONSUMER,
        producer_extra_config=PRODUCER,
        loglevel="WARNING",
    )
