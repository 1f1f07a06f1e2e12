"""Cutting text into records and cells, by the rules of Python's strict `csv` reader, which the tests compare it with.

That reader is slower than scoring the texts. Arrow's is fast, but merges rows silently after a stray quote.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np

from gramnet import limits
from gramnet.data.table import TABLE_ROWS
from gramnet.errors import InputError
from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.ragged import Ragged, offsets_of
from gramnet.text.cells import SPACE_STARTS, Cells

Record = tuple[int, list[str]]  # a line number and its cells
_LF, _CR, _SPACE = map(ord, "\n\r ")
_WHOLE, _OPEN_QUOTE, _STRAY_QUOTE = range(3)


@dataclass(frozen=True)
class Records:
    cells: Cells
    firsts: Array  # [records + 1] where each record's cells begin; an empty line has one empty cell
    lines: Array  # [records]

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Records":
        widths = np.array([len(cells) for _, cells in records], np.int64)
        cells = Cells.of(chain.from_iterable(cells for _, cells in records))
        return cls(cells, offsets_of(widths), np.array([line for line, _ in records], np.int64))

    def __iter__(self) -> Iterator[Record]:
        return self.some(np.arange(len(self.lines)))

    def some(self, rows: Array) -> Iterator[Record]:
        numbers = Ragged.of(np.arange(len(self.cells)), self.firsts).take(rows)
        cells = iter(self.cells[numbers.flat()])
        for line, width in zip(self.lines[rows].tolist(), numbers.lengths.tolist(), strict=True):
            yield line, list(islice(cells, width))

    @property
    def widths(self) -> Array:
        return np.diff(self.firsts)

    def blank(self) -> Array:
        """[records] whether every cell is empty or spaces."""
        unsure = self.cells.begin_with(SPACE_STARTS)
        filled = (self.cells.utf8.lengths > 0) & ~unsure
        unsure &= ~np.repeat(np.logical_or.reduceat(filled, self.firsts[:-1]), self.widths)
        filled[unsure] = [not cell.isspace() for cell in self.cells[unsure]]
        return ~np.logical_or.reduceat(filled, self.firsts[:-1])

    def column(self, number: int, rows: Array) -> Cells:
        return self.cells[self.firsts[rows] + number]


def split_records(blocks: Iterable[bytes], separator: str, quote: str, origin: str) -> Iterator[Records]:
    """UTF-8, cut anywhere, to runs of whole records. With no separator, each line is one cell, just as it stands.

    Otherwise spaces before a cell are dropped, and so are empty lines at the end.
    """
    between, around = (np.frombuffer(bytearray(mark.encode()), np.uint8) for mark in (separator, quote))
    padded = separator not in ("", " ")
    rest, line = bytearray(), 1
    for block, following in pairwise(chain(filter(None, blocks), [b""])):
        rest += block
        end = len(rest) - (bool(following) and rest.endswith(b"\r"))
        if separator and rest.endswith((b"\r", b"\n")):
            end = len(rest.rstrip(b"\r\n"))
        if following:  # the last line may go on in the next block
            after = rest.rfind(b"\n", 0, end) + 1
            end = max(after, rest.rfind(b"\r", after, end) + 1)
        done, problem = 0, _WHOLE
        while done < end and problem == _WHOLE:
            data = np.frombuffer(rest, np.uint8)[done:end]
            text, bounds, firsts, lines, used, problem = _split(data, between, around, padded, TABLE_ROWS)
            lines, done = lines + line, done + used
            if separator and len(long := np.flatnonzero(np.diff(bounds) > limits.TEXT_BYTES)):
                raise InputError(
                    f"{origin}, line {lines[np.searchsorted(firsts, long[0], 'right') - 1]:,}: a cell runs past "
                    f"the limit of {limits.TEXT_BYTES:,} bytes. Shorten it, or close its quote."
                )
            if len(lines) > 1:
                yield Records(Cells(Ragged.of(text, bounds[: firsts[-1] + 1])), firsts, lines[:-1])
            line = int(lines[-1])
        if problem == _STRAY_QUOTE or (problem and not following):
            raise InputError(
                f"{origin}, line {line:,}: a quote is not closed where its cell ends. "
                "Double the quotes inside a quoted cell, or set data.quote=none if the file does not quote."
            )
        rest = rest[done:]
        if len(rest) >= limits.LINE_CHARACTERS:
            raise InputError(f"{origin}, line {line:,} is over {limits.LINE_CHARACTERS:,} bytes long. Split it.")


def filled_lines(blocks: Iterable[bytes], origin: str) -> Iterator[tuple[list[int], Cells]]:
    """Runs of the lines that are not blank, trimmed, with their numbers."""
    for block in split_records(blocks, "", "", origin):
        if (filled := ~block.blank()).any():
            yield block.lines[filled].tolist(), block.cells[filled].trimmed()[0]


@kernel
def _stands_at(data: Array, at: int, mark: Array) -> bool:
    same = 0
    while same < len(mark) and at + same < len(data) and data[at + same] == mark[same]:
        same += 1
    return 0 < same == len(mark)


@kernel
def _break_size(data: Array, at: int) -> int:
    """How many bytes the line break here has, if there is one."""
    if at == len(data) or (data[at] != _LF and data[at] != _CR):
        return 0
    return 2 if data[at] == _CR and at + 1 < len(data) and data[at + 1] == _LF else 1


@kernel
def _run(data: Array, at: int, mark: Array, text: Array, size: int) -> int:
    """Copy up to the next line break or possible mark, and return how many bytes that was."""
    source, target, stop = data[at:], text[size:], mark[0] if len(mark) else np.uint8(_LF)
    for i in range(len(source)):
        byte = target[i] = source[i]
        if byte == stop or (byte <= _CR and (byte == _LF) | (byte == _CR)):
            return i
    return len(source)


@kernel
def _quoted_cell(data: Array, at: int, quote: Array, text: Array, size: int) -> tuple[int, int, int, bool]:
    """Copy the cell whose quote stands `at`. Returns the new `at` and `size`, its line breaks, and if it closed."""
    at, breaks = at + len(quote), 0
    length = _run(data, at, quote, text, size)
    while at + length < len(data):
        at, size = at + length, size + length
        if _stands_at(data, at, quote):
            at += len(quote)
            if not _stands_at(data, at, quote):  # a doubled quote stands for one
                return at, size, breaks, True
        breaks += _break_size(data, at) == 1
        at, size = at + 1, size + 1  # `_run` has copied this byte
        length = _run(data, at, quote, text, size)
    return len(data), size + length, breaks, False


@kernel
def _plain_cell(data: Array, at: int, separator: Array, text: Array, size: int) -> int:
    """Copy the cell that begins `at`, and return its length."""
    end = at + _run(data, at, separator, text, size)
    while end < len(data) and not (_break_size(data, end) or _stands_at(data, end, separator)):
        end += 1 + _run(data, end + 1, separator, text, size + end + 1 - at)
    return end - at


@kernel
def _split(
    data: Array, separator: Array, quote: Array, padded: bool, most: int
) -> tuple[Array, Array, Array, Array, int, int]:
    """The cells' bytes and bounds, each record's first cell and line, the bytes of whole records, and any problem."""
    text, bounds = np.empty(len(data), np.uint8), np.empty(len(data) + 2, np.int32)
    firsts, lines = np.zeros(most + 1, np.int64), np.zeros(most + 1, np.int64)
    bounds[0] = 0
    at, used, size, cells, records, line, problem = 0, 0, 0, 0, 0, 0, _WHOLE
    while used < len(data) and records < most and problem == _WHOLE:
        while padded and at < len(data) and data[at] == _SPACE:
            at += 1
        if _stands_at(data, at, quote):
            at, size, breaks, closed = _quoted_cell(data, at, quote, text, size)
            line, problem = line + breaks, _WHOLE if closed else _OPEN_QUOTE
        else:
            length = _plain_cell(data, at, separator, text, size)
            at, size = at + length, size + length
        cells += 1
        bounds[cells] = size
        if _stands_at(data, at, separator):
            at += len(separator)
        elif at < len(data) and not _break_size(data, at):
            problem = _STRAY_QUOTE
        elif problem == _WHOLE:
            at += _break_size(data, at)
            used, records, line = at, records + 1, line + 1
            firsts[records], lines[records] = cells, line
    offsets = bounds[: cells + 1].astype(np.int64)
    return text[:size], offsets, firsts[: records + 1], lines[: records + 1], used, problem
