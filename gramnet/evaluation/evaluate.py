"""Scoring a classifier on labelled rows, as a stream."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gramnet.classifier import Classifier, as_classifier
from gramnet.config import ConfigLike, Data
from gramnet.config.loading import Overrides, as_words
from gramnet.data.labelled import read_labelled
from gramnet.data.labels import EMPTY, LabelReader, indicators
from gramnet.data.rows import Rows
from gramnet.data.sources import open_source
from gramnet.data.stored import SUPERSEDED, Seen, StoredRows
from gramnet.errors import InputError, listing
from gramnet.evaluation.metrics import Evaluation, Mistake, Scorecard
from gramnet.evaluation.predictions import data_settings
from gramnet.evaluation.published import published_errors
from gramnet.runtime.jit import Array

MISTAKES = 20
BATCH_BYTES = 4 << 20


def evaluate(
    classifier: Classifier | str | Path,
    source: Any = None,
    overrides: Overrides = (),
    *,
    config: ConfigLike = None,
    device: str = "auto",
) -> Evaluation:
    """Score a classifier on a source's test split, on all of a source that has none, or on its run's own test rows.

    Args:
        classifier: A classifier, or the folder of a run, a saved model or an export.
        source: A path, a benchmark's name or a table. By default, the config's source or the run's test rows.
        overrides: `data.key=value` settings, for a source that is laid out unlike the training data.
        config: A config, as `train` takes it. Its `data` section says how to read the source.
        device: Where a folder's networks run: auto, cpu, cuda or mps.
    """
    return assess(as_classifier(classifier, device), source, as_words(overrides), config).result()


def assess(
    classifier: Classifier, source: Any = None, overrides: Sequence[str] = (), config: ConfigLike = None
) -> "Assessment":
    stored, notes = StoredRows(classifier.run) if classifier.run else None, list[str]()
    data = data_settings(classifier, source, overrides, notes.append, config)
    assessment = Assessment(classifier, Seen.of(classifier.run), notes=notes)
    if classifier.run and (classifier.run / SUPERSEDED).exists():
        assessment.notes.append(
            f"Training in {classifier.run} began again and has not finished. This is the model from before that."
        )
    if data.source is not None:
        batches = read_rows(data, assessment)
    elif stored and stored.exists():
        if overrides:
            notes.append("data.* settings have no effect on the run's own test rows. Name a source with --data.")
        test = stored.read(classifier.labels, classifier.multilabel)
        assessment.labels, assessment.benchmark, batches = test.labels, test.benchmark, test.batches(BATCH_BYTES)
    else:
        raise InputError(
            "This model has no test split of its own. Give labelled rows to score it on, with --data FILE."
        )
    for rows in batches:
        assessment.add(rows)
    return assessment


@dataclass
class Assessment:
    classifier: Classifier
    seen: Seen | None = None
    labels: list[str] = field(default_factory=list)  # the classifier's, then any others that the rows have
    benchmark: str | None = None
    notes: list[str] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    unlabelled: int = 0
    truncated: int = 0
    blank: int = 0
    reached: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.labels = self.labels or list(self.classifier.labels)
        self.card = Scorecard(len(self.classifier.labels))
        self.answered, self.fresh = np.zeros(2, np.int64), np.zeros(2, np.int64)  # rows, and the right ones

    def add(self, rows: Rows, scores: Array | None = None) -> Array:
        """Returns which rows were predicted rightly."""
        parts = self.classifier.slices(len(rows))
        return np.concatenate([self._add(rows.take(part), None if scores is None else scores[part]) for part in parts])

    def _add(self, rows: Rows, scores: Array | None) -> Array:
        scores = self.classifier.scores(rows.texts, self.reached) if scores is None else scores
        probabilities = self.classifier.calibrated(scores)
        chosen, confidence = self.classifier.decide(probabilities)
        right = self.card.add(rows.targets, probabilities, chosen, confidence)
        answers = self.classifier.answers(confidence)
        self.answered += answers.sum(), right[answers].sum()
        if self.seen is not None:
            fresh = ~self.seen.holds(rows.texts)
            self.fresh += fresh.sum(), right[fresh].sum()
        self.truncated += int(self.classifier.model.cut_short(rows.texts).sum())
        self.blank += int((rows.texts.utf8.lengths == 0).sum())
        wrong = np.flatnonzero(~right)
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]].tolist():
            names = self._spelled(rows.targets[row]), self._spelled(chosen[row])
            self.mistakes.append(Mistake(rows.texts[row], *names, float(confidence[row])))
        self.mistakes = sorted(self.mistakes, key=lambda mistake: -mistake.confidence)[:MISTAKES]
        return right

    def result(self) -> Evaluation:
        counts = self.card.counts
        if not counts.rows:
            raise InputError(
                f"There are no labelled rows to score ({self.unlabelled:,} have no label). Check data.label."
            )
        known, true = len(self.classifier.labels), counts.table[2]
        unknown = [label for label, rows in zip(self.labels[known:], true[known:], strict=False) if rows]
        notes = list(dict.fromkeys(self.notes))
        if unknown:
            notes.append(f"The model never saw {listing(unknown)} in training. Rows with such a label count as wrong.")
        if self.unlabelled:
            notes.append(f"{self.unlabelled:,} rows have no label, and are not scored.")
        if self.blank:
            notes.append(f"{self.blank:,} rows have a blank or missing text, and are scored as they are.")
        if self.truncated:
            notes.append(f"{self.truncated:,} texts are longer than the network reads, and it saw only part of each.")
        if np.count_nonzero(counts.table[1]) == 1 < np.count_nonzero(true) and counts.rows >= 10:
            notes.append(
                f"The model predicts {listing([self.labels[counts.table[1].argmax()]])} for every row, "
                "so it has learned "
                "nothing of use. Try more epochs, another learning rate, or training.class_weights=balanced."
            )
        if verdict := self.against_baseline():
            notes.append(verdict)
        more: dict[str, Any] = {}
        if self.classifier.abstain_below is not None:
            rows, right = self.answered.tolist()
            more |= {"coverage": rows / counts.rows, "precision": right / rows if rows else None}
        if self.seen is not None:
            rows, right = self.fresh.tolist()
            more |= {"overlap": counts.rows - rows, "accuracy_without_overlap": right / rows if rows else None}
        return self.card.summary(
            self.labels[: len(true)],
            unlabelled=self.unlabelled,
            truncated=self.truncated,
            reached={member: rows / counts.rows for member, rows in self.reached.items()},
            unknown_labels=unknown,
            published=published_errors(self.benchmark, counts.rows),
            notes=notes,
            **more,
        )

    def against_baseline(self) -> str | None:
        """Says so where the model does no better than the commonest answer. Rows of one answer cannot show that."""
        counts, majority = self.card.counts, self.card.majority
        if counts.right > majority or majority == counts.rows:
            return None
        return (
            f"The model is no better than the majority baseline: it is right on {counts.accuracy:.1%} of these "
            f"{counts.rows:,} rows, and always giving the commonest answer on {majority / counts.rows:.1%}."
        )

    def _spelled(self, target: Array) -> str:
        return (
            self.labels[target]
            if target.ndim == 0
            else json.dumps([self.labels[i] for i in np.flatnonzero(target)], ensure_ascii=False)
        )


def read_rows(data: Data, assessment: Assessment) -> Iterator[Rows]:
    """A source's labelled rows, numbered as the classifier numbers them. What is left out goes into the assessment."""
    classifier, note = assessment.classifier, assessment.notes.append
    source = open_source(data, note).for_testing()
    if len(source.splits) > 1:
        note(f"{source.name} has no test split, so all of its rows are scored.")
    reader = LabelReader(source.data, source.classes, classifier.labels)
    reader.lists = classifier.multilabel
    assessment.labels, assessment.benchmark = reader.names, source.name
    for part in read_labelled(source, reader, note):
        table, texts, numbers, counts = part.table, part.texts, part.numbers, part.counts
        if not classifier.multilabel and counts.max(initial=0) > 1:
            raise InputError(
                f"{table.place(int(counts.argmax()))} has several labels, but this model predicts one for each text."
            )
        labelled = counts >= (EMPTY if classifier.multilabel else 1)
        assessment.unlabelled += int((~labelled).sum())
        if labelled.any():
            targets = indicators(numbers, counts[labelled], len(reader.names)) if classifier.multilabel else numbers
            yield Rows(texts if labelled.all() else texts.take(labelled), targets, multilabel=classifier.multilabel)
    if (
        not classifier.multilabel
        and assessment.card.counts.rows
        and not assessment.card.counts.table[2, : len(classifier.labels)].any()
    ):
        note(
            f"None of these labels is one of the model's: {listing(classifier.labels)}. For class numbers, "
            "set data.classes."
        )
