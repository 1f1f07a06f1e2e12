"""Values in formats that have only text."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from gramnet.data.formats.json_rows import spelled, to_json
from gramnet.data.table import cell_text

_FORMULA_START = re.compile(r"\s*[=+\-@]")
# Without a function, a reference or an operator there is nothing to run: marks alone, or a sign, a number and words.
_INERT = re.compile(r"""[^\w"]*|\s*[+-] ?[$€£¥]?[.,]?\d([\d.,]*+[eE][+-]\d)?[\w\s.,'%°$€£¥]*""")


def as_text(value: Any) -> str:
    if isinstance(value, Decimal) and "E+" in str(value):  # written out, 2.5e20 would claim digits that it lacks
        return str(value)
    if value is None or isinstance(value, str | bool | Decimal):
        return cell_text(value)
    return to_json(value) if isinstance(value, float | list | tuple | dict) else spelled(value)


def may_run(cells: Sequence[str]) -> list[int]:
    """The rows that `guarded` has to see."""
    return [row for row, cell in enumerate(cells) if cell and not cell[0].isalnum() and _FORMULA_START.match(cell)]


def guarded(value: Any) -> str:
    """The value's text, after a `'` if a spreadsheet would run it."""
    text = as_text(value)
    runs = _FORMULA_START.match(text) and not isinstance(value, float) and not _INERT.fullmatch(text)
    return "'" + text if runs else text
