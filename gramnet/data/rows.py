"""All of a source's labelled rows, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gramnet.data.columns import UNNAMED_FORMATS, hash_ids, weights_of
from gramnet.data.label_checks import check_strays
from gramnet.data.labelled import read_labelled
from gramnet.data.labels import EMPTY, LabelReader, indicators
from gramnet.data.sources import Source
from gramnet.data.table import Note
from gramnet.data.times import Times
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Growing, Spool
from gramnet.text.hashing import copy_keys
from gramnet.text.texts import Texts

SPLITS = ("train", "validation", "test", "holdout")


@dataclass(frozen=True)
class Rows:
    texts: Texts
    targets: Array  # [rows] class numbers, or [rows, classes] booleans for multi-label data
    weights: Array | None = None  # [rows]
    multilabel: bool = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, texts=self.texts.take(rows), targets=self.targets[rows], weights=weights)

    def weights_at(self, rows: Array | slice = slice(None)) -> Array:
        return np.ones(len(self.targets[rows]), np.float32) if self.weights is None else self.weights[rows]

    def score_columns(self, classes: int) -> int:
        """Two exclusive classes share one column, which stands for the second."""
        return 1 if classes == 2 and not self.multilabel else classes

    def counts(self, classes: int) -> Array:
        return self.targets.sum(0) if self.multilabel else np.bincount(self.targets, minlength=classes)


@dataclass(frozen=True)
class Corpus:
    """Labelled rows, with what is needed to split them."""

    name: str
    rows: Rows
    labels: list[str]
    split: Array  # [rows] positions in SPLITS, as the source gave them
    keys: Array  # [rows] equal for copies
    groups: Array | None = None
    times: Array | None = None
    unlabelled: int = 0


def read_corpus(source: Source, note: Note, known: Sequence[str] = ()) -> Corpus:
    """`known` are the labels of a model that goes on learning, whose spellings the source must keep to."""
    data = source.data
    spool, times = Spool(np.uint8, data.cache), Times(data)
    reader = LabelReader(data, source.classes, dict.fromkeys([*known, *(data.label if len(data.label) > 1 else ())]))
    parts: dict[str, Growing] = {}
    for part in read_labelled(source, reader, note):
        table, texts, tested = part.table, part.texts, part.split == "test"
        for key in filter(data.is_set, ("text", "label") if table.format in UNNAMED_FORMATS and not parts else ()):
            note(f"data.{key} has no effect on {table.origin}, which has no columns.")
        spool.add(texts.utf8.flat(), texts.utf8.lengths)
        found = {"numbers": part.numbers, "counts": part.counts, "keys": copy_keys(texts)}
        found["split"] = np.full(len(table), SPLITS.index(part.split), np.int8)
        if data.user:
            found["users"] = hash_ids(table.column(data.user, "data.user"))
        # These steer training and cutting, so a given test split does without them.
        unused = np.ones(len(table))
        if data.group:
            found["groups"] = hash_ids(unused if tested else table.column(data.group, "data.group"))
        if data.weight:
            found["weights"] = unused if tested else weights_of(table, data.weight)
        if data.time:
            times.skip(len(table)) if tested else times.add(table)
        for name, values in found.items():
            parts.setdefault(name, Growing(values.dtype)).add(values)
    whole = {name: parts.pop(name).finish() for name in list(parts)} | ({"times": times.finish()} if data.time else {})
    if not len(whole.get("counts", ())):
        raise InputError(f"{source.name} has no rows. It needs texts with their labels.")
    numbers, counts = whole.pop("numbers"), whole.pop("counts")
    texts, labelled = Texts(spool.finish(), whole.pop("users", None)), counts >= (EMPTY if reader.multilabel else 1)
    if not len(numbers):
        raise InputError(f"No row of {source.name} has a label in '{data.label[0]}'. Check data.label.")
    targets = indicators(numbers, counts[labelled], len(reader.names)) if reader.multilabel else numbers
    if unlabelled := int((~labelled).sum()):
        note(f"{unlabelled:,} of the {len(counts):,} rows of {source.name} have no label, and are left out.")
        whole = {name: values[labelled] for name, values in whole.items()}
    check_strays(reader, texts, np.flatnonzero(labelled), whole["keys"], targets)
    texts = texts.take(labelled) if unlabelled else texts
    if blank := int((texts.utf8.lengths == 0).sum()):
        note(
            f"{blank:,} labelled rows of {source.name} have no text in '{data.text[0]}'. They are kept as blank texts."
        )
    if spare := [name for name in source.classes if name not in reader.numbers]:
        note(f"No row has {listing(spare)} of {data.classes}. Check that its first line names the label 1.")
    rows = Rows(texts, targets, whole.pop("weights", None), multilabel=reader.multilabel)
    return Corpus(source.name, rows, reader.names, unlabelled=unlabelled, **whole)
