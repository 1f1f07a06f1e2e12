"""A run of rows from any source, before any column has a meaning."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from gramnet.errors import InputError, listing
from gramnet.text.cells import Cells

Note = Callable[[str], None]  # tells the user something that is not an error
TABLE_ROWS, TABLE_BYTES = 16_384, 4 << 20  # readers yield tables of about this size


class Shares(list[float]):
    """A column of numbers from 0 to 1, rounded to six places."""


class ArrowColumn(Sequence[Any]):
    """An Arrow array. It becomes Python values only if they are asked for, so Parquet passes through untouched."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @cached_property
    def values(self) -> Sequence[Any]:
        array, kind = self.array, str(self.array.type)
        if kind in ("string", "large_string", "string_view") and len(array) and not array.null_count:
            return Cells.of_arrow(array)
        if kind == "float":  # the shortest decimal that gives this float32, which widening would bury in noise
            return array.cast("string").cast("double").to_pylist()
        try:
            return (array.cast("string") if kind == "time64[ns]" else array).to_pylist()
        except OverflowError:  # a date outside Python's years
            return array.cast("string").to_pylist()

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, row: Any) -> Any:
        return self.values[row]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)


@dataclass(frozen=True)
class Table:
    origin: str
    header: list[str]
    columns: Sequence[Sequence[Any]]
    positions: Sequence[int]  # each row's number in its origin
    unit: str = "line"
    format: str = ""
    written: Sequence[str] | None = None  # of CSV and JSON: each row as it stands in the file, if it may be copied
    added: int = 0  # how many of the last columns are gramnet's, and not the origin's
    separator: str = ""  # the origin's, if it had one
    bom: bool = False
    metadata: dict[bytes, bytes] | None = None  # of Parquet: how pandas reads its columns back

    def __len__(self) -> int:
        return len(self.positions)

    def place(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.positions[row]:,}"

    def has(self, name: str) -> bool:
        return bool(matches(self.header, name)) or self._nested(name) is not None

    def column(self, name: str, setting: str) -> Sequence[Any]:
        """The column of this name or, for a name such as `data.body`, that field of a column's objects."""
        found = matches(self.header, name)
        if len(found) > 1:
            raise InputError(f"{self.origin} has {len(found)} columns named '{name}'. Rename all but one.")
        if found:
            return plain(self.columns[found[0]])
        if (nested := self._nested(name)) is not None:
            return nested
        names = [
            inner
            for outer, column in zip(self.header, self.columns, strict=True)
            for inner in _field_names(outer, column[0] if len(column) else None)
        ]
        raise missing_column(self.origin, names, name, setting)

    def strings(self, name: str, setting: str) -> Sequence[str]:
        """A column as text. Numbers keep their digits, and a missing value is empty."""
        values = self.column(name, setting)
        if (kinds := kinds_in(values)) == {str}:
            return values
        if nested := kinds & {list, dict, bytes}:
            row = next(i for i, value in enumerate(values) if type(value) in nested)
            field = f" For one of its fields, write {setting}={name}.FIELD." if isinstance(values[row], dict) else ""
            field = " From pandas, write JSON with orient='records'." if field and "0" in values[row] else field
            raise InputError(
                f"{self.place(row)}: '{name}' is {listing([values[row]])}, not text. "
                f"Check {setting}, or fix the row.{field}"
            )
        return list(map(cell_text, values))

    def _nested(self, name: str) -> list[Any] | None:
        """None where no row has the field. A number picks an entry of a list."""
        outer, *path = name.split(".")
        if not (path and (found := matches(self.header, outer))):
            return None
        values = list(self.columns[found[0]])
        for key in path:
            if key.isdecimal() and any(isinstance(value, list) for value in values):
                values = [
                    each[int(key)] if isinstance(each, list) and int(key) < len(each) else None for each in values
                ]
            elif any(isinstance(value, dict) and key in value for value in values):
                values = [value.get(key) if isinstance(value, dict) else None for value in values]
            else:
                return None
        return values


def plain(column: Sequence[Any]) -> Sequence[Any]:
    return column.values if isinstance(column, ArrowColumn) else column


def kinds_in(column: Sequence[Any]) -> set[type]:
    return {str} if isinstance(plain(column), Cells) else set(map(type, column))


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value  # pandas' NA cannot be compared


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    # A column of whole numbers with a gap in it reaches us as floats.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return format(value, "f") if isinstance(value, Decimal) and abs(value.adjusted()) < 30 else str(value)


def fold_name(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").split()).casefold()


def matches(header: Sequence[str], name: str) -> list[int]:
    """The columns with exactly this name or, failing that, with it in another case or spacing."""
    exact = [i for i, column in enumerate(header) if column == name]
    return exact or [i for i, column in enumerate(header) if fold_name(column) == fold_name(name)]


def missing_column(origin: str, header: Sequence[str], name: str, setting: str, more: str = "") -> InputError:
    return InputError(
        f"{origin} has no column '{name}'. Its columns are {listing(header, 20)}. Choose one with {setting}=NAME.{more}"
    )


def _field_names(name: str, value: Any) -> list[str]:
    return [name, *(f"{name}.{key}" for key in (value if isinstance(value, dict) else ()))]
