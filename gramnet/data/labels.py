"""Label names to class numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from gramnet import limits
from gramnet.data.columns import Label
from gramnet.data.table import Table, fold_name
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array


class LabelIndex:
    """Numbers labels in order of appearance, and notices two spellings of one label."""

    def __init__(self, similar: str, known: Iterable[str] = ()) -> None:
        self.similar = similar
        self.names = list(known)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.folded = {_fold(name): number for name, number in self.numbers.items()}
        self.multilabel = False

    def encode(self, labels: Sequence[Label], table: Table) -> tuple[Array, Array]:
        """All rows' class numbers in one array, and [rows] how many each has; -1 where it is not labelled."""
        if tuple in set(map(type, labels)):
            self.multilabel = True
            groups = [(label,) if isinstance(label, str) else label for label in labels]
            counts = np.array([-1 if group is None else len(group) for group in groups], np.int32)
            flat: list[str] = list(chain.from_iterable(filter(None, groups)))
        else:
            counts = np.array([1 if label else -1 for label in labels], np.int32)
            flat = [label for label in labels if isinstance(label, str)]
        for name in dict.fromkeys(flat):
            if name not in self.numbers:
                self._add(name, labels, table)
        return np.array([self.numbers[name] for name in flat], np.int32), counts

    def _add(self, name: str, labels: Sequence[Label], table: Table) -> None:
        twin = self.folded.get(_fold(name)) if self.similar != "keep" else None
        if twin is not None and self.similar == "merge":
            self.numbers[name] = twin
            return
        if twin is None and len(self.names) < limits.CLASSES:
            self.numbers[name] = self.folded[_fold(name)] = len(self.names)
            self.names.append(name)
            return
        place = table.place(
            next(i for i, label in enumerate(labels) if name in (label if isinstance(label, tuple) else (label,)))
        )
        if twin is None:
            raise InputError(
                f"{place}: {listing([name])} takes the labels past the limit of {limits.CLASSES:,} classes. "
                "Check that data.label names the right column."
            )
        raise InputError(
            f"{place}: the label {listing([name])} differs from {listing([self.names[twin]])} only in case, spacing or "
            "a full stop. Set data.similar_labels=merge if they are one class, or data.similar_labels=keep if not."
        )


def _fold(name: str) -> str:
    return fold_name(unicodedata.normalize("NFKC", name)).rstrip(". ") or name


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
