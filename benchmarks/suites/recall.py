"""Cosine recall@10 of compressed public embeddings, beside faiss."""

import faiss
import numpy as np

from benchmarks.measurement import print_table
from stream_pca import StreamingPCA
from stream_pca.model.compression.recall import RecallEvaluator
from stream_pca.model.serialization.score_encoding import quantize_scores
from tests.shared_data import ROOT


def compress_with_faiss(indexed, queries, k):
    pca = faiss.PCAMatrix(indexed.shape[1], k)
    pca.train(indexed)
    scores, query_scores = pca.apply(indexed), pca.apply(queries)
    faiss.normalize_L2(scores)
    quantizer = faiss.ScalarQuantizer(k, faiss.ScalarQuantizer.QT_8bit)
    quantizer.train(scores)
    yield scores, query_scores
    yield quantizer.decode(quantizer.compute_codes(scores)), query_scores


def compress_with_stream_pca(indexed, queries, k):
    for center in True, False:
        model = StreamingPCA(k, center=center).fit(indexed)
        projection = model.snapshot().replace(unit_length=True)
        scores = [projection.transform(rows) for rows in (indexed, queries)]
        yield scores
        yield [quantize_scores(matrix, projection.int8_scale) for matrix in scores]


def generate_rows():
    vectors = np.random.default_rng(0).permutation(np.load(ROOT / "embeddings/glosses.npy"))
    queries, indexed = np.split(vectors.astype(np.float32), [600])
    evaluator = RecallEvaluator(indexed, queries)
    for k in 32, 64, 128, 192, 256:
        pairs = (
            *compress_with_faiss(indexed, queries, k),
            *compress_with_stream_pca(indexed, queries, k),
        )
        yield k, *(f"{evaluator.compute_recall(*pair):.3f}" for pair in pairs)


def run_suite(_harness):
    header = "k", "faiss", "faiss SQ8", "Centred", "Centred int8", "Uncentred", "Uncentred int8"
    print_table("Recall@10 of 600 queries among 2,400 MiniLM vectors", header, generate_rows())
