"""Finding the header of a CSV, a TSV or a sheet, and lining its rows up under it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from gramnet.config import Data
from gramnet.data.formats.records import Record, Records
from gramnet.data.table import Note, Table, fold_name, missing_column
from gramnet.errors import InputError, listing

SAMPLE_RECORDS = 500
TITLE_RECORDS = 30  # how far down a header may stand


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int  # 0 where the file has none
    rank: int  # how sure: a header that holds more of the wanted names wins


def find_header(sample: list[Record], data: Data) -> Header | None:
    """The row that names the wanted columns, the names in `data.columns`, or names inferred from the values."""
    sample = [(line, [cell.strip() for cell in cells]) for line, cells in sample if any(map(str.strip, cells))]
    if not sample:
        return None
    if data.columns:
        fits = sum(len(cells) == len(data.columns) for _, cells in sample)
        is_header = list(map(fold_name, sample[0][1])) == list(map(fold_name, data.columns))
        return Header(list(data.columns), sample[0][0] if is_header else 0, fits)
    texts, labels = set(map(fold_name, data.text)), set(map(fold_name, data.label))
    best = None
    for number, (line, cells) in enumerate(sample[:TITLE_RECORDS]):
        names = set(map(fold_name, cells))
        # Rows above a header are dropped as its title, so they must not look like the rows below it.
        titled = all(sum(map(bool, above)) < max(sum(map(bool, cells)), 2) for _, above in sample[:number])
        rank = 1 + len(labels & names)
        if texts <= names and titled and (best is None or rank > best.rank):
            best = Header(cells, line, rank)
    return best or _infer([cells for _, cells in sample], data)


def no_header(origin: str, sample: list[Record], data: Data) -> InputError:
    rows = [cells for _, cells in sample[:TITLE_RECORDS] if any(map(str.strip, cells))]
    if not rows:
        return InputError(f"{origin} has no rows. It needs a header and at least one row.")
    header = [cell.strip() for cell in next((cells for cells in rows if sum(map(bool, cells)) > 1), rows[0])]
    if "\0" in "".join(header):
        return InputError(f"{origin}, line 1 holds NUL bytes. If it is UTF-16 text, set data.encoding=utf-16.")
    name = next((name for name in data.text if fold_name(name) not in map(fold_name, header)), data.text[0])
    more = " If the file has no header, name its columns in order, such as data.columns=[label,text]."
    return missing_column(origin, header, name, "data.text", more)


def _infer(rows: list[list[str]], data: Data) -> Header | None:
    """Names for a headerless file: a label and a text in either order, or Zhang's class number and text fields."""
    width = len(rows[0])
    rows = [row for row in rows if len(row) == width]
    if width < 2 or len(rows) < 2 or len(data.text) > 1 or len(data.label) > 1:
        return None
    columns = list(zip(*rows, strict=True))
    sizes = [sum(map(len, column)) for column in columns]
    label = 0 if width > 2 else sizes.index(min(sizes))
    values = columns[label]
    numbered = all(re.fullmatch(r"-?\d{1,4}", value) for value in values)
    # A header's name would not come again further down its own column, and labels repeat where ids do not.
    if not ((numbered or values[0] in values[1:]) and len(set(values)) < len(values)) or max(sizes) <= sizes[label]:
        return None
    if width == 2:
        return Header([*data.label, *data.text][:: -1 if label else 1], 0, 0)
    # Only prose is joined into the text: a column of ids or ratings could give the label away.
    if (
        numbered
        and width <= 4
        and all(2 * sum(" " in c for c in column) >= sum(map(bool, column)) for column in columns[1:])
    ):
        return Header([*data.label, *(f"{data.text[0]}.{i}" for i in range(1, width))], 0, 0)
    return None


def tables_under(
    header: Header, blocks: Iterable[Records], origin: str, kind: str, remedy: str, note: Note
) -> Iterator[Table]:
    """The records below the header, each of which must fill it. A blank one is a row only in a table of one column."""
    width, unit = len(header.names), "row" if kind == "xlsx" else "line"
    if header.rank == 0 and header.line == 0:
        note(f"{origin} has no header. Its columns are read as {listing(header.names)}.")
    empty = True
    for block in blocks:
        kept: Sequence[int] = range(len(block.rows))
        full = set(map(len, block.rows)) == {width} and all(map(str.strip, map(itemgetter(0), block.rows)))
        if not (full and block.lines[0] > header.line):
            block, kept = _sorted_out(block, header, f"{origin}, {unit}", remedy, note)
        if kept:
            rows, lines, written = block.rows, block.lines, block.written
            if len(kept) < len(rows):
                rows, lines = [rows[i] for i in kept], [lines[i] for i in kept]
                written = written and [written[i] for i in kept]
            columns = [list(map(itemgetter(number), rows)) for number in range(width)]
            yield Table(origin, header.names, columns, lines, unit, kind, written)
            empty = False
    if empty:
        yield Table(origin, header.names, [()] * width, (), unit, kind)


def _sorted_out(block: Records, header: Header, where: str, remedy: str, note: Note) -> tuple[Records, list[int]]:
    """The records, each cut to the header's width, and which of them are rows."""
    kept, width = [], len(header.names)
    for number, (line, cells) in enumerate(block):
        filled = any(map(str.strip, cells))
        if line < header.line and filled:
            note(f"{where} {line} stands above the header, and is skipped as a title.")
        if line <= header.line or not (filled or width == 1):
            continue
        if len(cells) != width:
            if filled and (len(cells) < width or "".join(cells[width:]).strip()):
                raise InputError(
                    f"{where} {line:,} has {len(cells)} cells where {width} are expected: {listing(cells, 4)}. {remedy}"
                )
            cells[:], block = cells[:width] or [""], replace(block, written=None)
        kept.append(number)
    return block, kept
