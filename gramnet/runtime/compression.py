"""Compressed streams, each through its own library."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from gramnet.errors import InputError, listing

# A pipe has no name to go by, so a stream is known by its first bytes.
_MAGIC = {"gz": rb"\x1f\x8b", "bz2": rb"BZh[1-9](1AY&SY|\x17rE8)", "xz": rb"\xfd7zXZ", "zst": rb"\x28\xb5\x2f\xfd"}
_MAGIC |= {"zip": rb"PK(\x03\x04|\x05\x06)"}
_SUFFIX = re.compile(rf"\.({'|'.join(_MAGIC)})$", re.IGNORECASE)
_MODULES: dict[str, Any] = {"gz": gzip, "bz2": bz2, "xz": lzma}
_WORKBOOK_PARTS = {"xl/workbook.xml", "content.xml"}
DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)


def plain_name(name: str) -> str:
    return _SUFFIX.sub("", name)


@contextmanager
def decompressed(raw: IO[bytes], name: str) -> Iterator[tuple[IO[bytes], str]]:
    """The content of a seekable file, and the name that goes with that content."""
    start = raw.read(10)
    raw.seek(0)
    kind = next((kind for kind, magic in _MAGIC.items() if re.match(magic, start)), None)
    if kind is None:
        yield raw, plain_name(name)
    elif kind == "zip":
        with _only_member(raw, name) as found:
            yield found
    elif kind == "zst":
        import pyarrow

        yield io.BufferedReader(pyarrow.CompressedInputStream(raw, "zstd")), plain_name(name)
    else:
        with _MODULES[kind].open(raw) as file:
            yield file, plain_name(name)


@contextmanager
def compressed(raw: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """A stream into `raw`, compressed as the name says."""
    kind = found[1].lower() if (found := _SUFFIX.search(name)) else None
    if kind is None:
        yield raw
    elif kind == "zip":
        with (
            zipfile.ZipFile(raw, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(plain_name(name), "w", force_zip64=True) as file,
        ):
            yield file
    elif kind == "zst":
        import pyarrow

        with pyarrow.CompressedOutputStream(raw, "zstd") as file:
            yield file
    else:  # gzip would record the name of the draft
        stream: Any = gzip.GzipFile("", "wb", 6, raw) if kind == "gz" else _MODULES[kind].open(raw, "wb")
        with stream:
            yield stream


@contextmanager
def _only_member(raw: IO[bytes], name: str) -> Iterator[tuple[IO[bytes], str]]:
    with zipfile.ZipFile(raw) as archive:
        names = [each for each in archive.namelist() if not re.search(r"/$|(^|/)(\.[^./]|__MACOSX/)", each)]
        if _WORKBOOK_PARTS & set(names):  # a workbook is a zip archive too
            raw.seek(0)
            yield raw, "workbook.xlsx"
            return
        if len(names) != 1:
            raise InputError(f"{name} holds {listing(names) or 'no file'}, and not one file. Unpack it first.")
        try:
            member = archive.open(names[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"{name} cannot be unpacked ({error}). Unpack it first.") from None
        with member:
            yield member, names[0]
