"""Why a classifier says what it says."""

from dataclasses import dataclass

import numpy as np

from gramnet.classifier import Classifier, Prediction
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.text.texts import Texts, tidy
from gramnet.text.tokenizer import AS_WRITTEN, Tokenizer

LONGEST_SPAN = 3
MOST_PIECES = 128  # a longer text is cut into this many runs of tokens
_WORK_CHARACTERS = 1 << 23  # and a very long one into fewer, to bound the text that is scored


@dataclass(frozen=True)
class Span:
    text: str
    start: int
    end: int
    weight: float  # how far the log odds of the label fall without it; negative where it speaks against the label


@dataclass(frozen=True)
class Explanation:
    text: str  # as the model saw it, which the spans count in
    prediction: Prediction
    label: str  # the likeliest, which the spans explain
    probability: float
    spans: list[Span]  # none overlap; the strongest for the label comes first, and the strongest against it last

    def __repr__(self) -> str:
        spans = listing((f"{span.text} {span.weight:+.2f}" for span in self.spans), 4)
        return f"Explanation(label={self.label!r}, probability={self.probability:.4f}, spans=[{spans}], ...)"


@dataclass(frozen=True)
class Heaviest:
    ngrams: dict[str, list[tuple[str, float]]]

    def __repr__(self) -> str:
        return f"Heaviest({listing((f'{label}: {top[0][0]}' for label, top in self.ngrams.items() if top), 4)}, ...)"


def heaviest(classifier: Classifier) -> Heaviest:
    """Each class's heaviest n-grams, in a linear model or in the first linear member of a blend."""
    if not (ngrams := classifier.model.heaviest_ngrams()):
        raise InputError(
            f"This {classifier.model.settings.name} model has no list of n-grams. "
            "Explain one prediction with --text TEXT."
        )
    return Heaviest(dict(zip(classifier.labels, ngrams, strict=True)))


def explain(classifier: Classifier, text: str, most: int = 8, pieces: int = MOST_PIECES) -> Explanation:
    """Scores the text again without each short span. That needs only predictions, so it serves every model."""
    text = tidy(text, classifier.layout.escaped_newlines)
    probabilities = classifier.predict_proba([text])
    label = int(probabilities[0].argmax())
    tokens = Tokenizer(AS_WRITTEN)(Texts.of([text])).spans
    pieces = min(pieces, len(tokens), max(_WORK_CHARACTERS // (LONGEST_SPAN * max(len(text), 1)), 2))
    runs = [(int(run[0, 0]), int(run[-1, 1])) for run in np.array_split(tokens, pieces)] if pieces else []
    sizes = range(1, min(LONGEST_SPAN, max(pieces - 1, 1)) + 1)
    candidates = [(first, size) for size in sizes for first in range(pieces - size + 1)]
    bounds = [(runs[first][0], runs[first + size - 1][1]) for first, size in candidates]
    odds = _log_odds(classifier, [text, *(_without(text, start, end) for start, end in bounds)], label)
    falls = odds[0] - odds[1:]
    spans, taken = list[Span](), np.zeros(pieces, bool)
    # A longer span has to do more than its best word does alone.
    for number in np.argsort(-np.abs(falls) / np.sqrt([size for _, size in candidates]), kind="stable").tolist():
        (first, size), (start, end) = candidates[number], bounds[number]
        if len(spans) < most and abs(falls[number]) > 1e-4 and not taken[first : first + size].any():
            taken[first : first + size] = True
            spans.append(Span(text[start:end], start, end, float(falls[number])))
    prediction = classifier.name(*classifier.decide(probabilities))[0]
    spans.sort(key=lambda span: -span.weight)
    return Explanation(text, prediction, classifier.labels[label], float(probabilities[0, label]), spans)


def _without(text: str, start: int, end: int) -> str:
    before, after = text[:start], text[end:]
    return before + after.lstrip(" ") if not before or before[-1].isspace() else before + after


def _log_odds(classifier: Classifier, texts: list[str], label: int) -> Array:
    """From the scores, since a probability near 1 has no room left to show a change."""
    logits = classifier.scores(Texts.of(texts)).astype(np.float64) / classifier.temperature
    return logits[:, label] - (0 if classifier.multilabel else np.logaddexp.reduce(np.delete(logits, label, 1), 1))
