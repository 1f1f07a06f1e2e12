"""Workbooks: read by calamine, and written by XlsxWriter."""

import datetime
import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import IO, Any

from gramnet.config import Data
from gramnet.data.formats.header import SAMPLE_RECORDS, find_header, no_header, tables_under
from gramnet.data.formats.records import Records
from gramnet.data.formats.values import as_text
from gramnet.data.table import TABLE_ROWS, Note, Table, cell_text
from gramnet.errors import InputError, listing, require, suggest
from gramnet.runtime.files import TextFile

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


class Shown(str):
    """A number, date or time as text. Written to a sheet, it is its `value` again."""

    value: Any


def read_sheet(file: TextFile, data: Data, note: Note) -> Iterator[Table]:
    calamine = require("python_calamine", "excel")
    try:
        with file.binary() as raw:
            book = calamine.load_workbook(io.BytesIO(raw.read()))
        if data.sheet is not None and data.sheet not in book.sheet_names:
            raise InputError(f"{file} has no sheet '{data.sheet}'. {suggest(data.sheet, book.sheet_names)}")
        name = data.sheet or book.sheet_names[0]
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = [list(map(_shown, row)) for row in sheet.to_python(preserve_errors=True)]
    except calamine.CalamineError as error:
        raise InputError(f"{file} cannot be read as a workbook ({error}). Save it again as .xlsx or .csv.") from None
    if data.sheet is None and len(book.sheet_names) > 1:
        note(f"{file}: only the sheet '{name}' is read. Set data.sheet for one of {listing(book.sheet_names[1:])}.")
    top = sheet.start[0] + 1 if sheet.start else 1
    numbers = range(top, top + len(rows))
    sample = list(Records(rows[:SAMPLE_RECORDS], numbers[:SAMPLE_RECORDS]))
    if not (header := find_header(sample, data)):
        raise no_header(str(file), sample, data)
    blocks = (Records(rows[i : i + TABLE_ROWS], numbers[i : i + TABLE_ROWS]) for i in range(0, len(rows), TABLE_ROWS))
    yield from tables_under(header, blocks, str(file), "xlsx", "Check data.columns.", note)


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, (int, float, *_TIME_FORMATS)):
        return value.value  # an error, such as #N/A
    if isinstance(value, datetime.time):
        shown = Shown(value.isoformat("auto" if value.second or value.microsecond else "minutes"))
    elif isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        sign = "-" if value.days < 0 else ""
        shown = Shown(f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{'0' * (seconds < 10)}{round(seconds, 3):g}")
    else:
        shown = Shown(cell_text(value))
    shown.value = value
    return shown


def write_sheet(tables: Iterable[Table], file: IO[bytes]) -> None:
    """Text goes into text cells, which no spreadsheet runs."""
    xlsxwriter = require("xlsxwriter", "excel")
    with tempfile.TemporaryDirectory() as scratch:  # the library leaves its working files behind after an error
        with xlsxwriter.Workbook(
            f"{scratch}/book", {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        ) as book:
            sheet, row = book.add_worksheet(), 0
            formats = {kind: book.add_format({"num_format": shape}) for kind, shape in _TIME_FORMATS.items()}
            for table in tables:
                for number, values in enumerate(
                    [table.header, *zip(*table.columns, strict=True)][bool(row) :], -(not row)
                ):
                    if problem := _put_row(sheet, row, values, formats):
                        place = table.place(number) if number >= 0 else f"The header of {table.origin}"
                        raise InputError(f"{place}: {problem}. Write .csv, .jsonl or .parquet instead.")
                    row += 1
        with open(f"{scratch}/book", "rb") as whole:
            shutil.copyfileobj(whole, file)


def _put_row(sheet: Any, row: int, values: Any, formats: dict[Any, Any]) -> str | None:
    """Returns what does not fit, if anything."""
    if row >= MOST_ROWS or len(values) > MOST_COLUMNS:
        return f"a sheet holds only {MOST_ROWS:,} rows of {MOST_COLUMNS:,} cells"
    for column, value in enumerate(values):
        own = value.value if isinstance(value, Shown) else value
        if shape := next((formats[kind] for kind in formats if isinstance(own, kind) and _fits_a_time_cell(own)), None):
            sheet.write_datetime(row, column, own, shape)
        elif isinstance(own, bool):
            sheet.write_boolean(row, column, own)
        elif isinstance(value, Shown) and isinstance(own, int | float) or _fits_a_number_cell(own):
            sheet.write_number(row, column, float(own))
        elif len(text := as_text(value)) > MOST_CHARACTERS:
            return f"a cell has {len(text):,} characters, and a sheet's hold {MOST_CHARACTERS:,}"
        elif text:
            sheet.write_string(row, column, str(text))
    return None


def _fits_a_time_cell(value: Any) -> bool:
    """A spreadsheet's times have no zone, begin in 1900, and count in milliseconds."""
    finer = getattr(value, "microsecond", getattr(value, "microseconds", 0)) % 1000 or getattr(value, "nanosecond", 0)
    return not (finer or getattr(value, "tzinfo", None) or getattr(value, "year", 1901) <= 1900)


def _fits_a_number_cell(value: Any) -> bool:
    """A spreadsheet keeps 15 digits. A longer number, such as an id, stays whole as text."""
    if not isinstance(value, int | float | Decimal) or not -(10**300) < value < 10**300:
        return False
    return Decimal(f"{float(value):.15g}") == Decimal(str(value))
