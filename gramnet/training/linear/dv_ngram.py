"""Fitting DV-ngram: the n-grams' vectors, and then a logistic regression on the texts' vectors."""

import numpy as np

from gramnet import limits
from gramnet.config.models import DvNgramSettings
from gramnet.data.rows import Rows
from gramnet.data.splits import Splits
from gramnet.errors import InputError
from gramnet.evaluation.calibration import quick_scores
from gramnet.models.dv_ngram import DvNgramModel, as_matrix, ngram_settings
from gramnet.text.features import Columns, fit_idf, frequencies
from gramnet.text.hashing import hash_words
from gramnet.text.tokenizer import Tokenizer
from gramnet.text.vectors import load_vectors
from gramnet.training.job import Fitted, Job
from gramnet.training.linear import many_classes
from gramnet.training.linear.bayes import log_ratios
from gramnet.training.linear.descent import Dense, Feed, descend, probabilistic_loss
from gramnet.training.linear.fit import MANY_CLASSES, MOST_WEIGHTS

NOISE_POWER = 0.75  # word2vec's


def fit(settings: DvNgramSettings, splits: Splits, job: Job) -> Fitted:
    job, classes = job.alone(), len(splits.labels)
    model = _fit_rows(settings, splits.train, classes, job, "train")
    scores = model.scores(splits.validation.texts)
    if len(scores):
        job.board.scalars("validation", quick_scores(scores, splits.validation), settings.passes)
        if job.training.resolved(settings, len(splits.train)).refit:
            model = _fit_rows(settings, splits.both, classes, job, "refit")
    return Fitted(model, scores)


def _fit_rows(settings: DvNgramSettings, rows: Rows, classes: int, job: Job, stage: str) -> DvNgramModel:
    ngrams, k = ngram_settings(settings), rows.score_columns(classes)
    columns, counts = Columns.fit(ngrams, rows.texts)
    totals = frequencies(columns, [counts] if counts else [])
    kept = np.flatnonzero(fit_idf(ngrams, totals, len(rows)) >= 0)
    if len(kept) == settings.max_features and not settings.is_set("max_features"):
        job.progress.note(f"model.max_features keeps only the {len(kept):,} commonest n-grams. More may score higher.")
    columns = columns.only(kept)
    counts = columns.count_all(rows.texts)
    # N-grams that tell the classes apart are predicted more often (Bingyu and Arefyev 2022).
    blocks = [(np.arange(len(rows)), counts)]
    if k >= MANY_CLASSES and len(kept) * k > MOST_WEIGHTS:
        ratios = many_classes.information(*many_classes.class_totals(blocks, rows, len(kept), k, True), 1.0)
    else:
        ratios = log_ratios(blocks, rows, np.ones(len(kept), bool), k, 1.0, job.world)
    keep = np.minimum(np.exp(np.minimum(settings.focus * ratios, 50) - settings.focus * 1.5), 1).astype(np.float32)
    noise = ((totals[kept, 0] * keep) ** NOISE_POWER).astype(np.float32)
    settings, outputs = _first_outputs(settings, columns, job)
    limits.check_weights(len(rows) * settings.dim, "Lower model.dim, or set data.max_rows.")
    model = DvNgramModel(settings, columns, keep, noise, outputs, np.empty(0), classes)
    random = np.random.default_rng(job.training.seed)
    vectors = (random.random((len(rows), settings.dim), np.float32) - 0.5) / settings.dim
    for number in range(settings.passes):
        model.descend(
            counts, vectors, random.permutation(len(rows)), range(number, number + 1), int(random.integers(2**63)), True
        )
        job.progress.update(f"{job.name} {stage}".strip(), (number + 1) * len(rows), settings.passes * len(rows))
    if not np.isfinite(outputs.sum()):
        raise InputError(f"The vectors overflowed with model.rate={settings.rate}. Lower it.")
    # The classifier learns from inferred vectors, since those are what it will be given.
    feed = Feed(rows, None, as_matrix(model.vectors(rows.texts)))
    model.weights, _ = descend(
        feed, Dense(settings.dim, k), probabilistic_loss(rows, k), settings.c, 0.01, 100, job, stage
    )
    return model


def _first_outputs(settings: DvNgramSettings, columns: Columns, job: Job) -> tuple[DvNgramSettings, np.ndarray]:
    """Zeros, or for single words their pretrained vectors."""
    if not settings.vectors:
        limits.check_weights(len(columns) * settings.dim, "Lower model.max_features or model.dim.")
        return settings, np.zeros((len(columns), settings.dim), np.float32)
    vectors = load_vectors(settings.vectors, Tokenizer(settings), set(), 1_000_000)
    words, table = vectors.words, vectors.table
    if vectors.tokenizer:
        words, table = vectors.whole_words()
    places = columns.index.find(hash_words(words)) if columns.index else np.zeros(0, int)
    outputs = np.zeros((len(columns), table.shape[1]), np.float32)
    outputs[places[places >= 0]] = table[places >= 0] / np.linalg.norm(table, axis=1).mean()
    job.progress.note(
        f"{settings.vectors}: vectors of size {table.shape[1]}; coverage {(places >= 0).sum():,} words of the n-grams."
    )
    if settings.is_set("dim") and settings.dim != table.shape[1]:
        job.progress.note(f"model.dim has no effect: the pretrained vectors have the size {table.shape[1]}.")
    return settings.model_copy(update={"dim": table.shape[1]}), outputs
