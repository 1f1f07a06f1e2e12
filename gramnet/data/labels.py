"""Label cells to class numbers. What a cell means can depend on the others, so one reader sees all of a source."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain

import numpy as np

from gramnet import limits
from gramnet.config import Data
from gramnet.data.columns import UNNAMED_FORMATS
from gramnet.data.label_cells import (
    BITS,
    NUMBER,
    Cell,
    Named,
    are_intervals,
    flag_columns,
    hashable,
    parse,
    split_names,
    tidy_name,
)
from gramnet.data.table import Table, fold_name, kinds_in
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.text.folding import visible

NULL, EMPTY = -2, -1  # in place of a row's count of labels. Among lists, an empty cell is a list of none.
_NUMBER = re.compile(NUMBER)


@dataclass(frozen=True)
class Sighting:
    """Where a label first stands."""

    place: str
    row: int  # among all rows that were read
    first: bool  # of its file
    last: bool  # of its table, as a file's last row is


class LabelReader:
    """Numbers labels in order of appearance, after the `known` ones, and notices two spellings of one label."""

    def __init__(self, data: Data, classes: Sequence[str] = (), known: Iterable[str] = ()) -> None:
        self.data, self.classes = data, {str(number): name for number, name in enumerate(classes, 1)}
        self.names = list(known)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.folded = {_fold(name): number for name, number in self.numbers.items()}
        self.known, self.sightings = set(self.names), dict[str, Sighting]()
        self.multilabel = False
        self.lists = False  # whether some cell is written as a list
        self.intervals = False  # whether they are ranges of numbers instead
        self.width: int | None = None  # of lists that hold a 1 or a 0 for each label; 0 where they hold names
        self.zeros = False  # whether some flag column spells out a no
        self.rows, self.origin = 0, ""

    def read(self, table: Table, withheld: Array | None = None) -> tuple[Array, Array]:
        """All rows' class numbers in one array, and [rows] how many each has, or NULL or EMPTY."""
        cells = self._cells(table)
        for row in () if withheld is None else np.flatnonzero(withheld).tolist():
            cells[row] = None
        firsts = dict(zip(reversed(cells), range(len(cells) - 1, -1, -1), strict=True))
        meanings = self._meanings(sorted(firsts, key=firsts.__getitem__), lambda cell: table.place(firsts[cell]))
        numbers, counts = dict[Cell, tuple[int, ...]](), dict[Cell, int]()
        for cell, meaning in meanings.items():
            self.multilabel |= isinstance(meaning, tuple)
            names = filter(None, map(tidy_name, meaning if isinstance(meaning, tuple) else [meaning or ""]))
            found = (self._number(name, isinstance(meaning, Named), table, firsts[cell]) for name in names)
            numbers[cell] = tuple(dict.fromkeys(found))
            counts[cell] = len(numbers[cell]) or (NULL if cell is None else 0 if isinstance(meaning, tuple) else EMPTY)
        self.rows, self.origin = self.rows + len(table), table.origin
        flat = np.fromiter(chain.from_iterable(map(numbers.__getitem__, cells)), np.int32)
        return flat, np.fromiter(map(counts.__getitem__, cells), np.int32, len(cells))

    def _cells(self, table: Table) -> list[Cell]:
        names = label_columns(table, self.data)
        if len(names) > 1:
            columns = flag_columns(table, names)
            # Beside 1s and 0s, a null means that nobody knows. Beside 1s alone, it is how the file says no.
            self.zeros |= any(False in column for column in columns)
            return [
                None
                if (None in row if self.zeros else not any(row))
                else Named(name for name, flag in zip(names, row, strict=True) if flag)
                for row in zip(*columns, strict=True)
            ]
        values = table.column(names[0], "data.label")
        if table.format == "fasttext":  # a line with one label says nothing about the others
            return [value and (value[0] if len(value) == 1 else tuple(value)) for value in values]
        return list(values) if kinds_in(values) == {str} else hashable(table, values)

    def _meanings(self, cells: list[Cell], place: Callable[[Cell], str]) -> dict[Cell, Cell]:
        def meaning(cell: Cell, separator: str | None, among_lists: bool) -> Cell:
            if not isinstance(cell, str) or cell in self.known:
                return cell
            try:
                return parse(cell, separator, among_lists)
            except ValueError as error:
                raise InputError(f"{place(cell)}: the label is {listing([cell])}. {error}") from None

        if not self.lists and not self.data.label_separator and (self.intervals or are_intervals(cells)):
            self.intervals = True
            return {cell: cell for cell in cells}
        self.lists = self.lists or any(isinstance(meaning(cell, None, False), tuple) for cell in cells)
        meanings = {cell: meaning(cell, self.data.label_separator, self.lists) for cell in cells}
        for cell, found in meanings.items() if (separator := self.data.label_separator) else ():
            if type(found) is tuple:
                parts = ([entry] if entry in self.known else split_names(entry, separator or "") for entry in found)
                meanings[cell] = tuple(chain(*parts))
        listed = {cell: found for cell, found in meanings.items() if type(found) is tuple and any(found)}
        if self.width is None and listed:
            self.width = self._width(listed, place)
        for cell, entries in listed.items() if self.width else ():
            flags = [BITS.get(entry.strip().lower()) for entry in entries]
            if len(flags) != self.width or None in flags:
                raise InputError(
                    f"{place(cell)}: the label is {listing([cell])}, where others are {self.width} 1s and 0s, "
                    "one for each label. Write every row that way, or every row as a list of names."
                )
            meanings[cell] = Named(self.classes.get(str(i + 1), str(i)) for i, flag in enumerate(flags) if flag)
        return meanings

    def _width(self, listed: dict[Cell, tuple[str, ...]], place: Callable[[Cell], str]) -> int:
        """Lists of class numbers never repeat one. Lists with a place for each label have one length."""
        lists = {cell: [entry.strip().lower() for entry in entries] for cell, entries in listed.items()}
        repeats = [cell for cell, entries in lists.items() if len(set(entries)) < len(entries)]
        entries, (width, *others) = set(chain(*lists.values())), dict.fromkeys(map(len, lists.values()))
        if entries <= BITS.keys() and (repeats or (width == 2 and not others and len(self.known) <= 2)):
            if self.classes and len(self.classes) != width:
                raise InputError(f"{self.data.classes} names {len(self.classes)} labels, and the rows have {width}.")
            return width
        if width > 1 and not others and all(map(_NUMBER.fullmatch, entries)):
            shares = [cell for cell, found in lists.items() if any(0 < float(entry) < 1 for entry in found)]
            shuffled = list(lists) if len(entries) == width and len(set(map(tuple, lists.values()))) > 1 else []
            if odd := shares or repeats or shuffled:
                raise InputError(
                    f"{place(odd[0])}: the label is {listing([odd[0]])}, which looks like a score or a count for each "
                    "label. Write a 1 or a 0 for each, or list the names of those that apply."
                )
        return 0

    def _number(self, name: str, by_name: bool, table: Table, row: int) -> int:
        if self.classes and not by_name and name.isdecimal() and name not in self.classes.values():
            if name not in self.classes:
                raise InputError(
                    f"{table.place(row)}: the label {name} has no name in {self.data.classes}, whose lines name the "
                    f"numbers 1 to {len(self.classes)}. Number the labels from 1 and give each a line, "
                    "or do without that file."
                )
            name = self.classes[name]
        if name not in self.numbers:
            self._add(name, table, row)
        return self.numbers[name]

    def _add(self, name: str, table: Table, row: int) -> None:
        similar, place = self.data.similar_labels, table.place(row)
        twin = self.folded.get(_fold(name)) if similar != "keep" else None
        if twin is not None and similar == "merge":
            self.numbers[name] = twin
        elif twin is not None:
            raise InputError(
                f"{place}: the label {listing([name])} differs from {listing([self.names[twin]])} only in how it is "
                "written. Set data.similar_labels=merge if they are one class, or data.similar_labels=keep if not."
            )
        elif len(self.names) == limits.CLASSES:
            raise InputError(
                f"{place}: {listing([name])} takes the labels past the limit of {limits.CLASSES:,} classes. "
                "Check that data.label names the right column, and set data.label_separator if a cell holds several."
            )
        else:
            self.numbers[name] = self.folded[_fold(name)] = len(self.names)
            self.names.append(name)
            first = row == 0 and table.origin != self.origin
            self.sightings[name] = Sighting(place, self.rows + row, first, row == len(table) - 1)


