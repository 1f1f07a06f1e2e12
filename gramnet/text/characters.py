"""UTF-8 bytes to code points, each folded and tagged with the kind that the tokenizer needs."""

import threading
import unicodedata

import numpy as np

from gramnet.runtime.jit import Array, kernel
from gramnet.runtime.ragged import Ragged
from gramnet.text.cells import Cells
from gramnet.text.folding import fold

# A character is one uint32: its kind above bit 24, and its code point below.
SHIFT, POINT = 24, (1 << 24) - 1
SPACE, PUNCTUATION, SYMBOL, FLAG, SOLO, MARK, DIGIT, LETTER = range(1, 9)

# Scripts written without spaces, where each character is a token: Thai and Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3005, 0x312F),
    (0x31A0, 0x31FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
    (0x1B000, 0x1B16F),
    (0x20000, 0x3FFFF),
)
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\r", "''\"\"\n")

_ENTANGLED = 1 << 23  # in a table: this character does not fold to just one, whatever stands beside it

# [rules, cased or not, code point], filled on demand: classifying all of Unicode would add a second to every start.
_TABLES = np.zeros((2, 2, 0x110000), np.uint32)
_LOCK = threading.Lock()


def decode(utf8: Ragged, lowercase: bool, rules: int) -> tuple[Array, Array]:
    """All rows' characters in one array, and [rows + 1] offsets.

    Under rules 1, character i of a row is character i of its text. Rules 2 may drop, add and join characters.
    """
    chars, offsets, entangled = _looked_up(utf8, lowercase, rules)
    if not entangled:
        return chars, offsets
    rows = np.zeros(len(utf8), bool)  # only these pass through Python
    rows[np.searchsorted(offsets, np.flatnonzero(chars & _ENTANGLED), "right") - 1] = True
    folded = Cells(utf8).changed(rows, lambda text: fold(text, lowercase).strip())
    chars, offsets, _ = _looked_up(folded.utf8, lowercase, rules)
    chars &= ~np.uint32(_ENTANGLED)
    return chars, offsets


def _looked_up(utf8: Ragged, lowercase: bool, rules: int) -> tuple[Array, Array, bool]:
    table = _TABLES[rules - 1, int(lowercase)]
    chars, offsets, complete, bits = _decode(utf8.values, utf8.starts, utf8.ends, table)
    if not complete:
        with _LOCK:
            new = np.flatnonzero(chars <= POINT)
            for point in np.unique(chars[new]).tolist():
                table[point] = (_tagged_1 if rules == 1 else _tagged_2)(chr(point), lowercase)
        chars[new] = table[chars[new]]
        bits = int(np.bitwise_or.reduce(chars))
    return chars, offsets, bool(bits & _ENTANGLED)


def spell(chars: Array) -> str:
    return (chars & POINT).astype("<u4").tobytes().decode("utf-32-le", "replace")


def _tagged_2(char: str, lowercase: bool) -> int:
    folded = fold(char, lowercase)
    if len(folded) != 1:
        return _kind(char) << SHIFT | _ENTANGLED | ord(char)
    # Accents, kana's voicing marks and Hangul's letters may join a neighbour once that has been folded.
    joins = unicodedata.combining(folded) == 8 or unicodedata.combining(folded) >= 200 or "\u1161" <= folded <= "\u11ff"
    return (
        _kind(folded) << SHIFT
        | _ENTANGLED * bool(joins or (folded != char and unicodedata.combining(char)))
        | ord(folded)
    )


def _tagged_1(char: str, lowercase: bool) -> int:
    char = char.translate(_PLAIN)
    if "\uff01" <= char <= "\uff5e":  # full-width forms of ASCII
        char = unicodedata.normalize("NFKC", char)
    if lowercase:
        char = char.lower()[0].replace("\u03c2", "\u03c3")  # both sigmas are the lower case of one capital
    return _kind(char) << SHIFT | ord(char)


def _kind(char: str) -> int:
    point, category = ord(char), unicodedata.category(char)
    if category[0] == "Z" or category == "Cc" or char in "\u200b\u200e\u200f\ufeff":
        return SPACE
    if category[0] == "M" or category == "Cf" or 0x1F3FB <= point <= 0x1F3FF:  # accents, joiners, skin tones
        return MARK
    if 0x1F1E6 <= point <= 0x1F1FF:
        return FLAG
    if category[0] == "P" or char in "$+<=>^`|~":
        return PUNCTUATION
    if category == "Nd":
        return DIGIT
    if any(low <= point <= high for low, high in _UNSPACED):
        return SOLO
    return LETTER if category[0] in "LN" else SYMBOL


@kernel
def _decode(data: Array, starts: Array, ends: Array, table: Array) -> tuple[Array, Array, bool, int]:
    """A code point that the table lacks is left untagged. Also says whether it had all, and which bits any had set."""
    size = 0
    for row in range(len(starts)):
        size += ends[row] - starts[row]
    chars, offsets = np.empty(size, np.uint32), np.zeros(len(starts) + 1, np.int64)
    complete, bits, one = True, np.uint32(0), np.uint64(1)
    n = np.uint64(0)  # unsigned indices spare Numba's check for negative ones
    for row in range(len(starts)):
        i, end = np.uint64(starts[row]), np.uint64(ends[row])
        while i < end:
            point = np.int64(data[i])
            i += one
            if point >= 0xC0:
                following = 1 + (point >= 0xE0) + (point >= 0xF0)
                point &= 0x3F >> following
                for _ in range(following):
                    point = point << 6 | data[i] & 0x3F
                    i += one
            char = table[np.uint64(point)]
            if char == 0:
                char, complete = np.uint32(point), False
            chars[n] = char
            bits |= char
            n += one
        offsets[row + 1] = n
    return chars[:n], offsets, complete, int(bits)
