"""A stored `ModelTable` value loads completely."""

import faust
import numpy as np

from stream_pca import ModelTable, StreamingPCA
from tests.model.stored_models import N_LEARNED, fit_model
from tests.project import ROOT


def test_version_1_value():
    models = ModelTable(faust.App("format", web_enabled=False), "m", StreamingPCA, partitions=1)
    models.table.data[b"0:pump"] = (ROOT / "tests/fixtures/model-table-1.bin").read_bytes()
    cached = models._load_model(b"0:pump")
    assert cached.next_offset == cached.model.n_samples_seen_ == N_LEARNED
    expected = fit_model("plain").explained_variance_
    np.testing.assert_allclose(cached.model.explained_variance_, expected)