def label_columns(table: Table, data: Data) -> Sequence[str]:
    if table.format in UNNAMED_FORMATS:
        return ("label",)
    return ("cats",) if not data.is_set("label") and not table.has("label") and table.has("cats") else data.label


def _fold(name: str) -> str:
    """Equal for two spellings of one label."""
    folded = fold_name(unicodedata.normalize("NFKC", visible(html.unescape(name)))).removeprefix("__label__")
    folded = re.sub(r"""^(['"])(.+)\1$|^'(?=[=+\-@])""", r"\2", folded).rstrip(". ") or name
    digits = {"true": "1", "false": "0"}.get(folded) or re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", folded)
    # A hash such as 12e456 is no number.
    if _NUMBER.fullmatch(digits) and len(digits) < 28 and not re.search(r"e\d|e[-+]\d{4}", digits):
        return str((Decimal(digits) + 0).normalize())
    return folded


def label_order(name: str) -> tuple[object, ...]:
    """Sorts numbers by value, so that 1, 2, 10 stay in that order, and words after them."""
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return 0, float(name), name
    return 1, re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name


def indicators(numbers: Array, counts: Array, classes: int) -> Array:
    """[rows, classes] True where a row has the label."""
    matrix = np.zeros((len(counts), classes), bool)
    matrix[np.repeat(np.arange(len(counts)), np.maximum(counts, 0)), numbers] = True
    return matrix
