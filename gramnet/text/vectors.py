"""Pretrained vectors: GloVe, word2vec and fastText files, and the token table of a hub model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from gramnet.config.models import WordCnnSettings
from gramnet.errors import InputError, listing, require
from gramnet.runtime.files import TextFile, is_readable
from gramnet.runtime.jit import Array
from gramnet.text.encoders import PieceEncoder, piece_tokenizer
from gramnet.text.tokenizer import Tokenizer

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d+) (\d+)\s*")
_TOKEN_TABLE = re.compile(
    r"(^|\.)(word_embeddings\.weight|embed_tokens\.weight|wte\.weight|shared\.weight|embeddings)$"
)
_WORD_STARTS = ("\u0120", "\u2581")  # how byte-level BPE and SentencePiece write a leading space
_OTHER_FILES = {  # by their first bytes
    b"\xba\x16\x4f\x2f": "a whole fastText model (.bin or .ftz), not a list of vectors. Use its .vec file.",
    b"\x80": "a pickle, as gensim's `save` writes, and is never loaded. Write it with `save_word2vec_format`.",
    b"\x93NUMPY": "a NumPy array, which has no words. Write each word and its numbers on a line.",
}
_BLOCK = 4096
_LONGEST_WORD = 1000


@dataclass(frozen=True)
class Vectors:
    words: list[str]  # empty where `tokenizer` numbers the rows
    table: Array  # [words, dim] float32
    tokenizer: str | None = None  # a hub model's tokenizer.json

    def whole_words(self) -> tuple[list[str], Array]:
        """A token table's pieces that start a word, by their spelling."""
        pieces = piece_tokenizer(self.tokenizer or "").get_vocab()
        marked = any(piece[:1] in _WORD_STARTS for piece in list(pieces)[:1000])
        rows = {
            p.lstrip("".join(_WORD_STARTS)): row for p, row in pieces.items() if not marked or p[:1] in _WORD_STARTS
        }
        words = sorted(word for word, row in rows.items() if row < len(self.table))
        return words, self.table[[rows[word] for word in words]]


def load_vectors(location: str, tokenizer: Tokenizer, wanted: set[str], first: int) -> Vectors:
    """The vectors of the `wanted` words and of the file's `first` words, which are its commonest.

    `location` is a file, `hf:owner/name/file`, `hf:owner/name` for a model, or a folder that holds such a model.
    """
    if location.startswith("hf:") and location.count("/") < 2:
        return _token_table(_download(location, "tokenizer.json"), _download(location, "model.safetensors"))
    path = _download(location) if location.startswith("hf:") else Path(location).expanduser()
    if (path / "tokenizer.json").is_file():
        return _token_table(path / "tokenizer.json", path / "model.safetensors")
    if not is_readable(path):
        raise InputError(
            f"{location}: no such file. model.vectors is a GloVe, word2vec or fastText .vec file, or hf:owner/name."
        )
    kept: dict[str, Array] = {}
    exact: set[str] = set()
    for spellings, table in _blocks(TextFile(path, remedy="Save the vectors as UTF-8.")):
        for row, (spelling, word) in enumerate(zip(spellings, tokenizer.normalize(spellings), strict=True)):
            # Of "Apple" and "apple", the one spelled as the tokenizer spells it wins.
            if word not in exact and (word == spelling if word in kept else word in wanted or len(kept) < first):
                kept[word] = table[row].copy()
                exact.update([word] if word == spelling else [])
    if not kept:
        raise InputError(f"{location} has a vector for none of the training words (coverage 0%). Check its language.")
    return Vectors(list(kept), np.stack(list(kept.values())))


def _download(location: str, name: str = "") -> Path:
    import huggingface_hub

    parts = location.removeprefix("hf:").split("/", 2)
    try:
        return Path(huggingface_hub.hf_hub_download("/".join(parts[:2]), name or parts[2]))
    except Exception as error:  # the client's errors share no base class
        raise InputError(
            f"Cannot download {name or 'the vectors'} from {location} ({str(error).splitlines()[0]}). "
            "Check the name and the network, or give a local file as model.vectors."
        ) from None


def _token_table(tokenizer: Path, weights: Path) -> Vectors:
    import safetensors

    require("tokenizers", "tokenizers")
    try:
        with safetensors.safe_open(weights, "pt") as file:  # through torch, since NumPy has no bf16
            names = list(filter(_TOKEN_TABLE.search, file.keys()))
            if not names:
                raise InputError(f"{weights} has no token table that gramnet knows. Use a BERT-style model.")
            table = file.get_tensor(names[0]).float().numpy()
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{weights} cannot be read ({error}). Download the model again.") from None
    try:
        PieceEncoder(WordCnnSettings(), definition := tokenizer.read_text("utf-8"))
    except ValueError as error:
        raise InputError(f"{tokenizer} cannot be used ({error}). Download the model again.") from None
    return Vectors([], table, definition)


