"""Reading a user's file or pipe, compressed or not, so that any failure names the file and the line."""

import codecs
import io
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import IO

from gramnet import limits
from gramnet.errors import InputError
from gramnet.runtime.compression import DAMAGED, decompressed

STANDARD_INPUT = Path("-")
BLOCK_LINES, BLOCK_CHARACTERS = 16_384, 2 << 20
_ENCODING_REMEDY = "Set data.encoding to the file's encoding, such as cp1252, latin-1 or utf-16, or save it as UTF-8."
_BAD_BYTE = "\ud800"  # no decoded text holds half a surrogate pair
codecs.register_error("gramnet.mark", lambda error: (_BAD_BYTE, error.end))  # type: ignore[attr-defined]


class _Copy:
    """A pipe's content in an unnamed file. Telling a table's layout takes more than the one look that a pipe allows."""

    def __init__(self, path: Path) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self.file.close)
        if path == STANDARD_INPUT:
            self._fill(sys.stdin.buffer)
        else:
            with path.open("rb") as pipe:
                self._fill(pipe)

    def _fill(self, pipe: IO[bytes]) -> None:
        # One system call to a read: `read` would go back to waiting after a signal that came along with some data.
        for piece in iter(partial(pipe.read1, 1 << 20), b""):  # type: ignore[attr-defined]
            self.file.write(piece)
        self.file.flush()

    def open(self) -> IO[bytes]:
        os.lseek(self.file.fileno(), 0, os.SEEK_SET)
        return open(os.dup(self.file.fileno()), "rb")


_COPIES: ContextVar[dict[Path, _Copy] | None] = ContextVar("copies", default=None)


@contextmanager
def pipes_kept() -> Iterator[None]:
    """For work that comes back to a source: within this, each pipe is opened once, however often it is read."""
    outer = _COPIES.get()
    token = _COPIES.set({} if outer is None else outer)
    try:
        yield
    finally:
        _COPIES.reset(token)


def is_readable(path: Path) -> bool:
    """A file or a pipe."""
    return path == STANDARD_INPUT or (path.exists() and not path.is_dir())


class TextFile:
    """It may be read any number of times, one after another."""

    def __init__(self, path: Path, encoding: str = "utf-8", remedy: str = _ENCODING_REMEDY) -> None:
        self.path, self.encoding, self.remedy = path, encoding, remedy
        self._copy = None
        if path == STANDARD_INPUT or (is_readable(path) and not path.is_file()):
            copies = {} if (kept := _COPIES.get()) is None else kept
            self._copy = copies[path] = copies.get(path) or _Copy(path)

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)

    @cached_property
    def name(self) -> str:
        """Of the content, within any compression."""
        with self._opened() as (_, name):
            return name

    def start(self, size: int) -> bytes:
        with self.binary() as file:
            return file.read(size)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with self._opened() as (file, _):
            yield file

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For a format whose index is at its end. Compressed content is unpacked into an unnamed file."""
        with self.binary() as file, tempfile.TemporaryFile() as copy:
            if not (plain := isinstance(getattr(file, "raw", None), io.FileIO)):
                shutil.copyfileobj(file, copy)
                copy.seek(0)
            yield file if plain else copy

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(self.line_blocks())

    def line_blocks(self) -> Iterator[list[str]]:
        """Runs of lines with their ends: LF, CRLF or CR, and nothing else."""
        block, size, done = list[str](), 0, 0
        with self._text() as file:
            for line in iter(partial(file.readline, limits.LINE_CHARACTERS), ""):
                block.append(line)
                size += len(line)
                if size >= BLOCK_CHARACTERS or len(block) >= BLOCK_LINES:
                    yield self._checked(block, done)
                    block, size, done = [], 0, done + len(block)
        if block:
            yield self._checked(block, done)

    def blocks(self) -> Iterator[str]:
        """The text, cut anywhere."""
        with self._text() as file:
            yield from iter(partial(file.read, BLOCK_CHARACTERS), "")

    def _checked(self, block: list[str], done: int) -> list[str]:
        if len(block[-1]) >= limits.LINE_CHARACTERS:
            raise InputError(
                f"{self}, line {done + len(block):,} is over {limits.LINE_CHARACTERS:,} characters long. Split it."
            )
        return block

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], str]]:
        with self._copy.open() if self._copy else self.path.open("rb") as raw:
            try:
                with decompressed(raw, str(self)) as found:
                    yield found
            except DAMAGED as error:
                if getattr(error, "errno", None):  # the system's failure, and not the content's
                    raise
                raise InputError(f"{self} is truncated or damaged ({error}). Download or save it again.") from None

    @contextmanager
    def _text(self, errors: str = "strict") -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        try:
            with self.binary() as raw, io.TextIOWrapper(raw, encoding, errors, newline="") as file:
                yield file
        except UnicodeError as error:
            number, value = 1, str(error)
            if isinstance(error, UnicodeDecodeError) and errors == "strict":
                value = f"byte 0x{error.object[error.start]:02x}"
                with self._text("gramnet.mark") as again:  # decoding runs a block ahead of the lines
                    lines = iter(partial(again.readline, limits.LINE_CHARACTERS), "")
                    number = next((n for n, line in enumerate(lines, 1) if _BAD_BYTE in line), 1)
            raise InputError(f"{self}, line {number:,} is not {self.encoding} ({value}). {self.remedy}") from None
