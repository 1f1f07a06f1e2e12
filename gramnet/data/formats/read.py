"""One local file, in any format, to tables. Nothing here touches the network."""

import re
from collections.abc import Iterator

from gramnet.config import Data
from gramnet.data.formats.delimited import read_delimited
from gramnet.data.formats.json_rows import read_json
from gramnet.data.formats.sheets import read_sheet
from gramnet.data.table import Note, Table, fold_name
from gramnet.errors import InputError
from gramnet.runtime.compression import plain_name
from gramnet.runtime.files import TextFile

SUFFIXES = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json"}
SUFFIXES |= {"parquet": "parquet", "pq": "parquet", "xlsx": "xlsx", "xls": "xlsx", "xlsm": "xlsx", "ods": "xlsx"}
_FASTTEXT_LABEL = re.compile(r"(?:^|\s)__label__(\S*)")
_BINARY = {b"PAR1\x15": "parquet", b"\xd0\xcf\x11\xe0\xa1": "xlsx"}
_UNREAD = {
    "a tar archive": rb".{257}ustar",
    "an Arrow or Feather file": rb"ARROW1\0",
    "a database": rb"SQLite format 3\0",
}
_UNREAD |= {"a pickle": rb"\x80[\x02-\x05]"}
# The formats that each of these settings bears on.
_APPLIES = {"separator": ("csv", "tsv"), "quote": ("csv", "tsv"), "columns": ("csv", "tsv", "xlsx"), "sheet": ("xlsx",)}
_APPLIES |= {"encoding": ("csv", "tsv", "json", "jsonl", "fasttext", "lines")}


def suffix_of(name: str) -> str:
    return plain_name(name).lower().rpartition(".")[2] if "." in plain_name(name) else ""


def format_of(name: str) -> str | None:
    return SUFFIXES.get(suffix_of(name))


def read_file(file: TextFile, data: Data, labelled: bool, note: Note) -> Iterator[Table]:
    kind = data.format or format_of(file.name) or _guess_format(file, data, labelled)
    for key, kinds in _APPLIES.items():
        if kind not in kinds and data.is_set(key):
            note(f"data.{key} has no effect on {file}, which is read as {kind}.")
    if kind in ("csv", "tsv"):
        return read_delimited(file, kind, data, note)
    if kind == "parquet":
        from gramnet.data.formats.parquet import read_parquet  # which imports Arrow

        return read_parquet(file)
    if kind == "xlsx":
        return read_sheet(file, data, note)
    return {"fasttext": _read_fasttext, "lines": _read_lines}.get(kind, read_json)(file)


def _guess_format(file: TextFile, data: Data, labelled: bool) -> str:
    """For pipes, `.txt` and other names that do not tell."""
    if kind := _BINARY.get(file.start(5)):
        return kind
    if name := next((name for name, magic in _UNREAD.items() if re.match(magic, file.start(262), re.DOTALL)), None):
        raise InputError(f"{file} is {name}, which gramnet does not read. Unpack it, or write it as CSV or Parquet.")
    start = next(file.blocks(), "").lstrip()
    first = re.split(r"[\r\n]", start, maxsplit=1)[0]
    if re.match(r'(\[\s*)?\{\s*"', start):
        return "jsonl"
    if _FASTTEXT_LABEL.search(first) if labelled else _FASTTEXT_LABEL.match(first):
        return "fasttext"
    cells = {fold_name(cell).strip('"') for cell in re.split(r"[,;\t|]", first)}
    is_table = labelled or data.columns or data.separator or set(map(fold_name, data.text)) <= cells
    return ("tsv" if "\t" in first else "csv") if is_table else "lines"


def _read_lines(file: TextFile) -> Iterator[Table]:
    done = 0
    for block in file.line_blocks():
        lines = [line.rstrip("\r\n") for line in block]
        yield Table(str(file), ["text"], [lines], range(done + 1, done + len(block) + 1), format="lines")
        done += len(block)


def _read_fasttext(file: TextFile) -> Iterator[Table]:
    for table in _read_lines(file):
        if lines := {
            number: line for number, line in zip(table.positions, table.columns[0], strict=True) if line.strip()
        }:
            labels = [_FASTTEXT_LABEL.findall(line) or None for line in lines.values()]
            texts = [_FASTTEXT_LABEL.sub("", line).strip() for line in lines.values()]
            yield Table(str(file), ["label", "text"], [labels, texts], list(lines), format="fasttext")
