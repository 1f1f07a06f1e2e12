"""Giving a table's columns their meaning: texts, users and weights."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gramnet.config import Data
from gramnet.data.table import Table, cell_text, matches
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.text.hashing import hash_words
from gramnet.text.texts import Texts, as_strings

UNNAMED_FORMATS = ("lines", "fasttext", "folder")  # their columns are always "text" and "label"


def texts_of(table: Table, data: Data) -> Texts:
    """The text columns, joined by line breaks, with the users where the table has them."""
    names: Sequence[str] = ("text",) if table.format in UNNAMED_FORMATS else data.text
    if len(names) == 1 and not matches(table.header, names[0]):  # the fields of Zhang's files: text.1, text.2
        names = [name for name in table.header if re.fullmatch(rf"{re.escape(names[0])}\.\d", name)] or names
    parts = [table.strings(name, "data.text") for name in names]
    joined = ("\n".join(filter(None, map(str.strip, row))) for row in zip(*parts, strict=True))
    has_users = data.user is not None and table.has(data.user)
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


def weights_of(table: Table, name: str) -> Array:
    weights = np.array([number(cell) for cell in table.strings(name, "data.weight")])
    if (bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        value = table.column(name, "data.weight")[bad[0]]
        raise InputError(
            f"{table.place(bad[0])}: the weight is {listing([value])}. Give a number from 0 up, such as 1.5."
        )
    return weights


def number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan
