"""`fit` on files with the layouts of real exports: the right model, or an error with the remedy."""

import base64
import io
import json
import logging
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.cli.test_fit import invoke_fit, run_fit
from tests.files.file_samples import NAMES, X, format_csv, prepend_column, replace_line, save_file
from tests.files.test_file_formats import OBJECTS, encode_npy, encode_parquet, format_json_lines
from tests.shared_data import get_shared_file

CSV, BARE = format_csv(), format_csv(names=())
DAYS = [datetime(2000, 12, 1) + timedelta(days=day) for day in range(40)]
ISO_DATES = [f"{day:%Y-%m-%d}" for day in DAYS]
DATED = prepend_column(CSV, ["date", *ISO_DATES])
WORDS = prepend_column(format_csv(names=(), delimiter=" "), [f"w{n}" for n in range(40)], " ")
SAMPLES = prepend_column(BARE, [f"mix {n}" for n in range(40)])
PRICES = np.abs(X) + 1
READINGS = [
    {"ts": ISO_DATES[index], "tag": name, "value": value, "quality": 192}
    for index, row in enumerate(OBJECTS)
    for name, value in row.items()
]


@pytest.fixture(autouse=True)
def change_directory(monkeypatch, tmp_path, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)


def encode_workbook(**rows_by_sheet):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def format_vectors(encode, **columns):
    return pd.DataFrame({"doc": "d", **columns, "embedding": map(encode, X)}).to_csv(index=False)


def encode_base64(row):
    return base64.b64encode(row.astype("<f8").tobytes()).decode()


def fit_variances(tmp_path, content, flags=""):
    save_file(tmp_path, content, "data")
    message = json.loads(run_fit(f"data -k 3 --json {flags}"))
    return message["n_observations"], message["explained_variance"]


def assert_is_pca_of(actual, rows):
    assert actual[0] == len(rows)
    np.testing.assert_allclose(actual[1], np.linalg.eigvalsh(np.cov(rows.T))[:-4:-1], rtol=1e-8)


SHEET = [[], [None, "Boiler 3"], [], [None, "date", *NAMES]]
SHEET += [[None, day, *row] for day, row in zip(DAYS, X.tolist(), strict=True)]
TOKENS = np.random.default_rng(1).integers(1, 10**5, 40)
SPARSE = [{"size": 4, "indices": [3, 2, 1, 0], "values": row[::-1]} for row in X.tolist()]
READABLE = {
    "sensor names": format_csv(names=("T", "AT", "NO", "KEY")),
    "counter": prepend_column(CSV, ["sno", *range(1, 41)]),
    "elapsed time": prepend_column(CSV, ["Zeit [min]", *range(0, 200, 5)]),
    "flags": prepend_column(CSV, ["anomaly", *[0.0] * 30, *[1.0] * 10]),
    "unit and cycle": prepend_column(BARE, [f"{n // 20 + 1},{n % 20 + 1}" for n in range(40)]),
    "counter in npy": encode_npy(np.column_stack([np.arange(40), X])),
    "counter in Parquet": encode_parquet(pd.DataFrame(OBJECTS).assign(n=range(40))),
    "counter in JSON": format_json_lines({"n": n, **row} for n, row in enumerate(OBJECTS)),
    "wavelength header": "Variety,1100,1102,1104,1106\n" + SAMPLES,
    "vector as JSON": format_vectors(lambda row: json.dumps(row.tolist()), tokens=TOKENS),
    "vector alone": format_vectors(lambda row: json.dumps(row.tolist())),
    "vector from NumPy": format_vectors(str, tokens=TOKENS),
    "sparse JSON": format_json_lines({"features": row} for row in SPARSE),
    "sparse Parquet": encode_parquet({"features": SPARSE, "label": TOKENS % 2}),
    "API responses": format_json_lines(
        {"data": [{"embedding": row} for row in rows], "usage": {"total_tokens": 9}}
        for rows in X.reshape(8, 5, 4).tolist()
    ),
    "workbook": encode_workbook(notes=[["Draft"]], readings=SHEET),
}


@pytest.mark.parametrize("case", READABLE)
def test_default_options_give_the_right_model(tmp_path, case):
    assert_is_pca_of(fit_variances(tmp_path, READABLE[case]), X)


