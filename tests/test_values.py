"""A value that passes through `predict` comes out as it went in."""

import csv
import datetime
import gzip
import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import python_calamine
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import gramnet
from gramnet.runtime import files
from tests.conftest import TOPICS, make_rows, read_rows, saved, write_rows

FORMATS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]
PIECES = [*"a1 ,;|\t\n\r\"'\\=+-@\u00e9\u597d\u2028\U0001f44d\x01", "_x000A_", "<r>", "</r>", "007", "NA", "1e5"]
STRINGS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@pytest.fixture
def predict(trained, cli):
    return lambda *words, status=0: cli("predict", trained("linear").run, *words, status=status)


def write(kind, rows):
    path = Path(f"in.{kind}")
    if kind == "json":
        path.write_text(json.dumps(rows, indent=1))
    elif kind == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif kind == "xlsx":
        with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([list(rows[0]), *(list(row.values()) for row in rows)]):
                sheet.write_row(number, 0, row)
    else:
        write_rows(path, rows, **({"delimiter": "\t"} if kind == "tsv" else {}))
    return path


def column(path, name="value"):
    kind = Path(path).suffix[1:]
    if kind == "parquet":
        return pyarrow.parquet.read_table(path)[name].to_pylist()
    if kind == "xlsx":
        sheet = python_calamine.load_workbook(path).get_sheet_by_index(0, load_merged_cells=False)
        header, *rows = sheet.to_python()
        return [row[header.index(name)] for row in rows]
    with open(path, encoding="utf-8", newline="") as file:
        if "json" in kind:
            return [row[name] for row in (json.load(file) if kind == "json" else map(json.loads, file))]
        return [row[name] for row in csv.DictReader(file, delimiter="\t" if kind == "tsv" else ",", strict=True)]


@pytest.mark.parametrize("source", FORMATS)
@settings(max_examples=12)
@given(values=st.lists(STRINGS, min_size=1, max_size=12))
def test_strings_round_trip_in_every_pair_of_formats(source, values, predict):
    path = write(source, [{"value": value, "text": "late parcel"} for value in values])
    for target in FORMATS:
        predict(path, "--out", f"out.{target}", "--exact")
        assert column(f"out.{target}") == values, target


WHOLE, FRACTIONS = st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False)
TYPED = [WHOLE, FRACTIONS, st.booleans(), st.lists(WHOLE), st.fixed_dictionaries({"a": FRACTIONS, "b": STRINGS})]


@pytest.mark.parametrize("source", ["jsonl", "json", "parquet"])
@settings(max_examples=15)
@given(values=st.one_of(st.lists(kind | st.none(), min_size=1, max_size=5) for kind in TYPED))
def test_other_values_round_trip(source, values, predict):
    path = write(source, [{"value": value, "text": "late parcel"} for value in values])
    for target in FORMATS:
        predict(path, "--out", f"out.{target}")
        found = column(f"out.{target}")
        assert [json.loads(each or "null") if isinstance(each, str) else each for each in found] == values, target


