"""An evaluation in words and rows, for the terminal and the report alike."""

import numpy as np

from gramnet.evaluation.metrics import Evaluation


def headline(result: Evaluation) -> list[tuple[str, str]]:
    def with_interval(value: float, interval: tuple[float, float]) -> str:
        return f"{value:.2%} (95% interval {interval[0]:.2%} to {interval[1]:.2%})"

    rows = [
        ("examples", f"{result.examples:,}"),
        (
            "accuracy, whole label sets" if result.multilabel else "accuracy",
            with_interval(result.accuracy, result.accuracy_interval),
        ),
        ("error", with_interval(result.error, result.error_interval)),
        ("macro F1", f"{result.macro_f1:.4f}"),
        *([("micro F1", f"{result.micro_f1:.4f}")] if result.multilabel else []),
        ("majority baseline", f"{result.majority_accuracy:.2%}"),
        ("calibration error", f"{result.calibration_error:.4f}"),
    ]
    if result.coverage is not None:
        rows += [
            ("coverage", f"{result.coverage:.2%} of rows are answered"),
            ("precision", _share(result.precision, "of answers are right")),
        ]
    if result.reached:
        rows += [("texts that reach", ", ".join(f"{name} {share:.1%}" for name, share in result.reached.items()))]
    if result.overlap:
        rows += [("overlap", f"{result.overlap:,} rows are copies of training rows")]
        rows += [("accuracy without them", _share(result.accuracy_without_overlap))]
    return rows


def class_rows(result: Evaluation) -> list[tuple[object, ...]]:
    return [(c.label, f"{c.precision:.3f}", f"{c.recall:.3f}", f"{c.f1:.3f}", c.support) for c in result.classes]


def confusions(result: Evaluation, most: int = 15) -> list[tuple[str, str, int]]:
    """The commonest mistakes: the true label, the predicted one, and how many rows."""
    matrix = np.array(result.confusion or [[0]])
    np.fill_diagonal(matrix, 0)
    cells = (divmod(cell, len(matrix)) for cell in np.argsort(-matrix, axis=None, kind="stable")[:most].tolist())
    return [(result.labels[i], result.labels[j], int(matrix[i, j])) for i, j in cells if matrix[i, j]]


def _share(value: float | None, words: str = "") -> str:
    return "no rows" if value is None else f"{value:.2%} {words}".rstrip()