TWO_TABLES = CSV + "\nYearly figures\n" + format_csv(X[:2])
NEEDS_OPTION = {
    "two numeric headers": (
        "nm,10000,8000,6250,5000\ncm-1,1000,1250,1600,2000\n" + SAMPLES,
        "--first-data-line 3",
    ),
    "transformation codes": (
        DATED.replace("\n", "\nTransform:,5,5,2,1\n", 1),
        "--first-data-line 3",
    ),
    "two-level header": (
        "Price,Close,Close,High,High\nTicker,A,B,A,B\nDate,,,,\n" + prepend_column(BARE, ISO_DATES),
        "--header-rows 2 --first-data-line 4",
    ),
    "data logger": (
        "TOA5,Site,CR1000,Std,CPU,Min\n" + CSV.replace("\n", "\nC,l/s,cm,kW\nAvg,Avg,Avg,Avg\n", 1),
        "--header-line 2",
    ),
    "two tables": (TWO_TABLES, "--last-data-line 41"),
    "totals": (format_csv([*X, X.sum(axis=0).round(2)]), "--last-data-line 41"),
    "word2vec": ("40 4\n" + WORDS, "--first-data-line 2"),
    "quote as a word": (WORDS.replace("w9 ", '" '), "--no-quoting"),
    "two quotes as words": (WORDS.replace("w9 ", '" ').replace("w19 ", '" '), "--no-quoting"),
    "two sheets": (encode_workbook(totals=[[1, 2]], readings=SHEET), "--sheet readings"),
    "vector next to scalars": (
        format_vectors(str, tokens=TOKENS).replace("embedding", "spectrum"),
        "--fields spectrum",
    ),
}


@pytest.mark.parametrize("case", NEEDS_OPTION)
def test_error_names_the_option_that_gives_the_right_model(tmp_path, case):
    content, flags = NEEDS_OPTION[case]
    save_file(tmp_path, content, "data")
    result = invoke_fit("data")
    assert result.exit_code == 1
    assert all(flag in result.stderr for flag in flags.split() if flag.startswith("--"))
    assert_is_pca_of(fit_variances(tmp_path, content, flags), X)


def test_packed_vectors(tmp_path):
    for content in (
        format_vectors(encode_base64),
        encode_parquet({"embedding": [row.tobytes() for row in X], "tokens": TOKENS}),
    ):
        assert_is_pca_of(fit_variances(tmp_path, content, "--vector-type float64"), X)
    halves = X.astype(np.float16)
    for content in encode_npy(halves), encode_parquet({"v": list(halves)}):
        assert_is_pca_of(fit_variances(tmp_path, content), halves.astype(float))
    upper_halves = np.ascontiguousarray(X.astype("<f4").view("<u2")[:, 1::2])
    actual = fit_variances(tmp_path, encode_npy(upper_halves.view("V2")), "--vector-type bfloat16")
    assert_is_pca_of(actual, (upper_halves.astype("<u4") << 16).view("<f4").astype(float))


@pytest.mark.parametrize("marker", [".", "?", "Bad", "-999.9"])
def test_missing_marker_equals_an_empty_cell(tmp_path, marker):
    for text, line_number in (CSV, 2), (BARE, 1), (CSV, 30):
        expected = fit_variances(tmp_path, replace_line(text, line_number, "0.5,,99,3000"))
        content = replace_line(text, line_number, f"0.5,{marker},99,3000")
        assert fit_variances(tmp_path, content, f"--missing={marker}") == expected


def test_missing_marker_matches_float32(tmp_path):
    rows = X.astype(np.float32)
    rows[20, 1] = np.nan
    actual = fit_variances(
        tmp_path, encode_npy(np.nan_to_num(rows, nan=-999.9)), "--missing=-999.9"
    )
    assert actual == fit_variances(tmp_path, encode_npy(rows))


@pytest.mark.parametrize("cells", [",,,", "1.5,-200,-200,-200"])
def test_empty_row_is_skipped_counted_and_bridged(tmp_path, caplog, cells):
    content = prepend_column(replace_line(format_csv(PRICES), 21, cells), ["date", *ISO_DATES])
    actual = fit_variances(tmp_path, content, "--missing=-200 --log-returns --scores out.csv")
    assert_is_pca_of(actual, np.diff(np.log(np.delete(PRICES, 19, axis=0)), axis=0))
    assert "1 of 40 rows are empty or mostly missing (the first is line 21)" in caplog.text
    assert np.flatnonzero(pd.read_csv("out.csv")["pc1"].isna()).tolist() == [0, 19]


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y %H:%M:%S"])
@pytest.mark.parametrize("flags", ["", "--time-field date"])
def test_newest_first_file_is_read_in_time_order(tmp_path, date_format, flags):
    dates = [day.strftime(date_format) for day in DAYS]
    content = prepend_column(format_csv(PRICES[::-1]), ["date", *dates[::-1]])
    actual = fit_variances(tmp_path, content, f"--log-returns --window 15 --scores s.csv {flags}")
    assert_is_pca_of(actual, np.diff(np.log(PRICES), axis=0)[-15:])
    assert list(pd.read_csv("s.csv")["date"]) == dates


