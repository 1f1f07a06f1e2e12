"""A network before its first step: its encoder, and weights that are random, pretrained or continued."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from gramnet.config.models import WordNetworkSettings
from gramnet.data.table import Note
from gramnet.errors import InputError
from gramnet.models import Model
from gramnet.models.fast.agreement import accelerate
from gramnet.models.layers import WordTable, output_layer
from gramnet.models.network import NetworkModel, fit_encoder
from gramnet.models.registry import build
from gramnet.models.runtime import outline
from gramnet.runtime.jit import Array
from gramnet.text.encoders import (
    FIRST_WORD,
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

LEAST_COVERAGE = 0.25
SAMPLE_BYTES = 256 << 20  # enough text to find the commonest words


def initial_network(
    settings: Any,
    texts: Texts,
    labels: list[str],
    seed: int,
    note: Note,
    start: tuple[Model, Sequence[str]] | None = None,
) -> tuple[Any, Encoder, nn.Module]:
    """`start` is a model to continue, with its labels. The settings come back with any pretrained vectors' size."""
    old = start[0] if start and isinstance(start[0], NetworkModel) else None
    texts, rows, table = texts.sample(SAMPLE_BYTES), np.zeros(0, int), None
    if old and isinstance(old.encoder, WordEncoder):
        words = dict.fromkeys([*old.encoder.words, *frequent_words(settings, texts, note)])
        encoder: Encoder = WordEncoder(settings, list(words))
    elif old:
        encoder = old.encoder
    elif isinstance(settings, WordNetworkSettings) and settings.vectors:
        encoder, rows, table = _pretrained(settings, texts, note)
        if settings.is_set("dim") and settings.dim != table.shape[1]:
            note(f"model.dim has no effect: the pretrained vectors have the size {table.shape[1]}.")
        settings = settings.model_copy(update={"dim": table.shape[1]})
    else:
        encoder = fit_encoder(settings, texts, note)
    _check_coverage(settings, encoder, texts)
    outline(settings, encoder.size, len(labels))
    torch.default_generator.manual_seed(seed)
    network = build(settings, encoder.size, len(labels))
    for module in network.modules() if table is not None else ():
        for weights in module.state_dict().values() if isinstance(module, WordTable) else ():
            weights[rows] = torch.from_numpy(table)
    if start and old:
        _continue(network, old, [labels.index(label) for label in start[1]], len(labels))
    accelerate(network, settings)
    return settings, encoder, network


def _continue(network: nn.Module, old: NetworkModel, places: list[int], classes: int) -> None:
    """New words and new labels keep their fresh rows."""
    output = list(output_layer(network, classes, "training.init_from").parameters())
    for name, weights in network.state_dict(keep_vars=True).items():
        saved = torch.from_numpy(old.weights[name]).to(weights.dtype)
        weights.data[places if any(weights is each for each in output) else tuple(map(slice, saved.shape))] = saved


def _pretrained(settings: Any, texts: Texts, note: Note) -> tuple[Encoder, Array, Array]:
    """The encoder, the ids that have a pretrained vector, and those vectors."""
    tokenizer = Tokenizer(settings)
    words, counts = count_words(tokenizer, texts)
    vectors = load_vectors(settings.vectors, tokenizer, set(words), settings.vector_words)
    if vectors.tokenizer:
        for key in filter(settings.is_set, ("stem", "lemmatize", "min_count", "max_words", "vector_words")):
            note(f"model.{key} has no effect: {settings.vectors} brings its own tokenizer.")
        pieces = PieceEncoder(settings, vectors.tokenizer)
        table = vectors.table[: pieces.size - FIRST_WORD]
        known, total = np.sum(list(texts.sample(1 << 20).map(pieces.coverage)), axis=0)
        note(
            f"{settings.vectors}: {len(table):,} vectors of size {table.shape[1]}; "
            f"coverage {known / max(total, 1):.1%} of tokens."
        )
        return pieces, FIRST_WORD + np.arange(len(table)), table
    places = {word: row for row, word in enumerate(vectors.words)}
    has_vector = np.array([word in places for word in words], bool)
    note(
        f"{settings.vectors}: vectors of size {vectors.table.shape[1]} for {has_vector.sum():,} of {len(words):,} "
        f"training words; coverage {counts[has_vector].sum() / max(counts.sum(), 1):.1%} of tokens."
    )
    chosen = capped(np.flatnonzero(has_vector | (counts >= settings.min_count)), counts, settings, note)
    vocabulary = list(dict.fromkeys([*(words[i] for i in chosen.tolist()), *vectors.words[: settings.vector_words]]))
    found = [(FIRST_WORD + i, places[word]) for i, word in enumerate(vocabulary) if word in places]
    ids, rows = np.array(found, int).reshape(-1, 2).T
    return WordEncoder(settings, vocabulary), ids, vectors.table[rows]


def _check_coverage(settings: Any, encoder: Encoder, texts: Texts) -> None:
    known, total = np.sum(list(texts.sample(1 << 20).map(encoder.coverage)), axis=0)
    if settings.reads == "characters" and known < LEAST_COVERAGE * max(total, 1):
        raise InputError(
            f"The alphabet covers {known / max(total, 1):.1%} of the training texts' characters, "
            "so the model would see "
            "almost nothing. Set model.alphabet to the characters of their language, or use word_cnn."
        )
    if not known:
        raise InputError("The vocabulary covers 0% of the training texts. Check data.text, and any vectors.")
