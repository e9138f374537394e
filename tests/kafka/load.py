"""Continuous input for the fault tests."""

import threading
from contextlib import contextmanager

from tests.batch_pca import make_correlated_rows

WORKER_OPTIONS = ("-k", 3, "--journal-partitions", 2)


@contextmanager
def produce_in_background(pipeline, rows_per_batch=100, max_batches=3000):
    """Send a batch of rows every 0.1 s while the block runs."""
    stop_event = threading.Event()

    def produce_rows():
        for seed in range(max_batches):
            pipeline.send(make_correlated_rows(rows_per_batch, 8, seed))
            if stop_event.wait(0.1):
                return

    thread = threading.Thread(target=produce_rows)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def wait_for_new_score(pipeline):
    """Wait until a row that has not yet been sent is scored."""
    pipeline.read_records("scores", len(pipeline.rows) + 1)