@pytest.mark.parametrize(
    ("name", "start"), [("ts", 1_700_000_000), ("date", 45_000), ("x", 2 * 10**9)]
)
def test_newest_first_numeric_times_are_detected(tmp_path, name, start):
    content = prepend_column(format_csv(X[::-1]), [name, *range(start, start - 40, -1)])
    assert_is_pca_of(fit_variances(tmp_path, content, "--window 15"), X[-15:])


def test_time_field_sorts_shuffled_rows(tmp_path):
    frame = pd.DataFrame(OBJECTS).assign(seen=DAYS).sample(frac=1, random_state=0)
    flags = "--difference --time-field seen --scores s.parquet"
    assert_is_pca_of(fit_variances(tmp_path, frame.to_parquet(), flags), np.diff(X, axis=0))
    assert list(pd.read_parquet("s.parquet")["seen"]) == DAYS


def test_ambiguous_date_order_needs_an_option(tmp_path):
    dates = [f"{month % 12 + 1}/1/{1990 + month // 12}" for month in range(40)]
    content, flags = prepend_column(CSV, ["date", *dates]), "--half-life 90d --time-field date"
    save_file(tmp_path, content, "data")
    assert "give --date-order" in invoke_fit(f"data {flags}").stderr
    iso_dates = pd.date_range("1990-01-01", periods=40, freq="MS").strftime("%Y-%m-%d")
    expected = fit_variances(tmp_path, prepend_column(CSV, ["date", *iso_dates]), flags)
    assert fit_variances(tmp_path, content, f"{flags} --date-order mdy") == expected


TICKS = pd.DataFrame(READINGS).rename(
    columns={"tag": "symbol", "value": "close", "quality": "high"}
)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (pd.DataFrame(READINGS).to_csv(index=False), ""),
        (format_json_lines(READINGS), ""),
        (TICKS.assign(high=TICKS["close"] + 1).to_csv(index=False), "--difference"),
        (
            pd.DataFrame({"ts": r["ts"], r["tag"]: r["value"]} for r in READINGS).to_csv(
                index=False
            ),
            "",
        ),
        (format_json_lines({r["tag"]: r["value"]} for r in READINGS), ""),
        (format_json_lines({"values": READINGS[n : n + 4]} for n in range(0, 160, 4)), ""),
    ],
    ids=range(6),
)
def test_single_readings_name_the_assembly_options(tmp_path, content, flags):
    save_file(tmp_path, content, "data")
    result = invoke_fit(f"data {flags}")
    assert result.exit_code == 1
    assert "--interval" in result.stderr


def test_reordered_tag_list_is_matched_by_name(tmp_path):
    rng = np.random.default_rng(0)
    documents = ({"data": rng.permutation(READINGS[n : n + 4]).tolist()} for n in range(0, 160, 4))
    assert_is_pca_of(
        fit_variances(tmp_path, format_json_lines(documents), "--fields data.*.value"), X
    )


def test_column_that_starts_after_the_sample_is_a_feature(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 3)), columns=list("abc"))
    frame.loc[:1100, "c"] = np.nan
    for content in frame.to_csv(), frame.to_parquet(), frame.to_json(orient="records", lines=True):
        save_file(tmp_path, content, "data")
        assert json.loads(run_fit("data --json"))["features"] == list("abc")


def test_real_prices_keep_every_ticker(caplog):
    path = get_shared_file("stock-prices/prices.csv")
    invoke_fit([path, "--log-returns"])
    assert "20 features" in caplog.text


def test_log_does_not_mention_fields_unless_given(tmp_path, caplog):
    documents = [{name: {"double": value} for name, value in row.items()} for row in OBJECTS]
    documents[0]["flow"] = documents[9]["flow"] = None
    assert fit_variances(tmp_path, format_json_lines(documents), "--scores s.csv")[0] == 40
    assert "--fields" not in caplog.text


def test_workbook_errors_name_the_row_or_the_limit(tmp_path):
    save_file(tmp_path, encode_workbook(a=[*SHEET, [None, DAYS[0], 1, "oops", 3, 4]]), "data")
    assert "row 45: 'oops' in column 'flow'" in invoke_fit("data").stderr
    with zipfile.ZipFile(tmp_path / "data", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", '<dimension ref="A1:XFD1048576"/>')
    assert "extends to cell XFD1048576" in invoke_fit("data").stderr
