"""Fitting the linear model: the features' weights, then the solver, in memory or block by block."""

import time
from dataclasses import dataclass, replace

import numpy as np

from gramnet import limits
from gramnet.config.models import Linear
from gramnet.data.splits import Splits
from gramnet.errors import InputError
from gramnet.evaluation.calibration import quick_scores
from gramnet.models.linear import LinearModel, apply
from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.threads import in_threads
from gramnet.text.features import Columns, Matrix, NgramFeaturizer, fit_idf, frequencies
from gramnet.training.job import Fitted, Job
from gramnet.training.linear.bayes import log_ratios, naive_bayes
from gramnet.training.linear.descent import Feed, descend, probabilistic_loss
from gramnet.training.linear.solver import HINGE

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
    k = rows.score_columns(classes)
    totals = world.sum(frequencies(columns, (counts for _, counts in feed.blocks())))
    most = None if settings.max_features or settings.hash_bits else MOST_WEIGHTS // k
    idf = fit_idf(settings, totals, len(rows), most)
    kept = None if settings.hash_bits or idf.min() >= 0 else np.flatnonzero(idf >= 0)
    solved = _Solved(idf, kept, np.empty(0), 1)
    places, size = _places(solved), len(idf if kept is None else kept)
    limits.check_weights(size * k, "Lower model.max_features.")
    live = (idf >= 0) if kept is None else np.ones(size, bool)
    if settings.ratio_power:
        blocks = ((at, _compact(counts, places)) for at, counts in feed.blocks())
        scales = log_ratios(blocks, rows, live, k, settings.smoothing, world) ** np.float32(settings.ratio_power)
        idf[slice(None) if kept is None else kept] *= np.where(live, scales, np.float32(1))
    featurizer = NgramFeaturizer(columns, idf)
    feed = feed.through(lambda counts: _compact(featurizer.weigh(counts), places))
    if settings.method == "naive_bayes":
        return replace(solved, weights=naive_bayes(feed.blocks(), rows, live, k, settings.smoothing, world))
    loss = probabilistic_loss(rows, k) if settings.method == "logistic" else HINGE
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


@kernel
def _gathered(places: Array, columns: Array) -> Array:
    moved = np.empty_like(columns)
    for i in range(len(columns)):
        moved[i] = places[columns[i]]
    return moved
