"""CSV and TSV: finding the separator and the quoting, and reading every cell as typed."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from gramnet.config import Data
from gramnet.data.formats.header import SAMPLE_RECORDS, find_header, no_header, tables_under
from gramnet.data.formats.records import Record, split_records
from gramnet.data.table import TABLE_BYTES, Note, Table
from gramnet.errors import InputError
from gramnet.runtime.files import TextFile

_RAGGED = (
    "Put quotes around a text that holds the separator or a line break, "
    "or say how the file is written with data.separator and data.quote."
)


def read_delimited(file: TextFile, kind: str, data: Data, note: Note) -> Iterator[Table]:
    head = "".join(sample_lines(file)).encode("utf-8", "replace")
    separators = data.separator or ("\t,;|" if kind == "tsv" else ",;\t|")
    samples = {separator: _sample(head, separator, data) for separator in separators}
    headers = {separator: header for separator, sample in samples.items() if (header := find_header(sample, data))}
    if not headers:
        for _ in file.blocks():  # another encoding is the likelier cause
            pass
        raise no_header(str(file), max(samples.values(), key=_agreeing), data)
    separator = max(headers, key=lambda s: (headers[s].rank, len(headers[s].names) > 1, _agreeing(samples[s])))
    header = headers[separator]
    quote = "" if data.quote == "none" else '"' if data.quote == "auto" else data.quote
    if data.quote == "auto" and separator == "\t" and not _is_quoted(file, len(header.names), header.line):
        quote = ""
    records = split_records(file.blocks(), separator, quote, str(file))
    yield from tables_under(header, records, str(file), "tsv" if separator == "\t" else "csv", _RAGGED, note)


def sample_lines(file: TextFile) -> list[str]:
    head, size = [], 0
    for line in islice(file.lines(), SAMPLE_RECORDS):
        head.append(line)
        if (size := size + len(line)) > TABLE_BYTES:
            break
    return head


def _sample(head: bytes, separator: str, data: Data) -> list[Record]:
    """The first records, under whichever quoting gives more rows of one width."""
    options = []
    for quote in {"auto": ('"', ""), "none": ("",)}.get(data.quote, (data.quote,)):
        options.append(list[Record]())
        with suppress(InputError):  # the sample may stop inside a quoted cell
            for block in split_records([head], separator, quote, ""):
                options[-1].extend(block)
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
    if not any(b'"' in block for block in file.blocks()):
        return False
    quotes, full_lines = False, True
    for block in split_records(file.blocks(), "\t", "", str(file)):
        first = np.searchsorted(block.lines, header_line)
        quotes = quotes or ord('"') in block.cells[block.firsts[first] :].utf8.flat()
        full_lines = full_lines and bool(((block.widths == width) | block.blank())[first:].all())
        if quotes and not full_lines:
            return True
    with suppress(InputError):
        cells = (block.cells.utf8.values for block in split_records(file.blocks(), "\t", '"', ""))
        return quotes and not any(ord("\n") in text or ord("\r") in text for text in cells)
    return False
