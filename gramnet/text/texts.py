"""Texts as UTF-8 bytes in one array: what every featurizer and model takes."""

import hashlib
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gramnet import limits
from gramnet.config.models import Casing
from gramnet.errors import InputError, listing
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged
from gramnet.runtime.threads import in_threads, thread_count
from gramnet.text.cells import Cells
from gramnet.text.characters import decode

R = TypeVar("R")
CHUNK_BYTES = 1 << 17  # a chunk's tokens and n-grams stay in the processor's cache
LEAST_CHUNK_BYTES = 24 << 10  # less is not worth starting a thread for
REMEMBERED_BYTES = 48 << 20  # up to here, chunks keep their tokens for the next model that asks


class Texts:
    def __init__(self, utf8: Ragged, users: Array | None = None) -> None:
        self.utf8 = utf8
        self.users = users  # [rows] hashed ids, 0 for no user
        self._memo: dict[Hashable, Any] = {}

    @classmethod
    def of(
        cls,
        texts: Sequence[str],
        users: Array | None = None,
        escaped_newlines: bool = False,
        place: Callable[[int], str] = "Text {}".format,
    ) -> "Texts":
        """The texts, each as `tidy` leaves it, whether they come from a file or from a program."""
        try:
            cells, untidy = Cells.of(texts).trimmed()
        except TypeError:
            row = next(i for i, text in enumerate(texts) if not isinstance(text, str))
            raise InputError(
                f"{place(row)} is {listing([texts[row]])} ({type(texts[row]).__name__}), not a string. "
                "Pass '' for a missing text."
            ) from None
        if (lengths := cells.utf8.lengths).max(initial=0) > limits.TEXT_BYTES:
            raise InputError(
                f"{place(int(lengths.argmax()))}: the text has {lengths.max():,} bytes, "
                f"and the limit is {limits.TEXT_BYTES:,}. Split or shorten it."
            )
        return cls(cells.changed(untidy | escaped_newlines, lambda t: tidy(t, escaped_newlines)).utf8, users)

    def __len__(self) -> int:
        return len(self.utf8)

    def __getitem__(self, row: int) -> str:
        return self.utf8[row].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        for chunk in self.pieces(CHUNK_BYTES):
            yield from Cells(chunk.utf8)
            self.utf8.release()

    @cached_property
    def size(self) -> int:
        return int(self.utf8.ends.sum() - self.utf8.starts.sum())

    def digest(self) -> str:
        """Changes with any byte of any text."""
        digest = hashlib.sha256(self.utf8.lengths.data)
        for piece in self.pieces(CHUNK_BYTES * 8):
            digest.update(piece.utf8.flat().data)
            self.utf8.release()
        return digest.hexdigest()

    def take(self, rows: Array | slice) -> "Texts":
        return Texts(self.utf8.take(rows), None if self.users is None else self.users[rows])

    def sample(self, size: int) -> "Texts":
        """All the texts or, where they hold more than `size` bytes, about that much from evenly spaced rows."""
        return self if self.size <= size else self.take(slice(None, None, -(-self.size // size)))

    def pieces(self, size: int) -> Iterator["Texts"]:
        """Consecutive parts of about `size` bytes."""
        parts = list(self.utf8.slices(size))
        return iter([self]) if len(parts) == 1 else map(self.take, parts)

    def map(self, function: Callable[["Texts"], R], keep: bool = True) -> Iterator[R]:
        """`function` of each chunk, in order, on all cores. With `keep`, small texts remember their tokens."""
        if len(self) < 2 or (work := self.size + 16 * len(self)) <= 2 * LEAST_CHUNK_BYTES:
            yield function(self)
            return
        size = min(max(work // thread_count() + 1, LEAST_CHUNK_BYTES), CHUNK_BYTES)
        chunks: Iterable[Texts] = self.pieces(size)
        if keep and self.size <= REMEMBERED_BYTES:
            chunks = self.remember("chunks", lambda: list(self.pieces(size)))
        for result in in_threads(function, chunks):
            self.utf8.release()
            yield result

    def remember(self, key: Hashable, compute: Callable[[], R]) -> R:
        """Compute once per key. This is how the members of a blend share one tokenising pass."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def characters(self, settings: Casing) -> tuple[Array, Array]:
        how = settings.lowercase, settings.token_rules
        return self.remember(("characters", how), lambda: decode(self.utf8, *how))


def tidy(text: str, escaped_newlines: bool) -> str:
    """One spelling for a line break, whichever system saved it, and for an accent, however it was typed."""
    text = text.replace("\\n", "\n") if escaped_newlines else text
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())


def as_strings(texts: Any) -> Sequence[str]:
    """A list, array, Series or other iterable of texts as a sequence. A bare string is one text."""
    if isinstance(texts, str):
        return [texts]
    if isinstance(texts, list | tuple):
        return texts
    shape: Sequence[int] = getattr(texts, "shape", [])
    if len(shape) == 2 and shape[1] == 1:
        return np.asarray(texts)[:, 0].tolist()
    if len(shape) > 1 or isinstance(texts, bytes | dict | set) or not isinstance(texts, Iterable):
        raise InputError(f"Expected a list of texts, not {type(texts).__name__}. From a table, pass one column.")
    convert = next((getattr(texts, name) for name in ("to_pylist", "tolist", "to_list") if hasattr(texts, name)), None)
    return convert() if convert else list(texts)
