"""Writing a file so that a crash never damages what was there, and so that no input is written over."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gramnet.errors import InputError

DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path`, and its mode, only once it is complete and on disk."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        draft.touch(0o600 if path.exists() else 0o666)  # a private file's draft is never open to others
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
            with suppress(AttributeError, OSError):  # only the superuser may give a file away
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def head(path: Path, size: int = 1 << 16) -> bytes:
    """The start of a regular file, by which gramnet knows its own. Anything else has none."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


def begins(path: Path, start: bytes, or_is_cut: bool = False) -> bool:
    """Spacing aside, since an editor may have laid the file out again. `or_is_cut` allows for its being truncated."""
    found, wanted = (b"".join(each.split()) for each in (head(path), start))
    return found.startswith(wanted) or (or_is_cut and path.is_file() and wanted.startswith(found))


def check_ours(path: Path, start: bytes) -> None:
    """For a file whose name gramnet chose: only an earlier one of gramnet's, which begins so, may be replaced."""
    if os.path.lexists(path) and not begins(path, start, or_is_cut=True):
        raise InputError(
            f"{path} was not written by gramnet, and would be replaced. Move it, or choose another folder."
        )


def check_not_input(out: Path | int, inputs: Iterable[Path | int]) -> None:
    """Each is a path or an open file's descriptor. Links, and other names for one file, are seen through."""
    for each in inputs:
        with suppress(OSError):
            if os.path.isfile(out) and os.path.samestat(os.stat(out), os.stat(each)):
                name = out if isinstance(out, Path) else "The output"
                raise InputError(f"{name} is also this command's input, and would be lost. Write to another file.")
