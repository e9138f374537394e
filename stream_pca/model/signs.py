"""Sign conventions for eigenvectors, which are defined only up to sign."""

import numpy as np

from stream_pca.model.pca_result import F64


def compute_cosines(vectors: F64, reference: F64) -> F64:
    """Return the cosine between corresponding unit rows, for the rows that both matrices have."""
    cosines: F64 = np.einsum("ij,ij->i", vectors[: len(reference)], reference[: len(vectors)])
    return cosines


def align_signs(vectors: F64, reference: F64) -> F64:
    """Flip each row of `vectors` to point along the corresponding row of `reference`.

    A row with no corresponding row is flipped so that its largest loading is positive.
    """
    signs, unmatched = compute_cosines(vectors, reference), vectors[len(reference) :]
    if len(unmatched):
        largest = unmatched[np.arange(len(unmatched)), np.abs(unmatched).argmax(axis=1)]
        signs = np.append(signs, largest)
    aligned: F64 = vectors * np.copysign(1.0, signs)[:, None]
    return aligned
