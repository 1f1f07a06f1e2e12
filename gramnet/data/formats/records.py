"""Lines to records, by the standard library's strict CSV reader.

Arrow's reader merges rows silently after two stray quotes. Polars' pads a short row, and refuses `5" screen`.
"""

import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from gramnet import limits
from gramnet.errors import InputError

Record = tuple[int, list[str]]  # a line number and its cells
NO_SEPARATOR = "\ud800"  # no decoded text holds half a surrogate pair, so each record is one cell

# `csv`'s engine, loaded a second time: its limit on a cell is global, and the program's own must stay as it is.
_SPEC: Any = importlib.util.find_spec("_csv")
_CSV: Any = importlib.util.module_from_spec(_SPEC)
_SPEC.loader.exec_module(_CSV)
_OPEN_QUOTE, _LONG_CELL = "unexpected end of data", "field larger"


class QuoteError(InputError):
    pass


@dataclass(frozen=True)
class Records:
    rows: list[list[str]]  # an empty line has no cells
    lines: Sequence[int]  # where each begins
    written: list[str] | None = None  # each as it stands in the file, where any CSV reader would read that alike

    def __iter__(self) -> Iterator[Record]:
        return zip(self.lines, self.rows, strict=True)


def split_records(blocks: Iterable[list[str]], separator: str, quote: str, origin: str) -> Iterator[Records]:
    """Runs of lines to runs of whole records. Empty lines at the end are dropped."""
    _CSV.field_size_limit(limits.TEXT_BYTES)
    padded_quote = re.compile(f" +{quote}").match
    rest, first = list[str](), 1
    for block, following in pairwise(chain(blocks, [[]])):
        rest += block
        end = len(rest)
        while end and not rest[end - 1].rstrip("\r\n"):
            end -= 1
        rows, ends, problem = _parse(rest[:end], separator, quote, skip_spaces=False)
        standard = bool(quote == '"' or not (quote or any('"' in line for line in rest)))
        spaced = [cell for cells in rows for cell in cells if cell and cell[0] == " "]
        # Spaces before a cell belong to it, unless they pad a quoted one, as in `a, "b, c"`.
        if quote and separator != " " and (problem or any(map(padded_quote, spaced))):
            other = _parse(rest[:end], separator, quote, skip_spaces=True)
            if other[2] != problem or _unspaced(other[0]) != _unspaced(rows):
                (rows, ends, problem), standard = other, False
        used = ends[-1] if ends else 0
        if rows:
            single = used == len(rows)  # no record has more than one line
            written = rest[:used] if single else ["".join(rest[a:b]) for a, b in pairwise([0, *ends])]
            lines = range(first, first + used) if single else [first + start for start in (0, *ends[:-1])]
            yield Records(rows, lines, written if standard else None)
        rest, first = rest[used:], first + used
        _check(problem, bool(following), f"{origin}, line {first:,}")
        if problem and sum(map(len, rest)) >= limits.LINE_CHARACTERS:
            raise InputError(f"{origin}, line {first:,} is over {limits.LINE_CHARACTERS:,} characters long. Split it.")


def _parse(lines: list[str], separator: str, quote: str, skip_spaces: bool) -> tuple[list[list[str]], list[int], str]:
    """The whole records, the line at which each ends, and what stopped the reader, if anything."""
    quoting = {"quotechar": quote} if quote else {"quotechar": None, "quoting": _CSV.QUOTE_NONE}
    reader = _CSV.reader(lines, delimiter=separator, strict=True, skipinitialspace=skip_spaces, **quoting)
    rows, ends = [], []
    try:
        for cells in reader:
            rows.append(cells)
            ends.append(reader.line_num)
    except _CSV.Error as error:
        return rows, ends, str(error)
    return rows, ends, ""


def _unspaced(rows: list[list[str]]) -> list[list[str]]:
    return [[cell.lstrip(" ") for cell in cells] for cells in rows]


def _check(problem: str, more_to_come: bool, place: str) -> None:
    if problem.startswith(_LONG_CELL):
        raise InputError(
            f"{place}: a cell runs past the limit of {limits.TEXT_BYTES:,} bytes. Shorten it, or close its quote."
        )
    if problem and not (problem == _OPEN_QUOTE and more_to_come):
        raise QuoteError(
            f"{place}: a quote is not closed where its cell ends. "
            "Double the quotes inside a quoted cell, or set data.quote=none if the file does not quote."
        )
