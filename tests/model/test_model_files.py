"""Stored states and projections: every format loads, and corrupt files are rejected."""

import contextlib
import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import orjson
import pytest
from msgspec.json import decode

from stream_pca import Projection, StreamingPCA
from stream_pca.errors import InvalidInputError, StreamPCAError
from stream_pca.model.model_file import read_model
from stream_pca.model.serialization import state_format, state_format_1
from stream_pca.records.messages import Components
from tests.model import stored_models
from tests.model.samples import assert_close, correlated

ROWS = correlated(120, 4)
MESSAGE = {
    "model": "pump",
    "version": 1200,
    "n_observations": 1000,
    "features": ["temp", "flow"],
    "mean": [1.5, 2.0],
    "scale": [1.0, 2.0],
    "components": [[0.6, 0.8]],
    "explained_variance": [2.5],
    "explained_variance_ratio": [0.93],
    "limits": {"t2": 6.7, "spe": 1.2},
}


@pytest.mark.parametrize("name", stored_models.OPTIONS)
@pytest.mark.parametrize("version", range(1, state_format.VERSION + 1))
def test_fixtures_of_every_format_restore_and_resume(version, name):
    def read_fixture(suffix):
        return stored_models.get_fixture_path(version, name, suffix).read_bytes()

    rows, n_learned = stored_models.ROWS, stored_models.N_LEARNED
    reference = stored_models.fit_model(name)
    expected = np.abs(reference.transform(rows))
    for suffix in "json", "npz":
        assert_close(np.abs(read_model(read_fixture(suffix)).transform(rows)), expected)
    pinned = StreamingPCA.from_bytes(read_fixture("pinned"))
    assert_close(np.abs(pinned.update_many(rows[n_learned:]).scores), expected[n_learned:])
    model = StreamingPCA.from_bytes(read_fixture("state"))
    assert_close(np.abs(model.transform(rows)), expected)
    for each in model, reference:
        each.update_many(rows[n_learned:])
    assert_close(model.get_covariance(), reference.get_covariance())
    assert model.n_samples_seen_ == reference.n_samples_seen_


def test_minimal_components_message_loads_as_projection():
    projection = read_model(json.dumps(MESSAGE | {"from the future": 1}).encode("utf-8-sig"))
    assert (projection.model, projection.version, projection.limits) == ("pump", 1200, (6.7, 1.2))
    assert_close(projection.transform([[2.5, 4]]), [[1.4]])
    assert np.isfinite(projection.transform([[2.5, None]])).all()
    assert json.loads(projection.to_json()).items() >= MESSAGE.items()


def test_projection_serializes_as_components_message():
    projection = StreamingPCA(2, whiten=True, baseline=50).fit(ROWS).snapshot()
    text = orjson.dumps(projection.replace(version=7).to_dict(), option=orjson.OPT_SERIALIZE_NUMPY)
    message = decode(text, type=Components)
    scores = (ROWS - message.mean) / message.scale @ np.transpose(message.components)
    assert_close(scores / np.sqrt(message.explained_variance), projection.transform(ROWS))
    assert (message.version, message.whiten, message.limits.t2) == (7, True, projection.limits.t2)


@pytest.mark.parametrize("n_rows", [1, 2, 120])
@pytest.mark.parametrize("k", [3, 0.9])
def test_npz_file_needs_only_numpy(n_rows, k):
    model = StreamingPCA(k, standardize=True, whiten=True).fit(ROWS[:n_rows])
    data = model.snapshot().to_npz()
    file = dict(np.load(io.BytesIO(data), allow_pickle=False))
    assert_close(ROWS @ file["A"].T + file["b"], model.transform(ROWS))
    assert_close(
        Projection.from_json(read_model(data).to_json()).transform(ROWS), model.transform(ROWS)
    )