def _blocks(file: TextFile) -> Iterator[tuple[list[str], Array]]:
    start = file.start(2 * _LONGEST_WORD)
    if problem := next((words for magic, words in _OTHER_FILES.items() if start.startswith(magic)), None):
        raise InputError(f"{file} is {problem}")
    first = start[: start.find(b"\n") + 1]
    header = _HEADER.fullmatch(first)
    count, dim = map(int, header.groups()) if header else (None, 0)
    # Only text has nothing but digits, signs and spaces after its first word.
    numbers = start[len(first) :][: _LONGEST_WORD + 4 * min(dim, 64)].partition(b" ")[2][: 4 * dim]
    binary = bool(header) and bool(re.search(rb"[\x00-\x08\x0e-\x1f]", numbers) or not _is_text(numbers))
    done = 0
    for words, table, places in _binary_blocks(file, dim) if binary else _text_blocks(file, dim):
        if not (finite := np.isfinite(table).all(1)).all():
            raise InputError(
                f"{file}, {'vector' if binary else 'line'} {places[finite.argmin()]:,} holds NaN or infinity. "
                "Remove it."
            )
        done += len(words)
        yield words, table
    if not done or count not in (None, done):
        promise = "" if count is None else f", but its first line promises {count:,}"
        raise InputError(f"{file} holds {done:,} vectors{promise}. If it is truncated, download it again.")


def _is_text(numbers: bytes) -> bool:
    line = numbers.splitlines()[0] if numbers else b""
    return bool(re.search(rb"(^| )-?\d[\d.eE+\- ]*$", line.rstrip(b"- \t")))


def _text_blocks(file: TextFile, dim: int) -> Iterator[tuple[list[str], Array, list[int]]]:
    lines = (
        (number, line.rstrip())
        for number, line in enumerate(file.lines(), 1)
        if line.strip() and (number > 1 or not dim)
    )
    words, numbers, places = list[str](), list[str](), list[int]()
    width = dim
    for number, line in chain(lines, [(0, "")]):
        if words and (len(words) == _BLOCK or not number):
            yield words, _parse(numbers, places, file), places
            words, numbers, places = [], [], []
        if not number:
            return
        width = width or _trailing_numbers(line)
        word, _, rest = line.partition(" ")
        if rest.count(" ") != width - 1:  # a word with spaces in it, or a ragged line
            if not width or _trailing_numbers(line) != width:
                raise InputError(
                    f"{file}, line {number:,} has {_trailing_numbers(line)} numbers after {listing([word])}, and "
                    f"{width or 'some'} are expected. If the file is truncated, download it again; "
                    "otherwise remove the line."
                )
            word, *values = line.rsplit(None, width)
            rest = " ".join(values)
        words.append(word)
        numbers.append(rest)
        places.append(number)


def _trailing_numbers(line: str) -> int:
    count = 0
    for cell in reversed(line.split()[1:]):
        try:
            float(cell)
        except ValueError:
            break
        count += 1
    return count


def _parse(numbers: list[str], places: list[int], file: TextFile) -> Array:
    try:
        return np.loadtxt(numbers, np.float32, comments=None, delimiter=" ", ndmin=2)
    except ValueError:
        if len(numbers) > 1:
            return np.concatenate([_parse([row], [place], file) for row, place in zip(numbers, places, strict=True)])
        raise InputError(
            f"{file}, line {places[0]:,} has something other than a number in {listing(numbers)}. Remove it."
        ) from None


def _after_first_line(file: TextFile) -> Iterator[bytes]:
    with file.binary() as raw:
        raw.readline()
        yield from iter(lambda: raw.read(1 << 22), b"")


def _binary_blocks(file: TextFile, dim: int) -> Iterator[tuple[list[str], Array, list[int]]]:
    rest, done = b"", 0
    for more in _after_first_line(file):
        rest, at = rest + more, 0
        words, values = [], []
        while (space := rest.find(b" ", at)) >= 0 and space + 1 + 4 * dim <= len(rest):
            words.append(
                rest[at:space].lstrip(b"\n").decode(errors="replace")
            )  # word2vec cuts long words mid-character
            at = space + 1 + 4 * dim
            values.append(rest[space + 1 : at])
        rest = rest[at:]
        if not words:
            break
        yield (
            words,
            np.frombuffer(b"".join(values), "<f4").reshape(-1, dim),
            list(range(done + 1, done + len(words) + 1)),
        )
        done += len(words)
    if rest.strip():
        raise InputError(f"{file} ends inside vector {done + 1:,}. It is truncated; download it again.")
