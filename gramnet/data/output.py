"""Writing tables. Users' text stays text: a spreadsheet must not run it, nor a terminal obey it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import IO, Any

from gramnet.data.table import Table, cell_text
from gramnet.errors import InputError
from gramnet.printable import printable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def write_tables(tables: Iterable[Table], kind: str, file: IO[bytes], terminal: bool = False) -> None:
    if kind == "parquet":
        return _write_parquet(tables, file)
    for block in _json_lines(tables) if kind == "jsonl" else _delimited(tables, "\t" if kind == "tsv" else ","):
        file.write(printable(block.decode()).encode() if terminal else block)
        file.flush()


def _json_lines(tables: Iterable[Table]) -> Iterator[bytes]:
    encode = json.JSONEncoder(ensure_ascii=False, default=_json_value).encode
    for table in tables:
        names = _distinct(table.header)
        lines = "".join([encode(dict(zip(names, row, strict=True))) + "\n" for row in zip(*table.columns, strict=True)])
        for separator in "\x85\u2028\u2029":  # some readers take these for the end of a line
            lines = lines.replace(separator, json.dumps(separator)[1:-1])
        yield lines.encode("utf-8", "backslashreplace")


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _delimited(tables: Iterable[Table], separator: str) -> Iterator[bytes]:
    header = None
    for table in tables:
        if header is None:
            header = table.header
            yield _rows([[name] for name in header], separator)
        _check_same(header, table)
        yield _rows(table.columns, separator)


def _rows(columns: Sequence[Sequence[Any]], separator: str) -> bytes:
    def cell(text: str) -> str:
        if text[:1] in "=+-@ \t\r\n" and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            text = "'" + text
        quoted = separator in text or '"' in text or "\n" in text or "\r" in text
        return '"' + text.replace('"', '""') + '"' if quoted else text

    def cells(column: Sequence[Any]) -> Iterable[str]:
        kinds = set(map(type, column))
        return map(repr, column) if kinds == {int} else map(cell, column if kinds == {str} else map(_flat, column))

    lines = "\n".join(map(separator.join, zip(*map(cells, columns), strict=True)))
    return (lines + "\n").encode("utf-8", "replace") if len(columns[0]) else b""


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

    writer = None
    for table in tables:
        names = _distinct(table.header)
        try:
            if writer is None:
                header = table.header
                found = [
                    table.types.get(name) or pyarrow.array(column).type
                    for name, column in zip(names, table.columns, strict=True)
                ]
                writer = pyarrow.parquet.ParquetWriter(
                    file, pyarrow.schema(zip(names, map(_settled, found), strict=True))
                )
            _check_same(header, table)
            writer.write_table(pyarrow.table(dict(zip(names, map(list, table.columns), strict=True)), writer.schema))
        except pyarrow.ArrowException as error:
            raise InputError(f"{table.origin} has a column of mixed types ({error}). Write .jsonl instead.") from None
    if writer:
        writer.close()


def _settled(kind: Any) -> Any:
    """A column that begins with only missing values is taken for text."""
    import pyarrow

    if pyarrow.types.is_list(kind):
        return pyarrow.list_(_settled(kind.value_type))
    return pyarrow.string() if pyarrow.types.is_null(kind) else kind


def _check_same(header: list[str], table: Table) -> None:
    if table.header != header:
        raise InputError(f"{table.place(0)} or a later row has columns that the first rows lack. Write .jsonl instead.")


def _distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:i] else f"{name}.{i + 1}" for i, name in enumerate(names)]
