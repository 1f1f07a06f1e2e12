"""One self-contained HTML page. It has no scripts, and every text and label passes through `_text`."""

import html
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gramnet.classifier import Classifier
from gramnet.errors import InputError
from gramnet.evaluation.comparison import Comparison
from gramnet.evaluation.evaluate import Assessment
from gramnet.evaluation.explain import explain
from gramnet.evaluation.metrics import Evaluation, Mistake
from gramnet.evaluation.summary import class_rows, confusions, headline
from gramnet.printable import printable
from gramnet.runtime.atomic import check_not_input, write_text

SHOWN_CHARACTERS = 3000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def check_destination(name: str, inputs: Iterable[Path | int]) -> Path:
    """Asked before the work, so that none is lost to a mistyped path."""
    path = Path(name)
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{path} exists, and is not an HTML page. Give --report a name such as report.html.")
    check_not_input(path, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_report(path: Path, title: str, assessment: Assessment, comparison: Comparison | None = None) -> None:
    result = assessment.result()
    parts = [f"<h1>{_text('Comparison' if comparison else title)}</h1>"]
    if comparison:
        parts += [f"<p><b>{_text(comparison.verdict())}</b></p>", _table(*comparison.table())]
        parts += [
            _hint("The ranges are paired 95% intervals, in points of accuracy."),
            f"<h2>{_text(title)}, on the test rows</h2>",
        ]
    parts += [_table([], headline(result), "words"), *(f'<p class="note">{_text(note)}</p>' for note in result.notes)]
    parts += ['<div class="charts"><section><h2>Reliability</h2>', _reliability(result), "</section>"]
    parts += ["<section><h2>Coverage</h2>", _coverage(result), "</section></div>"]
    if result.confusion:
        parts += [
            "<h2>Confusion matrix</h2>",
            _hint("True labels run down, and predictions across. Mistakes are orange."),
        ]
        parts += [_matrix(np.array(result.confusion), result.labels), "<h2>Commonest confusions</h2>"]
        parts += [_table(["true", "predicted", "rows"], confusions(result), "words")]
    parts += ["<h2>Classes</h2>", _table(["label", "precision", "recall", "F1", "support"], class_rows(result))]
    if assessment.mistakes:
        parts += [
            "<h2>Most confident mistakes</h2>",
            _hint(
                "Orange spans speak for the likeliest label, and blue ones against it. "
                "Some of these rows may be mislabelled."
            ),
        ]
        parts += [_mistake(assessment.classifier, mistake) for mistake in assessment.mistakes]
    style = Path(__file__).with_suffix(".css").read_text()
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width"><title>{_text(title)}</title><style>{style}</style>'
    )
    write_text(
        path.resolve(),
        "\n".join(['<!DOCTYPE html><html lang="en">', f"<head>{head}</head><body>", *parts, "</body></html>\n"]),
    )


def _text(value: object) -> str:
    return html.escape(printable(f"{value:,}" if isinstance(value, int) else str(value)))


