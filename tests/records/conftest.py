import math

import pytest

from stream_pca.records.codec import dispatch


@pytest.fixture
def set_loop_mode(monkeypatch):
    """A function that makes the codec's loops run "interpreted" or "compiled"."""
    monkeypatch.setattr(dispatch, "_MAX_INTERPRETED_RECORDS", math.inf)
    monkeypatch.setattr(dispatch, "_kernels", None)

    def set_mode(mode):
        dispatch._kernels = None
        if mode == "compiled":
            dispatch.load_kernels()

    return set_mode


@pytest.fixture(params=["interpreted", "compiled"])
def loop_mode(request, set_loop_mode):
    set_loop_mode(request.param)
