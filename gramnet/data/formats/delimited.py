"""CSV and TSV: finding the separator and the quoting, and reading every cell as typed."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from gramnet.config import Data
from gramnet.data.formats.header import SAMPLE_RECORDS, find_header, no_header, tables_under
from gramnet.data.formats.records import NO_SEPARATOR, QuoteError, Record, split_records
from gramnet.data.table import Note, Table
from gramnet.errors import InputError
from gramnet.runtime.files import TextFile

_RAGGED = (
    "Put quotes around a text that holds the separator or a line break, "
    "or say how the file is written with data.separator and data.quote."
)
_BARE_QUOTE = re.compile(r'(?:^|\t) *+[^"\t]++"')
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_delimited(file: TextFile, kind: str, data: Data, note: Note) -> Iterator[Table]:
    head, bom = next(file.line_blocks(), [])[:SAMPLE_RECORDS], file.start(3).startswith(_BOMS)
    separators = data.separator or ("\t,;|" if kind == "tsv" else ",;\t|")
    samples = {separator: _sample(head, separator, data) for separator in separators}
    headers = {separator: header for separator, sample in samples.items() if (header := find_header(sample, data))}
    if not headers:
        for _ in file.blocks():  # another encoding is the likelier cause
            pass
        if not any(samples.values()):  # or a first record that cannot be read
            list(split_records([head], separators[0], '"', str(file)))
        raise no_header(str(file), max(samples.values(), key=_agreeing), data)
    separator = max(headers, key=lambda s: (headers[s].rank, len(headers[s].names) > 1, _agreeing(samples[s])))
    header = headers[separator]
    if alone := len(header.names) == 1 and not data.separator:  # then the `;` of ";)" separates nothing
        separator = separators[0]
    quote = "" if data.quote == "none" else '"' if data.quote == "auto" else data.quote
    if data.quote == "auto" and separator == "\t" and not _is_quoted(file, len(header.names), header.line):
        quote = ""
    records = split_records(file.line_blocks(), NO_SEPARATOR if alone else separator, quote, str(file))
    for table in tables_under(header, records, str(file), kind, _RAGGED, note):
        yield replace(table, separator=separator, bom=bom, written=None if alone else table.written)


def _sample(head: list[str], separator: str, data: Data) -> list[Record]:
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
    quotes, full_lines, bare_quote = False, True, False
    for line in islice(file.lines(), max(header_line - 1, 0), None):
        quotes = quotes or '"' in line
        bare_quote = bare_quote or ('"' in line and bool(_BARE_QUOTE.search(line)))
        full_lines = full_lines and (line.count("\t") == width - 1 or line.isspace())
        if quotes and not full_lines:
            return True
    if bare_quote:  # a spreadsheet would have quoted that cell
        return False
    with suppress(QuoteError):
        blocks = split_records(file.line_blocks(), "\t", '"', str(file))
        return quotes and not any("\n" in cell or "\r" in cell for each in blocks for row in each.rows for cell in row)
    return False
