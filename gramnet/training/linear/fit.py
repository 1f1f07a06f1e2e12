"""Fitting the linear model: the features' weights, then the solver, in memory or block by block."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramnet import limits
from gramnet.config.models import LinearSettings
from gramnet.data.splits import Splits
from gramnet.evaluation.calibration import quick_scores
from gramnet.models.linear import LinearModel, apply
from gramnet.models.sparse_weights import SparseWeights
from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.threads import in_threads
from gramnet.text.features import Columns, Matrix, NgramFeaturizer, fit_idf, frequencies
from gramnet.training.job import Fitted, Job
from gramnet.training.linear.bayes import log_ratios, naive_bayes
from gramnet.training.linear.descent import Dense, Feed, Layout, descend, probabilistic_loss
from gramnet.training.linear.solver import HINGE

IN_MEMORY_NGRAMS = 170_000_000  # occurrences, by estimate; more are streamed
IN_MEMORY_HASHED_NGRAMS = 30_000_000
VOCABULARY_NGRAMS = 40_000_000  # a streamed fit takes its vocabulary from a sample of this many
NAMING_BYTES = 64 << 20
MOST_WEIGHTS = 1 << 25  # past this, many classes get sparse weights, and few keep the commonest n-grams
MOST_DUALS = 1 << 27  # rows x classes
MANY_CLASSES = 64
FEW_ROWS = 30  # to a class


@dataclass(frozen=True)
class _Solved:
    idf: Array  # [all columns]
    kept: Array | None  # the columns that have a row of weights, or None for all
    weights: Array | SparseWeights
    passes: int


def fit(settings: LinearSettings, splits: Splits, job: Job) -> Fitted:
    started, texts, classes = time.perf_counter(), splits.train.texts, len(splits.labels)
    refit = job.training.resolved(settings, len(splits.train)).refit and len(splits.validation) > 0
    words, chars = (
        0 if orders is None else orders[1] - orders[0] + 1 for orders in (settings.ngrams, settings.char_ngrams)
    )
    per_byte = (words / 5 + chars) * (1 if texts.users is None else 2)
    sharded = bool(settings.hash_bits) and job.world.size > 1
    streamed = sharded or per_byte * texts.size > (IN_MEMORY_HASHED_NGRAMS if settings.hash_bits else IN_MEMORY_NGRAMS)
    many = classes >= MANY_CLASSES and not sharded and not (splits.rows.multilabel and settings.method == "naive_bayes")
    if settings.hash_bits and not many:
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
    solo, size = job if sharded else job.alone(), len(columns)
    if many and counts and not settings.hash_bits and size * classes > MOST_WEIGHTS:  # pruning may leave far fewer
        size = int(np.count_nonzero(fit_idf(settings, frequencies(columns, [counts]), len(both)) >= 0))
    # Both fits take one form, since the first one's calibration serves the second.
    sparse = many and (size * classes > MOST_WEIGHTS or len(both) * classes > MOST_DUALS)
    held = counts.rows(len(splits.train), len(both)) if counts else columns.count_all(splits.validation.texts)

    def solve(stage: tuple[str, int], form: tuple[LinearSettings, bool]) -> _Solved:
        (name, rows), (settings, sparse) = stage, form
        feed = Feed(both.take(slice(rows)), columns, counts and counts.rows(0, rows), per_byte, solo.world)
        return _solve(columns, settings, feed, classes, sparse, solo, name)

    def validate(solved: _Solved) -> Array:
        matrix = NgramFeaturizer(columns, solved.idf).weigh(held)
        return apply(_compact(matrix, _places(solved)), solved.weights, classes)

    stages = [("train", len(splits.train)), *([("refit", len(both))] if refit else [])]
    form, other = (settings, sparse), None
    if both.multilabel and settings.method != "naive_bayes":  # tags are often noisy, and then need a stronger penalty
        other = settings.model_copy(update={"c": settings.c / 5}), sparse
    elif many and not sparse and settings.ratio_power and len(both) <= FEW_ROWS * classes:
        other = settings, True  # its weighing of n-grams may suit small classes far better
    if other and len(splits.validation):
        tried = [(form, solve(stages[0], form)), (other, solve(("other", len(splits.train)), other))]
        form, first = min(tried, key=lambda pair: quick_scores(validate(pair[1]), splits.validation)["loss"])
        settings, others = form[0], [solve(stage, form) for stage in stages[1:]]
    else:  # The solver is serial and the first fit chooses nothing for the second, so the two run side by side.
        small = counts is not None and len(counts.values) < IN_MEMORY_NGRAMS // 4
        first, *others = (in_threads if small else map)(partial(solve, form=form), stages)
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


def _solve(
    columns: Columns, settings: LinearSettings, feed: Feed, classes: int, sparse: bool, job: Job, stage: str
) -> _Solved:
    k = feed.rows.score_columns(classes)
    solved = _vocabulary(columns, settings, feed, None if sparse else MOST_WEIGHTS // k, job)
    idf, kept, places = solved.idf, solved.kept, _places(solved)
    live = (idf >= 0) if kept is None else np.ones(len(kept), bool)
    counts = ((at, _compact(block, places)) for at, block in feed.blocks())

    def weighed(ratios: Array | None) -> Feed:
        if ratios is not None:
            idf[slice(None) if kept is None else kept] *= np.where(
                live, ratios ** np.float32(settings.ratio_power), np.float32(1)
            )
        featurizer = NgramFeaturizer(columns, idf)
        return feed.through(lambda block: _compact(featurizer.weigh(block), places))

    rows, smoothing, bayes = feed.rows, settings.smoothing, settings.method == "naive_bayes"
    layout: Layout = Dense(len(live), k)
    if sparse:
        from gramnet.training.linear import many_classes  # which imports SciPy

        totals = many_classes.class_totals(counts, rows, len(live), k, presence=True)
        features = weighed(many_classes.information(*totals, smoothing) if settings.ratio_power else None)
        if bayes:
            sums = many_classes.class_totals(features.blocks(), rows, len(live), k, presence=False)[0]
            return replace(solved, weights=many_classes.naive_bayes(sums, rows, int(live.sum()), smoothing))
        layout = shortlists = many_classes.Shortlists(*totals, rows, MOST_WEIGHTS)
        if shortlists.dropped:
            job.progress.note(f"The model keeps its {MOST_WEIGHTS:,} most telling weights, and leaves others out.")
        del totals
    else:
        limits.check_weights(len(live) * k, "Lower model.max_features.")
        features = weighed(log_ratios(counts, rows, live, k, smoothing, job.world) if settings.ratio_power else None)
        if bayes:
            return replace(solved, weights=naive_bayes(features.blocks(), rows, live, k, smoothing, job.world))
    loss = probabilistic_loss(rows, k) if settings.method == "logistic" else HINGE
    weights, passes = descend(features, layout, loss, settings.c, settings.tolerance, settings.max_passes, job, stage)
    if passes == settings.max_passes:
        job.progress.note(f"The solver stopped at model.max_passes={passes}. More passes may score higher.")
    return replace(solved, weights=weights, passes=passes)


def _vocabulary(columns: Columns, settings: LinearSettings, feed: Feed, most: int | None, job: Job) -> _Solved:
    """The n-grams that get weights: `most` of them, unless the settings give a size of their own."""
    totals = job.world.sum(frequencies(columns, (counts for _, counts in feed.blocks())))
    most = None if settings.max_features or settings.hash_bits else most
    idf = fit_idf(settings, totals, len(feed.rows), most)
    kept = None if settings.hash_bits or idf.min() >= 0 else np.flatnonzero(idf >= 0)
    if kept is not None and len(kept) == most:
        job.progress.note(
            f"To bound its memory, the linear model keeps only the {most:,} commonest n-grams. "
            "A larger max_features may score higher."
        )
    return _Solved(idf, kept, np.empty(0), 1)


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
