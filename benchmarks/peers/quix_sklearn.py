"""Quix Streams, exactly once, with IncrementalPCA.

The model and the rows waiting for it stay in memory. Keeping them in its state store, as real
exactly-once processing would, only makes it slower.
"""

import gc
import sys

from quixstreams import message_context

from benchmarks.peers.quix_application import create_application
from benchmarks.peers.scoring import BATCH, Scorer

bootstrap, source, target, k = sys.argv[1:]
score, rows, record_ids = Scorer(int(k)), [], []


def buffer_row(row):
    context = message_context()
    rows.append(row)
    record_ids.append((context.partition, context.offset))
    if len(rows) < BATCH:
        return ()
    scored = score(rows, record_ids)
    rows.clear()
    record_ids.clear()
    return scored


app = create_application(bootstrap, target)
app.dataframe(app.topic(source)).apply(buffer_row, expand=True).to_topic(app.topic(target))
gc.set_threshold(500_000)
app.run()
