"""fastText and scikit-learn, each from raw texts, as people use them."""

import random
import re
import tempfile
import time
from collections.abc import Callable

import pyarrow
import pyarrow.compute

Predict = Callable[[list[str]], list[str]]
# The cheapest epochs and rate that are near fastText's best. Other sets have theirs chosen on validation rows.
FASTTEXT_SETTINGS = {"ag_news_half": (5, 0.25), "imdb": (10, 0.5), "banking77": (25, 0.5)}
FASTTEXT_GRID = [(5, 0.5), (10, 0.5), (25, 0.5), (50, 1.0)]
_MARKS = ".,!?\"'();:/"
_MARK = re.compile(f"([{re.escape(_MARKS)}])")


def spaced(texts: list[str]) -> list[str]:
    """The lower-casing and the spaces around punctuation that fastText needs, the fastest way that we found."""
    lines = []
    for text in texts:
        text = text.lower().replace("\n", " ")
        for mark in _MARKS:
            if mark in text:
                text = text.replace(mark, f" {mark} ")
        lines.append(text)
    return lines


def spaced_by_regex(texts: list[str]) -> list[str]:
    """The same, as it is usually written."""
    return [_MARK.sub(r" \1 ", text.lower().replace("\n", " ")) for text in texts]


def by_character(texts: list[str]) -> list[str]:
    """Both peers need Chinese split for them."""
    return pyarrow.compute.replace_substring_regex(pyarrow.array(texts), r"(\p{Han})", r" \1 ").to_pylist()


def fit_fasttext(
    texts: list[str], labels: list[str], epochs: int, rate: float, regex: bool = False
) -> tuple[Predict, float]:
    """Bigrams, 10 dimensions, two threads, shuffled input. A second fit in one process can fail with NaN."""
    import fasttext

    names, prepare = sorted(set(labels)), spaced_by_regex if regex else spaced
    numbers, started = {name: i for i, name in enumerate(names)}, time.perf_counter()
    lines = [f"__label__{numbers[label]} {text}\n" for label, text in zip(labels, prepare(texts), strict=True)]
    random.Random(0).shuffle(lines)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(lines)
        file.flush()
        model = fasttext.train_supervised(file.name, wordNgrams=2, dim=10, epoch=epochs, lr=rate, thread=2, verbose=0)
    seconds = time.perf_counter() - started
    return lambda new: [names[int(found[0][9:])] if found else "" for found in model.predict(prepare(new))[0]], seconds


def fit_scikit(texts: list[str], labels: list[str], chars: bool = False) -> tuple[Predict, float]:
    """TF-IDF on word 1-2-grams, and optionally character 2-5-grams, under LinearSVC."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    started = time.perf_counter()
    features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+")
    if chars:
        features = make_union(features, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True))
    pipeline = make_pipeline(features, LinearSVC(random_state=0)).fit(texts, labels)
    return lambda new: pipeline.predict(new).tolist(), time.perf_counter() - started
