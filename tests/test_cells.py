"""The compiled reader and writer of tables, against the standard library's."""

import csv
import io
import json
import sys
import unicodedata

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gramnet import InputError, limits
from gramnet.data.formats.records import split_records
from gramnet.data.formats.write import write_tables
from gramnet.data.table import Table
from gramnet.text.cells import Cells

AWKWARD = st.text('a ,,""\n\r\t¦«\u3000\0', max_size=24)


def in_blocks(text, size):
    data = text.encode()
    return [data[start : start + size] for start in range(0, len(data), size)]


@settings(max_examples=1500)
@given(AWKWARD, st.sampled_from(",\t¦"), st.sampled_from(['"', "«", ""]), st.integers(1, 30))
def test_records_and_errors_are_those_of_the_csv_module(text, separator, quote, size):
    lines = io.StringIO(text.rstrip("\r\n"), newline="")
    quoting = {"quotechar": quote} if quote else {"quotechar": None, "quoting": csv.QUOTE_NONE}
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True, **quoting)
    expected, line = [], 1
    blocks = split_records(in_blocks(text, size), separator, quote, "file")
    try:
        for cells in reader:
            expected.append((line, cells or [""]))
            line = reader.line_num + 1
    except csv.Error:
        with pytest.raises(InputError, match=f"line {line}: a quote is not closed"):
            list(blocks)
        return
    blocks = list(blocks)
    assert [record for block in blocks for record in block] == expected
    assert [blank for block in blocks for blank in block.blank()] == [not "".join(c).strip() for _, c in expected]


@settings(max_examples=300)
@given(AWKWARD, st.integers(1, 30))
def test_with_no_separator_every_line_is_a_cell(text, size):
    found = [cell for block in split_records(in_blocks(text, size), "", "", "file") for cell in block.cells]
    assert found == [line.rstrip("\r\n") for line in io.StringIO(text, newline="")]


@pytest.mark.parametrize(
    ("text", "message"),
    [('a\n"' + "b\n" * 30, "line 2: a cell runs past"), ("a\n" + "b," * 30, "line 2 is over 40 bytes")],
)
def test_an_endless_cell_or_line_is_refused(text, message, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 10)
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 40)
    with pytest.raises(InputError, match=message):
        list(split_records(in_blocks(text, 5), ",", '"', "file"))


def test_every_cell_that_tidying_would_change_is_marked():
    points = [chr(point) for point in range(sys.maxunicode + 1) if unicodedata.category(chr(point))[0] != "C"]
    for shape in ("{}a", "e{}"):
        texts = [shape.format(point) for point in [*points, *map(chr, range(0xA0))]]
        cells, untidy = Cells.of(texts).trimmed()
        plain = cells[~untidy]
        assert len(plain) > 20_000 and all(text == unicodedata.normalize("NFC", text).strip() for text in plain)


@given(st.lists(st.tuples(AWKWARD.map("a{}".format), st.integers() | st.none()), max_size=5))
def test_written_tables_read_back(rows):
    table = Table("rows", ["text", "id"], [Cells.of(text for text, _ in rows), [n for _, n in rows]], range(len(rows)))
    write_tables([table, table], "csv", file := io.BytesIO())
    expected = [[text, "" if n is None else str(n)] for text, n in rows]
    assert list(csv.reader(io.StringIO(file.getvalue().decode(), newline=""))) == [table.header, *expected * 2]
    write_tables([table], "jsonl", file := io.BytesIO())
    assert [tuple(json.loads(line).values()) for line in file.getvalue().splitlines()] == rows


@given(st.lists(AWKWARD, min_size=2, max_size=5), st.sampled_from(["string", "large_string", "string_view"]))
def test_arrow_strings_go_in_and_out(texts, kind):
    assert Cells.of_arrow(pyarrow.array(texts, kind)[1:]).to_arrow().to_pylist() == texts[1:]
