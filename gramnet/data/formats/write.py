"""Writing tables. Every value comes out as it went in, but a spreadsheet must not run it, nor a terminal obey it."""

import csv
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from gramnet.data.formats.json_rows import to_json
from gramnet.data.formats.read import format_of, suffix_of
from gramnet.data.formats.sheets import write_sheet
from gramnet.data.formats.values import as_text, guarded, may_run
from gramnet.data.table import Shares, Table, kinds_in
from gramnet.errors import InputError
from gramnet.printable import printable
from gramnet.runtime.atomic import replacing
from gramnet.runtime.compression import compressed

WRITTEN = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx")
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")  # some readers of JSON lines take these for the end of a line
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def check_name(path: Path) -> None:
    if format_of(path.name) is None or suffix_of(path.name) in ("xls", "xlsm", "ods"):
        raise InputError(f"Cannot tell what to write to {path}. End its name with one of .{', .'.join(WRITTEN)}.")


def write_file(tables: Iterable[Table], path: Path, exact: bool = False) -> None:
    """In the format and the compression that the name gives."""
    with _opened(path) as raw, compressed(raw, path.name) as file:
        write_tables(tables, format_of(path.name) or "", file, exact)


def write_tables(
    tables: Iterable[Table], kind: str, file: IO[bytes], exact: bool = False, terminal: bool = False
) -> None:
    """`exact` leaves formulas unguarded, for a file that only programs read."""

    def put(text: str) -> None:
        file.write((printable(text) if terminal else text).encode("utf-8", "backslashreplace"))

    if kind in ("json", "jsonl"):
        return _write_json(tables, put, kind == "json")
    if kind == "xlsx":
        return write_sheet(_of_one_header(tables), file)
    if kind == "parquet":
        from gramnet.data.formats.parquet import ParquetWriter  # which imports Arrow

        with closing(ParquetWriter(file)) as writer:
            for table in _of_one_header(map(_distinct, tables), writer.survey):
                writer.write(table)
        return None
    separator = ""
    for table in _of_one_header(tables):
        if not separator:
            own = table.separator if table.format == "csv" or table.separator != "\t" else ""
            separator = "\t" if kind == "tsv" else own or ","
            header = _records([[name] for name in table.header], separator, exact)[0]
            put("\ufeff" * (table.bom and not terminal) + header + "\n")
        put(_delimited(table, separator, exact))
    return None


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():  # a pipe is written to, and not replaced
        with path.open("wb") as pipe:
            yield pipe
    else:
        with replacing(path.resolve()) as draft, draft.open("wb") as file:
            yield file


def _delimited(table: Table, separator: str, exact: bool) -> str:
    """`csv`'s writer is slower than a linear model, so a row that needs no change is copied as it was written."""
    own = len(table.columns) - table.added
    if table.written is None or table.separator != separator or not table.added:
        return "\n".join([*_records(table.columns, separator, exact), ""])
    rows = [row.rstrip("\r\n") for row in table.written]
    suspects = () if exact else table.columns[:own]
    for row in {row for column in suspects for row in may_run(column)}:
        rows[row] = _records([[column[row]] for column in suspects], separator, exact)[0]
    added = _records(table.columns[own:], separator, exact)
    return "".join(chain.from_iterable(zip(rows, repeat(separator), added, repeat("\n"), strict=False)))


def _records(columns: Sequence[Sequence[Any]], separator: str, exact: bool) -> list[str]:
    def cells(column: Sequence[Any]) -> Iterable[str]:
        if isinstance(column, Shares):
            return [f"{share:.6f}" for share in column]
        if kinds_in(values := list(column)) == {str} and (exact or not may_run(values)):
            return values
        return map(as_text if exact else guarded, values)

    records: list[str] = []
    # It quotes the characters of its line end, so that has both, and is then cut off.
    writer = csv.writer(SimpleNamespace(write=records.append), delimiter=separator, lineterminator="\r\n")
    writer.writerows(zip(*map(cells, columns), strict=True))
    return [record[:-2] for record in records]


def _write_json(tables: Iterable[Table], put: Callable[[str], None], as_array: bool) -> None:
    before = "[\n"
    for rows in filter(None, map(_objects, tables)):
        text = before + ",\n".join(rows) if as_array else "\n".join([*rows, ""])
        put(text if text.isascii() else _LINE_BREAKS.sub(lambda found: json.dumps(found[0])[1:-1], text))
        before = ",\n"
    if as_array:
        put("[]\n" if before == "[\n" else "\n]\n")


def _objects(table: Table) -> list[str]:
    """Rows that came as JSON stay as they were written, and gain the added columns."""
    # One call for a column is several times faster than one a row. JSON never has a bare line break in a value.
    by_lines = json.JSONEncoder(ensure_ascii=False, separators=("\n", "")).encode
    copied = table.written if table.format == "jsonl" and table.added else None
    first = len(table.header) - table.added if copied else 0
    opened = (row[:-1] + ", " if '"' in row else "{" for row in copied) if copied else repeat("{")
    parts: list[Iterable[str]] = [opened]
    for name, column in zip(_distinct(table).header[first:], table.columns[first:], strict=True):
        simple = len(column) and kinds_in(column) <= {str, int, float, bool, type(None)}
        parts.append(repeat(f"{', ' if len(parts) > 1 else ''}{to_json(name)}: "))
        parts.append(by_lines(list(column))[1:-1].split("\n") if simple else map(to_json, column))
    return list(map("".join, zip(*parts, repeat("}", len(table)), strict=False)))


def _of_one_header(tables: Iterable[Table], survey: Callable[[Table], None] = lambda table: None) -> Iterator[Table]:
    tables = iter(tables)
    if (first := next(tables, None)) is None:
        return
    header = None
    for table in _widest(chain([first], tables), survey) if first.format == "jsonl" else chain([first], tables):
        if table.header != (header := header or table.header):
            raise InputError(f"{table.origin} has other columns than {first.origin}. Write .jsonl instead.")
        yield table


def _widest(tables: Iterable[Table], survey: Callable[[Table], None]) -> Iterator[Table]:
    """Any row of JSON may bring a new key or type, so the tables wait in an unnamed file until all have been seen."""
    names: dict[str, None] = {}
    with tempfile.TemporaryFile() as spool:
        for table in tables:
            _check_characters(table)
            survey(table)
            own = len(table.header) - table.added
            names, added = names | dict.fromkeys(table.header[:own]), table.header[own:]
            pickle.dump(replace(table, written=None), spool)
        end, header = spool.tell(), [*names, *added]
        spool.seek(0)
        while spool.tell() < end:
            table = pickle.load(spool)
            columns = dict(zip(table.header, table.columns, strict=True))
            yield replace(table, header=header, columns=[columns.get(name, [None] * len(table)) for name in header])


def _check_characters(table: Table) -> None:
    for row, written in enumerate(table.written or ()):
        escaped = "\\ud" in written or "\\uD" in written
        if _HALF_CHARACTER.search(to_json(json.loads(written)) if escaped else "" if written.isascii() else written):
            raise InputError(
                f"{table.place(row)} holds half of a surrogate pair, which only JSON can spell. Write .jsonl instead."
            )


def _distinct(table: Table) -> Table:
    """A name that comes again gets its column's number."""
    names: dict[str, None] = {}
    for number, name in enumerate(table.header, 1):
        own = name
        while own in names or (own != name and own in table.header):
            own += f".{number}"
        names[own] = None
    return replace(table, header=list(names))
