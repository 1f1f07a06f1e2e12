import gzip
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from gramnet.classifier import load
from gramnet.config import Data
from gramnet.data.formats.read import format_of, read_file
from gramnet.data.formats.write import write_tables
from gramnet.data.sources import open_source
from gramnet.data.table import Table
from gramnet.errors import InputError
from gramnet.evaluation.predictions import data_settings, with_predictions
from gramnet.printable import printable
from gramnet.runtime.atomic import replacing

WRITTEN = ("csv", "tsv", "jsonl", "parquet")


@cache
def _note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def run(arguments: Namespace) -> None:
    out = Path(arguments.out) if arguments.out and arguments.out != "-" else None
    if arguments.text and arguments.file:
        raise InputError("Give a FILE or --text, not both.")
    if not (arguments.text or arguments.file) and sys.stdin.isatty():
        raise InputError("Nothing to predict. Give a FILE, --text TEXT, or - to read standard input.")
    if out and format_of(out) not in WRITTEN:
        raise InputError(f"Cannot tell what to write to {out}. End its name with one of .{', .'.join(WRITTEN)}.")
    if out and not out.parent.is_dir():
        raise InputError(f"{out.parent}: no such folder. Create it, or choose another --out.")
    classifier = load(arguments.run)
    data = data_settings(classifier, arguments.file, arguments.settings)
    with ExitStack() as stack:
        tables = with_predictions(classifier, _input(arguments, data, stack), data, _note)
        first = next(chain(tables, with_predictions(classifier, [_typed([], data)], data, _note)))  # at least a header
        if out is None:
            kind = first.format if first.format in ("tsv", "jsonl") else "csv"
            return write_tables(chain([first], tables), kind, sys.stdout.buffer, sys.stdout.isatty())
        opener: Any = gzip.open if out.suffix == ".gz" else open
        with replacing(out) as draft, opener(draft, "wb") as file:
            write_tables(chain([first], tables), format_of(out) or "", file)


def _typed(texts: list[str], data: Data, user: str | None = None) -> Table:
    columns = {"text": texts} | ({data.user: [user] * len(texts)} if data.user and user else {})
    return Table("--text", list(columns), list(columns.values()), range(1, len(texts) + 1), "number", "lines")  # type: ignore[arg-type]


def _input(arguments: Namespace, data: Data, stack: ExitStack) -> Iterator[Table]:
    if arguments.text:
        return iter([_typed(arguments.text, data, arguments.user)])
    if arguments.file not in (None, "-"):
        return open_source(data, _note, labelled=False).for_testing().tables()
    # Telling a table's layout takes more than one look at it, which a pipe does not allow.
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with copy.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return read_file(copy, data, False, _note, "standard input")
