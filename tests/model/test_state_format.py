"""Model state format 2 stores values by name, and format 1 migrates to it."""

import json
import struct
import zlib

import numpy as np
import pytest

from stream_pca import StreamingPCA
from stream_pca.errors import InvalidInputError
from stream_pca.model.backends.covariance import stored_state
from stream_pca.model.serialization import state_format
from stream_pca.model.serialization.named_state import NamedState
from tests.model import stored_models


def read_fixture(version):
    return stored_models.get_fixture_path(version, "plain", "state").read_bytes()


def restore(settings, sections):
    return StreamingPCA.from_bytes(state_format.pack(settings, sections))


def test_order_of_names_does_not_matter():
    settings, sections = state_format.unpack(read_fixture(2))
    reordered = {
        name: NamedState(dict(reversed(scalars.items())), dict(reversed(arrays.items())))
        for name, (scalars, arrays) in reversed(sections.items())
    }
    assert restore(settings, reordered).to_bytes() == restore(settings, sections).to_bytes()


def test_values_added_after_a_state_was_written_are_zero(monkeypatch):
    settings, sections = state_format.unpack(read_fixture(2))
    scalars, arrays = sections["covariance"]
    assert scalars.pop("resync_tokens") > 0 and arrays.pop("resync_variance").any()
    added_names = {"resync_tokens", "resync_variance"}
    monkeypatch.setattr(stored_state, "_REQUIRED", stored_state._REQUIRED - added_names)
    scalars, arrays = state_format.unpack(restore(settings, sections).to_bytes())[1]["covariance"]
    assert scalars["resync_tokens"] == 0 and not arrays["resync_variance"].any()


@pytest.mark.parametrize(
    ("section", "scalars", "arrays", "message"),
    [
        ("covariance", {"weight_squares": 0.0}, {}, "field weight_squares must be > 0, got 0.0"),
        ("covariance", {"n_tracked": 9}, {}, "field n_tracked must be in [1, 3], got 9"),
        ("covariance", {"n_learned": 1.5}, {}, "field n_learned must be of type int, got 1.5"),
        ("covariance", {}, {"mean": np.zeros(2)}, "array mean must be of shape (3,), got (2,)"),
        ("alarm.fault", {"outlier_run": -1}, {}, "field outlier_run must be >= 0, got -1"),
        ("covariance", {"added": 1}, {}, "unknown field 'added': upgrade"),
        ("covariance", {}, {"added": np.zeros(1)}, "unknown array 'added': upgrade"),
        ("added", {}, {}, "unknown section 'added': upgrade"),
    ],
)
def test_error_names_the_field_and_value(section, scalars, arrays, message):
    settings, sections = state_format.unpack(read_fixture(2))
    original = sections.get(section, NamedState({}, {}))
    sections[section] = NamedState(original.scalars | scalars, original.arrays | arrays)
    with pytest.raises(InvalidInputError) as error:
        restore(settings, sections)
    assert message in str(error.value)


def test_migration_gives_the_values_of_a_format_2_state():
    migrated, expected = (state_format.unpack(read_fixture(version))[1] for version in (1, 2))
    assert migrated.keys() == expected.keys()
    for name, (scalars, arrays) in expected.items():
        assert migrated[name].scalars == pytest.approx(scalars)
        assert migrated[name].arrays.keys() == arrays.keys()
        for key, array in arrays.items():
            np.testing.assert_allclose(migrated[name].arrays[key], array, atol=1e-9, err_msg=key)


@pytest.mark.parametrize("value", [-2, 31, 2**40])
@pytest.mark.parametrize("word_index", [0, 1, 2, 4, 5, 6, 7, 8, 9])  # the sizes of stored regions
def test_format_1_with_a_corrupt_size_is_rejected(word_index, value):
    body = bytearray(read_fixture(1)[:-4])
    settings_size, table_size = struct.unpack_from("<II", body, 12)
    table_start = 20 + settings_size
    assert json.loads(body[table_start : table_start + table_size])[0][0] == "core"
    struct.pack_into("<q", body, table_start + table_size + 8 * word_index, value)
    with pytest.raises(InvalidInputError, match="invalid model state"):
        StreamingPCA.from_bytes(bytes(body) + struct.pack("<I", zlib.crc32(body)))
