"""Reading JSON lines. Python's parser decides what a file means, and Arrow's takes over where the rows are plain."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from gramnet.data.formats.records import filled_lines
from gramnet.data.table import Table, arrow_column, kinds_in
from gramnet.errors import InputError, listing
from gramnet.runtime.files import TextFile
from gramnet.text.cells import Cells, byte_set

Columns = dict[str, Sequence[Any]]
# A Decimal keeps the label 1.0 as typed. People also type a bare tab in a string, which strict JSON forbids.
_STRICT, _LENIENT = (json.JSONDecoder(parse_float=Decimal, strict=strict) for strict in (True, False))
_PLAIN = {str: "string", int: "int64", bool: "bool"}  # what both parsers read alike
_BRACE = byte_set(b"{")
ARROW_AFTER_BYTES = 8 << 20  # for less, importing Arrow costs more than it saves


def read_json_lines(file: TextFile) -> Iterator[Table]:
    columns: Columns = {}  # of the last block, with every key so far, since a row may leave some out
    done = 0
    for numbers, lines in filled_lines(file.blocks(), str(file)):
        found = _like(columns, lines) if done > ARROW_AFTER_BYTES else None
        columns, sound = (found, True) if found else _parsed(list(columns), list(lines), numbers, str(file))
        objects = (lines, len(columns)) if sound else None
        yield Table(str(file), list(columns), list(columns.values()), numbers, format="jsonl", objects=objects)
        done += int(lines.utf8.lengths.sum())


def _parsed(known: list[str], lines: list[str], numbers: list[int], origin: str) -> tuple[Columns, bool]:
    """The columns, and whether each line is strict JSON with some key."""
    try:  # one call for a block is several times faster than one a line
        rows = _STRICT.decode("[" + ",\n".join(lines) + "]")
    except (ValueError, RecursionError):
        rows = []
    if not (strict := len(rows) == len(lines) and set(map(type, rows)) == {dict}):
        rows = [_object(line, f"{origin}, line {number:,}") for number, line in zip(numbers, lines, strict=True)]
    names = dict.fromkeys(key for keys in (known, *dict.fromkeys(map(tuple, rows))) for key in keys)
    return {name: [row.get(name) for row in rows] for name in names}, strict and all(rows)


def _like(earlier: Columns, lines: Cells) -> Columns | None:
    """The columns, if the lines hold the same keys and plain types as the earlier ones. Arrow releases the GIL."""
    kinds = {name: list(kinds_in(column) - {type(None)}) or [str] for name, column in earlier.items()}
    if any(len(found) > 1 or found[0] not in _PLAIN for found in kinds.values()) or not lines.begin_with(_BRACE).all():
        return None
    import pyarrow.json

    data = pyarrow.py_buffer(lines.utf8.flat())
    try:
        schema = pyarrow.schema([(name, _PLAIN[found[0]]) for name, found in kinds.items()])
        table = pyarrow.json.read_json(
            pyarrow.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=data.size + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        if len(table) != len(lines) or all(column.null_count for column in table.columns):
            return None
        return {name: arrow_column(table[name]) for name in kinds}
    except (pyarrow.ArrowException, UnicodeError):
        return None


def _object(line: str, place: str) -> dict[str, Any]:
    try:
        row = _LENIENT.decode(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise InputError(
            f"{place} is not a JSON object: {listing([line])}. "
            'Write one object on each line, such as {"text": "late again", "label": "delivery"}.'
        )
    return row
