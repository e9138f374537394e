"""Model states stored by release 0.1.0 resume with the results that the release gave."""

import numpy as np
import pytest

from stream_pca import StreamingPCA
from tests.model.resume_cases import CASES, resume
from tests.project import ROOT


@pytest.mark.parametrize("rewrite", [False, True], ids=["as-stored", "rewritten"])
@pytest.mark.parametrize("name", CASES)
def test_format_1_state_resumes_like_the_release(name, rewrite):
    with np.load(ROOT / f"tests/fixtures/model-1/resume-{name}.npz") as fixture:
        expected = dict(fixture)
    state = expected.pop("state").tobytes()
    actual = resume(CASES[name], StreamingPCA.from_bytes(state).to_bytes() if rewrite else state)
    assert actual.keys() == expected.keys()
    for key, values in expected.items():  # the tolerance allows for another CPU and BLAS
        np.testing.assert_allclose(actual[key], values, rtol=1e-8, atol=1e-10, err_msg=key)
