"""Paired comparisons of models that were scored on the same rows."""

from dataclasses import dataclass

import numpy as np

from gramnet.evaluation.metrics import Z95
from gramnet.printable import brief
from gramnet.runtime.jit import Array


@dataclass(frozen=True)
class Entry:
    model: str
    run: str
    accuracy: float
    macro_f1: float
    difference: float  # in test accuracy, from the best model
    difference_interval: tuple[float, float]
    validation_accuracy: float
    validation_interval: tuple[float, float]  # of the same difference, on validation rows
    training_seconds: float
    texts_per_second: float
    size_bytes: int


@dataclass(frozen=True)
class Comparison:
    """The fields of `gramnet compare --json`. Only validation rows choose `best` and `recommended`."""

    examples: int
    validation_examples: int
    models: list[Entry]
    best: str
    recommended: str

    def __repr__(self) -> str:
        return brief(self, "best", "recommended", "examples")

    def verdict(self) -> str:
        rows = f"{self.validation_examples:,} validation rows"
        if self.best == self.recommended:
            return f"Use {self.best}: it is the best on the {rows}, and no faster model comes measurably close."
        worst = -100 * next(e.validation_interval[0] for e in self.models if e.model == self.recommended)
        return (
            f"Use {self.recommended}: the fastest that is not measurably worse than {self.best} on the {rows}. "
            f"It could be up to {worst:.1f} points worse."
        )

    def table(self) -> tuple[list[str], list[list[str]]]:
        def against(entry: Entry, interval: tuple[float, float]) -> str:
            return "best" if entry.model == self.best else f"{100 * interval[0]:+.1f} to {100 * interval[1]:+.1f}"

        header = ["model", "accuracy", "macro F1", "against best", "on validation", "training", "texts/s", "size"]
        return header, [
            [
                e.model,
                f"{e.accuracy:.2%}",
                f"{e.macro_f1:.3f}",
                against(e, e.difference_interval),
                against(e, e.validation_interval),
            ]
            + [f"{e.training_seconds:.1f} s", f"{e.texts_per_second:,.0f}", f"{e.size_bytes / 1e6:.2f} MB"]
            for e in self.models
        ]


def paired_interval(right: Array, other: Array) -> tuple[float, float]:
    """The 95% interval of one model's accuracy minus another's (Agresti and Min 2005, sound with few disagreements)."""
    gains, losses, rows = np.sum(right & ~other) + 0.5, np.sum(other & ~right) + 0.5, len(right) + 2
    half = Z95 * np.sqrt(gains + losses - (gains - losses) ** 2 / rows) / rows
    return float((gains - losses) / rows - half), float((gains - losses) / rows + half)


def recommend(entries: list[Entry]) -> str:
    """The fastest to predict among those whose validation interval reaches the best model's accuracy."""
    return max(
        (entry for entry in entries if entry.validation_interval[1] >= 0), key=lambda entry: entry.texts_per_second
    ).model