@pytest.mark.parametrize(
    "change",
    [
        {"mean": [1, 2, 3]},
        {"mean": [1, None]},
        {"mean": 5},
        {"scale": [1, 0]},
        {"components": [[1, 0], [1]]},
        {"components": [[1, 0]] * 3},
        {"explained_variance": [-1]},
        {"features": ["a"]},
        {"features": ["a", "a"]},
        {"features": "ab"},
        {"n_observations": -1},
        {"version": 10**30},
        {"model": 7},
        {"limits": {"t2": "high"}},
        {"limits": [1, 2]},
        {"whiten": "yes"},
        {"constant_features": [2]},
        {"steps": {"width": 2, "lags": 1}},
        {"steps": {"width": 10**12}},
        {"steps": {"width": 2, "kernel": "rbf"}},
        {"steps": {"width": 2, "kernel": "rbf"}, "kernel_weights": [[[1], [1]]]},
        {"format": 2},
        {"parts": 3},
    ],
    ids=str,
)
def test_malformed_message_is_rejected(change):
    with pytest.raises(StreamPCAError):
        Projection.from_json(json.dumps(MESSAGE | change))


def make_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name + ".npy", content)
    return file.getvalue()


def make_npy_header(descr, shape):
    file = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


@contextlib.contextmanager
def assert_peak_under_10_megabytes():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "make_data",
    [
        lambda: b"",
        lambda: b"a,b\n1,2\n",
        lambda: b"[{}]",
        lambda: b"{}",
        lambda: b'{"a":' * 100_000,
        lambda: b"PK\x03\x04",
        lambda: pickle.dumps(MESSAGE),
        lambda: make_zip(mean=make_npy_header("<f8", (10**12,))),
        lambda: make_zip(mean=make_npy_header("|O", (1,)) + pickle.dumps([1])),
        lambda: make_zip(mean=bytes(30 << 20)),
        lambda: make_zip(mean=make_npy_header("<f8", (0,))),
    ],
)
def test_foreign_files_are_rejected_without_large_allocation(make_data):
    data = make_data()
    with assert_peak_under_10_megabytes(), pytest.raises(StreamPCAError):
        read_model(data)


def test_any_truncation_or_bit_flip_is_detected():
    state = StreamingPCA(2).fit(ROWS).to_bytes()
    for index in range(len(state)):
        for corrupt in (
            state[:index],
            state[:index] + bytes([state[index] ^ 4]) + state[index + 1 :],
        ):
            with pytest.raises(StreamPCAError):
                StreamingPCA.from_bytes(corrupt)


def test_newer_format_error_recommends_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state_format, "VERSION", 99)
        state = StreamingPCA(2).fit(ROWS).to_bytes()
    with pytest.raises(StreamPCAError, match="upgrade"):
        read_model(state)


@pytest.mark.parametrize(
    "change",
    [
        {"width": 4096},
        {"width": 10**15},
        {"width": "4"},
        {"features": [1, 2, 3, 4]},
        {"options": {"window": 10**6}},
        {"options": {"n_components": 10**9}},
        {"options": {"lags": 1000}},
        {"options": {"kernel": "rbf", "kernel_features": 4096}},
        {"options": {"unheard_of": 1}},
        {"options": []},
        {"projection": {}},
    ],
    ids=str,
)
def test_inconsistent_settings_are_rejected_without_large_allocation(change):
    settings, sections = state_format.unpack(StreamingPCA(2).fit(ROWS).to_bytes())
    forged = state_format.pack(json.dumps(json.loads(settings) | change).encode(), sections)
    with assert_peak_under_10_megabytes(), pytest.raises(StreamPCAError):
        read_model(forged)


@pytest.mark.parametrize("name", stored_models.OPTIONS)
def test_every_value_of_a_state_is_validated(name):
    settings, sections = state_format.unpack(stored_models.fit_model(name).to_bytes())
    with pytest.raises(StreamPCAError):
        read_model(state_format.pack(settings, {}))
    for section_name, section in sections.items():
        scalars, arrays = section
        required_keys = scalars.keys() - {"first_outlier_ms", "last_outlier_ms"}
        optional_keys = {"baseline_basis"}
        if section_name == "covariance":  # values added since format 1 default to zero
            optional_keys |= (scalars.keys() | arrays.keys()) - state_format_1.COVARIANCE_NAMES
        required_keys -= optional_keys
        variants = [section._replace(scalars=omit_key(scalars, key)) for key in required_keys]
        for key, array in arrays.items():
            for invalid_array in np.append(array, 0), array.astype("<f4"):
                variants.append(section._replace(arrays=arrays | {key: invalid_array}))
            if key not in optional_keys:
                variants.append(section._replace(arrays=omit_key(arrays, key)))
        for variant in variants:
            with pytest.raises(InvalidInputError):
                read_model(state_format.pack(settings, sections | {section_name: variant}))


def omit_key(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}
