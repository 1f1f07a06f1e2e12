"""What a source holds, and what is wrong with it."""

from dataclasses import dataclass

import numpy as np

from gramnet.config import Config
from gramnet.config.kinds import ModelSettings
from gramnet.config.models import NetworkSettings, Ngrams, Tokenizing, WordCnnSettings
from gramnet.data.labels import label_order
from gramnet.data.rows import SPLITS, Corpus, read_corpus
from gramnet.data.sources import open_source
from gramnet.data.table import Note
from gramnet.errors import InputError
from gramnet.models.network import fit_encoder
from gramnet.printable import brief
from gramnet.runtime.jit import Array
from gramnet.text.features import Columns, frequencies
from gramnet.text.texts import Texts
from gramnet.text.tokenizer import Tokenizer

TOP = 20
TOP_BY_LABEL = 10
LISTED_BYTES = 128 << 20  # n-grams longer than a word are counted in a sample of this size


@dataclass(frozen=True)
class Inspection:
    """The fields of `gramnet inspect --json`."""

    examples: int  # all rows, of all splits
    unlabelled: int
    blank: int
    splits: dict[str, int]
    labels: dict[str, int]
    multilabel: bool
    imbalance: float  # the commonest label's rows over the rarest's
    lengths: dict[str, float]  # in tokens
    tokens: int
    types: int
    duplicates: int  # rows that are a copy of an earlier one
    conflicts: int  # texts whose copies differ in label
    conflict_examples: list[str]
    overlap: int  # validation and test rows that are copies of training rows
    unknown_rate: float
    truncation_rate: float
    ngrams: dict[str, int]
    ngrams_by_label: dict[str, dict[str, int]]

    def __repr__(self) -> str:
        return brief(self, "examples", "unlabelled", "imbalance", "tokens", "duplicates", "conflicts", "overlap")


def inspect_source(config: Config, order: int, note: Note) -> Inspection:
    if not 1 <= order <= 256:
        raise InputError(f"The order of the n-grams is {order}. Give one from 1 to the limit of 256.")
    corpus = read_corpus(open_source(config.data, note), note)
    rows, texts = corpus.rows, corpus.rows.texts
    members = config.model.leaves
    own = (each for each in members if isinstance(each, NetworkSettings) and each.reads != "subwords")
    network = next(own, WordCnnSettings())  # a pretrained tokenizer would need a download
    first = members[0] if isinstance(members[0], Tokenizing) else Tokenizing()
    tokenizing = first.model_dump(include=set(Tokenizing.model_fields))
    lengths = np.concatenate(list(texts.map(lambda chunk: np.diff(Tokenizer(first)(chunk).offsets))))
    words = Columns.fit(Ngrams(**tokenizing, ngrams=(1, 1)), Texts(texts.utf8), keep_counts=False)[0]
    listed = Ngrams(**tokenizing, ngrams=(order, order))
    if order > 1 and texts.size > LISTED_BYTES:
        note(f"The {order}-grams are counted in about {LISTED_BYTES >> 20} MB of evenly spaced texts.")
        rows = rows.take(slice(None, None, -(-texts.size // LISTED_BYTES)))
    counts = dict(
        sorted(
            zip(corpus.labels, corpus.rows.counts(len(corpus.labels)).tolist(), strict=True),
            key=lambda pair: label_order(pair[0]),
        )
    )
    by_label = {
        label: _commonest(
            listed, rows.texts.take(rows.targets[:, i] if rows.multilabel else rows.targets == i), TOP_BY_LABEL
        )
        for i, label in enumerate(corpus.labels)
    }
    firsts, conflicted = _copies(corpus)
    trained = corpus.split == 0
    return Inspection(
        examples=len(texts) + corpus.unlabelled,
        unlabelled=corpus.unlabelled,
        blank=int((lengths == 0).sum()),
        splits={name: int(count) for name, count in zip(SPLITS, np.bincount(corpus.split), strict=False) if count},
        labels=counts,
        multilabel=rows.multilabel,
        imbalance=max(counts.values(), default=1) / max(min(counts.values(), default=1), 1),
        lengths={"min": int(lengths.min()), "median": float(np.median(lengths)), "mean": float(lengths.mean())}
        | {"p95": float(np.quantile(lengths, 0.95)), "max": int(lengths.max())},
        tokens=int(lengths.sum()),
        types=len(words),
        duplicates=len(texts) - firsts,
        conflicts=len(conflicted),
        conflict_examples=[texts[row][:200] for row in conflicted[:5].tolist()],
        overlap=int(np.isin(corpus.keys[~trained], corpus.keys[trained]).sum()),
        **_rates(network, texts, trained),
        ngrams=_commonest(listed, rows.texts, TOP),
        ngrams_by_label={label: by_label[label] for label in counts},
    )


def _commonest(settings: Ngrams, texts: Texts, most: int) -> dict[str, int]:
    texts = Texts(texts.utf8)  # without users
    columns = Columns.fit(settings, texts, keep_counts=False)[0]
    totals = frequencies(columns, texts.map(columns.count))[:, 1]
    top = np.argsort(-totals, kind="stable")[:most]
    return {name or "": int(count) for name, count in zip(columns.names(texts, top), totals[top], strict=True)}


def _copies(corpus: Corpus) -> tuple[int, Array]:
    """How many distinct texts there are, and the first row of each that has more than one label."""
    _, firsts, bundles = np.unique(corpus.keys, return_index=True, return_inverse=True)
    differs = corpus.rows.targets != corpus.rows.targets[firsts[bundles]]
    return len(firsts), np.sort(firsts[np.unique(bundles[differs.any(1) if differs.ndim == 2 else differs])])


def _rates(network: ModelSettings, texts: Texts, trained: Array) -> dict[str, float]:
    """What a network would not know in new texts, and how many texts it would cut short."""
    if trained.all() or not trained.any():
        trained = np.arange(len(texts)) % 10 != 9
    encoder = fit_encoder(network, texts.take(trained))
    known, total = np.sum(list(texts.take(~trained).map(encoder.coverage)), axis=0).tolist()
    cut = sum(texts.map(lambda chunk: int((encoder.whole(chunk).lengths > encoder.limit).sum())))
    return {"unknown_rate": (total - known) / max(total, 1), "truncation_rate": cut / len(texts)}
