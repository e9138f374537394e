import json

import numpy as np
import pytest

from stream_pca.decoding.decoder import Decoder
from stream_pca.decoding.options import InputOptions
from stream_pca.decoding.user_function import UserFunction
from stream_pca.errors import InvalidOptionsError
from stream_pca.model.inputs.feature_selection import NON_NUMERIC


def double_positive_rows(rows):
    rows *= 2
    if (rows < 0).any():
        raise ValueError("negative reading")
    return rows


def compute_ratio(rows, features):
    return {
        "ratio": rows[:, features.index("a")] / rows[:, features.index("b")],
        "one": np.ones(len(rows)),
    }


def drop_rows(rows):
    return rows[:0]


def apply_function(name, documents, missing=()):
    values = [json.dumps(document).encode() for document in documents]
    decoded = Decoder(InputOptions()).decode(values, [None] * len(values))
    return UserFunction(f"{__name__}:{name}").apply(decoded, missing)


def test_only_failing_rows_are_rejected():
    documents = [[1, 2], [3, -4], [[5, 6], [-1, 0], [7, -999]], "text", [1, 2, 3], [8, 9]]
    rows = apply_function("double_positive_rows", documents, missing=(-999.0,))
    np.testing.assert_array_equal(rows.values, [2, 4, 10, 12, 14, np.nan, 2, 4, 6, 16, 18])
    assert rows.message_indices.tolist() == [0, 2, 2, 4, 5]
    assert [rows.schemas[code] for code in rows.schema_codes] == [2, 2, 2, 3, 2]
    failures = sorted(failure for failure in rows.failures if failure.kind == "preprocess-failed")
    assert [failure[:2] for failure in failures] == [(1, -1), (2, 1)] and len(rows.failures) == 3
    assert "ValueError: negative reading" in failures[0].cause


def test_names_are_passed_and_returned():
    rows = apply_function("compute_ratio", [{"a": 1, "b": 2}, {"b": 2, "a": 6}, {"c": 1, "d": 1}])
    assert rows.schemas == [("ratio", "one")] and rows.values.tolist() == [0.5, 1, 3, 1]
    assert [failure.message_index for failure in rows.failures] == [2]


def test_text_field_remains_text():
    rows = apply_function("double_positive_rows", [{"a": 1, "b": 2, "note": "ok"}])
    row = dict(zip(rows.schemas[0], rows.values, strict=True))
    assert row == {"a": 2, "b": 4, "note": NON_NUMERIC}


def test_wrong_shape_is_a_failure_of_each_row():
    rows = apply_function("drop_rows", [[1, 2], [3, 4]])
    assert (
        not len(rows) and ["shape (1, n_features)" in f.cause for f in rows.failures] == [True] * 2
    )


@pytest.mark.parametrize("name", ["absent_module:f", "math:absent", "math:pi"])
def test_invalid_name_is_an_options_error(name):
    with pytest.raises(InvalidOptionsError, match=name):
        UserFunction(name)
