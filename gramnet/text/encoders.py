"""Texts to the ids that a network reads. Id 0 is padding."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from gramnet.config.models import CharCnnSettings, VocabularySettings
from gramnet.errors import InputError, require
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.text.characters import POINT, SHIFT, SPACE
from gramnet.text.folding import fold
from gramnet.text.hashing import KeyIndex, hash_words
from gramnet.text.texts import Texts
from gramnet.text.tokenizer import Tokenizer, first_positions

UNKNOWN, FIRST_WORD = 1, 2


class Encoder(Protocol):
    size: int  # how many ids there are, padding included
    limit: int  # how many of a text's ids the network reads
    reverse: bool = False  # whether it reads them last to first

    def whole(self, chunk: Texts) -> Ragged:
        """Every id of every text, as int32."""

    def coverage(self, chunk: Texts) -> tuple[int, int]:
        """How many tokens or characters are known, and how many there are."""

    def state(self) -> dict[str, Any]: ...


def encode(encoder: Encoder, chunk: Texts) -> Ragged:
    """The ids that the network reads: each text's first `limit`."""
    ids = encoder.whole(chunk)
    ids = Ragged(ids.values, ids.starts, np.minimum(ids.ends, ids.starts + encoder.limit))
    if encoder.reverse:
        total = len(ids.values)
        return Ragged(ids.values[::-1].copy(), total - ids.ends, total - ids.starts)
    return ids


def _known_counts(ids: Ragged) -> tuple[int, int]:
    return int((ids.values != UNKNOWN).sum()), len(ids.values)


class WordEncoder(Encoder):
    def __init__(self, settings: VocabularySettings, words: Sequence[str]) -> None:
        self.words, self.tokenizer = list(words), Tokenizer(settings)
        self.index = KeyIndex(hash_words(self.words))
        self.size, self.limit = FIRST_WORD + len(self.words), settings.max_tokens

    def whole(self, chunk: Texts) -> Ragged:
        tokens = self.tokenizer(chunk)
        return Ragged.of(self.index.find(tokens.hashes) + FIRST_WORD, tokens.offsets)  # absent, -1, becomes UNKNOWN

    def coverage(self, chunk: Texts) -> tuple[int, int]:
        return _known_counts(self.whole(chunk))

    def state(self) -> dict[str, Any]:
        return {"words": self.words}


def count_words(tokenizer: Tokenizer, texts: Texts) -> tuple[list[str], Array]:
    """Every distinct word and its count, commonest first."""
    index, words, counts = KeyIndex(), list[str](), np.zeros(1 << 16, np.int64)
    for tokens in texts.map(tokenizer):
        types = index.add(tokens.hashes)
        words += tokenizer.words(tokens, first_positions(types, len(words)))
        if index.size > len(counts):
            counts = np.pad(counts, (0, index.size))
        np.add.at(counts, types, 1)
    order = np.argsort(-counts[: index.size], kind="stable")
    return [words[i] for i in order.tolist()], counts[order]


def frequent_words(settings: VocabularySettings, texts: Texts, note: Callable[[str], object] = str) -> list[str]:
    words, counts = count_words(Tokenizer(settings), texts)
    # In a handful of texts no word may come twice, and a network that knew none could not learn.
    wanted = np.arange(int((counts >= settings.min_count).sum()) or len(words))
    return words[: len(capped(wanted, counts, settings, note))]


def capped(wanted: Array, counts: Array, settings: VocabularySettings, note: Callable[[str], object]) -> Array:
    """The first `max_words` of the wanted words. A cap that hides a hundredth of the text is reported."""
    if (lost := counts[wanted[settings.max_words :]].sum() / max(counts.sum(), 1)) >= 0.01:
        note(f"model.max_words keeps {settings.max_words:,} words, which leaves {lost:.0%} more of the text unknown.")
    return wanted[: settings.max_words]


def piece_tokenizer(definition: str) -> Any:
    """From a tokenizer.json. Its padding and length limit belong to the transformer that it was made for."""
    library = require("tokenizers", "tokenizers")
    try:
        tokenizer = library.Tokenizer.from_str(
            json.dumps(json.loads(definition) | {"padding": None, "truncation": None})
        )
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # a step that version 1 added
    except Exception as error:  # the library raises no narrower kind
        raise ValueError(f"the tokenizer cannot be read: {error}") from None


def piece_ids(tokenizer: Any, texts: list[str], special: bool) -> list[list[int]]:
    try:
        return [list(each.ids) for each in tokenizer.encode_batch(texts, add_special_tokens=special)]
    except Exception as error:  # the library raises no narrower kind
        raise InputError(f"The model's tokenizer failed ({error}). Copy the model again.") from None


class PieceEncoder(Encoder):
    """A hub model's own tokenizer, so that its token table lines up."""

    def __init__(self, settings: VocabularySettings, definition: str) -> None:
        self.settings, self.definition, self.tokenizer = settings, definition, piece_tokenizer(definition)
        self.size, self.limit = FIRST_WORD + self.tokenizer.get_vocab_size(), settings.max_tokens
        if max(self.tokenizer.get_vocab().values(), default=0) + FIRST_WORD >= self.size:
            raise ValueError("the tokenizer has an id past the end of its vocabulary")
        self.unknown = self.tokenizer.token_to_id(json.loads(definition)["model"].get("unk_token") or "<unk>")

    def whole(self, chunk: Texts) -> Ragged:
        def pieces() -> Ragged:
            folds, lowercase = self.settings.token_rules > 1, self.settings.lowercase
            texts = [fold(text, lowercase).strip() if folds else text for text in chunk]
            rows = Ragged.of_lists(piece_ids(self.tokenizer, texts, special=False))
            ids = rows.values
            if len(ids) and not 0 <= ids.min() <= ids.max() < self.size - FIRST_WORD:  # kernels trust every id
                raise InputError("The model's tokenizer gave an id past its vocabulary. Copy the model again.")
            ids = np.where(ids == self.unknown, np.int32(UNKNOWN), ids + FIRST_WORD)
            return Ragged(ids, rows.starts, rows.ends)

        return chunk.remember(self, pieces)

    def coverage(self, chunk: Texts) -> tuple[int, int]:
        return _known_counts(self.whole(chunk))

    def state(self) -> dict[str, Any]:
        return {"tokenizer": self.definition}


class CharEncoder(Encoder):
    """Slot i of the alphabet is id i + 1. A space or any other character is 0, the zero vector, like padding."""

    def __init__(self, settings: CharCnnSettings) -> None:
        self.size, self.limit = len(settings.alphabet) + 1, settings.length
        self.settings, self.reverse = settings, settings.reverse
        self.ids = np.zeros(max(map(ord, settings.alphabet)) + 2, np.int32)
        for slot, char in enumerate(settings.alphabet):
            self.ids[ord(char)] = slot + 1

    def whole(self, chunk: Texts) -> Ragged:
        chars, offsets = chunk.characters(self.settings)
        return Ragged.of(self.ids.take(chars & POINT, mode="clip"), offsets)

    def coverage(self, chunk: Texts) -> tuple[int, int]:
        visible = chunk.characters(self.settings)[0] >> SHIFT != SPACE
        return int(np.count_nonzero(self.whole(chunk).values[visible])), int(visible.sum())

    def state(self) -> dict[str, Any]:
        return {}
