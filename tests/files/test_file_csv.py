import csv
import gzip
import io
import logging

import numpy as np
import pandas as pd
import pytest

from stream_pca.errors import StreamPCAError
from stream_pca.files import line_reader
from stream_pca.files.readers import delimited
from tests.files.file_samples import (
    NAMES,
    LoadedTable,
    X,
    format_csv,
    prepend_column,
    replace_line,
    save_file,
)

CLEAN = format_csv()
FRAME = pd.DataFrame(X, columns=NAMES)


def format_with_comma(value):
    return repr(value).replace(".", ",")


def make_grouping_formatter(marks):
    return lambda value: f"{value:,.2f}".translate(str.maketrans(",.", marks))


def format_with_numpy(**options):
    file = io.StringIO()
    np.savetxt(file, X, **options)
    return file.getvalue()


CSV_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "spaces after commas": format_csv(delimiter=", "),
    "quotes after spaces": format_csv(delimiter=", ", number=lambda value: f'"{value}"'),
    "aligned by spaces": format_csv(delimiter=" ", number=lambda value: f"{value:10}"),
    "numpy": format_with_numpy(header=" ".join(NAMES)),
    "semicolons": format_csv(delimiter=";"),
    "decimal commas": format_csv(delimiter=";", number=format_with_comma),
    "decimal commas and tabs": format_csv(delimiter="\t", number=format_with_comma),
    "quoted decimal commas": format_csv(number=lambda value: f'"{format_with_comma(value)}"'),
    "thousands commas": format_csv(number=lambda value: f'"{value:,.2f}"'),
    "thousands points": format_csv(delimiter=";", number=make_grouping_formatter(".,")),
    "thousands spaces": format_csv(delimiter=";", number=make_grouping_formatter("\u202f,")),
    "typographic minus": CLEAN.replace("-", "−"),
    "title": "Boiler 3, January 2024\n\n" + CLEAN,
    "title from a spreadsheet": "Boiler 3,,,\nExported:,2024-01-31,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,\n", 5) + "\n,,,\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": replace_line(
        CLEAN.replace("\n", ",\n"), 1, ",".join(NAMES)
    ),
    "pandas index": FRAME.to_csv(),
    "pandas index, saved twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "R row names": FRAME.to_csv(index_label=False),
    "ids": prepend_column(CLEAN, ["Sensor ID", *range(500, 540)]),
    "epoch times": prepend_column(CLEAN, ["TIMESTAMP", *range(1700000000, 1700000040)]),
    "dates": prepend_column(CLEAN, ["Datum", *(f"{day % 28 + 1}.01.2024" for day in range(40))]),
    "text": prepend_column(CLEAN, ["note", *['"a, ""b""; c\nd"'] * 40]),
    "codes": prepend_column(CLEAN, ["acct", *(f"{n * 37:04}" for n in range(40))]),
    "empty column": prepend_column(CLEAN, ["remarks", *[""] * 40]),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", CSV_VARIANTS)
def test_csv_variants_give_clean_result(tmp_path, form):
    table = LoadedTable(save_file(tmp_path, CSV_VARIANTS[form]))
    assert table.features == NAMES
    np.testing.assert_array_equal(table.values, X)


WITHOUT_NAMES = {
    "bare": format_csv(names=()),
    "decimal commas": format_csv(names=(), delimiter=";", number=format_with_comma),
    "numpy": format_with_numpy(),
    "title": "Boiler\n\n" + format_csv(names=()),
    "row numbers": prepend_column(format_csv(names=()), range(40)),
    "epoch times": prepend_column(format_csv(names=()), range(1700000000, 1700002400, 60)),
    "text": prepend_column(format_csv(names=()), ["north", "south"] * 20),
}


@pytest.mark.parametrize("form", WITHOUT_NAMES)
def test_headerless_file_keeps_first_row(tmp_path, form):
    table = LoadedTable(save_file(tmp_path, WITHOUT_NAMES[form]))
    assert not table.columns.has_names
    np.testing.assert_array_equal(table.values, X)


