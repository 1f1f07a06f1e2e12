"""A source's tables with their texts and labels, for training and for evaluation alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gramnet.config import Data
from gramnet.data.columns import UNNAMED_FORMATS, texts_of
from gramnet.data.label_checks import check_names
from gramnet.data.labels import LabelReader, label_columns
from gramnet.data.sources import Source
from gramnet.data.table import Note, Table, fold_name, kinds_in, matches
from gramnet.runtime.jit import Array
from gramnet.runtime.threads import ahead
from gramnet.text.texts import Texts

_ANSWERS = ("accept", "reject", "ignore")  # Prodigy's verdict on a row's label


@dataclass(frozen=True)
class Labelled:
    split: str
    table: Table
    texts: Texts
    numbers: Array  # all rows' class numbers, end to end
    counts: Array  # [rows] how many each has, or `labels.NULL` or `labels.EMPTY`


def read_labelled(source: Source, reader: LabelReader, note: Note) -> Iterator[Labelled]:
    data, rejected, headers = source.data, 0, list[str]()
    for split, read in source.splits.items():
        for table in ahead(read()):
            if repeats := _repeated_headers(table, data):
                headers += map(table.place, repeats)
                table = _without(table, set(repeats))
            texts, withheld = texts_of(table, data), _rejected(table, data)
            rejected += 0 if withheld is None else int(withheld.sum())
            yield Labelled(split, table, texts, *reader.read(table, withheld))
    check_names(reader)
    if headers:
        more = f" So are {len(headers) - 1:,} more such rows." if len(headers) > 1 else ""
        note(f"{headers[0]} repeats the header, and is skipped.{more}")
    if rejected:
        note(
            f"{rejected:,} rows of {source.name} have the answer 'reject' or 'ignore', and so count as having no label."
        )


def _repeated_headers(table: Table, data: Data) -> list[int]:
    """As where two files were joined."""
    names = [label_columns(table, data)[0], data.text[0]]
    if table.format in UNNAMED_FORMATS or not all(map(table.has, names)):
        return []
    labels, texts = table.column(names[0], "data.label"), table.column(names[1], "data.text")
    cells = set(labels) if kinds_in(labels) == {str} else {cell for cell in labels if isinstance(cell, str)}
    if not (spellings := {cell for cell in cells if _spells(cell, names[0])}):
        return []
    rows = (row for row, cell in enumerate(labels) if isinstance(cell, str) and cell in spellings)
    return [row for row in rows if _spells(str(texts[row]), names[1])]


def _spells(cell: str, name: str) -> bool:
    return fold_name(cell).strip('"') == fold_name(name)  # a second file's BOM keeps its first cell's quotes


def _without(table: Table, rows: set[int]) -> Table:
    def kept(values: Sequence[object]) -> list:
        return [value for row, value in enumerate(values) if row not in rows]

    return replace(table, columns=list(map(kept, table.columns)), positions=kept(table.positions), written=None)


def _rejected(table: Table, data: Data) -> Array | None:
    if len(found := matches(table.header, "answer")) != 1 or matches([*data.text, *data.label], "answer"):
        return None
    answers = list(table.columns[found[0]])
    if not all(answer in (*_ANSWERS, None, "") for answer in answers if isinstance(answer, str | None)):
        return None
    return np.array([isinstance(answer, str) and answer in _ANSWERS[1:] for answer in answers], bool)
