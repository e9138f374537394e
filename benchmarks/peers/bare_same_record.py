"""A bare confluent-kafka loop that writes what the worker does: float64 arithmetic, T² and SPE."""

import sys

import numpy as np
import orjson

from benchmarks.peers import loop

K = int(sys.argv[4])
components = np.linalg.qr(np.random.default_rng(0).normal(size=(768, K))).Q
mean, variances = np.ones(768), 1 / np.arange(1, K + 1)


def process_batch(messages):
    rows = np.frombuffer(b"".join([message.value() for message in messages]), "<f4")
    centred = rows.reshape(len(messages), -1) - mean
    scores = centred @ components
    squares = scores * scores
    t2s = squares @ (1 / variances)
    spes = np.einsum("ij,ij->i", centred, centred) - squares.sum(axis=1)
    headers = []
    for message, t2, spe in zip(messages, t2s.tolist(), spes.tolist(), strict=True):
        statistics = {
            "partition": message.partition(),
            "offset": message.offset(),
            "model": "default",
            "version": 9000,
            "scores": None,
            "t2": t2,
            "spe": spe,
            "outlier": t2 > 53.7 or spe > 3.7,
        }
        headers.append([("stream-pca.score", orjson.dumps(statistics))])
    packed, size = scores.astype("<f4").tobytes(), 4 * K
    return [packed[start : start + size] for start in range(0, len(packed), size)], headers


loop.run_loop(process_batch, 500, with_headers=True)