def _hint(words: str) -> str:
    return f'<p class="hint">{words}</p>'


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "") -> str:
    def line(cells: Sequence[object], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>" if cells else ""

    lines = line(header, "th") + "".join(line(row, "td") for row in rows)
    return f'<div class="scroll"><table class="{kind}">{lines}</table></div>'


def _reliability(result: Evaluation) -> str:
    points = [(confidence, right) for confidence, right, _ in result.reliability]
    radii = [2 + 6 * (rows / max(each[2] for each in result.reliability)) ** 0.5 for _, _, rows in result.reliability]
    chart = _chart(points, radii, 0.0, "stated probability", "share that is right", ideal=True)
    return chart + _hint("On the dashed line, a probability means what it says. Larger dots hold more rows.")


def _coverage(result: Evaluation) -> str:
    floor = min(np.floor(min(precision for _, precision in result.coverage_curve) * 20) / 20, 0.95)
    chart = _chart(result.coverage_curve, [], floor, "share of rows answered, most confident first", "precision")
    return chart + _hint("How often the model is right when it answers only its most confident rows.")


def _chart(
    points: Sequence[tuple[float, float]], radii: list[float], floor: float, across: str, up: str, ideal: bool = False
) -> str:
    left, top, width, height = 62, 12, 330, 240
    places = [(left + width * x, top + height * (1 - y) / (1 - floor)) for x, y in points]
    parts = [f'<line class="ideal" x1="{left}" y1="{top + height}" x2="{left + width}" y2="{top}"/>'] if ideal else []
    for share in np.linspace(0, 1, 6):
        x, y = left + width * share, top + height * (1 - share)
        parts.append(f'<path class="grid" d="M{x:.0f} {top}v{height}M{left} {y:.0f}h{width}"/>')
        parts.append(f'<text x="{x:.0f}" y="{top + height + 16}" text-anchor="middle">{share:.0%}</text>')
        parts.append(f'<text x="{left - 6}" y="{y + 4:.0f}" text-anchor="end">{floor + share * (1 - floor):.0%}</text>')
    parts.append(f'<polyline class="curve" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in places)}"/>')
    parts += [
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}"/>' for (x, y), radius in zip(places, radii, strict=False)
    ]
    parts.append(f'<text x="{left + width / 2}" y="{top + height + 36}" text-anchor="middle">{across}</text>')
    parts.append(f'<text transform="translate(12 {top + height / 2}) rotate(-90)" text-anchor="middle">{up}</text>')
    size = 'width="420" height="296" viewBox="0 0 420 296"'
    return f'<svg role="img" aria-label="{up} by {across}" {size}>{"".join(parts)}</svg>'


def _matrix(matrix: np.ndarray, labels: list[str]) -> str:
    cell = min(max(800 // len(labels), 11), 56)
    names = [label if len(label) <= 36 else label[:35] + "\u2026" for label in labels]
    margin = 16 + int(
        max(sum(6.8 if char.isascii() else 13 for char in name) for name in names) * (0.85 if cell < 30 else 1)
    )
    side, parts = cell * len(labels), []
    for i, name in enumerate(names):
        middle = margin + i * cell + cell / 2 + 4
        parts.append(f'<text x="{margin - 6}" y="{middle}" text-anchor="end">{_text(name)}</text>')
        parts.append(f'<text transform="translate({middle} {margin - 6}) rotate(-90)">{_text(name)}</text>')
        parts.append(
            f'<path class="grid" d="M{margin} {margin + i * cell}h{side}M{margin + i * cell} {margin}v{side}"/>'
        )
    for i, j in np.argwhere(matrix).tolist():
        x, y, shade = margin + j * cell, margin + i * cell, 0.1 + 0.9 * (matrix[i, j] / matrix[i].sum()) ** 0.5
        tip = f"<title>{_text(labels[i])} predicted as {_text(labels[j])}: {matrix[i, j]:,}</title>"
        parts.append(
            f'<rect class="{"hit" if i == j else "miss"}" x="{x}" y="{y}" width="{cell}" height="{cell}" '
            f'opacity="{shade:.2f}">{tip}</rect>'
        )
        if cell >= 30:
            parts.append(
                f'<text class="{"light" if shade > 0.6 else ""}" x="{x + cell / 2}" y="{y + cell / 2 + 4}" '
                f'text-anchor="middle">{matrix[i, j]}</text>'
            )
    size = margin + side + 2
    drawing = f'<g class="{"dense" if cell < 30 else ""}">{"".join(parts)}</g>'
    return f'<div class="scroll"><svg width="{size}" height="{size}">{drawing}</svg></div>'


def _mistake(classifier: Classifier, mistake: Mistake) -> str:
    found = explain(classifier, mistake.text, most=5, pieces=40)
    text, at, parts = found.text[:SHOWN_CHARACTERS], 0, []
    for span in sorted(found.spans, key=lambda span: span.start):
        kind = "for" if span.weight > 0 else "against"
        parts += [
            _text(text[at : span.start]),
            f'<mark class="{kind}" title="{span.weight:+.2f}">{_text(text[span.start : span.end])}</mark>',
        ]
        at = span.end
    rest = _text(text[at:]) + (" \u2026" if len(found.text) > len(text) else "")
    return (
        f"<article>Labelled <b><bdi>{_text(mistake.label)}</bdi></b>, predicted <b><bdi>"
        f"{_text(mistake.prediction)}</bdi></b> "
        f'with {mistake.confidence:.1%}<blockquote dir="auto">{"".join(parts)}{rest}</blockquote></article>'
    )
