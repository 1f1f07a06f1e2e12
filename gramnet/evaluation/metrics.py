"""Scores, added up batch by batch so that memory does not grow with the rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gramnet.printable import brief
from gramnet.runtime.jit import Array

Z95 = 1.959964
MATRIX_CLASSES = 500  # past this, a confusion matrix is too large to be of use
RELIABILITY_BINS = 15
_FINE_BINS = 1000 * RELIABILITY_BINS


@dataclass(frozen=True)
class ClassScore:
    label: str
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Mistake:
    text: str
    label: str
    prediction: str
    confidence: float


@dataclass(frozen=True)
class Evaluation:
    """The fields of `gramnet evaluate --json`. Rates are fractions. docs/evaluation.md defines each."""

    examples: int
    accuracy: float
    error: float
    accuracy_interval: tuple[float, float]
    error_interval: tuple[float, float]
    macro_f1: float
    micro_f1: float
    majority_accuracy: float
    calibration_error: float
    multilabel: bool
    labels: list[str]
    classes: list[ClassScore]
    confusion: list[list[int]] | None
    reliability: list[tuple[float, float, int]]
    coverage_curve: list[tuple[float, float]]
    coverage: float | None = None
    precision: float | None = None
    overlap: int | None = None
    accuracy_without_overlap: float | None = None
    unlabelled: int = 0
    truncated: int = 0
    reached: dict[str, float] = field(default_factory=dict)
    unknown_labels: list[str] = field(default_factory=list)
    published: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return brief(self, "examples", "accuracy", "macro_f1", "majority_accuracy", "coverage", "precision")


def is_right(truth: Array, chosen: Array) -> Array:
    """[rows]. A multi-label row is right only if its whole set of labels is."""
    return truth == chosen if truth.ndim == 1 else (truth == _widened(chosen, truth.shape[1])).all(1)


def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """The 95% interval for a proportion, which stays sound near 0 and 1."""
    middle = (right + Z95**2 / 2) / (total + Z95**2)
    half = Z95 * (right * (total - right) / total + Z95**2 / 4) ** 0.5 / (total + Z95**2)
    return max(middle - half, 0.0), min(middle + half, 1.0)


class Counts:
    """Hits and misses by class. Labels that the model lacks take the numbers after its own."""

    def __init__(self, classes: int) -> None:
        self.rows = self.right = 0
        self.table = np.zeros((3, classes), np.int64)  # hits, predicted, true
        self.matrix: Array | None = np.zeros((0, 0), np.int64)

    def add(self, truth: Array, chosen: Array) -> Array:
        right = is_right(truth, chosen)
        size = max(self.table.shape[1], truth.shape[1] if truth.ndim == 2 else truth.max(initial=0) + 1)
        if truth.ndim == 2:
            truth, chosen, self.matrix = _widened(truth, size), _widened(chosen, size), None
            found = [(truth & chosen).sum(0), chosen.sum(0), truth.sum(0)]
        else:
            found = [np.bincount(values, minlength=size) for values in (truth[right], chosen, truth)]
        if self.matrix is not None:
            self.matrix = np.pad(self.matrix, (0, size - len(self.matrix))) if size <= MATRIX_CLASSES else None
        if self.matrix is not None:
            np.add.at(self.matrix, (truth, chosen), 1)
        self.table = _widened(self.table, size) + found
        self.rows, self.right = self.rows + len(right), self.right + int(right.sum())
        return right

    @property
    def accuracy(self) -> float:
        return self.right / self.rows

    @property
    def f1(self) -> Array:
        return 2 * self.table[0] / np.maximum(self.table[1] + self.table[2], 1)

    @property
    def macro_f1(self) -> float:
        """Over the classes that are true of, or predicted for, some row."""
        present = self.table[1:].any(0)
        return float(self.f1[present].mean()) if present.any() else 0.0


class Scorecard:
    """Counts, with what the calibration and coverage curves need."""

    def __init__(self, classes: int) -> None:
        self.counts = Counts(classes)
        self.by_confidence = np.zeros((3, _FINE_BINS))  # rows, right ones, summed confidence
        self.by_probability = np.zeros((3, _FINE_BINS))  # multi-label: the same for every label of every row
        self.label_sets: dict[bytes, int] = {}

    def add(self, truth: Array, probabilities: Array, chosen: Array, confidence: Array) -> Array:
        right = self.counts.add(truth, chosen)
        self.by_confidence += _binned(confidence, right)
        if truth.ndim == 2:
            self.by_probability += _binned(probabilities.reshape(-1), truth[:, : probabilities.shape[1]].reshape(-1))
            for row, count in zip(*np.unique(np.packbits(truth, axis=1), axis=0, return_counts=True), strict=True):
                key = row.tobytes().rstrip(b"\0")
                self.label_sets[key] = self.label_sets.get(key, 0) + int(count)
        return right

    @property
    def majority(self) -> int:
        """The rows that have the commonest answer."""
        return int(max(self.label_sets.values()) if self.label_sets else self.counts.table[2].max())

    def summary(self, labels: list[str], **more: Any) -> Evaluation:
        counts, multilabel = self.counts, bool(self.label_sets)
        hits, predicted, true = counts.table
        low, high = wilson_interval(counts.right, counts.rows)
        bins = (self.by_probability if multilabel else self.by_confidence).reshape(3, RELIABILITY_BINS, -1).sum(2)
        answered, right = self.by_confidence[:2, self.by_confidence[0] > 0][:, ::-1].cumsum(1)
        points = np.unique(np.searchsorted(answered, np.linspace(0, counts.rows, 51)[1:]))
        rates = zip(hits / np.maximum(predicted, 1), hits / np.maximum(true, 1), counts.f1, true, strict=True)
        return Evaluation(
            examples=counts.rows,
            accuracy=counts.accuracy,
            error=1 - counts.accuracy,
            accuracy_interval=(low, high),
            error_interval=(1 - high, 1 - low),
            macro_f1=counts.macro_f1,
            micro_f1=float(2 * hits.sum() / max(predicted.sum() + true.sum(), 1)),
            majority_accuracy=self.majority / counts.rows,
            calibration_error=float(np.abs(bins[1] - bins[2]).sum() / bins[0].sum()),
            multilabel=multilabel,
            labels=labels,
            classes=[
                ClassScore(label, *(rate.item() for rate in row)) for label, row in zip(labels, rates, strict=False)
            ],
            confusion=None if counts.matrix is None else counts.matrix.tolist(),
            reliability=[(total / rows, ones / rows, int(rows)) for rows, ones, total in bins.T.tolist() if rows],
            coverage_curve=[(float(answered[i] / counts.rows), float(right[i] / answered[i])) for i in points],
            **more,
        )


def _binned(probabilities: Array, outcomes: Array) -> Array:
    bins = np.minimum((probabilities * _FINE_BINS).astype(np.int64), _FINE_BINS - 1)
    return np.stack([np.bincount(bins, weights, _FINE_BINS) for weights in (None, outcomes, probabilities)])


def _widened(matrix: Array, columns: int) -> Array:
    return np.pad(matrix, ((0, 0), (0, columns - matrix.shape[1]))) if columns > matrix.shape[1] else matrix
