"""A bare confluent-kafka loop with IncrementalPCA."""

import sys

import orjson

from benchmarks.peers import loop
from benchmarks.peers.scoring import BATCH, Scorer

score = Scorer(int(sys.argv[4]))


def process_batch(messages):
    rows = [orjson.loads(message.value()) for message in messages]
    return map(orjson.dumps, score(rows, [(m.partition(), m.offset()) for m in messages]))


loop.run_loop(process_batch, BATCH)
