"""Texts to the hashed n-grams that each holds, with their counts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gramnet.config.models import Ngrams
from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.ragged import Ragged, offsets_of
from gramnet.text.characters import SHIFT, SPACE, spell
from gramnet.text.hashing import KeyIndex, absorb, hash_words, join, scramble
from gramnet.text.texts import Texts
from gramnet.text.tokenizer import Tokenizer, Tokens

_CHARACTER_BASIS = np.uint64(0x6A09E667F3BCC908)  # keeps the characters "cat" apart from the word "cat"
_BLANK = np.uint32(SPACE << SHIFT | ord(" "))


class Grams(NamedTuple):
    """Each row's distinct n-grams, in order of appearance."""

    keys: Array  # [entries] uint64
    counts: Array  # [entries] float32
    offsets: Array  # [rows + 1]


class NgramExtractor:
    def __init__(self, settings: Ngrams, stop_words: Sequence[str] = ()) -> None:
        self.settings = settings
        self.tokenizer = Tokenizer(settings)
        self.stop = KeyIndex(hash_words(self.tokenizer.normalize(stop_words))) if stop_words else None

    def __call__(self, chunk: Texts, mask: int = 2**64 - 1) -> Grams:
        """`mask` keeps some bits of each key. N-grams that then collide within a row count as one."""
        streams = [(keys, offsets) for keys, offsets, _ in self._streams(chunk)]
        if chunk.users is not None:
            streams += [(_personal(keys, offsets, chunk.users), offsets) for keys, offsets in streams]
        keys, offsets = streams[0]
        for other in streams[1:]:
            keys, offsets = _side_by_side(keys, offsets, *other)
        return Grams(*_count(keys, offsets, np.uint64(mask)))

    def names(self, chunk: Texts, wanted: KeyIndex, mask: int, done: Array) -> Iterator[tuple[Array, list[str], Array]]:
        """The positions in `wanted`, the spellings and the counts of the chunk's n-grams that are not `done`."""
        for keys, offsets, (units, bounds, orders) in self._streams(chunk):
            found = wanted.find(keys & np.uint64(mask))
            hits = np.flatnonzero(~done[found])
            _, first, counts = np.unique(keys[hits], return_index=True, return_counts=True)
            hits = hits[first]
            starts, ends = _locate(hits, offsets, bounds, *orders).T.copy()
            if isinstance(units, Tokens):
                words = self.tokenizer.words(units, Ragged(np.arange(len(units.hashes)), starts, ends).flat())
                spelled = [" ".join(words[a:b]) for a, b in pairwise(offsets_of(ends - starts).tolist())]
            else:
                text = spell(units)
                spelled = [f"[{text[a:b]}]" for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
            yield found[hits], spelled, counts

    def _streams(self, chunk: Texts) -> Iterator[tuple[Array, Array, tuple[Tokens | Array, Array, tuple[int, int]]]]:
        """For words and then characters: every occurrence's key, the rows' offsets, and what they were made from."""
        if orders := self.settings.ngrams:
            tokens = self.tokenizer(chunk)
            if self.stop:
                tokens = tokens.only(self.stop.find(tokens.hashes) < 0)
            yield *_word_keys(tokens.hashes, tokens.offsets, *orders), (tokens, tokens.offsets, orders)
        if orders := self.settings.char_ngrams:
            chars, bounds = _single_spaced(*chunk.characters(self.settings))
            yield *_character_keys(chars, bounds, *orders), (chars, bounds, orders)


# Within a row, both kinds of key run through the orders from low to high, and through each order from left to right.
@kernel
def _offsets(bounds: Array, low: int, high: int) -> Array:
    offsets = np.zeros(len(bounds), np.int64)
    for row in range(len(bounds) - 1):
        offsets[row + 1] = offsets[row]
        for order in range(low, high + 1):
            offsets[row + 1] += max(bounds[row + 1] - bounds[row] - order + 1, 0)
    return offsets


@kernel
def _word_keys(hashes: Array, bounds: Array, low: int, high: int) -> tuple[Array, Array]:
    offsets, states = _offsets(bounds, low, high), hashes.copy()
    keys = np.empty(offsets[-1], np.uint64)
    for row in range(len(bounds) - 1):
        state, out = states[bounds[row] : bounds[row + 1]], keys[offsets[row] :]
        for order in range(1, min(high, len(state)) + 1):
            last, count = hashes[bounds[row] + order - 1 :], len(state) - order + 1
            for i in range(count if order > 1 else 0):
                state[i] = join(state[i], last[i])
            if order >= low:
                for i in range(count):
                    out[i] = state[i]
                out = out[count:]
    return keys, offsets


@kernel
def _character_keys(chars: Array, bounds: Array, low: int, high: int) -> tuple[Array, Array]:
    offsets, states = _offsets(bounds, low, high), np.full(len(chars), _CHARACTER_BASIS)
    keys = np.empty(offsets[-1], np.uint64)
    for row in range(len(bounds) - 1):
        state, out = states[bounds[row] : bounds[row + 1]], keys[offsets[row] :]
        for order in range(1, min(high, len(state)) + 1):
            last, count = chars[bounds[row] + order - 1 :], len(state) - order + 1
            for i in range(count):
                state[i] = absorb(state[i], last[i])
            if order >= low:
                for i in range(count):
                    out[i] = scramble(state[i])
                out = out[count:]
    return keys, offsets


@kernel
def _locate(hits: Array, offsets: Array, bounds: Array, low: int, high: int) -> Array:
    """[hits, 2] the range of tokens or characters behind each of these keys."""
    spans = np.empty((len(hits), 2), np.int64)
    rows = np.searchsorted(offsets, hits, side="right") - 1
    for i in range(len(hits)):
        row, order = rows[i], low
        start, size = hits[i] - offsets[row], bounds[row + 1] - bounds[row]
        while start > size - order:
            start -= size - order + 1
            order += 1
        spans[i, 0], spans[i, 1] = bounds[row] + start, bounds[row] + start + order
    return spans


@kernel
def _single_spaced(chars: Array, bounds: Array) -> tuple[Array, Array]:
    """One space between words, and one around a text, so that its first and last words look like any other."""
    out, offsets = np.empty(len(chars) + 2 * len(bounds), np.uint32), np.zeros(len(bounds), np.int64)
    n = 0
    for row in range(len(bounds) - 1):
        out[n], blank = _BLANK, True
        n += 1
        for char in chars[bounds[row] : bounds[row + 1]]:
            space = char >> SHIFT == SPACE
            out[np.uint64(n)] = _BLANK if space else char
            n += not (space and blank)
            blank = space
        out[n] = _BLANK
        n += not blank
        offsets[row + 1] = n = n if n > offsets[row] + 1 else offsets[row]
    return out[:n], offsets


@kernel
def _personal(keys: Array, offsets: Array, users: Array) -> Array:
    """Each key joined with its row's user, or 0, which `_count` skips, for a row with none."""
    joined = np.zeros_like(keys)
    for row in range(len(users)):
        for i in range(offsets[row], offsets[row + 1] if users[row] else 0):
            joined[i] = join(~users[row], keys[i])
    return joined


@kernel
def _side_by_side(left: Array, left_offsets: Array, right: Array, right_offsets: Array) -> tuple[Array, Array]:
    keys = np.empty(len(left) + len(right), np.uint64)
    for row in range(len(left_offsets) - 1):
        for i in range(left_offsets[row], left_offsets[row + 1]):
            keys[i + right_offsets[row]] = left[i]
        for i in range(right_offsets[row], right_offsets[row + 1]):
            keys[i + left_offsets[row + 1]] = right[i]
    return keys, left_offsets + right_offsets


@kernel
def _count(stream: Array, bounds: Array, mask: np.uint64) -> tuple[Array, Array, Array]:
    room = 64
    for row in range(len(bounds) - 1):
        while room < min(16 * (bounds[row + 1] - bounds[row]), max(2 * (bounds[row + 1] - bounds[row]), 1 << 15)):
            room *= 2
    # A slot holds an entry's position + 1. One from an earlier row counts as empty, so the table is never cleared.
    slots, wrap = np.zeros(room, np.uint32), np.uint64(room - 1)
    keys, counts = np.empty(len(stream) + 1, np.uint64), np.zeros(len(stream) + 1, np.float32)
    offsets = np.zeros(len(bounds), np.int64)
    n, one = np.uint64(0), np.uint64(1)
    for row in range(len(bounds) - 1):
        first = n
        for whole in stream[bounds[row] : bounds[row + 1]]:
            if whole == 0:
                continue
            key = whole & mask
            slot = key & wrap
            entry = np.uint64(slots[slot])
            while (entry > first) & (keys[entry] != key):
                slot = (slot + one) & wrap
                entry = np.uint64(slots[slot])
            new = entry <= first
            n += np.uint64(new)
            entry = n if new else entry
            slots[slot], keys[entry] = entry, key
            counts[entry] += np.float32(1)
        offsets[row + 1] = n
    return keys[1 : n + one], counts[1 : n + one], offsets
