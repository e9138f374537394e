"""Generated input rows and messages."""

import itertools

import numpy as np
import orjson

_DISTINCT_VALUES = 16_000_000


def make_rows(n, d, seed=0):
    """Gaussian rows whose variances fall as 1/i, in a random basis, to six decimals."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(np.random.default_rng(d).normal(size=(d, d))).Q
    return (rng.normal(size=(n, d)) / np.sqrt(np.arange(1, d + 1)) @ basis + 1).round(6)


def encode_json(row):
    return orjson.dumps(row.tolist())


def make_messages(n, d, encode=encode_json):
    """Long streams repeat their rows, so that making them takes less time than measuring."""
    distinct = list(map(encode, make_rows(min(n, 200_000, _DISTINCT_VALUES // d), d)))
    return itertools.islice(itertools.cycle(distinct), n)
