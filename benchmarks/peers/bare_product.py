"""A bare confluent-kafka loop with one float32 matrix product: bytes in, bytes out."""

import sys

import numpy as np

from benchmarks.peers import loop

K, ROWS = map(int, sys.argv[4:6])
A = np.random.default_rng(0).normal(size=(768, K)).astype("f4")
b = A[0].copy()


def process_batch(messages):
    rows = np.frombuffer(b"".join([message.value() for message in messages]), "<f4")
    packed, size = (rows.reshape(-1, len(A)) @ A + b).tobytes(), b.nbytes
    return [packed[start : start + size] for start in range(0, len(packed), size)]


loop.run_loop(process_batch, 512 // ROWS, rows_in_message=ROWS)
