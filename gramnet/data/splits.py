"""Giving each row one job: train, validation, holdout or test."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramnet.config import Config
from gramnet.data.labels import label_order
from gramnet.data.rows import SPLITS, Corpus, Rows
from gramnet.data.table import Note
from gramnet.errors import InputError, listing, suggest
from gramnet.runtime.jit import Array, kernel
from gramnet.text.hashing import KeyIndex, join

TRAIN, VALIDATION, TEST, HOLDOUT = range(len(SPLITS))
MOST_ROWS = {VALIDATION: 10_000, TEST: 100_000, HOLDOUT: 50_000}  # more would cost training rows and add no certainty
VALIDATION_CELLS = 1 << 25  # rows x classes; each model's scores for them are held in memory


@dataclass(frozen=True)
class Splits:
    labels: list[str]  # the classes that train has
    all_labels: list[str]  # those, and then any that only other splits have
    rows: Rows  # class numbers follow all_labels
    members: dict[str, Array]  # each split's positions in `rows`
    keys: Array

    @cached_property
    def both(self) -> Rows:
        """Train and then validation, for a refit."""
        return self._known(np.concatenate([self.members["train"], self.members["validation"]]))

    @cached_property
    def train(self) -> Rows:
        return self.both.take(slice(len(self.members["train"])))

    @cached_property
    def validation(self) -> Rows:
        return self.both.take(slice(len(self.members["train"]), None))

    def whole(self, split: str) -> Rows:
        """A split with every label that it has, for reporting."""
        return self.rows.take(self.members[split])

    def seen_keys(self) -> Array:
        """The sorted copy keys of the rows that fit or choose anything."""
        keys = self.keys[np.concatenate([self.members["train"], self.members["validation"]])]
        keys.sort()
        return keys

    def fingerprint(self) -> dict[str, str]:
        """A digest of each split's rows, and of the labels."""
        digests = {"labels": hashlib.sha256(repr(self.all_labels).encode()).hexdigest()}
        for split in SPLITS:
            rows = self.whole(split)
            digest = hashlib.sha256(rows.texts.digest().encode())
            for values in (rows.targets, rows.weights, rows.texts.users):
                digest.update(b"" if values is None else values.tobytes())
            digests[f"{split} rows"] = digest.hexdigest()
        return digests

    def _known(self, positions: Array) -> Rows:
        if self.rows.multilabel:
            rows = self.rows.take(positions)
            return replace(rows, targets=np.ascontiguousarray(rows.targets[:, : len(self.labels)]))
        return self.rows.take(positions[self.rows.targets[positions] < len(self.labels)])