@pytest.mark.parametrize(
    "content",
    [
        pd.DataFrame(X).to_csv(),
        pd.DataFrame(X).to_csv(index=False),
        prepend_column(format_csv(names=("900", "902", "904", "906")), ["sample", *"ab" * 20]),
    ],
    ids=["pandas", "pandas without index", "wavelengths"],
)
def test_numeric_header(tmp_path, content):
    table = LoadedTable(save_file(tmp_path, content))
    assert table.columns.has_names
    np.testing.assert_array_equal(table.values, X)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,5\n2,5\n3,5\n", [[1, 5], [2, 5], [3, 5]]),
        ("1,1\n2,2\n3,3\n", [[1, 1], [2, 2], [3, 3]]),
        ("a\n1.5\n2\n", [[1.5], [2]]),
        ("a;b\n1;2\n", [[1, 2]]),
        ("a,b\n,2\nNA,NaN\n n/a ,3\n4,#N/A\n", [[None, 2], [None, None], [None, 3], [4, None]]),
    ],
)
def test_small_tables_and_missing_values(tmp_path, content, expected):
    np.testing.assert_array_equal(
        LoadedTable(save_file(tmp_path, content)).values, np.array(expected, float)
    )


UNITS = CLEAN.replace("\n", "\n°C,l/s,cm,kW\n", 1)
INVALID_FILES = {
    "word in the first row": (
        replace_line(CLEAN, 2, "1,oops,3,4"),
        "line 2: 'oops' in column 'flow'",
    ),
    "word in the last row": (
        replace_line(CLEAN, 41, "1,2,3,Bad"),
        "line 41: 'Bad' in column 'power'",
    ),
    "word and no header": (replace_line(format_csv(names=()), 1, "1,oops,3,4"), "line 1: 'oops'"),
    "mostly words": ("a,b\n" + "Bad,1\n" * 8 + "2,1\n" * 2, "line 2: 'Bad' in column 'a'"),
    "percentages": ("a,b\n1,5%\n2,7%\n", "line 2: '5%' in column 'b'"),
    "underscore": (replace_line(CLEAN, 9, "1,2_0,3,4"), "line 9: '2_0'"),
    "line counted past blanks": ("T\n\n" + replace_line(CLEAN, 5, "\n\n1,x,3,4"), "line 9: 'x'"),
    "line counted past breaks": ('n,a\n"x\ny",1\nz,2\nz,?\n', "line 5: '\\?'"),
    "short row": (replace_line(CLEAN, 7, "1,2,3"), "line 7: 3 cells where the table has 4"),
    "long row": (replace_line(CLEAN, 7, "1,2,3,4,5"), "line 7: 5 cells"),
    "short first row": (replace_line(format_csv(names=()), 1, "1,2"), "line 1: 2 cells"),
    "unquoted decimal commas": (format_csv(number=format_with_comma), "line [12]: . cells"),
    "mixed marks": (
        replace_line(format_csv(delimiter=";", number=format_with_comma), 3, "1.5;2;3;4"),
        "line 3.*dec",
    ),
    "doubtful marks": ("a;b\n1.234;5.678\n2.345;6.789\n", "'1.234' may separate.*--decimal"),
    "open quote": (replace_line(CLEAN, 8, '1,2,3,"4'), 'line 8: a cell that opens with "'),
    "totals": (prepend_column(CLEAN, ["site", *"ab" * 19, "a", "Total"]), "line 41: the last row"),
    "nameless totals": (format_csv([*X, X.sum(axis=0).round(2)]), "line 42: the last row sums up"),
    "units": (UNITS, "line 1: this line and line 2 both look like column names"),
    "years": (format_csv(names=("2020", "2021", "2022", "2023")), "line 1: .*--header-line"),
    "names or a start at 0": ("0,1\n0.1,0.99\n0.2,0.98\n", "line 1: .*--header-line"),
    "one endless row": ("1," * 200_000, "line 1: over 100,000 columns"),
    "same name twice": (format_csv(names="abca"), "two columns named 'a'"),
    "only labels": ("id,site\n1,a\n2,b\n", "no features.*id"),
    "only a header": ("a,b\n", "no rows"),
    "empty": ("", "is empty"),
    "Windows code page": (replace_line(CLEAN, 3, "é").encode("cp1252"), "line 3: .*--encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "line 1: .*--encoding"),
    "cut-off gzip": (gzip.compress(CLEAN.encode())[:-20], "truncated gzip"),
    "workbook": (b"PK\x03\x04rest", "xlsx"),
    "endless line": (gzip.compress(b"1," * (9 << 20), 1), "line 1: longer than 16 MiB"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_error_names_line_and_cause(tmp_path, case):
    content, message = INVALID_FILES[case]
    with pytest.raises(StreamPCAError, match=message):
        LoadedTable(save_file(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (UNITS, {"header_line": 1}),
        (UNITS.encode("cp1252"), {"header_line": 2, "encoding": "cp1252"}),
        (format_csv(delimiter="\t").encode("utf-16"), {"encoding": "utf-16"}),
        (format_csv(names=("2020", "2021", "2022", "2023")), {"header_line": 1}),
        (format_csv(names=()), {"header_line": 0}),
        (
            format_csv(delimiter=":", number=format_with_comma),
            {"delimiter": ":", "decimal": "comma"},
        ),
        (prepend_column(CLEAN, ["plant", *[3] * 40]), {"labels": ("PLANT",)}),
    ],
    ids=range(7),
)
def test_suggested_option_resolves_error(tmp_path, content, options):
    np.testing.assert_array_equal(LoadedTable(save_file(tmp_path, content), **options).values, X)


def test_fields_set_order_and_ignore_case(tmp_path):
    path = save_file(tmp_path, prepend_column(CLEAN, ["id", *range(40)]))
    table = LoadedTable(path, fields=("POWER", "?e*", "id"))
    assert table.features == ("power", "temp", "level", "id")
    np.testing.assert_array_equal(table.values, np.column_stack([X[:, [3, 0, 2]], range(40)]))
    with pytest.raises(StreamPCAError, match=r"--fields: column 'tmep' not found.*temp"):
        LoadedTable(path, fields=("flow", "tmep"))


def test_log_lists_all_columns_and_title(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    content = prepend_column(prepend_column(CLEAN, ["id", *range(40)]), ["op\x1b[2J", *"ab" * 20])
    LoadedTable(save_file(tmp_path, "Boiler\n" + content))
    assert "4 features: temp, flow, level, power" in caplog.text
    assert "label by name): id" in caplog.text
    assert r"(not numeric): 'op\x1b[2J'" in caplog.text
    assert "line 2, below 'Boiler'" in caplog.text


@pytest.mark.parametrize("seed", range(12))
def test_result_is_independent_of_chunking_and_parser(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-30, 30, size=(300, 3))
    values[10:, 1][rng.random(290) < 0.1] = np.nan
    edge_cases = ["a,b", 'say "x"', "two\nlines", "\n", "é中", "", "007", "x\n\ny,1,2,3"]
    notes = [rng.choice(edge_cases) if rng.random() < 0.1 else "plain" for _ in values]
    file, lines = io.StringIO(), []
    writer = csv.writer(file, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow("abcn")
    for row, note in zip(values.tolist(), notes, strict=True):
        file.write("\n" * (rng.random() < 0.02))
        lines.append(file.getvalue().count("\n") + 1)
        writer.writerow([*row, note])
    monkeypatch.setattr(line_reader, "CHUNK_BYTES", int(rng.integers(300, 900)))
    if seed % 3 == 0:
        monkeypatch.setattr(delimited.DelimitedTable, "_parse_with_arrow", lambda *_: None)

    table = LoadedTable(save_file(tmp_path, file.getvalue()), labels=("n",))

    np.testing.assert_array_equal(table.values, values)
    assert table.labels == {"n": notes}
    assert table.line_numbers == lines


def test_error_in_millionth_row_names_its_line(tmp_path):
    path = save_file(tmp_path, "a,b\n" + "1.5,2.25\n" * 999_999 + "1.5,oops\n")
    with pytest.raises(StreamPCAError, match="line 1000001: 'oops' in column 'b'"):
        LoadedTable(path)


def test_corrupt_files_raise_only_one_line_errors(tmp_path):
    rng = np.random.default_rng(1)
    forms = [form for form in CSV_VARIANTS.values() if isinstance(form, str)]
    pieces = ['"', ",", ";", "\n", " ", "\0", "#", "x", "1e999", "\t", "²", "-", "0"]
    n_read = 0
    for _ in range(400):
        content = forms[rng.integers(len(forms))][: rng.integers(1, 400)]
        for index in rng.integers(len(content), size=rng.integers(4)):
            content = content[:index] + pieces[rng.integers(len(pieces))] + content[index + 1 :]
        try:
            n_read += len(LoadedTable(save_file(tmp_path, content)).values) > 0
        except StreamPCAError as error:
            assert "\n" not in str(error)
    assert 20 < n_read < 380
