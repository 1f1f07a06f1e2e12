"""Fitting the linear model: the features' weights, then the solver, in memory or block by block."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gramnet import limits
from gramnet.config.models import Linear
from gramnet.data.features import Columns, Matrix, NgramFeaturizer, fit_idf, frequencies
from gramnet.data.kernels import Array, in_threads, kernel
from gramnet.data.rows import Rows
from gramnet.data.splits import Splits
from gramnet.errors import InputError
from gramnet.evaluation.calibration import quick_scores
from gramnet.models.linear import LinearModel, apply
from gramnet.training.descent import Feed, descend, truth_of
from gramnet.training.job import Fitted, Job
from gramnet.training.solver import HINGE, LOGISTIC, SOFTMAX
from gramnet.training.world import World

IN_MEMORY_NGRAMS = 170_000_000  # occurrences, by estimate; more are streamed
IN_MEMORY_HASHED_NGRAMS = 30_000_000
VOCABULARY_NGRAMS = 40_000_000  # a streamed fit takes its vocabulary from a sample of this many
NAMING_BYTES = 64 << 20
MOST_WEIGHTS = 1 << 25  # the commonest n-grams are kept, unless max_features asks for more


@dataclass(frozen=True)
class _Solved:
    idf: Array  # [all columns]
    kept: Array | None  # the columns that have a row of weights, or None for all
    weights: Array
    passes: int


def fit(settings: Linear, splits: Splits, job: Job) -> Fitted:
    started, texts, classes = time.perf_counter(), splits.train.texts, len(splits.labels)
    refit = job.training.resolved(settings, len(splits.train)).refit and len(splits.validation) > 0
    words, chars = (
        0 if orders is None else orders[1] - orders[0] + 1 for orders in (settings.ngrams, settings.char_ngrams)
    )
    per_byte = (words / 5 + chars) * (1 if texts.users is None else 2)
    sharded = bool(settings.hash_bits) and job.world.size > 1
    streamed = sharded or per_byte * texts.size > (IN_MEMORY_HASHED_NGRAMS if settings.hash_bits else IN_MEMORY_NGRAMS)
    if settings.hash_bits:
        limits.check_weights(classes << settings.hash_bits, "Lower model.hash_bits.")
    both = splits.both if refit or not streamed else splits.train
    if streamed:
        sample = both.texts.sample(int(VOCABULARY_NGRAMS / per_byte))
        columns, counts = Columns.fit(settings, sample, keep_counts=False)
        if not settings.hash_bits:
            job.progress.note(
                f"The n-gram vocabulary comes from {len(sample):,} evenly spaced texts; all rows fit the weights."
            )
    else:
        # One pass counts both splits. An n-gram that only validation rows have gets no weight in the first fit.
        columns, counts = Columns.fit(settings, both.texts)
    solo = job if sharded else job.alone()

    held = counts.rows(len(splits.train), len(both)) if counts else columns.count_all(splits.validation.texts)

    def solve(stage: tuple[str, int], settings: Linear = settings) -> _Solved:
        name, rows = stage
        feed = Feed(both.take(slice(rows)), columns, counts and counts.rows(0, rows), per_byte, solo.world)
        return _solve(columns, settings, feed, classes, solo, name)

    def validate(solved: _Solved) -> Array:
        matrix = NgramFeaturizer(columns, solved.idf).weigh(held)
        return apply(_compact(matrix, _places(solved)), solved.weights, classes)

    stages = [("train", len(splits.train)), *([("refit", len(both))] if refit else [])]
    if both.multilabel and len(splits.validation) and settings.method != "naive_bayes":
        # Tags are often noisy, and then need a stronger penalty. The validation rows decide.
        gentler = settings.model_copy(update={"c": settings.c / 5})
        tried = [(settings, solve(stages[0])), (gentler, solve(("gentler", len(splits.train)), gentler))]
        settings, first = min(tried, key=lambda pair: quick_scores(validate(pair[1]), splits.validation)["loss"])
        others = [solve(stage, settings) for stage in stages[1:]]
    else:  # The solver is serial and the first fit chooses nothing for the second, so the two run side by side.
        small = counts is not None and len(counts.values) < IN_MEMORY_NGRAMS // 4
        first, *others = in_threads(solve, stages) if small else map(solve, stages)
    scores, final = validate(first), others[0] if others else first
    featurizer = NgramFeaturizer(columns, final.idf)
    model = LinearModel(
        settings, featurizer if final.kept is None else featurizer.only(final.kept), final.weights, classes
    )
    if job.checkpoints:  # only a run is ever asked to explain its weights
        model.name_heaviest(both.texts.sample(NAMING_BYTES))
    rate = sum(rows for _, rows in stages) / (time.perf_counter() - started)
    job.board.scalars("train", {"texts_per_second": rate}, first.passes)
    if len(scores) and job.board.writer:
        job.board.scalars("validation", quick_scores(scores, splits.validation), first.passes)
    return Fitted(model, scores)


def _solve(columns: Columns, settings: Linear, feed: Feed, classes: int, job: Job, stage: str) -> _Solved:
    rows, world = feed.rows, job.world
    k = 1 if classes == 2 and not rows.multilabel else classes
    totals = world.sum(frequencies(columns, (counts for _, counts in feed.counts())))
    most = None if settings.max_features or settings.hash_bits else MOST_WEIGHTS // k
    idf = fit_idf(settings, totals, len(rows), most)
    kept = None if settings.hash_bits or idf.min() >= 0 else np.flatnonzero(idf >= 0)
    solved = _Solved(idf, kept, np.empty(0), 1)
    places, size = _places(solved), len(idf if kept is None else kept)
    limits.check_weights(size * k, "Lower model.max_features.")
    if settings.ratio_power:
        blocks = ((at, _compact(counts, places)) for at, counts in feed.counts())
        live = (idf >= 0) if kept is None else np.ones(size, bool)
        scales = log_ratios(blocks, rows, live, k, settings.smoothing, world) ** np.float32(settings.ratio_power)
        idf[slice(None) if kept is None else kept] *= np.where(live, scales, np.float32(1))
    featurizer = NgramFeaturizer(columns, idf)
    feed = feed.through(lambda counts: _compact(featurizer.weigh(counts), places))
    if settings.method == "naive_bayes":
        by_class = world.sum(_class_totals(feed.counts(), rows, size, k, False))
        return replace(
            solved,
            weights=_naive_bayes(by_class, rows, (idf >= 0) if kept is None else idf[kept] >= 0, settings.smoothing),
        )
    loss = HINGE if settings.method != "logistic" else LOGISTIC if k == 1 or rows.multilabel else SOFTMAX
    weights, passes = descend(feed, size, k, loss, settings.c, settings.tolerance, settings.max_passes, job, stage)
    if not np.isfinite(weights).all():
        raise InputError(f"The solver overflowed with model.c={settings.c}. Lower it.")
    return replace(solved, weights=weights, passes=passes)


def _places(solved: _Solved) -> Array | None:
    """[all columns + 1] each column's row of weights; -1 for a pruned one and, last, for no column."""
    if solved.kept is None:
        return None
    places = np.full(len(solved.idf) + 1, -1, np.int32)
    places[solved.kept] = np.arange(len(solved.kept))
    return places


