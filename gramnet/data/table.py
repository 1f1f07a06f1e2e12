"""A run of rows from any source, before any column has a meaning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from gramnet.errors import InputError, listing
from gramnet.text.cells import Cells

Note = Callable[[str], None]  # tells the user something that is not an error
TABLE_ROWS, TABLE_BYTES = 16_384, 4 << 20  # readers yield tables of about this size


class Shares(list[float]):
    """A column of numbers from 0 to 1, rounded to six places."""


@dataclass(frozen=True)
class Table:
    origin: str
    header: list[str]
    columns: Sequence[Sequence[Any]]
    positions: Sequence[int]  # each row's number in its origin
    unit: str = "line"
    format: str = ""
    types: dict[str, Any] = field(default_factory=dict)  # the Arrow types of columns that had them
    objects: tuple[Cells, int] | None = None  # of JSON lines: each row as written, and the columns that it holds

    def __len__(self) -> int:
        return len(self.positions)

    def place(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.positions[row]:,}"

    def column(self, name: str, setting: str) -> Sequence[Any]:
        found = matches(self.header, name)
        if len(found) > 1:
            raise InputError(f"{self.origin} has {len(found)} columns named '{name}'. Rename all but one.")
        if not found:
            raise missing_column(self.origin, self.header, name, setting)
        return self.columns[found[0]]

    def strings(self, name: str, setting: str) -> Sequence[str]:
        """A column as text. Numbers keep their digits, and a missing value is empty."""
        values = self.column(name, setting)
        if (kinds := kinds_in(values)) == {str}:
            return values
        if nested := kinds & {list, dict, bytes}:
            row = next(i for i, value in enumerate(values) if type(value) in nested)
            raise InputError(
                f"{self.place(row)}: '{name}' is {listing([values[row]])}, not text. Check {setting}, or fix the row."
            )
        return list(map(cell_text, values))


def arrow_column(column: Any) -> Sequence[Any]:
    plain = str(column.type) in ("string", "large_string", "string_view") and len(column) and not column.null_count
    return Cells.of_arrow(column) if plain else column.to_pylist()


def kinds_in(column: Sequence[Any]) -> set[type]:
    return {str} if isinstance(column, Cells) else set(map(type, column))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or type(value).__name__ == "NAType" or value != value:  # pandas' NA cannot be compared
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    # A column of whole numbers with a gap in it reaches us as floats.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return format(value, "f") if isinstance(value, Decimal) and abs(value.adjusted()) < 30 else str(value)


def fold_name(name: str) -> str:
    return " ".join(name.split()).casefold()


def matches(header: Sequence[str], name: str) -> list[int]:
    """The columns with exactly this name or, failing that, with it in another case or spacing."""
    exact = [i for i, column in enumerate(header) if column == name]
    return exact or [i for i, column in enumerate(header) if fold_name(column) == fold_name(name)]


def missing_column(origin: str, header: Sequence[str], name: str, setting: str, more: str = "") -> InputError:
    return InputError(
        f"{origin} has no column '{name}'. Its columns are {listing(header, 20)}. Choose one with {setting}=NAME.{more}"
    )
