"""The stable 64-bit hash of tokens, and a table from hashes to positions. Saved models depend on this hash."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramnet.config.models import Casing
from gramnet.runtime.jit import Array, kernel, prefetch
from gramnet.runtime.ragged import offsets_of
from gramnet.text.characters import POINT, PUNCTUATION, SHIFT
from gramnet.text.texts import Texts

HASH = "fnv1a64-codepoints+splitmix64"
BASIS, PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
AHEAD = 96  # how many keys ahead a lookup prefetches


@kernel
def absorb(state: np.uint64, char: int) -> np.uint64:
    return (state ^ np.uint64(char & POINT)) * PRIME


@kernel
def scramble(state: np.uint64) -> np.uint64:
    """SplitMix64's finaliser, after which any range of bits serves as a bucket."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def join(left: np.uint64, right: np.uint64) -> np.uint64:
    """The hash of an ordered pair. N-grams are built this way, never from joined strings."""
    return scramble(left * np.uint64(0x9E3779B97F4A7C15) + right)


def hash_words(words: Sequence[str]) -> Array:
    """The hash that the tokenizer gives to a token spelled exactly so."""
    points = np.frombuffer(bytearray("".join(words).encode("utf-32-le", "replace")), "<u4")
    return _hash_rows(points, offsets_of(np.fromiter(map(len, words), np.int64, len(words))), -1)


def copy_keys(texts: Texts, rules: int = 2) -> Array:
    """[rows] hashes that are equal for texts which differ only in case, spacing or punctuation."""
    casing = Casing(token_rules=rules)

    def keys(chunk: Texts) -> Array:
        chars, offsets = chunk.characters(casing)
        found = _hash_rows(chars, offsets, PUNCTUATION)
        bare = found == _hash_rows(chars[:0], offsets[:2] * 0, -1)[:1]  # nothing but punctuation: ":)" is not ":("
        return np.where(bare, _hash_rows(chars, offsets, PUNCTUATION - 1), found) if bare.any() else found

    return np.concatenate(list(texts.map(keys, keep=False)))


class KeyIndex:
    """Gives each distinct 64-bit key the next position, from 0. Open addressing, at most half full."""

    def __init__(self, keys: Array | None = None, room: int = 0) -> None:
        self.size = 0
        self.slots = np.zeros((1 << (2 * room + 15).bit_length(), 2), np.uint64)  # key, position + 1
        if keys is not None:
            self.add(keys)

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib may hand arrays back read-only, and a kernel that can write refuses those."""
        return KeyIndex, (self.keys(),)

    def add(self, keys: Array) -> Array:
        """The keys' positions, with new keys appended."""
        if 2 * (self.size + len(keys)) > len(self.slots):
            old = self.keys()
            self.slots = np.zeros((1 << (2 * (self.size + len(keys))).bit_length(), 2), np.uint64)
            _probe(self.slots, old, 0, True)
        positions, self.size = _probe(self.slots, keys, self.size, True)
        return positions

    def find(self, keys: Array) -> Array:
        """The keys' positions, and -1 for each that is absent."""
        return _probe(self.slots, keys, self.size, False)[0]

    def keys(self) -> Array:
        return _by_position(self.slots, self.size)


@kernel
def _hash_rows(chars: Array, offsets: Array, skip_up_to_kind: int) -> Array:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = BASIS
        for char in chars[offsets[row] : offsets[row + 1]]:
            state = absorb(state, char) if char >> SHIFT > skip_up_to_kind else state
        hashes[row] = scramble(state)
    return hashes


@kernel
def _probe(slots: Array, keys: Array, size: int, insert: bool) -> tuple[Array, int]:
    positions = np.empty(len(keys), np.int32)
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        if i + AHEAD < len(keys):
            prefetch(slots, keys[i + AHEAD] & mask)
        key = keys[i]
        slot = key & mask
        while slots[slot, 0] != key and slots[slot, 1]:
            slot = (slot + np.uint64(1)) & mask
        if insert and not slots[slot, 1]:
            size += 1
            slots[slot, 0], slots[slot, 1] = key, size
        positions[i] = np.int64(slots[slot, 1]) - 1
    return positions, size


@kernel
def _by_position(slots: Array, size: int) -> Array:
    keys = np.empty(size + 1, np.uint64)
    for slot in range(len(slots)):
        keys[slots[slot, 1]] = slots[slot, 0]  # empty slots all land on the spare first entry
    return keys[1:]
