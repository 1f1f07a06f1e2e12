"""The one tokenizer behind every word-level model. docs/models.md gives its rules; saved models depend on them."""

import threading
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gramnet.config.models import Tokenizing
from gramnet.errors import InputError, require, suggest
from gramnet.runtime.jit import Array, kernel
from gramnet.text.characters import DIGIT, FLAG, MARK, POINT, PUNCTUATION, SHIFT, SPACE, SYMBOL, spell
from gramnet.text.folding import fold
from gramnet.text.hashing import BASIS, KeyIndex, absorb, hash_words, scramble
from gramnet.text.texts import Texts

AS_WRITTEN = Tokenizing(token_rules=1)  # these rules move no character, so their spans are places in the text
LONGEST_RUN = 3  # "!!!!!!" is the token "!!!"
_JOINER = 0x200D
_APOSTROPHE, _STOP, _COMMA, _LESS, _THREE, _SLASH = map(ord, "'.,<3/")
_EYES, _NOSES, _MOUTHS, _LOOSE_MOUTHS = (tuple(map(ord, s)) for s in (":;=", "-'^", ")(][", "dDpPoO/|"))
_STEMMER_LOCK = threading.Lock()  # a Snowball stemmer keeps state


@dataclass(frozen=True)
class Tokens:
    hashes: Array  # [tokens] uint64
    offsets: Array  # [rows + 1]
    spans: Array  # [tokens, 2] start and end in `chars`
    chars: Array

    def only(self, keep: Array) -> "Tokens":
        kept = np.flatnonzero(keep)
        return Tokens(self.hashes[kept], np.searchsorted(kept, self.offsets), self.spans[kept], self.chars)

    def spellings(self, positions: Array) -> list[str]:
        text = spell(self.chars) if len(positions) else ""
        return [text[start:end] for start, end in zip(*self.spans[positions].T.tolist(), strict=True)]


class Tokenizer:
    def __init__(self, settings: Tokenizing | None = None) -> None:
        self.settings = settings = settings or Tokenizing()
        self.key = ("tokens", settings.lowercase, settings.token_rules, settings.stem, settings.lemmatize)
        self._reduce()  # fails now if a library or a language is missing

    def __call__(self, chunk: Texts) -> Tokens:
        return chunk.remember(self.key, lambda: self._tokenize(chunk))

    def words(self, tokens: Tokens, positions: Array) -> list[str]:
        """The tokens at these positions, as the model sees them."""
        spellings = tokens.spellings(positions)
        return list(map(reduce, spellings)) if (reduce := self._reduce()) else spellings

    def normalize(self, words: Sequence[str]) -> list[str]:
        """Whole words from elsewhere, such as a stop list or a vectors file, spelled as this tokenizer would."""
        chars, offsets = Texts.of(words).characters(self.settings)
        text, bounds = spell(chars), offsets.tolist()
        folded = [text[start:end] for start, end in zip(bounds, bounds[1:], strict=False)]
        return list(map(reduce, folded)) if (reduce := self._reduce()) else folded

    def _reduce(self) -> Callable[[str], str] | None:
        return _reducer(*self.key[1:])

    def _tokenize(self, chunk: Texts) -> Tokens:
        chars, offsets = chunk.characters(self.settings)
        tokens = Tokens(*_scan(chars, offsets), chars)
        if self._reduce() is None:
            return tokens
        types = KeyIndex().add(tokens.hashes)
        stems = self.words(tokens, first_positions(types, 0))
        return replace(tokens, hashes=hash_words(stems)[types])


def first_positions(types: Array, known: int) -> Array:
    """Where each type from `known` up first stands, given that types are numbered in order of appearance."""
    highest = np.maximum.accumulate(np.concatenate([[known - 1], types]))
    return np.flatnonzero(highest[1:] > highest[:-1])