def _compact(matrix: Matrix, places: Array | None) -> Matrix:
    return matrix if places is None else matrix._replace(columns=_gathered(places, matrix.columns))


def _class_totals(blocks: Iterable[tuple[Array, Matrix]], rows: Rows, size: int, k: int, presence: bool) -> Array:
    """[features, k + 1] each feature's sum within each class and, last, over all rows."""
    totals = np.zeros((size, k + 1), np.float32)
    for at, matrix in blocks:
        weights = np.ones(len(at), np.float32) if rows.weights is None else rows.weights[at]
        _add_by_class(*matrix, truth_of(rows.targets[at], k), weights, presence, totals)
    return totals


def _naive_bayes(totals: Array, rows: Rows, live: Array, smoothing: float) -> Array:
    """Multinomial naive Bayes. One column for two classes, or one for each label, holds the log odds."""
    k = totals.shape[1] - 1
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    prior = weights @ rows.targets if rows.multilabel else np.bincount(rows.targets, weights, max(k, 2))[-k:]

    def logs(counts: Array, mass: Array) -> Array:
        counts = np.maximum(counts, 0) + smoothing
        return np.vstack(
            [np.log(counts / counts[live].sum(0, np.float64)) * live[:, None], np.log(mass / weights.sum() + 1e-12)]
        )

    inside = logs(totals[:, :k], prior)
    if k == 1 or rows.multilabel:
        inside -= logs(totals[:, k:] - totals[:, :k], np.maximum(weights.sum() - prior, 0))
    return inside.astype(np.float32)


@kernel
def _gathered(places: Array, columns: Array) -> Array:
    moved = np.empty_like(columns)
    for i in range(len(columns)):
        moved[i] = places[columns[i]]
    return moved


@kernel
def _add_by_class(
    values: Array, columns: Array, offsets: Array, truth: Array, weights: Array, presence: bool, totals: Array
) -> None:
    k = truth.shape[1]
    for row in range(len(truth)):
        x, features = values[offsets[row] : offsets[row + 1]], columns[offsets[row] : offsets[row + 1]]
        for j in range(k + 1):
            for i in range(len(x) if j == k or truth[row, j] else 0):
                if features[i] >= 0:
                    totals[np.uint64(features[i]), j] += weights[row] if presence else weights[row] * x[i]


def log_ratios(
    blocks: Iterable[tuple[Array, Matrix]], rows: Rows, live: Array, k: int, smoothing: float, world: World
) -> Array:
    """[features] Wang and Manning's log-count ratio of each class against the rest, by its mean size over the classes.

    Counts are first scaled to classes of equal size. Otherwise smoothing alone would favour the smaller side.
    """
    totals = world.sum(_class_totals(blocks, rows, len(live), k, True))
    mass = np.einsum("fk,f->k", totals, live, dtype=np.float64)
    shares = np.clip(mass[:-1] / max(mass[-1], 1e-9), 1e-6, 1 - 1e-6).astype(np.float32)
    sizes = np.zeros(len(totals), np.float32)
    for start in range(0, len(totals), step := max((1 << 16) // len(shares), 1)):  # in pieces that stay in the cache
        part = totals[start : start + step].T.copy()
        inside, outside = part[:-1] / shares[:, None], np.maximum(part[-1] - part[:-1], 0) / (1 - shares[:, None])
        sizes[start : start + step] = np.abs(np.log((inside + 2 * smoothing) / (outside + 2 * smoothing))).mean(0)
    return sizes
