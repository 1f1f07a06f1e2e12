"""CSV and TSV: finding the separator and the quoting, and reading every cell as typed."""

import csv
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from gramnet import limits
from gramnet.config import Data
from gramnet.data.header import SAMPLE_RECORDS, Record, find_header, no_header, tables_under
from gramnet.data.table import TABLE_BYTES, Note, Table
from gramnet.data.textfile import TextFile
from gramnet.errors import InputError

_LIMIT_LOCK = threading.Lock()
_RAGGED = (
    "Put quotes around a text that holds the separator or a line break, "
    "or say how the file is written with data.separator and data.quote."
)


def read_delimited(file: TextFile, kind: str, data: Data, note: Note) -> Iterator[Table]:
    head = sample_lines(file)
    separators = data.separator or ("\t,;|" if kind == "tsv" else ",;\t|")
    samples = {separator: _sample(head, separator, data) for separator in separators}
    headers = {separator: header for separator, sample in samples.items() if (header := find_header(sample, data))}
    if not headers:
        for _ in _records(file.lines(), separators[0], None, str(file)):  # another encoding is the likelier cause
            pass
        raise no_header(str(file), max(samples.values(), key=_agreeing), data)
    separator = max(headers, key=lambda s: (headers[s].rank, len(headers[s].names) > 1, _agreeing(samples[s])))
    header = headers[separator]
    quote = None if data.quote == "none" else '"' if data.quote == "auto" else data.quote
    if data.quote == "auto" and separator == "\t" and not _is_quoted(file, len(header.names), header.line):
        quote = None
    records = _records(file.lines(), separator, quote, str(file))
    yield from tables_under(header, records, str(file), "tsv" if separator == "\t" else "csv", _RAGGED, note)


def sample_lines(file: TextFile) -> list[str]:
    head, size = [], 0
    for line in islice(file.lines(), SAMPLE_RECORDS):
        head.append(line)
        if (size := size + len(line)) > TABLE_BYTES:
            break
    return head


def _sample(head: list[str], separator: str, data: Data) -> list[Record]:
    """The first records, under whichever quoting gives more rows of one width."""
    options = []
    for quote in {"auto": ('"', None), "none": (None,)}.get(data.quote, (data.quote,)):
        options.append(list[Record]())
        with suppress(InputError):  # the sample may stop inside a quoted cell
            options[-1].extend(_records(head, separator, quote, ""))
        if options[-1] and separator != "\t":
            break
    quoted = options[0]
    return quoted if quoted and find_header(quoted, data) else max(options, key=_agreeing)


def _agreeing(sample: list[Record]) -> int:
    """How many records share the commonest width above one."""
    widths = [len(cells) for _, cells in sample if len(cells) > 1]
    return max(map(widths.count, set(widths)), default=0)


def _is_quoted(file: TextFile, width: int, header_line: int) -> bool:
    """Whether a TSV quotes its cells as a spreadsheet does. Most do not, and a stray quote must not swallow rows."""
    full_lines, quotes = True, False
    for line in islice(file.lines(), max(header_line - 1, 0), None):
        quotes = quotes or '"' in line
        full_lines = full_lines and (line.count("\t") == width - 1 or line.isspace())
    if not (quotes and full_lines):
        return quotes
    try:
        return not any(
            "\n" in cell or "\r" in cell for _, cells in _records(file.lines(), "\t", '"', "") for cell in cells
        )
    except InputError:
        return False


def _records(lines: Iterable[str], separator: str, quote: str | None, origin: str) -> Iterator[Record]:
    # The standard reader is the one that refuses a misplaced quote and knows its line; Arrow's merges rows silently.
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, quoting=quoting, strict=True, skipinitialspace=separator != " "
    )
    line = 1
    while True:
        records, failure = [], None
        with _LIMIT_LOCK:  # the size limit is global to the process, so it is raised only while reading
            previous = csv.field_size_limit(limits.TEXT_BYTES)
            try:
                for cells in islice(reader, 64):
                    records.append((line, cells))
                    line = reader.line_num + 1
            except csv.Error as error:
                failure = error
            finally:
                csv.field_size_limit(previous)
        yield from records
        if failure and "field limit" in str(failure):
            raise InputError(
                f"{origin}, line {line:,}: a cell runs past the limit of {limits.TEXT_BYTES:,} bytes. "
                "Shorten it, or close its quote."
            )
        if failure:
            raise InputError(
                f"{origin}, line {line:,}: a quote is not closed where its cell ends ({failure}). "
                "Double the quotes inside a quoted cell, or set data.quote=none if the file does not quote."
            )
        if not records:
            return
