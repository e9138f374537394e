"""The affine map from one version's scores to another's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_pca.errors import InvalidInputError
from stream_pca.model.pca_result import F64
from stream_pca.model.projection import Projection


class VersionMap(NamedTuple):
    """New scores are about `matrix @ old_scores + offset`, before any scaling to unit length."""

    matrix: F64
    offset: F64
    overlap: float  # the fraction of the new scores' variance that lies in the old subspace


def compute_version_map(old: Projection, new: Projection) -> VersionMap:
    """Reconstruct a row from its `old` scores, and project it with `new`.

    For the rows that `old` was fitted to, that is the least-squares estimate of the new scores.
    """
    old.affine()  # raises unless the scores are an affine function of one row
    new_matrix, new_offset = new.affine()
    columns, k = _match_features(old, new), len(old.components)
    # Unit-length scores have lost their length, so assume the root mean square.
    length = np.sqrt(old.score_variances.sum()) if old.unit_length else 1.0
    directions = (old.inverse_transform(length * np.eye(k)) - old.mean)[:, columns]
    basis = np.linalg.qr((directions / new.scale).T).Q
    overlaps = np.square(new.components @ basis).sum(axis=1)
    return VersionMap(
        np.ascontiguousarray(new_matrix @ directions.T),
        new_matrix @ old.mean[columns] + new_offset,
        float(overlaps @ new.score_variances / (new.score_variances.sum() or 1)),
    )


def _match_features(old: Projection, new: Projection) -> NDArray[np.intp]:
    """Return the column of `old` for each feature of `new`."""
    if old.width != new.width:
        raise InvalidInputError(
            f"OLD has {old.width} features and NEW has {new.width}: "
            "give two versions fitted to the same features"
        )
    if not (old.features and new.features):
        return np.arange(new.width)
    index_by_name = {name: index for index, name in enumerate(old.features)}
    if unknown_names := set(new.features) - index_by_name.keys():
        raise InvalidInputError(
            f"OLD lacks the feature {min(unknown_names)!r:.80} of NEW: "
            "give two versions fitted to the same features"
        )
    return np.array([index_by_name[name] for name in new.features])
