"""One local file, in any format, to tables. Nothing here touches the network."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gramnet.config import Data
from gramnet.data.formats.delimited import read_delimited, sample_lines
from gramnet.data.formats.header import SAMPLE_RECORDS, find_header, no_header, tables_under
from gramnet.data.formats.json_rows import read_json_lines
from gramnet.data.formats.records import Records, filled_lines, split_records
from gramnet.data.table import TABLE_BYTES, TABLE_ROWS, Note, Table, arrow_column, cell_text, fold_name
from gramnet.errors import InputError, listing, require, suggest
from gramnet.runtime.files import TextFile

SUFFIXES = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}
SUFFIXES |= {"parquet": "parquet", "pq": "parquet", "xlsx": "xlsx", "xls": "xlsx", "xlsm": "xlsx", "ods": "xlsx"}
_FASTTEXT_LABEL = re.compile(r"(?:^|\s)__label__(\S*)")


def format_of(path: Path) -> str | None:
    return SUFFIXES.get(path.name.lower().removesuffix(".gz").rpartition(".")[2]) if "." in path.name else None


def read_file(path: Path, data: Data, labelled: bool, note: Note, alias: str = "") -> Iterator[Table]:
    file = TextFile(path, data.encoding, alias)
    kind = data.format or format_of(path) or _guess_format(file, data, labelled)
    if kind in ("csv", "tsv"):
        return read_delimited(file, kind, data, note)
    if kind == "parquet":
        return _read_parquet(file)
    if kind == "xlsx":
        return _read_sheet(file, data, note)
    return {"jsonl": read_json_lines, "fasttext": _read_fasttext, "lines": _read_lines}[kind](file)


def arrow_tables(batches: Iterable[Any], origin: str, kind: str = "") -> Iterator[Table]:
    """Arrow record batches as tables. A `datasets` ClassLabel becomes its name, and its -1 no label."""
    done = 0
    for whole in batches:
        metadata = json.loads((whole.schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        types = {
            column.name: column.type for column in whole.schema if "ClassLabel" not in str(features.get(column.name))
        }
        step = max(min(TABLE_ROWS, len(whole) * TABLE_BYTES // max(whole.nbytes, 1)), 1)
        for batch in (whole.slice(start, step) for start in range(0, max(len(whole), 1), step)):
            header = batch.schema.names
            columns = [
                _named(arrow_column(column), features.get(name))
                for name, column in zip(header, batch.columns, strict=True)
            ]
            yield Table(origin, header, list(columns), range(done + 1, done + len(batch) + 1), "row", kind, types)
            done += len(batch)


def _named(values: Sequence[Any], feature: Any) -> Sequence[Any]:
    inner = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(inner, dict) or inner.get("_type") != "ClassLabel":
        return values
    names = dict(enumerate(inner["names"])) | {-1: None}
    return [
        [names.get(i, i) for i in value] if isinstance(value, list) else names.get(value, value) for value in values
    ]


def _guess_format(file: TextFile, data: Data, labelled: bool) -> str:
    """For standard input, `.txt` and other names that do not tell."""
    first = next((line.strip() for line in sample_lines(file) if line.strip()), "")
    if _FASTTEXT_LABEL.search(first):
        return "fasttext"
    if re.match(r'\{\s*"', first):
        return "jsonl"
    cells = {fold_name(cell).strip('"') for cell in re.split(r"[,;\t|]", first)}
    is_table = labelled or data.columns or data.separator or set(map(fold_name, data.text)) <= cells
    return ("tsv" if "\t" in first else "csv") if is_table else "lines"


def _read_lines(file: TextFile) -> Iterator[Table]:
    for block in split_records(file.blocks(), "", "", str(file)):
        yield Table(str(file), ["text"], [block.cells], block.lines.tolist(), format="lines")


def _read_fasttext(file: TextFile) -> Iterator[Table]:
    for numbers, lines in filled_lines(file.blocks(), str(file)):
        labels = [_FASTTEXT_LABEL.findall(line) or None for line in lines]
        texts = [_FASTTEXT_LABEL.sub("", line).strip() for line in lines]
        yield Table(str(file), ["label", "text"], [labels, texts], numbers, format="fasttext")


def _read_parquet(file: TextFile) -> Iterator[Table]:
    import pyarrow.parquet

    try:
        with file.binary() as raw:
            parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            yield from arrow_tables(parquet.iter_batches(4096), str(file), "parquet")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Write it again, or set data.format.") from None


def _read_sheet(file: TextFile, data: Data, note: Note) -> Iterator[Table]:
    fastexcel = require("fastexcel", "excel")
    try:
        with file.binary() as raw:
            book = fastexcel.read_excel(raw.read())
        if data.sheet is not None and data.sheet not in book.sheet_names:
            raise InputError(f"{file} has no sheet '{data.sheet}'. {suggest(data.sheet, book.sheet_names)}")
        name = data.sheet or book.sheet_names[0]
        sheet = book.load_sheet_by_name(name, header_row=None, skip_rows=0, dtypes="string").to_arrow()
    except fastexcel.FastExcelError as error:
        raise InputError(f"{file} cannot be read as a workbook ({error}). Save it again as .xlsx or .csv.") from None
    if data.sheet is None and len(book.sheet_names) > 1:
        note(f"{file}: only the sheet '{name}' is read. Set data.sheet for one of {listing(book.sheet_names[1:])}.")
    columns = [list(map(cell_text, column.to_pylist())) for column in sheet.columns]
    records = list(enumerate(map(list, zip(*columns, strict=True)), 1))
    if not (header := find_header(records[:SAMPLE_RECORDS], data)):
        raise no_header(str(file), records, data)
    blocks = (Records.of(records[start : start + TABLE_ROWS]) for start in range(0, len(records), TABLE_ROWS))
    yield from tables_under(header, blocks, str(file), "xlsx", "Check data.columns.", note)
