"""What one label cell holds: a name, or several, in any of the ways that programs write them."""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from gramnet.data.table import Table, cell_text, is_missing
from gramnet.errors import InputError, listing


class Named(tuple[str, ...]):
    """Labels that were picked out by name. Unlike a plain list's entries, they are never flags or class numbers."""


Cell = str | tuple[str, ...] | None  # one name or none, any number of them, or not labelled
BITS = dict.fromkeys(("1", "1.", "1.0", "true"), True) | dict.fromkeys(("0", "0.", "0.0", "false"), False)
_FLAGS = BITS | dict.fromkeys(("yes", "y", "x"), True) | dict.fromkeys(("no", "n", ""), False)
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
BRACKETED = re.compile(r"\[[^\[\]]+\]|\{[^{}]+\}|<[^<>]+>")  # a list of one bare word, or a name such as [removed]
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_WRAPPED = re.compile(r"(?:np\.)?(?:array|tensor|list|frozenset)\(([\[{].*[\]}])(?:,\s*dtype=[^()]*)?\)", re.DOTALL)
_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|(?:\w*Array\w*|List)\((.*)\)|(?:c|set)\((.*)\)|\((.*,.*|)\)", re.DOTALL)
_TAGS = re.compile(r"(<[^<>]+> ?){2,}|(\[[^\[\]]+\] ?){2,}")
_NOTHING = re.compile(r"(character|integer|numeric)\(0\)|\[(None|null|nan)\]")
_RANGE = re.compile(r"(\d{1,4}):(\d{1,4})")  # how R writes consecutive numbers
_INTERVAL = re.compile(rf"[\[(]\s*({NUMBER}|-[Ii]nf)\s*,\s*({NUMBER}|[Ii]nf)\s*[\])]")
_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|{NUMBER})\)")
_LITERAL = rf"u?(?:{_QUOTED})|(?:{NUMBER}|(?i:true|false))(?![^\s,])"
_LITERALS = re.compile(rf"(?:\s*+(?:{_LITERAL})\s*+,?)*+\s*")
_WORD = rf"""{_QUOTED}|[^\s,\[\]{{}}"':][^,\[\]{{}}":]*+"""
_WORDS = re.compile(rf"(?:\s*+(?:{_WORD})\s*+(?:,|$))++\s*")


def hashable(table: Table, values: Sequence[Any]) -> list[Cell]:
    """Lists and mappings as tuples, and single values as text."""
    cells: list[Cell] = []
    try:
        for value in values:
            cells.append(value if type(value) is str else _cell(value))
    except ValueError as error:
        raise InputError(f"{table.place(len(cells))}: the label is {listing([values[len(cells)]])}. {error}") from None
    return cells


def parse(text: str, separator: str | None, among_lists: bool) -> Cell:
    """A cell of text. Raises ValueError, with the remedy, for a mapping that holds no labels."""
    text = text.strip()
    if text.startswith("{") and ":" in text and isinstance(mapping := _literal(text), dict):
        return _cell(mapping)
    if text.startswith('"[') and isinstance(inner := _literal(text), str):  # JSON that was encoded twice
        text = inner
    if (names := _written_list(text)) is not None:
        return names
    if among_lists and (found := _RANGE.fullmatch(text)):
        return tuple(map(str, range(int(found[1]), int(found[2]) + 1)))
    if BRACKETED.fullmatch(text) and (among_lists or (separator and separator in text)):
        return (text[1:-1],)
    return (text,) if separator else text


def split_names(text: str, separator: str) -> list[str]:
    """A line break or a tab is typed with a backslash, and some files write it so too."""
    return text.replace(separator, meant := {"\\n": "\n", "\\t": "\t"}.get(separator, separator)).split(meant)


def are_intervals(cells: Sequence[Cell]) -> bool:
    """Such as `[0,10]` and `(10,20]`, which are classes, though the first looks like a list."""
    found = [_INTERVAL.fullmatch(cell.strip()) if isinstance(cell, str) else None for cell in cells if cell]
    ends = sorted((float(each[1]), float(each[2])) for each in found if each)
    apart = all(a[1] <= b[0] for a, b in pairwise(ends)) and all(low < high for low, high in ends)
    return any(each and each[0][0] + each[0][-1] in ("(]", "[)") for each in found) or (
        1 < len(ends) == len(found) and apart
    )


def flag_columns(table: Table, names: Sequence[str]) -> list[list[bool | None]]:
    """[labels, rows] with None for a null."""
    columns = []
    for name in names:
        table.strings(name, "data.label")  # refuses lists and objects
        values = table.column(name, "data.label")
        cells = [None if is_missing(value) else cell_text(value).strip().lower() for value in values]
        if (
            row := next((i for i, cell in enumerate(cells) if cell is not None and cell not in _FLAGS), None)
        ) is not None:
            raise InputError(
                f"{table.place(row)}: '{name}' is {listing([values[row]])}. "
                "With one column for each label, write 1 or 0, true or false, or yes or no."
            )
        columns.append([None if cell is None else _FLAGS[cell] for cell in cells])
    return columns


def tidy_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _cell(value: Any) -> Cell:
    if isinstance(value, list | tuple | set | np.ndarray):
        if any(isinstance(each, list | tuple | dict | bytes | np.ndarray) for each in value):
            raise ValueError("Give a name or a list of names.")
        return tuple(map(cell_text, value.tolist() if isinstance(value, np.ndarray) else value))
    if isinstance(value, Mapping) and list(value) == ["choices"] and isinstance(value["choices"], list):  # Label Studio
        return _cell(value["choices"])
    if isinstance(value, Mapping):  # as spaCy's `cats`
        flags = {str(name): _FLAGS.get(cell_text(flag).lower()) for name, flag in value.items()}
        if None in flags.values():
            raise ValueError("Give each name a 1 or a 0, or pick one field, as in data.label=label.name.")
        return Named(name for name, flag in flags.items() if flag)
    if isinstance(value, bytes):
        raise ValueError("Give a name or a list of names.")
    return None if is_missing(value) else cell_text(value)


def _written_list(text: str) -> tuple[str, ...] | None:
    """As JSON, Python, NumPy, R, Spark or PostgreSQL write one. Parentheses around bare words are part of a name."""
    if _NOTHING.fullmatch(text):
        return ()
    if _TAGS.fullmatch(text):
        return tuple(tag[1:-1] for tag in BRACKETED.findall(text))
    if not (found := _LIST.fullmatch(wrapped[1] if (wrapped := _WRAPPED.fullmatch(text)) else text)):
        return None
    inner = _SCALAR.sub(r"\1", found[found.lastindex or 0]).replace("np.True_", "True").replace("np.False_", "False")
    if _LITERALS.fullmatch(inner):
        return tuple(map(_unquoted, re.findall(_LITERAL, inner)))
    if (found.lastindex == 3 or (found.lastindex in (1, 2) and "," in inner)) and _WORDS.fullmatch(inner):
        return tuple(map(_unquoted, re.findall(_WORD, inner)))
    return None


def _unquoted(entry: str) -> str:
    return name if entry.endswith(("'", '"')) and isinstance(name := _literal(entry), str) else entry


def _literal(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(text)
    return None
