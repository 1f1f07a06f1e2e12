"""JSON objects as rows, one to a line or in an array, through the standard library's parser."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from gramnet import limits
from gramnet.data.table import TABLE_BYTES, TABLE_ROWS, Table
from gramnet.errors import InputError, listing
from gramnet.runtime.files import TextFile

Row = dict[str, Any]
Block = tuple[Sequence[int], list[Row], list[str]]  # the rows' numbers, the rows, and each as valid JSON on one line
# A Decimal keeps the label 1.0 as typed. People also type a bare tab in a string, which strict JSON forbids.
_STRICT, _LENIENT = (json.JSONDecoder(parse_float=Decimal, strict=strict) for strict in (True, False))
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)
_BETWEEN = re.compile(r"[\s,]*")
_EXAMPLE = '{"text": "late again", "label": "delivery"}'
_scalar = json.JSONEncoder(ensure_ascii=False).encode


def read_json(file: TextFile) -> Iterator[Table]:
    start = next(file.blocks(), "").lstrip()
    spread = re.match(r"\[|\{[ \t]*[\r\n]", start)  # an array, or objects that were printed over several lines
    names: dict[str, None] = {}  # every key so far, since a row may leave some out
    for numbers, rows, written in _items(file, start[0] == "[") if spread else _lines(file):
        names |= {key: None for keys in dict.fromkeys(map(tuple, rows)) for key in keys}
        columns = [[row.get(name) for row in rows] for name in names]
        yield Table(str(file), list(names), columns, numbers, "item" if spread else "line", "jsonl", written)


def to_json(value: Any) -> str:
    """On one line. `json` alone would round a decimal to a float."""
    if isinstance(value, str | int | float | None):
        return _scalar(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_scalar(str(key))}: {to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    return to_json(value.tolist()) if hasattr(value, "tolist") else _scalar(spelled(value))


def spelled(value: Any) -> str:
    """For a value that text formats have no type for, such as a date or bytes."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def with_keys_renamed(written: Iterable[str], names: dict[str, str]) -> list[str]:
    return [to_json({names.get(key, key): value for key, value in _STRICT.decode(row).items()}) for row in written]


def _lines(file: TextFile) -> Iterator[Block]:
    done = 0
    for block in file.line_blocks():
        numbers, rows, written = [], [], []
        for number, line in enumerate(map(str.strip, block), done + 1):
            if line:
                try:
                    row, end, text = _object(line, 0)
                    if end < len(line):
                        raise ValueError
                except _UNREADABLE:
                    raise InputError(
                        f"{file}, line {number:,} is not a JSON object: {listing([line])}. "
                        f"Write one object on each line, such as {_EXAMPLE}."
                    ) from None
                numbers.append(number)
                rows.append(row)
                written.append(text)
        done += len(block)
        if rows:
            yield numbers, rows, written


def _items(file: TextFile, bracketed: bool) -> Iterator[Block]:
    objects, done = _objects(file, bracketed), 0
    while first := list(islice(objects, 1)):
        block, size = first, len(first[0][1])
        while size < TABLE_BYTES and len(block) < TABLE_ROWS and (item := next(objects, None)):
            block.append(item)
            size += len(item[1])
        yield range(done + 1, done + len(block) + 1), [row for row, _ in block], [text for _, text in block]
        done += len(block)


def _objects(file: TextFile, bracketed: bool) -> Iterator[tuple[Row, str]]:
    """One object at a time, so that memory does not grow with the array."""
    blocks, line = file.blocks(), 1
    text = next(blocks)
    at, open_ = text.index("[") + 1 if bracketed else 0, bracketed
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if open_ and text.startswith("]", at):
            at, open_ = at + 1, False
            continue
        try:
            row, at, written = _object(text, at)
        except _UNREADABLE:  # perhaps only because it goes on in the next block
            line, text, at = line + text.count("\n", 0, at), text[at:], 0
            if len(text) < limits.LINE_CHARACTERS and (more := next(blocks, "")):
                text += more
                continue
            if not (text or open_):
                return
            problem = f"is not a JSON object: {listing([text[:100]])}" if text else "ends before its array does"
            raise InputError(
                f"{file}, line {line:,} {problem}. Write an array of objects, such as [{_EXAMPLE}]."
            ) from None
        yield row, re.sub(r"[\r\n]\s*", "", written)


def _object(text: str, start: int) -> tuple[Row, int, str]:
    """The object that begins here, where it ends, and its valid JSON."""
    try:
        row, end = _STRICT.raw_decode(text, start)
        written = text[start:end]
    except ValueError:
        row, end = _LENIENT.raw_decode(text, start)
        written = to_json(row)
    if type(row) is not dict:
        raise ValueError
    return row, end, written
