"""Opening a text file, gzipped or not, so that any failure names the file and the line."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from gramnet import limits
from gramnet.errors import InputError


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str = "utf-8"
    alias: str = ""  # the name for messages, where the path would mean nothing to the user
    remedy: str = "Set data.encoding to the file's encoding, such as cp1252, latin-1 or utf-16, or save it as UTF-8."

    def __str__(self) -> str:
        return self.alias or str(self.path)

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rb") as file:
                yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self} is truncated or damaged ({error}). Download or compress it again.") from None

    def lines(self, errors: str = "strict") -> Iterator[str]:
        """Lines with their ends: LF, CRLF or CR, and nothing else."""
        with self._text(errors) as file:
            for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS), ""), 1):
                if len(line) == limits.LINE_CHARACTERS:
                    raise InputError(f"{self}, line {number:,} is over {len(line):,} characters long. Split it.")
                yield line

    def blocks(self) -> Iterator[bytes]:
        """The text as UTF-8, some megabytes at a time."""
        with self._text("strict") as file:
            # Small reads stay in the processor's cache, and hold the GIL only briefly.
            pieces = (piece.encode("utf-8", "replace") for piece in iter(partial(file.read, 1 << 15), ""))
            yield from iter(lambda: b"".join(islice(pieces, 96)), b"")

    @contextmanager
    def _text(self, errors: str) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        try:
            with self.binary() as raw, io.TextIOWrapper(raw, encoding, errors, newline="") as file:
                yield file
        except UnicodeError as error:
            number, value = 1, str(error)
            if isinstance(error, UnicodeDecodeError) and errors == "strict":
                # Decoding runs a block ahead of the lines, so read again to find the place.
                marked = enumerate(self.lines("backslashreplace"), 1)
                number = next(
                    (n for (n, line), other in zip(marked, self.lines("ignore"), strict=False) if line != other), 1
                )
                value = f"byte 0x{error.object[error.start]:02x}"
            raise InputError(f"{self}, line {number:,} is not {self.encoding} ({value}). {self.remedy}") from None
