"""Seeded tag streams, and pandas' rows of them."""

import numpy as np
import pandas as pd

from tests.batch_pca import make_correlated_rows

START_MS = 1_700_000_000_000
TAGS = ("flow", "level", "pressure", "temp")


def make_readings(seed, n_seconds=60, machines=("m0",), jitter_ms=0, bad_fraction=0.0):
    """Return readings by exception, in an order of arrival that is up to `jitter_ms` late.

    Every tag has a good reading in the first second, and the times are distinct.
    """
    rng, readings = np.random.default_rng(seed), []
    for machine in machines:
        for tick, row in enumerate(
            make_correlated_rows(2 * n_seconds, len(TAGS), rng.integers(999))
        ):
            for index, tag in enumerate(TAGS):
                if tick == 0 or rng.random() < (0.2 if index else 0.6):
                    is_bad = tick > 1 and rng.random() < bad_fraction
                    time_ms = START_MS + 500 * tick + 100 * index + int(rng.integers(100))
                    reading = {"machine": machine, "tag": tag, "ts": time_ms, "value": row[index]}
                    readings.append(
                        reading | {"value": float(row[index]), "quality": 0 if is_bad else 192}
                    )
    return sorted(readings, key=lambda reading: reading["ts"] + rng.integers(jitter_ms + 1))


def pivot_readings(readings, aggregate="last", max_age=None, interval_ms=1000):
    """Return one machine's rows, indexed by the start of their intervals."""
    frame = pd.DataFrame(readings).sort_values("ts")
    frame["time"] = frame.ts // interval_ms * interval_ms
    is_good = frame.quality == 192
    values = frame[is_good].pivot_table("value", "time", "tag", aggfunc=aggregate)
    ends_bad = frame.assign(bad=1.0 - is_good).pivot_table("bad", "time", "tag", aggfunc="last")
    values = values.reindex_like(ends_bad).mask(ends_bad == 1, np.inf)
    every_interval = range(values.index[0], values.index[-1] + 1, interval_ms)
    filled = values.reindex(every_interval).ffill(limit=max_age).loc[values.index]
    return filled.replace(np.inf, np.nan)
