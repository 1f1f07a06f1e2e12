"""Writing tables. Users' text stays text: a spreadsheet must not run it, nor a terminal obey it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain, repeat
from typing import IO, Any

import numpy as np

from gramnet.data.table import Shares, Table, cell_text, kinds_in
from gramnet.errors import InputError
from gramnet.printable import printable
from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.ragged import Ragged, offsets_of
from gramnet.runtime.threads import behind
from gramnet.text.cells import Cells, byte_set

_FORMULA, _FORMULA_STARTS = re.compile(r"\s*[=+\-@]|[\t\r]"), byte_set(b"=+-@ \t\r\n")
_NUMBER = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_LF, _CR, _QUOTE = map(ord, '\n\r"')


def write_tables(tables: Iterable[Table], kind: str, file: IO[bytes], terminal: bool = False) -> None:
    """Each table is written while the next is being made."""
    if kind == "parquet":
        return _write_parquet(tables, file)

    def write(columns: Sequence[Sequence[Any]]) -> None:
        put(_delimited(columns, "\t" if kind == "tsv" else ",").data)

    def put(block: Any) -> None:
        file.write(printable(str(block, "utf-8")).encode() if terminal else block)
        file.flush()

    if kind == "jsonl":
        return behind(lambda table: put(_json_lines(table)), tables)
    tables = _of_one_header(tables)
    if (first := next(tables, None)) is not None:
        write([[name] for name in first.header])
        behind(write, (table.columns for table in chain([first], tables)))


def _json_lines(table: Table) -> bytes:
    nested = json.JSONEncoder(ensure_ascii=False, default=_json_value).encode
    # One call for a column is several times faster than one a row. JSON never has a bare line break in a value.
    by_lines = json.JSONEncoder(ensure_ascii=False, separators=("\n", ""), default=_json_value).encode
    objects, done = table.objects or (None, 0)
    parts: list[Iterable[str]] = [repeat(" " if objects else "{")]
    for name, column in zip(_distinct(table.header)[done:], table.columns[done:], strict=True):
        plain = len(column) and kinds_in(column) <= {str, int, float, bool, Decimal, type(None)}
        parts.append(repeat(f"{', ' if len(parts) > 1 else ''}{nested(name)}: "))
        parts.append(by_lines(list(column))[1:-1].split("\n") if plain else map(nested, column))
    rows = map("".join, zip(*parts, repeat("}", len(table)), strict=False))
    pieces = [Ragged.of_bytes([row.encode("utf-8", "backslashreplace") for row in rows])]
    if objects:  # rows that came as JSON stay as they were written, and gain the new columns
        pieces.insert(0, replace(objects.utf8, ends=objects.utf8.ends - 1))
    lines = _joined(pieces, [piece.lengths for piece in pieces], ",").tobytes()
    for separator in "\x85\u2028\u2029":  # some readers take these for the end of a line
        if separator.encode()[-1] in lines:
            lines = lines.replace(separator.encode(), json.dumps(separator)[1:-1].encode())
    return lines


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _delimited(columns: Sequence[Sequence[Any]], separator: str) -> Array:
    """The rows' bytes."""
    cells = [_harmless(column).utf8 for column in columns]
    sizes = [_quoted_sizes(each.values, each.starts, each.ends, ord(separator)) for each in cells]
    return _joined(cells, sizes, separator)


def _joined(cells: list[Ragged], sizes: list[Array], separator: str) -> Array:
    """Lines of cells. A cell whose size leaves room for quotes gets them."""
    cursors = offsets_of(np.sum(sizes, 0) + len(cells))
    out = np.empty(cursors[-1], np.uint8)
    for each, size, after in zip(cells, sizes, separator * (len(cells) - 1) + "\n", strict=True):
        _put_cells(each.values, each.starts, each.ends, size, ord(after), out, cursors)
    return out


