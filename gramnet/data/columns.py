"""Giving a table's columns their meaning: texts, labels, users, weights and times."""

import ast
import math
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from gramnet.config import Data
from gramnet.data.table import Table, cell_text, matches
from gramnet.errors import InputError, listing
from gramnet.runtime.files import TextFile
from gramnet.runtime.jit import Array
from gramnet.text.hashing import hash_words
from gramnet.text.texts import Texts, as_strings

Label = str | tuple[str, ...] | None  # one class, any number of classes, or not labelled
_UNNAMED_FORMATS = ("lines", "fasttext", "folder")  # their columns are always "text" and "label"
_WRITTEN_LIST = re.compile(r"""\s*\[(\s*("[^"\\]*"|'[^'\\]*')\s*(,|(?=\])))*\]\s*""")
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", "n", ""), False)


def texts_of(table: Table, data: Data) -> Texts:
    """The text columns, joined by line breaks, with the users where the table has them."""
    names: Sequence[str] = ("text",) if table.format in _UNNAMED_FORMATS else data.text
    if len(names) == 1 and not matches(table.header, names[0]):  # the fields of Zhang's files: text.1, text.2
        names = [name for name in table.header if re.fullmatch(rf"{re.escape(names[0])}\.\d", name)] or names
    parts = [table.strings(name, "data.text") for name in names]
    joined = ("\n".join(filter(None, map(str.strip, row))) for row in zip(*parts, strict=True))
    has_users = data.user is not None and matches(table.header, data.user)
    users = hash_ids(table.strings(data.user, "data.user")) if data.user and has_users else None
    return Texts.of(parts[0] if len(parts) == 1 else list(joined), users, data.escaped_newlines, table.place)


def user_blocks(texts: Any, users: Any, escaped_newlines: bool = False, rows: int = sys.maxsize) -> Iterator[Texts]:
    """Texts from a program, in any kind of sequence, with their users if it has them. There is at least one block."""
    strings, ids = as_strings(texts), None if users is None else hash_ids(as_strings(users))
    if ids is not None and len(ids) != len(strings):
        raise InputError(f"There are {len(strings):,} texts and {len(ids):,} users. Give one user, or None, for each.")
    for start in range(0, len(strings) or 1, rows):
        part, place = slice(start, start + rows), lambda row, start=start: f"Text {start + row}"
        yield Texts.of(strings[part], None if ids is None else ids[part], escaped_newlines, place)


def user_texts(texts: Any, users: Any) -> Texts:
    return next(user_blocks(texts, users))


def hash_ids(values: Iterable[Any]) -> Array:
    """[rows] hashes of user or group ids, and 0 where a row has none."""
    names = [cell_text(value).strip() for value in values]
    return hash_words(names) * np.fromiter(map(bool, names), np.uint64, len(names))


def labels_of(table: Table, data: Data) -> list[Label]:
    names = ("label",) if table.format in _UNNAMED_FORMATS else data.label
    if len(names) > 1:
        flags = zip(*(_flags(table, name) for name in names), strict=True)
        return [tuple(name for name, flag in zip(names, row, strict=True) if flag) for row in flags]
    values = table.column(names[0], "data.label")
    if table.format == "fasttext":  # a line with one label says nothing about the others
        values = [value[0] if value and len(value) == 1 else value for value in values]
    classes = class_names(data.classes, data.encoding) if data.classes else {}
    seen: dict[str, Label] = {}

    def name(row: int, value: Any) -> str:
        text = unicodedata.normalize("NFC", cell_text(value).strip())
        if data.classes and text.isdecimal() and text not in classes and text not in classes.values():
            raise InputError(
                f"{table.place(row)}: the label {text} has no name in {data.classes}, whose lines name the numbers "
                f"1 to {len(classes)}. Number the labels from 1 and give each a line, or do without that file."
            )
        return classes.get(text, text)

    def parse(row: int, value: Any) -> Label:
        if isinstance(value, dict | bytes):
            raise InputError(f"{table.place(row)}: the label is {listing([value])}. Give a name or a list of names.")
        if isinstance(value, list | tuple | set | np.ndarray):
            return tuple(dict.fromkeys(filter(None, (name(row, each) for each in value))))
        if isinstance(value, str) and _WRITTEN_LIST.fullmatch(value):  # as gramnet and pandas write a list into a cell
            with suppress(ValueError, SyntaxError):
                return parse(row, ast.literal_eval(value.strip()))
        if data.label_separator:
            return parse(row, cell_text(value).split(data.label_separator))
        return name(row, value) or None

    return [
        (seen.get(value) or seen.setdefault(value, parse(row, value))) if type(value) is str else parse(row, value)
        for row, value in enumerate(values)
    ]


def weights_of(table: Table, name: str) -> Array:
    weights = np.array([_number(cell) for cell in table.strings(name, "data.weight")])
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        value = table.column(name, "data.weight")[bad[0]]
        raise InputError(
            f"{table.place(bad[0])}: the weight is {listing([value])}. Give a number from 0 up, such as 1.5."
        )
    return weights


def times_of(table: Table, name: str) -> Array:
    """[rows] numbers that rise with time. Only ISO dates are read: 01/02/2024 is two different days."""
    times = np.empty(len(table))
    for row, cell in enumerate(table.strings(name, "data.time")):
        times[row] = _number(cell)
        if not math.isfinite(times[row]):
            try:
                moment = datetime.fromisoformat(cell.strip())
            except ValueError:
                raise InputError(
                    f"{table.place(row)}: the time is {listing([cell])}. "
                    "Write it as 2024-01-31, as 2024-01-31 14:05, or as a number."
                ) from None
            times[row] = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return times


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _flags(table: Table, name: str) -> list[bool]:
    cells = table.strings(name, "data.label")
    try:
        return [_FLAGS[cell.strip().lower()] for cell in cells]
    except KeyError as error:
        row = [cell.strip().lower() for cell in cells].index(error.args[0])
        raise InputError(
            f"{table.place(row)}: '{name}' is {listing([cells[row]])}. "
            "With one column for each label, write 1 or 0, true or false, or yes or no."
        ) from None


def class_names(path: str, encoding: str) -> dict[str, str]:
    """Class numbers, from 1, to the names on the file's lines."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file. data.classes is a text file with one class name on each line.")
    names = filter(None, map(str.strip, TextFile(Path(path), encoding).lines()))
    return {str(number): name for number, name in enumerate(names, 1)}
