"""Quix Streams, exactly once: a tumbling window that pivots each key's readings into a row.

It neither holds values across windows nor runs PCA, so it does less than the worker.
"""

import gc
import sys

from quixstreams.dataframe.windows import Reduce

from benchmarks.peers.quix_application import create_application

bootstrap, source, target, interval_ms = sys.argv[1:]


def add_reading(row, reading):
    row[reading["tag"]] = reading["value"]
    return row


app = create_application(bootstrap, target)
readings = app.dataframe(app.topic(source, timestamp_extractor=lambda reading, *_: reading["ts"]))
windows = readings.tumbling_window(int(interval_ms), grace_ms=int(interval_ms))
pivot = Reduce(add_reading, lambda reading: add_reading({}, reading))
windows.agg(row=pivot).final().to_topic(app.topic(target))
gc.set_threshold(500_000)
app.run()
