"""A network before its first step: its encoder, and weights that are random, pretrained or continued."""

from typing import Any

import numpy as np
import torch
from torch import nn

from gramnet.config.models import CharCnn
from gramnet.errors import InputError
from gramnet.models import module_of
from gramnet.models.network import NetworkModel
from gramnet.models.runtime import outline
from gramnet.runtime.jit import Array
from gramnet.text.encoders import (
    FIRST_WORD,
    CharEncoder,
    Encoder,
    PieceEncoder,
    WordEncoder,
    capped,
    count_words,
    frequent_words,
)
from gramnet.text.texts import Texts
from gramnet.text.tokenizer import Tokenizer
from gramnet.text.vectors import load_vectors
from gramnet.training.job import Job

LEAST_COVERAGE = 0.25
SAMPLE_BYTES = 256 << 20  # enough text to find the commonest words


def start_network(settings: Any, texts: Texts, labels: list[str], job: Job) -> tuple[Any, Encoder, nn.Module]:
    """The settings come back with the size of any pretrained vectors."""
    old = job.start if isinstance(job.start, NetworkModel) else None
    texts = texts.sample(SAMPLE_BYTES)
    rows, table = np.zeros(0, int), None
    if isinstance(settings, CharCnn):
        encoder: Encoder = CharEncoder(settings)
    elif old:
        encoder = old.encoder
        if isinstance(encoder, WordEncoder):
            encoder = WordEncoder(
                settings, list(dict.fromkeys([*encoder.words, *frequent_words(settings, texts, job.progress.note)]))
            )
    elif settings.vectors:
        encoder, rows, table = _pretrained(settings, texts, job)
        if settings.is_set("dim") and settings.dim != table.shape[1]:
            job.progress.note(f"model.dim has no effect: the pretrained vectors have the size {table.shape[1]}.")
        settings = settings.model_copy(update={"dim": table.shape[1]})
    else:
        encoder = WordEncoder(settings, frequent_words(settings, texts, job.progress.note))
    _check_coverage(settings, encoder, texts)
    outline(settings, encoder.size, len(labels))
    torch.default_generator.manual_seed(job.training.seed)
    network = module_of(settings).Network(settings, encoder.size, len(labels))
    for name, weights in network.state_dict().items():
        if table is not None and name.startswith("table."):
            weights[rows] = torch.from_numpy(table)
        if old:  # new words and new labels keep their fresh rows
            is_output = name.startswith("head.output.")
            place = [labels.index(label) for label in job.start_labels] if is_output else slice(len(old.weights[name]))
            weights[place] = torch.from_numpy(old.weights[name])
    return settings, encoder, network


def _pretrained(settings: Any, texts: Texts, job: Job) -> tuple[Encoder, Array, Array]:
    """The encoder, the ids that have a pretrained vector, and those vectors."""
    tokenizer = Tokenizer(settings)
    words, counts = count_words(tokenizer, texts)
    vectors = load_vectors(settings.vectors, tokenizer, set(words), settings.vector_words)
    if vectors.tokenizer:
        for key in filter(settings.is_set, ("stem", "lemmatize", "min_count", "max_words", "vector_words")):
            job.progress.note(f"model.{key} has no effect: {settings.vectors} brings its own tokenizer.")
        pieces = PieceEncoder(settings, vectors.tokenizer)
        table = vectors.table[: pieces.size - FIRST_WORD]
        known, total = np.sum(list(texts.sample(1 << 20).map(pieces.coverage)), axis=0)
        job.progress.note(
            f"{settings.vectors}: {len(table):,} vectors of size {table.shape[1]}; "
            f"coverage {known / max(total, 1):.1%} of tokens."
        )
        return pieces, FIRST_WORD + np.arange(len(table)), table
    places = {word: row for row, word in enumerate(vectors.words)}
    has_vector = np.array([word in places for word in words], bool)
    job.progress.note(
        f"{settings.vectors}: vectors of size {vectors.table.shape[1]} for {has_vector.sum():,} of {len(words):,} "
        f"training words; coverage {counts[has_vector].sum() / max(counts.sum(), 1):.1%} of tokens."
    )
    chosen = capped(np.flatnonzero(has_vector | (counts >= settings.min_count)), counts, settings, job.progress.note)
    vocabulary = list(dict.fromkeys([*(words[i] for i in chosen.tolist()), *vectors.words[: settings.vector_words]]))
    found = [(FIRST_WORD + i, places[word]) for i, word in enumerate(vocabulary) if word in places]
    ids, rows = np.array(found, int).reshape(-1, 2).T
    return WordEncoder(settings, vocabulary), ids, vectors.table[rows]


def _check_coverage(settings: Any, encoder: Encoder, texts: Texts) -> None:
    known, total = np.sum(list(texts.sample(1 << 20).map(encoder.coverage)), axis=0)
    if isinstance(settings, CharCnn) and known < LEAST_COVERAGE * max(total, 1):
        raise InputError(
            f"The alphabet covers {known / max(total, 1):.1%} of the training texts' characters, "
            "so the model would see "
            "almost nothing. Set model.alphabet to the characters of their language, or use word_cnn."
        )
    if not known:
        raise InputError("The vocabulary covers 0% of the training texts. Check data.text, and any vectors.")