@pytest.mark.parametrize("block", [1, 100])
def test_types_and_keys_that_come_late_survive(block, predict, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_LINES", block)
    rows = [
        {"text": "a", "n": 1, "share": 0.5, "meta": {}, "tags": []},
        {"text": "b", "n": 2.5, "share": 0.25, "meta": {"late": 1}, "tags": [0.5], "id": 2**64},
    ]
    predict(write("jsonl", rows), "--out", "out.parquet")
    found = pyarrow.parquet.read_table("out.parquet").drop_columns(["prediction", "confidence"]).to_pylist()
    assert found == [rows[0] | {"meta": {"late": None}, "id": None}, rows[1]]
    predict("in.jsonl", "--out", "out.csv")
    assert column("out.csv", "id") == ["", str(2**64)]


@pytest.mark.parametrize("late", ['"one"', "true", "[1]", "0.1234567890123456789012", "1e999", '"\\ud83d"'])
def test_a_value_that_parquet_cannot_hold_names_its_line(late, predict):
    path = saved("in.jsonl", f'{{"text": "a", "n": 1}}\n{{"text": "b", "n": {late}}}\n')
    assert "line 2" in predict(path, "--out", "out.parquet", status=2).err and not Path("out.parquet").exists()
    assert late in predict(path).out


def test_arrows_own_types(predict):
    given = pyarrow.table(
        {
            "text": ["late"],
            "at": pyarrow.array([1_700_000_000_123_456_789], pyarrow.timestamp("ns", "UTC")),
            "price": [Decimal("12345678901234567890.10")],
            "raw": [b"\xff\x00"],
            "confidence": pyarrow.array([7], pyarrow.uint8()),
        }
    )
    pyarrow.parquet.write_table(given, "in.parquet")
    predict("in.parquet", "--out", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet").columns[:5] == given.columns
    predict("in.parquet", "--out", "out.jsonl")
    found = json.loads(Path("out.jsonl").read_text(), parse_float=Decimal)
    assert (found["price"], found["raw"]) == (Decimal("12345678901234567890.10"), "/wA=") and ".123456789" in found[
        "at"
    ]


def test_pandas_reads_its_own_columns_back(predict):
    given = pandas.DataFrame({"text": "late", "id": pandas.array([2**53 + 1, None]), "x": np.float32(0.1)}, list("ab"))
    given.to_parquet("in.parquet")
    predict("in.parquet", "--out", "out.parquet")
    pandas.testing.assert_frame_equal(pandas.read_parquet("out.parquet").iloc[:, :3], given)
    assert "late,9007199254740993,0.1,a," in predict("in.parquet").out


def test_a_sheets_numbers_dates_and_errors(predict):
    cells = [
        (1.5e-12, "General", "1.5e-12"),
        (7, "General", "7"),
        (True, "General", "true"),
        (datetime.time(12), "hh:mm", "12:00"),
        (datetime.date(2026, 10, 25), "yyyy-mm-dd", "2026-10-25"),
        (datetime.datetime(2026, 10, 25, 9, 30), "yyyy-mm-dd hh:mm", "2026-10-25 09:30:00"),
        (datetime.timedelta(hours=36, seconds=5), "[h]:mm:ss", "36:00:05"),
        ("#N/A", "General", "#N/A"),
    ]
    (sheet := (book := openpyxl.Workbook()).active).append(["text", "value"])
    for row, (value, shape, _) in enumerate(cells, 2):
        sheet.append(["late parcel", value])
        sheet.cell(row, 2).number_format = shape
    book.save("in.xlsx")
    predict("in.xlsx", "--out", "out.csv")
    predict("in.xlsx", "--out", "out.xlsx")
    assert column("out.csv") == [shown for *_, shown in cells] and column("out.xlsx") == [value for value, *_ in cells]


INERT = ["+", "-", "--", "=", "-5,50", "-1.5e-3", "+49 170 1234567", "-5%", "-$1,200.50", "+1 for this", "\tindented"]
FORMULAS = ["=1+1", " =A1", "+1+1", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)", "-A1", '=HYPERLINK("x")', "\t=1", "-1*SUM(1)"]


@pytest.mark.parametrize("source", ["csv", "jsonl"])
def test_only_what_a_spreadsheet_would_run_is_guarded(source, predict):
    path = write(source, [{"text": "late", "value": value, "=A1": ""} for value in INERT + FORMULAS])
    predict(path, "--out", "out.csv")
    assert column("out.csv") == INERT + [f"'{value}" for value in FORMULAS] and column("out.csv", "'=A1")
    predict(path, "--out", "out.xlsx")
    cells = [row[1] for row in openpyxl.load_workbook("out.xlsx").active.iter_rows(min_row=2)]
    assert [cell.value for cell in cells] == INERT + FORMULAS and {cell.data_type for cell in cells} == {"s"}


def test_plus_and_minus_are_labels(cli):
    rows = make_rows(60, topics={"+": TOPICS["zebra"], "-": TOPICS["apple"]})
    printed = cli("predict", gramnet.train(data=rows, model="linear").run, "--text", "late parcel", "--text", "refund")
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(printed.out))] == ["+", "-"]


def test_a_cell_too_long_for_a_sheet_is_refused(predict):
    assert (
        "line 2: a cell has 40,000" in predict(write("csv", [{"text": "x" * 40_000}]), "--out", "o.xlsx", status=2).err
    )


def test_the_separator_the_bom_and_the_compression(predict):
    path = saved("in.csv", "\ufeffid;text\r\n-5,50;late parcel\r\n")
    predict(path, "--out", "X.CSV.GZ")
    content = gzip.decompress(Path("X.CSV.GZ").read_bytes()).decode()
    assert (
        content.startswith("\ufeffid;text;prediction;confidence\n-5,50;late parcel;zebra;")
        and content == predict(path).out
    )
    for name in ("out.csv.bz2", "out.jsonl.xz", "out.tsv.zst", "out.parquet.zip"):
        predict(path, "--out", name)
        assert Path(name).read_bytes()[:2] in (b"BZ", b"\xfd7", b"\x28\xb5", b"PK")
        assert read_rows(name, "data.label=prediction") == [("late parcel", "zebra")]
