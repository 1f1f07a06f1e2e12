import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path

from gramnet.classifier import load
from gramnet.config import Data
from gramnet.data.formats.write import check_name, write_file, write_tables
from gramnet.data.sources import input_files, open_source
from gramnet.data.table import Note, Table
from gramnet.errors import InputError
from gramnet.evaluation.predictions import data_settings, with_predictions
from gramnet.folder import check_not_a_models
from gramnet.printable import printable
from gramnet.runtime.atomic import check_not_input

_OF_LABELS = ("data.label", "data.label_separator", "data.similar_labels", "data.classes")


def run(arguments: Namespace) -> None:
    out = Path(arguments.out).expanduser() if arguments.out and arguments.out != "-" else None
    note = cache(lambda message: print(printable(message), file=sys.stderr))
    if arguments.text and arguments.file:
        raise InputError("Give a FILE or --text, not both.")
    if arguments.user and not arguments.text:
        raise InputError("--user goes with --text. For a file, name its column of users with data.user.")
    if out:
        check_name(out)
        check_not_a_models(out)
    if out and not out.parent.is_dir():
        raise InputError(f"{out.parent}: no such folder. Create it, or choose another --out.")
    classifier = load(arguments.run, arguments.device)
    data = data_settings(classifier, arguments.file, arguments.settings, note, arguments.config)
    if not arguments.text and data.source is None:
        if sys.stdin.isatty():
            raise InputError("Nothing to predict. Give a FILE, --text TEXT, or - to read standard input.")
        data = data.model_copy(update={"source": "-"})
    for key in (word.partition("=")[0] for word in arguments.settings):
        if key in _OF_LABELS or (arguments.text and key not in ("data.user", "data.escaped_newlines")):
            note(f"{key} has no effect: {'--text reads no file' if arguments.text else 'predict reads no labels'}.")
    if arguments.user and classifier.users is None:
        note("--user has no effect: this model has no weights for each user.")
    check_not_input(out or 1, input_files(data))
    rows = iter([_typed(arguments.text, data, arguments.user)]) if arguments.text else _read(data, note)
    tables = with_predictions(classifier, rows, data, note)
    first = next(chain(tables, with_predictions(classifier, [_typed([], data)], data, note)))  # at least a header
    if out:
        return write_file(chain([first], tables), out, arguments.exact)
    kind = "jsonl" if first.format == "jsonl" else "tsv" if first.separator == "\t" else "csv"
    return write_tables(chain([first], tables), kind, sys.stdout.buffer, arguments.exact, sys.stdout.isatty())


def _typed(texts: list[str], data: Data, user: str | None = None) -> Table:
    columns = {"text": texts} | ({data.user: [user] * len(texts)} if data.user and user else {})
    return Table("--text", list(columns), list(columns.values()), range(1, len(texts) + 1), "number", "lines")  # type: ignore[arg-type]


def _read(data: Data, note: Note) -> Iterator[Table]:
    source = open_source(data, note, labelled=False)
    if len(source.splits) > 1 and "test" in source.splits:
        note(f"{source.name} has several splits, and only its test rows are predicted.")
    return source.for_testing().tables()
