"""Zhang's augmentation: replacing a few words of a text with synonyms from a MyThes thesaurus."""

import codecs
import re
from pathlib import Path

import numpy as np

from gramnet.errors import InputError, listing
from gramnet.runtime.files import TextFile, is_readable
from gramnet.runtime.ragged import Spool
from gramnet.text.hashing import KeyIndex, hash_words
from gramnet.text.texts import CHUNK_BYTES, Texts
from gramnet.text.tokenizer import AS_WRITTEN, Tokenizer

P = Q = 0.5  # P(r words are replaced) ~ P^r, and P(the synonym of rank s) ~ Q^s
_REMEDY = (
    "training.thesaurus is a MyThes .dat file, such as LibreOffice's. On Debian, 'apt install mythes-en-us' "
    "puts it at /usr/share/mythes/th_en_US_v2.dat."
)
_REMARK = re.compile(r"\s*\([^()]*\)")  # such as (generic term), (ugs.) or (Oberbegriff)
_OPPOSITE = re.compile(r"\((ant[oó]n[iy]m\w*|ant\.|антон[иі]м|gegenteil|gegensatz|contraire)\)", re.IGNORECASE)


class Thesaurus:
    def __init__(self, location: str) -> None:
        self.tokenizer = Tokenizer(AS_WRITTEN)
        entries = _read(Path(location).expanduser())
        folded = dict(zip(self.tokenizer.normalize(list(entries)), entries.values(), strict=True))
        self.synonyms, self.index = list(folded.values()), KeyIndex(hash_words(list(folded)))

    def augment(self, texts: Texts, seed: int, epoch: int) -> Texts:
        random, spool = np.random.default_rng([seed, epoch, 1]), Spool(np.uint8)
        for chunk in texts.pieces(CHUNK_BYTES * 8):
            changed = Texts.of(self._replace(chunk, random)).utf8
            spool.add(changed.flat(), changed.lengths)
        return Texts(spool.finish(), texts.users)

    def _replace(self, chunk: Texts, random: np.random.Generator) -> list[str]:
        tokens, texts = self.tokenizer(chunk), list(chunk)
        entries = self.index.find(tokens.hashes)
        known, bounds = tokens.only(entries >= 0), chunk.characters(AS_WRITTEN)[1]
        entries = entries[entries >= 0]
        counts = np.minimum(random.geometric(1 - P, len(texts)) - 1, np.diff(known.offsets))
        for row in np.flatnonzero(counts).tolist():
            chosen = known.offsets[row] + random.permutation(known.offsets[row + 1] - known.offsets[row])[: counts[row]]
            for token in sorted(chosen.tolist(), reverse=True):  # from the right, so that earlier spans stay put
                synonyms, (start, end) = self.synonyms[entries[token]], known.spans[token] - bounds[row]
                # Wrapping a geometric draw around gives the geometric distribution cut off at the list's end.
                synonym = synonyms[(random.geometric(1 - Q) - 1) % len(synonyms)]
                texts[row] = texts[row][:start] + synonym + texts[row][end:]
        return texts


def _read(path: Path) -> dict[str, list[str]]:
    """Each word's synonyms, nearest first. The file is an encoding's name, then `word|n` and n lines of meanings."""
    if not is_readable(path):
        raise InputError(f"{path}: no such file. {_REMEDY}")
    file = TextFile(path, remedy=_REMEDY)
    declared = re.split(rb"[\r\n]", file.start(100).removeprefix(codecs.BOM_UTF8))[0].decode("latin-1").strip()
    try:
        file.encoding = codecs.lookup(declared.lower().removeprefix("microsoft-")).name
    except (LookupError, ValueError):
        raise InputError(f"{path}, line 1 is {listing([declared])}, not an encoding's name. {_REMEDY}") from None
    entries: dict[str, list[str]] = {}
    word, meanings, number = None, 0, 0
    for number, line in enumerate(file.lines(), 1):
        head, *rest = line.strip().split("|")
        if number == 1 or not line.strip():
            continue
        # Published files miscount their meanings, so a line's own shape says what it is.
        if len(rest) == 1 and rest[0].strip().isdecimal() and not (meanings > 0 and re.fullmatch(r"-?|\(.*\)", head)):
            word, meanings = head, int(rest[0])
        elif word is None:
            raise InputError(f"{path}, line {number:,} is {listing([line.strip()])}, not 'word|count'. {_REMEDY}")
        else:
            meanings -= 1
            terms = (_REMARK.sub("", term).strip() for term in rest if not _OPPOSITE.search(head + term))
            whole = (term for term in terms if term and not re.search(r"\.\.\.|[()…]", term))
            entries.setdefault(word, []).extend(term for term in whole if term.lower() != word.lower())
    if meanings > 0 or not entries:
        raise InputError(f"{path} ends early, at line {number:,}. {_REMEDY}")
    return {word: list(dict.fromkeys(terms)) for word, terms in entries.items() if terms}