def split_corpus(
    corpus: Corpus, config: Config, note: Note, known: Sequence[str] = (), other_keys: Sequence[Array] = ()
) -> Splits:
    """`known` are classes that the model already has, whether or not these rows have them.

    `other_keys` are the copy keys of other text columns of the same rows, whose copies must stay together too.
    """
    data, split = config.data, corpus.split.copy()
    if not (split == TRAIN).any():
        raise InputError(f"{corpus.name} has no labelled rows to train on. A folder of splits needs a train.* file.")
    if not corpus.rows.texts.utf8.lengths[split == TRAIN].any():
        raise InputError(
            f"Every text in '{data.text[0]}' of {corpus.name} is blank (coverage 0%). Choose the column with data.text."
        )
    cutter = _Cutter(corpus, config.training.seed, other_keys)
    if data.folds:
        split[:] = np.where(cutter.folds(data.folds) == data.fold, TEST, TRAIN)
    holdout = config.decision.holdout_share if config.decision.target_precision else 0
    for job, share in ((TEST, data.test_share), (HOLDOUT, holdout), (VALIDATION, data.validation_share)):
        if share and not (split == job).any():
            pool = np.flatnonzero(split == TRAIN)
            most = min(MOST_ROWS[job], VALIDATION_CELLS // len(corpus.labels) if job == VALIDATION else len(pool))
            key = f"{SPLITS[job]}_share"
            if share * len(pool) > most and (config.decision if job == HOLDOUT else data).is_set(key):
                note(f"{key} is {share}, but at most {most:,} rows are cut for that split.")
            cut = cutter.cut(pool, min(share, most / len(pool)))
            # Test rows that are the latest stay so, even where a class has no earlier row.
            split[cut if job == TEST and data.time else cutter.sparing_classes(pool, cut)] = job
            if not (split == job).any():
                note(f"There are too few distinct {'groups' if data.group else 'texts'} to cut a {SPLITS[job]} split.")
    members = {name: np.flatnonzero(split == job).astype(np.int32) for job, name in enumerate(SPLITS)}
    if data.max_rows and data.max_rows < len(members["train"]):
        note(f"data.max_rows keeps {data.max_rows:,} of the {len(members['train']):,} training rows, chosen at random.")
        members["train"] = np.sort(
            np.random.default_rng(config.training.seed).permutation(members["train"])[: data.max_rows]
        )
    rows, labels, classes = _renumbered(corpus, members["train"], known)
    if classes < 2 - rows.multilabel:
        raise InputError(
            f"The training rows of {corpus.name} have only one class, {listing(labels[:1])}. "
            "A classifier needs two or more; check data.label."
        )
    if len(labels) > classes:
        note(
            f"No training row has {listing(labels[classes:])}. "
            "Such a label counts as wrong in test rows, and is left out of validation."
        )
    if classes > 20 and classes > len(members["train"]) / 2 and not rows.multilabel:
        note(f"There are {classes:,} classes in {len(members['train']):,} training rows. Check data.label.")
    rows = replace(rows, weights=_weights(rows, members["train"], labels[:classes], config.training.class_weights))
    return Splits(labels[:classes], labels, rows, members, corpus.keys)


class _Cutter:
    """Cuts whole bundles: rows that are copies of each other, or share a group, always go together."""

    def __init__(self, corpus: Corpus, seed: int, other_keys: Sequence[Array]) -> None:
        self.times, self.rows, self.classes = corpus.times, corpus.rows, len(corpus.labels)
        self.bundles = np.unique(corpus.keys, return_inverse=True)[1].astype(np.int32)
        for links in (*other_keys, *([] if corpus.groups is None else [corpus.groups])):
            self.bundles = _connected(self.bundles, links)
        # A bundle's turn comes from its content and the seed, so that the order of the file does not matter.
        self.turn = np.full(self.bundles.max() + 1, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(self.turn, self.bundles, _seeded(corpus.keys, np.uint64(seed)))
        rows = corpus.rows
        self.strata = rows.targets
        if rows.multilabel:  # a row stands for its rarest label
            order = np.argsort(rows.counts(0), kind="stable")
            self.strata = np.where(rows.targets.any(1), rows.targets[:, order].argmax(1), len(order))

    def cut(self, pool: Array, share: float) -> Array:
        """About `share` of the pool: the latest rows, or that share of each class."""
        bundles = self.bundles[pool]
        if self.times is not None:
            # A bundle dates from its last row, so that nothing later than the cut is trained on.
            latest = np.full(len(self.turn), -np.inf)
            np.maximum.at(latest, bundles, self.times[pool])
            dates = latest[bundles]
            return pool[(dates >= np.quantile(dates, 1 - share, method="higher")) & (dates > dates.min())]
        before, size, total, _ = self._queue(pool)
        # Every class keeps a bundle to train on.
        chosen = (before + size / 2 <= share * total) & (before + size < total) & (size > 0)
        if size[chosen].sum() < (wanted := share * len(pool)) / 2:  # classes too small to give their share take turns
            spare = np.flatnonzero((before == 0) & (size < total) & (size > 0) & ~chosen)
            spare = spare[np.lexsort((self.turn[spare], size[spare] / total[spare]))]
            taken = size[chosen].sum() + np.cumsum(size[spare])
            chosen[spare[: max(np.searchsorted(taken, wanted, "right"), not chosen.any())]] = True
        return pool[chosen[bundles]]

    def sparing_classes(self, pool: Array, cut: Array) -> Array:
        """The cut, without the earlier half of each class that it would take whole. A new class is often the latest."""

        def counts(rows: Array) -> Array:
            return replace(self.rows, targets=self.rows.targets[rows]).counts(self.classes)

        for label in np.flatnonzero(((taken := counts(cut)) > 0) & (taken == counts(pool))).tolist():
            own = cut[self.rows.targets[cut, label] if self.rows.multilabel else self.rows.targets[cut] == label]
            order = self.turn[self.bundles[own]] if self.times is None else self.times[own]
            earlier = own[np.lexsort((self.turn[self.bundles[own]], order))[: (len(own) + 1) // 2]]
            cut = cut[~np.isin(self.bundles[cut], self.bundles[earlier])]
        return cut

    def folds(self, count: int) -> Array:
        before, size, total, strata = self._queue(np.arange(len(self.bundles)))
        return ((((before + size / 2) * count / total).astype(int) + strata) % count)[self.bundles]

    def _queue(self, pool: Array) -> tuple[Array, Array, Array, Array]:
        """Bundles queue by class. For each: the rows ahead of it, its own, its class's, and its class."""
        bundles = self.bundles[pool]
        size = np.bincount(bundles, minlength=len(self.turn)).astype(np.int32)
        # A bundle of several classes queues with its rarest.
        rank = np.argsort(np.argsort(np.bincount(self.strata[pool]), kind="stable")).astype(np.int16)
        strata = np.full(len(size), len(rank) - 1, np.int16)
        np.minimum.at(strata, bundles, rank[self.strata[pool]])
        order = np.lexsort((self.turn, strata))
        totals = np.bincount(strata, size).astype(np.int32)
        before = np.empty_like(size)
        before[order] = np.cumsum(size[order], dtype=np.int32)
        before -= size + (np.cumsum(totals, dtype=np.int32) - totals)[strata]
        return before, size, totals[strata], strata


@kernel
def _seeded(keys: Array, seed: np.uint64) -> Array:
    turns = np.empty_like(keys)
    for i in range(len(keys)):
        turns[i] = join(keys[i], seed)
    return turns


def _connected(copies: Array, groups: Array) -> Array:
    """Bundle numbers, where rows are linked by being copies or by a group. A row with no group links to none."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    linked = np.flatnonzero(groups)
    others = KeyIndex().add(groups[linked]) + copies.max() + 1
    nodes = max(others.max(initial=0), copies.max()) + 1
    graph = coo_array((np.ones(len(linked), bool), (copies[linked], others)), shape=(nodes, nodes))
    return connected_components(graph, directed=False)[1][copies]


def _renumbered(corpus: Corpus, train: Array, known: Sequence[str]) -> tuple[Rows, list[str], int]:
    """The rows with the model's classes first and in order, all the labels, and how many of them the model has."""
    rows = corpus.rows
    counts = replace(rows, targets=rows.targets[train]).counts(len(corpus.labels))
    classes = {*known, *(label for label, count in zip(corpus.labels, counts, strict=True) if count)}
    labels = sorted({*classes, *corpus.labels}, key=lambda label: (label not in classes, label_order(label)))
    numbers = {label: number for number, label in enumerate(labels)}
    moved = np.array([numbers[label] for label in corpus.labels], np.int32)
    if rows.multilabel:
        targets = np.zeros((len(rows), len(labels)), bool)
        targets[:, moved] = rows.targets
    else:
        targets = moved[rows.targets]
    return replace(rows, targets=targets), labels, len(classes)


def _weights(rows: Rows, train: Array, labels: list[str], asked: str | dict[str, float] | None) -> Array | None:
    """Row weights times class weights, with a mean of 1 over train. A row of several labels takes their mean."""
    weights = rows.weights
    if asked:
        counts = replace(rows, targets=rows.targets[train]).counts(len(labels))[: len(labels)]
        by_class = counts.mean() / np.maximum(counts, 1)
        if isinstance(asked, dict):
            if unknown := next((name for name in asked if name not in labels), None):
                raise InputError(
                    f"training.class_weights names '{unknown}', which is no label. {suggest(unknown, labels)}"
                )
            by_class = np.array([asked.get(name, 1.0) for name in labels])
        if rows.multilabel:
            known = rows.targets[:, : len(labels)]
            by_row = np.where(known.any(1), known @ by_class / np.maximum(known.sum(1), 1), 1.0)
        else:
            by_row = np.append(by_class, 1.0)[np.minimum(rows.targets, len(labels))]
        weights = by_row if weights is None else weights * by_row
    if weights is None:
        return None
    if not weights[train].any():
        raise InputError("Every training row has a weight of 0. Check data.weight.")
    return (weights / weights[train].mean()).astype(np.float32)
