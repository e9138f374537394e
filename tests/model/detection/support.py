from functools import cache
from itertools import islice

import numpy as np

from stream_pca import StreamingPCA
from stream_pca.demo.plant import Plant

ALERT_DEFAULTS = {"detector": "dynamic", "standardize": True, "learn": "normal"}


@cache
def _generate_rows(seed):
    return np.array(list(islice(Plant(seed, fault_at=None).generate_rows(), 9000)))


def make_plant_rows(n_rows, *biases, seed=0):
    """Each bias is (start, stop, feature, size in standard deviations)."""
    rows = _generate_rows(seed)[:n_rows].copy()
    std = _generate_rows(seed).std(axis=0)
    for start, stop, feature, size in biases:
        rows[start:stop, feature] += size * std[feature]
    return rows


def create_model(**options):
    return StreamingPCA(**{"n_components": 3} | ALERT_DEFAULTS | options)


def list_alarms(results, kind):
    """Return (state, row, first feature) for each transition of `kind`."""
    return [
        (
            "updated" if alarm.updated else "raised" if alarm.raised else "cleared",
            alarm.row,
            alarm.features[0].feature if alarm.features else None,
        )
        for alarm in results.alarms
        if alarm.kind == kind
    ]
