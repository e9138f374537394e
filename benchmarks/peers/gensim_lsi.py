"""Fits gensim's LSI to a sparse matrix. It runs as a script, so that it can use another Python.

Arguments: the .npz input, k, and the .npy output for the components. Prints the seconds taken.
"""

import sys
import time

import numpy as np
import scipy.sparse
from gensim.matutils import Sparse2Corpus
from gensim.models import LsiModel

rows, k = scipy.sparse.load_npz(sys.argv[1]), int(sys.argv[2])
corpus = list(Sparse2Corpus(scipy.sparse.csr_matrix(rows), documents_columns=False))
vocabulary = {index: str(index) for index in range(rows.shape[1])}
started = time.perf_counter()
model = LsiModel(corpus, num_topics=k, id2word=vocabulary, random_seed=0)
print(time.perf_counter() - started)
np.save(sys.argv[3], model.projection.u.T)
