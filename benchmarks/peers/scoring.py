"""scikit-learn on 500 rows at a time, giving the fields that our scores have."""

import numpy as np
import sklearn
from sklearn.decomposition import IncrementalPCA

BATCH = 500

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def build_scores(record_ids, version, scores, t2, spe):
    columns = zip(record_ids, scores.tolist(), t2.tolist(), spe.tolist(), strict=True)
    return [
        {
            "partition": partition,
            "offset": offset,
            "model": "default",
            "version": version,
            "scores": row,
            "t2": t2,
            "spe": spe,
            "outlier": t2 > 50,
        }
        for (partition, offset), row, t2, spe in columns
    ]


class Scorer:
    def __init__(self, k):
        self.model = IncrementalPCA(k)

    def __call__(self, rows, record_ids):
        rows, model = np.array(rows), self.model
        if is_first := not hasattr(model, "components_"):
            model.partial_fit(rows)
        scores, centred = model.transform(rows), rows - model.mean_
        t2 = scores**2 @ (1 / model.explained_variance_)
        spe = np.einsum("ij,ij->i", centred, centred) - np.einsum("ij,ij->i", scores, scores)
        version = int(model.n_samples_seen_)
        if not is_first:
            model.partial_fit(rows)
        return build_scores(record_ids, version, scores, t2, spe)