def _decimals(shares: Array) -> Cells:
    """Numbers from 0 to 1 with six places, without a Python string for each."""
    digits = np.rint(shares * 1e6).astype(np.int32)[:, None] // 10 ** np.arange(6, -1, -1, dtype=np.int32) % 10
    text = np.insert(digits.astype(np.uint8) + ord("0"), 1, ord("."), 1)
    return Cells(Ragged.of(text.reshape(-1), np.arange(len(shares) + 1) * text.shape[1]))


def _harmless(column: Sequence[Any]) -> Cells:
    if isinstance(column, Shares):
        return _decimals(np.array(column))
    cells = Cells.of(column if kinds_in(column) == {str} else map(_flat, column))
    return cells.changed(
        cells.begin_with(_FORMULA_STARTS),
        lambda text: "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text,
    )


@kernel
def _quoted_sizes(data: Array, starts: Array, ends: Array, separator: int) -> Array:
    sizes, mark = np.empty(len(starts), np.int64), np.uint8(separator)
    for row in range(len(starts)):
        cell, special, quotes = data[starts[row] : ends[row]], np.uint8(0), np.int32(0)
        for i in range(len(cell)):
            special |= np.uint8((cell[i] == mark) | (cell[i] == _LF) | (cell[i] == _CR))
            quotes = np.int32(quotes + (cell[i] == _QUOTE))
        sizes[row] = len(cell) + quotes + 2 * (special != 0 or quotes != 0)
    return sizes


@kernel
def _put_cells(data: Array, starts: Array, ends: Array, sizes: Array, after: int, out: Array, cursors: Array) -> None:
    """Write one column's cells at each row's cursor, and move it on."""
    for row in range(len(starts)):
        cell, target = data[starts[row] : ends[row]], out[cursors[row] : cursors[row] + sizes[row] + 1]
        cursors[row] += len(target)
        target[:] = _QUOTE
        target[-1] = after
        target = target[int(sizes[row] > len(cell)) :]
        if sizes[row] <= len(cell) + 2:
            for i in range(len(cell)):
                target[i] = cell[i]
        else:
            at = 0
            for byte in cell:
                target[at] = byte
                at += 1 + (byte == _QUOTE)


def _flat(value: Any) -> str:
    if type(value) is float and value == value:
        return repr(value)
    return (
        json.dumps(value, ensure_ascii=False, default=_json_value)
        if isinstance(value, list | dict)
        else cell_text(value)
    )


def _write_parquet(tables: Iterable[Table], file: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    writers: list[Any] = []

    def write(table: Table) -> None:
        names = _distinct(table.header)
        columns = [column.to_arrow() if isinstance(column, Cells) else list(column) for column in table.columns]
        try:
            if not writers:
                found = [
                    table.types.get(name) or pyarrow.array(list(column)).type
                    for name, column in zip(names, table.columns, strict=True)
                ]
                schema = pyarrow.schema(zip(names, map(_settled, found), strict=True))
                writers.append(pyarrow.parquet.ParquetWriter(file, schema))
            writers[0].write_table(pyarrow.table(dict(zip(names, columns, strict=True)), writers[0].schema))
        except pyarrow.ArrowException as error:
            raise InputError(f"{table.origin} has a column of mixed types ({error}). Write .jsonl instead.") from None

    try:
        behind(write, _of_one_header(tables))
    finally:
        for writer in writers:
            writer.close()


def _settled(kind: Any) -> Any:
    """A column that begins with only missing values is taken for text."""
    import pyarrow

    if pyarrow.types.is_list(kind):
        return pyarrow.list_(_settled(kind.value_type))
    return pyarrow.string() if pyarrow.types.is_null(kind) else kind


def _of_one_header(tables: Iterable[Table]) -> Iterator[Table]:
    header = None
    for table in tables:
        if table.header != (header := header or table.header):
            raise InputError(
                f"{table.place(0)} or a later row has columns that the first rows lack. Write .jsonl instead."
            )
        yield table


def _distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:i] else f"{name}.{i + 1}" for i, name in enumerate(names)]