@lru_cache
def _reducer(lowercase: bool, rules: int, stem: str | None, lemmatize: str | None) -> Callable[[str], str] | None:
    steps: list[Callable[[str], Any]] = []
    if lemmatize:
        lemma = partial(require("simplemma", "lemmas").lemmatize, lang=lemmatize)
        try:
            lemma("a")
        except ValueError:
            raise InputError(f"lemmatize is '{lemmatize}', which has no lemmas. Give a code such as en.") from None
        steps += [lemma, partial(unicodedata.normalize, "NFC"), *([str.lower] if lowercase else [])]
        steps += [partial(fold, lowercase=lowercase)] if rules > 1 else []
    if stem:
        snowball = require("Stemmer", "stems")
        try:
            steps.append(snowball.Stemmer(stem).stemWord)
        except (KeyError, UnicodeError):
            raise InputError(
                f"stem is '{stem}', which has no stemmer. {suggest(stem, snowball.algorithms())}"
            ) from None

    @lru_cache(maxsize=1 << 18)
    def reduce(word: str) -> str:
        with _STEMMER_LOCK:
            for step in steps:
                word = (step(word) if word else word) or word
        return word

    return reduce if steps else None


@kernel
def _emoticon_end(text: Array, start: int) -> int:
    """The end of the emoticon at `start`, or `start` where there is none."""
    first, i = text[start] & POINT, start + 1
    if first in _EYES and i < len(text) and text[i] & POINT in _NOSES:
        i += 1
    if i == len(text):
        return start
    mouth = text[i] & POINT
    if first in _EYES and mouth in _MOUTHS:
        return i + 1
    if (first in _EYES and mouth in _LOOSE_MOUTHS) or (first == _LESS and mouth == _THREE):
        # These also begin words, numbers and addresses: "re:play", "x<30", "http://".
        ends = i + 1 == len(text) or (text[i + 1] >> SHIFT < MARK and text[i + 1] & POINT != _SLASH)
        return i + 1 if ends else start
    return start


@kernel
def _other_end(text: Array, start: int) -> int:
    """The end of a token that is not a word: an emoticon, a run of one mark, an emoji or a lone character."""
    kind, i = text[start] >> SHIFT, start + 1
    if kind == PUNCTUATION:
        face = _emoticon_end(text, start)
        while i < len(text) and text[i] == text[start]:
            i += 1
        return face if face > start else i
    if kind == FLAG and i < len(text) and text[i] >> SHIFT == FLAG:
        i += 1
    while i < len(text) and (
        text[i] >> SHIFT == MARK or (text[i] >> SHIFT == SYMBOL and text[i - 1] & POINT == _JOINER)
    ):
        i += 1
    return i


@kernel
def _scan(chars: Array, bounds: Array) -> tuple[Array, Array, Array]:
    hashes, spans = np.empty(len(chars), np.uint64), np.empty((len(chars), 2), np.int32)
    offsets = np.zeros(len(bounds), np.int64)
    n = 0
    for row in range(len(bounds) - 1):
        text = chars[bounds[row] : bounds[row + 1]]
        i, size = 0, len(text)
        while i < size:
            start, state, kind = i, BASIS, text[np.uint64(i)] >> SHIFT
            if kind in (SPACE, MARK):
                i += 1
                continue
            if kind >= DIGIT:
                while i < size:
                    char = text[np.uint64(i)]
                    if char >> SHIFT < MARK:  # only "don't", "3.5" and "1,000" go on past punctuation
                        if char >> SHIFT != PUNCTUATION or i + 1 == size:
                            break
                        point, before, after = char & POINT, text[i - 1] >> SHIFT, text[i + 1] >> SHIFT
                        in_number = point in (_STOP, _COMMA) and before == DIGIT and after == DIGIT
                        if not (in_number or (point == _APOSTROPHE and after > DIGIT)):
                            break
                    state = absorb(state, char)
                    i += 1
                end = i
            else:
                i = _other_end(text, start)
                end = min(i, start + LONGEST_RUN) if kind == PUNCTUATION else i
                for j in range(start, end):
                    state = absorb(state, text[j])
            hashes[n] = scramble(state)
            spans[n, 0], spans[n, 1] = bounds[row] + start, bounds[row] + end
            n += 1
        offsets[row + 1] = n
    return hashes[:n].copy(), offsets, spans[:n].copy()
