"""Lines to records, and tables out again."""

import csv
import io
import json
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
    lines = io.StringIO(text, newline="").readlines()
    return [lines[start : start + size] for start in range(0, len(lines), size)]


def unspaced(records):
    return [(line, [cell.lstrip(" ") for cell in cells]) for line, cells in records]


@settings(max_examples=400)
@given(AWKWARD, st.sampled_from(",\t¦"), st.sampled_from(['"', "«", ""]), st.integers(1, 4))
def test_records_and_errors_do_not_depend_on_where_the_blocks_end(text, separator, quote, size):
    lines = io.StringIO(text.rstrip("\r\n"), newline="")
    quoting = {"quotechar": quote} if quote else {"quotechar": None, "quoting": csv.QUOTE_NONE}
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True, **quoting)
    expected, line = [], 1
    blocks = split_records(in_blocks(text, size), separator, quote, "file")
    try:
        for cells in reader:
            expected.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        with pytest.raises(InputError, match=f"line {line}: a quote is not closed"):
            list(blocks)
        return
    assert unspaced(record for block in blocks for record in block) == unspaced(expected)


def test_spaces_before_a_cell_are_kept_unless_they_pad_a_quote():
    assert next(split_records([['a, b," ""c"""\n']], ",", '"', "")).rows == [["a", " b", ' "c"']]
    assert next(split_records([['a, "b, c"\n']], ",", '"', "")).rows == [["a", "b, c"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [('a\n"' + "b\n" * 30, "line 2: a cell runs past"), ("a\n" + '"b\n",' * 30, "line 2 is over 40 characters")],
)
def test_an_endless_cell_or_record_is_refused(text, message, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 10)
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 40)
    with pytest.raises(InputError, match=message):
        list(split_records(in_blocks(text, 5), ",", '"', "file"))


def test_every_cell_that_tidying_would_change_is_marked():
    points = [chr(point) for point in range(0x20000) if unicodedata.category(chr(point))[0] != "C"]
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
def test_arrow_strings_become_cells(texts, kind):
    assert list(Cells.of_arrow(pyarrow.array(texts, kind)[1:])) == texts[1:]
