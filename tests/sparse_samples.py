"""Sparse rows with topics, as text has, and the batch oracle for a low-rank model."""

import numpy as np
from scipy import sparse


def make_documents(n_rows, n_features, n_topics=6, seed=0):
    """Return a CSR array of word weights, with the rows sorted by topic."""
    rng = np.random.default_rng(seed)
    vocabularies = np.random.default_rng(99).integers(n_features, size=(n_topics, 12))
    topics = np.sort(rng.integers(n_topics, size=n_rows))
    topic_words = vocabularies[topics[:, None], rng.integers(12, size=(n_rows, 6))]
    words = np.hstack([topic_words, rng.integers(n_features, size=(n_rows, 6))])
    weights = rng.uniform(0.5, 1.5, words.shape) * (rng.random(words.shape) < 0.8)
    coordinates = np.arange(n_rows).repeat(words.shape[1]), words.ravel()
    rows = sparse.csr_array((weights.ravel(), coordinates), shape=(n_rows, n_features))
    rows.eliminate_zeros()
    return rows


def shuffle_rows(rows):
    return rows[np.random.default_rng(1).permutation(rows.shape[0])]


def encode_sparse_messages(rows):
    """Return one message for each row, with its indices in descending order."""
    return [
        {
            "size": rows.shape[1],
            "indices": rows.indices[start:stop][::-1].tolist(),
            "values": rows.data[start:stop][::-1].tolist(),
        }
        for start, stop in zip(rows.indptr[:-1], rows.indptr[1:], strict=True)
    ]


def compute_captured_fraction(rows, components):
    """Return the variance along `components`, over that along as many exact components."""
    components = np.asarray(components)
    captured = np.var(rows @ components.T, axis=0).sum()
    if sparse.issparse(rows):
        rows = rows[:, np.unique(rows.indices)]
        mean = rows.mean(axis=0)
        centered = sparse.linalg.aslinearoperator(rows) - sparse.linalg.aslinearoperator(
            np.ones((rows.shape[0], 1))
        ) @ sparse.linalg.aslinearoperator(mean[None])
        values = sparse.linalg.svds(centered, len(components), random_state=0)[1]
    else:
        values = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)[: len(components)]
    return captured / (np.sum(values**2) / rows.shape[0])
