"""TF-IDF of the WordNet 3.0 glosses (Princeton University), from Debian's wordnet-base."""

import os
from pathlib import Path

import numpy as np
from scipy.sparse.linalg import LinearOperator, svds
from sklearn.feature_extraction.text import TfidfVectorizer

WORDNET_DIRECTORY = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))


def load_wordnet_tfidf(n_features):
    """Return a CSR matrix of words and word pairs, with the rows sorted by subject."""
    entries = []
    for part_of_speech in "noun", "verb", "adj", "adv":
        path = WORDNET_DIRECTORY / f"data.{part_of_speech}"
        if not path.exists():
            raise SystemExit(f"{path} is missing: apt-get install wordnet-base")
        for line in path.read_text(encoding="utf-8").splitlines():
            if not line.startswith(" "):  # the licence is indented
                entries.append((line.split()[1], line.partition("|")[2]))
    entries.sort(key=lambda entry: entry[0])  # by lexicographer file, such as noun.animal
    vectorizer = TfidfVectorizer(max_features=n_features, ngram_range=(1, 2))
    return vectorizer.fit_transform([gloss for _, gloss in entries]).tocsr()


def compute_exact_variance(rows, k):
    """Return the variance that exact PCA with `k` components captures, by ARPACK."""
    mean = np.asarray(rows.mean(axis=0)).ravel()
    centered = LinearOperator(
        rows.shape,
        matvec=lambda vector: rows @ vector.ravel() - mean @ vector.ravel(),
        rmatvec=lambda vector: rows.T @ vector.ravel() - mean * vector.sum(),
        dtype=np.float64,
    )
    values = svds(centered, k, tol=1e-7, return_singular_vectors=False, random_state=0)
    return np.sum(values**2) / (rows.shape[0] - 1)


def compute_captured_variance(rows, components):
    """Return the variance of `rows` in the span of `components`."""
    basis = np.linalg.qr(np.asarray(components, np.float64).T).Q
    return np.var(rows @ basis, axis=0, ddof=1).sum()
